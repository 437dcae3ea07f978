"""The traits that distinguish each cluster from the whole table."""

from typing import Any, NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, count_codes, divide, drop_nan, pack_pairs, subsample_evenly, unpack_pairs
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.sets import MultiHotFeature
from mlkit.data.features.vector import VectorFeature

MAX_TRAITS = 3
"""Maximum traits reported per cluster. Set by hand, to keep the report short."""
MIN_EFFECT_SIZE = 0.4
"""Minimum effect size of a trait, in standard deviations. Set by hand."""
REDUNDANT_CORRELATION = 0.9
"""Absolute correlation at which a trait is redundant: the cut-off of caret's findCorrelation."""
IMPLICATION_THRESHOLD = 0.99
"""A level is also redundant if this fraction of the rows with another level have it. Set by hand, to allow typos."""
MAX_COMPARED_ROWS = 20_000
"""Maximum rows on which traits are compared. Set by hand, to bound the time."""


class ClusterTrait(NamedTuple):
    """A report entry, with the (rows,) column and the level, if any, that it describes."""

    entry: dict[str, Any]
    column: Floats
    level: int | None = None

    def sample_values(self) -> Floats:
        """Return a subsample of `column`, as a 0/1 indicator if `level` is set. Missing values stay NaN."""
        values = subsample_evenly(self.column, MAX_COMPARED_ROWS)
        return values if self.level is None else np.where(np.isnan(values), np.nan, values == self.level)

    def is_redundant_with(self, other: "ClusterTrait") -> bool:
        """Return whether this trait is implied by, or strongly correlated with, `other`."""
        pairs = np.array([self.sample_values(), other.sample_values()])
        pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
        if not pairs.size:
            return False
        values, other_values = pairs
        are_levels = self.level is not None and other.level is not None
        if are_levels and divide(values @ other_values, other_values.sum(), 0) >= IMPLICATION_THRESHOLD:
            return True
        covariance = np.mean((values - values.mean()) * (other_values - other_values.mean()))
        return bool(abs(divide(covariance, values.std() * other_values.std(), 0)) >= REDUNDANT_CORRELATION)


def to_report_value(feature: Feature, values: Floats) -> float | str:
    """Return the (width,) `values` of `feature` as a float if it is a plain number, otherwise as a string."""
    is_plain = feature.is_plain_number
    return float(values[0]) if is_plain else str(feature.format_cells(values[None])[0].as_py())


def _find_mean_traits(feature: Feature, column: Floats, labels: Ints, count: int) -> dict[int, ClusterTrait]:
    """Return a trait for each cluster whose mean of `column` differs by at least `MIN_EFFECT_SIZE`."""
    values = drop_nan(column)
    labels = labels[~np.isnan(column)]
    means = divide(np.bincount(labels, values, count), np.bincount(labels, minlength=count), values.mean())
    overall = to_report_value(feature, values.mean(keepdims=True))
    effects = divide(means - values.mean(), values.std(), 0)
    traits = {}
    for index in np.flatnonzero(np.abs(effects) >= MIN_EFFECT_SIZE):
        entry = {"column": feature.name, "value": to_report_value(feature, means[[index]]), "overall": overall}
        traits[int(index)] = ClusterTrait(entry | {"effect": float(effects[index])}, column)
    return traits


def _find_level_traits(feature: Feature, member: str | None, column: Floats, labels: Ints) -> dict[int, ClusterTrait]:
    """Return, for each cluster, a trait for its most over-represented level, if that reaches `MIN_EFFECT_SIZE`."""
    codes = drop_nan(column)
    labels = labels[~np.isnan(column)]
    overall_fractions = count_codes(codes, 2) / len(codes)
    keys, counts = np.unique(pack_pairs(labels, codes.astype(np.intp)), return_counts=True)
    clusters, level = unpack_pairs(keys)
    fractions = counts / np.bincount(labels)[clusters]
    # Cohen's h, which like a standardised mean difference does not overweight rare levels.
    effects = (
        2
        * (np.arcsin(np.sqrt(fractions)) - np.arcsin(np.sqrt(overall_fractions[level])))
        * (member is None or level == 1)
    )
    traits = {}
    for index in np.flatnonzero(effects >= MIN_EFFECT_SIZE)[np.argsort(effects[effects >= MIN_EFFECT_SIZE])]:
        code = int(level[index])
        value = member or (feature.categories[code] if feature.categories else str(code))
        entry = {
            "column": feature.name,
            "value": value,
            "share": float(fractions[index]),
            "overall": float(overall_fractions[code]),
        }
        traits[int(clusters[index])] = ClusterTrait(entry | {"effect": float(effects[index])}, column, code)
    return traits


def _find_column_traits(
    feature: Feature, member: str | None, column: Floats, labels: Ints, count: int
) -> dict[int, ClusterTrait]:
    has_levels = feature.is_plain_number or bool(feature.categories)
    is_binary = has_levels and np.isin(drop_nan(column), (0, 1)).all()
    if feature.is_nominal or member is not None or is_binary:
        return _find_level_traits(feature, member, column, labels)
    return _find_mean_traits(feature, column, labels, count)


def _select_strongest(traits: list[ClusterTrait]) -> list[dict[str, Any]]:
    """Return the entries of the strongest `traits`, skipping any that is redundant with a stronger one."""
    selected: list[ClusterTrait] = []
    for trait in sorted(traits, key=lambda candidate: -round(abs(candidate.entry["effect"]), 9)):
        if len(selected) < MAX_TRAITS and not any(map(trait.is_redundant_with, selected)):
            selected.append(trait)
    return [trait.entry for trait in selected]


def find_traits(rows: Dataset, labels: Ints, count: int) -> list[list[dict[str, Any]]]:
    """Return the traits of each of `count` clusters, strongest first, given the (rows,) cluster `labels`."""
    columns = [
        _find_column_traits(feature, member, column, labels, count)
        for feature_index, feature in enumerate(rows.features)
        if not isinstance(feature, VectorFeature)  # a single embedding coordinate is not interpretable
        for member, column in zip(
            feature.members if isinstance(feature, MultiHotFeature) else [None],
            rows.get_feature_values(feature_index).T,
            strict=True,
        )
        if not np.isnan(column).all()
    ]
    return [_select_strongest([traits[index] for traits in columns if index in traits]) for index in range(count)]
