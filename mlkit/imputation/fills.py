"""Imputation state: the missing values of the query rows, with their fills and donors."""

from abc import ABC, abstractmethod

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, compute_offsets, enumerate_within_groups, expand_ranges
from mlkit.core.search.neighbors import Neighbors
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.formatting import format_numbers
from mlkit.data.text import StringArray, combine_chunks, join_runs, serialize_strings
from mlkit.errors import Advice, DataError
from mlkit.imputation.options import Impute

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
"""Constants of SplitMix64 (Steele et al., 2014), as are the shifts in `_hash_words`."""

MAX_LOGGED_DONORS = 25
"""Maximum number of donors logged per cell. Set by hand."""


def _hash_words(bits: Ints) -> Ints:
    """Return the SplitMix64 hash of each 64-bit word."""
    bits = bits + _INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _hash_strings(texts: StringArray) -> Ints:
    """Return a 64-bit hash of each string, or 0 for an empty one."""
    offsets, data = serialize_strings(combine_chunks(texts).fill_null(""))
    _, positions = expand_ranges(np.zeros(len(texts), np.intp), np.diff(offsets))
    cumulative = np.append(np.uint64(0), np.cumsum(_hash_words((positions << 8 | data).astype(np.uint64))))
    return np.diff(cumulative[offsets])


def generate_row_uniforms(rows: Dataset, training: Dataset, seed: int, distinguish_duplicates: bool) -> Floats:
    """Return a variate in [0, 1) per row, hashed from `seed`, its features and its identifier, but never its label.

    With `distinguish_duplicates`, the hash also includes the row's occurrence number among its duplicates.
    """
    hashes = _hash_words(np.full(len(rows), seed % 2**64, np.uint64))
    if rows.row_names is not None and rows.schema.identifier:
        hashes = hashes ^ _hash_strings(rows.row_names)
    # Treat an unseen level as missing, since its code depends on the other rows in the batch.
    for column in rows.recode_points(training.features).T:
        hashes = _hash_words(hashes ^ np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64))
    if distinguish_duplicates:
        _, groups = np.unique(hashes, return_inverse=True)
        order = np.argsort(groups, kind="stable")
        hashes[order] += enumerate_within_groups(groups[order]).astype(np.uint64)
    return np.asarray((_hash_words(hashes) >> np.uint64(11)) / 2.0**53)


def sample_neighbors(neighbors: Neighbors, weights: Floats, uniforms: Floats) -> tuple[Ints, Ints]:
    """Return those of `neighbors.rows` that have neighbours, and one indexed row for each, sampled by `weights`.

    `uniforms` has a variate in [0, 1) for every query row of the search.
    """
    pairs = neighbors.pairs
    has_neighbors = pairs.lengths[neighbors.query] > 0
    rows = neighbors.rows[has_neighbors]
    query = neighbors.query[has_neighbors]
    if not len(rows):
        return rows, rows
    masses = weights * pairs.count
    # The pairs of each query partition an interval of length 1.
    edges = np.append(0, np.cumsum(masses / pairs.sum_by_query(masses)[pairs.query]))
    first_pair = compute_offsets(pairs.lengths)[query]
    targets = edges[first_pair] + uniforms[rows]
    pair = np.minimum(np.searchsorted(edges, targets, "right") - 1, first_pair + pairs.lengths[query] - 1)
    # The offset within the pair's subinterval selects among its duplicate rows.
    relative_offsets = (targets - edges[pair]) / (edges[pair + 1] - edges[pair])
    groups, group = np.unique(pairs.group[pair], return_inverse=True)
    _, members = neighbors.stored_groups.list_members(groups)
    sizes = neighbors.stored_groups.counts[groups]
    member = np.minimum((relative_offsets * sizes[group]).astype(np.intp), sizes[group] - 1)
    return rows, members[compute_offsets(sizes)[group] + member]


class FillBuffer:
    """Matrix of shape (rows, columns) under imputation. In all methods, `column` indexes that matrix."""

    def __init__(self, queries: Dataset, is_missing: Mask, log_donors: bool, uniforms: Floats | None) -> None:
        self.queries = queries
        self.is_missing = is_missing
        """Mask of the cells to fill."""
        self.uniforms = uniforms
        """Under --draw, one variate per row, reused for all its columns so that they tend to share a donor."""
        self.columns: list[int] = np.flatnonzero(self.is_missing.any(axis=0)).tolist()
        self.values = np.array(queries.points, order="F")
        self._log_donors = log_donors
        self._donors: dict[int, list[tuple[Ints, Ints]]] = {column: [] for column in self.columns}

    def get_feature(self, column: int) -> Feature:
        """Return the feature that `column` belongs to."""
        return self.queries.features[int(self.queries.schema.feature_indices[column])]

    def find_unfilled(self, column: int) -> Ints:
        """Return the indices of the rows whose missing value in `column` is not yet filled."""
        return np.flatnonzero(self.is_missing[:, column] & np.isnan(self.values[:, column]))

    def record_values(self, column: int, rows: Ints, values: Floats, neighbors: Neighbors, donor_numbers: Ints) -> None:
        """Store `values` for `neighbors.rows`. `rows` maps the query indices of the search to table rows."""
        self.values[rows[neighbors.rows], column] = values
        if self._log_donors:
            listing = neighbors.list_neighbors(MAX_LOGGED_DONORS)
            self._donors[column].append((rows[listing.row], donor_numbers[listing.neighbor]))

    def draw_from_neighbors(
        self, column: int, rows: Ints, neighbors: Neighbors, weights: Floats, values: Floats, donor_numbers: Ints
    ) -> None:
        """Fill `neighbors.rows` from one sampled neighbour each. `values` and `donor_numbers` cover all donors."""
        assert self.uniforms is not None
        recipients, donors = sample_neighbors(neighbors, weights, self.uniforms[rows])
        self._copy_values(column, rows[recipients], values[donors], donor_numbers[donors])

    def draw_from_all(self, column: int, values: Floats, donor_numbers: Ints) -> None:
        """Fill each unfilled row of `column` from a donor sampled uniformly among those with an observed value."""
        assert self.uniforms is not None
        rows = self.find_unfilled(column)
        if len(observed := np.flatnonzero(~np.isnan(values))):
            donors = observed[(self.uniforms[rows] * len(observed)).astype(np.intp)]
            self._copy_values(column, rows, values[donors], donor_numbers[donors])

    def _copy_values(self, column: int, rows: Ints, values: Floats, donor_numbers: Ints) -> None:
        self.values[rows, column] = values
        if self._log_donors:
            self._donors[column].append((rows, donor_numbers))

    def format_donors(self, column: int, rows: Ints) -> StringArray:
        """Return a string for each of the filled `rows` with its donors' row numbers, nearest first."""
        recorded = self._donors[column]
        empty = rows[:0]
        recipients = np.concatenate([empty, *(part for part, _ in recorded)])
        donors = np.concatenate([empty, *(part for _, part in recorded)])
        is_requested = np.isin(recipients, rows)
        recipients = recipients[is_requested]
        donors = donors[is_requested]
        lengths = np.bincount(np.searchsorted(rows, recipients), minlength=len(rows))
        return join_runs(format_numbers(donors[np.argsort(recipients, kind="stable")]), lengths, " ")


class Filler(ABC):
    """Fitted imputation method."""

    @abstractmethod
    def fill(self, fills: FillBuffer) -> None:
        """Fill as many missing values as possible, in place. The caller fills the rest with the column mean or mode."""


def select_donor_rows(rows: Dataset, params: Impute) -> Ints:
    """Return the indices of the `rows` that --donors allows as donors."""
    if params.donors == "any":
        return np.arange(len(rows))
    complete = np.flatnonzero(~np.isnan(rows.points).any(axis=1))
    if not len(complete):
        advice = Advice("drop --donors complete", requires="--donors")
        raise DataError("--donors complete requires a complete row, but every row has a missing value", advice)
    return complete


def find_incomplete_features(rows: Dataset) -> list[int]:
    """Return the indices of the features with at least one missing value in `rows`."""
    return [index for index, start in enumerate(rows.schema.starts) if np.isnan(rows.points[:, start]).any()]
