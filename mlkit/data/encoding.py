"""Encoding of a table as a dataset, by either inferring a schema or applying one."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mlkit import limits
from mlkit.core.arrays import Floats, iter_row_slices
from mlkit.core.grouping import mask_placeholder, select_grouping
from mlkit.core.parallel import map_columns, parallel_map
from mlkit.data.arrow_types import DataType
from mlkit.data.column import Column
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.infer import (
    encode_quantity,
    infer_feature,
    is_continuous,
    is_integer_class_target,
    log_similar_categories,
    parse_quantities,
)
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.sets import SparseTagsFeature, to_dense_tags
from mlkit.data.features.text import TextFeature
from mlkit.data.identifiers import is_unnamed
from mlkit.data.roles import IDENTIFIER, assign_roles, find_target, log_missing_markers, log_roles, parse_declared_types
from mlkit.data.schema import Schema, resolve_feature_names
from mlkit.data.storage import PandasColumn
from mlkit.data.table import Table
from mlkit.data.text import StringArray, combine_chunks, join_strings, repeat_string
from mlkit.errors import Advice, DataError, Message
from mlkit.log_messages import RowCountMessage, format_list, log_info, log_row_count, quote_text
from mlkit.options.learning import TargetMode
from mlkit.options.shared import ColumnOptions


def _has_repeats(column: Column) -> bool:
    return len(column.counts) < len(column) and bool((column.counts[column.is_present()] > 1).any())


def log_default_group(name: str) -> None:
    """Log that the column `name` is used as the default group."""
    fact = f"{name} repeats, so rows that share it are held out together"
    log_info(Message(fact, Advice("--no-group disables this", requires="--no-group")))


def infer_group(
    table: Table, identifiers: list[str], labels: Floats | None, is_classification: bool
) -> EncodedColumn | None:
    """Return and log the identifier column that groups the rows, or return None if there is none."""
    columns = (Column(table, name) for name in identifiers if not is_unnamed(name))
    candidates = [CategoricalFeature(column.name).fit(column) for column in columns if _has_repeats(column)]
    codes = [mask_placeholder(candidate.values) for candidate in candidates]
    if (best := select_grouping(codes, labels, is_classification)) is None:
        return None
    log_default_group(candidates[best].feature.name)
    return EncodedColumn(candidates[best].feature, codes[best])


def _stack_columns(columns: list[EncodedColumn], row_count: int) -> Floats:
    """Stack `columns` into one matrix. The list is emptied in the process, so that no column is held twice."""
    if len(columns) == 1 and columns[0].feature.is_scaled_jointly:
        return columns.pop().values
    stops = np.cumsum([column.feature.width for column in columns], dtype=np.intp)
    width = stops.max(initial=0)
    # Vectors arrive in row-major order, which is also the best layout for search.
    vector_width = sum(column.feature.width for column in columns if column.feature.is_scaled_jointly)
    points = np.empty((row_count, width), order="C" if vector_width > width / 2 else "F")
    pending = dict(enumerate(columns))
    columns.clear()

    def copy_column(index: int) -> None:
        feature, values = pending.pop(index)
        destination = points[:, stops[index] - feature.width : stops[index]]
        values = values.reshape(row_count, feature.width)
        parallel_map(lambda span: np.copyto(destination[span], values[span]), iter_row_slices(row_count, feature.width))

    map_columns(copy_column, range(len(stops)), row_count)
    return points


def encode_target(table: Table, name: str, use: TargetMode, declared: Feature | None = None) -> EncodedColumn:
    """Encode the target column `name` as numbers or as classes, depending on `use` and its cells."""
    column = Column(table, name)
    if use == "numbers":
        return encode_quantity(column)
    if use != "text" and name in table.fixed_features:
        return table.fixed_features[name].encode(column)
    if use != "text" and (declared is None or isinstance(declared, NumericFeature)):
        is_numeric = isinstance(infer_feature(column), NumericFeature)
        if use == "either" and (declared or (is_numeric and not is_integer_class_target(parse_quantities(column)))):
            return encode_quantity(column)
        if is_numeric and is_continuous(column.coerced_numbers):
            declare = Advice(f"if they are classes, add --categorical {quote_text(name)}", requires="--categorical")
            raise DataError(f"{name} holds continuous numbers, not classes", "use mlkit regress", declare)
    encoded = CategoricalFeature(name).fit(column)
    log_missing_markers({name: frozenset(column.markers_seen)})
    if use != "text":
        check_class_count(encoded.feature)
        log_similar_categories(encoded.feature)
    return encoded


def encode_times(table: Table, name: str, declared: Feature | None = None) -> EncodedColumn:
    """Encode the --time column `name`, which must be ordered and have no missing values."""
    column = Column(table, name)
    feature = declared or infer_feature(column)
    if feature is None or feature.is_nominal or feature.is_multi_column:
        raise DataError(
            f"--time needs dates or numbers, and {name} has neither",
            "specify their format with --date-format",
            Advice("give their order with --ordinal", requires="--ordinal"),
        )
    encoded = feature.fit(column)
    if (is_missing := np.isnan(encoded.values)).any():
        raise DataError(
            f"{table.format_location(int(is_missing.argmax()), name)}: the row has no time",
            "fill it in, or remove the row",
        )
    return encoded


def check_class_count(target: Feature) -> None:
    """Raise DataError if `target` has more classes than the limit."""
    if len(target.categories) > limits.MAX_CLASSES:
        cause = f"{target.name} has {len(target.categories):,} classes; the limit is {limits.MAX_CLASSES:,}"
        raise DataError(cause, Advice("check -t", requires="-t"), "for a numeric target, use mlkit regress")


def _choose_set_encoding(column: EncodedColumn, takes_sparse_sets: bool) -> EncodedColumn:
    if isinstance(column.feature, SparseTagsFeature) and not (
        takes_sparse_sets and column.feature.is_sparse(len(column.values))
    ):
        return to_dense_tags(column)
    return column


def _get_index_labels(table: Table) -> StringArray | None:
    """Return the labels of a data frame's index as text, or None if they only count the rows from 0."""
    index = table.index
    if index is None or (index.dtype.kind in "iu" and np.array_equal(index, table.row_numbers - 1)):
        return None
    levels = (PandasColumn(index.get_level_values(level).to_series()).to_text(".") for level in range(index.nlevels))
    return join_strings(*levels, separator=" ")


def _build_dataset(table: Table, schema: Schema, columns: list[EncodedColumn], *row_arrays: Floats | None) -> Dataset:
    """Build a dataset from the feature `columns` and from `row_arrays`: the labels, groups and times."""
    names = table.get_text(schema.identifier) if schema.identifier else _get_index_labels(table)
    row_numbers = table.row_numbers
    # Copy, since each may be a view of a data frame that the caller can mutate.
    labels, groups, times = (None if values is None else values.copy() for values in row_arrays)
    points = _stack_columns(columns, len(table))
    batch_ends = np.array([row_numbers.max(initial=0)])
    return Dataset(schema, points, row_numbers, batch_ends, labels, names, groups, times, sheet_rows=table.sheet_rows)


def fit_dataset(table: Table, params: ColumnOptions, use: TargetMode, ignores_faults: bool = False) -> Dataset:
    """Infer each column's role and type, and encode `table`. An invalid column raises unless `ignores_faults`."""
    target_name = find_target(table, params)
    option = "time" if getattr(params, "time", None) else "group"
    group_name = table.lookup.require(given, option) if (given := getattr(params, option, None)) is not None else None
    roles = assign_roles(table, params, target_name, group_name)
    target: Feature | None = CategoricalFeature(target_name) if target_name else None
    labels = None
    if target_name and use != "unread":
        target, labels = encode_target(
            table, target_name, use, parse_declared_types(table.lookup, params).get(target_name)
        )
    if not ignores_faults and (error := next((role.error for role in roles if role.error), None)):
        raise error
    log_roles(roles)
    identifiers = [role.name for role in roles if role.exclusion_reason == IDENTIFIER]
    identifier = min(identifiers, key=is_unnamed, default=None)
    identifiers += [role.name for role in roles if role.is_group_candidate]
    columns = [role.encoded for role in roles if role.encoded]
    roles.clear()
    columns = [_choose_set_encoding(column, params.supports_sparse_sets(len(columns))) for column in columns]
    features = tuple(column.feature for column in columns)
    group = groups = time = times = None
    if group_name and option == "time":
        time, times = encode_times(table, group_name, parse_declared_types(table.lookup, params).get(group_name))
    elif group_name:
        group, groups = encode_target(table, group_name, "text")
    elif params.infers_group:
        group, groups = infer_group(table, identifiers, labels, bool(target and target.categories)) or (None, None)
    label_type = _get_value_type(table, target_name) if target_name and labels is not None else None
    schema = Schema(features, table.notation, target, group, time, identifier, label_type)
    dataset = _build_dataset(table, schema, columns, labels, groups, times)
    return replace(dataset, ignores_duplicates=getattr(params, "no_group", False))


def _get_value_type(table: Table, name: str) -> DataType | None:
    """Return the Arrow value type of the column `name`, or None if it is untyped text."""
    if table.columns[name].typed_array is None:
        return None
    data_type = table.get_array(name).type
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _format_unseen_message(name: str, values: Iterable[str]) -> str:
    return f"{name} has values that no training row has: {format_list(values, 4)}"


def encode_like(table: Table, training: Dataset, with_labels: bool = False) -> Dataset:
    """Encode `table` with the schema of `training`. `with_labels` includes labels, groups and times.

    If the group column is absent, each row is its own group.
    """
    schema = training.schema
    table = table.apply_training_notation(training.schema.notation)
    corrections = schema.checks.correct(table) if schema.checks else None
    table = corrections.to_parsable_table() if corrections else table
    target = schema.target if with_labels and training.labels is not None else None
    group = schema.group if with_labels and schema.group and table.lookup.find(schema.group.name) else None
    time = schema.time if with_labels else None
    required = [*schema.features, *filter(None, (target, group, time))]

    def encode_column(pair: tuple[str, Feature]) -> tuple[EncodedColumn, frozenset[str]]:
        column = Column(table, pair[0])
        return pair[1].with_format_from(table.fixed_features.get(pair[0])).encode(column), frozenset(
            column.markers_seen
        )

    names = resolve_feature_names(table, required)
    results = map_columns(encode_column, zip(names, required, strict=True), len(table))
    log_missing_markers({name: markers for name, (_, markers) in zip(names, results, strict=True)})
    columns = [encoded for encoded, _ in results]
    results.clear()
    time, times = columns.pop() if time else (None, None)
    group, groups = columns.pop() if group else (None, None)
    if with_labels and schema.group and not group:
        group = schema.group
        groups = np.full(len(table), np.nan)
    target, labels = columns.pop() if target else (schema.target, None)
    features = tuple(column.feature for column in columns)
    for old, new in zip(schema.features, features, strict=True):
        if type(new) is not TextFeature and (unseen := new.get_unseen_categories(old)):
            log_info(RowCountMessage(_format_unseen_message, new.name, unseen))
            log_similar_categories(new)
    identifier = table.lookup.find(schema.identifier) if schema.identifier else None
    query_schema = Schema(features, table.notation, target, group, time, identifier, schema.label_type, schema.checks)
    dataset = replace(_build_dataset(table, query_schema, columns, labels, groups, times), corrections=corrections)
    return (
        replace(dataset, display_columns=get_display_columns(table, [name for name, _ in training.display_columns]))
        if with_labels
        else dataset
    )


def get_display_columns(table: Table, names: Iterable[str]) -> tuple[tuple[str, StringArray], ...]:
    """Return (name, text cells) pairs for `names`. A column that `table` lacks is all missing."""
    resolved = {name: table.lookup.find(name) for name in names}
    return tuple(
        (name, combine_chunks(table.get_text(table_name)) if table_name else repeat_string("", len(table)))
        for name, table_name in resolved.items()
    )


def can_restore_empty_rows(table: Table, training: Dataset) -> bool:
    """Return whether `table` has skipped delimiter-only rows, and only feature columns to identify its rows."""
    return table.empty_rows is not None and len(table.names) == len(training.features)


def restore_empty_rows(table: Table) -> Table:
    """Return `table` with its skipped delimiter-only rows restored, and log their count."""
    if table.empty_rows is not None:
        log_row_count(len(table.empty_rows), "kept {} of bare separators, so that answers stay in line")
    return table.with_empty_rows()


def encode_queries(table: Table, training: Dataset, with_labels: bool = False) -> tuple[Table, Dataset]:
    """Return `table` as it will be written with the results, and its encoded rows."""
    table = table.apply_training_notation(training.schema.notation)
    queries = encode_like(table, training, with_labels)
    # Results align by position only, and if other values are missing, a delimiter-only row is probably a real row.
    if can_restore_empty_rows(table, training) and not table.has_blank_lines and np.isnan(queries.points).any():
        return encode_queries(restore_empty_rows(table), training, with_labels)
    return table, queries


def require_features(dataset: Dataset, table: Table) -> None:
    """Raise DataError if `dataset` has no features."""
    if not dataset.points.shape[1]:
        raise DataError(
            f"{table.source} has no column to use as a feature",
            "see why with mlkit describe",
            Advice("select columns with -c", requires="-c"),
        )
