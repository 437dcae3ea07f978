"""Exact matches: training rows equal to a query in every feature, whose labels can outweigh the kernel estimate."""

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints
from mlkit.core.search.groups import compute_row_hashes, group_rows

PSEUDO_COUNTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, np.inf)
"""Grid for the weight of the kernel estimate, in exact matches. Set by hand.

Selected on the validation rows; if none has an exact match, the first value is used.
"""


class ExactMatchIndex:
    """Lookup from feature values to the labels of the training rows with exactly those values.

    `labels` are class codes if `class_weights`, of shape (classes,), is given, and numeric values otherwise.
    """

    def __init__(self, points: Floats, labels: AnyArray, class_weights: Floats | None) -> None:
        self._points = points
        self._labels = labels
        self._class_weights = class_weights
        self._groups = group_rows(points)
        hashes = compute_row_hashes(points)[self._groups.first_rows]
        self._hash_order = np.argsort(hashes)
        self._hashes = hashes[self._hash_order]

    def _sum_labels(self, groups: Ints) -> Floats:
        """Return the label sums of `groups`, of shape (groups, 1), or their class counts, (groups, classes)."""
        distinct, inverse = np.unique(groups, return_inverse=True)
        group_indices, rows = self._groups.list_members(distinct)
        if self._class_weights is None:
            sums: AnyArray = np.bincount(group_indices, self._labels[rows], len(distinct))
            return sums[inverse, None]
        class_count = len(self._class_weights)
        counts = np.bincount(group_indices * class_count + self._labels[rows], minlength=len(distinct) * class_count)
        return np.asarray(counts.reshape(-1, class_count)[inverse], float)

    def _blend_totals(self, estimates: Floats, totals: Floats, counts: Ints, pseudo_count: float) -> Floats:
        if self._class_weights is None:
            means = totals / counts[:, None]
        else:
            means = totals * self._class_weights
            means /= means.sum(axis=1, keepdims=True)
        return np.asarray(estimates + (counts / (counts + pseudo_count))[:, None] * (means - estimates))

    def blend(self, queries: Floats, estimates: Floats, pseudo_count: float) -> Floats:
        """Shift `estimates`, of shape (rows, 1) or (rows, classes), towards the mean of each query's exact matches."""
        groups = self._hash_order.take(np.searchsorted(self._hashes, compute_row_hashes(queries)), mode="clip")
        candidates = self._points[self._groups.first_rows[groups]]
        rows = np.flatnonzero(((candidates == queries) | (np.isnan(candidates) & np.isnan(queries))).all(axis=1))
        blended = estimates.copy()
        groups = groups[rows]
        blended[rows] = self._blend_totals(
            estimates[rows], self._sum_labels(groups), self._groups.counts[groups], pseudo_count
        )
        return blended

    def select_pseudo_count(self, rows: Ints, estimates: Floats) -> float:
        """Return the pseudo-count with the lowest loss on the training `rows`, given their held-out `estimates`."""
        has_matches = self._groups.counts[self._groups.group_ids[rows]] > 1
        rows = rows[has_matches]
        groups = self._groups.group_ids[rows]
        y_true = self._labels[rows, None]
        if self._class_weights is not None:
            y_true = y_true == np.arange(len(self._class_weights))
        other_totals = self._sum_labels(groups) - y_true

        def compute_loss(pseudo_count: float) -> float:
            blended = self._blend_totals(
                estimates[has_matches], other_totals, self._groups.counts[groups] - 1, pseudo_count
            )
            if self._class_weights is None:
                return float(((blended - y_true) ** 2).sum())
            return float(-np.log(blended[y_true]) @ self._class_weights[self._labels[rows]])

        return min(PSEUDO_COUNTS, key=compute_loss)
