"""Decision thresholds, metrics for rare classes and prediction intervals, and tuning by those metrics."""

import shlex

import numpy as np
import pandas as pd
import pytest
from harness import DIABETES, PENGUINS, SAMPLES, mlkit
from sklearn import metrics

import mlkit as api

CUSTOMERS = SAMPLES / "customers.csv"


def make_predictions(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = rng.beta(1, 4, row_count).round(2)
    y_true = np.where(rng.random(row_count) < probabilities, "yes", "no")
    return pd.DataFrame({"y": y_true, "predicted": "no", "prob_no": 1 - probabilities, "prob_yes": probabilities})


def test_average_precision_matches_sklearn():
    frame = make_predictions()
    expected = {
        label: metrics.average_precision_score(frame.y == label, frame[f"prob_{label}"]) for label in ("no", "yes")
    }
    assert api.evaluate(frame, target="y", positive="yes")["average_precision"] == pytest.approx(expected["yes"])
    assert api.evaluate(frame, target="y")["average_precision"] == pytest.approx(np.mean(list(expected.values())))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("y,predicted,prob_a,prob_b / a,b,.1,.9 / b,b,.1,.9 / a,a,.75,.25 / a,a,.75,.25", (0.4 + 0.25) / 2),
        ("y,predicted,prob_a,prob_b,prob_c / a,a,.8,.1,.1 / b,a,.8,.1,.1 / c,c,0,0,1 / c,c,0,0,1", 0.3 / 2),
    ],
)
def test_calibration_error_matches_worked_examples(rows, expected):
    assert mlkit("evaluate -t y --format json", stdin=rows).json["calibration_error"] == pytest.approx(expected)


def test_interval_metrics_use_prefix_and_inclusive_bounds():
    rows = "y,my_predicted,my_predicted_low,my_predicted_high / 8.5,9,8.5,12 / 20,17,15,19"
    report = mlkit("evaluate -t y --prefix my_ --format json --max interval_width=4", stdin=rows).json
    assert (report["coverage"], report["interval_width"], report["bias"]) == (0.5, 3.75, -1.25)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-k 7", "--auto"])
def test_threshold_consistent_across_classify_apply_evaluate(options):
    mlkit("split -t species --test 0.5", PENGUINS)
    classify_command, threshold_options = (
        f"classify test.csv --train train.csv -t species -c bill_depth_mm {options}",
        "--positive Adelie --threshold 0.7",
    )
    default_output, thresholded_output = (
        mlkit(f"{classify_command} --save model").out,
        mlkit(f"{classify_command} {threshold_options}").out,
    )
    assert mlkit(f"apply model test.csv {threshold_options}").out == thresholded_output != default_output
    actual, expected = (
        mlkit(f"evaluate -t species --format json {extra_options}", stdin=rows).json
        for extra_options, rows in ((threshold_options, default_output), ("", thresholded_output))
    )
    assert actual["classes"]["Adelie"] == expected["classes"]["Adelie"]


@pytest.mark.parametrize("seed", range(3))
def test_best_threshold_matches_exhaustive_search(seed):
    frame = make_predictions(seed=seed)
    is_positive, thresholds = (frame.y == "yes").to_numpy(), np.append(-1, np.unique(frame.prob_yes))

    def compute_metrics(threshold):
        y_pred = frame.prob_yes.to_numpy() > threshold
        true_positives, false_positives = (y_pred & is_positive).sum(), (y_pred & ~is_positive).sum()
        return (
            5 * (is_positive.sum() - true_positives) + 2 * false_positives,
            true_positives / is_positive.sum(),
            true_positives / max(y_pred.sum(), 1),
            false_positives / (~is_positive).sum(),
        )

    def compute_best_metrics(**options):
        return compute_metrics(api.roc(frame, target="y", **options)["curves"][0]["best_threshold"])

    costs, recalls, precisions, false_positive_rates = np.array(list(map(compute_metrics, thresholds))).T
    assert compute_best_metrics(cost={"fn": 5, "fp": 2})[0] == costs.min()
    assert compute_best_metrics(at={"recall": 0.8})[1] == recalls[recalls >= 0.8].min()
    assert compute_best_metrics(at={"precision": 0.4})[1] == recalls[precisions >= 0.4].max()
    assert compute_best_metrics(at={"fpr": 0.1})[1] == recalls[false_positive_rates <= 0.1].max()


def test_rounded_threshold_preserves_predictions():
    rows = "y,s / 1,.9 / 1,.33341 / 0,.333333 / 0,.1"
    assert " 0.3334 " in mlkit("roc -t y --score s", stdin=rows).out


def test_unreachable_and_all_positive_constraints():
    rows = "y,s / 0,.9 / 1,.5 / 0,.3 / 1,.2"
    result = mlkit("roc -t y --score s --at precision=0.9 --format json", stdin=rows)
    assert (result.json["curves"][0]["best_threshold"], "no threshold" in result.err) == (None, True)
    assert (
        0.19
        < mlkit("roc -t y --score s --at recall=1 --format json", stdin=rows).json["curves"][0]["best_threshold"]
        < 0.2
    )


@pytest.mark.parametrize(
    "options", ["--cost fn=0", "--cost tp=1", "--at recall=80", "--at fpr=.1,recall=.5", "--cost fn=2 --at fpr=.1"]
)
def test_invalid_costs_and_constraints_are_rejected(options):
    assert "error: --" in mlkit(f"roc -t y {options}", stdin=make_predictions(), status=2).err


def test_lift_and_calibration_points():
    rows = "y,s / 1,.95 / 0,.91 / 0,.15 / 0,.11"
    assert mlkit("roc -t y --score s --curve lift --format csv", stdin=rows)["lift"] == [
        "",
        "4",
        "2",
        "1.33333333333333",
        "1",
    ]
    bins = mlkit("roc -t y --score s --curve calibration --format csv", stdin=rows)
    assert (bins["predicted"], bins["observed"], bins["rows"]) == (["0.13", "0.93"], ["0", "0.5"], ["2", "2"])


@pytest.mark.slow
@pytest.mark.parametrize("curve", ["roc", "pr", "calibration", "lift"])
def test_binary_plot_has_one_curve(tmp_path, curve):
    output = mlkit(f"roc -t y --curve {curve} --plot curve.svg", stdin=make_predictions()).out
    svg = (tmp_path / "curve.svg").read_text("utf-8")
    assert (output.splitlines()[0].endswith("of yes"), ">yes (" in svg, ">no (" in svg) == (True, True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("score", "select_best"),
    [("average_precision", max), ("log_loss", min), ("calibration_error", min), ("f1:yes", max), ("mcc", max)],
)
def test_tune_recommended_options_reproduce_score(score, select_best):
    options = "-t churned -k 3,8 -C renewal --feature-weights logins=2 --folds 3 --seed 4 --balance --na fee=9.9"
    tuned = mlkit(f"tune {options} --positive yes --score {score} --format json", CUSTOMERS).json
    predictions = mlkit("classify -t churned", CUSTOMERS, *shlex.split(tuned["flags"])).out
    report = mlkit("evaluate -t churned --positive yes --format json", stdin=predictions).json
    assert tuned["best"]["apparent_score"] == select_best(candidate["score"] for candidate in tuned["results"])
    assert tuned["best"]["apparent_score"] == pytest.approx(report.get(score, report["classes"]["yes"]["f1"]), rel=1e-5)


def test_batched_tune_matches_single_search(monkeypatch):
    expected = api.tune(DIABETES, target="progression", score="bias", k="1:6")
    assert abs(expected["best"]["apparent_score"]) == min(abs(candidate["score"]) for candidate in expected["results"])
    monkeypatch.setattr("mlkit.evaluation.tune.MAX_PREDICTION_BYTES", 1)
    assert api.tune(DIABETES, target="progression", score="bias", k="1:6") == expected


def test_tune_sparse_voting_matches_dense(monkeypatch):
    frame = pd.read_csv(PENGUINS)[["island", "bill_depth_mm", "year"]]
    expected = api.tune(frame, target="island", balance=True)
    monkeypatch.setattr("mlkit.supervised.vote.MIN_SPARSE_VOTE_CLASSES", 1)
    assert api.tune(frame, target="island", balance=True) == expected


def test_tune_warns_unless_better_than_baseline():
    assert "does not beat the baseline" in mlkit("tune -t churned -c region -q", CUSTOMERS).err
    assert not mlkit("tune -t species -q", PENGUINS).err
    assert "no metric 'auk'" in mlkit("tune -t species --score auk", PENGUINS, status=2).err
