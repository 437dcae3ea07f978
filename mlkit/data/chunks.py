"""Decimal mark consistency across the chunks of a streamed CSV input, and their concatenation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mlkit.data.arrow_types import concat_chunked
from mlkit.data.decimal_mark import DecimalEvidence
from mlkit.data.numbers import has_substring
from mlkit.data.storage import TextColumn
from mlkit.data.table import Notation, Table
from mlkit.data.text import TEXT
from mlkit.errors import DataError


def _has_changed_column_mark(chunk: Table, first_names: set[str]) -> bool:
    """Return whether the columns of `chunk` with a per-column decimal mark differ from chunk 0's, `first_names`."""
    names = {name for name, _ in chunk.notation.column_decimals}
    has_lost_mark = any(has_substring(chunk.get_array(name), mark) for name in first_names - names for mark in ".,")
    return has_lost_mark or not names <= first_names


def enforce_decimal_mark(chunks: Iterable[Table], training: Notation | None = None) -> Iterator[Table]:
    """Yield `chunks` with the first chunk's decimal mark; raise DataError if the rows so far imply another."""
    evidence = DecimalEvidence()
    training_mark = training.decimal if training else None
    for index, chunk in enumerate(chunks):
        mark = chunk.notation.decimal
        # In a comma-delimited file, only a quoted cell can have a decimal comma.
        may_have_comma = chunk.dialect.delimiter != "," or chunk.dialect.has_quotes or training_mark == ","
        if not chunk.is_decimal_given and (may_have_comma or evidence != DecimalEvidence()):
            evidence += chunk.collect_decimal_evidence()
            mark = chunk.choose_decimal_mark(evidence, training_mark)
        chunk = (chunk.merge_notation(training) if training else chunk).with_decimal(mark)
        chunk = chunk.detect_column_decimals(training)
        if index == 0:
            first_mark = mark
            first_names = {name for name, _ in chunk.notation.column_decimals}
        if (mark == ",") != (first_mark == ",") or _has_changed_column_mark(chunk, first_names):
            cause = (
                f"{chunk.format_location(0)}: from about here on, numbers have another decimal mark than the rows above"
            )
            raise DataError(cause, "say which with --decimal . or --decimal ,")
        yield chunk


def concat_tables(chunks: Sequence[Table]) -> Table:
    """Concatenate `chunks` into one table, preserving each row's line number."""
    columns = {
        name: TextColumn(concat_chunked([chunk.get_text(name) for chunk in chunks], TEXT)) for name in chunks[0].names
    }
    lines = [
        (chunk.first_line or 0) + (np.arange(len(chunk)) if chunk.positions is None else chunk.positions)
        for chunk in chunks
    ]
    positions = np.concatenate(lines)
    return replace(
        chunks[-1], columns=columns, first_line=0, positions=positions, subset_row_numbers=None, empty_rows=None
    )
