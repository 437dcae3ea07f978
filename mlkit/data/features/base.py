"""The abstract base class of feature types."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlkit.core.arrays import Floats, Ints, drop_nan, has_fractions
from mlkit.core.distance.metrics import Metric
from mlkit.core.distance.sparse_sets import SetDistance
from mlkit.core.statistics import compute_ks_statistic
from mlkit.data.arrow_types import Array
from mlkit.data.column import Column
from mlkit.data.features.drift import (
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    describe_numeric_shift,
    detect_missing_changes,
    detect_numeric_changes,
    make_overall_change,
    trim_nan,
)
from mlkit.data.table import Notation, build_inline_table
from mlkit.data.text import StringArray
from mlkit.errors import Advice
from mlkit.log_messages import format_list, quote_text
from mlkit.options.shared import ReadOptions

HISTOGRAM_BINS = 10
"""Maximum number of histogram bins in a summary. Set by hand, so that the histogram fits on one line."""


@dataclass(frozen=True)
class Feature(ABC):
    """A column's fitted type and encoding. Encoded values are floats, with NaN for a missing value."""

    name: str

    type_name: ClassVar[str]
    """Name of the feature type in `describe` and in options."""
    is_nominal: ClassVar[bool] = False
    """Whether two values can only be equal or unequal."""
    is_quantity: ClassVar[bool] = False
    """Whether values have a range, so that a value can be out of range."""
    is_multi_column: ClassVar[bool] = False
    """Whether a cell is encoded as several matrix columns."""
    is_scaled_jointly: ClassVar[bool] = False
    """Whether those columns share one scale factor and together have the weight of one column."""
    is_plain_number: ClassVar[bool] = False
    """Whether a value is formatted as its encoded number, unlike a date or a duration."""
    has_custom_distance: ClassVar[bool] = False
    """Whether the search uses a distance that Euclidean methods, such as k-means, do not support."""
    sphere_axis: ClassVar[int | None] = None
    """0 for a latitude and 1 for a longitude."""
    period: ClassVar[float] = 0.0
    """Period of a cyclic feature, such as a time of day; 0 if the feature is not cyclic."""
    natural_unit: ClassVar[float] = 1.0
    """The difference that counts as a distance of 1 without scaling."""

    @property
    def width(self) -> int:
        """Number of matrix columns."""
        return 1

    @property
    def categories(self) -> tuple[str, ...]:
        """The strings that the codes or set members represent."""
        return ()

    @property
    def input_hint(self) -> str:
        """Example values or the type name, for an input prompt."""
        return format_list(self.categories, 5) or self.type_name

    @property
    def categorical_advice(self) -> Advice:
        """The advice to read the column as categorical, for a cell that does not parse as this type."""
        return Advice(f"--categorical {quote_text(self.name)} reads it as text", requires="--categorical")

    def fit(self, column: Column) -> "EncodedColumn":
        """Learn the levels, unit or format of the training `column`, and return the fitted feature and its values."""
        return self.encode(column)

    @abstractmethod
    def encode(self, column: Column) -> "EncodedColumn":
        """Encode `column` with the fitted feature. The returned feature has any unseen levels appended."""

    def with_format_from(self, other: "Feature | None") -> Self:
        """Return the feature with the format, if any, that `other` learned from earlier rows of the same input."""
        return self

    def get_unseen_categories(self, earlier: Self) -> tuple[str, ...]:
        """Return the categories that `encode` appended to those of `earlier`."""
        return self.categories[len(earlier.categories) :]

    def merge_categories(self, later: Self) -> Self:
        """Return the feature that a fit on both the training rows and the rows of `later` would produce."""
        return self

    def recode_values(self, values: Floats, target: Self) -> Floats:
        """Convert (rows, width) `values` to the encoding of `target`. Values that it cannot encode become NaN."""
        return values

    def wrap_to_period(self, values: Floats) -> Floats:
        """Wrap cyclic `values` into the period that contains the feature's encoded values."""
        return values

    @abstractmethod
    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        """Format (rows, width) `values` like the cells of the input column."""

    def format_for_display(self, values: Floats) -> StringArray:
        """Format (rows, width) `values` for messages and explanations."""
        return self.format_cells(values)

    def format_value(self, value: float) -> str:
        """Format one `value` of a feature of width 1, as `format_for_display` does."""
        return str(self.format_for_display(np.array([[value]]))[0].as_py())

    def to_arrow(self, values: Floats) -> Array | None:
        """Convert non-missing (rows, width) `values` to a typed array. Return None if they must be written as text."""
        return None

    def parse_value(self, text: str, notation: Notation) -> Floats:
        """Parse an option's value `text` into a (1, width) array."""
        table = build_inline_table([{self.name: text}], "the option", ReadOptions(), replace(notation, na=()))
        return self.encode(Column(table, self.name)).values.reshape(1, -1)

    def compute_center(self, column: Floats, statistic: str = "mean") -> float:
        """Return the mean, median or mode of one matrix `column`, or NaN if all its values are missing."""
        values = drop_nan(column)
        if not len(values):
            return np.nan
        if statistic == "mode":
            distinct, counts = np.unique(values, return_counts=True)
            return float(distinct[counts.argmax()])
        return float(np.median(values) if statistic == "median" else values.mean())

    def get_column_weights(self, values: Floats) -> Ints:
        """Return the weight of each matrix column in a mean over features, given the training `values`."""
        return np.ones(self.width, np.intp)

    def build_set_distance(self, values: Floats, metric: Metric, scale: str) -> tuple[SetDistance, int] | None:
        """Return the set distance and its weight in columns, or None if `values` are not codes of sets."""
        return None

    def to_indicators(self, values: Floats) -> Floats:
        """Convert (rows, width) `values` to 0/1 indicators for the Jaccard distance, where possible."""
        return values

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        """Yield the overall change between two (rows, width) samples, then the changes in subsets of their rows."""
        old, new = np.sort(reference[:, 0]), np.sort(current[:, 0])
        shift = compute_ks_statistic(old, new, alpha)
        old, new = trim_nan(old), trim_nan(new)
        description = describe_numeric_shift(old, new, self.format_value) if shift.size > shift.critical_value else ""
        yield make_overall_change(shift, description, reference, current)
        yield from detect_missing_changes(reference, current, alpha * PARTIAL_ALPHA_FRACTION)
        yield from self.detect_partial_changes(old, new, alpha * PARTIAL_ALPHA_FRACTION)

    def detect_partial_changes(self, old: Floats, new: Floats, alpha: float) -> Iterator[DistributionChange]:
        """Yield the partial changes between two sorted samples without NaN, for `detect_drift` of ordered types."""
        return detect_numeric_changes(old, new, self.format_value, alpha)

    def count_categories(self, values: Floats) -> tuple[tuple[str, ...], Ints]:
        """Return the levels or members, and the count of each in the non-missing (rows, width) `values`."""
        return self.categories, np.bincount(np.rint(values[:, 0]).astype(np.intp), minlength=len(self.categories))

    def summarize(self, values: Floats) -> dict[str, Any]:
        """Return the summary that `describe` reports for the non-missing (rows, width) `values`."""
        sorted_values = np.sort(values[:, 0])
        return {
            "distinct": int(np.count_nonzero(sorted_values[1:] != sorted_values[:-1])) + 1,
            "histogram": compute_histogram(sorted_values),
            **self.compute_statistics(sorted_values),
        }

    def compute_statistics(self, sorted_values: Floats) -> dict[str, Any]:
        """Return the summary statistics of `sorted_values` that are in the column's unit or format."""
        ranks = np.rint(np.linspace(0, len(sorted_values) - 1, 5)).astype(np.intp)
        low, *quartiles, high = self.format_cells(sorted_values[ranks, None]).to_pylist()
        return {"min": low, "max": high, "quartiles": quartiles}


class EncodedColumn(NamedTuple):
    """A column's encoded values, with the feature that decodes them."""

    feature: Feature
    values: Floats
    """Shape (rows,), or (rows, width) for a set or a vector."""


def compute_histogram(sorted_values: Floats) -> list[int]:
    """Return the counts of `sorted_values` in equal-width bins."""
    low, high = sorted_values[0], sorted_values[-1]
    bin_count = HISTOGRAM_BINS if has_fractions(sorted_values) else min(HISTOGRAM_BINS, int(high - low) + 1)
    starts = np.searchsorted(sorted_values, np.linspace(low, high, bin_count + 1)[:-1])
    counts: list[int] = np.diff(starts, append=len(sorted_values)).tolist()
    return counts
