"""Rendering of a report's tables and line charts with Rich, fitted to the terminal width."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from plotille import Canvas
from rich.cells import cell_len
from rich.table import Table as RichTable
from rich.text import Text
from rich.text import Text as RichText

from mlkit.cli.render.rich_output import build_rich_table, get_output_width, make_rich_text, render_to_bytes
from mlkit.core.arrays import Floats, iter_slices, subsample_evenly
from mlkit.log_messages import format_for_display
from mlkit.reporting import blocks
from mlkit.reporting.blocks import (
    Block,
    Cell,
    LineChart,
    TableBlock,
    XYSeries,
    get_cell_text,
    render_bar,
    render_histogram,
)

LINE_COLORS = ("cyan", "yellow", "green", "magenta", "red", "blue")
"""The six basic terminal colours, one per chart line, in an arbitrary fixed order."""
_BRAILLE_BLANK = 0x2800
"""Code point of the blank Braille character, to which a dot bitmask is added."""
CHART_HEIGHT = 14
"""Height of a chart's plot area in lines. Chosen heuristically."""

STYLES = {"plain": "", "strong": "bold", "faint": "dim", "accent": "cyan", "good": "bold green", "bad": "red"}
"""Rich style for each emphasis."""


def _rasterize_series(series: XYSeries, chart: LineChart, width: int, is_dotted: bool) -> Floats:
    canvas = Canvas(width, CHART_HEIGHT)
    x, y = (
        # The canvas rounds to the nearest dot, and drops what falls on its far edges.
        (np.append(subsample_evenly(values, 600), values[-1]) - low) / (high - low or 1) * (1 - 1 / dot_count)
        for values, (low, high), dot_count in zip(
            series, (chart.x_range, chart.y_range), (2 * width, 4 * CHART_HEIGHT), strict=True
        )
    )
    is_defined = np.isfinite(x + y)
    x, y = x[is_defined], y[is_defined]
    for index in range(len(x) - 1):
        canvas.line(x[index], y[index], *((x[index], y[index]) if is_dotted else (x[index + 1], y[index + 1])))
    return np.array(
        [[max(ord(cell) - _BRAILLE_BLANK, 0) for cell in line] for line in canvas.plot(linesep="\n").split("\n")]
    )


def _render_line_chart(chart: LineChart, max_width: int) -> Text:
    """Render `chart` in Braille dots with axes and legend, for a terminal `max_width` characters wide."""
    width = max(16, min(56, max_width - 12))
    layers = [(_rasterize_series(chart.guide, chart, width, True), "dim")] if chart.guide else []
    colors = dict(zip(chart.lines, LINE_COLORS, strict=False))
    layers += [
        (_rasterize_series(chart.lines[name], chart, width, False), color) for name, color in reversed(colors.items())
    ]
    ticks = {0: format_for_display(chart.y_range[1]), CHART_HEIGHT - 1: format_for_display(chart.y_range[0])}
    margin = max(map(len, ticks.values()))
    output = make_rich_text(chart.axes[1]) + "\n"
    for row in range(CHART_HEIGHT):
        output.append(f"{ticks.get(row, ''):>{margin}} {'┤' if row in ticks else '│'}")
        for column in range(width):
            dots = 0
            style = ""
            for layer, color in layers:
                if layer[row, column]:
                    dots = (0 if style == "dim" else dots) | layer[row, column]
                    style = color
            output.append(chr(_BRAILLE_BLANK + dots) if dots else " ", style)
        output.append("\n")
    low, high = map(format_for_display, chart.x_range)
    output.append(f"{'':{margin}} └{'─' * width}\n")
    output.append(make_rich_text(f"{'':{margin}}  {low}{chart.axes[0]:^{max(width - len(low) - len(high), 1)}}{high}"))
    if len(chart.lines) > 1:
        output.append("\n" + " " * margin)
        for name, color in colors.items():
            output.append(make_rich_text(f"  ━ {name}", color))
        if len(chart.lines) > len(colors):
            output.append(f"  ({len(chart.lines) - len(colors)} more not drawn)", "dim")
    return output


def _render_cell(cell: Cell | blocks.Copyable, max_width: int) -> RichText:
    match cell:
        case blocks.Text():
            return make_rich_text(cell.value, STYLES[cell.emphasis])
        case blocks.Bar():
            return make_rich_text(render_bar(cell.fraction, max_width), STYLES[cell.emphasis])
        case blocks.Histogram():
            return make_rich_text(render_histogram(cell.counts), STYLES["accent"])
        case blocks.Examples():
            return make_rich_text(cell.format_within(max_width))
        case blocks.Copyable():
            return RichText.assemble(
                make_rich_text(cell.label), make_rich_text(cell.value, STYLES["strong"]), no_wrap=True
            )
    return make_rich_text(cell)


def _render_columns(table: TableBlock, max_width: int, indices: Sequence[int]) -> RichTable:
    """Render the columns of `table` at `indices`. Only the part with the first data column has the title."""
    rows = [[_render_cell(row[index], max_width) for index in indices] for row in table.rows]
    left_aligned = [position for position, index in enumerate(indices) if index in table.left]
    part = build_rich_table(
        [table.header[index] for index in indices], rows, left_aligned, table.title if 1 in indices else ""
    )
    for column, index in zip(part.columns, indices, strict=True):
        column.no_wrap |= any(isinstance(row[index], blocks.Histogram) for row in table.rows)
    return part


def _render_stretched(table: TableBlock, fit: blocks.StretchLayout, width: int) -> RichTable:
    cell_width = width - fit.reserved_width
    if cell_width < fit.min_width and fit.optional_width:
        part = _render_columns(table, max(cell_width + fit.optional_width, fit.min_width), range(len(table.header) - 1))
        part.columns[-1].no_wrap = False
        return part
    return _render_columns(
        table, max(min(cell_width, fit.max_width or cell_width), fit.min_width), range(len(table.header))
    )


def _render_split(table: TableBlock, fit: blocks.SplitLayout, width: int) -> list[RichTable]:
    indices = range(1, len(table.header))
    max_cell_width = max(len(get_cell_text(row[index])) for row in table.rows for index in indices)
    columns_per_part = (width - fit.reserved_width) // (max_cell_width + fit.padding)
    return [_render_columns(table, width, [0, *indices[span]]) for span in iter_slices(len(indices), columns_per_part)]


def _measure_columns(table: TableBlock) -> list[int]:
    """Return the width of each column, including one space of padding."""
    return [
        max(map(cell_len, map(get_cell_text, column))) + 1 for column in zip(table.header, *table.rows, strict=True)
    ]


def _is_too_wide(table: TableBlock, width: int) -> bool:
    return sum(_measure_columns(table)) + len(table.header) - 1 > width


def _render_matrix(table: TableBlock, width: int) -> list[RichTable]:
    """Fit a matrix to `width` by numbering the columns, then removing the padding, then splitting it evenly."""
    if _is_too_wide(table, width) and any(len(get_cell_text(row[0])) > 3 for row in table.rows):
        numbers = [str(number) for number in range(1, len(table.rows) + 1)]
        rows = [[f"{get_cell_text(row[0])[:18]} {number:>2}", *row[1:]] for number, row in enumerate(table.rows, 1)]
        table = table._replace(header=[table.header[0], *numbers, *table.header[len(rows) + 1 :]], rows=rows)
    padding = 0 if _is_too_wide(table, width) else 1
    label_width, *column_widths = _measure_columns(table)
    part_count = -(
        -(sum(column_widths) + padding * len(column_widths)) // max(width - label_width - max(column_widths), 1)
    )
    column_groups = np.array_split(np.arange(1, len(table.header)), min(part_count, len(column_widths)))
    parts = [_render_columns(table, width, [0, *group]) for group in column_groups]
    for part in parts:
        part.padding = (0, padding, 0, 0)
    return parts


def _fit_table(table: TableBlock, width: int) -> list[RichTable]:
    if isinstance(table.fit, blocks.StretchLayout):
        return [_render_stretched(table, table.fit, width)]
    if isinstance(table.fit, blocks.SplitLayout):
        return _render_split(table, table.fit, width)
    return (
        _render_matrix(table, width)
        if table.fit == "matrix"
        else [_render_columns(table, width, range(len(table.header)))]
    )


def _render_block(block: Block, width: int) -> Sequence[RichTable | RichText]:
    """Return the renderables of `block`, from top to bottom."""
    if isinstance(block, blocks.LineChart):
        return [_render_line_chart(block, width)]
    if isinstance(block, blocks.Paragraph):
        return [_render_cell(line, width) for line in block.lines]
    spaced: list[RichTable | RichText] = [
        part for table in _fit_table(block, width) for part in (make_rich_text(""), table)
    ]
    return [*spaced[1:], *(make_rich_text(footnote, STYLES["faint"]) for footnote in block.notes)]


def render_blocks(report: Iterable[Block], path: Path | None) -> list[bytes]:
    """Render the blocks of `report` for the destination `path`, separated by blank lines."""
    width = get_output_width(path)
    return render_to_bytes((part for block in report for part in (*_render_block(block, width), "")), path)
