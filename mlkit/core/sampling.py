"""Random samples of rows."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, enumerate_within_groups

ALLOCATION_EXPONENT = 0.75
"""A stratum's quota grows as this power of its size, so small strata are oversampled. Heuristic."""


def sample_indices(row_count: int, sample_size: int, seed: int) -> Ints:
    """Return `sample_size` random row indices in ascending order, or all of them if `row_count` is no larger."""
    if row_count <= sample_size:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, sample_size, replace=False))


def sample_stratified(strata: Ints, sample_size: int, seed: int) -> tuple[Ints, Floats]:
    """Return about `sample_size` row indices, sorted by stratum, and their weights: how many rows each represents."""
    sizes = np.bincount(strata)
    quotas = sizes
    if len(strata) > sample_size:
        allocation = sizes**ALLOCATION_EXPONENT
        quotas = np.minimum(np.ceil(sample_size * allocation / allocation.sum()), sizes)
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
    indices = order[enumerate_within_groups(strata[order]) < quotas[strata[order]]]
    return indices, sizes[strata[indices]] / quotas[strata[indices]]
