"""Donor search for queries with missingness patterns not seen in training, by their observed features."""

from dataclasses import replace

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, divide, drop_nan
from mlkit.core.lazy import lazy
from mlkit.core.search.groups import compute_row_hashes
from mlkit.core.search.neighbors import Neighborhood, NeighborList, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.modeling.search import NeighborSearch
from mlkit.supervised.prediction import NeighborEvidence

MAX_POOL_ROWS = 20_000
"""Maximum number of rows in the donor pool. Set by hand."""
DONOR_DECAY = 2.5
"""The farthest donor has exp(-DONOR_DECAY) times the weight of the nearest. Tuned on the development datasets."""
ROWS_PER_BIN = 25
MAX_BINS = 40
PRIOR_ROWS = 3
"""Pseudo-count that shrinks a bin's mean label towards the global mean. All three constants are set by hand."""
MIN_USUAL_MISSING_COUNT = 30
MIN_USUAL_MISSING_FRACTION = 0.05
"""Missing values are usual in a feature if the training rows reach this count or this fraction of them. Set by hand."""
USUAL_MISSING_QUANTILE = 0.99
"""Training quantile of the missing count per row, above which all missing values are unusual. Set by hand."""


def _mask_missing(rows: Dataset) -> Mask:
    return np.asarray(np.isnan(rows.points[:, rows.schema.starts]))


class DonorPool:
    """Training rows under a given distance, used as donors for the missing values of queries."""

    def __init__(self, search: NeighborSearch) -> None:
        self._full_search = search

    @lazy
    def _usual_missingness(self) -> tuple[Mask, float]:
        """Mask of shape (features,) where missing values are usual, and the maximum usual missing count per row."""
        is_missing = _mask_missing(self._full_search.rows)
        is_usual = is_missing.sum(axis=0) >= min(MIN_USUAL_MISSING_COUNT, MIN_USUAL_MISSING_FRACTION * len(is_missing))
        return is_usual, float(
            np.quantile(is_missing[:, is_usual].sum(axis=1), USUAL_MISSING_QUANTILE, method="higher")
        )

    def mask_unusual_missing(self, queries: Dataset) -> Mask:
        """Return a mask of shape (rows, features) of the missing values that are atypical of the training rows."""
        is_missing = _mask_missing(queries)
        if not is_missing.any():
            return is_missing
        is_usual, max_missing = self._usual_missingness
        has_too_many = (is_missing & is_usual).sum(axis=1, keepdims=True) > max_missing
        return np.asarray(is_missing & (~is_usual | has_too_many))

    @lazy
    def _search(self) -> NeighborSearch:
        # Shuffle by hash, so that the first of many tied rows are an unbiased sample in any file order.
        rows = self._full_search.rows
        hashes = compute_row_hashes(
            np.column_stack([rows.y_true, np.asarray(compute_row_hashes(rows.points) >> np.uint64(12), float)])
        )
        return replace(self._full_search, rows=rows.take(np.argsort(hashes, kind="stable")[:MAX_POOL_ROWS]))

    @property
    def rows(self) -> Dataset:
        """The pool that the indices from `find_nearest` refer to."""
        return self._search.rows

    def _assign_bins(self, rows: Dataset, feature_index: int) -> Ints:
        """Return the 1-based level or quantile bin of each row, with 0 for a missing value or an unseen level."""
        values = rows.get_feature_values(feature_index)[:, 0]
        feature = self.rows.features[feature_index]
        if feature.is_nominal:
            return np.where(values < len(feature.categories), values + 1, 0).astype(np.intp)
        return np.where(np.isnan(values), 0, np.searchsorted(self._edges[feature_index], values) + 1)

    @lazy
    def _edges(self) -> dict[int, Floats]:
        """Inner edges of the quantile bins of each single-column feature, by feature index."""
        bin_count = int(np.clip(len(self.rows) // ROWS_PER_BIN, 2, MAX_BINS))
        sorted_values = {
            index: np.sort(drop_nan(self.rows.get_feature_values(index)[:, 0]))
            for index, feature in enumerate(self.rows.features)
            if not feature.is_multi_column
        }
        return {
            index: values[len(values) * np.arange(1, bin_count) // bin_count] if len(values) else values
            for index, values in sorted_values.items()
        }

    @lazy
    def _effects(self) -> dict[int, Floats]:
        """Shrunk difference between each bin's mean label and the global mean, by feature index."""
        labels = self.rows.y_true - self.rows.y_true.mean()
        effects: dict[int, Floats] = {}
        for feature_index in self._edges:
            bins = self._assign_bins(self.rows, feature_index)
            bin_count = max(len(self.rows.features[feature_index].categories), MAX_BINS) + 1
            effects[feature_index] = np.bincount(bins, labels, bin_count) / (
                np.bincount(bins, minlength=bin_count) + PRIOR_ROWS
            )
        return effects

    def estimate_offsets(self, queries: Dataset, is_missing: Mask, query_indices: Ints, donors: Dataset) -> Floats:
        """Return each donor's expected label minus its query's, summed over the features that the query has."""
        total = np.zeros(len(query_indices))
        for feature_index, effects in self._effects.items():
            difference = (
                effects[self._assign_bins(donors, feature_index)]
                - effects[self._assign_bins(queries, feature_index)][query_indices]
            )
            total += difference * ~is_missing[query_indices, feature_index]
        return total

    def find_nearest(
        self, queries: Dataset, donor_count: int, evidence: NeighborEvidence | None = None
    ) -> tuple[Ints, Floats]:
        """Return donor indices and distances, of shape (rows, `donor_count`), or all donors if there are fewer.

        A query with no observed feature gets the first donors of the pool.
        """
        donor_count = min(donor_count, len(self.rows))
        donors = np.tile(np.arange(donor_count), (len(queries), 1))
        distances = np.zeros(donors.shape)

        def compute_votes(listing: NeighborList, query_indices: Ints) -> Floats:
            return np.full(len(query_indices), 1 / donor_count)

        def visit(neighbors: Neighbors) -> None:
            listing = neighbors.list_neighbors(donor_count)
            donors[listing.row, listing.rank] = listing.neighbor
            distances[listing.row, listing.rank] = neighbors.pairs.distance[listing.pair]
            if evidence:
                evidence.record_neighbors(neighbors, self.rows, compute_votes)

        self._search.prepare_queries(queries).search(Neighborhood(donor_count, breaks_ties_by_order=True), visit)
        return donors, distances


def compute_donor_weights(distances: Floats, counts: Ints) -> Floats:
    """Return normalised weights of shape (rows, donors) that decay with distance, for the first `counts` donors."""
    nearest = distances[:, :1]
    farthest = np.take_along_axis(distances, counts[:, None] - 1, axis=1)
    weights = np.exp(-DONOR_DECAY * np.minimum(divide(distances - nearest, farthest - nearest, 0), 1))
    weights *= np.arange(distances.shape[1]) < counts[:, None]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def adjust_by_regression(values: Floats, offsets: Floats, weights: Floats, query_indices: Ints) -> Floats:
    """Adjust each donor's value to zero offset, by a weighted linear regression over the donors of its query."""
    centred = offsets - np.bincount(query_indices, weights * offsets)[query_indices]
    slopes = divide(
        np.bincount(query_indices, weights * centred * values), np.bincount(query_indices, weights * centred**2), 0
    )
    # Shrink the slope when there are few effective donors.
    slopes = np.clip(slopes, 0, 1) * np.maximum(1 - 2 * np.bincount(query_indices, weights**2), 0)
    return np.asarray(values - slopes[query_indices] * offsets)


def compute_semi_deviations(differences: Floats, weights: Floats, query_indices: Ints) -> Floats:
    """Return the predictive semi-deviations below and above a weighted mean, of shape (rows, 2).

    `query_indices` gives the row of each of `differences` from that mean. The `weights` of a row sum to 1.
    """
    concentration = np.bincount(query_indices, weights**2)
    sides = (np.minimum(differences, 0), np.maximum(differences, 0))
    variances = np.column_stack([2 * np.bincount(query_indices, weights * side**2) for side in sides])
    return np.sqrt(variances * divide(1 + concentration, 1 - concentration, 0)[:, None])
