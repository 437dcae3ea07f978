"""Chart layout in percentages, so that charts scale to any screen while their text keeps its size."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats
from mlkit.log_messages import format_for_display
from mlkit.reporting.blocks import AxisRange, BarChart, LineChart, ScatterChart, XYSeries

COLOUR_COUNT = 9
"""Number of series colours in the style sheet. The last is grey."""
MAX_TICK_INTERVALS = 6
"""Maximum number of tick intervals per axis. Heuristic, for a phone's width."""
AXIS_MARGIN = 0.03
"""Padding at each edge, as a fraction of the data range. Heuristic."""
PERCENT_DECIMALS = 1
"""Decimals of a percentage coordinate; finer than a pixel of the widest chart."""
BAR_DIGITS = 3
"""Significant digits of the longest bar's value; the others use the same number of decimals. Heuristic."""
_MAGNITUDE_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


class Tick(NamedTuple):
    """Axis tick: a label at `position` percent of the axis."""

    position: float
    label: str


class SeriesLayout(NamedTuple):
    """Line or group of points, as x and y percentages from the top left corner."""

    name: str
    colour: int
    points: list[list[float]]


class PlotLayout(NamedTuple):
    """Layout of a line or scatter chart."""

    axes: tuple[str, str]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marks: list[SeriesLayout]
    guide: list[list[float]]
    omitted_count: int
    """Number of lines omitted because there are too few colours."""


class BarLayout(NamedTuple):
    """Layout of one bar: label, formatted value, and start and length in percent."""

    label: str
    value: str
    start: float
    length: float


class BarChartLayout(NamedTuple):
    """Layout of bars and their reference value on a common scale."""

    bars: list[BarLayout]
    reference: Tick | None


def _to_percent(values: Floats | float, axis_range: AxisRange) -> Floats:
    low, high = axis_range
    return np.asarray(np.round(100 * (values - low) / (high - low), PERCENT_DECIMALS))


def _pad_range(axis_range: AxisRange, margin: float = 0) -> AxisRange:
    """Pad `axis_range` by the fraction `margin` on each side. The result is always finite and of non-zero width."""
    low, high = map(float, axis_range)
    if not math.isfinite(high - low):
        return 0, 1
    padding = margin * (high - low) if high > low else abs(low) / 10 or 1
    return low - padding, high + padding


def _compute_ticks(axis_range: AxisRange, is_integer: bool) -> list[Tick]:
    """Return ticks at the multiples of 1, 2 or 5 times a power of ten."""
    low, high = axis_range
    min_step = max((high - low) / MAX_TICK_INTERVALS, is_integer)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step * (1 - 1e-9))
    values = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    unit, suffix = next((entry for entry in _MAGNITUDE_SUFFIXES if step >= entry[0]), (1, ""))
    return [
        Tick(float(_to_percent(value, axis_range)), f"{value / unit:,.14g}{suffix}" if value else "0")
        for value in values
    ]


def _project_points(series: XYSeries, x_range: AxisRange, y_range: AxisRange) -> list[list[float]]:
    """Return the finite points of `series` as percentages, without consecutive duplicates."""
    points = np.column_stack([_to_percent(series[0], x_range), _to_percent(series[1], (y_range[1], y_range[0]))]) + 0.0
    points = points[np.isfinite(points).all(axis=1)]
    distinct: list[list[float]] = points[np.diff(points, axis=0, prepend=np.nan).any(axis=1)].tolist()
    return distinct


def _compute_extent(arrays: Iterable[Floats]) -> AxisRange:
    values = np.concatenate([np.empty(0), *arrays])
    values = values[np.isfinite(values)]
    return _pad_range((values.min(), values.max()), AXIS_MARGIN) if len(values) else (0, 1)


def compute_plot_layout(chart: LineChart | ScatterChart) -> PlotLayout:
    """Return the layout of a line or scatter chart. Scatter groups beyond `COLOUR_COUNT` share the last colour."""
    if isinstance(chart, LineChart):
        series = list(chart.lines.items())[:COLOUR_COUNT]
        omitted_count = len(chart.lines) - len(series)
        x_range = _pad_range(chart.x_range)
        y_range = _pad_range(chart.y_range, AXIS_MARGIN)
    else:
        series = list(chart.groups.items())
        omitted_count = 0
        all_series = [*chart.groups.values(), *([chart.guide] if chart.guide else [])]
        x_range = _compute_extent(x for x, _ in all_series)
        y_range = _compute_extent(y for _, y in all_series)
        if len(series) > COLOUR_COUNT:
            pooled = np.hstack([points for _, points in series[COLOUR_COUNT - 1 :]])
            series[COLOUR_COUNT - 1 :] = [(f"{len(series) - COLOUR_COUNT + 1:,} others", (pooled[0], pooled[1]))]
    marks = [
        SeriesLayout(name, colour, _project_points(points, x_range, y_range))
        for colour, (name, points) in enumerate(series)
    ]
    is_count = x_range[1] > 1 and all(np.array_equal(x, np.round(x)) for _, (x, _) in series)
    guide = _project_points(chart.guide, x_range, y_range) if chart.guide else []
    return PlotLayout(
        chart.axes, _compute_ticks(x_range, is_count), _compute_ticks(y_range, False), marks, guide, omitted_count
    )


def compute_bar_layout(chart: BarChart) -> BarChartLayout:
    """Return the layout of a bar chart. Bars start at 0, and a non-finite value has no bar."""
    values = np.array([0, *(value for _, value in chart.bars), chart.reference[1] if chart.reference else 0], float)
    values[~np.isfinite(values)] = 0
    axis_range = (values.min(), max(values.max(), chart.min_extent)) if values.any() else (0, 1)
    zero, *ends, reference = _to_percent(values, axis_range).tolist()
    largest = np.abs(values).max()
    decimals = max(BAR_DIGITS - 1 - math.floor(math.log10(largest)), 0) if (values % 1).any() else 0

    def format_value(value: float) -> str:
        if not math.isfinite(value):
            return "-"
        if chart.is_percentage:
            return f"{value:.1%}"
        return f"{round(value, decimals) + 0.0:,.{decimals}f}" if 1e-4 < largest < 1e15 else format_for_display(value)

    bars = [
        BarLayout(label, format_value(value), min(zero, end), round(abs(end - zero), PERCENT_DECIMALS))
        for (label, value), end in zip(chart.bars, ends, strict=True)
    ]
    return BarChartLayout(
        bars, chart.reference and Tick(reference, f"{chart.reference[0]}: {format_value(chart.reference[1])}")
    )
