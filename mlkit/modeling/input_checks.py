"""Warnings for target leakage, and for an input that equals the training rows or is distributed differently."""

import numpy as np

from mlkit.core.arrays import Floats, Mask, divide, drop_nan, subsample_evenly
from mlkit.data.dataset import Dataset
from mlkit.data.features.numeric import NumericFeature
from mlkit.errors import Advice, Message
from mlkit.log_messages import format_list, log_warning
from mlkit.modeling.drift import find_drifted_features, is_time_feature

MIN_ROWS = 8
"""Among fewer rows than this, a column may match the label by chance. Heuristic."""
SCREENING_ROWS = 500
"""Only columns that match the label in a sample of this size are checked on all rows. Heuristic."""
LEAKAGE_CORRELATION = 0.999999
"""A numeric column leaks the label if their absolute correlation exceeds this. Heuristic."""

SAMPLE_ROWS = 1000
"""Approximate sample size for the quartiles. Heuristic, to keep the check fast."""
RANGE_MARGIN = 0.5
"""A query median is out of range beyond this fraction of the distance from training median to extreme. Heuristic."""
MAX_IQR_RATIO = 30
"""An interquartile range this many times wider or narrower suggests other units. Heuristic."""
MIN_SPREAD_ROWS = 30
"""The spread of fewer query rows is too noisy to test. Heuristic."""
MIN_LABELLED_FRACTION = 0.5
"""An input can be the training file only if this fraction of its rows are training rows. Heuristic."""
PRECHECK_ROWS = 20
"""The number of rows compared first, so that a different input is rejected quickly. Heuristic."""
MIN_RESCALE_FACTOR = 1.5
"""A unit change alters both magnitude and spread by at least this factor. Heuristic, below the 1.6 of miles and km."""
MIN_RESCALE_ROWS = 5
"""Minimum number of non-zero values for estimating a scale. Heuristic."""
STANDARDISED_TOLERANCE = 0.3
"""Values count as standardised if their mean is this near to 0, and their deviation this near to 1. Heuristic."""


def _is_class_leak(points: Floats, labels: Floats) -> Mask:
    """Return a mask of the columns that are constant within each class and differ between all classes."""
    classes, first, class_ids = np.unique(labels, return_index=True, return_inverse=True)
    is_constant = ((points == points[first][class_ids]) | np.isnan(points)).all(axis=0)
    is_distinct = (np.diff(np.sort(points[first], axis=0), axis=0) > 0).all(axis=0)
    return np.asarray(is_constant & is_distinct & (1 < len(classes) <= len(labels) / 2))


def _is_numeric_leak(points: Floats, labels: Floats) -> Mask:
    """Return a mask of the columns whose non-missing values are a linear function of `labels`."""
    is_present = ~np.isnan(points)
    counts = np.maximum(is_present.sum(axis=0), 1)

    def center_values(values: Floats) -> Floats:
        means = np.where(is_present, values, 0).sum(axis=0) / counts
        return np.where(is_present, values - means, 0)

    x = center_values(points)
    y = center_values(labels[:, None])
    norms = np.sqrt((x**2).sum(axis=0)) * np.sqrt((y**2).sum(axis=0))
    correlations = divide((x * y).sum(axis=0), norms, 0)
    return np.asarray((np.abs(correlations) > LEAKAGE_CORRELATION) & (counts >= MIN_ROWS))


def warn_on_leakage(rows: Dataset) -> None:
    """Warn about any feature that duplicates the target."""
    target = rows.schema.target
    if len(rows) < MIN_ROWS or not target:
        return
    is_leak = _is_class_leak if rows.schema.classes else _is_numeric_leak
    sample = subsample_evenly(np.arange(len(rows)), SCREENING_ROWS)
    candidates = np.flatnonzero(is_leak(rows.points[sample], rows.y_true[sample]))
    if not len(candidates):
        return
    confirmed = candidates[is_leak(rows.points[:, candidates], rows.y_true)]
    if len(confirmed):
        names = dict.fromkeys(rows.features[index].name for index in rows.schema.feature_indices[confirmed])
        message = f"{format_list(names)} copies the target {target.name}, so scores will flatter"
        log_warning(Message(message, Advice("leave it out with -C", requires="-C")))


def _compute_quartiles(points: Floats) -> Floats:
    """Return each column's minimum, three quartiles and maximum, of shape (5, columns)."""
    sorted_points = np.sort(subsample_evenly(points, SAMPLE_ROWS), axis=0)
    last = np.maximum((~np.isnan(sorted_points)).sum(axis=0) - 1, 0)
    return np.take_along_axis(sorted_points, np.rint(np.outer([0, 0.25, 0.5, 0.75, 1], last)).astype(np.intp), axis=0)


def _is_standardised(values: Floats) -> bool:
    return bool(max(abs(values.mean()), abs(values.std() - 1)) < STANDARDISED_TOLERANCE)


def _is_rescaled(reference: Floats, current: Floats) -> bool:
    """Return whether the (rows,) `current` values differ from `reference` as after a unit change or scaling."""
    old, new = (drop_nan(subsample_evenly(values, SAMPLE_ROWS)) for values in (reference, current))
    if min(np.count_nonzero(old), np.count_nonzero(new)) < MIN_RESCALE_ROWS:
        return False
    if _is_standardised(new) and not _is_standardised(old):
        return True
    # Zero is the same in all units.
    old_statistics, new_statistics = (
        np.array([np.median(np.abs(nonzero)), np.ptp(np.quantile(nonzero, [0.25, 0.75]))])
        for nonzero in (old[old != 0], new[new != 0])
    )
    ratios = divide(new_statistics, old_statistics, 1)
    if _is_standardised(old):
        ratios = ratios[1:]
    return bool((ratios > MIN_RESCALE_FACTOR).all() or ((ratios > 0) & (ratios < 1 / MIN_RESCALE_FACTOR)).all())


def _warn_about_features(
    message: str, indices: list[int], training: Dataset, queries: Dataset, advice: str = ""
) -> None:
    """Warn about the features at `indices`, and suggest a unit mismatch if a numeric one has been rescaled."""
    numeric = (index for index in indices if isinstance(training.features[index], NumericFeature))
    is_rescaled = any(
        _is_rescaled(training.get_feature_values(index)[:, 0], queries.get_feature_values(index)[:, 0])
        for index in numeric
    )
    question = "was it scaled twice, or are the units different?" if is_rescaled else ""
    log_warning(
        Message(
            f"{message} in {format_list(training.features[index].name for index in indices)}",
            f"{question} {advice}".strip(),
        )
    )


def warn_on_mismatch(training: Dataset, queries: Dataset, is_update: bool = False, min_queries: int = 1) -> None:
    """Warn if the queries are the training rows, have drifted from them, or lie far from their ranges."""
    points = queries.drop_unseen_members(training.schema)
    if points.size and is_training_input(training, points):
        if is_update:
            log_warning("the model holds these rows already; they now count twice")
        else:
            advice = Advice("drop --train for held-out scores", requires="--train")
            log_warning(Message("the input is the training rows, so each row finds itself", advice))
        return
    if drifted := find_drifted_features(training, queries):
        message = "the input has drifted from the training rows"
        _warn_about_features(message, drifted, training, queries, "mlkit drift shows how")
        return
    schema = training.schema
    numeric = np.flatnonzero(
        schema.map_to_columns(
            lambda feature: isinstance(feature, NumericFeature) and not is_time_feature(schema, feature)
        )
    )
    if len(training) < MIN_ROWS or len(queries) < max(min_queries, 1) or not len(numeric):
        return
    low, lower, median, upper, high = _compute_quartiles(subsample_evenly(training.points, SAMPLE_ROWS)[:, numeric])
    _, new_lower, new_median, new_upper, _ = _compute_quartiles(subsample_evenly(points, SAMPLE_ROWS)[:, numeric])
    is_outside = (new_median < low - RANGE_MARGIN * (median - low)) | (
        new_median > high + RANGE_MARGIN * (high - median)
    )
    ratio = divide(new_upper - new_lower, upper - lower, 1)
    has_spread_changed = (
        (len(queries) >= MIN_SPREAD_ROWS) & (ratio > 0) & ((ratio > MAX_IQR_RATIO) | (ratio < 1 / MAX_IQR_RATIO))
    )
    if (out_of_range := numeric[(is_outside & (low < high)) | has_spread_changed]).size:
        _warn_about_features(
            "the input lies far from the training ranges",
            schema.feature_indices[out_of_range].tolist(),
            training,
            queries,
        )


def is_training_input(training: Dataset, points: Floats) -> bool:
    """Return whether `points` are the training file. Rows are matched by number, as some may lack a label."""
    if training.row_numbers[-1] > len(points) or len(training) < MIN_LABELLED_FRACTION * len(points):
        return False
    indices = training.row_numbers - 1
    return all(
        np.array_equal(training.points[span], points[indices[span]], equal_nan=True)
        for span in (slice(PRECHECK_ROWS), slice(None))
    )
