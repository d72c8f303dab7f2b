"""Per-camera calibration: the lens, the mount and the linear correction, as commands and as a wizard."""
