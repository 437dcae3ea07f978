"""Decoding of a dataset back into a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import Floats
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.storage import ArrowColumn, StoredColumn, TextColumn
from mlkit.data.table import Table
from mlkit.data.text import repeat_string


def decode_column(feature: Feature, values: Floats) -> StoredColumn:
    """Return a column that `feature` encodes as the (rows, width) `values`."""
    is_missing = np.isnan(values[:, 0])
    typed = feature.to_arrow(np.nan_to_num(values))
    if typed is None:
        return TextColumn(feature.format_cells(values))
    return ArrowColumn(typed.take(pa.array(np.arange(len(values)), mask=is_missing)))


def decode_dataset(dataset: Dataset, header: Sequence[str], as_text: bool = False) -> Table:
    """Decode `dataset` into a table with the columns `header`. Columns that no step reads are empty.

    `as_text` formats each cell in its column's format; it is for the full training set of a schema with checks.
    """
    schema = dataset.schema
    columns: dict[str, StoredColumn] = dict.fromkeys(header, TextColumn(repeat_string("", len(dataset))))
    columns |= {name: TextColumn(cells) for name, cells in dataset.display_columns}
    if schema.identifier and dataset.row_names is not None:
        columns[schema.identifier] = TextColumn(dataset.row_names)
    for feature, values in (
        (schema.target, dataset.labels),
        (schema.group, dataset.groups),
        (schema.time, dataset.times),
    ):
        if feature and values is not None:
            columns[feature.name] = decode_column(feature, values[:, None])
    columns |= {
        feature.name: decode_column(feature, dataset.get_feature_values(index))
        for index, feature in enumerate(dataset.features)
    }
    if as_text:
        for index, feature in enumerate(dataset.features):
            decimal = schema.notation.get_decimal(feature.name)
            columns[feature.name] = TextColumn(feature.format_cells(dataset.get_feature_values(index), decimal))
        columns |= (
            {column.name: TextColumn(column.texts(column.codes)) for column in schema.checks.columns}
            if schema.checks
            else {}
        )
    table = Table(columns, list(columns), "the stored rows", schema.notation, is_decimal_given=True)
    table = replace(table, subset_row_numbers=dataset.row_numbers, identifiers=tuple(filter(None, [schema.identifier])))
    return table.with_sheet_rows(dataset.sheet_rows)
