"""Structural missingness: values that are always missing for a category, such as joint income of single applicants."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, count_codes, drop_nan
from mlkit.core.statistics import compute_enrichment_p_values
from mlkit.data.dataset import Dataset
from mlkit.data.features.categorical import CategoricalFeature, OrdinalFeature
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info

MIN_LEVEL_ROWS = 10
"""Minimum number of rows of a level for a rule, however rare missing values are elsewhere. Set by hand."""
MAX_EXCEPTION_FRACTION = 0.005
"""Fraction of a level's rows that may still have a value, to allow for data entry errors. Set by hand."""
FAMILY_ERROR_RATE = 1e-4
"""Maximum probability per table that values missing at random produce a rule. Set by hand."""
BINARY_CHECK_ROWS = 100
"""Number of leading rows checked for a third distinct value before a numeric column is scanned in full. Set by hand."""


class MissingnessRule(NamedTuple):
    """Rule that the feature `feature_index` is missing wherever the feature `category_index` has one of `levels`."""

    feature_index: int
    category_index: int
    """Index of the categorical feature that the rule conditions on."""
    levels: Floats

    def match_rows(self, rows: Dataset) -> Mask:
        """Return a mask of shape (rows,) of the `rows` that have one of `levels`."""
        return np.isin(rows.get_feature_values(self.category_index)[:, 0], self.levels)


class _CandidateCategory(NamedTuple):
    """Feature whose levels may imply missing values."""

    feature_index: int
    levels: Floats
    codes: Floats
    """Level index of each row, of shape (rows,)."""
    level_counts: Ints
    """Number of rows per level, of shape (levels,)."""


def _iter_categories(rows: Dataset) -> Iterator[_CandidateCategory]:
    """Yield each categorical feature and each binary numeric feature."""
    for feature_index, feature in enumerate(rows.features):
        values = rows.get_feature_values(feature_index)[:, 0]
        if isinstance(feature, CategoricalFeature | OrdinalFeature):
            level_count = len(feature.levels)
            yield _CandidateCategory(
                feature_index, np.arange(level_count, dtype=float), values, count_codes(values, level_count)
            )
        elif feature.is_plain_number and len(np.unique(drop_nan(values[:BINARY_CHECK_ROWS]))) <= 2:
            levels, level_counts = np.unique(drop_nan(values), return_counts=True)
            if len(levels) == 2:
                yield _CandidateCategory(
                    feature_index, levels, np.where(np.isnan(values), np.nan, values == levels[1]), level_counts
                )


def _find_feature_rules(
    feature_index: int, is_missing: Mask, categories: list[_CandidateCategory], alpha: float
) -> Iterator[MissingnessRule]:
    """Yield one feature's rules by decreasing coverage. Each is tested on the rows that earlier rules do not cover."""
    missing_rows = np.flatnonzero(is_missing)
    candidates = []
    for category in categories:
        counts = category.level_counts
        observed_counts = counts - count_codes(category.codes[missing_rows], len(counts))
        if len(
            empty_levels := np.flatnonzero(
                (counts >= MIN_LEVEL_ROWS) & (observed_counts <= MAX_EXCEPTION_FRACTION * counts)
            )
        ):
            candidates.append((category, empty_levels))
    is_uncovered = np.ones(len(is_missing), bool)
    for category, empty_levels in sorted(candidates, key=lambda pair: -pair[0].level_counts[pair[1]].sum()):
        counts = count_codes(category.codes[is_uncovered], len(category.levels))
        missing_counts = count_codes(category.codes[is_uncovered & is_missing], len(category.levels))
        p_values = compute_enrichment_p_values(
            missing_counts[empty_levels], counts[empty_levels], missing_counts.sum(), counts.sum()
        )
        if len(significant := empty_levels[p_values < alpha]):
            is_uncovered &= ~np.isin(category.codes, significant)
            yield MissingnessRule(feature_index, category.feature_index, category.levels[significant])


def find_missingness_rules(rows: Dataset, feature_indices: Sequence[int]) -> tuple[MissingnessRule, ...]:
    """Return the rules for `feature_indices` that pass a Bonferroni-corrected significance test."""
    missing_masks = {
        feature_index: np.isnan(rows.get_feature_values(feature_index)[:, 0]) for feature_index in feature_indices
    }
    missing_masks = {
        feature_index: is_missing
        for feature_index, is_missing in missing_masks.items()
        if is_missing.sum() >= MIN_LEVEL_ROWS
    }
    if not missing_masks:
        return ()
    categories = list(_iter_categories(rows))
    # `test_count` is independent of `feature_indices`, so that every batch gets the same rules.
    test_count = len(rows.features) * sum(
        np.count_nonzero(category.level_counts >= MIN_LEVEL_ROWS) for category in categories
    )
    alpha = FAMILY_ERROR_RATE / max(test_count, 1)
    return tuple(
        rule
        for feature_index, is_missing in missing_masks.items()
        for rule in _find_feature_rules(feature_index, is_missing, categories, alpha)
    )


def mask_structural_missing(rules: Sequence[MissingnessRule], rows: Dataset) -> Mask:
    """Return a mask of shape (rows, columns) of the cells that `rules` expect to be missing."""
    is_expected = np.zeros(rows.points.shape, bool, order="F")
    for rule in rules:
        is_expected[:, rows.schema.get_column_slice(rule.feature_index)] |= rule.match_rows(rows)[:, None]
    return is_expected


def _format_unfilled(count: int, name: str, condition: str) -> str:
    return f"left {format_count(count, 'gap')} in {name}, which has no value where {condition}; --fill-all fills them"


def log_structural_missing(rules: Sequence[MissingnessRule], filled: Dataset) -> None:
    """Log how many values each rule leaves missing in `filled`. Each value counts towards its first rule only."""
    counted_rows: dict[int, Ints] = {}
    for rule in rules:
        unfilled = np.flatnonzero(
            np.isnan(filled.get_feature_values(rule.feature_index)[:, 0]) & rule.match_rows(filled)
        )
        already_counted = counted_rows.get(rule.feature_index, unfilled[:0])
        counted_rows[rule.feature_index] = np.union1d(already_counted, unfilled)
        if count := len(counted_rows[rule.feature_index]) - len(already_counted):
            category = filled.features[rule.category_index]
            condition = (
                f"{category.name} is {format_list(category.format_for_display(rule.levels[:, None]).to_pylist(), 4)}"
            )
            log_info(RowCountMessage(_format_unfilled, count, filled.features[rule.feature_index].name, condition))
