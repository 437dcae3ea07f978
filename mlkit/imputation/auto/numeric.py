"""impute --auto for numeric columns: the network's prediction blended with donors, tuned on held-out rows."""

from itertools import product
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.search.index import NeighborIndex, build_euclidean_index
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.imputation.auto.donors import ColumnDonors, ImputationInputs
from mlkit.modeling.cell_model import CellModel

DONOR_COUNT = 16
"""Number of donors per missing value. Set by hand."""
DISTANCE_OFFSET = 0.2
"""Offset in the donor weight 1 / (d + DISTANCE_OFFSET) ** 2. Set by hand.

d is the donor's distance divided by the mean distance of the row's donors.
"""
BLEND_GRID = (0.0, 0.25, 0.5, 0.75, 1.0)
"""Grid for `NumericFillPlan.donor_weight` and `NumericFillPlan.correction`. Set by hand."""


class NumericFillPlan(NamedTuple):
    """Parameters for finding the donors of one column and blending them with the network's prediction."""

    column: int
    weights: Floats
    """Weight of each coordinate in the distance, of shape (one-hot coordinates,)."""
    donor_weight: float
    """Weight of the donors' values in the blend."""
    correction: float
    """Fraction of the difference between the row's and the donors' predictions that is added to their values."""


def _blend_values(
    predicted: Floats, donor_values: Floats, donor_predicted: Floats, weight: float, correction: float
) -> Floats:
    """Move `predicted` towards the corrected `donor_values` by the fraction `weight`."""
    corrected = donor_values + correction * (predicted - donor_predicted)
    return np.asarray(predicted + weight * (corrected - predicted))


class NumericDonors(ColumnDonors):
    """Donors that are nearest in one-hot coordinates, with other missing values imputed by the network."""

    donor_count = DONOR_COUNT

    def __init__(self, model: CellModel, rows: Dataset, encoded: ImputationInputs, plan: NumericFillPlan) -> None:
        super().__init__(model, rows, encoded, plan.column)
        self.plan = plan

    def tune_blend(self, validation_rows: Ints) -> None:
        """Store in `plan` the blend with the lowest error on `validation_rows`."""
        donor_weight, correction = self._select_blend(validation_rows)
        self.plan = self.plan._replace(donor_weight=donor_weight, correction=correction)

    def _build_index(self) -> NeighborIndex:
        return build_euclidean_index(self.build_queries(self.encoded, self.row_indices))

    def build_queries(self, encoded: ImputationInputs, rows: Ints) -> Floats:
        active_coordinates = np.flatnonzero(self.plan.weights)
        return np.ascontiguousarray(
            encoded.coordinates[np.ix_(rows, active_coordinates)] * self.plan.weights[active_coordinates]
        )

    def compute_weights(self, neighbors: Neighbors, queries: Floats) -> Floats:
        pairs = neighbors.pairs
        mean_distances = pairs.sum_by_query(pairs.distance) / np.maximum(pairs.lengths, 1)
        return pairs.tie_weight / (divide(pairs.distance, mean_distances[pairs.query], 0) + DISTANCE_OFFSET) ** 2

    def blend(self, points: Floats, predicted: Floats, donor_values: Floats, donor_predicted: Floats) -> Floats:
        return _blend_values(predicted, donor_values, donor_predicted, self.plan.donor_weight, self.plan.correction)

    def _select_blend(self, validation_rows: Ints) -> tuple[float, float]:
        """Return the donor weight and the correction with the lowest leave-one-out error on `validation_rows`."""
        rows = np.flatnonzero(np.isin(self.row_indices, validation_rows))
        if len(self.row_indices) < 2 or not len(rows):
            return 1.0, 0.0
        donor_values = self.predicted.copy()
        donor_predicted = self.predicted.copy()

        def visit(neighbors: Neighbors) -> None:
            weights = self.compute_weights(neighbors, self.index.points)
            donor_values[neighbors.rows], donor_predicted[neighbors.rows] = self.compute_means(neighbors, weights)

        self.index.search(None, Neighborhood(min(DONOR_COUNT, len(self.row_indices) - 1)), visit, only=rows)

        def compute_loss(blend: tuple[float, float]) -> float:
            blended = _blend_values(self.predicted[rows], donor_values[rows], donor_predicted[rows], *blend)
            return float(((blended - self.y_true[rows]) ** 2).sum())

        # The network has seen these rows, so its error is optimistic; exclude a donor weight of 0.
        return min(product(BLEND_GRID[1:], BLEND_GRID), key=compute_loss)
