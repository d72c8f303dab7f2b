"""The tables and the plot of `bench-latency`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from dms_benchmarks.cli_options import save_figure
from dms_benchmarks.latency.metrics import PERCENTILES, PHASES_BY_PACING
from dms_benchmarks.latency.regression import MetricChange
from dms_benchmarks.metric_types import PROJECT_NAME, Metrics

_COLUMN_HEADERS = {
    "p50_ms": "p50 ms",
    "p90_ms": "p90 ms",
    "p99_ms": "p99 ms",
    "max_ms": "max ms",
    "cold_start_s": "start s",
    "peak_memory_mb": "peak MB",
    "cpu_percent": "CPU %",
    "tracked_percent": "face %",
}


def print_report(report: Metrics) -> None:
    _print_stage_tables(report["results"])
    _print_conditions(report["conditions"])
    print("; ".join(f"{role} on {' '.join(runtime)}" for role, runtime in report["backends"].items()))
    print(f"{report['frames']} frames; threads {report['threads']}; core {report['core']}\n")
    rows = {f"{name} {report['versions'][name]}": metrics for name, metrics in report["results"].items()}
    if "ratio" in report:
        rows["ratio"] = report["ratio"]
    _print_table("", _COLUMN_HEADERS, rows)
    if report["noise"]:
        print(f"The measurements are unreliable: {'; '.join(report['noise'])}.")
    else:
        print("No measurement noise was detected.")


def print_sweep(sweep_results: Sequence[Metrics], best_options: Metrics) -> None:
    rows = {" ".join(map(str, result["choice"].values())): result for result in sweep_results}
    _print_table("backend, precision, threads", PERCENTILES, rows)
    print(f"Best options: {' '.join(f'--{name} {value}' for name, value in best_options.items())}\n")


def print_changes(changes: Sequence[MetricChange], budget_percent: float) -> None:
    for change in changes:
        budget_note = f", over the budget of {budget_percent:g}%" if change.percent > budget_percent else ""
        print(
            f"{_COLUMN_HEADERS[change.metric]}: {change.baseline_value:.2f} to {change.current_value:.2f} "
            f"({change.percent:+.1f}%{budget_note})"
        )


def save_plot(path: Path, latencies_ms: Mapping[str, Sequence[float]], metrics_by_frame_kind: Metrics) -> None:
    """Plot each runner's `latencies_ms` by frame and as a CDF, and the stages of the first frame kind."""
    from matplotlib.figure import Figure

    figure = Figure((12.6, 3.6), layout="constrained")
    series_axes, cdf_axes, stage_axes = figure.subplots(1, 3)
    for name, series_ms in latencies_ms.items():
        series_axes.plot(series_ms, linewidth=0.7)
        cdf_axes.plot(np.sort(series_ms), np.linspace(0, 100, len(series_ms)), label=name)
    series_axes.set(xlabel="frame", ylabel="ms", ylim=(0, None))
    cdf_axes.set(xlabel="ms", ylabel="cumulative frames, %", xlim=(0, None))
    cdf_axes.legend(loc="lower right")
    kind, metrics = next(iter(metrics_by_frame_kind.items()))
    stages = list(reversed(metrics["stages"]))  # barh draws from the bottom up
    stage_axes.barh(stages, [metrics["stages"][stage]["p50_ms"] for stage in stages])
    stage_axes.set(xlabel=f"p50 of a {kind} frame, ms")
    save_figure(path, figure)


def _print_stage_tables(results: Metrics) -> None:
    for pacing in PHASES_BY_PACING:
        for kind, metrics in results[PROJECT_NAME][pacing].items():
            rows = {"whole frame": metrics["whole"]}
            rows |= {f"  {stage}": percentiles for stage, percentiles in metrics["stages"].items()}
            rows |= {name: result[pacing][kind]["whole"] for name, result in results.items() if name != PROJECT_NAME}
            _print_table(f"{metrics['frames']} {kind}, {pacing.replace('_', ' ')}", PERCENTILES, rows, decimals=3)


def _print_conditions(conditions: Metrics) -> None:
    settings = [f"{name.replace('_', ' ')} {value}" for name, value in conditions.items() if isinstance(value, str)]
    ranges = [f"{name} {stats['least']:.1f} to {stats['most']:.1f}" for name, stats in conditions["readings"].items()]
    print("; ".join(settings + ranges))


def _print_table(title: str, keys: Iterable[str], rows: Mapping[str, Metrics], decimals: int = 2) -> None:
    """Print `rows` with a column for each of `keys` that any row has."""
    column_keys = [key for key in keys if any(key in row for row in rows.values())]
    columns = [Column(_COLUMN_HEADERS[key], justify="right") for key in column_keys]
    table = Table(title, *columns, box=None, padding=(0, 0, 0, 1))
    for name, row in rows.items():
        table.add_row(name, *(f"{row[key]:.{decimals}f}" if key in row else "" for key in column_keys))
    Console(markup=False, highlight=False).print(table, "")
