"""Per-column tests for drift between a batch and the training rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats
from mlkit.core.sampling import sample_indices
from mlkit.core.statistics import compute_total_variation
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.drift import (
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    detect_missing_changes,
    make_overall_change,
)
from mlkit.data.schema import Schema

FAMILYWISE_ALPHA = 0.005
"""Divided among the whole-column tests; partial tests use less again. The total stays within the documented 1%."""
MIN_REPORTED_FRACTION = 0.7
"""Changes come simplest first; the first with this fraction of the largest size is reported. Heuristic."""
WARNING_THRESHOLD = 0.5
"""Other commands warn only if half of the rows have shifted, as after a change of units. Heuristic."""
WARNING_SAMPLE_ROWS = 2000
"""At this sample size, chance shifts stay under 0.1, far below `WARNING_THRESHOLD`."""
MIN_ROWS = 4
"""No shift among fewer rows is significant."""


class ColumnDrift(NamedTuple):
    """The drift test result of one column."""

    shift: float
    effective_shift: float
    """Equal to `shift`, except that a column that only advanced with time counts just its change in missing rate."""
    has_drifted: bool
    change: str


def is_time_feature(schema: Schema, feature: Feature) -> bool:
    """Return whether `feature` is the --time column, in which every batch differs from the last."""
    return schema.time is not None and schema.time.name == feature.name


def _get_effective_change(
    overall: DistributionChange, is_time: bool, reference: Floats, current: Floats, alpha: float
) -> DistributionChange:
    """Return the `overall` change, or only the change in missing rate if time explains the rest."""
    if not (is_time or overall.is_time_progression):
        return overall
    reference_counts, current_counts = (
        np.bincount(np.isnan(values[:, 0]), minlength=2) for values in (reference, current)
    )
    return make_overall_change(compute_total_variation(reference_counts, current_counts, alpha), "", reference, current)


def compute_column_drift(training: Schema, feature: Feature, reference: Floats, current: Floats) -> ColumnDrift:
    """Return one training column's drift, from (rows, width) values that are both encoded by `feature`."""
    alpha = FAMILYWISE_ALPHA / len(training.features)
    is_time = is_time_feature(training, feature)
    changes = feature.detect_drift(reference, current, alpha)
    overall = next(changes)
    effective = _get_effective_change(overall, is_time, reference, current, alpha)
    partial_changes = [
        change
        for change in (
            detect_missing_changes(reference, current, alpha * PARTIAL_ALPHA_FRACTION) if is_time else changes
        )
        if change.is_drift
    ]
    reported = [effective] if effective.is_drift else []
    if partial_changes:
        largest = max(part.size for part in partial_changes)
        reported.append(next(part for part in partial_changes if part.size >= MIN_REPORTED_FRACTION * largest))
    fallback = "no clear change"
    if effective is not overall and overall.is_drift:
        fallback = "the model's time, which does not count" if is_time else "only moved on"
    description = "; ".join(dict.fromkeys(change.description for change in reported if change.description))
    return ColumnDrift(overall.size, effective.size, bool(reported), description or fallback)


def find_drifted_features(training: Dataset, queries: Dataset) -> list[int]:
    """Return the indices of the features whose shift, estimated on samples, exceeds `WARNING_THRESHOLD`."""
    if min(len(training), len(queries)) < MIN_ROWS:
        return []
    reference, current = (rows.take(sample_indices(len(rows), WARNING_SAMPLE_ROWS, 0)) for rows in (training, queries))
    reference = reference.recode(replace(reference.schema, features=current.features))

    def has_drifted(index: int, feature: Feature) -> bool:
        samples = (
            reference.get_feature_values(index),
            current.get_feature_values(index),
            FAMILYWISE_ALPHA / len(current.features),
        )
        change = _get_effective_change(
            next(feature.detect_drift(*samples)), is_time_feature(training.schema, feature), *samples
        )
        return change.is_drift and change.size > WARNING_THRESHOLD

    return [index for index, feature in enumerate(current.features) if has_drifted(index, feature)]
