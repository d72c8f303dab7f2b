"""Regression detection for `--compare`: a new report against a baseline report."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from dms_benchmarks.metric_types import PROJECT_NAME, Metrics
from edge.errors import DmsError
from edge.fileio.readers import read_text

_MAX_REPORT_BYTES = 16 << 20

_PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]


class _BudgetedMetrics(msgspec.Struct):
    """The metrics that `--budget` limits. The p99 and the cold start vary too much between runs to be included."""

    p50_ms: _PositiveFloat
    p90_ms: _PositiveFloat
    peak_memory_mb: _PositiveFloat


class _BaselineResults(msgspec.Struct):
    edge_dms: _BudgetedMetrics = msgspec.field(name=PROJECT_NAME)


class BaselineReport(msgspec.Struct):
    """The fields of a `--json` report that the comparison reads."""

    results: _BaselineResults
    sources: list[str] | None = None
    conditions: dict[str, Any] = {}


class MetricChange(NamedTuple):
    metric: str
    baseline_value: float
    current_value: float

    @property
    def percent(self) -> float:
        return 100 * (self.current_value / self.baseline_value - 1)


def read_baseline(path: Path) -> BaselineReport:
    try:
        return msgspec.json.decode(read_text(path, _MAX_REPORT_BYTES), type=BaselineReport)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DmsError(f"{path} is not a latency report: {error}. Create one with `bench-latency --json`.") from None


def compute_changes(baseline: BaselineReport, report: Metrics) -> list[MetricChange]:
    return [
        MetricChange(metric, baseline_value, report["results"][PROJECT_NAME][metric])
        for metric, baseline_value in msgspec.structs.asdict(baseline.results.edge_dms).items()
    ]


def describe_mismatches(baseline: BaselineReport, report: Metrics) -> list[str]:
    """Return a phrase for each test condition that `baseline` records and that differs in `report`."""
    mismatches = [] if baseline.sources in (None, report["sources"]) else ["different sources"]
    for key in ("board", "cpu", "power_mode", "governor"):
        if key in baseline.conditions and baseline.conditions[key] != report["conditions"][key]:
            mismatches.append(f"a different {key.replace('_', ' ')}")
    return mismatches
