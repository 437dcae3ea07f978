"""Application of --sort, --head and --select to a result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import Ints
from mlkit.data.concatenation import concat_results
from mlkit.data.result_table import ResultTable, escape_names
from mlkit.data.select import NameResolver
from mlkit.data.table import Table, normalize_header
from mlkit.errors import DataError, UsageError
from mlkit.execution.sort_keys import SortKey, argsort_keys, build_key_table, build_sort_key
from mlkit.log_messages import quote_text
from mlkit.modeling.base import StepResult
from mlkit.options.shared import SelectionOptions

_RESULT_LABEL = "the result"
_IS_DESCENDING = {"asc": False, "desc": True}


def _get_column_names(table: ResultTable) -> NameResolver:
    return NameResolver(normalize_header(table.header, _RESULT_LABEL), _RESULT_LABEL)


def _parse_sort_option(selection: SelectionOptions, names: NameResolver) -> dict[str, bool]:
    """Map each --sort column, in order, to whether it is descending."""
    directions: dict[str, bool] = {}
    for item in selection.sort or ():
        name, _, direction = item.rpartition(":")
        is_single_key = names.find(item) or (names.find(name) and "," not in direction)  # names may contain commas
        for key in [item] if is_single_key else item.split(","):
            name, colon, direction = key.rpartition(":")
            direction = direction.strip().lower()
            if names.find(key) or not colon:
                directions.setdefault(names.require(key, "sort"), False)
            elif direction in _IS_DESCENDING:
                directions.setdefault(names.require(name, "sort"), _IS_DESCENDING[direction])
            else:
                name = names.require(name, "sort")
                raise UsageError(
                    f"--sort cannot read {quote_text(key)}", f"write {quote_text(name)} or {quote_text(f'{name}:desc')}"
                )
    return directions


def check_selected_names(selection: SelectionOptions, table: Table, added: Iterable[str], prefix: str) -> None:
    """Reject a --sort or --select name that is neither in `table` nor in `added`, before any computation."""
    names = NameResolver(dict.fromkeys([*table.names, *escape_names(prefix + name for name in added)]), _RESULT_LABEL)
    _parse_sort_option(selection, names)
    names.select_in_order(selection.select, "select")


def _build_sort_keys(table: ResultTable, selection: SelectionOptions) -> tuple[dict[str, SortKey], list[bool]]:
    """Return the sort key of each --sort column, and whether each is descending."""
    names = _get_column_names(table)
    directions = _parse_sort_option(selection, names)
    keys = {name: build_sort_key(table.fields[names.names.index(name)], table, name) for name in directions}
    return keys, list(directions.values())


def _take_rows(result: StepResult, rows: Ints) -> StepResult:
    """Return the given `rows` of `result`, with the explanations and review that the terminal preview needs."""
    table = result.table.take(rows)
    explanations = result.explanations
    review = result.review
    if review and review.command == "match":  # its log has one entry per input row
        assert table.source_rows is not None
        review = review._replace(log=review.log.take(table.source_rows))
    else:
        review = None
    # In a neighbour listing, explanations refer to the first query rows, not to the output rows.
    explanations = explanations.take(rows) if explanations and explanations.are_predictions else None
    return StepResult(table, explanations=explanations, review=review, pairing=result.pairing)


def _concat_results(results: Sequence[StepResult]) -> StepResult:
    first = results[0]
    logs = [part.review.log for part in results if part.review]
    return replace(
        first,
        table=concat_results([part.table for part in results]),
        explanations=first.explanations and first.explanations.concat([part.explanations for part in results[1:]]),
        review=first.review and first.review._replace(log=concat_results(logs)),
    )


def _select_columns(result: StepResult, selection: SelectionOptions) -> StepResult:
    """Keep the --select columns. The terminal preview then shows those instead of a specialised view."""
    if not selection.select:
        return result
    table = result.table
    names = _get_column_names(table)
    indices = [names.names.index(name) for name in names.select_in_order(selection.select, "select")]
    is_added = [index >= len(table.fields) - table.added_count for index in indices]
    header = [table.header[index] for index in indices]
    fields = [table.fields[index] for index in indices]
    added_count = [*is_added[::-1], False].index(False)
    explanations = result.explanations
    return StepResult(
        replace(table, header=header, fields=fields, added_count=added_count, low_priority_columns=()),
        explanations=explanations if explanations and explanations.column_name in header else None,
        sorted_by=result.sorted_by,
    )


class _TopRows(NamedTuple):
    """A result with its sort keys, used to track the top rows under --sort."""

    result: StepResult
    keys: pa.Table

    def take_top(self, selection: SelectionOptions, descending: Sequence[bool]) -> "_TopRows":
        if not selection.sort:
            return self._replace(result=_take_rows(self.result, np.arange(len(self.result.table))[: selection.head]))
        rows = argsort_keys(self.keys, descending)[: selection.head]
        table = self.result.table
        names = _get_column_names(table)
        sorted_by = tuple(table.header[names.names.index(name)] for name in _parse_sort_option(selection, names))
        return _TopRows(replace(_take_rows(self.result, rows), sorted_by=sorted_by), self.keys.take(rows))


def apply_selection(result: StepResult, selection: SelectionOptions, is_for_file: bool = False) -> StepResult:
    """Apply `selection` to the result of an unchunked input.

    If `is_for_file`, the column types under --head depend only on the selected rows, as they do for chunked input.
    """
    if selection.sort or selection.head:
        keys, descending = _build_sort_keys(result.table, selection)
        result = _TopRows(result, build_key_table(list(keys.values()))).take_top(selection, descending).result
        result = _concat_results([result]) if selection.head and is_for_file else result
    return _select_columns(result, selection)


def _check_interpretations(keys: dict[str, SortKey], interpretations: dict[str, str]) -> None:
    """Record how each key was parsed, and raise `DataError` if an earlier chunk was parsed differently."""
    for name, key in keys.items():
        if key.interpretation and interpretations.setdefault(name, key.interpretation) != key.interpretation:
            raise DataError(
                f"--sort: {quote_text(name)} reads as {interpretations[name]} at first, "
                f"and further down as {key.interpretation}",
                "leave out --head, so that all rows are read at once",
            )


def select_head_of_chunks(results: Iterator[StepResult], selection: SelectionOptions) -> StepResult:
    """Return the --head rows across all chunks, retaining only those rows between chunks."""
    top_rows: _TopRows | None = None
    interpretations: dict[str, str] = {}
    for result in results:
        _get_column_names(result.table).select_in_order(selection.select, "select")
        keys, descending = _build_sort_keys(result.table, selection)
        _check_interpretations(keys, interpretations)
        chunk_top = _TopRows(result, build_key_table(list(keys.values()))).take_top(selection, descending)
        parts = [top_rows, chunk_top] if top_rows else [chunk_top]
        merged = _TopRows(
            _concat_results([part.result for part in parts]), pa.concat_tables(part.keys for part in parts)
        )
        top_rows = merged.take_top(selection, descending)
        del result, keys, chunk_top, parts
    assert top_rows
    return _select_columns(_concat_results([top_rows.result]), selection)
