"""Rows encoded as a feature matrix, with their labels and identifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import Floats, Ints, Numbers, map_codes, take_rows
from mlkit.core.grouping import find_duplicate_groups
from mlkit.core.lazy import lazy
from mlkit.core.search.groups import group_rows
from mlkit.data.arrow_types import concat_chunked
from mlkit.data.features.base import Feature
from mlkit.data.features.text import TextFeature
from mlkit.data.identifiers import is_sentence_like
from mlkit.data.schema import Schema
from mlkit.data.table import Table
from mlkit.data.text import StringArray, combine_chunks, repeat_string, to_string_array

if TYPE_CHECKING:
    from mlkit.cleaning.findings import TableRepairs

MIN_DUPLICATE_BATCH_ROWS = 20
"""A smaller batch may equal an earlier one by chance. Heuristic."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A float matrix of rows, with the schema that encoded it and optional labels."""

    schema: Schema
    points: Floats
    """The (rows, columns) matrix, column-major unless most columns are vector coordinates.

    NaN is a missing value, and a category is encoded as the index of its level.
    """
    row_numbers: Ints
    """Each row's 1-based number in its file. The rows of an update continue the numbering."""
    batch_ends: Ints
    """The last row number of the file and of each update."""
    labels: Floats | None = None
    row_names: StringArray | None = None
    """The cells of the identifier column or, without one, the labels of a data frame's non-default index."""
    groups: Floats | None = None
    """The code of each row's --group value."""
    times: Floats | None = None
    """Each row's --time value."""
    display_columns: tuple[tuple[str, StringArray], ...] = ()
    """(name, cells) pairs of columns that are kept as text for display only."""
    sheet_rows: Ints | None = None
    """The number that a spreadsheet shows for each row, if any rows are from a workbook."""
    source: Table | None = field(default=None, compare=False)
    """The source table, retained only while a pipeline is being fitted."""
    ignores_duplicates: bool = field(default=False, compare=False)
    """True under --no-group. A model stores the option instead of this field."""
    corrections: "TableRepairs | None" = field(default=None, compare=False)
    """The corrections that the schema's checks made to the source table. Not stored."""

    @classmethod
    def from_points(cls, schema: Schema, points: Floats | None = None) -> "Dataset":
        """Return a dataset with features only, which is empty if `points` is None."""
        points = np.empty((0, len(schema.feature_indices))) if points is None else points
        return cls(schema, points, np.arange(1, len(points) + 1), np.array([len(points)]))

    def __post_init__(self) -> None:
        if self.points.shape != (len(self.row_numbers), len(self.schema.feature_indices)):
            raise ValueError(f"the shape of points, {self.points.shape}, does not match the row numbers and the schema")

    def __len__(self) -> int:
        return len(self.points)

    @property
    def features(self) -> tuple[Feature, ...]:
        """The schema's features."""
        return self.schema.features

    @property
    def y_true(self) -> Floats:
        """The (rows,) labels, which must be present."""
        assert self.labels is not None
        return self.labels

    @property
    def cited_rows(self) -> Ints:
        """The number by which an explanation cites each row."""
        return self.row_numbers if self.sheet_rows is None else self.sheet_rows

    @lazy
    def duplicate_groups(self) -> Ints | None:
        """The index of the first row that each row duplicates, or None if no row counts as a duplicate."""
        # With a single feature, its type separates duplicates from chance: levels recur, sentences do not.
        sole_feature = self.features[0] if len(self.features) == 1 else None
        if self.ignores_duplicates or (
            sole_feature and sole_feature.is_nominal and not sole_feature.has_custom_distance
        ):
            return None
        is_sentence = None
        if isinstance(sole_feature, TextFeature):
            is_sentence = (
                map_codes(self.points[:, 0], is_sentence_like(to_string_array(sole_feature.levels)).astype(float)) == 1
            )
        return find_duplicate_groups(
            self.points, np.zeros(len(self)) if self.labels is None else self.labels, is_sentence
        )

    def get_source_rows(self) -> Table:
        """Return the rows of `source` that this dataset contains."""
        assert self.source is not None
        if len(self) == len(self.source):
            return self.source
        return self.source.take(np.searchsorted(self.source.row_numbers, self.row_numbers))

    def get_feature_values(self, feature_index: int) -> Floats:
        """Return the (rows, width) values of the feature at `feature_index`."""
        return self.points[:, self.schema.get_column_slice(feature_index)]

    def take(self, rows: Ints) -> "Dataset":
        """Return the subset at the indices `rows`."""
        if len(rows) == len(self) and (np.diff(rows) > 0).all():
            return self
        return replace(
            self,
            points=take_rows(self.points, rows),
            row_numbers=self.row_numbers[rows],
            labels=None if self.labels is None else self.labels[rows],
            row_names=None if self.row_names is None else self.row_names.take(rows),
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times[rows],
            display_columns=tuple((name, cells.take(rows)) for name, cells in self.display_columns),
            sheet_rows=None if self.sheet_rows is None else self.sheet_rows[rows],
        )

    def select_features(self, feature_indices: Sequence[int]) -> "Dataset":
        """Return the dataset with only the features at `feature_indices`, which must be ascending."""
        if len(feature_indices) == len(self.features):
            return self
        schema = replace(self.schema, features=tuple(self.features[index] for index in feature_indices))
        return replace(
            self, schema=schema, points=self.points.T[np.isin(self.schema.feature_indices, feature_indices)].T
        )

    def recode_points(self, features: tuple[Feature, ...]) -> Floats:
        """Return the matrix recoded for `features`, which differ from the dataset's only in their levels."""
        if all(old.categories == new.categories for old, new in zip(self.features, features, strict=True)):
            return self.points
        pairs = enumerate(zip(self.features, features, strict=True))
        return np.asfortranarray(
            np.hstack([old.recode_values(self.get_feature_values(index), new) for index, (old, new) in pairs])
        )

    def drop_unseen_members(self, training: Schema) -> Floats:
        """Return the matrix without set members that `training` lacks. Unseen categories keep their codes."""
        pairs = zip(self.features, training.features, strict=True)
        return self.recode_points(tuple(trained if feature.is_multi_column else feature for feature, trained in pairs))

    def recode(self, schema: Schema) -> "Dataset":
        """Return the dataset recoded for `schema`, which has the same columns but different levels."""

        def recode_values(values: Floats | None, old: Feature | None, new: Feature | None) -> Floats | None:
            return None if values is None or not old or not new else old.recode_values(values, new)

        labels = recode_values(self.labels, self.schema.target, schema.target)
        groups = recode_values(self.groups, self.schema.group, schema.group)
        return replace(self, schema=schema, points=self.recode_points(schema.features), labels=labels, groups=groups)

    def concat(self, batch: "Dataset") -> "Dataset":
        """Append `batch` as if one fit had read all rows. `batch` must have been encoded with this dataset's schema."""

        def merge(old: Feature | None, new: Feature | None) -> Feature | None:
            return old.merge_categories(new) if old and new else old

        schema = replace(
            self.schema,
            features=tuple(old.merge_categories(new) for old, new in zip(self.features, batch.features, strict=True)),
            target=merge(self.schema.target, batch.schema.target),
            group=merge(self.schema.group, batch.schema.group),
        )
        first = self.recode(schema)
        second = batch.recode(schema)
        names = None
        if self.row_names is not None or batch.row_names is not None:
            parts = (
                repeat_string("", len(rows)) if rows.row_names is None else rows.row_names for rows in (self, batch)
            )
            names = concat_chunked(parts)
        # An update continues the numbering, so that cited row numbers stay unique.
        sheet_rows = self.sheet_rows
        if sheet_rows is not None:
            last_row = sheet_rows[-1] + self.batch_ends[-1] - self.row_numbers[-1]
            sheet_rows = np.append(sheet_rows, batch.row_numbers + last_row)
        return Dataset(
            schema,
            np.hstack([first.points.T, second.points.T]).T,
            np.append(self.row_numbers, batch.row_numbers + self.batch_ends[-1]),
            np.append(self.batch_ends, batch.batch_ends + self.batch_ends[-1]),
            None if first.labels is None else np.append(first.labels, second.y_true),
            names,
            None if first.groups is None or second.groups is None else np.append(first.groups, second.groups),
            None if first.times is None or second.times is None else np.append(first.times, second.times),
            tuple(
                (name, pa.concat_arrays([cells, dict(batch.display_columns)[name]]))
                for name, cells in self.display_columns
            ),
            sheet_rows,
        )

    def has_duplicate_batch(self) -> bool:
        """Return whether the last batch has the same rows as an earlier one, in any order."""
        *earlier, last = np.split(
            np.arange(len(self)), np.searchsorted(self.row_numbers, self.batch_ends[:-1], "right")
        )
        candidates = [batch for batch in earlier if len(batch) == len(last) >= MIN_DUPLICATE_BATCH_ROWS]
        if not candidates:
            return False
        columns: list[Numbers | None] = [self.points, self.labels, self.groups, self.times]
        if self.row_names is not None and self.schema.identifier:
            columns.append(np.asarray(combine_chunks(self.row_names).dictionary_encode().indices))
        if not self.features:
            columns += [column.codes for column in self.schema.checks.columns] if self.schema.checks else []
            columns += [np.asarray(cells.dictionary_encode().indices) for _, cells in self.display_columns]
        group_ids = group_rows(
            np.column_stack([column for column in columns if column is not None]).astype(float)
        ).group_ids
        return any(np.array_equal(np.sort(group_ids[batch]), np.sort(group_ids[last])) for batch in candidates)
