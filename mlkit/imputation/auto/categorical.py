"""impute --auto for categorical columns: network probabilities averaged with the donor vote, plus group effects.

Binary numeric columns also use this method.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mlkit.core.arrays import Floats, Ints, dot_rows, drop_nan
from mlkit.core.distance.metrics import METRICS
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.learn.target_encoding import sum_by_level
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighbors
from mlkit.data.dataset import Dataset
from mlkit.imputation.auto.column_weights import compute_kernel_weights, fit_column_weights
from mlkit.imputation.auto.donors import MAX_PREDICTORS, ColumnDonors, ImputationInputs
from mlkit.modeling.cell_model import MAX_BLOCK_COLUMNS, CellModel

# Tuned on the error rate for masked cells in 19 public datasets.
PRIOR_ROWS = 2
"""Pseudo-count of zero residuals that shrinks each group mean. Selected from 1, 2 and 5."""
STANDARD_ERRORS = 1
"""Standard errors subtracted from the slope of the residuals on their group means. Selected from 1, 2 and 3."""

# Tuned on the error rate for masked cells in 19 public datasets.
DONOR_COUNT = 64
"""Number of donors per missing value. Selected from 16, 32 and 64."""
DONOR_WEIGHT = 0.5
"""Weight of the donor vote in the blend. Selected from 0.4, 0.5 and 0.6."""

MAX_TRAINING_ROWS = 2000
"""Maximum number of donors for fitting the weights, before division by sqrt(block count). Set by hand."""
INITIAL_WEIGHTS = (0.1, 3.0)
"""Initial weights of a column with importance 0 and importance 1 to the network. Set by hand."""


class GroupEffects(NamedTuple):
    """Shrunk mean residual for each value of one column."""

    column: int
    values: Floats
    """Shape (groups,), in ascending order."""
    effects: Floats
    """Shape (groups, outputs)."""

    @classmethod
    def fit(cls, points: Floats, column: int, residuals: Floats) -> tuple[float, "GroupEffects"]:
        """Return the reduction in leave-one-out squared error of `residuals` (rows, outputs), and the effects."""
        is_observed = ~np.isnan(points[:, column])
        residuals = residuals[is_observed]
        values, group = np.unique(points[is_observed, column], return_inverse=True)
        counts, sums = sum_by_level(group, residuals, len(values))
        loo_means = (sums[group] - residuals) / (counts[group] - 1 + PRIOR_ROWS)
        products = dot_rows(loo_means, residuals)
        covariance = products.sum() - STANDARD_ERRORS * np.hypot.reduce(products)
        slope = covariance / (loo_means**2).sum() if covariance > 0 else 0.0
        return float(slope * covariance), cls(column, values, slope * sums / (counts + PRIOR_ROWS))

    def predict(self, points: Floats) -> Floats:
        """Return the effects for `points`, of shape (rows, outputs). Missing and unseen values get 0."""
        values = points[:, self.column]
        group = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.asarray(self.effects[group] * (self.values[group] == values)[:, None])


def select_group_effects(points: Floats, columns: list[int], residuals: Floats) -> GroupEffects | None:
    """Return the effects of the one of `columns` that best explains `residuals`, or None if none reduces the error."""
    gain, effects = max((GroupEffects.fit(points, column, residuals) for column in columns), key=lambda fit: fit[0])
    return effects if gain > 0 else None


class CategoricalFillPlan(NamedTuple):
    """Parameters for finding the donors of one categorical column and correcting the network's prediction."""

    column: int
    predictors: Ints
    """Columns that enter the distance."""
    weights: Floats
    """Weights of their squared differences, of shape (predictors,)."""
    effects: GroupEffects | None


def _compute_scaled_ranks(values: Floats, reference: Floats) -> Floats:
    """Return the mid-ranks of `values` among the observed `reference` values, scaled to unit variance. NaN is kept."""
    distinct, counts = np.unique(drop_nan(reference), return_counts=True)
    if len(distinct) < 2:
        return np.full(len(values), np.nan)
    ranks = np.cumsum(counts) - counts / 2
    return np.asarray(np.interp(values, distinct, ranks / np.repeat(ranks, counts).std()))


class CategoricalDonors(ColumnDonors):
    """Donors that are nearest in a row's observed features.

    Other missing values are excluded from the distance, since imputing them would select donors as if the imputed
    values were certain.
    """

    donor_count = DONOR_COUNT

    def __init__(self, model: CellModel, rows: Dataset, encoded: ImputationInputs, plan: CategoricalFillPlan) -> None:
        super().__init__(model, rows, encoded, plan.column)
        self.plan = plan

    @classmethod
    def fit(
        cls, model: CellModel, rows: Dataset, encoded: ImputationInputs, column: int, importances: Floats, seed: int
    ) -> Self:
        """Fit the donors' plan. `importances`, of shape (columns,) and at most 1, are those of the network's inputs."""
        order = np.argsort(-importances, kind="stable")
        candidates = order[order != column][:MAX_BLOCK_COLUMNS]
        initial = np.interp(importances[candidates], (0, 1), INITIAL_WEIGHTS)
        donors = cls(model, rows, encoded, CategoricalFillPlan(column, candidates, initial, None))
        sample = np.random.default_rng(seed).permutation(len(donors.row_indices))
        sample = sample[: int(MAX_TRAINING_ROWS / len(model.blocks) ** 0.5)]
        ranks = donors.build_queries(encoded, donors.row_indices[sample])[:, :-1]
        _, classes = np.unique(donors.values[sample], return_inverse=True)
        weights = fit_column_weights(ranks, model.is_nominal[candidates], classes, initial)
        kept = np.argsort(-weights, kind="stable")[:MAX_PREDICTORS]
        residuals = donors.y_true - donors.predicted
        effects = select_group_effects(encoded.points[donors.row_indices], candidates.tolist(), residuals)
        donors.plan = CategoricalFillPlan(column, candidates[kept], weights[kept], effects)
        return donors

    def _build_index(self) -> NeighborIndex:
        plan = self.plan
        is_nominal = np.append(self.model.is_nominal[plan.predictors], False)
        axes = replace(
            Axes.from_width(len(is_nominal)), is_categorical=is_nominal, factors=np.append(plan.weights**0.5, 1)
        )
        return NeighborIndex(make_space(self.build_queries(self.encoded, self.row_indices), axes, METRICS["euclidean"]))

    def build_queries(self, encoded: ImputationInputs, rows: Ints) -> Floats:
        """Return the predictors of `rows`, with numeric values as ranks among the donors, plus a column of zeros.

        A search skips rows with no observed value. The zero column makes all donors tie for such rows instead.
        """
        queries = np.zeros((len(rows), len(self.plan.predictors) + 1))
        for position, column in enumerate(self.plan.predictors.tolist()):
            values = encoded.points[rows, column]
            is_nominal = self.model.is_nominal[column]
            queries[:, position] = (
                values if is_nominal else _compute_scaled_ranks(values, self.encoded.points[:, column])
            )
        return queries

    def compute_weights(self, neighbors: Neighbors, queries: Floats) -> Floats:
        pairs = neighbors.pairs
        space = self.index.space
        # Undo the search's rescaling for missing query values, since the weights were fitted without it.
        observed_fractions = np.ones(pairs.query_count)
        observed_fractions[neighbors.query] = space.count_present_columns(queries[neighbors.rows]) / space.width
        return np.asarray(
            pairs.tie_weight * compute_kernel_weights(pairs.distance**2 * observed_fractions[pairs.query])
        )

    def blend(self, points: Floats, predicted: Floats, donor_values: Floats, donor_predicted: Floats) -> Floats:
        blended: Floats = predicted + DONOR_WEIGHT * (donor_values - predicted)
        return blended if self.plan.effects is None else blended + self.plan.effects.predict(points)
