"""Reasons for flagged rows: the responsible columns, their values and the normal ranges."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, compute_offsets
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.text import StringArray, combine_chunks, join_runs, join_strings, select_strings, to_string_array

MAX_REASON_CELLS = 3
"""Maximum cells named in one reason. Set by hand."""
TARGET_INDEX = -1
"""Sentinel feature index for the target."""


class ReasonCells(NamedTuple):
    """The cells that reasons name. Each field has one entry per cell."""

    rows: Ints
    """Index of each cell's row among the flagged rows."""
    feature_indices: Ints
    """Feature index of each cell, or `TARGET_INDEX`."""
    weights: Floats
    phrases: StringArray
    expected: StringArray
    prefixes: StringArray
    """Prefix of the reason, used if the cell is the first of its row."""

    @classmethod
    def from_parts(cls, parts: list["ReasonCells"]) -> "ReasonCells":
        """Merge `parts`, sorted by row and then by descending weight. A repeated cell keeps its first entry."""
        empty = cls(*np.empty((3, 0), np.intp), *[to_string_array([])] * 3)
        fields = list(zip(empty, *parts, strict=True))
        rows, feature_indices, weights = map(np.concatenate, fields[:3])
        first_indices = np.sort(np.unique(np.column_stack([rows, feature_indices]), axis=0, return_index=True)[1])
        order = first_indices[np.lexsort((-weights[first_indices], rows[first_indices]))]
        texts = [pa.concat_arrays([combine_chunks(part) for part in field]).take(order) for field in fields[3:]]
        return cls(rows[order], feature_indices[order], weights[order], *texts)

    def filter_cells(self, is_kept: Mask) -> "ReasonCells":
        """Return the entries where `is_kept` is true."""
        kept = np.flatnonzero(is_kept)
        fields: tuple[AnyArray | StringArray, ...] = self
        return ReasonCells(*(field.take(kept) for field in fields))

    def format_reasons(self) -> StringArray:
        """Return one reason string per flagged row."""
        lengths = np.bincount(self.rows)
        return join_strings(self.prefixes.take(compute_offsets(lengths)), join_runs(self.phrases, lengths, "; "))


@dataclass(frozen=True)
class Attribution:
    """The contributions of the features to the scores of flagged rows."""

    contributions: Floats
    """(flagged rows, features): each feature's contribution to the anomaly score."""
    is_responsible: Mask
    """(flagged rows, features): which features a reason may name."""
    nearest_inliers: Ints | None = None
    """(flagged rows,): index of the nearest training inlier."""
    user_bounds: Floats | None = None
    """(2, features): the bounds from --bounds."""

    def restrict_features(self, is_decisive: Mask) -> "Attribution":
        """Return a copy in which, for rows with any `is_decisive` cell, only those cells are responsible."""
        is_responsible = np.where(is_decisive.any(axis=1, keepdims=True), is_decisive, self.is_responsible)
        # Only a positive contribution is named.
        contributions = np.where(is_decisive & (self.contributions <= 0), 1e-300, self.contributions)
        return replace(self, contributions=contributions, is_responsible=is_responsible)

    @property
    def weights(self) -> Floats:
        """The (flagged rows, features) contributions, with -1 for a feature that is not responsible."""
        return np.where(self.is_responsible, self.contributions, -1)

    def select_cells(self) -> tuple[Ints, Ints]:
        """Return the row and feature indices of the cells to name, by row and then by weight; at least one per row."""
        order = np.argsort(-self.weights, axis=1, kind="stable")[:, :MAX_REASON_CELLS]
        is_selected = np.take_along_axis(self.is_responsible & (self.contributions > 0), order, axis=1)
        is_selected[:, 0] = True
        return np.nonzero(is_selected)[0], order[is_selected]


def format_range(endpoints: Floats, feature: Feature) -> str:
    """Format two `endpoints` as a range, such as "1 to 5" or "from 1". An infinite endpoint is omitted."""
    low, high = feature.format_for_display(
        np.where(np.isfinite(endpoints), endpoints, np.nan).reshape(2, 1)
    ).to_pylist()
    if low == high:
        return str(low)
    if low and high:
        return f"{low} to {high}"
    return f"from {low}" if low else f"up to {high}"


def _explain_feature(
    flagged: Dataset, rows: Ints, feature_index: int, training: Dataset, inliers: Ints, attribution: Attribution
) -> ReasonCells:
    """Return the reasons for one feature of the flagged rows at the indices `rows`."""
    feature = flagged.features[feature_index]
    training_feature = training.features[feature_index]
    values = flagged.get_feature_values(feature_index)[rows]
    inlier_values = training.get_feature_values(feature_index)[inliers]
    is_outside = np.zeros(len(rows), bool)
    outside_text = ""
    if feature.is_nominal:
        is_outside = ~np.isin(values[:, 0], inlier_values)
        outside_text = "in no ordinary row"
    elif not feature.is_multi_column:
        if attribution.user_bounds is None:
            endpoints = np.array([np.fmin.reduce(inlier_values), np.fmax.reduce(inlier_values)])[:, 0]
            outside_text = f"usual {format_range(endpoints, feature)}"
        else:
            endpoints = attribution.user_bounds[:, feature_index]
            outside_text = f"allowed {format_range(endpoints, feature)}"
        is_outside = (values[:, 0] < endpoints[0]) | (values[:, 0] > endpoints[1])
    inside_text: StringArray | str = "" if feature.is_nominal else outside_text
    if attribution.nearest_inliers is None:
        expected = np.tile(
            [training_feature.compute_center(column, "median") for column in inlier_values.T], (len(rows), 1)
        )
    else:
        expected = training.get_feature_values(feature_index)[attribution.nearest_inliers[rows]]
        nearest_text = training_feature.format_for_display(expected)
        inside_text = join_strings(
            "nearest ordinary row has ", select_strings(pc.equal(nearest_text, ""), "a gap", nearest_text)
        )
    phrases = join_strings(
        feature.name,
        " is ",
        feature.format_for_display(values),
        " (",
        select_strings(is_outside, outside_text, inside_text),
        ")",
    )
    prefixes = select_strings(is_outside, "out of range: ", "within range: ")
    formatted = training_feature.format_cells(expected, flagged.schema.notation.decimal)
    return ReasonCells(
        rows, np.full(len(rows), feature_index), attribution.weights[rows, feature_index], phrases, formatted, prefixes
    )


def build_reasons(flagged: Dataset, training: Dataset, inliers: Ints, attribution: Attribution) -> ReasonCells:
    """Return the reasons for the cells that `attribution` selects, relative to the training rows `inliers`."""
    rows, feature_indices = attribution.select_cells()
    by_feature = [
        _explain_feature(flagged, rows[feature_indices == feature_index], feature_index, training, inliers, attribution)
        for feature_index in np.unique(feature_indices).tolist()
    ]
    return ReasonCells.from_parts(by_feature)
