"""Expected values of anomalous cells, and their descriptions."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.anomaly.cell_scores import CellScorer
from mlkit.anomaly.reasons import format_range
from mlkit.core.arrays import Floats, Mask, map_codes
from mlkit.data.dataset import Dataset
from mlkit.data.formatting import format_row_counts, round_significant
from mlkit.data.text import StringArray, join_strings, repeat_string, select_strings

MIN_RELATIVE_PRECISION = 1e-6
"""Minimum rounding unit of a displayed value, relative to its magnitude. Set by hand."""
SIGNIFICANT_DIGITS = 12
"""Significant digits kept to remove floating-point noise. Set by hand."""


class Expectation(NamedTuple):
    """The expected values of one feature. Each field has one entry per row."""

    values: StringArray
    descriptions: StringArray
    is_out_of_range: Mask


def compute_expectation(
    scorer: CellScorer, rows: Dataset, points: Floats, feature_index: int, inlier_values: Floats
) -> Expectation:
    """Return the expected values of the feature at `feature_index` for `rows`.

    `points` is their matrix from `CellScorer.score`, and `inlier_values` are the feature's values in the training
    inliers.
    """
    marginal = scorer.marginals[feature_index]
    if marginal is None:
        return _describe_level_counts(scorer, rows, feature_index)
    feature = rows.features[feature_index]
    values = rows.get_feature_values(feature_index)[:, 0]
    minimum = np.fmin.reduce(inlier_values)
    maximum = np.fmax.reduce(inlier_values)
    expected = np.full(len(rows), marginal.median)
    descriptions = repeat_string(f"usual {format_range(np.array([minimum, maximum]), feature)}", len(rows))

    if len(marginal.empty_interval):
        start, end = marginal.empty_interval
        last_below = np.fmax.reduce(inlier_values[inlier_values <= start], initial=minimum)
        first_above = np.fmin.reduce(inlier_values[inlier_values >= end], initial=maximum)
        interval_text = format_range(np.array([last_below, first_above]), feature)
        descriptions = select_strings(
            marginal.is_in_empty_interval(values), f"next to no rows have {interval_text}", descriptions
        )

    column = scorer.rows.schema.starts[feature_index]
    residual_model = next((model for model in scorer.residual_models if model.column == column), None)
    if scorer.cell_model and residual_model:
        predicted = scorer.cell_model.predict_column(points, column)
        margin = residual_model.tail.threshold * residual_model.compute_scales(predicted)
        expected, low, high = (
            marginal.normaliser.inverse_transform(predicted[:, 0] + shift).clip(minimum, maximum)
            for shift in (0, -margin, margin)
        )
        lows = feature.format_for_display(_round_for_display(low, high - low, marginal.step)[:, None])
        highs = feature.format_for_display(_round_for_display(high, high - low, marginal.step)[:, None])
        descriptions = join_strings(
            "rows like it have ", select_strings(pc.equal(lows, highs), lows, join_strings(lows, " to ", highs))
        )

    expected = _round_for_display(expected, expected / 100, marginal.step)  # to four digits
    formatted = feature.format_cells(expected[:, None], rows.schema.notation.decimal)
    return Expectation(formatted, descriptions, (values < minimum) | (values > maximum))


def _describe_level_counts(scorer: CellScorer, rows: Dataset, feature_index: int) -> Expectation:
    """Return the training row count of each row's level as the description, with an empty expected value."""
    counts = np.pad(
        scorer.count_levels(feature_index), (0, len(rows.features[feature_index].categories))
    )  # for unseen levels
    level_counts = map_codes(rows.get_feature_values(feature_index)[:, 0], counts)
    descriptions = format_row_counts(level_counts)
    return Expectation(repeat_string("", len(rows)), descriptions, np.zeros(len(rows), bool))


def _round_for_display(values: Floats, widths: Floats, step: float) -> Floats:
    """Round `values` to the second significant digit of `widths`, but no finer than the column's `step`."""
    width_unit = 10.0 ** np.floor(np.log10(np.maximum(np.abs(widths), 1e-300)) - 1)
    step_unit = 10 ** np.floor(np.log10(step or 1e-300))
    units = np.maximum(np.maximum(width_unit, step_unit), np.abs(values) * MIN_RELATIVE_PRECISION)
    return round_significant(np.rint(values / units) * units, SIGNIFICANT_DIGITS)
