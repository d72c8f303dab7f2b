"""The plots of `bench-alerts`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dms_benchmarks.alerts.matching import BEHAVIOUR_EVENTS
from dms_benchmarks.alerts.report import SIMULATION_NOTICE
from dms_benchmarks.cli_options import save_figure
from dms_benchmarks.metric_types import Metrics

_ROW_HEIGHT_IN = 0.24
_MARGIN_ROW_COUNT = 4  # the height of a subplot's title and axis label


def save_plots(path: Path, report: Metrics) -> None:
    """Plot recall, delay and false alerts for each event, and then for each value of each factor."""
    from matplotlib.figure import Figure

    events = {name: row for name, row in report["events"].items() if name in BEHAVIOUR_EVENTS or row["label_count"]}
    events.pop("blink", None)  # its false rate would dwarf those of the alerts
    sections = {"event": {**events, "all warnings": report["warnings"]}}
    for factor, groups in report["breakdown"].items():
        sections[factor] = {value: group["behaviours"] for value, group in groups.items()}
    heights = [len(rows) + 1 for rows in sections.values()]
    height_in = _ROW_HEIGHT_IN * (sum(heights) + _MARGIN_ROW_COUNT * len(heights)) + 0.5
    figure = Figure((13, height_in), layout="constrained")
    grid = figure.subplots(len(sections), 3, sharey="row", squeeze=False, height_ratios=heights)
    suffix = " (simulated)" if report["simulated"] else ""
    for row_axes, (factor, rows) in zip(grid, sections.items(), strict=True):
        _draw_section(row_axes, rows)
        for axes, title in zip(row_axes, ("Recall", "Delay", "False alerts"), strict=True):
            axes.set_title(f"{title} by {factor}{suffix}", fontsize=10)
            axes.grid(alpha=0.3)
    if report["simulated"]:
        figure.suptitle(SIMULATION_NOTICE)
    save_figure(path, figure)


def _draw_section(row_axes: Any, rows: Mapping[str, Metrics]) -> None:
    recall_axes, delay_axes, false_axes = row_axes
    for index, row in enumerate(rows.values()):
        if row["recall"] is not None:
            _draw_interval(recall_axes, index, 100 * row["recall"], *(100 * end for end in row["recall_interval"]))
        if delays_s := row["delay_s"]:
            _draw_interval(delay_axes, index, delays_s["median"], delays_s["min"], delays_s["max"])
        if row["false_per_hour"] is not None:
            _draw_interval(false_axes, index, row["false_per_hour"], *row["false_per_hour_interval"])
    tick_labels = [f"{name} ({row['detected_count']}/{row['label_count']})" for name, row in rows.items()]
    recall_axes.set_yticks(range(len(rows)), tick_labels)
    recall_axes.set(xlabel="%, with 95% interval", xlim=(-3, 103), ylim=(len(rows) - 0.4, -0.6))
    delay_axes.axvline(0, color="grey", linestyle=":")
    delay_axes.set_xscale("symlog", linthresh=1)
    delay_axes.set(xlabel="seconds past the threshold: median and range")
    delay_axes.update_datalim([(-1, 0), (1, 0)])
    delay_axes.autoscale(axis="x")
    false_axes.set_xscale("symlog", linthresh=1)
    false_axes.set(xlabel="an hour, with 95% interval", xlim=(-0.1, max(1.5 * false_axes.get_xlim()[1], 1)))
    for axes in (delay_axes, false_axes):
        axes.xaxis.set_major_formatter("{x:g}")


def _draw_interval(axes: Any, index: int, value: float, low: float, high: float) -> None:
    axes.plot((low, high), (index, index), color="C0", alpha=0.5, linewidth=2)
    axes.plot(value, index, "o", color="C0")
