"""Plots each sample's error before and after the correction. It writes SVG, so the device needs no plot library."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dms_calibration.correction.fitting import AxisFit

_WIDTH = 400
_PANEL_HEIGHT = 190
_LEGEND_HEIGHT = 26
# The edges of the plot area within a panel.
_LEFT = 42
_RIGHT = 388
_TOP = 28
_BOTTOM = 152
_BEFORE_COLOR = "#d9730d"
_AFTER_COLOR = "#1667d9"
_GRID_COLOR = "#dde2e9"
_TEXT_COLOR = "#3d4756"


def render_plot_svg(axes: Sequence[AxisFit]) -> str:
    plotted_axes = [fit for fit in axes if len(fit.true_deg)]
    height = _LEGEND_HEIGHT + _PANEL_HEIGHT * len(plotted_axes)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" '
        f'font-size="11" fill="{_TEXT_COLOR}"><rect width="{_WIDTH}" height="{height}" fill="white"/>',
        _render_ring(48, 13)
        + _render_text(57, 17, "before")
        + _render_dot(118, 13)
        + _render_text(127, 17, "after (leave-one-out)"),
        _render_cross(270, 13) + _render_text(279, 17, "outlier, ignored"),
    ]
    for index, fit in enumerate(plotted_axes):
        parts += [f'<g transform="translate(0 {_LEGEND_HEIGHT + index * _PANEL_HEIGHT})">', *_render_panel(fit), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _render_panel(fit: AxisFit) -> Iterator[str]:
    errors_deg = np.array([fit.before_deg, fit.after_deg]) - fit.true_deg
    error_limit_deg = 2 * math.ceil(np.abs(np.delete(errors_deg, list(fit.outliers), 1)).max(initial=1) / 1.9)
    angle_limit_deg = 10 * math.ceil(np.abs(fit.true_deg).max(initial=1) / 9.5)

    def to_x(angle_deg: float) -> float:
        return round(float(np.interp(angle_deg, (-angle_limit_deg, angle_limit_deg), (_LEFT, _RIGHT))), 1)

    def to_y(error_deg: float) -> float:
        return round(float(np.interp(error_deg, (-error_limit_deg, error_limit_deg), (_BOTTOM, _TOP))), 1)

    summary = "{:.1f}° → {:.1f}°".format(*fit.errors_deg) if fit.line else "not corrected"
    yield f'<g font-size="13" font-weight="bold">{_render_text(_LEFT, 18, f"{fit.axis.title()} error: {summary}")}</g>'
    for fraction in (-1, -0.5, 0, 0.5, 1):
        tick_y = to_y(fraction * error_limit_deg)
        color = _GRID_COLOR if fraction else _TEXT_COLOR
        yield f'<path d="M{_LEFT} {tick_y}H{_RIGHT}" stroke="{color}" stroke-width="0.8"/>'
        yield _render_text(_LEFT - 6, tick_y + 4, f"{fraction * error_limit_deg:g}°", "end")
        yield _render_text(to_x(fraction * angle_limit_deg), _BOTTOM + 16, f"{fraction * angle_limit_deg:g}°", "middle")
    yield _render_text(to_x(0), _BOTTOM + 31, f"true {fit.axis}", "middle")
    for index, (true_deg, before_deg, after_deg) in enumerate(zip(fit.true_deg, *errors_deg, strict=True)):
        if index in fit.outliers:
            yield _render_cross(to_x(true_deg), to_y(before_deg))
        else:
            yield _render_ring(to_x(true_deg), to_y(before_deg)) + (
                _render_dot(to_x(true_deg), to_y(after_deg)) if fit.line else ""
            )


def _render_text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'


def _render_ring(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="none" stroke="{_BEFORE_COLOR}" stroke-width="1.6"/>'


def _render_dot(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="3.2" fill="{_AFTER_COLOR}"/>'


def _render_cross(x: float, y: float) -> str:
    return f'<path d="M{x} {y}m-4 -4l8 8m0 -8l-8 8" stroke="{_TEXT_COLOR}" stroke-width="1.6"/>'
