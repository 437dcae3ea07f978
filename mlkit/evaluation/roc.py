"""The roc command: one-vs-rest performance of a score at every threshold."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, divide
from mlkit.core.lazy import lazy
from mlkit.core.parallel import map_columns
from mlkit.data.column import Column
from mlkit.data.features.infer import parse_quantities
from mlkit.data.fields import NumberField
from mlkit.data.levels import argsort_for_display
from mlkit.data.provenance import check_leakage
from mlkit.data.result_table import ResultTable, build_report_table
from mlkit.data.select import find_class
from mlkit.data.table import Table
from mlkit.errors import DataError, UsageError
from mlkit.evaluation.metrics import ReliabilityDiagram
from mlkit.evaluation.options import Roc
from mlkit.evaluation.predictions import (
    find_probability_columns,
    read_classes,
    read_probabilities,
    read_scores,
    validate_probability_columns,
)
from mlkit.evaluation.roc_curve import RocCurve, estimate_optimism
from mlkit.log_messages import format_count, format_list, log_info, log_warning, quote_text
from mlkit.options.base import parse_finite_number, split_option_items
from mlkit.reporting.effects import find_true_class, infer_positive_class
from mlkit.reporting.gates import MetricSet, check_labelled, find_gate_failures

AXIS_LABELS = {
    "roc": ("false positive rate", "true positive rate"),
    "pr": ("recall", "precision"),
    "calibration": ("predicted probability", "observed share"),
    "lift": ("share of rows, highest scores first", "lift"),
}
TOTAL_RESAMPLES = 200
"""Bootstrap resamples divided among the curves; a usual number for a bias estimate."""
MIN_RESAMPLES = 20
"""Minimum number of resamples per curve. Heuristic."""


def select_point(curve: RocCurve, params: Roc) -> int | None:
    """Return the operating point that `params` select, or None if no point satisfies --at."""
    if constraint := next(iter(params.constraints.items()), None):
        return curve.find_point(*constraint)
    return curve.find_best_point(-curve.compute_costs(**params.costs) if params.cost else None)


@dataclass(frozen=True)
class RocResult:
    """Curves and best operating points, from which the report and the plots are built."""

    curves: dict[str, RocCurve]
    """One curve per positive class."""
    best_points: dict[str, int | None]
    reliability_diagrams: dict[str, ReliabilityDiagram]
    """One diagram per positive class under --curve calibration, otherwise empty."""
    row_count: int
    thresholds: Floats | None
    params: Roc
    plotted_classes: list[str]
    """Classes whose curves are plotted, in ascending order of AUC."""
    gate_failure: str | None

    @property
    def auc(self) -> float:
        """Macro-averaged AUC."""
        return float(np.mean([curve.auc for curve in self.curves.values()]))

    def get_line(self, positive: str) -> tuple[Floats, Floats]:
        """Return the x and y values for class `positive`. Except for calibration, index i is the curve's point i."""
        curve = self.curves[positive]
        if self.params.curve == "calibration":
            return self.reliability_diagrams[positive][:2]
        if self.params.curve == "roc":
            return curve.fpr, curve.tpr
        x, y = (curve.tpr, curve.precision) if self.params.curve == "pr" else (curve.positive_rate, curve.lift)
        return x, np.append(y[1], y[1:])  # precision is undefined with no predicted positives

    def get_chance_line(self) -> tuple[float, float]:
        """Return the y values at both ends of the chance line, or of the perfect calibration line."""
        level = {"pr": float(self.curves[self.plotted_classes[0]].precision[-1]), "lift": 1.0}.get(self.params.curve)
        return (0, 1) if level is None else (level, level)

    def get_points(self, positive: str) -> dict[str, Floats]:
        """Return (points,) metrics by name for class `positive`, at `self.thresholds` or else at every threshold."""
        curve = self.curves[positive]
        indices = slice(None) if self.thresholds is None else curve.locate_thresholds(self.thresholds)
        thresholds = curve.thresholds if self.thresholds is None else self.thresholds
        points = {"fpr": curve.fpr, "tpr": curve.tpr, "precision": curve.precision}
        if self.params.curve == "lift":
            points |= {"share": curve.positive_rate, "lift": curve.lift}
        return {"threshold": thresholds} | {name: values[indices] for name, values in points.items()}

    def compute_deciles(self, positive: str) -> dict[str, Floats]:
        """Return (deciles,) metrics by name for class `positive`, in descending order of score.

        Positives are spread evenly over tied scores. With fewer than ten rows, some deciles are omitted.
        """
        curve = self.curves[positive]
        edges, deciles = np.unique(np.arange(11) * self.row_count // 10, return_index=True)
        cumulative_positives = np.interp(edges, curve.true_positives + curve.false_positives, curve.true_positives)
        rates = np.diff(cumulative_positives) / np.diff(edges)
        recalls = divide(cumulative_positives[1:], cumulative_positives[-1])
        return {
            "tenth": deciles[1:].astype(float),
            "rows": np.diff(edges).astype(float),
            "positives": np.diff(cumulative_positives),
            "rate": rates,
            "lift": divide(rates, cumulative_positives[-1] / self.row_count),
            "cumulative_recall": recalls,
            "cumulative_lift": recalls * self.row_count / edges[1:],
        }

    def _compute_metrics(self, curve: RocCurve) -> dict[str, Floats]:
        metrics = {"recall": curve.tpr, "precision": curve.precision, "fpr": curve.fpr, "share": curve.positive_rate}
        return metrics | ({"cost": curve.compute_costs(**self.params.costs)} if self.params.cost else {})

    def _get_apparent_metrics(self, curve: RocCurve, point: int) -> dict[str, float]:
        return {name: float(values[point]) for name, values in self._compute_metrics(curve).items()}

    def _estimate_expected_metrics(self, curve: RocCurve, point: int) -> dict[str, float]:
        def stack_metrics(resample: RocCurve) -> Floats:
            return np.column_stack(list(self._compute_metrics(resample).values()))

        resamples = max(TOTAL_RESAMPLES // len(self.plotted_classes), MIN_RESAMPLES)
        biases = estimate_optimism(curve, point, partial(select_point, params=self.params), stack_metrics, resamples)
        return {
            name: float(np.clip(value - bias, 0, np.inf if name == "cost" else 1))
            for (name, value), bias in zip(self._get_apparent_metrics(curve, point).items(), biases, strict=True)
        }

    @lazy
    def expected_metrics(self) -> dict[str, dict[str, float]]:
        """Optimism-corrected metrics at the best threshold, for each class that has one."""
        best_points = self.best_points.items()
        return {
            name: self._estimate_expected_metrics(self.curves[name], point)
            for name, point in best_points
            if point is not None
        }

    def summarize_class(self, positive: str) -> dict[str, Any]:
        """Return the AUC, average precision, best threshold and its metrics for class `positive`."""
        curve = self.curves[positive]
        point = self.best_points[positive]
        return {
            "positive": positive,
            "auc": curve.auc,
            "auc_ci": curve.auc_interval,
            "average_precision": curve.average_precision,
            "best_threshold": None if point is None else curve.get_threshold(point),
            "at_best": self.expected_metrics.get(positive),
            "apparent": None if point is None else self._get_apparent_metrics(curve, point),
        }

    @property
    def report(self) -> dict[str, Any]:
        """The full report, with every point of every curve."""

        def to_table(columns: dict[str, Floats]) -> ResultTable:
            return build_report_table({name: NumberField(values) for name, values in columns.items()})

        curves = [
            self.summarize_class(positive)
            | (
                {"calibration": to_table(self.reliability_diagrams[positive]._asdict())}
                if self.reliability_diagrams
                else {}
            )
            | ({"tenths": to_table(self.compute_deciles(positive))} if self.params.curve == "lift" else {})
            | {"points": to_table(self.get_points(positive))}
            for positive in self.curves
        ]
        return {"n": self.row_count, "auc": self.auc, "curves": curves}


def _select_point_or_warn(curve: RocCurve, positive: str, params: Roc) -> int | None:
    point = select_point(curve, params)
    for metric, value in params.constraints.items():
        if point is None:
            log_warning(f"no threshold gives {positive} a {metric} of {value:g}")
    if point == len(curve.thresholds) - 1:
        log_warning(
            f"the best choice is to predict {positive} for every row, since no score is low enough to rule it out"
        )
    return point


def _find_score_columns(table: Table, params: Roc, classes: tuple[str, ...]) -> dict[int, str]:
    """Map each positive class code to the name of its score column."""
    lookup = table.lookup
    positive = None if params.positive is None else find_class(params.positive, classes, "--positive")
    find_columns = find_probability_columns if params.score else validate_probability_columns
    needs_positive = len(classes) == 2 and (params.cost or params.at) and not params.score
    if positive is None and needs_positive and (positive := find_true_class(classes)) is None:
        raise UsageError("which class is the positive class?", f"name it with --positive: {format_list(classes)}")
    by_class = {int(code): name for name, code in find_columns(table, params.prefix, classes).items() if code >= 0}
    if by_class and not params.score:
        if positive is None:
            if unscored_classes := [label for code, label in enumerate(classes) if code not in by_class]:
                log_info(f"no probabilities for {format_list(unscored_classes)}, so no curve")
            return {code: by_class[code] for code in argsort_for_display(classes) if code in by_class}
        if positive not in by_class:
            raise UsageError(
                f"{table.source} has no column {params.prefix}prob_{classes[positive]}", "name the scores with --score"
            )
        return {positive: by_class[positive]}
    score = lookup.require(params.score, "score") if params.score else lookup.find(params.prefix + "outlier_score")
    if score is None:
        raise DataError(
            f"{table.source} has no prob_* or outlier_score column",
            "pipe in classify or outliers, or name one with --score",
        )
    if positive is None:
        positive = next((code for code, name in by_class.items() if name == score), None)
    if positive is None and (positive := find_true_class(classes)) is None:
        raise UsageError(
            f"which class do high values of {score} stand for?", f"name it with --positive: {format_list(classes)}"
        )
    return {positive: score}


def compute_roc(table: Table, params: Roc) -> RocResult:
    """Compute a curve per positive class, with its best threshold, and check the gates."""
    check_leakage(table, params)
    target, y_true = read_classes(Column(table, table.lookup.require(params.target or "", "target")))
    is_labelled = ~np.isnan(y_true)
    classes = target.levels
    check_labelled(params, target.name, is_labelled)
    if len(classes) < 2:
        raise DataError(f"every row is {quote_text(classes[0])}, and a curve needs two classes")
    columns = _find_score_columns(table, params, classes)
    if list(columns.values()) == [params.prefix + "outlier_score"]:
        # The outliers command gives no score to a row whose features are all missing.
        is_scored = ~np.isnan(parse_quantities(Column(table, params.prefix + "outlier_score")))
        if unscored_count := np.count_nonzero(is_labelled & ~is_scored):
            log_info(f"skipped {format_count(unscored_count, 'row')} without a score")
        is_labelled &= is_scored
        if not is_labelled.any():
            raise DataError("no labelled row has a score")
    y_true = y_true[is_labelled]
    probabilities = None
    if len(columns) == len(classes):
        probabilities = read_probabilities(table, params.prefix, classes, is_labelled)

    def get_scores(code: int) -> Floats:
        if probabilities is not None:
            return probabilities[:, code]
        return read_scores(table, columns[code], is_labelled, are_probabilities=params.curve == "calibration")

    class_curves = map_columns(
        lambda code: RocCurve.from_scores(get_scores(code), y_true == code), columns, len(y_true)
    )
    curves = {classes[code]: curve for code, curve in zip(columns, class_curves, strict=True)}
    calibration_codes = columns if params.curve == "calibration" else ()
    diagrams = {
        classes[code]: ReliabilityDiagram.from_probabilities(get_scores(code), y_true == code)
        for code in calibration_codes
    }
    plotted = sorted(curves, key=lambda label: curves[label].auc)
    if len(classes) == len(curves) == 2:  # the two curves mirror each other
        plotted = [classes[infer_positive_class(classes, y_true) or 0]]

    def aggregate_metrics(by_class: dict[str, tuple[float, float]]) -> MetricSet:
        per_class = {
            label: {"auc": auc, "average_precision": precision} for label, (auc, precision) in by_class.items()
        }
        means = {
            name: float(np.mean([metrics[name] for metrics in per_class.values()]))
            for name in ("auc", "average_precision")
        }
        return MetricSet({"n": len(y_true), **means}, per_class)

    observed = aggregate_metrics({label: (curve.auc, curve.average_precision) for label, curve in curves.items()})
    chance = aggregate_metrics({label: (0.5, curve.precision[-1]) for label, curve in curves.items()})
    requested = [parse_finite_number(text, "thresholds") for text in split_option_items(params.thresholds)]
    best_points = {label: _select_point_or_warn(curve, label, params) for label, curve in curves.items()}
    thresholds = np.array(requested) if requested else None
    gate_failure = find_gate_failures(params, observed, chance)
    return RocResult(curves, best_points, diagrams, len(y_true), thresholds, params, plotted, gate_failure)
