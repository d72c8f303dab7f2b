"""Selects the driver's face, tracks it between frames, and filters its pose."""
