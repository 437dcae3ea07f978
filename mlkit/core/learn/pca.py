"""Principal component analysis."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats


class Pca(NamedTuple):
    """The leading principal components of a matrix."""

    directions: Floats
    """(coordinates, components)."""
    variance_ratios: Floats
    """(components,): the fraction of the total variance that each explains."""

    @classmethod
    def fit(cls, chunks: Iterable[Floats], n_components: int) -> "Pca":
        """Fit `n_components` components to centred rows, given as (rows, coordinates) `chunks`.

        A first chunk with fewer rows than coordinates must be the only one.
        """
        chunks = iter(chunks)
        first = next(chunks)
        if first.shape[1] <= len(first):
            scatter = sum((chunk.T @ chunk for chunk in chunks), first.T @ first)
            eigenvalues, eigenvectors = np.linalg.eigh(scatter)
            variances = np.maximum(eigenvalues[::-1], 0)
            directions = eigenvectors[:, ::-1]
        else:
            _, singular_values, right_vectors = np.linalg.svd(first, full_matrices=False)
            variances = singular_values**2
            directions = right_vectors.T
        directions = directions[:, :n_components]
        # The largest loading is positive, so that signs do not depend on the solver.
        largest = directions[np.round(np.abs(directions), 9).argmax(axis=0), np.arange(n_components)]
        return cls(directions * np.sign(largest), variances[:n_components] / (variances.sum() or 1))
