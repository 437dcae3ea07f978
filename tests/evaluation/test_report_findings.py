"""Metrics by group, deciles, feature effects and cluster outcomes, with their summaries and charts."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import mlkit
from mlkit.api.call_context import read_input_table
from mlkit.clustering.options import Cluster
from mlkit.clustering.report import ClusterReport
from mlkit.clustering.summary import fit_clustering
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.numeric import NumericFeature
from mlkit.evaluation.evaluate import evaluate
from mlkit.evaluation.evaluate_report import EvaluationReport
from mlkit.evaluation.options import Evaluate, Roc
from mlkit.evaluation.roc import compute_roc
from mlkit.evaluation.roc_report import RocReport
from mlkit.options.shared import ReadOptions
from mlkit.reporting.bins import bin_values
from mlkit.reporting.blocks import LineChart, TableBlock
from mlkit.reporting.effects import compute_effects
from mlkit.reporting.formatting import format_percent


@pytest.fixture
def predictions():
    rng = np.random.default_rng(0)
    probabilities = rng.random(400) ** 2
    return pd.DataFrame(
        {
            "y": np.where(rng.random(400) < probabilities, "yes", "no"),
            "predicted": np.where(probabilities > 0.5, "yes", "no"),
            "prob_no": 1 - probabilities,
            "prob_yes": probabilities,
            "shop": rng.choice(["north", "south", None], 400),
            "day": pd.date_range("2024-01-01", periods=400).strftime("%Y-%m-%d"),
        }
    )


def test_by_scores_each_group_independently(predictions):
    """Rows with a missing value form a group of their own."""
    group_metrics = mlkit.evaluate(predictions, target="y", by="shop")["by"]
    assert list(group_metrics) == ["north", "south", "(missing)"]
    for shop, rows in predictions.groupby(predictions.shop.fillna("(missing)")):
        expected = len(rows), (rows.y == rows.predicted).mean(), roc_auc_score(rows.y == "yes", rows.prob_yes)
        assert (group_metrics[shop]["rows"], group_metrics[shop]["accuracy"], group_metrics[shop]["auc"]) == approx(
            expected
        )


def test_by_bins_dates_into_ranges(predictions):
    frame = predictions[["day"]].assign(y=predictions.prob_no, predicted=predictions.prob_yes)
    group_metrics = mlkit.evaluate(frame, target="y", by="day")["by"]
    assert [group["rows"] for group in group_metrics.values()] == [80] * 5
    assert group_metrics["2024-01-01 to 2024-03-20"]["mae"] == approx((frame.y - frame.predicted)[:80].abs().mean())


def test_pooled_category_name_avoids_collision():
    feature = CategoricalFeature("x", ("(other)", "a", "b", "c"))
    bins = bin_values(feature, np.array([0, 0, 1, 2, 3, 3, np.nan]), 2)
    assert (bins.names, bins.assignments.tolist()) == (
        ["(other)", "c", "((other))", "(missing)"],
        [0, 0, 2, 2, 1, 1, 3],
    )


@pytest.mark.parametrize("dominant_value, expected_names", [(0, ["0", "1 to 20"]), (99, ["1 to 20", "99"])])
def test_dominant_value_gets_separate_bin(dominant_value, expected_names):
    assert (
        bin_values(NumericFeature("x"), np.append(np.full(180, dominant_value), np.arange(1.0, 21)), 12).names
        == expected_names
    )


def test_evaluate_summary_starts_with_baseline():
    frame = pd.DataFrame({"y": ["a"] * 90 + ["b"] * 10, "predicted": ["a"] * 91 + ["b"] * 9})
    report = EvaluationReport.from_evaluation(evaluate(read_input_table(frame, ReadOptions()), Evaluate(target="y")), 2)
    assert report.summarize()[:2] == [
        "The predictions of y are right in 99.0% of 100 rows, more often than always answering 'a' (90.0%).",
        "Of 10 rows with 'b', they find 90%.",
    ]
    assert [(row[0], row[1].value, row[2]) for row in report.build_blocks()[0].rows] == [
        ("accuracy", "0.99", "0.90"),
        ("balanced_accuracy", "0.95", "0.50"),
    ]


def test_deciles_count_rows_sorted_by_score(predictions):
    deciles = mlkit.roc(predictions, target="y", positive="yes", curve="lift")["curves"][0]["tenths"]
    positive_counts = (
        (predictions.sort_values("prob_yes", ascending=False).y == "yes").to_numpy().reshape(10, -1).sum(axis=1)
    )
    assert [decile["positives"] for decile in deciles] == approx(positive_counts)
    assert [decile["lift"] for decile in deciles] == approx(positive_counts / positive_counts.mean())
    assert [decile["cumulative_recall"] for decile in deciles] == approx(
        positive_counts.cumsum() / positive_counts.sum()
    )


def test_tied_scores_have_unit_lift():
    frame = pd.DataFrame({"y": [1] * 5 + [0] * 15, "s": 0.5})
    deciles = mlkit.roc(frame, target="y", score="s", curve="lift")["curves"][0]["tenths"]
    assert [decile["lift"] for decile in deciles] == approx([1] * 10)


def test_binary_report_shows_one_threshold(predictions):
    """The JSON output still has the curves of both classes."""
    report = RocReport(compute_roc(read_input_table(predictions, ReadOptions()), Roc(target="y")), None)
    assert [[row[0] for row in block.rows] for block in report.build_blocks() if isinstance(block, TableBlock)] == [
        ["yes"],
        ["yes"],
    ]
    assert len(report.to_dict()["curves"]) == 2
    assert isinstance(report.build_charts()[-1], LineChart)


@pytest.mark.parametrize(
    "function, direction",
    [(np.exp, "rises"), (np.negative, "falls"), (np.square, "dips"), (np.cos, "peaks"), (np.zeros_like, None)],
)
def test_effect_direction(function, direction):
    x = np.linspace(-2, 2, 500)
    y = function(x) + np.random.default_rng(0).normal(0, 0.3, 500)
    result = compute_effects(NumericFeature("x"), x[:, None], y, ())
    assert result["direction"] == direction
    assert [effect["outcome"] for effect in result["effects"]] == approx(y.reshape(5, -1).mean(axis=1))


def test_multiclass_effect_uses_most_affected_class():
    y_true = np.array([0.0, 1] * 20 + [2] * 40)
    result = compute_effects(
        CategoricalFeature("x", ("p", "q")), np.repeat([[0.0], [1]], 40, axis=0), y_true, ("a", "b", "c")
    )
    assert (result["positive"], result["highest"]) == ("c", "q")


@pytest.fixture
def segments():
    rng = np.random.default_rng(0)
    is_member = np.arange(90) < 30
    minutes = rng.normal(is_member * 2.0)
    frame = pd.DataFrame({"member": is_member * 1, "guest": ~is_member * 1, "minutes": minutes, "charge": minutes * 3})
    return frame.assign(left=rng.choice(["yes", "no", None], 90))


def test_clusters_report_outcomes_and_nonredundant_features(segments):
    report = mlkit.cluster(segments, target="left", clusters=2, report=True)
    assignments = mlkit.cluster(segments, target="left", clusters=2).cluster
    expected = (segments.left.dropna() == "yes").groupby(assignments).mean()
    assert [entry["outcome"] for entry in report["clusters"]] == approx(list(expected))
    member, minutes = report["clusters"][1]["set_apart_by"]
    assert (member["column"], member["value"], member["share"], minutes["column"]) == ("member", "1", 1, "minutes")


def test_scatter_axes_name_source_columns(segments):
    clustering = fit_clustering(
        read_input_table(segments, ReadOptions()), None, Cluster(target="left", clusters=2, report=True)
    )
    _, scatter = ClusterReport.from_clustering(clustering, None).build_charts()
    assert all("minutes" in axis or "charge" in axis for axis in scatter.axes)
    assert sum(len(x) for x, _ in scatter.groups.values()) == 90


def test_format_percent_avoids_rounding_to_extremes():
    assert list(map(format_percent, (0, 0.0004, 0.5, 0.9996, 1))) == ["0%", "0.04%", "50%", "99.96%", "100%"]
