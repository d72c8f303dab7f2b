"""Runs the `dms` command as `python -m edge`."""

from edge.cli.main import main

raise SystemExit(main())
