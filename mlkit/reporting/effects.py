"""Mean of the target per bin of a feature, and its trend across the bins."""

from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, Ints, count_codes, divide
from mlkit.data.features.base import Feature
from mlkit.data.features.infer import MAX_MIXED_LEVELS
from mlkit.data.levels import parse_boolean
from mlkit.reporting.bins import bin_values

MAX_EFFECT_LEVELS = 30
"""Number of most frequent levels listed for a categorical feature; the rest are pooled. Heuristic."""
MARGIN_STANDARD_ERRORS = 2
"""Conventional interval half-width, in standard errors. Two means differ if their intervals do not overlap."""
MIN_PROMINENCE = 0.5
"""Minimum prominence of a peak or dip on both sides, as a fraction of the range of the means. Heuristic."""


def find_true_class(classes: tuple[str, ...]) -> int | None:
    """Return the code of the only class that means yes or true, or None unless all `classes` are boolean words."""
    booleans = [parse_boolean(label) for label in classes]
    return None if None in booleans or booleans.count(True) != 1 else booleans.index(True)


def infer_positive_class(classes: tuple[str, ...], y_true: Floats) -> int | None:
    """Return the code of the class that means yes, or else of the minority class. Return None unless binary."""
    if len(classes) != 2:
        return None
    true_code = find_true_class(classes)
    return int(np.nanmean(y_true) <= 0.5) if true_code is None else true_code


def compute_group_means(groups: Ints, values: Floats, group_count: int) -> Floats:
    """Return the (group_count,) means of (rows,) `values`, with NaN for an empty group."""
    return divide(np.bincount(groups, values, group_count), np.bincount(groups, minlength=group_count))


def count_classes_by_group(groups: Ints, y_true: Floats, group_count: int, class_count: int) -> Ints:
    """Return the (group_count, class_count) contingency table of (rows,) `groups` and class codes `y_true`."""
    return count_codes(groups * class_count + y_true, group_count * class_count).reshape(group_count, class_count)


def _find_most_affected_class(counts: Ints) -> int:
    """Return the class whose fraction has the largest between-group sum of squares."""
    sizes = counts.sum(axis=1, keepdims=True)
    return int((sizes * (counts / sizes - counts.sum(axis=0) / sizes.sum()) ** 2).sum(axis=0).argmax())


def _classify_trend(means: Floats, margins: Floats, high: int, low: int, ordered_count: int) -> str:
    """Name the trend of the (bins,) `means`, given the indices of the significantly `high` and `low` bins."""
    if max(high, low) >= ordered_count:
        return "varies"
    ends = [0, ordered_count - 1]
    min_prominence = MIN_PROMINENCE * (means[high] - means[low])
    has_peak = (means[high] - means[ends] > np.maximum(min_prominence, margins[high] + margins[ends])).all()
    has_dip = (means[ends] - means[low] > np.maximum(min_prominence, margins[low] + margins[ends])).all()
    if has_peak or has_dip:
        return "varies" if has_peak and has_dip else "peaks" if has_peak else "dips"
    if (high > low) != (means[ordered_count - 1] > means[0]):
        return "varies"
    return "rises" if high > low else "falls"


def compute_effects(feature: Feature, values: Floats, y_true: Floats, classes: tuple[str, ...]) -> dict[str, Any]:
    """Return the mean outcome per level or range of a feature's (rows, width) `values`, and its trend.

    The outcome is the label, or the fraction of the positive class. With more than two classes, that is the class
    which `feature` affects most. Text, set and vector features have no levels to list.
    """
    result: dict[str, Any] = {"positive": None, "direction": None, "highest": None, "lowest": None, "effects": []}
    if feature.is_multi_column or (feature.is_nominal and feature.has_custom_distance):
        return result
    names, assignments, ordered_count = bin_values(
        feature, values[:, 0], MAX_EFFECT_LEVELS if feature.categories else MAX_MIXED_LEVELS
    )
    if classes:
        positive = infer_positive_class(classes, y_true)
        if positive is None:
            positive = _find_most_affected_class(count_classes_by_group(assignments, y_true, len(names), len(classes)))
        result["positive"] = classes[positive]
        y_true = (y_true == positive).astype(float)
    sizes = np.bincount(assignments)
    means = compute_group_means(assignments, y_true, len(names))
    result["effects"] = [
        {"value": name, "rows": size, "outcome": mean}
        for name, size, mean in zip(names, sizes.tolist(), means.tolist(), strict=True)
    ]
    # The margins keep a level with few rows from being reported as an extreme.
    margins = MARGIN_STANDARD_ERRORS * y_true.std() / np.sqrt(sizes)
    high = int((means - margins).argmax())
    low = int((means + margins).argmin())
    if y_true.min() < y_true.max() and means[high] - means[low] > margins[high] + margins[low]:
        direction = _classify_trend(means, margins, high, low, ordered_count)
        result |= {"direction": direction, "highest": names[high], "lowest": names[low]}
    return result
