"""Delta encoding of a step's training rows against those of earlier steps, so that a file stores the rows once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlkit.core.arrays import Floats, Ints, take_rows
from mlkit.core.learn.scaling import Scaling, scale_values
from mlkit.data.dataset import Dataset
from mlkit.data.formatting import round_significant


@dataclass(frozen=True, eq=False)
class MatrixDelta:
    """A matrix stored as columns copied from base datasets, plus the cells that differ."""

    bases: tuple[Dataset, ...]
    row_numbers: Ints
    """The row numbers of the matrix. Every base dataset contains all of them."""
    sources: Ints
    """Shape (2, columns): the base dataset of each column, or -1 for none, and the column in that dataset."""
    scaling: Scaling
    """The scaling of the copied columns. A spread of NaN leaves a column unchanged."""
    flat_indices: Ints
    """The row-major indices of the cells that differ."""
    values: Floats

    @classmethod
    def from_dataset(cls, rows: Dataset, bases: tuple[Dataset, ...], scalings: list[Scaling | None]) -> Self:
        """Encode `rows.points` against `bases`. `scalings` has the scaling that each base's step applied, or None."""
        sources = np.full((2, rows.points.shape[1]), -1)
        scaling = Scaling(np.zeros(sources.shape[1]), np.full(sources.shape[1], np.nan))
        feature_indices = {feature.name: index for index, feature in enumerate(rows.features)}
        for base_index, (base, base_scaling) in enumerate(zip(bases, scalings, strict=True)):
            for index, feature in enumerate(base.features):
                if (
                    feature.name in feature_indices
                    and rows.features[feature_indices[feature.name]].width == feature.width
                ):
                    columns = rows.schema.get_column_slice(feature_indices[feature.name])
                    base_columns = np.arange(base.points.shape[1])[base.schema.get_column_slice(index)]
                    sources[0, columns] = base_index
                    sources[1, columns] = base_columns
                    scaling.shift[columns] = base_scaling.shift[base_columns] if base_scaling else 0
                    scaling.spread[columns] = base_scaling.spread[base_columns] if base_scaling else np.nan
        reconstructed = cls(bases, rows.row_numbers, sources, scaling, np.empty(0, np.intp), np.empty(0)).to_matrix()
        differs = (reconstructed != rows.points) & ~(np.isnan(reconstructed) & np.isnan(rows.points))
        return cls(bases, rows.row_numbers, sources, scaling, np.flatnonzero(differs), rows.points[differs])

    def to_matrix(self) -> Floats:
        """Reconstruct the (rows, columns) matrix."""
        points = np.full((len(self.row_numbers), self.sources.shape[1]), np.nan, order="F")
        for base_index, base in enumerate(self.bases):
            columns = np.flatnonzero(self.sources[0] == base_index)
            base_values = base.points[:, self.sources[1, columns]]
            points[:, columns] = take_rows(base_values, np.searchsorted(base.row_numbers, self.row_numbers))
        for column in np.flatnonzero(~np.isnan(self.scaling.spread)):
            points[:, column] = round_significant(
                scale_values(points[:, column], self.scaling.shift[column], self.scaling.spread[column])
            )
        points[np.unravel_index(self.flat_indices, points.shape)] = self.values
        return points
