"""The report and plot of `cluster`."""

import math
import textwrap
from functools import partial
from typing import Any, Self

import numpy as np

from mlkit.clustering.options import Cluster
from mlkit.clustering.summary import ClusteringResult, ClusterProjection, fit_clustering
from mlkit.data.result_table import ResultTable
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import escape_controls, format_count, format_for_display, quote_text
from mlkit.modeling.base import AnalysisResult
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import (
    Bar,
    BarChart,
    Block,
    Chart,
    Paragraph,
    ScatterChart,
    SplitLayout,
    StretchLayout,
    TableBlock,
)
from mlkit.reporting.formatting import (
    MAX_BARS,
    MAX_SENTENCES,
    describe_outcome,
    format_outcome,
    format_percent,
    join_names,
    truncate_text,
)
from mlkit.reporting.plots import MAX_PLOT_LABELS, set_plain_ticks

MAX_COLOURS = 8
"""Maximum clusters, largest first, with their own colour in the scatter plot; the rest are pooled. Set by hand."""
BAR_FIT = StretchLayout(min_width=30, max_width=30)
"""Constant width of a silhouette bar, at any terminal width. Set by hand."""
MAX_AXIS_LABEL_WIDTH = 60
"""Width at which axis labels are wrapped. Set by hand, to fit the plot."""


class ClusterReport(BaseReport):
    """A report of each cluster's size, outcome, centre and traits, and the silhouette of each count tried.

    The scatter plot needs points that are not in `data`. `from_clustering` takes them from the `ClusteringResult`; a
    report built from the dictionary alone omits that plot.
    """

    projection: ClusterProjection | None = None

    @classmethod
    def from_clustering(cls, fitted: ClusteringResult, decimals: int | None) -> Self:
        """Return the report of `fitted`, including its 2-D projection."""
        report = cls(fitted.report, decimals)
        report.projection = fitted.projection
        return report

    @property
    def title(self) -> str:
        return "Clusters of similar rows"

    @property
    def _comparable_clusters(self) -> list[dict[str, Any]]:
        """The clusters that have an outcome; empty unless all outcomes measure the same quantity."""
        if not math.isfinite(self.data.get("outcome", math.nan)):
            return []
        return [cluster for cluster in self.data["clusters"] if cluster["labelled"]]

    def _format_outcome(self, cluster: dict[str, Any]) -> str:
        if not cluster["labelled"]:
            return "-"
        if cluster["positive"] is None:
            return self._format_cell(cluster["outcome"])
        percentage = format_percent(cluster["outcome"])
        return f"{percentage} {truncate_text(cluster['positive'])}"

    def _format_trait_clause(self, trait: dict[str, Any]) -> str:
        column = trait["column"]
        if "share" in trait:
            percentages = f"{format_percent(trait['share'])}, against {format_percent(trait['overall'])} overall"
            return f"{column} {quote_text(trait['value'])} more often ({percentages})"
        values = f"{self._format_cell(trait['value'])}, against {self._format_cell(trait['overall'])} overall"
        return f"{'higher' if trait['effect'] > 0 else 'lower'} {column} ({values})"

    def _describe_cluster(self, cluster: dict[str, Any]) -> str:
        clauses = list(map(self._format_trait_clause, cluster["set_apart_by"][:2]))
        traits = f"has {join_names(clauses)}" if clauses else "is near the average in every column"
        sentence = f"Cluster {cluster['cluster']}, with {format_percent(cluster['share'])} of the rows, {traits}."
        if cluster.get("labelled"):
            outcome = format_outcome(cluster["outcome"], cluster["positive"])
            sentence += f" Its {describe_outcome(self.data['target'], cluster['positive'])} is {outcome}."
        return sentence

    def summarize(self) -> list[str]:
        clusters = self.data["clusters"]
        finding = (
            f"The {self.data['n']:,} rows were divided into {format_count(len(clusters), 'cluster')} of similar rows"
        )
        ranked = sorted(self._comparable_clusters, key=lambda cluster: -cluster["outcome"])
        if len(ranked) > 1:
            positive = self.data["positive"]
            low, high = (
                f"{format_outcome(cluster['outcome'], positive)} in cluster {cluster['cluster']}"
                for cluster in (ranked[-1], ranked[0])
            )
            finding += f", and the {describe_outcome(self.data['target'], positive)} runs from {low} to {high}"
        sentences = [finding + "."]
        if self.data["has_clusters"] is False:
            sentences.append(
                "The rows form no natural groups, so these clusters are only a convenient way to slice them."
            )
        return [*sentences, *map(self._describe_cluster, (ranked or clusters)[:MAX_SENTENCES])]

    def _build_scatter(self, projection: ClusterProjection) -> ScatterChart:
        """Return the scatter plot of `projection`, omitting rows with a missing coordinate."""
        is_complete = ~np.isnan(projection.points).any(axis=1)
        colours = np.minimum(projection.labels[is_complete], MAX_COLOURS)
        x, y = projection.points[is_complete].T
        groups = {
            f"cluster {index + 1}" if index < MAX_COLOURS else "others": (x[colours == index], y[colours == index])
            for index in np.unique(colours)
        }
        return ScatterChart(groups, projection.axis_names)

    def build_charts(self) -> list[Chart]:
        if clusters := self._comparable_clusters:
            positive = self.data["positive"]
            bars = [(f"cluster {cluster['cluster']}", cluster["outcome"]) for cluster in clusters[:MAX_BARS]]
            axis = describe_outcome(self.data["target"], positive)
            chart = BarChart(bars, axis, ("all rows", self.data["outcome"]), positive is not None)
        else:
            bars = [(f"cluster {cluster['cluster']}", cluster["share"]) for cluster in self.data["clusters"][:MAX_BARS]]
            chart = BarChart(bars, "share of the rows", is_percentage=True)
        scatter = None if self.projection is None else self._build_scatter(self.projection)
        return [chart, scatter] if scatter and scatter.groups else [chart]

    def _format_cell(self, value: float | str) -> str:
        if isinstance(value, str):
            return truncate_text(value)
        return format_for_display(value) if self.decimals is None else self.format_value(value)

    def _format_trait(self, trait: dict[str, Any]) -> str:
        column = trait["column"]
        value = self._format_cell(trait["value"])
        if "share" in trait:
            return f"{column} is {value} in {format_percent(trait['share'])} (all: {format_percent(trait['overall'])})"
        overall = self._format_cell(trait["overall"])
        return f"{'high' if trait['effect'] > 0 else 'low'} {column}: {value} (all: {overall})"

    def to_table(self) -> ResultTable:
        records = [
            {"cluster": cluster["cluster"], "size": cluster["size"]}
            | {f"centre_{name}": value for name, value in cluster["centre"].items()}
            | {"set_apart_by": "; ".join(map(self._format_trait, cluster["set_apart_by"]))}
            | {name: cluster[name] for name in ("outcome", "positive") if name in cluster}
            for cluster in self.data["clusters"]
        ]
        return self.tabulate_records(records, records[0])

    def _build_centre_table(self) -> TableBlock:
        clusters = self.data["clusters"]
        names = list(clusters[0]["centre"])
        header = ["centre", *(str(cluster["cluster"]) for cluster in clusters)]
        rows = [[name, *(self._format_cell(cluster["centre"][name]) for cluster in clusters)] for name in names]
        return TableBlock(header, rows, fit=SplitLayout(reserved_width=max(map(len, ["centre", *names])), padding=2))

    def build_blocks(self) -> list[Block]:
        header = ("cluster", "size", "share", *([self.data["target"]] if "target" in self.data else []), "set apart by")
        rows = []
        for cluster in self.data["clusters"]:
            first_trait, *other_traits = list(map(self._format_trait, cluster["set_apart_by"])) or [
                "near the average in every column"
            ]
            outcome = [self._format_outcome(cluster)] if "outcome" in cluster else []
            cells = [str(cluster["cluster"]), f"{cluster['size']:,}", format_percent(cluster["share"]), *outcome]
            rows.append([*cells, first_trait])
            rows += [[*[""] * len(cells), trait] for trait in other_traits]
        notes = []
        if self._comparable_clusters:
            positive = self.data["positive"]
            overall = format_outcome(self.data["outcome"], positive)
            notes.append(f"overall, the {describe_outcome(self.data['target'], positive)} is {overall}")
        blocks = [TableBlock(header, rows, left=(len(header) - 1,), notes=notes), self._build_centre_table()]
        if len(self.data["tried"]) > 1:
            scores = {str(trial["clusters"]): trial["silhouette"] for trial in self.data["tried"]}
            tried = [
                (count, self.format_value(score), Bar(score if score > 0 else 0)) for count, score in scores.items()
            ]
            blocks.append(TableBlock(("clusters", "silhouette", ""), tried, left=(2,), fit=BAR_FIT))
        summary = f"{format_count(len(self.data['clusters']), 'cluster')} of {format_count(self.data['n'], 'row')}"
        lines = [f"{summary}; silhouette {self.format_value(self.data['silhouette'])}"]
        if self.data["has_clusters"] is False:
            lines.append("no clear clusters: a like table without any divides about as well")
        return [*blocks, Paragraph(lines)]


def draw_clusters(fitted: ClusteringResult, axes: Any) -> None:
    """Plot the rows by cluster, and the silhouettes if several cluster counts were tried."""
    report = fitted.report
    points, labels, names = fitted.projection
    if len(report["tried"]) > 1:
        figure = axes.figure
        axes.remove()
        figure.set_size_inches(9.5, 5.5)
        axes, side_axes = figure.subplots(1, 2, width_ratios=(2.2, 1))
        side_axes.plot(*zip(*(trial.values() for trial in report["tried"]), strict=True), "o-")
        side_axes.axvline(len(report["clusters"]), linestyle=":", color="grey")
        side_axes.set(xlabel="clusters", ylabel="silhouette")
        side_axes.locator_params(axis="x", integer=True)
    for index, entry in enumerate(report["clusters"][:MAX_PLOT_LABELS]):
        if len(cluster_points := points[labels == index]):
            axes.scatter(
                *cluster_points.T,
                s=10,
                alpha=0.6,
                linewidths=0,
                label=f"{index + 1}: {format_count(entry['size'], 'row')}",
            )
            box = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.8}
            axes.text(*np.nanmean(cluster_points, axis=0), str(index + 1), ha="center", va="center", bbox=box)
    if len(report["clusters"]) <= 10:
        axes.legend(markerscale=2)
    title = f"{format_count(len(report['clusters']), 'cluster')}, silhouette {report['silhouette']:.2f}"
    x_label, y_label = (textwrap.fill(escape_controls(name), MAX_AXIS_LABEL_WIDTH, max_lines=3) for name in names)
    axes.set(xlabel=x_label, ylabel=y_label, title=title)
    set_plain_ticks(axes)


def run_cluster(data: InputSource, params: Cluster, inputs: InputReader) -> AnalysisResult:
    """Return the cluster report and plot, and the output rows unless --report is given."""
    table = inputs.read(data)
    training = inputs.read_training()
    clusters = fit_clustering(
        table, training, inputs.drop_absent_target(table if training is None else training, params)
    )
    report = ClusterReport.from_clustering(clusters, params.decimals)
    return AnalysisResult(report, partial(draw_clusters, clusters), clusters.model, clusters.result)
