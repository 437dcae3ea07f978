"""The estimator interface, and the plain k-nearest-neighbours estimator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.lazy import lazy
from mlkit.core.search.neighbors import Neighborhood, NeighborList, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.modeling.cross_validation import compute_holdout_groups
from mlkit.modeling.search import NeighborSearch, PreparedSearch, resolve_neighborhood
from mlkit.options.learning import PredictOptions
from mlkit.options.shared import DEFAULT_K
from mlkit.supervised.associations import score_feature_associations
from mlkit.supervised.prediction import NeighborEvidence, Prediction, assign_rows
from mlkit.supervised.vote import NeighborAggregator, create_aggregator


class Estimator(ABC):
    """Estimator fitted on labelled rows."""

    @property
    @abstractmethod
    def relevance(self) -> Floats:
        """Rough importance of each feature for the predictions, of shape (features,)."""

    @abstractmethod
    def predict(self, queries: Dataset, explain: bool = False) -> Prediction:
        """Return the predictions for `queries`, with evidence if `explain` is set."""

    def predict_perturbed(self, queries: Dataset) -> Prediction:
        """Return the predictions used for attributions, which depend only on the feature values of `queries`."""
        return self.predict(queries)

    @abstractmethod
    def refit(self, rows: Dataset) -> "Estimator":
        """Return the estimator refitted on `rows`: the training rows followed by new ones."""


@dataclass(frozen=True, eq=False)
class KNeighborsEstimator(Estimator):
    """Estimator that aggregates the neighbours within -k and --radius, under the distance that the options define."""

    params: PredictOptions
    search: NeighborSearch

    @classmethod
    def fit(cls, rows: Dataset, params: PredictOptions) -> "KNeighborsEstimator":
        """Fit the estimator on the labelled `rows`."""
        return cls(params, NeighborSearch.fit(rows, params))

    def refit(self, rows: Dataset) -> "KNeighborsEstimator":
        return self.fit(rows, self.params)

    @lazy
    def aggregator(self) -> NeighborAggregator:
        """Rule that aggregates neighbour labels into predictions."""
        groups = self.search.index.get_groups(Neighborhood(breaks_ties_by_order=self.params.ties == "first"))
        return create_aggregator(self.params, self.search.rows, groups)

    def predict(self, queries: Dataset, explain: bool = False) -> Prediction:
        return self._predict(self.search.prepare_queries(queries), len(self.search.rows), explain)

    @lazy
    def _grouped_estimator(self) -> "KNeighborsEstimator | None":
        groups = compute_holdout_groups(self.search.rows)
        return None if groups is None else replace(self, search=replace(self.search, holdout_groups=groups))

    @property
    def leave_out_estimator(self) -> "KNeighborsEstimator":
        """Estimator whose search excludes a training row together with its duplicates and its group."""
        return self._grouped_estimator or self

    def predict_leave_one_out(
        self, explain: bool = False, only: Ints | None = None, perturbed: Dataset | None = None
    ) -> Prediction:
        """Predict each training row from the others, excluding its duplicates and its group.

        `only` restricts the rows that are predicted. `perturbed` replaces their feature values as queries.
        """
        estimator = self.leave_out_estimator
        comparison = estimator.search.prepare_leave_one_out()
        if perturbed is not None:
            comparison = replace(estimator.search.prepare_queries(perturbed), is_perturbed=True)
        return estimator._predict(comparison, len(self.search.rows) - 1, explain, only)

    @lazy
    def relevance(self) -> Floats:
        return np.asarray(score_feature_associations(self.search.rows) * self.search.weights)

    def _predict(
        self, comparison: PreparedSearch, available_rows: int, explain: bool, only: Ints | None = None
    ) -> Prediction:
        params = self.params
        aggregator = self.aggregator
        row_count = len(comparison.points)
        neighborhood = resolve_neighborhood(params, available_rows)
        evidence = (
            NeighborEvidence.allocate(row_count, params.k or (DEFAULT_K if neighborhood.k else None))
            if explain
            else None
        )
        prediction = replace(aggregator.predict_prior(row_count), evidence=evidence)

        def visit(neighbors: Neighbors) -> None:
            neighbors = (
                neighbors if neighbors.pairs.lengths.all() else neighbors.select(neighbors.count_neighbors() > 0)
            )
            if not len(neighbors.rows):
                return
            weights = neighbors.pairs.compute_weights(params.weights == "distance")
            block_prediction, totals = aggregator.aggregate(neighbors, weights)
            assign_rows(prediction, neighbors.rows, block_prediction)

            def compute_votes(listing: NeighborList, query_indices: Ints) -> Floats:
                return divide(
                    weights[listing.pair] * aggregator.get_sample_weights(listing.neighbor), totals[query_indices], 0
                )

            if evidence:
                evidence.record_neighbors(neighbors, comparison.rows, compute_votes, comparison)

        comparison.search(neighborhood, visit, only)
        return prediction
