"""The `drift` command: per-feature comparison of a batch with the training rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlkit.core.arrays import divide
from mlkit.core.parallel import map_columns
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_like, fit_dataset, require_features
from mlkit.data.result_table import ResultTable
from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.inspection.options import Drift
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_count, format_list
from mlkit.modeling.base import AnalysisResult
from mlkit.modeling.drift import ColumnDrift, compute_column_drift
from mlkit.options.shared import GateOptions
from mlkit.reporting.base import BaseReport
from mlkit.reporting.bins import compute_paired_histograms
from mlkit.reporting.blocks import BarChart, Block, Cell, Chart, Histogram, Paragraph, TableBlock, Text
from mlkit.reporting.formatting import MAX_BARS, MAX_SENTENCES, join_names
from mlkit.reporting.gates import MetricSet, find_gate_failures
from mlkit.reporting.plots import format_label

MAX_NEW_VALUES = 20
"""Maximum unseen values listed per column. Set by hand, to keep the report short."""
MAX_PANELS = 9
"""Maximum columns plotted, in a 3 x 3 grid. Set by hand."""


def load_reference_rows(params: Drift, training: Table | None) -> Dataset:
    """Return the reference rows: those of --train, or else the training rows of --model."""
    if training is None:
        from mlkit.persistence.store import load_model

        assert params.model
        rows = load_model(params.model).model.rows
        if not rows.features:
            raise DataError(f"{params.model} has no feature to compare", "name the training rows with --train")
        return rows
    rows = fit_dataset(training, params, "unread")
    require_features(rows, training)
    return rows


def compute_drift(table: Table, training: Dataset, params: Drift) -> tuple[dict[str, Any], str | None]:
    """Return the report of each feature's shift, and the message of any failed gate."""
    feature_count = len(training.features)
    present = [index for index, feature in enumerate(training.features) if table.lookup.find(feature.name)]
    current = encode_like(table, training.select_features(present))
    reference = training.select_features(present)
    reference = reference.recode(replace(reference.schema, features=current.features))

    def build_entry(feature_index: int) -> dict[str, Any]:
        training_feature = training.features[feature_index]
        old_values = training.get_feature_values(feature_index)
        result = ColumnDrift(1.0, 1.0, True, "absent")
        feature = training_feature
        new_values = np.full((1, training_feature.width), np.nan)
        if feature_index in present:
            index = present.index(feature_index)
            feature = current.features[index]
            old_values = reference.get_feature_values(index)
            new_values = current.get_feature_values(index)
            result = compute_column_drift(training.schema, feature, old_values, new_values)
        bins, *histograms = compute_paired_histograms(feature, old_values, new_values)
        return {
            "column": training_feature.name,
            "shift": result.shift,
            "counted": result.effective_shift,
            "drifted": result.has_drifted,
            "change": result.change,
            "missing_before": float(np.isnan(old_values[:, 0]).mean()),
            "missing_now": float(np.isnan(new_values[:, 0]).mean()),
            "new_values": list(feature.get_unseen_categories(training_feature)[:MAX_NEW_VALUES]),
            "absent": feature_index not in present,
            "moved_on": result.effective_shift < result.shift,
            "bins": bins,
            "histogram_before": histograms[0],
            "histogram_now": histograms[1],
        }

    columns = map_columns(build_entry, range(feature_count), len(table))
    columns.sort(key=lambda column: (not column["drifted"], -column["shift"]))
    shifts = {
        column["column"]: {"shift": column.pop("counted"), "drifted": int(column["drifted"])} for column in columns
    }
    overall = {
        "drifted": sum(metrics["drifted"] for metrics in shifts.values()),
        "shift": max(metrics["shift"] for metrics in shifts.values()),
    }
    failed_gate = find_gate_failures(GateOptions(max=params.max), MetricSet(overall, shifts, training.schema.lookup))
    return {**overall, "rows_before": len(training), "rows_now": len(table), "columns": columns}, failed_gate


class DriftReport(BaseReport):
    """A report that compares each feature of a batch with the training rows."""

    @property
    def title(self) -> str:
        return "What has changed in the new rows"

    def _describe_change(self, column: dict[str, Any]) -> str:
        if column["absent"]:
            return f"The column {column['column']} is absent from the new rows."
        return f"The change in {column['column']}: {column['change']}."

    def summarize(self) -> list[str]:
        columns = self.data["columns"]
        rows = f"the {format_count(self.data['rows_now'], 'new row')} and the {self.data['rows_before']:,} earlier ones"
        if not (drifted := [column for column in columns if column["drifted"]]):
            qualifier = ", apart from moving on with time" * any(column["moved_on"] for column in columns)
            return [f"No column shows a clear change between {rows}{qualifier}."]
        names = join_names([column["column"] for column in drifted])
        finding = f"{len(drifted):,} of {format_count(len(columns), 'column')} changed clearly between {rows}: {names}."
        return [finding, *map(self._describe_change, drifted[:MAX_SENTENCES])]

    def build_charts(self) -> list[Chart]:
        columns = self.data["columns"]
        bars = [(column["column"] + " (changed)" * column["drifted"], column["shift"]) for column in columns[:MAX_BARS]]
        return [BarChart(bars, "size of the change, from 0 (alike) to 1 (nothing in common)", min_extent=1)]

    def to_table(self) -> ResultTable:
        names = ("column", "shift", "drifted", "missing_before", "missing_now", "new_values", "change")
        records = [column | {"new_values": "|".join(column["new_values"])} for column in self.data["columns"]]
        return self.tabulate_records(records, names)

    def _format_remark(self, column: dict[str, Any]) -> str:
        before, now = (f"{column[name]:.0%}" for name in ("missing_before", "missing_now"))
        has_missing_rate_change = abs(column["missing_before"] - column["missing_now"]) >= 0.02
        remarks = {
            f"{'drifted: ' if column['drifted'] else ''}{column['change']}": True,
            f"gaps {before} to {now}": has_missing_rate_change and not column["drifted"],
            f"new: {format_list(column['new_values'], 2)}": column["new_values"],
        }
        return "; ".join(remark for remark, applies in remarks.items() if applies)

    def _build_row(self, column: dict[str, Any]) -> list[Cell]:
        histograms = [Histogram(column[name]) for name in ("histogram_before", "histogram_now")]
        remark = Text(self._format_remark(column), "bad" if column["drifted"] else "faint")
        return [column["column"], self.format_value(column["shift"]), *histograms, remark]

    def build_blocks(self) -> list[Block]:
        columns = self.data["columns"]
        table = TableBlock(
            ("column", "shift", "before", "now", "change"), list(map(self._build_row, columns)), left=(0, 2, 3, 4)
        )
        rows = f"{format_count(self.data['rows_now'], 'row')} beside {self.data['rows_before']:,}"
        return [table, Paragraph([f"{self.data['drifted']} of {format_count(len(columns), 'column')} drifted; {rows}"])]


def draw_drift(report: dict[str, Any], axes: Any) -> None:
    """Plot the training and batch histograms of the most shifted columns, one panel each."""
    figure = axes.figure
    columns = report["columns"][:MAX_PANELS]
    axes.remove()
    column_count = min(3, len(columns))
    row_count = -(-len(columns) // column_count)
    figure.set_size_inches(3.6 * column_count + 0.5, 2.8 * row_count + 0.5)
    figure.suptitle(f"{report['drifted']} of {len(report['columns'])} columns drifted")
    for number, column in enumerate(columns, 1):
        panel = figure.add_subplot(row_count, column_count, number)
        positions = np.arange(len(column["bins"]) + 1)
        for offset, period in ((-0.2, "before"), (0.2, "now")):
            counts = np.array(column[f"histogram_{period}"])
            missing_fraction = column[f"missing_{period}"]
            panel.bar(
                positions + offset,
                [*divide(counts * (1 - missing_fraction), counts.sum(), 0), missing_fraction],
                0.4,
                label=period,
            )
        panel.set_xticks(positions, [*map(format_label, column["bins"]), "gap"], rotation=60, ha="right", fontsize=7)
        panel.set_title(
            f"{format_label(column['column'])}: shift {column['shift']:.2f}",
            color="firebrick" if column["drifted"] else "black",
        )
    figure.axes[0].legend()


def run_drift(data: InputSource, params: Drift, inputs: InputReader) -> AnalysisResult:
    """Return each feature's shift from the rows of --train or --model."""
    table = inputs.read(data)
    training = replace(inputs, training=params).read_training()
    reference = load_reference_rows(
        params if training is None else inputs.drop_absent_target(training, params), training
    )
    report, failed_gate = compute_drift(table, reference, params)
    return AnalysisResult(DriftReport(report, params.decimals, failed_gate), partial(draw_drift, report))
