"""Runs `dms-calibrate` as `python -m dms_calibration`."""

from dms_calibration.cli import main

raise SystemExit(main())
