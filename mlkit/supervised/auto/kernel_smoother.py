"""Kernel smoothing (Nadaraya-Watson), in which a training row has the weight exp(-sharpness * distance).

The nearest rows are found exactly, and the remaining rows are approximated by a fixed sample. The prior gets a fixed
weight, which keeps every probability away from 0 and 1.

An *estimate* is a row of class probabilities or, for regression, two moments: the mean and the mean square.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import TOLERANCE, AnyArray, Floats, compute_offsets, iter_row_slices
from mlkit.core.learn.nca import MIN_SQUARED_DISTANCE, compute_pairwise_distances
from mlkit.core.metrics import compute_brier_losses
from mlkit.core.sampling import sample_stratified
from mlkit.core.search.index import NeighborCallback, build_euclidean_index
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.core.votes import NeighborLabels

# Set by hand.
EXACT_NEIGHBORS = 32
SAMPLE_ROWS = 1536
LABEL_STRATA = (-2, -1, 0, 1, 2, 4)
"""Standardised labels at which the sample is stratified, since distant rows with extreme labels affect a mean most."""
ABSENT_CLASS_ROWS = 0.5
"""Pseudo-count in the prior of a class with no rows."""
MIN_EXPONENT = -60
"""Lower exponents produce subnormal numbers, which are slow."""

# Grids searched on the validation rows. Set by hand.
SHARPNESS_GRID = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0)
K_GRID = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 64)
PRIOR_WEIGHT_GRID = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.95)


class Kernel(NamedTuple):
    """Hyperparameters of the smoother."""

    k: int
    sharpness: float = 0.0
    """Inverse of the bandwidth."""
    by_distance: bool = False
    """Whether weights are also multiplied by 1 / distance."""
    has_far_rows: bool = False
    """Whether rows beyond the k nearest also contribute."""
    prior_weight: float = 0.0


class SmoothingResult(NamedTuple):
    """Result of smoothing one block of queries."""

    estimates: Floats
    """Shape (rows, classes), or (rows, 2) for regression."""
    weights: Floats
    """Weight of each exact neighbour, of shape (pairs,)."""
    totals: Floats
    """Normalisers of shape (rows,) that convert `weights` to fractions of the whole vote."""


class KernelSmoother:
    """Predictor over an `embedding` of the training rows, of shape (rows, dimensions).

    `labels` are class codes, or standardised values if `class_weights` is None. `first` breaks ties at the k-th
    distance by row order. In regression, `covariates` of shape (rows, covariates) are also averaged, and follow the
    moments in each estimate.
    """

    def __init__(
        self,
        embedding: Floats,
        labels: AnyArray,
        class_weights: Floats | None,
        seed: int,
        first: bool = False,
        covariates: Floats | None = None,
    ) -> None:
        self.index = build_euclidean_index(embedding)
        self.labels = labels
        self.class_weights = class_weights
        self.first = first
        groups = self.index.get_groups(Neighborhood(breaks_ties_by_order=first))
        self.voters = NeighborLabels(groups, labels)
        if class_weights is None:
            self._columns = np.array([labels, labels**2, *([] if covariates is None else covariates.T)])
            self._column_voters = [self.voters, *(NeighborLabels(groups, values) for values in self._columns[1:])]
            self.prior = self._columns.mean(axis=1)
            strata = np.digitize(labels, LABEL_STRATA)
        else:
            counts = np.bincount(labels, minlength=len(class_weights))
            prior = np.where(counts > 0, counts * class_weights, ABSENT_CLASS_ROWS * class_weights[labels].mean())
            self.prior = prior / prior.sum()
            strata = labels
        self._sample, self._sample_weights = sample_stratified(strata, SAMPLE_ROWS, seed)
        self._sample_points = self.index.points[self._sample]

    def _compute_far_distances(self, queries: Floats, radii: Floats) -> Floats:
        """Return distances of shape (queries, sample), with infinity for sample rows among the exact neighbours."""
        distances = compute_pairwise_distances(
            queries, self._sample_points
        )  # exact, because the embedding is fixed-point
        cutoffs = np.maximum(radii * (1 + 2 * TOLERANCE), MIN_SQUARED_DISTANCE**0.5)
        np.copyto(distances, np.inf, where=distances <= cutoffs[:, None])
        return distances.astype(np.float32)

    def _sum_far_votes(self, distances: Floats, sharpness: float) -> tuple[Floats, Floats]:
        """Return the weighted sums over the sample, shaped like estimates, and the total weights, of shape (rows,)."""
        # No matrix product: its rounding depends on a row's position in the block.
        weights = distances * np.float32(-sharpness)
        np.clip(weights, MIN_EXPONENT, np.inf, out=weights)
        np.exp(weights, out=weights)
        labels = self.labels[self._sample]
        if self.class_weights is None:
            powers = np.vstack([np.ones(len(labels)), self._columns[:, self._sample]])
            powers = (self._sample_weights * powers).astype(np.float32)
            sums = np.vecdot(weights[:, None], powers).astype(float)
            return sums[:, 1:], sums[:, 0]
        classes, starts = np.unique(labels, return_index=True)
        by_class = np.add.reduceat(weights, starts, axis=1)
        votes = np.zeros((len(weights), len(self.class_weights)))
        votes[:, classes] = by_class * self._sample_weights[starts] * self.class_weights[classes]
        return votes, np.einsum("ij->i", votes)

    def smooth(self, neighbors: Neighbors, queries: Floats, kernels: Sequence[Kernel]) -> list[SmoothingResult]:
        """Return the result for `neighbors.rows` under each of `kernels`, whose k must be that of the search."""
        pairs = neighbors.pairs
        n_rows = len(neighbors.rows)
        starts = np.minimum(compute_offsets(pairs.lengths), len(pairs.query) - 1)
        nearest = pairs.distance[starts]
        radii = pairs.distance[starts + np.maximum(pairs.lengths, 1) - 1]
        far_sums = [(np.zeros((n_rows, len(self.prior))), np.zeros(n_rows)) for _ in kernels]
        if kernels[0].has_far_rows:
            for chunk in iter_row_slices(n_rows, len(self._sample)):
                query = neighbors.query[chunk]
                distances = self._compute_far_distances(queries[neighbors.rows[chunk]], radii[query])
                distances -= nearest[query, None].astype(np.float32)  # the nearest row gets weight 1
                for kernel, (votes, totals) in zip(kernels, far_sums, strict=True):
                    votes[chunk], totals[chunk] = self._sum_far_votes(distances, kernel.sharpness)
        return [
            self._combine_votes(neighbors, kernel, nearest, *sums)
            for kernel, sums in zip(kernels, far_sums, strict=True)
        ]

    def _combine_votes(
        self, neighbors: Neighbors, kernel: Kernel, nearest: Floats, far_votes: Floats, far_totals: Floats
    ) -> SmoothingResult:
        """Combine the votes of the exact neighbours with `far_votes` and the prior."""
        pairs = neighbors.pairs
        weights = pairs.compute_weights(kernel.by_distance) * np.exp(
            kernel.sharpness * (nearest[pairs.query] - pairs.distance)
        )
        if self.class_weights is None:
            totals = neighbors.sum_weights(weights)
            votes = np.column_stack(
                [voters.compute_means(neighbors, weights) * totals for voters in self._column_voters]
            )
        else:
            votes = self.voters.sum_class_votes(neighbors, weights, len(self.prior)) * self.class_weights
            totals = np.einsum("ij->i", votes)
        totals = (totals + far_totals) / (1 - kernel.prior_weight)
        estimates = (votes + far_votes) / totals[:, None] + kernel.prior_weight * self.prior
        return SmoothingResult(estimates, weights, totals)

    def _make_neighborhood(self, k: int) -> Neighborhood:
        return Neighborhood(min(k, len(self.labels)), breaks_ties_by_order=self.first)

    def search(self, queries: Floats, k: int, visit: NeighborCallback) -> None:
        """Call `visit` with the `k` nearest training rows of each block of `queries`."""
        self.index.search(queries, self._make_neighborhood(k), visit)

    def evaluate_kernels(self, queries: Floats, kernels: Sequence[Kernel]) -> Floats:
        """Return estimates (kernels, queries, classes or 2) from one search. `kernels` must be in descending k."""
        estimates = np.empty((len(kernels), len(queries), len(self.prior)), np.float32)

        def visit(neighbors: Neighbors) -> None:
            for k, group in groupby(range(len(kernels)), lambda position: kernels[position].k):
                positions = list(group)
                neighbors = neighbors.truncate(self._make_neighborhood(k))
                results = self.smooth(neighbors, queries, [kernels[position] for position in positions])
                for position, result in zip(positions, results, strict=True):
                    estimates[position, neighbors.rows] = result.estimates

        self.search(queries, kernels[0].k, visit)
        return estimates


def list_candidate_kernels(k: int | None, weighting: str | None, has_far_rows: bool) -> list[Kernel]:
    """Return the kernel grid, by descending k, over the hyperparameters that `k` and `weighting` do not fix."""
    if weighting:
        k_values = [k] if k else reversed(K_GRID)
        return [Kernel(k_value, by_distance=weighting == "distance") for k_value in k_values]
    return [
        Kernel(k or EXACT_NEIGHBORS, sharpness, has_far_rows=has_far_rows and not k) for sharpness in SHARPNESS_GRID
    ]


def compute_squared_losses(estimates: Floats, y_true: AnyArray, are_classes: bool) -> Floats:
    """Return the Brier loss or squared error of each row, of shape (rows,)."""
    if are_classes:
        return compute_brier_losses(y_true, estimates)
    return np.asarray((estimates[:, 0] - y_true) ** 2)


def select_prior_weight(
    estimates: Floats, y_true: AnyArray, prior: Floats, weights: Floats, row_count: int, are_classes: bool
) -> float:
    """Return the prior weight with the lowest weighted log loss, or squared error in regression.

    In classification it is at least 1 / (`row_count` + 1), the weight of one additional training row.
    """
    min_weight = 1 / (row_count + 1) if are_classes else 0
    grid = np.maximum(PRIOR_WEIGHT_GRID, min_weight)[:, None]
    if are_classes:
        losses = -np.log((1 - grid) * estimates[np.arange(len(y_true)), y_true] + grid * prior[y_true])
    else:
        losses = ((1 - grid) * estimates[:, 0] + grid * prior[0] - y_true) ** 2
    return float(grid[(losses @ weights).argmin(), 0])
