"""Checks that reject extra header rows and a final row of totals, which would otherwise be read as data."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.data.numbers import parse_number_chunks
from mlkit.data.table import Table
from mlkit.data.text import match_regex
from mlkit.errors import DataError, Message
from mlkit.io.csv.sniff import NUMBER_PATTERN
from mlkit.log_messages import log_warning

SAMPLE_ROWS = 300
"""Number of rows sampled for a column's typical values. Set by hand, to keep the check cheap."""
MAX_HEADER_CHECK_COLUMNS = 60
"""Number of leading columns checked for extra header rows. Set by hand, to keep the check cheap in a wide table."""
MIN_SAMPLE_ROWS = 12
"""Fewer rows do not determine a column's typical values. Set by hand."""
MAX_HEADER_ROWS = 4
"""Maximum number of header rows detected. Set by hand: survey tools write two or three."""

_TOTAL_LABEL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)
MAX_TOTALS_CHECK_COLUMNS = 30
"""Number of leading columns checked for totals. Set by hand, to keep the check cheap in a wide table."""


def _make_extra_header_error(table: Table, count: int) -> DataError:
    return DataError(
        f"{table.format_location(0)}: this looks like more of the header, or a row of units",
        f"skip it with --header-rows {count + 1}" + " or --units-row" * (count == 1),
        "--header-rows 1 keeps it",
    )


def check_extra_header_rows(table: Table, has_second_header_row: bool) -> None:
    """Raise an error if the first rows match none of the numeric or low-cardinality columns."""
    if has_second_header_row:
        raise _make_extra_header_error(table, 1)
    if len(table) < MIN_SAMPLE_ROWS or len(table.names) < 2:
        return
    match_counts, mismatch_counts = np.zeros((2, MAX_HEADER_ROWS - 1), int)
    for name in table.names[:MAX_HEADER_CHECK_COLUMNS]:
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(table.get_array(name)[:SAMPLE_ROWS]))
        is_present = ~np.asarray(
            pc.is_in(cells, pa.array([text.lower() for text in table.notation.get_missing_markers(True)]))
        )
        top = slice(len(match_counts))
        rest = cells[len(match_counts) :].filter(is_present[len(match_counts) :])
        if len(rest) < MIN_SAMPLE_ROWS / 2:
            continue
        if match_regex(rest, NUMBER_PATTERN.pattern).all():
            is_typical = match_regex(cells[top], NUMBER_PATTERN.pattern)
        elif pc.min(rest.value_counts().field("counts")).as_py() > 1 and len(rest.unique()) <= len(rest) / 5:
            is_typical = np.asarray(pc.is_in(cells[top], rest.unique()))
        else:
            continue
        match_counts = match_counts + (is_present[top] & is_typical)
        mismatch_counts = mismatch_counts + (is_present[top] & ~is_typical)
        if match_counts[0]:
            return
    if count := int(np.cumprod((mismatch_counts > 1) & (match_counts == 0)).sum()):
        raise _make_extra_header_error(table, count)


def check_totals_row(table: Table, is_unchunked: bool) -> None:
    """Raise an error if the last row contains totals. In a final chunk, a value above the chunk's sum also counts."""
    if len(table) < 3:
        return
    columns = [table.get_array(name) for name in table.names[:MAX_TOTALS_CHECK_COLUMNS]]
    last_row = [cells[-1].as_py().strip() for cells in columns]
    is_labelled = any(
        _TOTAL_LABEL.fullmatch(text) and cells.index(cells[-1]).as_py() == len(table) - 1
        for text, cells in zip(last_row, columns, strict=True)
    )
    if not is_labelled and (len(table) < 6 or any(text[:1].isalpha() for text in last_row)):
        return
    total_count = 0
    for text, cells in zip(last_row, columns, strict=True):
        if not re.search(r"\d", text):
            continue
        # Without a label, the first rows rule out nearly every file.
        sample = parse_number_chunks(cells[:-1][:50].chunks + cells[-1:].chunks, table.notation.decimal)
        if not is_labelled and not abs(sample[-1]) > np.nanmax(np.abs(sample[:-1]), initial=0):
            return
        values = parse_number_chunks(cells.chunks, table.notation.decimal)
        above = values[:-1][np.isfinite(values[:-1])]
        aggregates = [above.sum(), above.mean()] if is_labelled and len(above) else [above.sum()]
        exceeds_sum = not is_unchunked and abs(values[-1]) > max(abs(above.sum()), 10 * np.abs(above).max(initial=0))
        if exceeds_sum or np.isclose(aggregates, values[-1], rtol=1e-3 if is_labelled else 1e-6, atol=0).any():
            total_count += 1
        elif not is_labelled:
            return
    if total_count >= (1 if is_labelled else 2):
        raise DataError(
            f"{table.format_location(len(table) - 1)}: the last row holds totals of the rows above",
            "leave it out with --skip-footer 1, or keep it with --skip-footer 0",
        )
    if is_labelled:
        log_warning(
            Message(
                f"{table.format_location(len(table) - 1)} looks like a row of totals", "--skip-footer 1 leaves it out"
            )
        )
