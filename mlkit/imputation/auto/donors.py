"""impute --auto: the donors of one column, and the computation of fills from them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, compute_offsets
from mlkit.core.lazy import lazy
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.core.votes import NeighborLabels
from mlkit.data.dataset import Dataset
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.imputation.fills import FillBuffer
from mlkit.modeling.cell_model import CellModel

MAX_PREDICTORS = 12
"""Maximum number of columns in the donor distance; the most informative for the target column are kept. Set by hand."""
MIN_MODELLED_WEIGHT = 0.5
"""If less of the donor weight is on levels that the network can predict, only the donor vote is used. Set by hand."""


class ImputationInputs(NamedTuple):
    """Rows in the two encodings that imputation needs."""

    points: Floats
    """Input of the cell model, of shape (rows, columns)."""
    coordinates: Floats
    """Shape (rows, one-hot coordinates), with missing values replaced by predictions."""


def extract_point_prediction(predicted: Floats, is_nominal: bool) -> Floats:
    """Return the probabilities (rows, levels) if `is_nominal`, otherwise the locations (rows, 1) without scales."""
    return predicted if is_nominal else predicted[:, :1]


class ColumnDonors(ABC):
    """Donors with an observed value in one column, indexed under a distance specific to that column."""

    donor_count: int
    """Number of donors per missing value."""

    def __init__(self, model: CellModel, rows: Dataset, encoded: ImputationInputs, column: int) -> None:
        self.model = model
        self.encoded = encoded
        """Encoding of all `rows`, including those in which this column is missing."""
        self.column = column
        self.feature_index = model.get_feature_index(column)
        self.feature = rows.features[self.feature_index]
        values = rows.get_feature_values(self.feature_index)[:, 0]
        self.row_indices = np.flatnonzero(~np.isnan(values))
        self.values = values[self.row_indices]
        self.row_numbers = rows.row_numbers[self.row_indices]

    @abstractmethod
    def _build_index(self) -> NeighborIndex:
        """Build a search index over the donors, encoded by `build_queries`."""

    @abstractmethod
    def build_queries(self, encoded: ImputationInputs, rows: Ints) -> Floats:
        """Return `rows` of `encoded` in the representation of the index."""

    @abstractmethod
    def compute_weights(self, neighbors: Neighbors, queries: Floats) -> Floats:
        """Return the weight of each (query, donor) pair, of shape (pairs,)."""

    @abstractmethod
    def blend(self, points: Floats, predicted: Floats, donor_values: Floats, donor_predicted: Floats) -> Floats:
        """Return the final predictions, from the network's `predicted` values and the results of `compute_means`."""

    @lazy
    def index(self) -> NeighborIndex:
        """Search index over the donors."""
        return self._build_index()

    @lazy
    def predicted(self) -> Floats:
        """The network's predictions for the donors."""
        return self.predict(self.encoded.points[self.row_indices])

    def predict(self, points: Floats) -> Floats:
        """Return locations of shape (rows, 1), or probabilities of shape (rows, levels) over the model's levels."""
        return extract_point_prediction(self.model.predict_column(points, self.column), self.feature.is_nominal)

    @lazy
    def level_codes(self) -> Floats:
        """The model's levels in the donors' encoding, of shape (levels,)."""
        return self.model.features[self.feature_index].recode_values(self.model.get_levels(self.column), self.feature)

    @lazy
    def y_true(self) -> Floats:
        """The donors' values in the shape of `predicted`, one-hot encoded for a categorical column."""
        if self.feature.is_nominal:
            return np.asarray(self.values[:, None] == self.level_codes, float)
        return self.values[:, None]

    @lazy
    def _group_sums(self) -> Floats:
        """Sums of `y_true` and `predicted`, stacked horizontally, over each group of identical donors."""
        stacked = np.hstack([self.y_true, self.predicted])
        group, row = self.index.get_groups(Neighborhood()).list_memberships()
        return np.column_stack([np.bincount(group, column[row]) for column in stacked.T])

    def compute_means(self, neighbors: Neighbors, weights: Floats) -> tuple[Floats, Floats]:
        """Average `y_true` and `predicted` over each row's neighbours, with `weights` of shape (pairs,)."""
        pairs = neighbors.pairs
        has_pairs = pairs.lengths > 0
        starts = compute_offsets(pairs.lengths)[has_pairs]
        sums = np.zeros((pairs.query_count, self._group_sums.shape[1]))
        sums[has_pairs] = np.add.reduceat(weights[:, None] * self._group_sums[pairs.group], starts)
        sums = sums[neighbors.query]
        if neighbors.self_pair_mask is not None:
            query_values = np.hstack([self.y_true[neighbors.rows], self.predicted[neighbors.rows]])
            sums -= neighbors.compute_self_weights(weights)[:, None] * query_values
        values, predicted = np.split(sums / neighbors.sum_weights(weights)[:, None], 2, axis=1)
        return values, predicted

    def fill(self, fills: FillBuffer, encoded: ImputationInputs) -> None:
        """Fill the missing values of this column. `encoded` holds the rows of `fills`."""
        feature = self.feature
        column = fills.queries.schema.starts[self.feature_index]
        missing_rows = np.flatnonzero(fills.is_missing[:, column] & ~fills.is_missing.all(axis=1))
        points = encoded.points[missing_rows]
        predicted = self.predict(points)
        queries = self.build_queries(encoded, missing_rows)
        groups = self.index.get_groups(Neighborhood())
        voters = NeighborLabels(groups, self.values.astype(np.intp)) if feature.is_nominal else None

        def visit(neighbors: Neighbors) -> None:
            weights = self.compute_weights(neighbors, queries)
            if fills.uniforms is not None:
                fills.draw_from_neighbors(column, missing_rows, neighbors, weights, self.values, self.row_numbers)
                return
            donor_values, donor_predicted = self.compute_means(neighbors, weights)
            blended = self.blend(points[neighbors.rows], predicted[neighbors.rows], donor_values, donor_predicted)
            if voters and isinstance(feature, CategoricalFeature):
                values = self.level_codes[blended.argmax(axis=1)]
                is_rare = donor_values.sum(axis=1) < MIN_MODELLED_WEIGHT
                if is_rare.any():
                    values[is_rare] = voters.compute_modes(neighbors, weights, feature.compute_tie_ranks(self.values))[
                        is_rare
                    ]
            else:
                values = blended[:, 0].clip(self.values.min(), self.values.max())
            fills.record_values(column, missing_rows, values, neighbors, self.row_numbers)

        self.index.search(queries, Neighborhood(min(self.donor_count, len(self.row_indices))), visit)
