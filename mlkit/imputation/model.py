"""Model of the impute command: selects the imputation method and writes the fills into the table."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mlkit.cleaning.log import build_log_entries
from mlkit.core.arrays import Floats, Ints, drop_nan
from mlkit.core.parallel import map_columns
from mlkit.data.arrow_types import is_text
from mlkit.data.cell_log import LogEntries, build_cell_log
from mlkit.data.column import Column
from mlkit.data.dataset import Dataset
from mlkit.data.edits import convert_categories, convert_values, replace_column_cells
from mlkit.data.features.base import Feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.text import TextFeature
from mlkit.data.fields import NumberField, PassthroughField, ResultField
from mlkit.data.formatting import count_decimals
from mlkit.data.result_table import build_result
from mlkit.data.schema import Schema, resolve_feature_names
from mlkit.data.sentinels import describe_sentinel
from mlkit.data.storage import StoredColumn
from mlkit.data.table import Table
from mlkit.data.text import repeat_string
from mlkit.errors import Advice, DataError, Message, UsageError
from mlkit.imputation.auto.filler import LearnedFiller
from mlkit.imputation.dependencies import group_dependency_fills, impute_from_dependencies
from mlkit.imputation.fills import (
    FillBuffer,
    Filler,
    find_incomplete_features,
    generate_row_uniforms,
    select_donor_rows,
)
from mlkit.imputation.nearest import NearestFiller
from mlkit.imputation.options import Impute
from mlkit.imputation.structural import (
    MissingnessRule,
    find_missingness_rules,
    log_structural_missing,
    mask_structural_missing,
)
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info, log_row_count, quote_text
from mlkit.modeling.base import Model, StepResult
from mlkit.modeling.centroids import Centroids
from mlkit.modeling.search import NeighborSearch, resolve_neighborhood

MIN_BINARY_VALUES = 20
"""Minimum number of observed values for treating a column as binary; fewer may be two-valued by chance. Set by hand."""


@dataclass(frozen=True)
class CentroidFiller(Filler):
    """Filler that takes each missing value from the row's nearest k-means centroid."""

    params: Impute
    centroids: Centroids

    def fill(self, fills: FillBuffer) -> None:
        self.centroids.log_summary(self.params)
        recipients = np.flatnonzero(fills.is_missing.any(axis=1))
        cluster, _ = self.centroids.find_nearest(fills.queries.take(recipients))
        recipients = recipients[~np.isnan(cluster)]
        cluster_indices = cluster[~np.isnan(cluster)].astype(np.intp)
        centres = _align_columns(fills.queries.schema, self.centroids.points, self.centroids.schema)[cluster_indices]
        fills.values[recipients] = np.where(fills.is_missing[recipients], centres, fills.values[recipients])


def _align_columns(query_schema: Schema, points: Floats, training_schema: Schema) -> Floats:
    """Return `points` with zero columns inserted for the set members that only `query_schema` has."""
    return np.insert(points, training_schema.find_new_member_indices(query_schema), 0, axis=-1)


def _fit_filler(rows: Dataset, params: Impute, feature_indices: list[int]) -> Filler | None:
    if not feature_indices:
        return None
    if params.auto:
        return LearnedFiller.fit(rows, params, feature_indices) if min(len(rows), len(rows.features)) > 1 else None
    if params.method == "knn":
        return NearestFiller(params, NeighborSearch.fit(rows, params))
    if params.method == "cluster":
        donors = rows.take(select_donor_rows(rows, params))
        return CentroidFiller(params, Centroids.fit(donors, params, params.clusters, params.seed))
    return None


def _fit_centres(rows: Dataset, params: Impute, feature_indices: list[int]) -> Floats:
    centres = np.full(rows.points.shape[1], np.nan)
    if feature_indices and params.method != "constant":
        donors = rows.take(select_donor_rows(rows, params))
        owners = rows.schema.feature_indices
        columns = np.flatnonzero(np.isin(owners, feature_indices))
        centres[columns] = map_columns(
            lambda column: rows.features[owners[column]].compute_center(donors.points[:, column], params.method),
            columns,
            len(rows),
        )
    return centres


def _fit_structural(rows: Dataset, params: Impute, feature_indices: list[int]) -> tuple[MissingnessRule, ...]:
    return () if params.fill_all or params.method == "constant" else find_missingness_rules(rows, feature_indices)


def _round_binary(means: Floats, training_values: Floats) -> Floats:
    """Round `means` to the nearer value if `training_values` are binary. Ties go to the more frequent value."""
    if len(training_values) < MIN_BINARY_VALUES:
        return means
    low, high = training_values.min(), training_values.max()
    if not ((training_values == low) | (training_values == high)).all():
        return means
    midpoint = (low + high) / 2
    is_tied = np.abs(means - midpoint) <= 1e-9 * (high - low)
    return np.asarray(np.where(np.where(is_tied, training_values.mean(), means) > midpoint, high, low))


def _format_filled(cell_count: int, names: list[str]) -> str:
    return (
        f"filled {format_count(cell_count, 'cell')} in {format_list(names)}" if cell_count else "no cell needed filling"
    )


@dataclass(frozen=True, eq=False)
class ImputerModel(Model[Impute]):
    """Model of the impute command: a filler, and a fallback value per column."""

    filler: Filler | None
    fallback_values: Floats
    """Means, medians or modes of shape (columns,), used where the filler finds no value."""
    missingness_rules: tuple[MissingnessRule, ...]
    """Rules for structurally missing values, which are not filled."""
    indicator_features: list[int] | None = field(default=None, compare=False)
    """Features that --indicator marks if the model transforms only its training rows. None marks all features."""

    needs_features = False

    @classmethod
    def read_dataset(cls, table: Table, params: Impute) -> Dataset:
        return impute_from_dependencies(super().read_dataset(table, params), table, params)

    @classmethod
    def fit(cls, rows: Dataset, params: Impute, only_for: Dataset | None = None) -> Self:
        resolve_neighborhood(params, len(rows))  # validate -k even if this input has no missing values
        feature_indices = list(range(len(rows.features))) if only_for is None else find_incomplete_features(only_for)
        indicator_features = (
            [*feature_indices, *map(rows.schema.lookup.names.index, group_dependency_fills(rows))]
            if only_for is rows
            else None
        )
        filler = _fit_filler(rows, params, feature_indices)
        return cls(
            params,
            rows,
            filler,
            _fit_centres(rows, params, feature_indices),
            _fit_structural(rows, params, feature_indices),
            indicator_features,
        )

    def refit(self, rows: Dataset) -> Self:
        if not isinstance(self.filler, LearnedFiller):
            return super().refit(rows)
        feature_indices = list(range(len(rows.features)))
        centres = _fit_centres(rows, self.params, feature_indices)
        structural = _fit_structural(rows, self.params, feature_indices)
        return replace(
            self,
            rows=rows,
            filler=replace(self.filler, rows=rows),
            fallback_values=centres,
            missingness_rules=structural,
        )

    def fill(self, queries: Dataset, is_training: bool = False) -> FillBuffer:
        """Return the imputed matrix of `queries`, of shape (rows, columns), with the donors if --log is set.

        Training rows always arrive in one batch, so duplicates among them can draw different donors.
        """
        params = self.params
        is_missing = np.isnan(queries.points)
        if self.missingness_rules:
            is_missing &= ~mask_structural_missing(self.missingness_rules, queries)
        uniforms = generate_row_uniforms(queries, self.rows, params.seed, is_training) if params.draw else None
        fills = FillBuffer(queries, is_missing, params.log is not None, uniforms)
        for feature_index in (
            np.unique(queries.schema.feature_indices[fills.columns]) if self.params.method != "constant" else ()
        ):
            if advice := describe_sentinel(self.rows.features[feature_index]):
                raise DataError(advice.summary, *advice.advice)
        if self.filler and fills.columns:
            self.filler.fill(fills)
            fallback = "a random donor's value" if params.draw else "the mean or mode"
            template = "{} had no observed feature or no donor, and got " + fallback
            log_row_count((np.isnan(fills.values) & is_missing).sum(), template, "cell")
        if params.draw and fills.columns:
            self._draw_remaining(fills)
        centres = _align_columns(queries.schema, self.fallback_values, self.rows.schema)
        for column in fills.columns:
            fills.values[fills.find_unfilled(column), column] = centres[column]
            if self.filler and isinstance(fills.get_feature(column), NumericFeature):
                training_values = self.rows.get_feature_values(int(queries.schema.feature_indices[column]))[:, 0]
                fills.values[fills.is_missing[:, column], column] = _round_binary(
                    fills.values[fills.is_missing[:, column], column], drop_nan(training_values)
                )
        if self.missingness_rules:
            # An imputed category can itself imply structurally missing values.
            filled = replace(queries, points=fills.values)
            fills.values[is_missing & mask_structural_missing(self.missingness_rules, filled)] = np.nan
            log_structural_missing(self.missingness_rules, filled)
        return fills

    def _draw_remaining(self, fills: FillBuffer) -> None:
        if columns := [column for column in fills.columns if len(fills.find_unfilled(column))]:
            donors = self.rows.take(select_donor_rows(self.rows, self.params))
            points = donors.recode_points(fills.queries.features)
            for column in columns:
                fills.draw_from_all(column, points[:, column], donors.row_numbers)

    def _build_constant_cells(self, column: Column, feature: Feature, row_count: int) -> StoredColumn:
        value = str(self.params.value)
        try:
            parsed = feature.parse_value(value, column.notation)
        except DataError as error:
            cause = f"--value {quote_text(value)} does not fit {feature.name}, which is {feature.type_name}"
            raise UsageError(cause, Advice("choose columns with -c", requires="-c")) from error
        # Write --value verbatim, unless the column stores such values in another type or format.
        has_decimal_comma = isinstance(feature, NumericFeature) and column.notation.decimal == ","
        if has_decimal_comma or not (feature.is_nominal or is_text(column.array.type)):
            return convert_values(column, feature, np.repeat(parsed, row_count, axis=0), None)
        return convert_categories(column, repeat_string(value, row_count))

    def _build_cells(self, column: Column, fills: FillBuffer, feature_index: int, rows: Ints) -> StoredColumn:
        feature = fills.queries.features[feature_index]
        if self.params.method == "constant":
            return self._build_constant_cells(column, feature, len(rows))
        values = fills.values[rows, fills.queries.schema.get_column_slice(feature_index)]
        if self.params.round and isinstance(feature, NumericFeature):
            values = values.round(count_decimals(self.rows.get_feature_values(feature_index)[:, 0]))
        return convert_values(column, feature, values, self.params.decimals)

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        return self._build_result(table, self.fill(queries))

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        return self._build_result(table, self.fill(rows, is_training=True))

    def _build_result(self, table: Table, fills: FillBuffer) -> StepResult:
        params = self.params
        queries = fills.queries
        if not (self.rows.schema.target or params.columns or params.exclude):
            advice = Advice("name the label with -t to keep it out of the fills", requires="-t")
            log_info(
                Message(
                    "no -t, so every column was used",
                    advice,
                    Advice("mlkit pipeline does so for a whole pipe", requires="-t"),
                )
            )
        changed: dict[str, ResultField] = {}
        indicators: dict[str, ResultField] = {}
        entries = []
        filled_count = 0
        determined = group_dependency_fills(queries)
        source = queries.corrections.table if queries.corrections else table
        for feature_index, (name, start) in enumerate(
            zip(resolve_feature_names(table, queries.features), queries.schema.starts, strict=True)
        ):
            is_filled = fills.is_missing[:, start]
            if params.method != "constant":
                is_filled = (
                    is_filled
                    & ~np.isnan(fills.values[:, start])
                    & (not isinstance(queries.features[feature_index], TextFeature))
                )
            rows = np.flatnonzero(is_filled)
            for dependency_fills in build_log_entries(determined.get(name, []), []):
                is_filled = is_filled | np.isin(np.arange(len(table)), dependency_fills.rows)
                changed[name] = PassthroughField.from_edited_cells(table, name, source.columns[name])
                entries.append(
                    LogEntries(name, dependency_fills.rows, (dependency_fills.new_values, dependency_fills.reasons))
                )
            filled_count += int(is_filled.sum())
            if params.indicator and (self.indicator_features is None or feature_index in self.indicator_features):
                indicators[f"{queries.features[feature_index].name}_imputed"] = NumberField(is_filled)
            if len(rows):
                column = Column(source if name in determined else table, name)
                cells = self._build_cells(column, fills, feature_index, rows)
                changed[name] = PassthroughField.from_edited_cells(
                    table, name, replace_column_cells(column, rows, cells)
                )
                if params.log:
                    details = cells.to_text(table.notation.decimal), fills.format_donors(start, rows)
                    entries.append(LogEntries(name, rows, details))
        log_info(RowCountMessage(_format_filled, filled_count, list(changed)))
        log = build_cell_log(table, entries, ("new_value", "donors")) if params.log else None
        result_table = build_result(table, params, indicators, changed)
        return StepResult(result_table.with_provenance(self._list_source_columns(list(changed))), log=log)

    def _list_source_columns(self, filled_names: list[str]) -> list[str]:
        """Return the columns that the fills in the columns `filled_names` were computed from."""
        if not filled_names or self.params.method == "constant":
            return []
        if self.params.method in ("mean", "median", "mode"):
            return filled_names
        checks = self.rows.schema.checks
        determinants = [determinant for determinant, _ in checks.dependencies] if checks else []
        return [*self.rows.schema.lookup.names, *determinants]
