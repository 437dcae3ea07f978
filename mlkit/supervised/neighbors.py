"""The neighbors command: one output row per (query, neighbour) pair."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mlkit import limits
from mlkit.core.arrays import Floats, Ints, Numbers, divide, iter_row_slices
from mlkit.core.parallel import parallel_map
from mlkit.core.search.neighbors import Neighborhood, NeighborList, Neighbors
from mlkit.data.column import find_column
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import get_display_columns
from mlkit.data.fields import CategoryField, NumberField, ResultField
from mlkit.data.formatting import escape_formulas
from mlkit.data.result_table import build_report_table
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, match_regex, take_as_dictionary
from mlkit.errors import Advice, DataError
from mlkit.log_messages import RowCountMessage, format_count, log_info, log_row_count
from mlkit.modeling.base import Model, NeighborColumns, PairedColumns, StepResult
from mlkit.modeling.cross_validation import select_labelled
from mlkit.modeling.search import NeighborSearch, PreparedSearch, log_search, resolve_neighborhood
from mlkit.supervised.auto.learned_space import LearnedSpace
from mlkit.supervised.explanations import MAX_PREVIEW_EXPLANATIONS, Explanations
from mlkit.supervised.options import ListNeighbors
from mlkit.supervised.prediction import NeighborEvidence

MAX_EXTRA_TIES = 20
"""Maximum number of neighbours listed beyond k when rows tie at the k-th distance. Set by hand."""
IDENTIFIER_SAMPLE_SIZE = 1000
"""Number of identifiers checked for being numeric. Set by hand to keep the check cheap."""


class _NeighborPairs(NamedTuple):
    row: Ints
    rank: Ints
    neighbor: Ints
    distance: Floats
    tie_weight: Floats


def _concat_in_row_order(blocks: list[_NeighborPairs]) -> _NeighborPairs:
    order = np.argsort(np.concatenate([block.row for block in blocks]), kind="stable")
    return _NeighborPairs(*(np.concatenate(parts)[order] for parts in zip(*blocks, strict=True)))


def _check_pair_count(pair_count: float) -> None:
    if pair_count > limits.MAX_LISTED_PAIRS:
        cause = f"the listing would exceed the limit of {limits.MAX_LISTED_PAIRS:,} pairs"
        raise DataError(cause, Advice("lower -k or --radius", requires="-k --radius"))


def _list_pairs(comparison: PreparedSearch, neighborhood: Neighborhood) -> _NeighborPairs:
    max_neighbors = neighborhood.k + MAX_EXTRA_TIES if neighborhood.k else None
    blocks = [_NeighborPairs(*np.empty((3, 0), np.intp), *np.empty((2, 0)))]
    neighbor_counts = np.zeros(len(comparison.points))
    block_lengths = [0]
    if neighborhood.radius is None:
        _check_pair_count(len(neighbor_counts) * neighborhood.k)

    def visit(neighbors: Neighbors) -> None:
        if not max_neighbors:
            _check_pair_count(neighbors.count_neighbors().sum())
        row, rank, neighbor, pair = neighbors.list_neighbors(max_neighbors)
        block_lengths.append(len(row))
        _check_pair_count(sum(block_lengths))
        blocks.append(
            _NeighborPairs(row, rank, neighbor, neighbors.pairs.distance[pair], neighbors.pairs.tie_weight[pair])
        )
        neighbor_counts[neighbors.rows] = neighbors.sum_weights(1)

    comparison.search(neighborhood, visit)
    if max_neighbors:
        log_row_count(
            np.count_nonzero(neighbor_counts > max_neighbors),
            f"{{}} had too many ties, so the list was cut at {max_neighbors} neighbours",
        )
    log_row_count(np.count_nonzero(neighbor_counts == 0), "{} had no neighbour")
    return _concat_in_row_order(blocks)


def _explain_first_rows(comparison: PreparedSearch, neighborhood: Neighborhood) -> Explanations:
    shown = np.arange(min(MAX_PREVIEW_EXPLANATIONS, len(comparison.points)))
    evidence = NeighborEvidence.allocate(len(shown), neighborhood.k)

    def visit(neighbors: Neighbors) -> None:
        neighbors = neighbors.select(neighbors.rows < len(shown))

        def compute_votes(listing: NeighborList, query_indices: Ints) -> Floats:
            return divide(neighbors.pairs.tie_weight[listing.pair], neighbors.count_neighbors()[query_indices], 0)

        if len(neighbors.rows):
            evidence.record_neighbors(neighbors, comparison.rows, compute_votes, comparison)

    comparison.search(neighborhood, visit, only=shown)
    return Explanations(evidence, comparison.rows, are_predictions=False)


def _build_distance_fields(comparison: PreparedSearch, pairs: _NeighborPairs) -> list[tuple[str, ResultField]]:
    features = comparison.rows.features
    contributions = np.empty((len(pairs.row), len(features)))

    def compute_chunk(chunk: slice) -> None:
        contributions[chunk] = comparison.compute_contributions(pairs.row[chunk], pairs.neighbor[chunk])

    parallel_map(compute_chunk, iter_row_slices(len(contributions), comparison.points.shape[1]))
    return [(f"part_{feature.name}", NumberField(contributions[:, index])) for index, feature in enumerate(features)]


def _build_pairing(header: dict[str, str], base_names: list[str], has_ties: bool) -> PairedColumns:
    """Return the terminal layout of a listing. `header` maps each column name to its prefixed form."""
    labels = {name: name.removeprefix("neighbor_") for name in header if name.startswith("neighbor_")}
    query_columns = [header.get(f"row_{label}" if label in base_names else label) for label in labels.values()]
    metric_names = [
        name
        for name in header
        if name == "similarity" or (name.startswith("part_") and header[name] not in query_columns)
    ]
    metric_names += ["share"] * has_ties
    neighbor = NeighborColumns(
        header["neighbor"], header["distance"], [header[name] for name in (*labels, *metric_names)]
    )
    return PairedColumns(
        [*labels.values(), *metric_names], header["row"], [*query_columns, *[None] * len(metric_names)], [neighbor]
    )


def _format_join_hint(prefix: str, identifier: str) -> str:
    return f"{prefix}neighbor is a row number from 1; to join on {identifier}, use {prefix}neighbor_{identifier}"


def _log_join_hint(rows: Dataset, prefix: str) -> None:
    """Log which column to join on, if row numbers could be mistaken for identifiers."""
    if not rows.schema.identifier or rows.row_names is None:
        return
    names = rows.row_names[:IDENTIFIER_SAMPLE_SIZE].cast(TEXT)
    if match_regex(names, r"^\d+$").any() and names.to_pylist() != list(
        map(str, rows.row_numbers[:IDENTIFIER_SAMPLE_SIZE])
    ):
        log_info(RowCountMessage(_format_join_hint, prefix, rows.schema.identifier))


@dataclass(frozen=True, eq=False)
class NeighborsModel(Model[ListNeighbors]):
    """Model of the neighbors command, which lists the nearest training rows of each query."""

    search: NeighborSearch | LearnedSpace

    @property
    def needs_row_names(self) -> bool:
        return True

    @classmethod
    def read_dataset(cls, table: Table, params: ListNeighbors) -> Dataset:
        shown = get_display_columns(table, table.lookup.select(params.show, "show"))
        return replace(super().read_dataset(table, params), display_columns=shown)

    @classmethod
    def fit(cls, rows: Dataset, params: ListNeighbors, only_for: Dataset | None = None) -> Self:
        if not params.auto:
            return cls(params, rows, NeighborSearch.fit(rows, params))
        rows = select_labelled(rows)
        return cls(params, rows, LearnedSpace.fit(rows, params.seed)[0])

    def refit(self, rows: Dataset) -> Self:
        if isinstance(self.search, NeighborSearch):
            return super().refit(rows)
        rows = select_labelled(rows)
        return replace(self, rows=rows, search=self.search.extend(rows))

    def _resolve_neighborhood(self, available_rows: int) -> Neighborhood:
        neighborhood = resolve_neighborhood(self.params, available_rows)
        if self.params.auto:
            log_info(f"learned distance over {format_count(len(self.rows.features), 'feature')}, k = {neighborhood.k}")
        else:
            log_search(self.params, self.rows, neighborhood)
        return neighborhood

    def _compare(self, queries: Dataset) -> PreparedSearch:
        if isinstance(self.search, NeighborSearch):
            return self.search.prepare_queries(queries)
        return PreparedSearch(self.rows, self.search.index, self.search.transform(queries))

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        neighborhood = self._resolve_neighborhood(len(self.rows))
        comparison = self._compare(queries)
        return self._build_result(table, queries, comparison, neighborhood, _list_pairs(comparison, neighborhood))

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        neighborhood = self._resolve_neighborhood(len(self.rows) - 1)
        comparison = PreparedSearch(self.rows, self.search.index, None)
        pairs = _list_pairs(comparison, neighborhood)
        if len(self.rows) < len(rows):  # under --auto, unlabelled rows are queries but never neighbours
            unlabelled_indices = np.flatnonzero(np.isnan(rows.y_true))
            extra_pairs = _list_pairs(self._compare(rows.take(unlabelled_indices)), neighborhood)
            labelled_indices = np.flatnonzero(~np.isnan(rows.y_true))
            pairs = _concat_in_row_order(
                [
                    pairs._replace(row=labelled_indices[pairs.row]),
                    extra_pairs._replace(row=unlabelled_indices[extra_pairs.row]),
                ]
            )
        return self._build_result(table, rows, comparison, neighborhood, pairs)

    def _build_result(
        self,
        table: Table,
        queries: Dataset,
        comparison: PreparedSearch,
        neighborhood: Neighborhood,
        pairs: _NeighborPairs,
    ) -> StepResult:
        params = self.params
        rows = self.rows
        schema = self.rows.schema
        base_columns: dict[str, Numbers] = {
            "row": table.row_numbers[pairs.row],
            "rank": pairs.rank + 1,
            "neighbor": rows.row_numbers[pairs.neighbor],
        }
        base_columns |= {"distance": pairs.distance, "share": pairs.tie_weight}
        if comparison.index.space.metric.has_similarity:
            base_columns["similarity"] = 1 - pairs.distance
        columns: list[tuple[str, ResultField]] = [(name, NumberField(values)) for name, values in base_columns.items()]

        def build_field(name: str, strings: StringArray, indices: Ints) -> CategoryField:
            return CategoryField(take_as_dictionary(strings, indices), name, find_column(table, name))

        if name := queries.schema.identifier:
            columns.append(
                (
                    f"row_{name}" if name in base_columns else name,
                    build_field(name, escape_formulas(queries.row_names), pairs.row),
                )
            )
        if name := schema.identifier:
            columns.append((f"neighbor_{name}", build_field(name, escape_formulas(rows.row_names), pairs.neighbor)))
        if schema.target and rows.labels is not None:
            labels = escape_formulas(schema.target.format_cells(rows.labels[:, None], table.notation.decimal))
            field = replace(build_field(schema.target.name, labels, pairs.neighbor), training_type=schema.label_type)
            columns.append((f"neighbor_{schema.target.name}", field))
        for name, strings in rows.display_columns:
            # If --show names the label or the identifier, move it next to its query or neighbour counterpart.
            columns = [column for column in columns if column[0] not in (name, f"neighbor_{name}")]
            [(_, query_strings)] = get_display_columns(table, [name])
            columns.append(
                (f"row_{name}" if name in base_columns else name, build_field(name, query_strings, pairs.row))
            )
            columns.append((f"neighbor_{name}", build_field(name, strings, pairs.neighbor)))
        if params.explain:
            columns += _build_distance_fields(comparison, pairs)
        prefixed_columns = {params.prefix + name: column for name, column in columns}
        if len(prefixed_columns) < len(columns):
            raise DataError(
                "two columns of the listing would have the same name", f"rename the column {schema.identifier}"
            )
        minor_columns = (
            tuple(list(base_columns).index(name) for name in ("rank", "neighbor", "share"))
            if rows.display_columns
            else ()
        )
        result_table = replace(
            build_report_table(prefixed_columns, params.decimals),
            dialect=table.dialect,
            notation=table.notation,
            low_priority_columns=minor_columns,
        )
        _log_join_hint(rows, params.prefix)
        explanations = _explain_first_rows(comparison, neighborhood) if params.explain else None
        header = dict(zip((name for name, _ in columns), result_table.header, strict=True))
        pairing = _build_pairing(header, list(base_columns), has_ties=bool((pairs.tie_weight < 1).any()))
        return StepResult(result_table, explanations=explanations, pairing=pairing)
