"""Per-prediction feature attributions for --explain.

A feature's effect is the model output minus its mean over that feature's background (training) values.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, count_codes, divide
from mlkit.core.parallel import track_progress
from mlkit.core.sampling import sample_indices
from mlkit.core.search.groups import group_rows
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.formatting import escape_formulas, format_compact, format_numbers
from mlkit.data.levels import parse_boolean
from mlkit.data.text import StringArray, format_by_key, join_runs, join_strings, select_strings, truncate_strings
from mlkit.options.learning import PredictOptions
from mlkit.supervised.options import Classify
from mlkit.supervised.prediction import MAX_EXPLAINED_FEATURES, Prediction
from mlkit.supervised.vote import find_positive_class

BACKGROUND_VALUES = 5
"""Number of background values per feature. Set by hand; each costs one prediction."""
MAX_SCREENED_FEATURES = 24
"""Maximum number of candidate features; the most relevant are kept. Set by hand; each costs one prediction."""
PERTURBATION_BUDGET = 40
"""Approximate number of perturbed predictions per row. Set by hand to bound the run time."""
BACKGROUND_SAMPLE_ROWS = 5000
"""Number of training rows sampled to select the background values. Set by hand."""
MIN_PROBABILITY_EFFECT = 0.005
"""Smallest reported effect on a probability; anything smaller would round to 0.00."""
MAX_EFFECT_RATIO = 100
"""In regression, an effect is omitted if the row's largest effect is at least this many times as large. Set by hand."""

OutputFunction = Callable[[Dataset, Ints], Floats]
"""Callback that takes a dataset and row indices, and returns the scalar model output to explain for each index."""


class FeatureAttributions(NamedTuple):
    """The most influential features of each prediction, and their effects."""

    features: Ints
    """Feature indices of shape (rows, at most MAX_EXPLAINED_FEATURES), by decreasing absolute effect."""
    effects: Floats


class BackgroundValues(NamedTuple):
    """Weighted summary of the training distribution of one feature."""

    values: Floats
    """Shape (background values, width), most typical first."""
    weights: Floats


def select_background(values: Floats, labels: Floats, feature: Feature) -> BackgroundValues:
    """Summarise `values`, of shape (rows, width), by all distinct values or by one value per quintile."""
    is_known = ~np.isnan(values[:, 0])
    values = values[is_known]
    labels = labels[is_known]
    if not len(values):
        return BackgroundValues(values, np.empty(0))
    value_groups = group_rows(np.ascontiguousarray(values))
    selected = value_groups.first_rows
    weights = value_groups.counts / len(values)
    # Categories are unordered, so sort them by mean label.
    keys = values[:, 0]
    if feature.is_nominal or feature.is_multi_column:
        keys = (np.bincount(value_groups.group_ids, labels) / value_groups.counts)[value_groups.group_ids]
    if len(value_groups) > BACKGROUND_VALUES:
        quintiles = np.array_split(np.lexsort((*values.T, keys)), BACKGROUND_VALUES)
        central_rows = [rows[np.abs(keys[rows] - keys[rows].mean()).argmin()] for rows in quintiles]
        groups, repeats = np.unique(value_groups.group_ids[central_rows], return_counts=True)
        selected = value_groups.first_rows[groups]
        weights = repeats / BACKGROUND_VALUES
    order = np.lexsort((keys[selected], np.abs(keys[selected] - keys.mean()), -weights))
    return BackgroundValues(values[selected[order]], weights[order])


class _Perturbations:
    """Accumulated effects of single-feature perturbations, indexed by row, position in `screened` and background."""

    def __init__(
        self,
        queries: Dataset,
        outputs: Floats,
        screened: Ints,
        backgrounds: list[BackgroundValues],
        predict_output: OutputFunction,
    ) -> None:
        self.queries = queries
        self.outputs = outputs
        self.screened = screened
        self.backgrounds = backgrounds
        self.predict_output = predict_output
        self.weights = np.zeros((len(screened), BACKGROUND_VALUES))
        self.is_pending = np.zeros((len(queries), len(screened), BACKGROUND_VALUES), bool)
        for position, (feature_index, (values, weights)) in enumerate(zip(screened, backgrounds, strict=True)):
            self.weights[position, : len(weights)] = weights
            for value_index, value in enumerate(values):
                differs = np.abs(queries.get_feature_values(feature_index) - value) > 0
                self.is_pending[:, position, value_index] = differs.any(axis=1)
        self.total_weights = np.einsum("ijk,jk->ij", self.is_pending, self.weights)
        self.effects, self.evaluated_weights = np.zeros((2, len(queries), len(screened)))

    def evaluate_next(self, positions: Ints) -> None:
        """Predict each row with the next pending background value of its feature, `screened[positions[row]]`."""
        rows = np.flatnonzero(self.is_pending[np.arange(len(positions)), positions].any(axis=1))
        if not len(rows):
            return
        positions = positions[rows]
        value_indices = self.is_pending[rows, positions].argmax(axis=1)
        points = np.array(self.queries.points, order="F")
        for position in np.unique(positions).tolist():
            columns = self.queries.schema.get_column_slice(self.screened[position])
            is_selected = positions == position
            points[rows[is_selected], columns] = self.backgrounds[position].values[value_indices[is_selected]]
        changes = self.outputs[rows] - self.predict_output(replace(self.queries, points=points), rows)
        self.effects[rows, positions] += self.weights[positions, value_indices] * changes
        self.evaluated_weights[rows, positions] += self.weights[positions, value_indices]
        self.is_pending[rows, positions, value_indices] = False

    def estimate_effects(self) -> Floats:
        """Return effects of shape (rows, screened), extrapolated from the background values evaluated so far."""
        return np.asarray(self.effects * divide(self.total_weights, self.evaluated_weights, 0))


def compute_attributions(
    queries: Dataset, outputs: Floats, training: Dataset, relevance: Floats, predict_output: OutputFunction
) -> FeatureAttributions:
    """Return the features with the largest effects on each of `outputs`.

    One background value per feature selects each row's shortlist, which is then evaluated on all background values.
    """
    screened = np.sort(np.argsort(-relevance, kind="stable")[:MAX_SCREENED_FEATURES])
    sample = training.take(sample_indices(len(training), BACKGROUND_SAMPLE_ROWS, 0))
    sample = sample.recode(replace(sample.schema, features=queries.features))
    backgrounds = [
        select_background(sample.get_feature_values(feature_index), sample.y_true, sample.features[feature_index])
        for feature_index in screened
    ]
    perturbations = _Perturbations(queries, outputs, screened, backgrounds, predict_output)
    shortlist_size = min(len(screened), (PERTURBATION_BUDGET - len(screened)) // (BACKGROUND_VALUES - 1))
    with track_progress(len(screened) + shortlist_size) as advance:
        for position in range(len(screened)):
            perturbations.evaluate_next(np.full(len(queries), position))
            advance(1)
        priorities = np.where(perturbations.total_weights > 0, np.abs(perturbations.estimate_effects()), -1)
        # Ties, such as zero effects, are broken by relevance.
        tie_breakers = np.broadcast_to(-relevance[screened], priorities.shape)
        shortlist = np.lexsort((tie_breakers, -priorities))[:, :shortlist_size]
        for positions in shortlist.T:
            for _ in range(BACKGROUND_VALUES - 1):
                perturbations.evaluate_next(positions)
            advance(1)
    effects = np.take_along_axis(perturbations.effects, shortlist, axis=1)
    order = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :MAX_EXPLAINED_FEATURES]
    return FeatureAttributions(
        screened[np.take_along_axis(shortlist, order, axis=1)], np.take_along_axis(effects, order, axis=1)
    )


def format_attributions(attributions: FeatureAttributions, queries: Dataset, are_probabilities: bool) -> StringArray:
    """Format each row's `attributions` as one string, such as `plan=yes +0.41; minutes=337 +0.33`."""
    magnitudes = np.abs(attributions.effects)
    is_reported = (
        magnitudes >= MIN_PROBABILITY_EFFECT if are_probabilities else magnitudes > magnitudes[:, :1] / MAX_EFFECT_RATIO
    )
    row_indices = np.nonzero(is_reported)[0]
    feature_indices = attributions.features[is_reported]
    effects = attributions.effects[is_reported]

    def format_cell(feature_index: int, selected: Ints) -> StringArray:
        feature = queries.features[feature_index]
        return join_strings(
            feature.name,
            "=",
            truncate_strings(
                feature.format_for_display(queries.get_feature_values(feature_index)[row_indices[selected]])
            ),
        )

    amounts = format_numbers(np.abs(effects), decimals=2) if are_probabilities else format_compact(np.abs(effects), 3)
    phrases = join_strings(
        format_by_key(feature_indices, format_cell), select_strings(effects > 0, " +", " -"), amounts
    )
    return escape_formulas(join_runs(phrases, is_reported.sum(axis=1), "; "))


def select_explained_values(prediction: Prediction, training: Dataset, params: PredictOptions) -> AnyArray:
    """Return the class code to explain for each row, or the predicted value in regression.

    The class is --positive if given; for a binary target, the true-like or else the minority class; otherwise the
    predicted class.
    """
    if not isinstance(params, Classify):
        return prediction.values
    class_code = find_positive_class(params, training.schema)
    if class_code is None and len(training.schema.classes) == 2:
        booleans = [parse_boolean(name) for name in training.schema.classes]
        class_code = (
            booleans.index(True)
            if set(booleans) == {False, True}
            else 1 - int(count_codes(training.y_true, 2)[::-1].argmin())
        )
    return prediction.values if class_code is None else np.full(len(prediction.values), class_code)


def add_reasons(
    prediction: Prediction,
    queries: Dataset,
    training: Dataset,
    params: PredictOptions,
    relevance: Floats,
    predict_perturbed: Callable[[Dataset, Ints], Prediction],
) -> Prediction:
    """Return `prediction` with `reasons` set. `predict_perturbed` predicts the given rows of a perturbed dataset."""
    explained_values = select_explained_values(prediction, training, params)

    def extract_output(result: Prediction, rows: Ints) -> Floats:
        """Return the predicted value, or the probability of the explained class."""
        if result.probabilities is None:
            return result.values
        return np.asarray(result.probabilities[np.arange(len(rows)), explained_values[rows]])

    def predict_output(perturbed: Dataset, rows: Ints) -> Floats:
        return extract_output(predict_perturbed(perturbed, rows), rows)

    attributions = compute_attributions(
        queries, predict_output(queries, np.arange(len(queries))), training, relevance, predict_output
    )
    texts = format_attributions(attributions, queries, are_probabilities=prediction.probabilities is not None)
    return replace(prediction, reasons=texts.to_numpy(zero_copy_only=False))
