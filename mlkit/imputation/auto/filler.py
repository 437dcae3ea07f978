"""impute --auto: a network's prediction of each missing value, blended with the nearest donors for that column."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mlkit import limits
from mlkit.core.arrays import Floats, Ints, Mask, drop_nan
from mlkit.core.lazy import lazy
from mlkit.core.learn.one_hot import OneHotEncoder, fill_with_mean, soft_clip
from mlkit.core.parallel import map_with_progress
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.errors import Advice, DataError
from mlkit.imputation.auto.categorical import CategoricalDonors, CategoricalFillPlan
from mlkit.imputation.auto.donors import MAX_PREDICTORS, ColumnDonors, ImputationInputs, extract_point_prediction
from mlkit.imputation.auto.numeric import NumericDonors, NumericFillPlan
from mlkit.imputation.fills import FillBuffer, Filler, select_donor_rows
from mlkit.imputation.options import Impute
from mlkit.modeling.cell_model import IMPUTATION_HYPERPARAMETERS, CellModel
from mlkit.modeling.search import fit_axes
from mlkit.options.shared import ScalingOptions

IMPORTANCE_EXPONENT = 1.6
"""Exponent that emphasises the most important columns. Selected from 1, 1.6 and 2.2 on masked cells."""

MAX_DONOR_ROWS = 10_000
"""Maximum size of the sample in which donors are searched. Set by hand."""
MIN_IMPORTANCE = 1e-3
"""Added to each column's importance, so that the weights are never all 0. Set by hand."""
MIN_DEVIATION = 0.3
"""Lower bound on the standard deviation by which a column is divided. Set by hand."""
SENSITIVITY_ROWS = 192
"""Number of rows on which permutation sensitivities are measured. Set by hand."""
MAX_VALIDATION_ROWS = 800
"""Maximum number of held-out rows on which the blend is tuned. Set by hand."""


def _compute_sensitivities(model: CellModel, points: Floats, columns: Ints, is_nominal: Mask) -> dict[int, Floats]:
    """Map each of `columns` to the RMS change in its prediction when each input is permuted, of shape (columns,)."""
    sensitivities: dict[int, Floats] = {column: np.zeros(points.shape[1]) for column in columns.tolist()}
    for block in model.blocks:
        # Copy i has the block's i-th column permuted; the last copy is unchanged.
        copies = np.tile(points, (len(block.columns) + 1, 1, 1))
        copies[np.arange(len(block.columns)), :, block.columns] = np.roll(points[:, block.columns], 1, axis=0).T
        target_columns = np.intersect1d(columns, block.columns)
        for column, predicted in model.predict(copies.reshape(-1, points.shape[1]), target_columns).items():
            by_copy = extract_point_prediction(predicted, is_nominal[column]).reshape(len(copies), len(points), -1)
            squared_changes = ((by_copy[:-1] - by_copy[-1]) ** 2).sum(axis=2)
            sensitivities[column][block.columns] = np.sqrt(squared_changes.mean(axis=1))
    return sensitivities


@dataclass(frozen=True, eq=False)
class LearnedFiller(Filler):
    """Filler of impute --auto."""

    params: Impute
    rows: Dataset
    cell_model: CellModel
    one_hot: OneHotEncoder
    plans: tuple[NumericFillPlan | CategoricalFillPlan, ...]

    @classmethod
    def fit(cls, rows: Dataset, params: Impute, feature_indices: Iterable[int]) -> "LearnedFiller":
        """Fit a filler for the features at `feature_indices`."""
        if rows.points.shape[1] > limits.MAX_LEARNED_COLUMNS:
            cause = f"impute --auto takes at most {limits.MAX_LEARNED_COLUMNS:,} columns and members of sets"
            raise DataError(cause, Advice("use fewer with -c, or drop --auto", requires="-c --auto"))
        axes = fit_axes(rows, ScalingOptions())
        model = CellModel.fit(rows, IMPUTATION_HYPERPARAMETERS, params.seed)
        one_hot = OneHotEncoder.fit(rows.points, axes)
        unfitted = cls(params, rows, model, one_hot, ())
        has_donors = ~np.isnan(unfitted.donors.points).all(axis=0)
        is_requested = np.isin(
            rows.schema.feature_indices,
            [index for index in feature_indices if not rows.features[index].is_multi_column],
        )
        columns = np.flatnonzero(is_requested & has_donors)
        sample = np.random.default_rng(params.seed).permutation(len(rows))[:SENSITIVITY_ROWS]
        sensitivities = _compute_sensitivities(model, rows.points[sample], columns, axes.is_categorical)
        is_held_out = np.isin(unfitted.donors.row_numbers, rows.row_numbers[model.held_out_rows])
        validation_rows = np.flatnonzero(is_held_out)[:MAX_VALIDATION_ROWS]
        encoded = unfitted.encoded_donors
        deviations = np.sqrt(np.bincount(one_hot.column, encoded.coordinates.var(axis=0)))

        def fit_column(column: int) -> NumericDonors | CategoricalDonors:
            importances = sensitivities[column] / (sensitivities[column].max() or 1) + MIN_IMPORTANCE
            importances[column] = 0
            importances **= IMPORTANCE_EXPONENT
            if model.is_nominal[column] or len(np.unique(drop_nan(encoded.points[:, column]))) == 2:
                return CategoricalDonors.fit(model, unfitted.donors, encoded, column, importances, params.seed)
            importances[np.argsort(-importances, kind="stable")[MAX_PREDICTORS:]] = 0
            weights = (importances / np.maximum(deviations, MIN_DEVIATION))[one_hot.column]
            donors = NumericDonors(model, unfitted.donors, encoded, NumericFillPlan(column, weights, 1.0, 0.0))
            donors.tune_blend(validation_rows)
            return donors

        column_donors = map_with_progress(fit_column, columns.tolist())
        fitted = replace(unfitted, plans=tuple(donors.plan for donors in column_donors))
        fitted._donors_by_column.update(
            {donors.column: donors for donors in column_donors}
        )  # cache, to avoid rebuilding them
        return fitted

    @lazy
    def donors(self) -> Dataset:
        """Training rows allowed as donors, subsampled to `MAX_DONOR_ROWS`."""
        rows = select_donor_rows(self.rows, self.params)
        return self.rows.take(rows[sample_indices(len(rows), MAX_DONOR_ROWS, self.params.seed)])

    @lazy
    def encoded_donors(self) -> ImputationInputs:
        """The donors, encoded for imputation."""
        return self._encode(self.donors)

    @lazy
    def _donors_by_column(self) -> dict[int, ColumnDonors]:
        return {}

    def _get_donors(self, plan: NumericFillPlan | CategoricalFillPlan) -> ColumnDonors:
        if plan.column not in self._donors_by_column:
            pool = self.cell_model, self.donors, self.encoded_donors
            donors = (
                CategoricalDonors(*pool, plan) if isinstance(plan, CategoricalFillPlan) else NumericDonors(*pool, plan)
            )
            self._donors_by_column[plan.column] = donors
        return self._donors_by_column[plan.column]

    def _encode(self, rows: Dataset) -> ImputationInputs:
        points = np.ascontiguousarray(rows.recode_points(self.cell_model.features))
        coordinates = self.one_hot.transform(points)
        is_missing = np.isnan(points)
        for column in np.flatnonzero(is_missing.any(axis=0)).tolist():
            missing_rows = np.flatnonzero(is_missing[:, column])
            indices = np.flatnonzero(self.one_hot.column == column)
            predicted = self.cell_model.predict_column(points[missing_rows], column)
            levels = self.cell_model.get_levels(column)
            values = predicted @ (levels[:, None] == self.one_hot.level[indices]) if len(levels) else predicted[:, :1]
            coordinates[np.ix_(missing_rows, indices)] = (values - self.one_hot.center[indices]) * self.one_hot.factor[
                indices
            ]
        return ImputationInputs(points, soft_clip(fill_with_mean(coordinates)))

    def fill(self, fills: FillBuffer) -> None:
        starts = fills.queries.schema.starts
        plans = [plan for plan in self.plans if starts[self.cell_model.get_feature_index(plan.column)] in fills.columns]
        encoded = self._encode(fills.queries)
        map_with_progress(lambda plan: self._get_donors(plan).fill(fills, encoded), plans)
