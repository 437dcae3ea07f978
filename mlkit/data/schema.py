"""The column metadata that a fit determines. It is fixed afterwards, except for levels that an update adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, compute_offsets
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import DataType
from mlkit.data.features.base import Feature
from mlkit.data.select import NameResolver, find_closest_name
from mlkit.data.table import Notation, Table
from mlkit.errors import Advice, DataError
from mlkit.log_messages import format_list, quote_text

if TYPE_CHECKING:
    from mlkit.cleaning.checks import Checks


@dataclass(frozen=True)
class Schema:
    """The features in matrix order, the columns with other roles, and the notation of the cells."""

    features: tuple[Feature, ...]
    notation: Notation
    target: Feature | None = None
    group: Feature | None = None
    time: Feature | None = None
    identifier: str | None = None
    label_type: DataType | None = None
    """The Arrow type of the training labels, if they were typed."""
    checks: "Checks | None" = None
    """The checks, if any, that repair a table's invalid cells before it is encoded."""

    @lazy
    def widths(self) -> Ints:
        """The number of matrix columns of each feature."""
        return np.array([feature.width for feature in self.features], np.intp)

    @lazy
    def feature_indices(self) -> Ints:
        """The feature index of each matrix column."""
        return np.repeat(np.arange(len(self.features)), self.widths)

    @lazy
    def starts(self) -> Ints:
        """The index of each feature's first matrix column."""
        return compute_offsets(self.widths)

    @lazy
    def lookup(self) -> NameResolver:
        """A resolver of user input to feature names."""
        return NameResolver((feature.name for feature in self.features), "the set of features")

    @property
    def classes(self) -> tuple[str, ...]:
        """The target's classes; empty for a numeric target."""
        return self.target.categories if self.target else ()

    def get_column_slice(self, feature_index: int) -> slice:
        """Return the slice of matrix columns of the feature at `feature_index`."""
        return slice(self.starts[feature_index], self.starts[feature_index] + self.widths[feature_index])

    def find_new_member_indices(self, wider: "Schema") -> Ints:
        """Return the column indices at which to insert the additional set members of `wider`."""
        return np.repeat(self.starts + self.widths, wider.widths - self.widths)

    @overload
    def map_to_columns(self, get_value: Callable[[Feature], Any]) -> Mask: ...
    @overload
    def map_to_columns(self, get_value: Callable[[Feature], Any], dtype: type[float]) -> Floats: ...
    def map_to_columns(self, get_value: Callable[[Feature], Any], dtype: type = bool) -> Mask | Floats:
        """Return `get_value(feature)` for each feature, repeated for each of its matrix columns."""
        return np.array([get_value(feature) for feature in self.features], dtype)[self.feature_indices]

    def sum_by_feature(self, values: AnyArray, feature_indices: Ints | None = None) -> AnyArray:
        """Sum (..., columns) `values` to (..., features). The sorted `feature_indices` give each column's feature."""
        feature_indices = self.feature_indices if feature_indices is None else feature_indices
        if np.array_equal(feature_indices, np.arange(len(self.features))):
            return values
        present, starts = np.unique(feature_indices, return_index=True)
        sums = np.zeros((*values.shape[:-1], len(self.features)))
        sums[..., present] = np.add.reduceat(values, starts, axis=-1)
        return sums


def resolve_feature_names(table: Table, features: Sequence[Feature]) -> list[str]:
    """Return the name in `table` of each of `features`, or raise DataError if any is absent."""
    resolved = [table.lookup.find(feature.name) for feature in features]
    if absent := [feature.name for feature, name in zip(features, resolved, strict=True) if name is None]:
        used = set(resolved)
        closest = find_closest_name(absent[0], [name for name in table.names if name not in used])
        remedy = f"rename {quote_text(closest, 80)} if that is meant" if closest else "add it"
        raise DataError(
            f"{table.source} lacks {format_list(absent)}, which the training rows have",
            remedy,
            Advice("-C trains without it", requires="-C"),
        )
    return [name for name in resolved if name]
