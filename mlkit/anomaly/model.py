"""The model of `outliers`, which turns scores into flags, reasons and a gate result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mlkit.anomaly.automatic import AutoDetector
from mlkit.anomaly.cell_errors import find_cell_errors, fit_checks
from mlkit.anomaly.detector import Detector, OutlierMethod
from mlkit.anomaly.distance_based import KthNeighborDetector, LocalOutlierFactor, SmallClusterDetector
from mlkit.anomaly.label_errors import LabelErrorDetector
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.per_class import PerClassDetector
from mlkit.anomaly.reasons import TARGET_INDEX, ReasonCells
from mlkit.anomaly.univariate import UnivariateDetector
from mlkit.core.arrays import Floats, Ints, Mask, drop_nan, is_above
from mlkit.core.lazy import lazy
from mlkit.data.cell_log import LogEntries, build_cell_log
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_target, fit_dataset, require_features
from mlkit.data.fields import NumberField, PassthroughField, TextField
from mlkit.data.formatting import escape_formulas
from mlkit.data.result_table import ResultTable, build_result
from mlkit.data.roles import parse_declared_types
from mlkit.data.schema import resolve_feature_names
from mlkit.data.storage import TextColumn
from mlkit.data.table import Table
from mlkit.data.text import repeat_string, replace_strings
from mlkit.errors import DataError
from mlkit.log_messages import RowCountMessage, capture_logs, format_count, log_info, log_row_count
from mlkit.modeling.base import Model, StepResult, ViolationCount
from mlkit.modeling.input_checks import MIN_ROWS, warn_on_mismatch
from mlkit.modeling.search import parse_feature_weights
from mlkit.options.base import parse_row_count

DETECTORS: dict[str, type[OutlierMethod]] = {
    "auto": AutoDetector,
    "knn": KthNeighborDetector,
    "lof": LocalOutlierFactor,
    "radius": KthNeighborDetector,
    "cluster": SmallClusterDetector,
    "zscore": UnivariateDetector,
    "iqr": UnivariateDetector,
    "range": UnivariateDetector,
    "labels": LabelErrorDetector,
}
MAX_SCORE = 1e300
"""Cap on the scores, since an infinite score would be written as a missing value."""


def attach_class_labels(rows: Dataset, table: Table, params: Outliers) -> Dataset:
    """Return `rows` with labels attached if the target is categorical, otherwise unchanged."""
    if not rows.schema.target:
        return rows
    name = rows.schema.target.name
    try:
        with capture_logs():  # messages about the labels are irrelevant to this command
            target, labels = encode_target(table, name, "either", parse_declared_types(table.lookup, params).get(name))
    except DataError:  # invalid numbers, or too many distinct values for classes
        return rows
    if not target.categories:
        return rows
    return replace(rows, schema=replace(rows.schema, target=target), labels=labels.copy())


def ensure_label_column(table: Table, training: Dataset) -> Table:
    """Return `table`, with an empty target column added if `training` has labels and `table` lacks the column."""
    target = training.schema.target
    if not target or training.labels is None or table.lookup.find(target.name):
        return table
    columns = {**table.columns, target.name: TextColumn(repeat_string("", len(table)))}
    return replace(table, columns=columns, header=[*table.header, target.name])


@dataclass(frozen=True, eq=False)
class OutlierModel(Model[Outliers]):
    """The model of `outliers`, which turns a detector's scores into flags and reasons."""

    detector: Detector

    @classmethod
    def list_added_columns(cls, params: Outliers, classes: tuple[str, ...]) -> list[str]:
        return [] if params.drop or params.blank else ["outlier_score", "is_outlier", "outlier_reason"]

    @classmethod
    def read_dataset(cls, table: Table, params: Outliers) -> Dataset:
        """Return the training rows. For per-class scoring, labels are attached only if the target is categorical."""
        checks, corrections = fit_checks(table, params)
        table = corrections.to_parsable_table()
        rows = fit_dataset(table, params, "unread" if params.scores_by_class else params.target_mode)
        require_features(rows, table)
        checks = checks.for_features(feature.name for feature in rows.features)
        rows = replace(rows, schema=replace(rows.schema, checks=checks), corrections=corrections)
        return attach_class_labels(rows, table, params) if params.scores_by_class else rows

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers, only_for: Dataset | None = None) -> Self:
        global_detector = DETECTORS[params.method].fit(rows, params)
        return cls(
            params, rows, PerClassDetector.from_global(global_detector) if params.scores_by_class else global_detector
        )

    def refit_with(self, table: Table, force: bool = False) -> Self:
        return super().refit_with(
            table if self.params.requires_labels else ensure_label_column(table, self.rows), force
        )

    def check_queries(self, queries: Dataset) -> None:
        warn_on_mismatch(self.rows, queries, min_queries=MIN_ROWS)

    @lazy
    def _constant_values(self) -> Floats:
        """The (columns,) values that are constant in training, with NaN where a column varies or has zero weight."""
        points = self.rows.points
        schema = self.rows.schema
        minima = np.fmin.reduce(points, axis=0)
        has_weight = parse_feature_weights(schema, self.params.feature_weights)[schema.feature_indices] > 0
        is_constant = (
            (minima == np.fmax.reduce(points, axis=0)) & has_weight & (self.params.method not in ("range", "labels"))
        )
        return np.where(is_constant, minima, np.nan)

    def _force_above_cut_off(self, scores: Floats, is_forced: Mask) -> Floats:
        """Return `scores`, raised well above the cut-off where `is_forced` is true."""
        return np.where(is_forced, np.fmax(scores, 2 * self.detector.cut_off + 1), scores)

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        detector = self.detector
        schema = self.rows.schema
        if not self.params.requires_labels:
            queries = replace(queries, labels=None)  # a test fold carries the labels to be predicted
        violates_constant = (
            schema.sum_by_feature(np.abs(queries.drop_unseen_members(schema) - self._constant_values) > 0) > 0
        )
        scores = detector.score(queries)
        scores = self._force_above_cut_off(scores, np.asarray(violates_constant.any(axis=1)))
        return self._build_result(
            table, queries, scores, violates_constant, is_above(detector.scores, detector.cut_off)
        )

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        return self._build_result(
            table, rows, self.detector.scores, np.zeros((len(rows), len(rows.features)), bool), None
        )

    def _flag_rows(self, scores: Floats) -> tuple[Mask, float]:
        """Return a (rows,) mask of the flagged rows, and the cut-off applied."""
        if self.params.top is None:
            cut_off = self.detector.cut_off if self.params.threshold is None else self.params.threshold
            return is_above(scores, cut_off), cut_off
        sorted_scores = np.sort(drop_nan(scores))
        count = min(math.ceil(parse_row_count(self.params.top, len(scores), "top") - 1e-9), len(sorted_scores))
        if not count:
            return np.zeros(len(scores), bool), np.inf
        return ~is_above(sorted_scores[-count], scores) & ~np.isnan(scores), sorted_scores[-count]

    def _explain_flagged(
        self, flagged: Dataset, violates_constant: Mask, is_training_outlier: Mask, cut_off: float
    ) -> ReasonCells:
        if not len(flagged):
            return ReasonCells.from_parts([])
        is_inlier = ~is_training_outlier & ~np.isnan(self.detector.scores)
        inliers = np.flatnonzero(is_inlier) if is_inlier.any() else np.arange(len(self.rows))
        return self.detector.explain_rows(flagged, inliers, cut_off, violates_constant)

    def _iter_reported_cells(self, table: Table, flagged: Ints, reason_cells: ReasonCells) -> Iterator[LogEntries]:
        """Yield, per column, the cells that the reasons name and their expected values."""
        schema = self.rows.schema
        for index in np.unique(reason_cells.feature_indices).tolist():
            [name] = resolve_feature_names(
                table, [schema.target if index == TARGET_INDEX and schema.target else schema.features[index]]
            )
            entry_indices = np.flatnonzero(reason_cells.feature_indices == index)
            yield LogEntries(
                name, flagged[reason_cells.rows[entry_indices]], (reason_cells.expected.take(entry_indices),)
            )

    def _list_source_columns(self, queries: Dataset, blanked_names: list[str]) -> list[str]:
        """Return the columns that determined which cells of the columns `blanked_names` are emptied."""
        if not blanked_names:
            return []
        schema = self.rows.schema
        names = blanked_names if DETECTORS[self.params.method] is UnivariateDetector else schema.lookup.names
        return [*names, schema.target.name] if schema.target and queries.labels is not None else names

    def _drop_rows(self, table: Table, is_flagged: Mask) -> ResultTable:
        output = build_result(table, self.params).take(np.flatnonzero(~is_flagged))
        target = self.rows.schema.target
        if target and self.params.requires_labels and is_flagged.any():  # only labels that were predicted well remain
            return output.with_provenance([target.name])
        return output

    def _build_result(
        self, table: Table, queries: Dataset, scores: Floats, violates_constant: Mask, is_training_outlier: Mask | None
    ) -> StepResult:
        """Return the output for `scores`. `is_training_outlier` is None if the queries are the training rows."""
        params = self.params
        cell_errors = ReasonCells.from_parts(list(find_cell_errors(table, queries, self.rows, params)))
        has_cell_error = np.bincount(cell_errors.rows, minlength=len(table)) > 0
        detector_scores = scores
        scores = np.minimum(self._force_above_cut_off(scores, has_cell_error), MAX_SCORE)
        self.detector.log_settings()
        is_flagged, cut_off = self._flag_rows(scores)
        flagged = np.flatnonzero(is_flagged)
        rule = f"{params.method}, scores " + (f"from {cut_off:.4g} up" if params.top else f"above {cut_off:.4g}")
        log_info(
            RowCountMessage(
                lambda flagged_count, row_count: (
                    f"flagged {flagged_count:,} of {format_count(row_count, 'row')} ({rule})"
                ),
                len(flagged),
                len(table),
            )
        )
        log_row_count(np.isnan(scores).sum(), "{} had no known feature, and got no score")
        make_result = partial(StepResult, violation_counts=(ViolationCount(params, len(flagged), len(table)),))
        if params.drop and not params.log:
            return make_result(self._drop_rows(table, is_flagged))
        is_training_outlier = is_flagged if is_training_outlier is None else is_training_outlier
        anomalous = np.flatnonzero(
            is_flagged & (~has_cell_error | is_above(detector_scores, max(cut_off, self.detector.cut_off)))
        )
        reason_cells = self._explain_flagged(
            queries.take(anomalous), violates_constant[anomalous], is_training_outlier, cut_off
        )
        reason_cells = reason_cells._replace(rows=anomalous[reason_cells.rows])
        reason_cells = ReasonCells.from_parts([reason_cells, cell_errors.filter_cells(is_flagged[cell_errors.rows])])
        reason_cells = reason_cells._replace(rows=np.searchsorted(flagged, reason_cells.rows))
        reported_cells = (
            list(self._iter_reported_cells(table, flagged, reason_cells)) if params.blank or params.log else []
        )
        log = build_cell_log(table, reported_cells, ("expected",)) if params.log else None
        if params.drop:
            return make_result(self._drop_rows(table, is_flagged), log=log)
        if params.blank:
            log_info(
                RowCountMessage(
                    lambda cell_count: f"emptied {format_count(cell_count, 'cell')}", len(reason_cells.rows)
                )
            )
            changed = {
                name: PassthroughField.from_edited_cells(table, name, table.columns[name].with_missing(rows))
                for name, rows, _ in reported_cells
            }
            output = build_result(table, params, changed=changed)
            return make_result(output.with_provenance(self._list_source_columns(queries, list(changed))), log=log)
        reasons = replace_strings(
            repeat_string("", len(table)), flagged, escape_formulas(reason_cells.format_reasons())
        )
        added = {
            "outlier_score": NumberField(scores),
            "is_outlier": NumberField(is_flagged),
            "outlier_reason": TextField(reasons),
        }
        output = build_result(table, params, added)
        return make_result(output.take(flagged) if params.only else output, log=log)
