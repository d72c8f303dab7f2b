"""Code that the export, training, calibration and benchmark tools share."""
