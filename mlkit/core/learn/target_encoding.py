"""Target encoding (Micci-Barreca, 2001): a category with too many levels for one-hot becomes its rows' mean label."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, divide

# Heuristic values.
FOLDS = 10
MAX_TARGETS = 8
"""With more classes, the labels are projected onto this many random directions."""
SMOOTHING_RANGE = (0.5, 50)
"""The minimum and maximum pseudo-count of rows at the overall mean that is added to each level."""


def encode_label_vectors(labels: AnyArray, seed: int) -> Floats:
    """Return centred (rows, targets) vectors, from (rows,) class codes or (rows, targets) numeric `labels`."""
    if labels.ndim == 1:
        n_classes = labels.max() + 1
        if n_classes > MAX_TARGETS:
            directions = np.random.default_rng(seed).standard_normal((n_classes, MAX_TARGETS))
        elif n_classes == 2:
            directions = np.eye(2)[:, 1:]
        else:
            directions = np.eye(n_classes)
        labels = directions[labels]
    return np.asarray(labels - labels.mean(axis=0))


def sum_by_level(codes: Ints, targets: Floats, n_levels: int) -> tuple[Ints, Floats]:
    """Return (levels, 1) counts, and (levels, targets) sums."""
    sums: AnyArray = np.column_stack([np.bincount(codes, column, n_levels) for column in targets.T])
    return np.bincount(codes, minlength=n_levels)[:, None], sums


def compute_association(codes: Ints, targets: Floats) -> float:
    """Return the z-score of an F-test of whether the means of centred (rows, targets) differ by level."""
    counts, sums = sum_by_level(codes, targets, codes.max() + 1)
    degrees_of_freedom = max(int(np.count_nonzero(counts)) - 1, 1)
    ratio = divide(sums**2, counts, 0).sum() / (targets.var(axis=0).sum() + 1e-12) / degrees_of_freedom
    # The cube root of the ratio is nearly Gaussian, with this variance (Wilson and Hilferty, 1931).
    variance = 2 / (9 * degrees_of_freedom)
    return float((np.cbrt(ratio) - 1 + variance) / np.sqrt(variance))


def _estimate_smoothing(counts: Ints, sums: Floats, variance: float) -> float:
    """Return the pseudo-count to add to each level: the within-level variance over the between-level variance."""
    n_levels = np.count_nonzero(counts)
    between_variance = (divide(sums**2, counts, 0).sum() - n_levels * variance) / counts.sum()
    between_variance /= max(1 - n_levels / counts.sum(), 1e-3)
    return float(np.clip((variance - between_variance) / max(between_variance, 1e-9), *SMOOTHING_RANGE))


class TargetEncoding(NamedTuple):
    """The fitted encoding of one column."""

    column: int
    table: Floats
    """(levels + 1, targets + 1): shrunk means and the log count. The last row is for missing and unseen levels."""

    @classmethod
    def fit(cls, points: Floats, column: int, targets: Floats, fold: Ints) -> tuple["TargetEncoding", Floats]:
        """Fit the encoding, and return it with the (rows, targets + 1) encoded training rows.

        Those are cross-fitted: each is computed from the other folds, so that no row's label leaks into its value.
        """
        n_levels = int(np.nanmax(points[:, column])) + 1
        codes = np.nan_to_num(points[:, column], nan=n_levels).astype(np.intp)
        counts, sums = sum_by_level(codes, targets, n_levels + 1)
        smoothing = _estimate_smoothing(counts, sums, targets.var(axis=0).sum())

        def build_table(counts: Ints, sums: Floats) -> Floats:
            values = np.hstack([sums / (counts + smoothing), np.log1p(counts)])
            values[-1] = 0
            return values

        out_of_fold = np.empty((len(codes), targets.shape[1] + 1), np.float32)
        for fold_index in np.unique(fold):
            rows = np.flatnonzero(fold == fold_index)
            fold_counts, fold_sums = sum_by_level(codes[rows], targets[rows], n_levels + 1)
            out_of_fold[rows] = build_table(counts - fold_counts, sums - fold_sums)[codes[rows]]
        return cls(column, build_table(counts, sums).astype(np.float32)), out_of_fold

    def transform(self, points: Floats) -> Floats:
        """Return the (rows, targets + 1) values of this column of a (rows, columns) matrix."""
        codes = np.nan_to_num(points[:, self.column], nan=len(self.table)).astype(np.intp)
        return self.table.take(codes, axis=0, mode="clip")
