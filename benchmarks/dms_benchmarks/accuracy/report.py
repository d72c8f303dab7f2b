"""The tables and the plots of `bench-accuracy`."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from dms_benchmarks.cli_options import save_figure
from dms_benchmarks.metric_types import PROJECT_NAME, Metrics

_CURVE_AXIS_LABELS = {
    "points_ced": ("NME, %", "cumulative images, %"),
    "pose_ced": ("geodesic error, °", "cumulative images, %"),
    "stated_error_curve": ("estimated error, °", "true error, °"),
}
_MAX_PLOT_COLUMN_COUNT = 3


def print_metrics(title: str, metrics: Metrics) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    metrics_by_method = _group_by_method(metrics)
    console.print(title, soft_wrap=True)
    table = Table("", *metrics_by_method, box=None, show_header=len(metrics_by_method) > 1, padding=(0, 0, 0, 2))
    for key, value in metrics.items():
        if isinstance(value, int | float):
            table.add_row(key, *(_format_cell(scores.get(key)) for scores in metrics_by_method.values()))
    console.print(table)
    for curve_name, rows in metrics.get("stress", {}).items():
        column_keys = [key for key in rows[0] if key != "level"]
        table = Table(curve_name, *column_keys, box=None, padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(f"{row['level']:g}", *(_format_cell(row.get(key)) for key in column_keys))
        console.print(table)


def save_plots(path: Path, report: Mapping[str, Metrics]) -> bool:
    """Plot the curves of each dataset in `report` to `path`. Return False, and write nothing, if there are none."""
    from matplotlib.figure import Figure

    subplots = [(name, draw_subplot) for name, metrics in report.items() for draw_subplot in _iter_subplots(metrics)]
    if not subplots:
        return False
    column_count = min(_MAX_PLOT_COLUMN_COUNT, len(subplots))
    row_count = math.ceil(len(subplots) / column_count)
    figure = Figure((4.2 * column_count, 3.2 * row_count), layout="constrained")
    for position, (dataset_path, draw_subplot) in enumerate(subplots, start=1):
        axes = figure.add_subplot(row_count, column_count, position)
        draw_subplot(axes)
        axes.set_title(Path(dataset_path).name, fontsize=10, parse_math=False)
        axes.grid(alpha=0.3)
    save_figure(path, figure)
    return True


def _iter_subplots(metrics: Metrics) -> Iterator[Callable[[Any], None]]:
    """Yield, for each curve in `metrics`, a function that draws it on the matplotlib axes that it receives."""
    yield from (partial(_draw_method_curves, metrics, key) for key in _CURVE_AXIS_LABELS if key in metrics)
    error_key = next((key for key in ("mae_deg", "nme_percent") if key in metrics), None)
    for curve_name, rows in metrics.get("stress", {}).items():
        if len(rows) < 2:
            continue
        if error_key:
            yield partial(_draw_stress_errors, curve_name, rows, error_key, metrics[error_key])
        else:
            yield partial(_draw_stress_percentages, curve_name, rows)


def _draw_method_curves(metrics: Metrics, curve_key: str, axes: Any) -> None:
    lines = {
        method_name: axes.plot(*zip(*scores[curve_key], strict=True))[0]
        for method_name, scores in _group_by_method(metrics).items()
        if curve_key in scores
    }
    x_label, y_label = _CURVE_AXIS_LABELS[curve_key]
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, None), ylim=(0, None))
    for text in axes.legend(lines.values(), lines, loc="lower right").get_texts():
        text.set_parse_math(False)  # a method's name can be a file name that contains "$"


def _draw_stress_percentages(curve_name: str, rows: list[Metrics], axes: Any) -> None:
    for key in rows[0]:
        if key.endswith("_percent") and key != "nme_percent":
            axes.plot([row["level"] for row in rows], [row.get(key, 0) for row in rows], "o-", label=key)
    axes.set(xlabel=curve_name, ylabel="images, %", ylim=(0, 102))
    axes.legend(loc="lower center")


def _draw_stress_errors(curve_name: str, rows: list[Metrics], error_key: str, baseline_error: float, axes: Any) -> None:
    """Plot `error_key` at each level, with a dotted line at `baseline_error`, the error on the original images."""
    axes.plot([row["level"] for row in rows], [row.get(error_key) for row in rows], "o-")
    axes.axhline(baseline_error, color="grey", linestyle=":")
    axes.set(xlabel=curve_name, ylabel=error_key, ylim=(0, 1.1 * axes.get_ylim()[1]))


def _group_by_method(metrics: Metrics) -> dict[str, Metrics]:
    return {PROJECT_NAME: metrics, **metrics.get("others", {})}


def _format_cell(value: float | None) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.2f}"
