"""Aggregation of neighbours' labels into class probabilities, means and medians. Tied neighbours share their weight."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import (
    TOLERANCE,
    AnyArray,
    Floats,
    Ints,
    Mask,
    Numbers,
    argsort_within_groups,
    compute_offsets,
    divide,
    enumerate_within_groups,
    expand_ranges,
    iter_budgeted_slices,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.lazy import lazy
from mlkit.core.search.groups import RowGroups
from mlkit.core.search.neighbors import Neighbors

ENTRY_BUDGET = 1 << 20
"""Approximate number of neighbour labels materialised at a time, to bound memory. Heuristic."""


class NeighborLabels:
    """The stored rows' labels, with equal labels of identical rows counted together.

    In its methods, `weights` has one entry per pair in `neighbors`, and results have one per `neighbors.rows`.
    """

    def __init__(self, groups: RowGroups, labels: AnyArray) -> None:
        self.groups = groups
        self.labels = labels

    @lazy
    def _label_histograms(self) -> tuple[AnyArray, Ints, Ints, Ints]:
        """The distinct labels of each group and their counts, and each group's start and length among them."""
        group, row = self.groups.list_memberships()
        labels, codes = np.unique(self.labels, return_inverse=True)
        keys, counts = np.unique(pack_pairs(group, codes[row]), return_counts=True)
        group, code = unpack_pairs(keys)
        lengths = np.bincount(group)
        return labels[code], counts, compute_offsets(lengths), lengths

    def _iter_neighbor_labels(self, neighbors: Neighbors) -> Iterator[tuple[Ints | slice, AnyArray, Ints | int]]:
        """Yield, per chunk of whole queries, each neighbour label's pair index, value and row count."""
        pairs = neighbors.pairs
        if self.groups.has_only_singletons:
            yield slice(None), self.labels[pairs.group], 1
            return
        labels, counts, starts, lengths = self._label_histograms
        offsets = np.append(0, np.cumsum(pairs.lengths))
        for queries in iter_budgeted_slices(pairs.sum_by_query(lengths[pairs.group]).astype(np.intp), ENTRY_BUDGET):
            group = pairs.group[offsets[queries.start] : offsets[queries.stop]]
            pair, entry = expand_ranges(starts[group], lengths[group])
            yield pair + offsets[queries.start], labels[entry], counts[entry]

    def sum_class_votes(self, neighbors: Neighbors, weights: Floats, class_count: int) -> Floats:
        """Return the (rows, classes) sums of the neighbours' weights."""
        pairs = neighbors.pairs
        totals = np.zeros(pairs.query_count * class_count)
        for pair, label, count in self._iter_neighbor_labels(neighbors):
            totals += np.bincount(pairs.query[pair] * class_count + label, weights[pair] * count, len(totals))
        by_row = totals.reshape(-1, class_count).take(neighbors.query, axis=0)
        if neighbors.self_pair_mask is not None:
            by_row[np.arange(len(by_row)), self.labels[neighbors.rows]] -= neighbors.compute_self_weights(weights)
        return by_row

    @lazy
    def _label_sums(self) -> tuple[Floats, Floats]:
        """Each group's sum of labels, and for each row the sum over the rest of its group."""
        if self.groups.has_only_singletons:
            return self.labels, self.labels[:0]
        group, row = self.groups.list_memberships()
        sums: AnyArray = np.bincount(group, self.labels[row])
        return sums, self.groups.sum_leave_one_out(self.labels)

    def compute_means(self, neighbors: Neighbors, weights: Floats) -> Floats:
        """Return the (rows,) weighted means of the neighbours' labels, with NaN for a row without neighbours."""
        pairs = neighbors.pairs
        sums, peer_sums = self._label_sums
        if neighbors.self_pair_mask is None:
            total = pairs.sum_by_query(weights * sums[pairs.group])[neighbors.query]
        else:
            total = pairs.sum_by_query(weights * ~neighbors.self_pair_mask * sums[pairs.group])[neighbors.query]
            total += neighbors.compute_self_weights(weights) * peer_sums[neighbors.rows]
        return divide(total, neighbors.sum_weights(weights))

    def compute_medians(self, neighbors: Neighbors, weights: Floats) -> Floats:
        """Return the (rows,) weighted medians. If the weight splits evenly, use the midpoint of the two values."""
        pairs = neighbors.pairs
        medians = np.full(len(neighbors.rows), np.nan)
        weights = weights / pairs.sum_by_query(weights * pairs.count)[pairs.query]
        self_weight = neighbors.compute_self_weights(weights)
        for pair, value, count in self._iter_neighbor_labels(neighbors):
            query = pairs.query[pair]
            if not len(query):
                continue
            order = argsort_within_groups(query, value)
            value = value[order]
            cumulative = np.append(0, np.cumsum((weights[pair] * count)[order]))
            lengths = np.bincount(query, minlength=pairs.query_count)
            active_queries = np.flatnonzero(lengths[neighbors.query])
            half = cumulative[compute_offsets(lengths)[neighbors.query[active_queries]]] + 0.5
            bounds = []
            for epsilon in (-TOLERANCE, TOLERANCE):
                bound = value[np.searchsorted(cumulative, half + epsilon) - 1]
                if neighbors.self_pair_mask is not None:
                    # The cumulative sum includes the query row's weight from its label onwards.
                    shifted_bound = value[np.searchsorted(cumulative, half + epsilon + self_weight[active_queries]) - 1]
                    bound = np.where(bound < self.labels[neighbors.rows[active_queries]], bound, shifted_bound)
                bounds.append(bound)
            medians[active_queries] = (bounds[0] + bounds[1]) / 2
        return medians

    def compute_modes(
        self, neighbors: Neighbors, weights: Floats, preference: Ints, class_weights: Floats | None = None
    ) -> Floats:
        """Return the (rows,) weighted modes, without a dense class matrix. A row without neighbours gets NaN.

        A row must not be among its own neighbours.
        """
        pairs = neighbors.pairs
        winners = np.full(pairs.query_count, np.nan)
        for pair, label, count in self._iter_neighbor_labels(neighbors):
            if not len(label):
                continue
            # A candidate is a query together with one label that its neighbours have.
            keys, candidate = np.unique(pack_pairs(pairs.query[pair], label), return_inverse=True)
            query, label = unpack_pairs(keys)
            votes: AnyArray = np.bincount(candidate, weights[pair] * count)
            if class_weights is not None:
                votes = votes * class_weights[label]
            voter_counts = (weights[pair] > 0) * pairs.tie_weight[pair] * count
            distances = np.bincount(candidate, voter_counts * pairs.distance[pair])
            proximity = -divide(distances, np.bincount(candidate, voter_counts), 0)
            max_votes = np.zeros(pairs.query_count)
            np.maximum.at(max_votes, query, votes)
            leading = np.flatnonzero(votes >= max_votes[query] * (1 - TOLERANCE))
            _record_winners(winners, query[leading], label[leading], proximity[leading], preference)
        return winners[neighbors.query]


def _record_winners(winners: Floats, query: Ints, label: Ints, proximity: Floats, preference: Ints) -> None:
    """Write each query's winner among its leading labels into `winners`. The entries must be sorted by query."""
    is_first = np.diff(query, prepend=-1) > 0
    active_queries = query[is_first]
    row = np.cumsum(is_first) - 1
    column = enumerate_within_groups(row)
    for chunk in iter_budgeted_slices(np.full(len(active_queries), column.max() + 1), ENTRY_BUDGET):
        entries = slice(*np.searchsorted(row, [chunk.start, chunk.stop]))
        # One row of leading labels per query, padded to the longest list.
        table = np.full((3, chunk.stop - chunk.start, column[entries].max() + 1), -np.inf)
        table[:, row[entries] - chunk.start, column[entries]] = [
            proximity[entries],
            preference[label[entries]],
            label[entries],
        ]
        proximities, preferences, labels = table
        best = _break_ties(labels >= 0, proximities, preferences)
        winners[active_queries[chunk]] = labels[np.arange(len(best)), best]


def _is_row_maximum(values: Floats) -> Mask:
    best = values.max(axis=1, keepdims=True)
    return np.asarray(values >= best - TOLERANCE * np.abs(best))


def _break_ties(leaders: Mask, proximity: Floats, preference: Numbers) -> Ints:
    """Return each row's winning column: among `leaders`, by highest `proximity` and then by highest `preference`."""
    nearest = _is_row_maximum(np.where(leaders, proximity, -np.inf))
    return np.asarray(np.where(nearest, preference, -np.inf).argmax(axis=1))


def compute_tie_break_ranks(frequencies: Ints, text_order: Ints) -> Ints:
    """Return (classes,) tie-breaking ranks. The more frequent class ranks higher, then the earlier in `rank_levels`."""
    return np.argsort(np.lexsort((-text_order, frequencies)))


class VoteResult(NamedTuple):
    """The outcome of a vote among classes."""

    probabilities: Floats
    """(rows, classes)."""
    winner: Ints
    is_tied: Mask
    total_weight: Floats
    """`winner`, `is_tied` and `total_weight` are (rows,)."""


def compute_plurality_vote(
    aggregator: NeighborLabels,
    neighbors: Neighbors,
    weights: Floats,
    class_weights: Floats,
    preference: Ints,
    excluded_class: int | None,
) -> VoteResult:
    """Return the outcome of a weighted vote for each of `neighbors.rows`.

    A tie goes to the class with the smaller mean neighbour distance. `excluded_class` gets a probability but cannot
    win.
    """
    class_count = len(preference)
    votes = aggregator.sum_class_votes(neighbors, weights, class_count)
    votes *= class_weights
    total = np.einsum("ij->i", votes)
    probabilities = divide(votes, total[:, None])
    if excluded_class is not None and class_count > 1:
        votes[:, excluded_class] = -1
    winner = votes.argmax(axis=1)
    leaders = votes >= votes[np.arange(len(votes)), winner][:, None] * (1 - TOLERANCE)
    is_tied = np.einsum("ij->i", leaders, dtype=np.intp) > 1
    if is_tied.any():
        tied = neighbors.select(is_tied)
        voter_weights = tied.pairs.tie_weight * (weights[neighbors.get_pair_mask(is_tied)] > 0)
        distances = aggregator.sum_class_votes(tied, voter_weights * tied.pairs.distance, class_count)
        proximity = -divide(distances, aggregator.sum_class_votes(tied, voter_weights, class_count), 0)
        winner[is_tied] = _break_ties(leaders[is_tied], proximity, preference)
    return VoteResult(probabilities, winner, is_tied, total)
