"""Rendered drivers with exact labels: training datasets and scripted scenarios."""
