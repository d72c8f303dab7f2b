"""Calibration boards: their description, printing and detection."""
