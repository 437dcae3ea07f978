"""Report and plot of the evaluate command."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from mlkit.core.arrays import Ints, divide, subsample_evenly
from mlkit.data.result_table import ResultTable
from mlkit.evaluation.evaluate import Evaluation, evaluate
from mlkit.evaluation.options import Evaluate
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_count, format_for_display, quote_text
from mlkit.modeling.base import AnalysisResult
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import BarChart, Block, Cell, Chart, ScatterChart, TableBlock, Text, XYSeries
from mlkit.reporting.formatting import MAX_BARS, describe_auc, format_percent
from mlkit.reporting.plots import (
    MAX_PLOT_LABELS,
    MAX_PLOT_POINTS,
    format_label,
    set_plain_ticks,
)

MAX_SCATTER_POINTS = 2000
"""Maximum number of predictions plotted on a page. Heuristic, to keep the file small."""
MIN_GROUP_ROWS = 30
"""Minimum size of a --by group that is reported as best or worst; the usual rule of thumb for a mean."""
MAX_MATRIX_CLASSES = 60
"""Maximum class count for the confusion matrix; above it, only the most frequent errors are listed. Heuristic."""
MAX_CONFUSIONS = 15
"""Number of most frequent misclassifications listed. Heuristic."""
_PER_CLASS_METRICS = ("precision", "recall", "f1", "fpr", "support")
"""Metrics of `compute_class_metrics` shown in the class table."""
_HEADLINE_METRICS = {
    "accuracy": "share of rows that are right",
    "balanced_accuracy": "the same, if classes were equally common",
    "auc": "ranking by probability; 1 is perfect",
    "mae": "average size of a miss",
    "rmse": "the same, but large misses count more",
    "r2": "share of the variation explained",
    "mape": "average miss as a share of the truth",
    "coverage": "share of rows within their bounds",
}
"""Metrics shown first, with their descriptions."""


def _select_numeric(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, int | float)}


def _to_records(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one record per overall metric, followed by one per class and metric."""
    sections = [("", _select_numeric(metrics)), *metrics.get("classes", {}).items()]
    return [
        {"figure": name, "class": label, "value": value} for label, values in sections for name, value in values.items()
    ]


def _build_confusion_table(counts: Ints, labels: list[str], column_labels: list[str]) -> TableBlock:
    def format_cell(row: int, column: int) -> Cell:
        count = counts[row, column]
        return Text(str(count), "good" if row == column else "bad") if count else Text("·", "faint")

    rows = [
        [label, *(format_cell(row, column) for column in range(len(column_labels)))] for row, label in enumerate(labels)
    ]
    return TableBlock(["", *column_labels], rows, left=(), title="true (rows) by predicted", fit="matrix")


def _build_error_table(counts: Ints, labels: list[str], column_labels: list[str]) -> TableBlock:
    errors = counts.copy()
    np.fill_diagonal(errors, 0)
    top_indices = np.argsort(-errors, axis=None, kind="stable")[:MAX_CONFUSIONS]
    positions = zip(*np.unravel_index(top_indices, counts.shape), strict=True)
    rows = [
        (labels[row], column_labels[column], f"{counts[row, column]:,}")
        for row, column in positions
        if errors[row, column]
    ]
    return TableBlock(("true", "predicted", "rows"), rows, left=(0, 1), title="commonest mistakes")


class EvaluationReport(BaseReport):
    """Report of the headline metrics beside the baseline's, then groups, classes and the remaining metrics.

    The regression scatter plot needs points that `data` lacks. `from_evaluation` takes them from the `Evaluation`;
    a report built from `data` alone omits that chart.
    """

    points: XYSeries | None = None
    """Labels and predictions of a subsample of the rows."""

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, decimals: int | None) -> Self:
        """Build the report of `evaluation`, including its gate failure and scatter points."""
        report = cls(evaluation.report, decimals, evaluation.gate_failure)
        report.points = (
            subsample_evenly(evaluation.y_true, MAX_SCATTER_POINTS).copy(),
            subsample_evenly(evaluation.y_pred, MAX_SCATTER_POINTS).copy(),
        )
        return report

    @property
    def overall_metrics(self) -> dict[str, float]:
        """Metrics over all rows, by name."""
        return _select_numeric(self.data)

    @property
    def _has_classes(self) -> bool:
        return "classes" in self.data

    @property
    def _majority_class(self) -> str:
        classes: dict[str, Any] = self.data["classes"]
        return max(classes, key=lambda label: classes[label]["support"])

    @property
    def title(self) -> str:
        return f"How well {self.data['target']} is predicted"

    def _summarize_classification(self) -> list[str]:
        data = self.data
        low, high = data["accuracy_ci"]
        comparison = "not clearly more or less often than"
        if not low <= data["baseline"] <= high:
            comparison = "more often than" if low > data["baseline"] else "less often than"
        sentences = [
            f"The predictions of {data['target']} are right in {format_percent(data['accuracy'], 1)} of "
            f"{format_count(data['n'], 'row')}, {comparison} always answering {quote_text(self._majority_class)} "
            f"({format_percent(data['baseline'], 1)})."
        ]
        present = {label: metrics for label, metrics in data["classes"].items() if metrics["support"]}
        if (positive := data["sought"]) in present:
            metrics = present[positive]
            name = quote_text(positive)
            sentences.append(
                f"Of {format_count(metrics['support'], 'row')} with {name}, "
                f"they find {format_percent(metrics['recall'])}."
            )
            if metrics["tp"] + metrics["fp"]:
                sentences.append(
                    f"When they say {name}, they are right {format_percent(metrics['precision'])} of the time."
                )
        elif len(present) > 1:
            worst_class = min(present, key=lambda label: present[label]["recall"])
            if (recall := present[worst_class]["recall"]) < 1:
                sentences.append(
                    f"They find {format_percent(data['balanced_accuracy'])} of a class's rows on average, "
                    f"and do worst on {quote_text(worst_class)}, with {format_percent(recall)}."
                )
        if math.isfinite(data.get("auc", math.nan)):
            sentences.append(describe_auc(data["auc"], positive if len(present) == 2 else None))
        return sentences

    def _summarize_regression(self) -> list[str]:
        data = self.data
        baseline = data["baselines"]["mae"]
        comparison = "less than" if data["mae"] < baseline else "no less than"
        sentences = [
            f"The predictions of {data['target']} miss by {format_for_display(data['mae'])} on average over "
            f"{format_count(data['n'], 'row')}, {comparison} always answering "
            f"the average would ({format_for_display(baseline)}).",
            f"At least half of them are within {format_for_display(data['median_ae'])} of the truth, "
            f"and the largest miss is {format_for_display(data['max_error'])}.",
        ]
        if math.isfinite(data["r2"]):
            explained = format_percent(data["r2"]) if data["r2"] > 0 else "none"
            sentences.append(f"They account for {explained} of the variation in {data['target']}.")
        if "coverage" in data:
            sentences.append(
                f"The truth lies within the predicted range in {format_percent(data['coverage'])} of the rows, "
                f"and that range is {format_for_display(data['interval_width'])} wide on average."
            )
        return sentences

    def _summarize_groups(self) -> list[str]:
        name = "accuracy" if self._has_classes else "mae"
        groups = self.data.get("by", {})
        scores = {value: metrics[name] for value, metrics in groups.items() if metrics["rows"] >= MIN_GROUP_ROWS}
        if len(set(scores.values())) < 2:
            return []
        low, *_, high = sorted(scores, key=lambda value: scores[value])
        description, format_score = (
            ("the share of right answers", format_percent)
            if self._has_classes
            else ("the average miss", format_for_display)
        )
        caveat = f" Groups of fewer than {MIN_GROUP_ROWS} rows are not counted." * (len(scores) < len(groups))
        return [
            f"By {self.data['by_column']}, {description} runs from {format_score(scores[low])} for {quote_text(low)} "
            f"to {format_score(scores[high])} for {quote_text(high)}.{caveat}"
        ]

    def summarize(self) -> list[str]:
        return [
            *(self._summarize_classification() if self._has_classes else self._summarize_regression()),
            *self._summarize_groups(),
        ]

    def _build_bar_chart(self, name: str, axis: str) -> BarChart:
        """Chart metric `name` for the largest --by groups, or else for all rows beside the baseline."""
        if groups := self.data.get("by"):
            largest = sorted(groups, key=lambda value: -groups[value]["rows"])[:MAX_BARS]
            bars = [(value, metrics[name]) for value, metrics in groups.items() if value in largest]
            axis += f", by {self.data['by_column']}" + f" (the {MAX_BARS} largest groups)" * (len(bars) < len(groups))
            return BarChart(bars, axis, ("all rows", self.data[name]), self._has_classes)
        baseline_label = f"always {quote_text(self._majority_class)}" if self._has_classes else "always the average"
        bars = [("the predictions", self.data[name]), (baseline_label, self.data["baselines"][name])]
        return BarChart(bars, axis, is_percentage=self._has_classes)

    def build_charts(self) -> list[Chart]:
        if self._has_classes:
            recalls = [
                (label, metrics["recall"]) for label, metrics in self.data["classes"].items() if metrics["support"]
            ]
            axis = "share of each class's rows that is found"
            if len(recalls) > MAX_BARS:
                recalls = sorted(recalls, key=lambda bar: bar[1])[:MAX_BARS]
                axis += f" (the {MAX_BARS} lowest)"
            return [
                self._build_bar_chart("accuracy", "share of right answers"),
                BarChart(recalls, axis, is_percentage=True),
            ]
        charts: list[Chart] = [self._build_bar_chart("mae", f"average miss in {self.data['target']}")]
        if self.points is not None:
            extent = np.array([self.points[0].min(), self.points[0].max()])
            charts.append(
                ScatterChart({"rows": self.points}, (f"true {self.data['target']}", "predicted"), (extent, extent))
            )
        return charts

    def to_table(self) -> ResultTable:
        records = _to_records(self.data)
        for value, metrics in self.data.get("by", {}).items():
            records += [record | {"by": value} for record in _to_records(metrics)]
        return self.tabulate_records(records, ("figure", "class", "value", *["by"] * ("by" in self.data)))

    @property
    def _headline_names(self) -> list[str]:
        return [
            name
            for name in _HEADLINE_METRICS
            if name in self.data and (name != "mape" or math.isfinite(self.data[name]))
        ]

    def _build_headline_table(self) -> TableBlock:
        rows: list[list[Cell]] = [
            [
                name,
                Text(self.format_value(self.data[name]), "strong"),
                self.format_value(self.data["baselines"].get(name)),
                Text(_HEADLINE_METRICS[name], "faint"),
            ]
            for name in self._headline_names
        ]
        baseline_label = quote_text(self._majority_class) if self._has_classes else "the mean"
        notes = [f"{format_count(self.data['n'], 'row')}; the baseline always answers {baseline_label}"]
        if self._has_classes:
            notes.append(f"95% interval of accuracy: {' to '.join(map(self.format_value, self.data['accuracy_ci']))}")
        return TableBlock(("figure", "value", "baseline", ""), rows, left=(0, 3), notes=notes)

    def _build_secondary_table(self) -> TableBlock:
        """Return the non-headline metrics in two columns."""
        shown = (*self._headline_names, "n", "baseline", *["unlabelled"] * (not self.data["unlabelled"]))
        pairs = [[name, self.format_value(value)] for name, value in self.overall_metrics.items() if name not in shown]
        half = -(-len(pairs) // 2)
        rows = [[*left, *right] for left, right in zip(pairs[:half], [*pairs[half:], ["", ""]], strict=False)]
        notes = [] if self._has_classes else ["bias: mean of predicted minus true"]
        if "average_precision" in self.data:
            positive = self.data["positive"]
            notes.append(f"average_precision: {f'of {positive}' if positive else 'mean over classes'}")
        return TableBlock(("more figures", "value", "", "value"), rows, left=(0, 2), notes=notes)

    def _build_group_tables(self) -> list[TableBlock]:
        if "by" not in self.data:
            return []
        candidates = ("accuracy", "baseline", "auc") if self._has_classes else ("mae", "rmse", "r2", "bias", "coverage")
        names = ["rows", *(name for name in candidates if name in self.data)]
        positive = self.data.get("sought")
        class_names = ["recall", "precision"] if positive in self.data.get("classes", ()) else []
        rows = [
            [
                value,
                *map(
                    self.format_value,
                    [*(metrics[name] for name in names), *(metrics["classes"][positive][name] for name in class_names)],
                ),
            ]
            for value, metrics in self.data["by"].items()
        ]
        notes = [f"recall and precision: of {positive}"] if class_names else []
        return [TableBlock((self.data["by_column"], *names, *class_names), rows, notes=notes)]

    def _build_class_tables(self) -> list[TableBlock]:
        if not self._has_classes:
            return []
        labels = self.data["labels"]
        column_labels = list(labels)
        counts = np.array(self.data["confusion"])
        if any(self.data["unpredicted"]):
            column_labels.append("(none)")
            counts = np.column_stack([counts, self.data["unpredicted"]])
        rows = [
            [label, *(self.format_value(self.data["classes"][label][name]) for name in _PER_CLASS_METRICS)]
            for label in labels
        ]
        tables = [TableBlock(("class", *_PER_CLASS_METRICS), rows)]
        if len(labels) <= MAX_MATRIX_CLASSES:
            tables.append(_build_confusion_table(counts, labels, column_labels))
        if len(labels) > 10:
            tables.append(_build_error_table(counts, labels, column_labels))
        return tables

    def build_blocks(self) -> list[Block]:
        tables = [
            self._build_headline_table(),
            *self._build_group_tables(),
            *self._build_class_tables(),
            self._build_secondary_table(),
        ]
        return [table for table in tables if table.rows]


def _draw_regression(evaluation: Evaluation, axes: Any) -> None:
    report = evaluation.report
    y_true, y_pred = (subsample_evenly(values, MAX_PLOT_POINTS) for values in (evaluation.y_true, evaluation.y_pred))
    title = f"RMSE {format_for_display(report['rmse'])}, R² {report['r2']:.3f}"
    if evaluation.bounds is None:
        axes.scatter(y_true, y_pred, s=10, alpha=0.5, linewidths=0)
    else:
        # An interval that does not cross the dotted diagonal excludes its label.
        lows, highs = (subsample_evenly(values, MAX_PLOT_POINTS) for values in evaluation.bounds)
        is_inside = (lows <= y_true) & (y_true <= highs)
        alpha = min(0.3, 60 / len(y_true) + 0.03)
        for mask, colour, name in ((is_inside, "C0", "within its bounds"), (~is_inside, "C3", "outside")):
            axes.vlines(y_true[mask], lows[mask], highs[mask], colors=colour, alpha=alpha, linewidths=1)
            axes.scatter(y_true[mask], y_pred[mask], s=8, color=colour, alpha=0.6, linewidths=0, label=name)
        axes.legend(loc="upper left", markerscale=2)
        title += f", coverage {report['coverage']:.1%}"
    axes.axline((y_true.mean(), y_true.mean()), slope=1, linestyle=":", color="grey")
    axes.set(xlabel=f"true {format_label(evaluation.target)}", ylabel="predicted", title=title)
    set_plain_ticks(axes)


def draw_evaluation(evaluation: Evaluation, axes: Any) -> None:
    """Draw the confusion matrix for classification, or predictions against labels for regression."""
    report = evaluation.report
    target = format_label(evaluation.target)
    if report["task"] == "regression":
        _draw_regression(evaluation, axes)
        return
    counts = np.array(report["confusion"])
    labels = list(map(format_label, report["labels"]))
    fractions = divide(counts, counts.sum(axis=1, keepdims=True), 0)
    inches = min(12, max(4.5, 2 + 0.3 * len(labels)))
    axes.figure.set_size_inches(inches + 0.5, inches)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel=f"true {target}", title=f"Accuracy {report['accuracy']:.4f}")
    if len(labels) <= MAX_PLOT_LABELS:
        is_long = sum(map(len, labels)) > 40
        axes.set_xticks(range(len(labels)), labels, rotation=90 if is_long else 0)
        axes.set_yticks(range(len(labels)), labels)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if fractions[row, column] > 0.55 else "black"
            size = 11 if len(labels) < 9 else 7
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=size)


def run_evaluate(data: InputSource, params: Evaluate, inputs: InputReader) -> AnalysisResult:
    """Run evaluate on `data`."""
    evaluation = evaluate(inputs.read(data), params)
    return AnalysisResult(
        EvaluationReport.from_evaluation(evaluation, params.decimals), partial(draw_evaluation, evaluation)
    )
