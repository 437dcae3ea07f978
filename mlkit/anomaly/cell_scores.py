"""Cell-level anomaly scores: marginal (within the column) and conditional (given the rest of the row)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, count_codes, drop_nan, map_codes
from mlkit.core.marginal import CERTAIN_TAIL_SCORE, MEDIAN_TAIL_SCORE, Marginal
from mlkit.core.missing_codes import find_missing_codes, mask_missing_codes
from mlkit.core.parallel import map_columns
from mlkit.core.sampling import sample_indices
from mlkit.core.tail import TAIL_FRACTION, ExponentialTail, compute_tail_cutoff
from mlkit.data.dataset import Dataset
from mlkit.data.features.numeric import NumericFeature
from mlkit.modeling.cell_model import OUTLIER_HYPERPARAMETERS, CellModel

# Set by hand, against injected errors in public tables and false positives on clean samples.
MIN_HELD_OUT = 10
"""Minimum held-out values for a column to get conditional scores. Set by hand, on injected errors."""
SPREAD_QUANTILE = 0.9
"""Quantile at which a column's spread and held-out errors are compared. Set by hand, on injected errors."""
MAX_ERROR_SPREAD_RATIO = 0.75
"""Maximum ratio of held-out error to spread for conditional scores to be used. Set by hand, on injected errors."""
TYPICAL_ERROR_QUANTILE = 0.75
"""Quantile of the absolute errors that defines the typical error. Set by hand, on injected errors."""
MAX_RESOLUTION = 50
"""Maximum ratio of a column's spread to its typical error. Set by hand, on injected errors."""
MAX_SHRINKAGE = 4
"""Maximum ratio of the typical error to an expected error. Set by hand, on injected errors."""
EXTRAPOLATION_ERROR_RATE = 0.04
"""Minimum expected error per unit of distance from the median, as the network fits extreme values less closely.

Set by hand, on injected errors.
"""
MIN_TAIL_SCALE = 1.5
"""Minimum width of one tail-score unit, in expected errors; near a Gaussian's. Set by hand, on injected errors."""
HEAVY_TAIL_FRACTION = 0.012
"""Fraction of extreme cells above which a tail is considered naturally heavy. Set by hand, on injected errors."""
MAX_INFLATION = 3.0
"""Maximum factor by which a heavy tail widens the tail-score unit. Set by hand, on injected errors."""
MIN_MODEL_ROWS = 80
"""Minimum rows for conditional scores. Set by hand, on injected errors."""
MAX_MODEL_ROWS = 8000
"""Maximum training rows of the cell model. Set by hand, on injected errors."""
MIN_DISTINCT_VALUES = 8
"""Minimum distinct values for conditional scores; with fewer, a one-step error would be a large one.

Set by hand, on injected errors.
"""
MAX_ERRORS_PER_ROW = 3
"""Maximum rounds of error localisation per row, and candidate cells per round. Set by hand, on injected errors."""
CANDIDATE_FRACTION = 0.5
"""Fraction of the cut-off that a candidate's conditional score must exceed. Set by hand, on injected errors."""
CANDIDATE_SCORE_WEIGHT = 0.5
"""Weight of a candidate's conditional score in its cost. Set by hand, on injected errors."""
TIE_MARGIN = 0.35
"""Candidates within this margin of the minimum cost are all reported. Set by hand, on injected errors."""
MAX_RARE_LEVEL_ROWS = 2
"""Maximum row count of a rare level. Set by hand, on injected errors."""
MAX_RARE_FRACTION = 0.02
"""Rare levels are suspect only if they cover less than this fraction of rows. Set by hand, on injected errors."""
RARE_LEVEL_SCORE = 1.5
"""Tail score of a rare level: suspect, but below the cut-off. Set by hand, on injected errors."""


def _fit_residual_tail(residuals: Floats, is_point_mass: Mask) -> ExponentialTail:
    # Point masses are easy to predict, and must not lower the threshold for the other cells.
    tail = max(
        ExponentialTail.fit(residuals),
        ExponentialTail.fit(residuals[~is_point_mass]),
        key=lambda candidate: candidate.threshold,
    )
    tail_scale = max(tail.threshold - tail.median, MIN_TAIL_SCALE)
    upper_quantile = np.quantile(drop_nan(residuals), 1 - HEAVY_TAIL_FRACTION)
    observed_scale = (upper_quantile - tail.threshold) / np.log10(TAIL_FRACTION / HEAVY_TAIL_FRACTION)
    inflation = max(tail.inflation, min(observed_scale / tail_scale, MAX_INFLATION))
    return tail._replace(threshold=tail.median + tail_scale, inflation=inflation)


class ResidualModel(NamedTuple):
    """The distribution of one normalised column's residuals.

    In its methods, `predicted` is (rows, 2): the locations and expected errors from the cell model.
    """

    column: int
    median: float
    typical_error: float
    tail: ExponentialTail
    """The tail of the standardised residuals."""

    @classmethod
    def fit(
        cls, column: int, values: Floats, predicted: Floats, held_out_rows: Ints, marginal: Marginal
    ) -> "ResidualModel | None":
        """Fit the model to (rows,) `values`. Return None if the predictions of `held_out_rows` are uninformative."""
        errors = np.abs(values - predicted[:, 0])
        held_out_errors = drop_nan(errors[held_out_rows])
        if len(held_out_errors) < MIN_HELD_OUT:
            return None
        spread = np.quantile(np.abs(drop_nan(values) - np.median(drop_nan(values))), SPREAD_QUANTILE)
        is_useful = np.quantile(held_out_errors, SPREAD_QUANTILE) < MAX_ERROR_SPREAD_RATIO * spread
        if not is_useful:
            return None
        # The result is a float64, but numpy's stubs declare np.floating, which is not a float.
        typical_error: Any = np.quantile(drop_nan(errors), TYPICAL_ERROR_QUANTILE)
        typical_error = max(typical_error, marginal.normalised_step / 2, spread / MAX_RESOLUTION)
        model = cls(column, marginal.normalised_median, typical_error, ExponentialTail.fit(errors))
        is_point_mass = np.isin(values, marginal.normaliser.transform(marginal.point_masses))
        return model._replace(tail=_fit_residual_tail(model.standardise_residuals(values, predicted), is_point_mass))

    def standardise_residuals(self, values: Floats, predicted: Floats) -> Floats:
        """Return the (rows,) absolute residuals divided by their scales."""
        return np.asarray(np.abs(values - predicted[:, 0]) / self.compute_scales(predicted))

    def compute_scales(self, predicted: Floats) -> Floats:
        """Return the (rows,) expected errors. Any below `typical_error` is moved halfway to it on a log scale."""
        locations, errors = predicted.T
        moderated = np.sqrt(np.maximum(errors, self.typical_error / MAX_SHRINKAGE) * self.typical_error)
        extrapolation_errors = EXTRAPOLATION_ERROR_RATE * np.abs(locations - self.median)
        return np.asarray(np.max([errors, moderated, extrapolation_errors], axis=0))


@dataclass(frozen=True)
class CellScores:
    """Marginal and conditional tail scores, each (rows, features), with NaN for cells that are not scored."""

    marginal: Floats
    conditional: Floats

    @property
    def tail_scores(self) -> Floats:
        """The (rows, features) maximum of the two scores."""
        return np.asarray(np.fmax(self.marginal, self.conditional))


@dataclass(frozen=True, eq=False)
class CellScorer:
    """A fitted scorer of individual cells."""

    rows: Dataset
    cut_off: float
    """Tail score above which a cell is anomalous."""
    marginals: tuple[Marginal | None, ...]
    is_scored: Mask
    """Like `marginals`, one entry per feature."""
    cell_model: CellModel | None
    residual_models: tuple[ResidualModel, ...]
    """One model per numeric column that the other columns predict."""

    @classmethod
    def fit(
        cls, rows: Dataset, is_scored: Mask, seed: int, is_conditional: bool, parent: "CellScorer | None" = None
    ) -> "CellScorer":
        """Fit a scorer for the features in `is_scored`. Conditional scores need `is_conditional` and enough rows.

        If `rows` is a subset of a table, `parent` is that table's scorer, whose missing-value codes are reused.
        """
        cut_off = compute_tail_cutoff(int(is_scored.sum()))

        def fit_marginal(index: int) -> Marginal | None:
            if not (is_scored[index] and rows.features[index].is_quantity):
                return None
            values = rows.get_feature_values(index)[:, 0]
            codes = parent.get_missing_codes(index) if parent else _find_feature_codes(rows, index)
            marginal = Marginal.fit(values, codes)
            return Marginal.from_sentinels(values, codes) if marginal is None and len(codes) else marginal

        marginals = tuple(map_columns(fit_marginal, range(len(is_scored)), len(rows)))
        scorer = cls(rows, cut_off, marginals, is_scored, None, ())
        has_tails = any(marginal and marginal.has_tails for marginal in marginals)
        if not is_conditional or len(rows) < MIN_MODEL_ROWS or is_scored.sum() < 2 or not has_tails:
            return scorer
        sample = rows.take(sample_indices(len(rows), MAX_MODEL_ROWS, seed))
        points = scorer._build_model_input(sample, scorer._compute_marginal_scores(sample))
        cell_model = CellModel.fit(replace(sample, points=points), OUTLIER_HYPERPARAMETERS, seed)
        return replace(scorer, cell_model=cell_model, residual_models=tuple(scorer._fit_residuals(cell_model, points)))

    def _fit_residuals(self, cell_model: CellModel, points: Floats) -> Iterator[ResidualModel]:
        marginals = {
            int(column): marginal
            for column, marginal in zip(self.rows.schema.starts, self.marginals, strict=True)
            if marginal and marginal.has_tails and len(np.unique(drop_nan(points[:, column]))) >= MIN_DISTINCT_VALUES
        }
        for column, predicted in cell_model.predict(points, np.array(list(marginals), np.intp)).items():
            model = ResidualModel.fit(column, points[:, column], predicted, cell_model.held_out_rows, marginals[column])
            if model:
                yield model

    def get_missing_codes(self, index: int) -> Floats:
        """Return the missing-value codes of the feature at `index`."""
        marginal = self.marginals[index]
        return marginal.sentinels if marginal else np.empty(0)

    def normalise_points(self, rows: Dataset) -> Floats:
        """Return the (rows, columns) matrix, with each numeric column transformed towards a Gaussian."""
        points = np.array(rows.points, order="F")
        for start, marginal in zip(rows.schema.starts, self.marginals, strict=True):
            if marginal:
                points[:, start] = marginal.normaliser.transform(points[:, start])
        return points

    def _build_model_input(self, rows: Dataset, marginal_scores: Floats) -> Floats:
        """Return the normalised matrix, with NaN for marginal outliers and for features that are not scored."""
        points = replace(rows, points=self.normalise_points(rows)).recode_points(self.rows.features)
        is_masked = (marginal_scores > self.cut_off) | ~self.is_scored
        points[is_masked[:, self.rows.schema.feature_indices]] = np.nan
        return points

    def count_levels(self, index: int) -> Ints:
        """Return the (levels,) training row counts of the feature at `index`."""
        return count_codes(self.rows.get_feature_values(index)[:, 0])

    def _compute_marginal_scores(self, rows: Dataset) -> Floats:
        def score_feature(index: int) -> Floats:
            values = rows.get_feature_values(index)[:, 0]
            feature = rows.features[index]
            if marginal := self.marginals[index]:
                tail_scores = marginal.compute_tail_scores(values)
                is_code = mask_missing_codes(values, marginal.sentinels)
                return np.where(is_code, np.fmax(tail_scores, CERTAIN_TAIL_SCORE), tail_scores)
            if feature.is_nominal and self.is_scored[index]:
                return map_codes(values, _score_levels(feature.categories, self.count_levels(index)))
            return np.full(len(rows), np.nan)

        return np.column_stack(map_columns(score_feature, range(len(self.marginals)), len(rows)))

    def _compute_conditional_scores(self, points: Floats) -> Floats:
        scores = np.full((len(points), len(self.marginals)), np.nan)
        if self.cell_model:
            columns = np.array([model.column for model in self.residual_models], np.intp)
            predicted = self.cell_model.predict(points, columns)
            for model in self.residual_models:
                residuals = model.standardise_residuals(points[:, model.column], predicted[model.column])
                scores[:, self.rows.schema.feature_indices[model.column]] = model.tail.compute_tail_scores(residuals)
        return scores

    def _compute_costs(self, points: Floats, conditional: Floats, marginal: Floats) -> Floats:
        """Return the (rows, features) cost of treating each cell as its row's error; infinite for non-candidates."""
        conditional = np.nan_to_num(conditional, nan=MEDIAN_TAIL_SCORE)
        rows = np.arange(len(points))
        order = np.argsort(-conditional, axis=1, kind="stable")
        costs = np.full(conditional.shape, np.inf)
        for feature_indices in order[:, :MAX_ERRORS_PER_ROW].T:
            masked_points = points.copy()
            masked_points[rows, self.rows.schema.starts[feature_indices]] = np.nan
            remaining = np.log1p(np.fmax(self._compute_conditional_scores(masked_points), 0)).sum(axis=1)
            candidate_scores = conditional[rows, feature_indices]
            cost = (
                remaining
                - CANDIDATE_SCORE_WEIGHT * np.log1p(np.maximum(candidate_scores, 0))
                - np.fmax(marginal[rows, feature_indices], 0)
            )
            costs[rows, feature_indices] = np.where(candidate_scores > CANDIDATE_FRACTION * self.cut_off, cost, np.inf)
        return costs

    def score(self, rows: Dataset) -> tuple[CellScores, Floats]:
        """Return the cell scores, and the normalised (rows, columns) matrix with NaN for unambiguous errors.

        One error inflates the scores of other cells, so the most likely one is masked and the row is rescored.
        """
        owners = self.rows.schema.feature_indices
        marginal = self._compute_marginal_scores(rows)
        points = self._build_model_input(rows, marginal)
        cleaned_points = points.copy()
        conditional = self._compute_conditional_scores(points)
        error_scores = np.full(marginal.shape, np.nan)
        for _ in range(MAX_ERRORS_PER_ROW):
            flagged = np.flatnonzero((conditional > self.cut_off).any(axis=1))
            if not len(flagged):
                break
            costs = self._compute_costs(points[flagged], conditional[flagged], marginal[flagged])
            is_selected = costs < costs.min(axis=1, keepdims=True) + TIE_MARGIN
            is_unambiguous = is_selected & (is_selected.sum(axis=1, keepdims=True) == 1)
            max_scores = np.nanmax(conditional[flagged], axis=1, keepdims=True)
            error_scores[flagged] = np.where(is_selected, max_scores, error_scores[flagged])
            points[flagged] = np.where(is_selected[:, owners], np.nan, points[flagged])
            cleaned_points[flagged] = np.where(is_unambiguous[:, owners], np.nan, cleaned_points[flagged])
            conditional[flagged] = np.minimum(conditional[flagged], self._compute_conditional_scores(points[flagged]))
        return CellScores(marginal, np.fmax(error_scores, np.minimum(conditional, self.cut_off))), cleaned_points


def _find_feature_codes(rows: Dataset, index: int) -> Floats:
    """Return the missing-value codes of the feature at `index`. A feature declared with --numeric has none."""
    feature = rows.features[index]
    declared = rows.schema.checks.declared if rows.schema.checks else ()
    if type(feature) is not NumericFeature or any(other.name == feature.name for other in declared):
        return np.empty(0)
    return find_missing_codes(rows.get_feature_values(index)[:, 0], include_absent=True)


def _score_levels(categories: tuple[str, ...], counts: Ints) -> Floats:
    """Return a score per level: `RARE_LEVEL_SCORE` for a suspect rare level, otherwise NaN."""
    is_rare = counts <= MAX_RARE_LEVEL_ROWS
    scores = np.full(max(len(categories), len(counts)), np.nan)
    if counts[is_rare].sum() < MAX_RARE_FRACTION * counts.sum():
        scores[:] = RARE_LEVEL_SCORE  # levels unseen in training are also rare
        scores[np.flatnonzero(~is_rare)] = np.nan
    return scores
