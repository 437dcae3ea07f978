"""Report and plot of the roc command."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import subsample_evenly
from mlkit.data.fields import NumberField
from mlkit.data.result_table import ResultTable, build_report_table, make_escaped_field
from mlkit.data.text import repeat_string
from mlkit.evaluation.options import Roc
from mlkit.evaluation.roc import AXIS_LABELS, RocResult, compute_roc
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_count, format_for_display, quote_text
from mlkit.modeling.base import AnalysisResult
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import BarChart, Block, Chart, LineChart, TableBlock
from mlkit.reporting.formatting import MAX_BARS, describe_auc, format_percent
from mlkit.reporting.plots import MAX_PLOT_LABELS, MAX_PLOT_POINTS, format_label


def _format_fraction(fraction: float) -> str:
    return format_percent(fraction) if np.isfinite(fraction) else "-"


class RocReport(BaseReport):
    """Report of each class's curve, AUC and best threshold.

    It uses the `RocResult` directly, since the dictionary lists every point and only JSON output needs that.
    """

    def __init__(self, result: RocResult, decimals: int | None) -> None:
        super().__init__({}, decimals, result.gate_failure)
        self.result = result

    def to_dict(self) -> dict[str, Any]:
        """Return the summary and all points of each curve."""
        return self.result.report

    @property
    def _displayed_classes(self) -> list[str]:
        """Classes to display. A binary target needs only one, since its curves mirror each other."""
        return [positive for positive in self.result.curves if positive in self.result.plotted_classes]

    @property
    def _is_threshold_requested(self) -> bool:
        return bool(self.result.params.cost or self.result.params.at)

    @property
    def _has_chart_block(self) -> bool:
        """Whether the blocks include the curve. With --cost or --at, the ROC curve appears only on a page."""
        return not self._is_threshold_requested or self.result.params.curve != "roc"

    @property
    def title(self) -> str:
        return f"How well the scores sort the rows by {self.result.params.target}"

    def _summarize_class(self, positive: str) -> list[str]:
        result = self.result
        curve = result.curves[positive]
        name = quote_text(positive)
        sentences = [describe_auc(curve.auc, positive)]
        if result.row_count >= 10:
            deciles = result.compute_deciles(positive)
            top_decile = (
                "The tenth of the rows with the highest scores holds "
                f"{format_percent(deciles['cumulative_recall'][0])} of "
                f"all rows with {name}: {format_percent(deciles['rate'][0])} of that tenth have it, "
                f"against {format_percent(curve.precision[-1])} of all {result.row_count:,} rows."
            )
            sentences.insert(0, top_decile)
        if (point := result.best_points[positive]) is not None and result.expected_metrics[positive]["share"] > 0:
            best = result.expected_metrics[positive]
            suffix = f", and be right {format_percent(best['precision'])} of the time" * bool(
                np.isfinite(best["precision"])
            )
            decision = (
                f"On new rows, acting on scores above {curve.round_threshold(point):.15g} should pick "
                f"{format_percent(best['share'])} of them, "
                f"find {format_percent(best['recall'])} of those with {name}{suffix}."
            )
            sentences.insert(0 if self._is_threshold_requested else len(sentences), decision)
        if result.reliability_diagrams:
            percentage_points = 100 * result.reliability_diagrams[positive].calibration_error
            sentences.insert(
                0, f"The stated chances of {name} are off by {percentage_points:.1f} percentage points on average."
            )
        return sentences

    def summarize(self) -> list[str]:
        result = self.result
        if not np.isfinite(result.auc):
            return ["The scores cannot be judged, since that takes rows with each class and rows without it."]
        if len(result.plotted_classes) == 1:
            return self._summarize_class(result.plotted_classes[0])
        worst_class = result.plotted_classes[0]
        worst_auc = format_percent(result.curves[worst_class].auc)
        return [
            describe_auc(result.auc, None),
            f"The hardest class to tell is {quote_text(worst_class)}, at {worst_auc}.",
        ]

    def build_charts(self) -> list[Chart]:
        result = self.result
        positive = result.plotted_classes[0]
        if len(result.plotted_classes) == 1:
            deciles = result.compute_deciles(positive)
            bars = [
                (f"tenth {decile:.0f}", float(rate))
                for decile, rate in zip(deciles["tenth"], deciles["rate"], strict=True)
            ]
            axis = f"share of rows with {quote_text(positive)}, from the highest scores down"
            reference = "all rows", float(result.curves[positive].precision[-1])
        else:
            bars = [
                (name, result.curves[name].auc)
                for name in result.plotted_classes
                if np.isfinite(result.curves[name].auc)
            ]
            axis = "how often a class is told from the others, the hardest first"
            reference = "guessing", 0.5
        return [BarChart(bars[:MAX_BARS], axis, reference, is_percentage=True), self._build_line_chart()]

    def to_table(self) -> ResultTable:
        points = {positive: metrics._asdict() for positive, metrics in self.result.reliability_diagrams.items()}
        points = points or {positive: self.result.get_points(positive) for positive in self.result.curves}
        positives = [repeat_string(positive, len(next(iter(metrics.values())))) for positive, metrics in points.items()]
        names = next(iter(points.values()))
        columns = {name: NumberField(np.concatenate([metrics[name] for metrics in points.values()])) for name in names}
        return build_report_table(
            {**columns, "positive": make_escaped_field(pa.chunked_array(positives))}, self.decimals
        )

    def _build_line_chart(self) -> LineChart:
        result = self.result
        lines = {positive: result.get_line(positive) for positive in result.plotted_classes}
        y_max = max(1, *(np.nan_to_num(y).max() for _, y in lines.values()))
        x_label, y_label = AXIS_LABELS[result.params.curve]
        y_label += f" of {result.plotted_classes[0]}" if len(lines) == 1 else ""
        guide = np.linspace(0, 1, 29), np.linspace(*result.get_chance_line(), 29)
        return LineChart(lines, (0, 1), (0, y_max), (x_label, y_label), guide)

    def _build_auc_table(self) -> TableBlock:
        rows = []
        for positive in self._displayed_classes:
            curve = self.result.curves[positive]
            interval = " to ".join(map(self.format_value, curve.auc_interval))
            rows.append((positive, self.format_value(curve.auc), interval, self.format_value(curve.average_precision)))
        mean = f"mean auc {self.format_value(self.result.auc)}, " if len(rows) > 1 else ""
        footnote = mean + format_count(self.result.row_count, "row")
        return TableBlock(("positive", "auc", "95% interval", "avg precision"), rows, notes=[footnote])

    def _build_calibration_table(self) -> TableBlock:
        rows = [
            [positive, self.format_value(predicted), self.format_value(observed), f"{count:,}"]
            for positive in self.result.plotted_classes
            for predicted, observed, count in zip(*self.result.reliability_diagrams[positive], strict=True)
        ]
        return TableBlock(("positive", "predicted", "observed", "rows"), rows)

    def _build_threshold_table(self) -> TableBlock:
        names = []
        rows = []
        for positive in self._displayed_classes:
            if (point := self.result.best_points[positive]) is not None:
                metrics = self.result.expected_metrics[positive]
                names = ["rows called" if name == "share" else name for name in metrics]
                cells = [
                    format_for_display(value) if name == "cost" else self.format_value(value)
                    for name, value in metrics.items()
                ]
                rows.append([positive, f"{self.result.curves[positive].round_threshold(point):.15g}", *cells])
        return TableBlock(("positive", "best threshold", *names), rows, notes=["as new rows would find them"])

    def _build_decile_table(self) -> TableBlock:
        deciles = {positive: self.result.compute_deciles(positive) for positive in self._displayed_classes}
        positive, first = next(iter(deciles.items()))
        if len(deciles) > 1:
            rows = [[name, *map(_format_fraction, metrics["cumulative_recall"])] for name, metrics in deciles.items()]
            header = ("positive", *(f"{decile:.0f}" for decile in first["tenth"]))
            return TableBlock(header, rows, title="share found up to each tenth of the rows, highest scores first")
        rows = [
            [
                f"{decile:.0f}",
                f"{size:,.0f}",
                format_for_display(round(positives, 1)),
                _format_fraction(rate),
                self.format_value(lift),
                _format_fraction(recall),
                self.format_value(cumulative_lift),
            ]
            for decile, size, positives, rate, lift, recall, cumulative_lift in zip(*first.values(), strict=True)
        ]
        header = ("tenth", "rows", "positives", "rate", "lift", "found so far", "lift so far")
        return TableBlock(
            header, rows, notes=[f"highest scores for {positive} first; equal scores share their positives"]
        )

    def _build_point_table(self) -> TableBlock:
        points = {positive: self.result.get_points(positive) for positive in self._displayed_classes}
        rows = [
            [positive, *map(self.format_value, point)]
            for positive, metrics in points.items()
            for point in zip(*metrics.values(), strict=True)
        ]
        return TableBlock(("positive", *next(iter(points.values()))), rows)

    def build_blocks(self) -> list[Block]:
        is_lift = self.result.params.curve == "lift"
        tables = [self._build_auc_table()]
        if is_lift:
            tables.append(self._build_decile_table())
        if self.result.reliability_diagrams:
            tables.append(self._build_calibration_table())
        elif self._is_threshold_requested or not is_lift:
            tables.append(self._build_threshold_table())
        if self.result.thresholds is not None:
            tables.append(self._build_point_table())
        charts = [self._build_line_chart()] if self._has_chart_block else []
        return [*charts, *(table for table in tables if table.rows)]


def draw_curves(result: RocResult, axes: Any) -> None:
    """Draw the curves over the chance line, and mark the best threshold if there is only one curve."""
    curve_type = result.params.curve
    handles = []
    labels = []
    axes.plot([0, 1], result.get_chance_line(), ":", color="grey")
    for positive in result.plotted_classes[:MAX_PLOT_LABELS]:
        x, y = result.get_line(positive)
        curve = result.curves[positive]
        point = result.best_points[positive]
        subsampled = (np.append(subsample_evenly(values, MAX_PLOT_POINTS), values[-1]) for values in (x, y))
        handles += axes.plot(
            *subsampled,
            "o-" if curve_type == "calibration" else "-",
            drawstyle="steps-pre" if curve_type == "pr" else "default",
        )
        if curve_type == "calibration":
            labels.append(
                f"{format_label(positive)} (calibration error "
                f"{result.reliability_diagrams[positive].calibration_error:.3f})"
            )
            continue
        metric_text = (
            f"average precision {curve.average_precision:.3f}" if curve_type == "pr" else f"AUC {curve.auc:.3f}"
        )
        labels.append(f"{format_label(positive)} ({metric_text})")
        if point is not None and len(result.plotted_classes) == 1:
            handles += axes.plot(x[point], y[point], "o", color="firebrick")
            labels.append(f"best threshold {curve.round_threshold(point):.15g}")
    location = "upper right" if curve_type == "lift" else "lower left" if curve_type == "pr" else "lower right"
    axes.legend(handles[:10], labels[:10], loc=location, title="the ten lowest" if len(handles) > 10 else None)
    titles = {"roc": f"ROC, AUC {result.auc:.4f}", "pr": "Precision and recall"}
    axes.set(
        xlabel=AXIS_LABELS[curve_type][0],
        ylabel=AXIS_LABELS[curve_type][1],
        title=titles.get(curve_type, curve_type.capitalize()),
    )
    axes.set_ylim(bottom=-0.02)


def run_roc(data: InputSource, params: Roc, inputs: InputReader) -> AnalysisResult:
    """Run roc on `data`."""
    result = compute_roc(inputs.read(data), params)
    return AnalysisResult(RocReport(result, params.decimals), partial(draw_curves, result))
