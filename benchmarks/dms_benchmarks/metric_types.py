"""Definitions that the latency and accuracy reports share."""

from typing import Any

PROJECT_NAME = "edge-dms"
"""The name under which reports list this project's results. It is also the distribution's name."""

Metrics = dict[str, Any]
"""A section of a benchmark report. Its keys are written to the `--json` file, so they must not change."""
