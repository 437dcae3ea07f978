"""The evaluate command: scores predictions from any tool against the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlkit import limits
from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, drop_nan, is_above, wrap_differences
from mlkit.core.metrics import compute_confusion_matrix, compute_wilson_interval
from mlkit.data.column import Column
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.duration import DurationFeature
from mlkit.data.features.infer import (
    MAX_MIXED_LEVELS,
    encode_quantity,
    infer_feature,
    is_integer_class_target,
    parse_quantities,
)
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.levels import argsort_for_display, to_level_indices
from mlkit.data.provenance import check_leakage
from mlkit.data.roles import infer_role
from mlkit.data.select import find_class
from mlkit.data.table import Table
from mlkit.data.target_checks import check_missing_codes
from mlkit.errors import DataError
from mlkit.evaluation.metrics import (
    PROBABILITY_METRICS,
    score_class_priors,
    score_classification,
    score_probabilities,
    score_regression,
)
from mlkit.evaluation.options import Evaluate
from mlkit.evaluation.predictions import (
    find_probability_columns,
    read_classes,
    read_predictions,
    read_probabilities,
    read_scores,
)
from mlkit.log_messages import capture_logs, format_count, log_info
from mlkit.reporting.bins import bin_values
from mlkit.reporting.effects import infer_positive_class
from mlkit.reporting.gates import MetricSet, check_labelled, find_gate_failures

MAX_GROUPS = 60
"""Maximum number of --by groups, enough for the weeks of a year. Beyond it, values are binned or the rarest pooled."""


@dataclass(frozen=True)
class Evaluation:
    """Report of evaluate, with the (rows,) labels and predictions and any (2, rows) bounds for plotting."""

    target: str
    report: dict[str, Any]
    """The report in its JSON structure."""
    gate_failure: str | None
    y_true: AnyArray
    y_pred: AnyArray
    bounds: Floats | None = None


def _find_bound_columns(table: Table, predicted: str) -> list[str]:
    """Return the names of the lower and upper bound columns, or an empty list unless `table` has both."""
    names = [name for suffix in ("low", "high") if (name := table.lookup.find(f"{predicted}_{suffix}"))]
    return names if len(names) == 2 else []


def _is_classification(table: Table, params: Evaluate, columns: list[Column]) -> bool:
    inferred = infer_feature(columns[0])
    if params.task or not isinstance(inferred, NumericFeature):
        return params.task != "regression"
    if _find_bound_columns(table, columns[1].name):
        return False
    has_probabilities = any(name.startswith(params.prefix + "prob_") for name in table.names)
    if has_probabilities and len(columns[0].distinct_texts) <= limits.MAX_CLASSES:
        codes = find_probability_columns(table, params.prefix, tuple(columns[0].distinct_texts.to_pylist())).values()
        if not np.isnan(list(codes)).all():
            return True
    if isinstance(inferred, DurationFeature) or inferred.unit is None:
        return len(columns[0].distinct_texts) <= MAX_MIXED_LEVELS and set(columns[1].distinct_texts.to_pylist()) <= set(
            columns[0].distinct_texts.to_pylist()
        )
    if not all(column.plain_numbers for column in columns):
        parse_quantities(columns[0])  # raise on an invalid numeric label rather than treat it as a class
    return is_integer_class_target(np.concatenate([column.coerced_numbers for column in columns]))


def evaluate(table: Table, params: Evaluate) -> Evaluation:
    """Score the predictions in `table` as classification or regression."""
    check_leakage(table, params)
    lookup = table.lookup
    target = lookup.require(params.target or "", "target")
    predicted = (
        lookup.require(params.predicted, "predicted") if params.predicted else lookup.find(params.prefix + "predicted")
    )
    if predicted is None and params.threshold is not None:
        return _evaluate_classification(table, params, Column(table, target), None)
    if predicted is None:
        raise DataError(
            f"{table.source} has no column {params.prefix}predicted",
            "pipe in classify or regress, or name it with --predicted",
        )
    if predicted == target:
        raise DataError(f"{target} would be scored against itself", "check -t and --predicted")
    columns = [Column(table, target), Column(table, predicted)]
    if _is_classification(table, params, columns):
        return _evaluate_classification(table, params, *columns)
    params.reject_options("positive", "to numbers")
    return _evaluate_regression(table, params, *columns)


def _score_groups(
    table: Table, params: Evaluate, is_labelled: Mask, score_rows: Callable[[Ints], dict[str, Any]]
) -> dict[str, Any]:
    """Return the --by section of the report. `score_rows` takes indices into the labelled rows."""
    if params.by is None:
        return {}
    name = table.lookup.require(params.by, "by")
    with capture_logs():
        encoded = infer_role(table, name, None, is_named=True).encoded
    if encoded is None or encoded.feature.is_multi_column:
        encoded = CategoricalFeature(name).fit(Column(table, name))
    feature, values = encoded
    values = values[is_labelled]
    if feature.is_nominal and (level_count := len(np.unique(drop_nan(values)))) > MAX_GROUPS:
        log_info(f"{name} has {level_count:,} values, so all but the {MAX_GROUPS} most frequent are scored together")
    bins = bin_values(feature, values, MAX_GROUPS)
    groups = {value: np.flatnonzero(bins.assignments == index) for index, value in enumerate(bins.names)}
    group_metrics = {value: {"rows": len(rows), **score_rows(rows)} for value, rows in groups.items()}
    return {"by_column": name, "by": group_metrics}


def _evaluate_regression(table: Table, params: Evaluate, target: Column, predictions: Column) -> Evaluation:
    feature, y_true = encode_quantity(target)
    check_missing_codes(feature, y_true, params)
    is_labelled = ~np.isnan(y_true)
    check_labelled(params, target.name, is_labelled)
    y_true = y_true[is_labelled]
    y_pred = read_scores(table, predictions.name, is_labelled)

    bound_names = _find_bound_columns(table, predictions.name)
    bounds = np.array([read_scores(table, name, is_labelled) for name in bound_names]) if bound_names else None
    if feature.period:  # cyclic target: shift each prediction to the period nearest its label
        y_pred = y_true + wrap_differences(y_pred - y_true, feature.period)
        if bounds is not None:
            half_widths = (np.array([[-1], [1]]) * (bounds - y_pred)) % feature.period
            bounds = y_pred + np.array([[-1], [1]]) * half_widths
    metrics = score_regression(y_true, y_pred, bounds)
    baseline = score_regression(y_true, np.full(len(y_true), y_true.mean())).overall
    # The mean baseline has zero bias and no bounds.
    baseline |= dict.fromkeys(("bias", "coverage", "interval_width"), np.nan)
    gate_failure = find_gate_failures(params, metrics, MetricSet(baseline, {}))

    def score_group(rows: Ints) -> dict[str, Any]:
        return score_regression(y_true[rows], y_pred[rows], None if bounds is None else bounds[:, rows]).overall

    report = {
        "task": "regression",
        **metrics.overall,
        "unlabelled": len(table) - len(y_true),
        "target": target.name,
        "baselines": {name: baseline[name] for name in ("mae", "rmse", "mape")} | {"r2": 0.0},
        **_score_groups(table, params, is_labelled, score_group),
    }
    return Evaluation(target.name, report, gate_failure, y_true, y_pred, bounds)


def _apply_threshold(y_pred: Ints, probabilities: Floats, positive: int, threshold: float) -> Ints:
    """Return (rows,) codes. A row not above `threshold` keeps a negative prediction, or else gets the runner-up."""
    classes = np.arange(probabilities.shape[1])
    runner_up = np.where(classes == positive, -1, probabilities).argmax(axis=1)
    fallback = np.where((y_pred == positive) | (y_pred == len(classes)), runner_up, y_pred)
    return np.where(is_above(probabilities[:, positive], threshold), positive, fallback)


def _evaluate_classification(table: Table, params: Evaluate, target: Column, predictions: Column | None) -> Evaluation:
    feature, true_codes = read_classes(target)
    feature, predicted_codes = (
        read_predictions(predictions, feature) if predictions else (feature, np.full(len(true_codes), np.nan))
    )
    is_labelled = ~np.isnan(true_codes)
    class_count = len(feature.levels)
    check_labelled(params, target.name, is_labelled)
    y_true = true_codes[is_labelled].astype(np.intp)
    y_pred = to_level_indices(predicted_codes[is_labelled], feature.levels)
    positive = None if params.positive is None else find_class(params.positive, feature.levels, "--positive")
    probabilities = read_probabilities(table, params.prefix, feature.levels, is_labelled)
    if positive is not None and params.threshold is not None:
        if probabilities is None:
            raise DataError(f"--threshold needs {params.prefix}prob_* columns, which {table.source} lacks")
        y_pred = _apply_threshold(y_pred, probabilities[:, :class_count], positive, params.threshold)
    confusion = compute_confusion_matrix(y_true, y_pred, class_count)
    support = confusion.sum(axis=1)
    order = [code for code in argsort_for_display(feature.levels) if support[code] or confusion[:, code].any()]
    labels = [feature.levels[code] for code in order]
    display_indices = np.ix_(order, [*order, class_count])
    confusion = confusion[display_indices]
    if unpredicted_count := int(confusion[:, -1].sum()):
        log_info(f"{format_count(unpredicted_count, 'empty prediction')} counted as wrong")
    probability_metrics = {} if probabilities is None else score_probabilities(y_true, probabilities, positive)
    metrics = score_classification(confusion, labels, probability_metrics)
    majority = np.zeros_like(confusion)
    majority[:, support[order].argmax()] = support[order]
    baseline = score_classification(
        majority, labels, score_class_priors(support, positive) if probability_metrics else {}
    )

    def select_available(scores: MetricSet) -> dict[str, float]:
        return {
            name: value
            for name, value in scores.overall.items()
            if probability_metrics or name not in PROBABILITY_METRICS
        }

    def score_group(rows: Ints) -> dict[str, Any]:
        group_probability_metrics = (
            {} if probabilities is None else score_probabilities(y_true[rows], probabilities[rows], positive)
        )
        scores = score_classification(
            compute_confusion_matrix(y_true[rows], y_pred[rows], class_count)[display_indices],
            labels,
            group_probability_metrics,
        )
        interval = compute_wilson_interval(float(np.sum(y_true[rows] == y_pred[rows])), len(rows))
        return {**select_available(scores), "accuracy_ci": interval, "classes": scores.by_class}

    class_of_interest = infer_positive_class(feature.levels, y_true.astype(float)) if positive is None else positive
    baselines = select_available(baseline)
    report = {
        "task": "classification",
        **select_available(metrics),
        "accuracy_ci": compute_wilson_interval(float(np.trace(confusion)), len(y_true)),
        "unlabelled": len(table) - len(y_true),
        "positive": None if positive is None else feature.levels[positive],
        "labels": labels,
        "confusion": confusion[:, :-1].tolist(),
        "unpredicted": confusion[:, -1].tolist(),
        "classes": metrics.by_class,
        "target": target.name,
        "sought": None if class_of_interest is None else feature.levels[class_of_interest],
        "baselines": {name: baselines[name] for name in ("accuracy", "balanced_accuracy", "auc") if name in baselines},
        **_score_groups(table, params, is_labelled, score_group),
    }
    return Evaluation(target.name, report, find_gate_failures(params, metrics, baseline), y_true, y_pred)
