"""`python -m dms_simulation` is `dms-simulate`."""

from dms_simulation.cli import main

raise SystemExit(main())
