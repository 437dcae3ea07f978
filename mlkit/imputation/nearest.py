"""k-NN imputation, with one search shared by all missing values of a row where possible."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask
from mlkit.core.lazy import lazy
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.core.votes import NeighborLabels
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.numeric import LongitudeFeature
from mlkit.imputation.fills import FillBuffer, Filler, select_donor_rows
from mlkit.imputation.options import Impute
from mlkit.modeling.search import NeighborSearch, log_search, resolve_neighborhood

MIN_SHARED_SEARCH_FRACTION = 0.6
"""Minimum observed fraction of a column among the donors for it to use the shared search. Set by hand.

At this fraction, a slightly longer neighbour list nearly always contains k donors with a value.
"""
OVERFETCH_FACTOR = 2
"""Multiple of k that the shared search retrieves. Set by hand."""
OVERFETCH_ROWS = 4
"""Number of rows that the shared search retrieves in addition to that multiple. Set by hand."""


class _DonorSubset:
    """Subset of the training rows, with its search index and cached column values."""

    def __init__(self, search: NeighborSearch, row_indices: Ints, by_distance: bool) -> None:
        self.rows = search.rows
        self.row_indices = row_indices
        self.by_distance = by_distance
        self.index = (
            search.index if len(row_indices) == len(self.rows) else NeighborIndex(search.index.space, row_indices)
        )
        self.groups = self.index.get_groups(Neighborhood(breaks_ties_by_order=search.params.ties == "first"))
        self.row_numbers = self.rows.row_numbers[row_indices]
        self.get_values = cache(self._extract_values)
        self.get_voters = cache(self._build_voters)
        self.get_directions = cache(self._build_directions)

    def _extract_values(self, column: int) -> Floats:
        return np.asarray(self.rows.points[self.row_indices, column])

    def _build_voters(self, column: int) -> tuple[NeighborLabels, Ints | None, Mask]:
        """Return the voters of `column`, its tie-break order if categorical, and a mask of the groups with a value."""
        values = self._extract_values(column)
        feature = self.rows.features[self.rows.schema.feature_indices[column]]
        has_value = ~np.isnan(values[self.groups.first_rows])
        if not isinstance(feature, CategoricalFeature):
            return NeighborLabels(self.groups, np.nan_to_num(values)), None, has_value
        return (
            NeighborLabels(self.groups, np.nan_to_num(values).astype(np.intp)),
            feature.compute_tie_ranks(values),
            has_value,
        )

    def _build_directions(self, column: int, period: float) -> tuple[NeighborLabels, NeighborLabels]:
        """Return the sines and cosines of a periodic `column`."""
        angles = np.nan_to_num(self._extract_values(column)) * (2 * np.pi / period)
        return NeighborLabels(self.groups, np.sin(angles)), NeighborLabels(self.groups, np.cos(angles))

    def _compute_circular_mean(self, column: int, period: float, neighbors: Neighbors, weights: Floats) -> Floats:
        """Return circular means in [-period / 2, period / 2], so that 179° and -179° do not average to 0."""
        sines, cosines = self.get_directions(column, period)
        return np.asarray(
            np.arctan2(sines.compute_means(neighbors, weights), cosines.compute_means(neighbors, weights))
            * period
            / (2 * np.pi)
        )

    def fill_column(self, fills: FillBuffer, column: int, recipients: Ints, neighbors: Neighbors) -> None:
        """Fill `column` of `recipients[neighbors.rows]` with the neighbours' mean, vote, or a sampled value."""
        weights = neighbors.pairs.compute_weights(self.by_distance)
        if fills.uniforms is not None:
            fills.draw_from_neighbors(column, recipients, neighbors, weights, self.get_values(column), self.row_numbers)
            return
        voters, preference, _ = self.get_voters(column)
        values = (
            voters.compute_means(neighbors, weights)
            if preference is None
            else voters.compute_modes(neighbors, weights, preference)
        )
        feature = fills.get_feature(column)
        if isinstance(feature, LongitudeFeature):
            min_degrees = 0 if voters.labels.max() > 180 else -180  # keep the column's longitude convention
            degrees = self._compute_circular_mean(column, 360, neighbors, weights)
            values = ((degrees - min_degrees) % 360 + min_degrees).round(10)
        elif feature.period:
            values = feature.wrap_to_period(self._compute_circular_mean(column, feature.period, neighbors, weights))
        fills.record_values(column, recipients, values, neighbors, self.row_numbers)


@dataclass(frozen=True, eq=False)
class NearestFiller(Filler):
    """Filler that imputes each missing value from the k nearest rows in which that column is observed."""

    params: Impute
    search: NeighborSearch

    @lazy
    def _donors(self) -> _DonorSubset:
        return self._select_donors(select_donor_rows(self.search.rows, self.params))

    @lazy
    def _has_value(self) -> Mask:
        return ~np.isnan(self.search.rows.take(self._donors.row_indices).points)

    @lazy
    def _observed_fractions(self) -> Floats:
        return np.asarray(self._has_value.mean(axis=0))

    def _select_donors(self, row_indices: Ints) -> _DonorSubset:
        return _DonorSubset(self.search, row_indices, self.params.weights == "distance")

    def fill(self, fills: FillBuffer) -> None:
        search = self.search.extend_vocabulary(fills.queries)
        if search is not self.search:
            replace(self, search=search).fill(fills)
            return
        all_donors = self._donors.row_indices
        neighborhood = resolve_neighborhood(self.params, len(all_donors))
        queries = search.prepare_queries(fills.queries).points
        log_search(self.params, search.rows, neighborhood)
        by_radius = not neighborhood.k
        shared_columns = [
            column
            for column in fills.columns
            if by_radius or self._observed_fractions[column] >= MIN_SHARED_SEARCH_FRACTION
        ]
        if shared_columns:
            self._fill_from_shared_search(fills, queries, shared_columns, neighborhood)
        if by_radius:
            return
        # Search again for each remaining missing value, among only the donors that have its column.
        has_observed = np.asarray(~fills.is_missing.all(axis=1))
        for column in fills.columns:
            recipients = fills.find_unfilled(column)
            recipients = recipients[has_observed[recipients]]
            if len(recipients) and self._observed_fractions[column]:
                donors = self._select_donors(all_donors[self._has_value[:, column]])
                column_neighborhood = replace(neighborhood, k=min(neighborhood.k, len(donors.row_indices)))
                donors.index.search(
                    queries[recipients], column_neighborhood, partial(donors.fill_column, fills, column, recipients)
                )

    def _fill_from_shared_search(
        self, fills: FillBuffer, queries: Floats, columns: list[int], neighborhood: Neighborhood
    ) -> None:
        """Fill `columns` from one search, for the rows whose neighbour list has enough donors with a value."""
        donors = self._donors
        is_missing = fills.is_missing[:, columns]
        recipients = np.flatnonzero(is_missing.any(axis=1))
        extended = neighborhood
        if neighborhood.k and (self._observed_fractions[columns] < 1).any():
            k = OVERFETCH_FACTOR * neighborhood.k + OVERFETCH_ROWS
            extended = replace(neighborhood, k=min(k, len(donors.row_indices)))

        def visit(neighbors: Neighbors) -> None:
            block_missing = is_missing[recipients[neighbors.rows]]
            for position in np.flatnonzero(block_missing.any(axis=0)):
                column = columns[position]
                _, _, has_value = donors.get_voters(column)
                subset = neighbors.select(block_missing[:, position])
                subset = replace(subset, pairs=subset.pairs.select(has_value[subset.pairs.group]))
                if neighborhood.k:
                    has_enough = np.isfinite(subset.pairs.compute_kth_distance(neighborhood.k))[subset.query]
                    subset = subset if has_enough.all() else subset.select(has_enough)
                donors.fill_column(fills, column, recipients, subset.truncate(neighborhood))

        donors.index.search(queries[recipients], extended, visit)
