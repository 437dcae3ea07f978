"""A k-d tree that also splits on high-cardinality categorical columns, which are too wide to one-hot encode."""

from collections.abc import Callable

import numpy as np

from mlkit.core.arrays import Floats, Ints
from mlkit.core.search.candidates.embedding import DifferenceEmbedding
from mlkit.core.search.candidates.tree import KDTree

LEVEL_SPACING = 16
"""Spacing of level codes, in typical differences, so that a split rarely mixes two levels. Set by hand."""
MISMATCH_SPLIT_WEIGHT = 1.5
"""Weight of a mismatch relative to the mean deviation of a numeric column, when choosing a split.

Fastest of 0.7, 1.5 and 3 on the flights data.
"""


class CategoryTree(KDTree):
    """A k-d tree whose last coordinates are the widely spaced level codes of the embedding's coded columns.

    A categorical split divides its median level along a numeric axis, so that the level's rows on each side stay close
    together.
    """

    embedding: DifferenceEmbedding

    def __init__(self, embedding: DifferenceEmbedding, k: int) -> None:
        self.columns = embedding.coded_columns
        self.profiles = [embedding.space.categorical_distributions[column] for column in embedding.coded_columns]
        self.mismatch_distances = embedding.factors[self.columns]
        self.power = embedding.space.metric.power
        self.spacing = 2.0 ** np.ceil(np.log2(LEVEL_SPACING * max(1, self.mismatch_distances.max())))
        self.has_missing = embedding.space.has_missing[self.columns]
        modes = np.array([[profile.frequencies.argmax() for profile in self.profiles]], float)
        self.min_mismatches = np.where(
            self.has_missing, self._compute_missing_distances(modes)[0], self.mismatch_distances
        )
        super().__init__(embedding, k)

    def _compute_missing_distances(self, codes: Floats) -> Floats:
        """Return the difference between `codes` and a stored missing value, as (queries, coded columns)."""
        typical = [
            profile.compute_expected_difference(codes[:, index], self.power)
            for index, profile in enumerate(self.profiles)
        ]
        return np.asarray(np.column_stack(typical) * self.mismatch_distances)

    def encode_levels(self, rows: Floats) -> Floats:
        """Return the spaced level codes, as (rows, coded columns). A missing value sorts below all levels."""
        return np.asarray(np.nan_to_num(rows.take(self.columns, axis=1), nan=-1) * self.spacing)

    def _partition(self, coords: Floats) -> None:
        super()._partition(coords)
        self._codes = [(column / self.spacing).astype(np.int32)[self.members] for column in coords[:, self.width :].T]

    def choose_split_axes(self, sample: Floats) -> Ints:
        """Return the (2, nodes) axes, with a categorical axis where it separates rows better than any numeric one."""
        codes = sample[:, :, self.width :]
        deviations = self.compute_deviations(sample)
        medians = np.partition(codes, len(codes) // 2, axis=0)[len(codes) // 2]
        gains = (codes != medians).mean(axis=0) * self.min_mismatches * MISMATCH_SPLIT_WEIGHT
        category = np.where(gains.max(axis=1) > deviations.max(axis=1), self.width + gains.argmax(axis=1), -1)
        return np.array([deviations.argmax(axis=1), category])

    def get_split_values(self, coords: Floats, starts: Ints, axes: Ints) -> Floats:
        """Return each row's numeric value, plus its spaced code in a categorical split, in the shape of `starts`."""
        return np.asarray(coords.take(starts + axes[0]) + coords.take(starts + axes[1]) * (axes[1] >= 0))

    def compute_margins(self, offsets: Floats, axes: Ints) -> Floats:
        """Return the minimum distance across each split, as (queries,), capped at one mismatch if categorical."""
        rounding = 1e-15 * self.spacing * max(len(profile.frequencies) for profile in self.profiles)
        caps = np.append(np.pad(self.min_mismatches, (self.width, 0)), np.inf)
        return np.asarray(np.minimum(np.abs(offsets) * (1 - 1e-15) - rounding, caps.take(axes[1])))

    def make_mismatch_scorer(self, coords: Floats) -> Callable[[Ints, Ints], Floats]:
        """Return a function of query indices and positions in `members` that gives their squared mismatches.

        If the query indices have shape (queries, 1), the positions denote whole leaves.
        """
        codes = coords[:, self.width :] / self.spacing
        query_codes = codes.T.astype(np.int32)
        squares = (self.mismatch_distances**2 * (1 - self.tolerance)).astype(np.float32)
        missing_squares = (self._compute_missing_distances(codes).T ** 2 * (1 - self.tolerance)).astype(np.float32)

        def score_mismatches(query: Ints, positions: Ints) -> Floats:
            by_leaf = query.ndim == 2
            total = np.zeros((len(positions), self.leaf_size) if by_leaf else len(positions), np.float32)
            for index, leaf_codes in enumerate(self._codes):
                stored = leaf_codes.take(positions, axis=0 if by_leaf else None)
                differs = stored != query_codes[index].take(query)
                if self.has_missing[index]:
                    total += (stored < 0) * missing_squares[index].take(query)
                    differs &= stored >= 0
                total += differs * squares[index]
            return total

        return score_mismatches
