"""A filter for high-cardinality categorical columns beside low-cardinality ones, where thousands of rows tie.

A stratum holds the rows that are equal except for their rare levels in the high-cardinality columns. Those that share
no rare level with a query are equidistant from it, so they are proposed as one tie list.
"""

import numpy as np

from mlkit.core.arrays import (
    TOLERANCE,
    Floats,
    Ints,
    Mask,
    concatenate_fields,
    count_codes,
    expand_ranges,
    subsample_evenly,
)
from mlkit.core.distance.space import MetricSpace
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.search.candidates.base import BatchSearch, CandidateFilter, PairIndices, check_budget, deduplicate_pairs
from mlkit.core.search.groups import group_rows

MIN_LEVEL_COUNT = 300
"""Columns with fewer levels are fast enough without pooling. Set by hand."""
MIN_TIE_COUNT = 100
"""Strata with fewer rows are fast enough without pooling. Set by hand."""
MAX_RARE_LEVEL_ROWS = 100
"""Maximum number of distinct rows that have a rare level. Set by hand."""
MAX_STRATA = 2000
"""Maximum number of strata, since each distinct query is compared with all of them. Set by hand."""


class RareLevels:
    """The rare levels of the high-cardinality categorical columns of the distinct `points`."""

    def __init__(self, space: MetricSpace, points: Floats) -> None:
        self.profiles = {
            column: profile
            for column, profile in space.categorical_distributions.items()
            if column not in space.axes.set_distances and len(profile.frequencies) >= MIN_LEVEL_COUNT
        }
        self.row_counts: dict[int, Ints] = {}
        """Per column and profile slot, the row count if the level is rare, and -1 otherwise."""
        for column, profile in self.profiles.items():
            counts = count_codes(points[:, column], len(profile.frequencies) + 1)
            self.row_counts[column] = np.append(np.where(counts <= MAX_RARE_LEVEL_ROWS, counts, -1), -1)

    def is_rare(self, rows: Floats, column: int) -> Mask:
        """Return the mask of the `rows` that have a rare or unseen level in `column`."""
        return np.asarray(self.row_counts[column][self.profiles[column].to_indices(rows[:, column])] >= 0)

    def replace_rare(self, rows: Floats, levels: dict[int, int]) -> Floats:
        """Return a copy of `rows` with every rare level of a column replaced by `levels[column]`."""
        rows = rows.copy()
        for column, level in levels.items():
            rows[self.is_rare(rows, column), column] = level
        return rows

    def build_strata(self, points: Floats) -> tuple[SparseSets, Floats]:
        """Return the rows of each stratum, and a representative row whose rare levels match no query."""
        collapsed = self.replace_rare(points, dict.fromkeys(self.profiles, -1))
        strata = group_rows(collapsed)
        return SparseSets.from_pairs(strata.group_ids, np.arange(len(points)), len(strata)), strata.take_distinct(
            collapsed
        )


def find_tied_strata(space: MetricSpace, points: Floats) -> SparseSets | None:
    """Return the strata of the distinct `points` if ties outnumber rare-level matches, or else None."""
    rare = RareLevels(space, points)
    # A sample rules out most tables quickly.
    if not rare.profiles or len(rare.build_strata(subsample_evenly(points, 2 * MAX_STRATA))[1]) > MAX_STRATA:
        return None
    lists, _ = rare.build_strata(points)
    ties = (lists.sizes**2).sum() / len(points)
    matches = sum((counts.clip(0) ** 2).sum() for counts in rare.row_counts.values()) / len(points)
    return lists if len(lists.sizes) <= MAX_STRATA and ties >= max(MIN_TIE_COUNT, matches) else None


class LevelFilter(CandidateFilter):
    """A filter that proposes the rows that share a rare level with a query, and the strata within its radius.

    If ties are broken by row order, a stratum is proposed as its first `max_stratum_rows` rows; otherwise as a tie
    list.
    """

    block_size = 4096
    """Maximum number of queries per block. Set by hand."""

    def __init__(self, space: MetricSpace, points: Floats, max_stratum_rows: int | None) -> None:
        self.space = space
        self.row_count = len(points)
        self.max_stratum_rows = max_stratum_rows
        self.rare = RareLevels(space, points)
        self.strata, self.stratum_points = self.rare.build_strata(points)
        self.rows_by_level = {}
        self._most_frequent_rare = {}
        for column, profile in self.rare.profiles.items():
            rare_rows = np.flatnonzero(self.rare.is_rare(points, column))
            self.rows_by_level[column] = SparseSets.from_pairs(
                profile.to_indices(points[rare_rows, column]), rare_rows, len(profile.frequencies) + 2
            )
            self._most_frequent_rare[column] = int(
                np.where(self.rare.row_counts[column][:-1] >= 0, np.append(profile.frequencies, 0), -1).argmax()
            )

    def compute_representatives(self, queries: Floats) -> Floats:
        """Replace rare levels by the one nearest to a stored missing value, so that no distance is overestimated."""
        return self.rare.replace_rare(queries, self._most_frequent_rare)

    def order_queries(self, queries: Floats, selected: Ints) -> Ints:
        """Return the query indices `selected` sorted by stratum, so that a block has few distinct representatives."""
        return selected[
            np.argsort(group_rows(self.compute_representatives(queries[selected])).group_ids, kind="stable")
        ]

    def start_search(self, queries: Floats) -> BatchSearch:
        return _LevelSearch(self, queries)


class _LevelSearch(BatchSearch):
    """A search whose scores are distances. Queries that differ only in rare levels share a row of `scores`."""

    def __init__(self, index: LevelFilter, queries: Floats) -> None:
        self.index = index
        representatives = index.compute_representatives(queries)
        groups = group_rows(representatives)
        self.representative_ids = groups.group_ids
        stratum_count = len(index.stratum_points)
        check_budget(len(groups) * stratum_count, len(queries))
        representative, stratum = np.divmod(np.arange(len(groups) * stratum_count), stratum_count)
        scores = index.space.compute_distances(
            groups.take_distinct(representatives), representative, index.stratum_points, stratum
        )
        scores = scores.reshape(-1, stratum_count)
        self.order = np.argsort(scores)
        self.scores = np.take_along_axis(scores, self.order, axis=1)
        slots = {column: profile.to_indices(queries[:, column]) for column, profile in index.rare.profiles.items()}
        check_budget(sum(rows.sizes[slots[column]].sum() for column, rows in index.rows_by_level.items()), len(queries))
        matches = [rows.gather_members(slots[column]) for column, rows in index.rows_by_level.items()]
        self.matches = deduplicate_pairs(*concatenate_fields(matches))

    def compute_limits(self, distances: Floats) -> Floats:
        return distances

    def find_within(self, limits: Floats) -> PairIndices:
        index = self.index
        lists = index.strata
        stratum_counts = np.count_nonzero(self.scores[self.representative_ids] <= limits[:, None], axis=1)
        check_budget(stratum_counts.sum(), len(limits))
        query, position = expand_ranges(self.representative_ids * self.order.shape[1], stratum_counts)
        stratum = self.order.take(position)
        row: Ints = index.row_count + stratum
        if index.max_stratum_rows is not None:
            owner, indices = expand_ranges(
                lists.starts[stratum], np.minimum(lists.sizes[stratum], index.max_stratum_rows)
            )
            query, row = query[owner], lists.members[indices]
        is_active = limits[self.matches[0]] > -np.inf
        return deduplicate_pairs(
            np.append(query, self.matches[0][is_active]), np.append(row, self.matches[1][is_active])
        )

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        """Return limits that include enough strata for `k` rows, or no stratum if `k` rows match a rare level."""
        sizes = np.cumsum(self.index.strata.sizes[self.order], axis=1)
        last = np.minimum(np.count_nonzero(sizes < k, axis=1), sizes.shape[1] - 1)
        with_strata = self.scores[self.representative_ids, last[self.representative_ids]] * (1 + 4 * TOLERANCE)
        without_strata = np.nextafter(self.scores[self.representative_ids, 0], -np.inf)
        has_enough = np.bincount(self.matches[0], minlength=len(self.representative_ids)) >= k
        limits = np.where(has_enough, without_strata, with_strata)
        return limits, self.find_within(limits)
