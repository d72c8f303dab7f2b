"""Lens calibration from board views, with its uncertainty."""
