"""Readers for the labels, predictions and probabilities in a scored file from any tool."""

from dataclasses import replace

import numpy as np

from mlkit.core.arrays import Floats, Mask, map_codes
from mlkit.core.parallel import map_columns
from mlkit.data.column import Column
from mlkit.data.encoding import check_class_count
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.infer import parse_quantities
from mlkit.data.formatting import count_decimals
from mlkit.data.levels import match_labels
from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.log_messages import format_list

SUM_TOLERANCE = 0.005
"""Tolerance on a row's probability sum: the rounding error of three significant digits over ten classes."""
MAX_ROUNDING_ERROR = 0.05
"""Cap on the assumed rounding error, so that a probability written as 1 is not treated as a rounded 0.5."""
RANGE_TOLERANCE = 1e-6
"""Tolerance outside [0, 1] for a probability. Heuristic, to allow for float32 rounding."""


def read_classes(column: Column) -> tuple[CategoricalFeature, Floats]:
    """Return `column` as a categorical feature, and its (rows,) codes with NaN for missing values."""
    feature, codes = CategoricalFeature(column.name).fit(column)
    check_class_count(feature)
    assert isinstance(feature, CategoricalFeature)
    return feature, codes


def read_predictions(column: Column, target: CategoricalFeature) -> tuple[CategoricalFeature, Floats]:
    """Return `target` extended by any classes that occur only in predictions, and the (rows,) predicted codes."""
    feature, codes = replace(target, levels=()).encode(column)
    check_class_count(feature)
    target_codes = match_labels(feature.categories, target.levels)
    is_new = np.isnan(target_codes)
    if len(target.levels) > 1 and feature.categories and is_new.all():
        raise DataError(
            f"no prediction ({format_list(feature.categories, 4)}) is a class "
            f"of {target.name} ({format_list(target.levels, 4)})",
            "check -t and --predicted, or use the same class labels in both",
        )
    target_codes[is_new] = len(target.levels) + np.arange(is_new.sum())
    new_classes = tuple(feature.categories[code] for code in np.flatnonzero(is_new))
    return replace(target, levels=target.levels + new_classes), map_codes(codes, target_codes)


def find_probability_columns(table: Table, prefix: str, classes: tuple[str, ...]) -> dict[str, float]:
    """Map each prob_ column name to the code of its class, or to NaN if it matches no class."""
    column_prefix = prefix + "prob_"
    names = [name for name in table.names if name.startswith(column_prefix)]
    return dict(zip(names, match_labels([name.removeprefix(column_prefix) for name in names], classes), strict=True))


def validate_probability_columns(table: Table, prefix: str, classes: tuple[str, ...]) -> dict[str, float]:
    """Return `find_probability_columns`, but reject unmatched or duplicate names that would distort the scores."""
    columns = find_probability_columns(table, prefix, classes)
    unmatched = [name for name, code in columns.items() if np.isnan(code)]
    codes = [int(code) for code in columns.values() if not np.isnan(code)]
    if unmatched and (absent := np.setdiff1d(np.arange(len(classes)), codes)).size:
        raise DataError(
            f"{format_list(unmatched, 4)} fits no class, "
            f"and {format_list((classes[code] for code in absent), 4)} has no column",
            f"name each column {prefix}prob_<class>, with zeros for a class that the model lacks, or remove it",
        )
    if len(set(codes)) < len(codes):
        duplicate_code = np.bincount(codes).argmax()
        names = format_list(name for name, code in columns.items() if code == duplicate_code)
        raise DataError(f"{names} all stand for the class {classes[duplicate_code]}", "keep one of them")
    return columns


def read_scores(table: Table, name: str, is_needed: Mask, are_probabilities: bool = False) -> Floats:
    """Return the numbers of column `name` in the `is_needed` rows. Raise `DataError` if any is missing."""
    column = Column(table, name)
    values = parse_quantities(column)
    if (is_missing := np.isnan(values) & is_needed).any():
        location = table.format_location(int(is_missing.argmax()), name)
        raise DataError(f"{location}: the cell is empty, but its row has a label", "fill or remove the row")
    if are_probabilities and (is_out_of_range := np.abs(values - 0.5) > 0.5 + RANGE_TOLERANCE).any():
        raise column.make_error(int(is_out_of_range.argmax()), "is not a probability between 0 and 1")
    return values if is_needed.all() else values[is_needed]


def _find_unnormalized_rows(probabilities: Floats) -> Mask:
    """Return a (rows,) mask of the rows whose sum differs from 1 by more than rounding can explain."""
    excess = probabilities.sum(axis=1) - 1
    if (np.abs(excess) <= SUM_TOLERANCE).all():
        return np.zeros(len(excess), bool)
    half_unit = 0.5 * 10.0 ** -count_decimals(probabilities.ravel("K"))
    max_excess = min(half_unit, MAX_ROUNDING_ERROR) * (probabilities > 0).sum(axis=1)
    max_deficit = half_unit * probabilities.shape[1]
    return np.asarray((excess > max_excess + SUM_TOLERANCE) | (-excess > max_deficit + SUM_TOLERANCE))


def read_probabilities(table: Table, prefix: str, classes: tuple[str, ...], is_labelled: Mask) -> Floats | None:
    """Return (labelled rows, classes) probabilities, or None. Classes known only from a prob_ column come last."""
    columns = validate_probability_columns(table, prefix, classes)
    if not columns:
        return None
    probabilities = np.zeros((np.count_nonzero(is_labelled), len(classes)), order="F")
    matched = {name: int(code) for name, code in columns.items() if not np.isnan(code)}

    def read_column(name: str) -> Floats:
        return read_scores(table, name, is_labelled, are_probabilities=True)

    for code, values in zip(matched.values(), map_columns(read_column, matched, len(table)), strict=True):
        probabilities[:, code] = values
    if len(classes) == 2 and len(columns) == 1:
        [code] = matched.values()
        probabilities[:, 1 - code] = 1 - probabilities[:, code]
    # If the matched columns already sum to 1, the unmatched columns are unrelated.
    unmatched = [name for name in columns if name not in matched]
    if unmatched and (np.abs(probabilities.sum(axis=1) - 1) > 1e-9).any():
        with_unmatched = np.column_stack([probabilities, *map(read_column, unmatched)])
        if not _find_unnormalized_rows(with_unmatched).any() or _find_unnormalized_rows(probabilities).any():
            probabilities = with_unmatched
    if (is_unnormalized := _find_unnormalized_rows(probabilities)).any():
        row = int(is_unnormalized.argmax())
        raise DataError(
            f"{table.format_location(np.flatnonzero(is_labelled)[row])}: the probabilities add up to "
            f"{probabilities[row].sum():.4g}, not 1",
            f"give every class a {prefix}prob_ column",
            "for scores that are not probabilities, use mlkit roc --score",
        )
    return probabilities
