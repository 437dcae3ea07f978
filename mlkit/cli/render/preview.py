"""Terminal preview of result rows and their neighbours."""

import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from mlkit import limits
from mlkit.cli.render.rich_output import (
    UNBOUNDED_WIDTH,
    build_rich_table,
    get_output_width,
    make_rich_text,
    render_to_bytes,
)
from mlkit.core.arrays import compute_offsets
from mlkit.data.fields import NumberField
from mlkit.data.formatting import format_compact
from mlkit.data.result_table import ResultTable
from mlkit.errors import UsageError
from mlkit.log_messages import escape_controls, format_count
from mlkit.modeling.base import PairedColumns, StepResult
from mlkit.supervised.explanations import MAX_PREVIEW_EXPLANATIONS, Explanations

COLUMN_SPACING = 2
"""Characters between the columns of a `build_rich_table` table."""
MIN_TRUNCATED_WIDTH = 12
"""Minimum width to which cells are truncated when a table is too wide. Chosen heuristically."""
LEADING_COLUMNS = 2
"""Number of columns before the cell values: the row number and the distance."""

PREVIEW_ROWS = 20
"""Default number of rows shown, chosen to fit a 24-line terminal."""
MAX_HEAD_ROWS = 500
"""Maximum rows shown with --head, chosen to stay within a terminal's scrollback."""
MAX_INPUT_CELL_WIDTH = 24
"""Width to which input cells are truncated when a table is too wide. Chosen heuristically."""
MAX_TRANSPOSED_CELL_LENGTH = 400
"""Maximum cell length when a single row is shown transposed. Chosen heuristically."""
MAX_UNWRAPPED_WIDTH = 34
"""Cell width above which a column may wrap. Chosen heuristically."""
OVERHEAD_LINES = 5
"""Overhead lines per neighbour table: title, header, rule, remarks and a blank line."""
MIN_SHOWN_NEIGHBORS = 3
"""Minimum neighbours shown for the first row, regardless of terminal height. Chosen heuristically."""


def _group_lines(pairing: PairedColumns, get_cells: Callable[[Any], list[str]]) -> list[list[list[str]]]:
    """Return a group of lines for each query row: the row itself, followed by its neighbours."""
    query_rows = get_cells(pairing.row)
    query_columns = [get_cells(name) if name is not None else [""] * len(query_rows) for name in pairing.query_columns]
    neighbor_columns = [
        list(map(get_cells, (neighbor.row, neighbor.distance, *neighbor.cells))) for neighbor in pairing.neighbors
    ]
    groups: list[list[list[str]]] = []
    for index, query_row in enumerate(query_rows):
        if not index or query_row != query_rows[index - 1]:
            groups.append([[f"row {query_row}", "", *(cells[index] for cells in query_columns)]])
        for row, *columns in neighbor_columns:
            if row[index]:
                groups[-1].append([f"  near row {row[index]}", *(cells[index] for cells in columns)])
    return groups


def _fit_widths(header: list[str], lines: list[list[str]], width: int) -> list[int]:
    """Return the widths of the leading columns that fit in `width` after truncating the widest cells."""
    widths = [max(map(cell_len, column)) for column in zip(header, *lines, strict=True)]
    min_widths = [max(cell_len(name), MIN_TRUNCATED_WIDTH) for name in header]
    min_widths[0] = widths[0]
    while (
        len(widths) > LEADING_COLUMNS + 1 and sum(map(min, widths, min_widths)) + COLUMN_SPACING * len(widths) > width
    ):
        widths.pop()
    for max_width in range(min(max(widths), width), 0, -1):
        fitted_widths = [
            min(full_width, max(max_width, min_width))
            for full_width, min_width in zip(widths, min_widths, strict=False)
        ]
        if sum(fitted_widths) + COLUMN_SPACING * len(fitted_widths) <= width:
            break
    return fitted_widths


def _truncate_cell(cell: str, width: int, style: str) -> Text:
    rich_text = make_rich_text(cell, style)
    rich_text.truncate(width, overflow="ellipsis")
    return rich_text


def _render_pair_table(
    pairing: PairedColumns, get_cells: Callable[[Any], list[str]], width: int, max_lines: int, pair_count: int
) -> Iterator[RenderableType]:
    """Yield a table of query rows with their neighbours, and a footnote if it is truncated.

    `get_cells` returns the first cells of a column by name, or the row numbers for None. `pair_count` is the total
    number of pairs, or 0 if another table's footnote reports the truncated rows.
    """
    lines: list[list[str]] = []
    group_starts = set()
    for group in _group_lines(pairing, get_cells):
        if lines and len(lines) + len(group) > max_lines:
            break
        group_starts.add(len(lines))
        lines += group
    header = ["", "distance", *pairing.labels]
    widths = _fit_widths(header, lines, width)
    left_aligned = [index for index in range(len(widths)) if any(line[index][:1].isalpha() for line in lines)]
    rows = (
        [
            _truncate_cell(cell, cell_width, "bold" if index in group_starts else "")
            for cell, cell_width in zip(line, widths, strict=False)
        ]
        for index, line in enumerate(lines)
    )
    yield build_rich_table(header[: len(widths)], rows, left_aligned)
    omissions = []
    if len(lines) - len(group_starts) < pair_count:
        omissions.append(f"{len(lines) - len(group_starts):,} of {format_count(pair_count, 'pair')}")
    if len(widths) < len(header):
        omissions.append(format_count(len(header) - len(widths), "more column"))
    if omissions:
        yield make_rich_text(f"{', '.join(omissions)}; -o FILE or a pipe gets all of it", "dim")


def _format_cells(table: ResultTable, index: int, rows: slice, is_compact: bool) -> list[str]:
    column = table.fields[index]
    if is_compact and table.decimals is None and isinstance(column, NumberField):
        numbers = format_compact(column.get_values(rows) * 1.0).to_pylist()
        cells = [number.replace(".", table.notation.decimal or ".") for number in numbers]
    else:
        cells = column.to_text(rows, table.style).to_pylist()
    return [escape_controls(cell) for cell in cells]


def _truncate_input_cells(cells: list[str]) -> list[str]:
    return [cell if len(cell) <= MAX_INPUT_CELL_WIDTH else cell[: MAX_INPUT_CELL_WIDTH - 1] + "…" for cell in cells]


def _can_fit_all_columns(table: ResultTable, rows: slice, width: int) -> bool:
    widths = (
        max(map(cell_len, [name, *_format_cells(table, index, rows, True)])) + COLUMN_SPACING
        for index, name in enumerate(table.header)
    )
    return all(total_width <= width for total_width in accumulate(widths))


def _format_shown_count(shown_count: int, total: int, noun: str) -> str:
    return f"{shown_count:,} of {format_count(total, noun)}" if shown_count < total else format_count(total, noun)


def _render_transposed(table: ResultTable) -> RenderableType:
    """Render a single wide row, such as that of --set, transposed, with one line per non-empty cell."""
    cells = [
        _format_cells(table, index, slice(1), is_compact=True)[0][:MAX_TRANSPOSED_CELL_LENGTH]
        for index in range(len(table.fields))
    ]
    return build_rich_table(
        ("column", "value"), (line for line in zip(map(str, table.header), cells, strict=True) if line[1]), (0, 1)
    )


def _render_table(
    table: ResultTable, rows: slice, width: int, total_rows: int, sorted_by: Collection[Any]
) -> Iterator[RenderableType]:
    """Yield the table, and a footnote if it is truncated. Sort keys and added columns have priority for space."""
    column_count = len(table.fields)
    is_compact = width < UNBOUNDED_WIDTH
    added = list(range(column_count - table.added_count, column_count))
    shown_cells: dict[int, list[str]] = {}
    is_too_wide = is_compact and not _can_fit_all_columns(table, rows, width)
    free_width = width - (len("…") + COLUMN_SPACING) * is_too_wide
    main_indices = [*added[:1], *added[1:][-1:]] if added and str(table.header[-1]).endswith("reasons") else added[:1]
    key_indices = [index for index, name in enumerate(table.header) if name in sorted_by]
    priority_order = dict.fromkeys(
        [
            *key_indices,
            *main_indices,
            *range(column_count - table.added_count)[:1],
            *added,
            *range(column_count - table.added_count),
        ]
    )
    for index in sorted(priority_order, key=lambda index: index in table.low_priority_columns):
        cells = _format_cells(table, index, rows, is_compact)
        cells = _truncate_input_cells(cells) if is_too_wide and index not in added else cells
        column_width = max(map(cell_len, [table.header[index], *cells]))
        free_width -= (
            min(column_width, MAX_UNWRAPPED_WIDTH) if is_compact and index in added else column_width
        ) + COLUMN_SPACING
        if free_width < 0 and shown_cells:
            break
        shown_cells[index] = cells
    if total_rows == 1 and len(shown_cells) < column_count:
        yield _render_transposed(table)
        return
    indices = sorted(shown_cells)
    header = [table.header[index] for index in indices]
    columns = [shown_cells[index] for index in indices]
    if len(indices) < column_count:
        ellipsis_index = next((position for position, index in enumerate(indices) if index != position), len(indices))
        header.insert(ellipsis_index, "…")
        columns.insert(ellipsis_index, ["…"] * len(columns[0]))
    left_aligned = [
        position
        for position, cells in enumerate(columns)
        if any(cell[:1].isalpha() and cell != "NA" for cell in cells[:100])
    ]
    rich_table = build_rich_table(header, zip(*columns, strict=True), left_aligned)
    for column, cells in zip(rich_table.columns, columns, strict=True):
        column.no_wrap = all(cell_len(cell) <= MAX_UNWRAPPED_WIDTH for cell in cells)
    yield rich_table
    if len(columns[0]) < total_rows or len(indices) < column_count:
        rows_shown = _format_shown_count(len(columns[0]), total_rows, "row")
        columns_shown = _format_shown_count(len(indices), column_count, "column")
        yield make_rich_text(f"{rows_shown}, {columns_shown}; -o FILE or a pipe gets all of it", "dim")


def _render_explanations(table: ResultTable, explanations: Explanations, free_lines: int) -> Iterator[RenderableType]:
    """Yield a neighbour table for each of the first rows, up to `free_lines` lines in total."""
    rows = slice(MAX_PREVIEW_EXPLANATIONS)
    target = explanations.training.schema.target
    neighbor_counts, columns = explanations.format_neighbors(rows)
    lines = list(zip(*(column.to_pylist() for column in columns), strict=True))
    header = ["neighbour", target.name if target else "", "distance", "vote"]
    suffixes = [""] * len(neighbor_counts)
    row_numbers = list(map(str, range(1, len(neighbor_counts) + 1)))
    if explanations.predicted_field is not None:
        cells = _format_cells(replace(table, fields=[explanations.predicted_field]), 0, rows, True)
        suffixes = [f": {cell or 'not predicted'}" for cell in cells]
        row_numbers = _format_row_numbers(table, rows)
    for index, (start, remark) in enumerate(
        zip(compute_offsets(neighbor_counts), explanations.format_remarks(rows).to_pylist(), strict=True)
    ):
        count = (
            neighbor_counts[index]
            if index
            else min(neighbor_counts[index], max(free_lines - OVERHEAD_LINES, MIN_SHOWN_NEIGHBORS))
        )
        free_lines -= count + OVERHEAD_LINES
        if index and free_lines < 0:
            return
        yield build_rich_table(
            header, lines[start : start + count], (0, 1), f"row {row_numbers[index]}{suffixes[index]}"
        )
        omitted_count = neighbor_counts[index] - count
        omissions = [f"{omitted_count} more in the explanation column"] if omitted_count > 0 else []
        yield from (make_rich_text("; ".join(filter(None, [*omissions, remark])), "dim"), "")


def _format_row_numbers(table: ResultTable, rows: slice) -> list[str]:
    """Return the input row numbers of the slice `rows` of `table`."""
    indices = np.arange(len(table))[rows] if table.source_rows is None else table.source_rows[rows]
    return list(map(str, indices + 1 if table.source_table is None else table.source_table.row_numbers[indices]))


def _drop_added_columns(table: ResultTable, names: Collection[Any]) -> ResultTable:
    """Return `table` without the added columns in `names`."""
    if not names:
        return table
    kept_indices = [index for index, name in enumerate(table.header) if name not in names]
    added_count = sum(index >= len(table.header) - table.added_count for index in kept_indices)
    return replace(
        table,
        header=[table.header[index] for index in kept_indices],
        fields=[table.fields[index] for index in kept_indices],
        added_count=added_count,
    )


def _render_pairs(
    table: ResultTable, pairing: PairedColumns, width: int, max_lines: int, pair_count: int
) -> Iterator[RenderableType]:
    rows = slice(max_lines)

    def get_cells(name: Any) -> list[str]:
        return (
            _format_row_numbers(table, rows)
            if name is None
            else _format_cells(table, table.header.index(name), rows, True)
        )

    return _render_pair_table(pairing, get_cells, width, max_lines, pair_count)


def render_preview(
    result: StepResult, path: Path | None, show_all: bool, total_rows: int = 0, head: int | None = None
) -> list[bytes]:
    """Render `result` as a UTF-8 table. `total_rows` is the full row count if `result` is only the first chunk."""
    total_rows = total_rows or len(result.table)
    table = result.table
    width = get_output_width(path)
    explanations = result.explanations if width < UNBOUNDED_WIDTH else None
    pairing = None if show_all or not len(table) else result.pairing
    if show_all and len(table) * len(table.fields) > limits.MAX_TABLE_CELLS:
        raise UsageError(f"--format table shows at most {limits.MAX_TABLE_CELLS:,} cells", "use --format csv")
    row_count = MAX_PREVIEW_EXPLANATIONS if explanations or (pairing and pairing.row is None) else PREVIEW_ROWS
    row_count = min(head or row_count, MAX_HEAD_ROWS)
    if pairing and pairing.row is not None:
        main_output = render_to_bytes(
            _render_pairs(table, pairing, width, row_count * (2 if head or explanations else 1), total_rows), path
        )
    else:
        # The neighbour tables already show these columns.
        hidden_columns = (
            [name for neighbor in pairing.neighbors for name in (neighbor.row, neighbor.distance, *neighbor.cells)]
            if pairing
            else []
        )
        hidden_columns += (
            [explanations.column_name] if explanations and explanations.column_name and len(table.fields) > 1 else []
        )
        rows = slice(None if show_all else row_count)
        main_output = render_to_bytes(
            _render_table(_drop_added_columns(table, hidden_columns), rows, width, total_rows, result.sorted_by), path
        )
    # The main table is printed last, so that it stays on the screen.
    free_lines = shutil.get_terminal_size().lines - main_output[0].count(b"\n") - 2
    if pairing and pairing.row is None:
        return [
            *render_to_bytes(_render_pairs(table, pairing, width, max(free_lines - 2, 1), 0), path),
            b"\n",
            *main_output,
        ]
    if explanations:
        return [*render_to_bytes(_render_explanations(table, explanations, free_lines), path), b"\n", *main_output]
    return main_output
