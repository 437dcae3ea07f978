"""Per-row prediction arrays, and the neighbour evidence behind them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlkit.core.arrays import TOLERANCE, AnyArray, Floats, Ints, Mask, divide, iter_row_slices
from mlkit.core.search.neighbors import NeighborList, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.modeling.cross_validation import Fold, map_folds
from mlkit.modeling.search import PreparedSearch

MAX_LISTED_NEIGHBORS = 10
"""Maximum number of neighbours listed in an explanation. Set by hand for readability."""
SUMMARY_NEIGHBORS = 30
"""Number of neighbours whose labels an explanation summarises under --auto. Set by hand."""
EXTRA_TIES = 3
"""Number of neighbours beyond k that an explanation can list when they tie at the k-th distance. Set by hand."""
MAX_EXPLAINED_FEATURES = 3
"""Maximum number of features named in an explanation or a reason. Set by hand for readability."""
LabelArray = NDArray[np.object_]
RowArrays = TypeVar("RowArrays", "Prediction", "NeighborEvidence")


@dataclass(frozen=True)
class NeighborEvidence:
    """The training rows behind each prediction, with their votes and distances."""

    row_numbers: Ints
    """Row numbers in the training file, of shape (rows, listed), padded with 0."""
    votes: Floats
    distances: Floats
    feature_names: LabelArray
    """Names of the features that contribute most to the distances, of shape (rows, MAX_EXPLAINED_FEATURES)."""
    contributions: Floats
    unlisted_counts: Floats
    has_boundary_tie: Mask

    @classmethod
    def allocate(cls, row_count: int, k: int | None, max_listed: int = MAX_LISTED_NEIGHBORS) -> "NeighborEvidence":
        """Return empty evidence for `row_count` rows, with capacity for `k + EXTRA_TIES` neighbours each."""
        neighbor_shape = row_count, min(max_listed, k + EXTRA_TIES) if k else max_listed
        feature_shape = row_count, MAX_EXPLAINED_FEATURES
        return cls(
            np.zeros(neighbor_shape, np.intp),
            np.zeros(neighbor_shape, np.float32),
            np.zeros(neighbor_shape),
            np.full(feature_shape, "", object),
            np.zeros(feature_shape, np.float32),
            np.zeros(row_count),
            np.zeros(row_count, bool),
        )

    def record_neighbors(
        self,
        neighbors: Neighbors,
        training: Dataset,
        compute_votes: Callable[[NeighborList, Ints], Floats],
        comparison: PreparedSearch | None = None,
    ) -> None:
        """Store the neighbours of `neighbors.rows` in place.

        `compute_votes` returns each listed neighbour's fraction of the vote, given its query's index in
        `neighbors.rows`. Feature contributions are recorded only if `comparison` is given.
        """
        pairs = neighbors.pairs
        listing = neighbors.list_neighbors(self.row_numbers.shape[1])
        order = np.argsort(neighbors.rows)
        query_indices = order[np.searchsorted(neighbors.rows, listing.row, sorter=order)]
        votes = compute_votes(listing, query_indices)
        self.row_numbers[listing.row, listing.rank] = training.row_numbers[listing.neighbor]
        self.votes[listing.row, listing.rank] = votes
        self.distances[listing.row, listing.rank] = pairs.distance[listing.pair]
        self.unlisted_counts[neighbors.rows] = neighbors.sum_weights(1) - np.bincount(
            query_indices, minlength=len(neighbors.rows)
        )
        self.has_boundary_tie[neighbors.rows] = pairs.sum_by_query(pairs.tie_weight < 1)[neighbors.query] > 0
        if comparison is None:
            return
        contributions: Floats = np.zeros(
            (len(neighbors.rows), max(len(comparison.rows.features), MAX_EXPLAINED_FEATURES))
        )
        for chunk in iter_row_slices(len(query_indices), comparison.points.shape[1]):
            pair_contributions = comparison.compute_contributions(listing.row[chunk], listing.neighbor[chunk]) * np.abs(
                votes[chunk, None]
            )
            starts = np.flatnonzero(np.diff(query_indices[chunk], prepend=-1))
            contributions[query_indices[chunk][starts], : pair_contributions.shape[1]] += np.add.reduceat(
                pair_contributions, starts
            )
        contributions = divide(contributions, contributions.sum(axis=1, keepdims=True), 0)
        # Round first, so that ties are broken by column order and not by floating-point error.
        top_features = np.argsort(-np.rint(contributions / TOLERANCE), axis=1, kind="stable")[
            :, :MAX_EXPLAINED_FEATURES
        ]
        self.feature_names[neighbors.rows] = np.array(comparison.rows.schema.lookup.names, object).take(
            top_features, mode="clip"
        )
        self.contributions[neighbors.rows] = np.take_along_axis(contributions, top_features, 1)


@dataclass(frozen=True)
class Prediction:
    """Output of an estimator, as arrays with one entry per row."""

    values: AnyArray
    """Predicted values or class codes, of shape (rows,)."""
    neighbor_counts: Floats
    """Number of neighbours behind each prediction."""
    probabilities: Floats | None = None
    """Shape (rows, classes); None for regression."""
    was_tied: Mask | None = None
    spreads: Floats | None = None
    """Standard deviations of the neighbour labels, of shape (rows,)."""
    missing_spreads: Floats | None = None
    """Downward and upward standard deviations due to missing values, of shape (rows, 2)."""
    lower_bounds: Floats | None = None
    upper_bounds: Floats | None = None
    evidence: NeighborEvidence | None = None
    reasons: LabelArray | None = None
    """Formatted feature attributions of each prediction."""


def assign_rows(destination: RowArrays, rows: Ints, source: RowArrays) -> None:
    """Copy every field of `source` that is not None into the given `rows` of `destination`."""
    for name, values in vars(source).items():
        if isinstance(values, np.ndarray):
            getattr(destination, name)[rows] = values
        elif values is not None:
            assign_rows(getattr(destination, name), rows, values)


def select_rows(record: RowArrays, rows: Ints | slice) -> RowArrays:
    """Return the prediction or evidence `record` restricted to `rows`."""

    def select_field(values: Any) -> Any:
        return values[rows] if isinstance(values, np.ndarray) else values and select_rows(values, rows)

    return type(record)(*map(select_field, vars(record).values()))


def merge_predictions(parts: Sequence[tuple[Ints, Prediction]], row_count: int) -> Prediction:
    """Combine `parts`, pairs of row indices and their prediction, into one prediction of `row_count` rows."""
    if len(parts[0][0]) == row_count and (np.diff(parts[0][0]) > 0).all():
        return parts[0][1]
    combined = select_rows(parts[0][1], np.zeros(row_count, np.intp))
    for rows, part in parts:
        assign_rows(combined, rows, part)
    return combined


class SupportsPredict(Protocol):
    """Any object that predicts new rows, such as an estimator or a pipeline."""

    def predict(self, queries: Dataset) -> Prediction:
        """Return the predictions for `queries`."""


def merge_folds(folds: Sequence[Fold], predictions: Sequence[Prediction]) -> tuple[Ints, Prediction]:
    """Return the sorted test indices of all `folds`, and their `predictions` merged in that order."""
    test_indices = np.sort(np.concatenate([fold.test for fold in folds]))
    parts = [
        (np.searchsorted(test_indices, fold.test), prediction)
        for fold, prediction in zip(folds, predictions, strict=True)
    ]
    return test_indices, merge_predictions(parts, len(test_indices))


def cross_val_predict(
    fit: Callable[[Dataset], SupportsPredict], rows: Dataset, folds: Sequence[Fold], learns: bool = False
) -> tuple[Ints, Prediction]:
    """Predict each fold with a model fitted on its training rows, and return the result of `merge_folds`."""
    return merge_folds(folds, map_folds(rows, folds, lambda training, test: fit(training).predict(test), learns))
