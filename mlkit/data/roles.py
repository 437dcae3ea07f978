"""Assignment of column roles: which columns are features, and why the others are excluded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlkit.core.parallel import map_columns
from mlkit.data.arrow_types import is_binary_or_nested
from mlkit.data.column import Column
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.categorical import CategoricalFeature, OrdinalFeature
from mlkit.data.features.duration import wrap_at_midnight
from mlkit.data.features.infer import infer_feature, log_similar_categories
from mlkit.data.features.numeric import LatitudeFeature, LongitudeFeature, NumericFeature
from mlkit.data.features.sets import BitsFeature, SparseTagsFeature
from mlkit.data.features.text import TextFeature
from mlkit.data.identifiers import (
    find_added_columns,
    has_many_rows_per_value,
    is_identifier_name,
    is_mostly_distinct,
    is_prose,
    is_row_counter,
    is_row_counter_ignoring_na,
)
from mlkit.data.levels import make_level_keys
from mlkit.data.select import NameResolver
from mlkit.data.sentinels import detect_sentinel, warn_of_sentinel
from mlkit.data.table import Table
from mlkit.data.text import match_regex, to_string_array
from mlkit.errors import DataError, UsageError
from mlkit.log_messages import format_list, log_info, quote_text
from mlkit.options.base import Params, parse_assignment
from mlkit.options.shared import ColumnOptions, TargetOptions

TARGET = "target"
GROUP = "group"
TIME = "time"
NOT_SELECTED = "not selected"
IDENTIFIER = "identifier"
EMPTY = "no value"
ADDED = "added by mlkit"
OPAQUE = "nested or binary"
FEATURE_TYPE_BY_OPTION: dict[str, Callable[[str], Feature]] = {
    "numeric": partial(NumericFeature, unit=None),
    "categorical": CategoricalFeature,
    "bits": BitsFeature,
    "tags": SparseTagsFeature,
    "text": TextFeature,
}
"""The feature type that each option declares for the columns that it names."""


@dataclass
class ColumnRole:
    """The outcome for one column: encoded as a feature, excluded, or invalid."""

    name: str
    exclusion_reason: str | None = None
    """The reason why the column is not a feature."""
    encoded: EncodedColumn | None = None
    error: DataError | None = None
    markers: frozenset[str] = frozenset()
    is_group_candidate: bool = False
    """True for a feature that identifies entities with many rows each, and so may also group the rows."""
    is_inferred_identifier: bool = False
    """True for an identifier inferred from its cells alone. It becomes a feature if there is no other."""


def find_target(table: Table, params: TargetOptions) -> str | None:
    """Return the table's name for the target column, or None if no target is named."""
    return table.lookup.require(params.target, "target") if params.target else None


def _parse_ordinal(text: str, names: NameResolver) -> Feature:
    name, level_list = parse_assignment(text, "ordinal", "size=S,M,L")
    levels = tuple(level.strip() for level in level_list.split(","))
    if not all(levels) or len(make_level_keys(to_string_array(levels)).unique()) < len(levels):
        raise UsageError(f"--ordinal {quote_text(text)} has an empty or repeated level", "write it like size=S,M,L")
    return OrdinalFeature(names.require(name, "ordinal"), levels)


def parse_declared_types(names: NameResolver, params: ColumnOptions) -> dict[str, Feature]:
    """Return an unfitted feature, by column name, for each column whose type an option declares."""

    def iter_declarations() -> Iterator[Feature]:
        for option, feature_type in FEATURE_TYPE_BY_OPTION.items():
            yield from map(feature_type, names.select(getattr(params, option), option))
        yield from (_parse_ordinal(text, names) for text in params.ordinal or ())
        if params.geo:
            if len(pair := list(names.select(params.geo, "geo"))) != 2:
                raise UsageError("--geo takes two columns", "write it like --geo lat,lon")
            yield from (LatitudeFeature(pair[0]), LongitudeFeature(pair[1]))

    declared: dict[str, Feature] = {}
    for feature in iter_declarations():
        if declared.setdefault(feature.name, feature) != feature:
            raise UsageError(
                f"{feature.name} is declared both --{declared[feature.name].type_name} and --{feature.type_name}"
            )
    return declared


def find_declared_types(names: NameResolver, params: Params) -> dict[str, Feature]:
    """Return `parse_declared_types` for any subset of the columns, including declarations in pipeline steps."""
    declared: dict[str, Feature] = {}
    for step in (params, *getattr(params, "step_params", ())):
        for option in (*FEATURE_TYPE_BY_OPTION, "ordinal"):
            items = getattr(step, option, None) or ()
            # A comma either separates two names, or is part of one.
            parts = (part for item in items for part in ([item] if option == "ordinal" else [item, *item.split(",")]))
            for part in parts:
                with suppress(UsageError):
                    declared |= parse_declared_types(names, ColumnOptions(**{option: part}))
    return declared


def infer_role(
    table: Table, name: str, declared: Feature | None, is_named: bool, reads_prose: bool = False
) -> ColumnRole:
    """Infer the role of the column `name` from its cells. If `is_named`, it is never classed as an identifier."""
    column = Column(table, name)
    try:
        feature = declared or infer_feature(column)
        if feature is None:
            return ColumnRole(name, EMPTY)
        if type(feature) is CategoricalFeature and not is_named and is_binary_or_nested(column.array.type):
            return ColumnRole(name, OPAQUE)
        if type(feature) is CategoricalFeature and not declared and is_mostly_distinct(column):
            if not (is_named or (reads_prose and is_prose(column))):
                return ColumnRole(name, IDENTIFIER, is_inferred_identifier=True)
            if match_regex(column.distinct_texts, r"\pL").mean() > 0.5:
                feature = TextFeature(name)
                log_info(f"{name} is read as text")
        if not is_named and isinstance(feature, NumericFeature) and is_row_counter_ignoring_na(column):
            return ColumnRole(name, IDENTIFIER, is_inferred_identifier=True)
        encoded = feature.fit(column) if declared else detect_sentinel(wrap_at_midnight(column, feature.fit(column)))
    except DataError as error:
        return ColumnRole(name, error=error)
    if np.isnan(encoded.values[:1]).all() and np.isnan(encoded.values).all():
        return ColumnRole(name, EMPTY)
    if not is_named and isinstance(feature, NumericFeature) and is_row_counter(name, encoded.values):
        return ColumnRole(name, IDENTIFIER, is_inferred_identifier=True)
    return ColumnRole(name, None, encoded, markers=frozenset(column.markers_seen))


def _encode_with_fixed_type(table: Table, feature: Feature) -> ColumnRole:
    """Return the role of a column whose `feature` was inferred from more rows than `table` has."""
    column = Column(table, feature.name)
    if isinstance(feature, NumericFeature) and feature.sentinel is not None:  # an earlier step may have removed it
        encoded = detect_sentinel(replace(feature, sentinel=None).encode(column))
    elif feature.name in table.encoded_values:
        encoded = EncodedColumn(feature, table.encoded_values[feature.name])
    else:
        encoded = feature.encode(column)
    return ColumnRole(feature.name, None, encoded)


def assign_roles(
    table: Table,
    params: ColumnOptions,
    target: str | None,
    group: str | None = None,
    settled: Mapping[str, ColumnRole] | None = None,
) -> list[ColumnRole]:
    """Return the role of each column. Columns in `settled` keep that role and are not read."""
    names = table.lookup
    declared = parse_declared_types(names, params)
    for name in table.notation.marker_columns:
        names.require(name, "na")
    selected = names.select(params.columns, "columns") if params.columns else dict.fromkeys(table.names, False)
    excluded = names.select(params.exclude, "exclude")
    added = find_added_columns(table.names)

    def assign_role(name: str) -> ColumnRole:
        is_named = selected.get(name, False) or name in declared or name in table.fixed_features
        if settled and name in settled:
            return settled[name]
        if name == target:
            return ColumnRole(name, TARGET)
        if name == group and getattr(params, "time", None) and params.learns_distance and name not in excluded:
            return infer_role(table, name, declared.get(name), is_named=True)
        if name == group and not (selected.get(name) or name in table.fixed_features):
            return ColumnRole(name, TIME if getattr(params, "time", None) else GROUP)
        is_excluded = (
            name not in selected or name in excluded or (name in table.excluded_columns and not selected[name])
        )
        if not is_named and (is_identifier_name(name) or name in table.identifiers):
            if params.learns_distance and not is_excluded and has_many_rows_per_value(Column(table, name)):
                return replace(
                    infer_role(table, name, CategoricalFeature(name), is_named=True), is_group_candidate=True
                )
            return ColumnRole(name, IDENTIFIER)
        if is_excluded:
            return ColumnRole(name, NOT_SELECTED)
        if not is_named and name in added:
            return ColumnRole(name, ADDED)
        if name in table.fixed_features and name not in declared:
            return _encode_with_fixed_type(table, table.fixed_features[name])
        return infer_role(table, name, declared.get(name), is_named, params.uses_free_text)

    roles = map_columns(assign_role, table.names, len(table))
    if all(role.exclusion_reason for role in roles):
        return [infer_role(table, role.name, None, True) if role.is_inferred_identifier else role for role in roles]
    return roles


def log_roles(roles: list[ColumnRole]) -> None:
    """Log the excluded columns, the missing-value markers, and any suspicious levels or sentinel values."""
    for reason in (IDENTIFIER, EMPTY, OPAQUE, ADDED, GROUP, TIME):
        if names := [role.name for role in roles if role.exclusion_reason == reason]:
            log_info(f"left out of the features ({reason}): {format_list(names)}")
    log_missing_markers({role.name: role.markers for role in roles})
    for feature in (role.encoded.feature for role in roles if role.encoded):
        log_similar_categories(feature)
        warn_of_sentinel(feature)


def log_missing_markers(markers: dict[str, frozenset[str]]) -> None:
    """Log the texts that were parsed as missing values. `markers` has them by column name."""
    if names := [name for name, seen in markers.items() if seen]:
        texts = sorted(frozenset().union(*markers.values()))
        log_info(f"read {format_list(map(quote_text, texts))} as missing in {format_list(names)}")
