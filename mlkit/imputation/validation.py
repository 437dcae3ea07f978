"""impute --check: the reconstruction error on masked cells, and its report."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, Ints, wrap_differences
from mlkit.core.grouping import find_duplicate_groups
from mlkit.core.metrics import Z_95, compute_rmse_and_error, compute_wilson_interval
from mlkit.data.encoding import encode_like, fit_dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.date import DateFeature
from mlkit.data.formatting import count_decimals
from mlkit.data.result_table import ResultTable
from mlkit.data.schema import resolve_feature_names
from mlkit.data.table import Table
from mlkit.imputation.dependencies import impute_from_dependencies
from mlkit.imputation.model import ImputerModel
from mlkit.imputation.options import Impute
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import capture_logs, format_count, format_for_display
from mlkit.modeling.base import AnalysisResult
from mlkit.reporting.base import BaseReport
from mlkit.reporting.bins import compute_paired_histograms
from mlkit.reporting.blocks import BarChart, Block, Chart, Histogram, TableBlock
from mlkit.reporting.formatting import MAX_BARS, format_percent

MASKED_FRACTION = 0.1
"""Fraction of each column's observed cells that is masked. Set by hand so that rows stay mostly complete."""
MAX_MASKED_CELLS = 2000
"""Maximum number of masked cells per column. Set by hand to bound the run time."""


EXAMPLE_COUNT = 3
"""Number of example fills reported per column. Set by hand."""


def _compute_error(feature: Feature, observed: Floats, imputed: Floats | float) -> tuple[str, float, list[float]]:
    """Return the name of the error metric for `feature`, its value, and its 95% confidence interval."""
    if feature.is_nominal:
        error_count = float(np.count_nonzero(imputed != observed))
        return "error rate", error_count / len(observed), compute_wilson_interval(error_count, len(observed))
    errors = (imputed - observed)[:, 0]
    if feature.period:
        errors = wrap_differences(errors, feature.period)
    errors = errors / feature.natural_unit
    error, standard_error = compute_rmse_and_error(errors, np.zeros(1))
    # The interval is symmetric on the log scale, since squared errors are skewed.
    factor = float(np.exp(Z_95 * standard_error / error)) if error else 1.0
    return "rmse in days" if isinstance(feature, DateFeature) else "rmse", error, [error / factor, error * factor]


def evaluate_imputation(table: Table, training: Table | None, params: Impute) -> dict[str, Any]:
    """Return the report data: each column's error on masked cells, and the error of its mean or mode as a baseline."""
    rows = fit_dataset(table if training is None else training, params, params.target_mode)
    original = rows if training is None else encode_like(table, rows)
    points = np.array(original.points, order="F")
    masked_rows = {}
    rng = np.random.default_rng(params.seed)
    duplicate_groups = find_duplicate_groups(original.points, np.zeros(len(original))) if training is None else None
    duplicate_groups = np.arange(len(original)) if duplicate_groups is None else duplicate_groups
    for index, (feature, start) in enumerate(zip(original.features, original.schema.starts, strict=True)):
        observed_rows = np.flatnonzero(~np.isnan(points[:, start]))
        if len(observed_rows) > 1 and not feature.is_multi_column:
            masked_rows[index] = rng.choice(
                observed_rows, min(max(int(len(observed_rows) * MASKED_FRACTION), 1), MAX_MASKED_CELLS), replace=False
            )
            # Mask the cell in the row's duplicates too, or they would leak its value.
            points[np.isin(duplicate_groups, duplicate_groups[masked_rows[index]]), start] = np.nan
    masked = replace(original, points=points)
    names = resolve_feature_names(table, original.features)
    missing_rows = {
        names[index]: np.flatnonzero(np.isnan(masked.get_feature_values(index)[:, 0])) for index in masked_rows
    }
    masked_table = table.with_edited_columns(
        {name: table.columns[name].with_missing(indices) for name, indices in missing_rows.items()}
    )
    if training is None:
        rows = masked = impute_from_dependencies(masked, masked_table, params)
    elif (rows := impute_from_dependencies(rows, training, params)).schema.checks:
        with capture_logs():
            masked = encode_like(masked_table, rows)
        masked = replace(original, points=masked.recode_points(original.features))
    # Masked cells had values, so none of them is structurally missing.
    imputer = ImputerModel.fit(rows, replace(params, check=False, fill_all=True), only_for=masked)
    filled = replace(original, points=imputer.fill(masked, is_training=training is None).values)

    def evaluate_feature(index: int, row_indices: Ints) -> dict[str, Any]:
        feature = original.features[index]
        observed = original.get_feature_values(index)[row_indices]
        imputed = filled.get_feature_values(index)[row_indices]
        (metric, error, interval), (_, baseline, _) = (
            _compute_error(feature, observed, estimate)
            for estimate in (imputed, feature.compute_center(rows.get_feature_values(index)[:, 0]))
        )
        bins, *histograms = compute_paired_histograms(feature, observed, imputed)
        imputed = imputed.round(count_decimals(observed[:, 0]))
        examples = zip(
            *(feature.format_for_display(values[:EXAMPLE_COUNT]).to_pylist() for values in (observed, imputed)),
            strict=True,
        )
        return {
            "column": feature.name,
            "figure": metric,
            "hidden": len(row_indices),
            "error": error,
            "error_ci": interval,
            "baseline": baseline,
            "ratio": error / baseline if baseline else np.nan,
            "bins": bins,
            "histogram_observed": histograms[0],
            "histogram_filled": histograms[1],
            "examples": [{"observed": true_text, "filled": filled_text} for true_text, filled_text in examples],
        }

    return {"columns": [evaluate_feature(index, row_indices) for index, row_indices in masked_rows.items()]}


class ImputationCheckReport(BaseReport):
    """Report of how well impute reconstructs masked cells."""

    _COLUMN_NAMES = ("column", "figure", "hidden", "error", "baseline", "ratio")
    """Keys from `evaluate_imputation` that are columns of both the result table and the displayed table."""

    @property
    def title(self) -> str:
        return "How well gaps are filled"

    @property
    def _ranked_columns(self) -> list[dict[str, Any]]:
        """Columns with a finite error ratio to the baseline, best first."""
        return sorted(
            (column for column in self.data["columns"] if math.isfinite(column["ratio"])),
            key=lambda column: column["ratio"],
        )

    def _describe_error(self, column: dict[str, Any]) -> str:
        error, baseline = column["error"], column["baseline"]
        if column["figure"] == "error rate":
            return (
                f"{format_percent(error)} of the fills are wrong, "
                f"against {format_percent(baseline)} with the commonest value."
            )
        unit = " days" * column["figure"].endswith("days")
        return (
            f"a fill typically misses by {format_for_display(error)}{unit}, "
            f"against {format_for_display(baseline)}{unit} with the average."
        )

    def summarize(self) -> list[str]:
        columns = self.data["columns"]
        if not columns:
            return ["No cell could be hidden, so the fills were not tested."]
        ranked = self._ranked_columns
        improved_count = sum(column["ratio"] < 1 for column in ranked)
        sentences = [
            f"In {improved_count:,} of {format_count(len(columns), 'column')}, the fills come closer to the truth "
            "than the column's average or commonest value does.",
            f"The test hid {format_count(sum(column['hidden'] for column in columns), 'known cell')} "
            "and filled them again.",
        ]
        if len(ranked) > 1:
            sentences.append(f"They gain most in {ranked[0]['column']}: {self._describe_error(ranked[0])}")
            sentences.append(f"They do least well in {ranked[-1]['column']}: {self._describe_error(ranked[-1])}")
        elif ranked:
            sentences.append(f"In {ranked[0]['column']}, {self._describe_error(ranked[0])}")
        return sentences

    def build_charts(self) -> list[Chart]:
        bars = [(column["column"], column["ratio"]) for column in self._ranked_columns]
        axis = "error beside that of the average or commonest value; shorter is better"
        if len(bars) > MAX_BARS:
            bars = bars[: MAX_BARS // 2] + bars[-MAX_BARS // 2 :]
            axis += " (the best and the worst)"
        return [BarChart(bars, axis, ("no gain", 1.0), is_percentage=True)] if bars else []

    def to_table(self) -> ResultTable:
        records = [
            column | dict(zip(("error_low", "error_high"), column["error_ci"], strict=True))
            for column in self.data["columns"]
        ]
        return self.tabulate_records(records, (*self._COLUMN_NAMES, "error_low", "error_high"))

    def build_blocks(self) -> list[Block]:
        error_rows = []
        example_rows = []
        for column in self.data["columns"]:
            interval = " to ".join(f"{bound:.3g}" for bound in column["error_ci"])
            error_rows.append([*(self.format_value(column[name]) for name in self._COLUMN_NAMES), interval])
            pairs = ", ".join(f"{pair['observed']} as {pair['filled']}" for pair in column["examples"])
            histograms = [Histogram(column[name]) for name in ("histogram_observed", "histogram_filled")]
            example_rows.append([column["column"], *histograms, pairs])
        footnote = "baseline: filling with the column's mean or mode"
        return [
            TableBlock((*self._COLUMN_NAMES, "95% interval"), error_rows, left=(0, 1), notes=[footnote]),
            TableBlock(("hidden cells of", "observed", "filled", "for example"), example_rows, left=range(4)),
        ]


def run_imputation_check(data: InputSource, params: Impute, inputs: InputReader) -> AnalysisResult:
    """Run impute --check on `data` and return its report."""
    inputs.training.reject_options("save", "with --check")
    table = inputs.read(data)
    training = inputs.read_training()
    report = evaluate_imputation(
        table, training, inputs.drop_absent_target(table if training is None else training, params)
    )
    return AnalysisResult(ImputationCheckReport(report, params.decimals))
