"""The `importance` command: permutation importance (Breiman, 2001) under --auto, on held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.collinearity import group_correlated_columns
from mlkit.core.metrics import compute_brier_losses
from mlkit.core.parallel import map_with_progress
from mlkit.core.sampling import sample_indices
from mlkit.core.search.groups import RowGroups, group_rows
from mlkit.data.dataset import Dataset
from mlkit.data.provenance import check_leakage
from mlkit.data.result_table import ResultTable
from mlkit.data.table import Table
from mlkit.inspection.options import Importance
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_list
from mlkit.modeling.base import AnalysisResult
from mlkit.modeling.cross_validation import Fold, log_duplicates, map_folds, split_folds
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import Bar, BarChart, Block, Chart, StretchLayout, TableBlock, Text
from mlkit.reporting.effects import compute_effects, infer_positive_class
from mlkit.reporting.formatting import (
    MAX_BARS,
    describe_outcome,
    format_outcome,
    format_percent,
    join_names,
    truncate_text,
)
from mlkit.reporting.plots import MAX_PLOT_LABELS, format_label
from mlkit.supervised.auto.estimator import LearnedMetricEstimator
from mlkit.supervised.estimator import Estimator
from mlkit.supervised.labelled_rows import read_labelled_rows
from mlkit.supervised.options import Classify, Regress
from mlkit.supervised.prediction import Prediction
from mlkit.supervised.vote import create_aggregator

TARGET_HELD_OUT = 1000
"""Folds are fitted until this many rows have been held out. Set by hand, since each fold costs a fit."""
MAX_HELD_OUT = 4000
"""Maximum rows permuted per fold. Set by hand, to bound the time."""
PREDICTION_BUDGET = 80_000
"""Approximate total of permuted rows predicted over all features. Set by hand, to bound the time."""
MIN_HELD_OUT = 200
"""Lower bound on the per-fold row limit, for any number of features. Set by hand."""
MAX_REPEATS = 5
"""Maximum permutations per feature, which reduce the variance on small tables. Set by hand."""
MAX_COMPARED_ROWS = 2000
"""Rows sampled to detect near-duplicate features; a correlation of 0.9 then has a standard error under 0.01."""


def _compute_losses(prediction: Prediction, y_true: Floats) -> Floats:
    if prediction.probabilities is None:
        return np.asarray((prediction.values - y_true) ** 2)
    return compute_brier_losses(y_true.astype(np.intp), prediction.probabilities)


def _group_features(rows: Dataset, seed: int) -> list[Ints]:
    """Return feature indices, with near-duplicates grouped. A multi-column feature is treated as categorical."""
    sample = rows.take(sample_indices(len(rows), MAX_COMPARED_ROWS, seed))

    def to_single_column(values: Floats) -> Floats:
        if values.shape[1] == 1:
            return values[:, 0]
        return np.where(np.isnan(values).all(axis=1), np.nan, group_rows(values).group_ids)

    columns = np.column_stack(
        [to_single_column(sample.get_feature_values(index)) for index in range(len(rows.features))]
    )
    return group_correlated_columns(
        columns, np.array([feature.is_nominal or feature.width != 1 for feature in rows.features]), seed
    )


def _compute_loss_increases(
    estimator: Estimator, held_out: Dataset, groups: list[Ints], repeats: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the (rows,) losses, and their (groups, rows) increases when each of `groups` is permuted."""
    unpermuted_losses = _compute_losses(estimator.predict(held_out), held_out.y_true)
    repeated = held_out.take(np.tile(np.arange(len(held_out)), repeats))
    permutation = np.concatenate([rng.permutation(len(held_out)) for _ in range(repeats)])

    def compute_increase(feature_indices: Ints) -> Floats:
        points = np.array(repeated.points, order="F")
        columns = np.isin(held_out.schema.feature_indices, feature_indices)
        points[:, columns] = held_out.points[:, columns][permutation]
        losses = _compute_losses(estimator.predict(replace(repeated, points=points)), repeated.y_true)
        return np.asarray(losses.reshape(repeats, -1).mean(axis=0) - unpermuted_losses)

    return unpermuted_losses, np.array(map_with_progress(compute_increase, groups))


def compute_importance(table: Table, params: Importance) -> dict[str, Any]:
    """Return the report of each feature's permutation importance, standard error and effects, largest first."""
    check_leakage(table, params)
    rows = read_labelled_rows(table, params)
    options_class = Classify if rows.schema.classes else Regress
    auto_params = params.convert_to(options_class, auto=True)
    rng = np.random.default_rng(params.seed)
    log_duplicates(rows)
    groups = _group_features(rows, params.seed)
    max_rows = int(np.clip(PREDICTION_BUDGET // len(groups), MIN_HELD_OUT, MAX_HELD_OUT))
    folds = split_folds(rows, params.folds, params.seed)
    folds = folds[: np.searchsorted(np.cumsum([len(fold.test) for fold in folds]), min(max_rows, TARGET_HELD_OUT)) + 1]
    repeats = int(np.clip(max_rows // sum(len(fold.test) for fold in folds), 1, MAX_REPEATS))
    folds = [Fold(train, test[sample_indices(len(test), max_rows, params.seed)]) for train, test in folds]

    def evaluate_fold(training: Dataset, test: Dataset) -> tuple[Floats, Floats, Floats]:
        prior = create_aggregator(auto_params, training, RowGroups.from_singletons(len(training))).predict_prior(
            len(test)
        )
        return *_compute_loss_increases(
            LearnedMetricEstimator.fit(training, auto_params), test, groups, repeats, rng
        ), _compute_losses(prior, test.y_true)

    unpermuted_losses, increases, baseline_losses = zip(*map_folds(rows, folds, evaluate_fold), strict=True)
    baseline = float(np.concatenate(baseline_losses).mean())
    relative_increases = divide(np.hstack(increases), baseline, 0)
    means = relative_increases.mean(axis=1)
    errors = relative_increases.std(axis=1) / np.sqrt(max(relative_increases.shape[1] - 1, 1))
    names = [[rows.features[index].name for index in feature_indices] for feature_indices in groups]
    classes = rows.schema.classes or ()
    columns = [
        {
            "column": " + ".join(names[index]),
            "members": names[index],
            "importance": float(means[index]),
            "error": float(errors[index]),
            # The first feature represents its group of near-duplicates.
            **compute_effects(
                rows.features[groups[index][0]], rows.get_feature_values(groups[index][0]), rows.y_true, classes
            ),
        }
        for index in np.argsort(-means, kind="stable")
    ]
    explained = 1 - float(divide(np.concatenate(unpermuted_losses).mean(), baseline))
    positive = infer_positive_class(classes, rows.y_true)
    return {
        "target": params.target,
        "positive": None if positive is None else classes[positive],
        "n": relative_increases.shape[1],
        "explained": explained,
        "columns": columns,
    }


def _is_significant(column: dict[str, Any]) -> bool:
    """Return whether the importance of `column` exceeds two standard errors."""
    return bool(column["importance"] > 2 * column["error"])


def _format_extremes(column: dict[str, Any]) -> tuple[str, str]:
    """Return the formatted outcomes at the `highest` and `lowest` levels of `column`."""
    outcomes = {effect["value"]: format_outcome(effect["outcome"], column["positive"]) for effect in column["effects"]}
    return outcomes[column["highest"]], outcomes[column["lowest"]]


class ImportanceReport(BaseReport):
    """A report that ranks the features and gives the direction of each effect. Insignificant bars are faint."""

    @property
    def title(self) -> str:
        return f"What predicts {self.data['target']}"

    def _describe_effect(self, column: dict[str, Any]) -> str:
        name = column["members"][0]
        high, low = _format_extremes(column)
        return (
            f"The {describe_outcome(self.data['target'], column['positive'])} is {high} where {name} is "
            f"{truncate_text(column['highest'], 60)}, against {low} where it is {truncate_text(column['lowest'], 60)}."
        )

    @property
    def _significant_columns(self) -> list[dict[str, Any]]:
        """The columns with significant importance; empty if the model does not beat the baseline."""
        return list(filter(_is_significant, self.data["columns"])) if self.data["explained"] > 0 else []

    def summarize(self) -> list[str]:
        target = self.data["target"]
        if not (significant := self._significant_columns):
            return [f"No column clearly helps to predict {target}."]
        first, *others = (column["members"][0] for column in significant[:3])
        continuation = f", followed by {join_names(others)}" if others else ""
        return [
            f"The predictions of {target} depend most on {first}{continuation}.",
            *(self._describe_effect(column) for column in significant[:3] if column["direction"]),
            f"All columns together account for {format_percent(self.data['explained'])} of the variation in {target}. "
            "These are patterns in the data, and need not be causes.",
        ]

    def build_charts(self) -> list[Chart]:
        bars = [(column["column"], max(column["importance"], 0.0)) for column in self.data["columns"][:MAX_BARS]]
        charts: list[Chart] = [BarChart(bars, "how much worse the predictions get when a column is scrambled")]
        if column := next((column for column in self._significant_columns if column["direction"]), None):
            effects = column["effects"]
            most_frequent = sorted(effects, key=lambda effect: -effect["rows"])[: MAX_BARS - 2]
            kept = {column["highest"], column["lowest"], *(effect["value"] for effect in most_frequent)}
            bars = [
                (effect["value"], effect["outcome"])
                for effect in effects
                if effect["value"] in kept or len(effects) <= MAX_BARS
            ]
            overall = sum(effect["rows"] * effect["outcome"] for effect in effects) / sum(
                effect["rows"] for effect in effects
            )
            axis = f"{describe_outcome(self.data['target'], column['positive'])}, by {column['members'][0]}"
            charts.append(BarChart(bars, axis, ("all rows", overall), column["positive"] is not None))
        return charts

    def _format_direction(self, column: dict[str, Any]) -> str:
        """Return a short description of how the outcome varies with `column`."""
        direction = column["direction"]
        if direction is None:
            return "no clear direction" if column["effects"] else ""
        description = f"{direction} with it"
        if direction == "dips":
            description = f"lowest at {truncate_text(column['lowest'])}"
        elif direction in ("peaks", "varies"):
            description = f"highest at {truncate_text(column['highest'])}"
        return (
            description
            if column["positive"] == self.data["positive"]
            else f"{truncate_text(column['positive'])} {description}"
        )

    def to_table(self) -> ResultTable:
        records = [column | {"effect": self._format_direction(column)} for column in self.data["columns"]]
        return self.tabulate_records(records, ("column", "importance", "error", "effect"))

    def build_blocks(self) -> list[Block]:
        columns = self.data["columns"]
        max_importance = max(columns[0]["importance"], 0.05)
        names = [
            format_list(column["members"], 2) if len(column["members"]) > 1 else column["column"] for column in columns
        ]
        rows = []
        for label, column in zip(names, columns, strict=True):
            cells = [
                self.format_value(round(column[name], self.decimals or 4) + 0.0) for name in ("importance", "error")
            ]
            bar = Bar(max(column["importance"], 0) / max_importance, "accent" if _is_significant(column) else "faint")
            rows.append(
                [
                    label,
                    *cells,
                    Text(self._format_direction(column), "plain" if _is_significant(column) else "faint"),
                    bar,
                ]
            )
        positive = self.data["positive"]
        outcome = self.data["target"] + ("" if positive is None else f" = {positive}")
        notes = [
            "importance: the rise in squared loss when shuffled, as a share of the baseline's",
            f"unshuffled, --auto removes {self.data['explained']:.0%} of that loss in {self.data['n']:,} held-out rows",
        ]
        notes += [
            f"near-copies, shuffled as one: {format_list(column['members'])}"
            for column in columns
            if column["members"][1:]
        ]
        effect_width = max(map(len, [outcome, *map(self._format_direction, columns)]))
        fit = StretchLayout(
            min_width=5, max_width=30, reserved_width=26 + max(map(len, names)) + effect_width, optional_width=7
        )
        return [TableBlock(("column", "importance", "error", outcome, ""), rows, left=(0, 3, 4), notes=notes, fit=fit)]


def draw_importance(report: dict[str, Any], axes: Any) -> None:
    """Plot a bar with its standard error for each of the most important features."""
    columns = report["columns"][:MAX_PLOT_LABELS][::-1]
    axes.figure.set_size_inches(7, 1.5 + 0.25 * len(columns))
    importances, errors = ([column[name] for column in columns] for name in ("importance", "error"))
    axes.barh(
        range(len(columns)), importances, xerr=errors, tick_label=[format_label(column["column"]) for column in columns]
    )
    axes.set(
        xlabel="rise in squared loss when shuffled, as a share of the baseline's",
        title=f"Importance for {format_label(report['target'])}",
    )


def run_importance(data: InputSource, params: Importance, inputs: InputReader) -> AnalysisResult:
    """Return each feature's permutation importance."""
    report = compute_importance(inputs.read(data), params)
    return AnalysisResult(ImportanceReport(report, params.decimals), partial(draw_importance, report))
