"""Aggregation of neighbour labels: a vote for classification, a mean or median for regression."""

from abc import ABC, abstractmethod

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.search.groups import RowGroups
from mlkit.core.search.neighbors import Neighbors
from mlkit.core.votes import NeighborLabels, compute_plurality_vote, compute_tie_break_ranks
from mlkit.data.dataset import Dataset
from mlkit.data.levels import rank_levels
from mlkit.data.schema import Schema
from mlkit.data.select import find_class
from mlkit.options.learning import PredictOptions
from mlkit.supervised.options import Classify, Regress
from mlkit.supervised.prediction import Prediction

MIN_SPARSE_VOTE_CLASSES = 200
"""Class count from which neighbour labels are sorted instead of tallied in a dense matrix. Set by hand."""


class NeighborAggregator(ABC):
    """Rule that aggregates neighbour labels into predictions. In all methods, `weights` has shape (pairs,)."""

    def __init__(self, rows: Dataset, groups: RowGroups) -> None:
        self.rows = rows
        self.groups = groups

    @abstractmethod
    def predict_prior(self, row_count: int) -> Prediction:
        """Return the fallback prediction, aggregated over all training rows, for `row_count` rows with no neighbour."""

    @abstractmethod
    def aggregate(self, neighbors: Neighbors, weights: Floats) -> tuple[Prediction, Floats]:
        """Return the prediction for `neighbors.rows` and their total weights, of shape (rows,)."""

    def predict_values(self, neighbors: Neighbors, weights: Floats) -> Floats:
        """Return only the predicted class codes or values, of shape (rows,)."""
        return self.aggregate(neighbors, weights)[0].values

    def get_sample_weights(self, rows: Ints) -> Floats | float:
        """Return the distance-independent weights of the training `rows`: shape (rows,), or a scalar for all."""
        return 1.0


def count_classes(rows: Dataset) -> Ints:
    """Return the number of rows per class, of shape (classes,)."""
    return np.bincount(rows.y_true.astype(np.intp), minlength=len(rows.schema.classes))


def compute_class_weights(rows: Dataset, balance: bool) -> Floats:
    """Return weights of shape (classes,): the inverse class counts if `balance` is set, otherwise ones."""
    counts = count_classes(rows)
    return divide(np.ones(1), counts, 0) if balance else np.ones(len(counts))


def find_positive_class(params: Classify, schema: Schema) -> int | None:
    """Return the code of the --positive class, or None if the option is not set."""
    return None if params.positive is None else find_class(params.positive, schema.classes, "--positive")


def find_thresholded_class(params: Classify, schema: Schema) -> int | None:
    """Return the code of the class that is predicted only through --threshold, or None if the option is not set."""
    return None if params.threshold is None else find_positive_class(params, schema)


class ClassAggregator(NeighborAggregator):
    """Weighted plurality vote over classes."""

    def __init__(self, rows: Dataset, groups: RowGroups, params: Classify) -> None:
        super().__init__(rows, groups)
        self.voters = NeighborLabels(groups, rows.y_true.astype(np.intp))
        self.counts = count_classes(rows)
        self.weights = compute_class_weights(rows, params.balance)
        self.preference = compute_tie_break_ranks(self.counts, rank_levels(rows.schema.classes))
        self.thresholded_class = find_thresholded_class(params, rows.schema)

    def predict_prior(self, row_count: int) -> Prediction:
        votes = self.counts * self.weights
        majority_class = np.where(np.arange(len(votes)) == self.thresholded_class, -1, self.preference).argmax()
        probabilities = np.tile(votes / votes.sum(), (row_count, 1))
        return Prediction(
            np.full(row_count, majority_class), np.zeros(row_count), probabilities, np.zeros(row_count, bool)
        )

    def aggregate(self, neighbors: Neighbors, weights: Floats) -> tuple[Prediction, Floats]:
        result = compute_plurality_vote(
            self.voters, neighbors, weights, self.weights, self.preference, self.thresholded_class
        )
        return Prediction(
            result.winner, neighbors.count_neighbors(), result.probabilities, result.is_tied
        ), result.total_weight

    def predict_values(self, neighbors: Neighbors, weights: Floats) -> Floats:
        """Return the winning class codes, of shape (rows,). With many classes, no probability matrix is allocated."""
        if len(self.counts) < MIN_SPARSE_VOTE_CLASSES or self.thresholded_class is not None:
            return super().predict_values(neighbors, weights)
        winners = self.voters.compute_modes(neighbors, weights, self.preference, self.weights)
        has_duplicates = neighbors.compute_self_weights(weights) > 0
        if has_duplicates.any():  # the sparse vote cannot exclude a row's own label
            winners[has_duplicates] = super().predict_values(
                neighbors.select(has_duplicates), weights[neighbors.get_pair_mask(has_duplicates)]
            )
        return winners

    def get_sample_weights(self, rows: Ints) -> Floats:
        """Return the class weights of the training `rows`, of shape (rows,)."""
        return np.asarray(self.weights[self.voters.labels[rows]])


class RegressionAggregator(NeighborAggregator):
    """Weighted mean or median of numeric labels."""

    def __init__(self, rows: Dataset, groups: RowGroups, params: Regress) -> None:
        super().__init__(rows, groups)
        labels = rows.y_true
        self.is_median = params.aggregate == "median"
        self.voters = NeighborLabels(groups, labels)
        self.prior_value = np.median(labels) if self.is_median else labels.mean()
        self.deviation = labels.std()
        # Centre before squaring, to avoid cancellation when the labels have a large offset.
        self.offset = float(np.median(labels)) if params.interval else 0.0
        self.squares = NeighborLabels(groups, (labels - self.offset) ** 2) if params.interval else None

    def predict_prior(self, row_count: int) -> Prediction:
        return Prediction(
            np.full(row_count, self.prior_value), np.zeros(row_count), spreads=np.full(row_count, self.deviation)
        )

    def aggregate(self, neighbors: Neighbors, weights: Floats) -> tuple[Prediction, Floats]:
        values = (
            self.voters.compute_medians(neighbors, weights)
            if self.is_median
            else self.voters.compute_means(neighbors, weights)
        )
        spreads = None
        if self.squares:
            tie_weights = neighbors.pairs.tie_weight
            variances = (
                self.squares.compute_means(neighbors, tie_weights)
                - (self.voters.compute_means(neighbors, tie_weights) - self.offset) ** 2
            )
            spreads = np.sqrt(np.maximum(variances, 0))
        return Prediction(values, neighbors.count_neighbors(), spreads=spreads), neighbors.sum_weights(weights)


def create_aggregator(params: PredictOptions, rows: Dataset, groups: RowGroups) -> NeighborAggregator:
    """Return the aggregator that `params` selects."""
    if isinstance(params, Classify):
        return ClassAggregator(rows, groups, params)
    assert isinstance(params, Regress)
    return RegressionAggregator(rows, groups, params)
