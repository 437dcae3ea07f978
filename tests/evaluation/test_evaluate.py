"""The evaluate command, and the input validation that it shares with roc."""

import numpy as np
import pandas as pd
import pytest
from harness import DIABETES, PENGUINS, mlkit
from pytest import approx
from sklearn import metrics


@pytest.mark.parametrize("seed", range(3))
def test_classification_metrics_match_sklearn(seed):
    rng, labels = np.random.default_rng(seed), ["a", "b", "c", "d"]
    probabilities = rng.multinomial(10, [0.4, 0.3, 0.2, 0.1], 300) * 0.096 + 0.01
    y_true = np.array([rng.choice(labels, p=row) for row in probabilities])
    predicted = np.array(labels)[probabilities.argmax(axis=1)]
    frame = pd.DataFrame(probabilities, columns=labels).add_prefix("prob_").assign(y=y_true, predicted=predicted)
    report = mlkit("evaluate -t y --format json", stdin=frame).json
    expected = {
        "accuracy": metrics.accuracy_score(y_true, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, predicted),
        "macro_f1": metrics.f1_score(y_true, predicted, average="macro"),
        "weighted_f1": metrics.f1_score(y_true, predicted, average="weighted"),
        "kappa": metrics.cohen_kappa_score(y_true, predicted),
        "mcc": metrics.matthews_corrcoef(y_true, predicted),
        "auc": metrics.roc_auc_score(y_true, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(y_true, probabilities),
        "brier": metrics.brier_score_loss(y_true, probabilities),
    }
    assert {name: report[name] for name in expected} == approx(expected)
    assert report["confusion"] == metrics.confusion_matrix(y_true, predicted).tolist()
    assert [report["classes"][label]["recall"] for label in labels] == approx(
        metrics.recall_score(y_true, predicted, average=None)
    )


def test_accuracy_has_wilson_interval():
    from scipy.stats import binomtest

    report = mlkit("evaluate -t y --format json", stdin="y,predicted\n" + "a,a\n" * 17 + "b,a\n" * 3).json
    assert report["accuracy_ci"] == approx(tuple(binomtest(17, 20).proportion_ci(method="wilson")))
    assert (report["baseline"], report["classes"]["b"]["precision"], report["mcc"]) == (0.85, None, None)


def test_regression_metrics_match_sklearn():
    frame = mlkit("regress -t progression", DIABETES).frame
    report, pair = (
        mlkit("evaluate -t progression --format json", stdin=frame).json,
        (frame.progression, frame.predicted),
    )
    expected = {
        "rmse": metrics.root_mean_squared_error(*pair),
        "mae": metrics.mean_absolute_error(*pair),
        "median_ae": metrics.median_absolute_error(*pair),
        "max_error": metrics.max_error(*pair),
        "r2": metrics.r2_score(*pair),
        "mape": metrics.mean_absolute_percentage_error(*pair),
        "baseline": frame.progression.std(ddof=0),
    }
    assert {name: report[name] for name in expected} == approx(expected)


def test_parses_float_formatted_and_missing_labels():
    report = mlkit("evaluate -t y --predicted p --format json", stdin="y,p / 1,1.0 / 10,10.0 / 2, / ,2.0 / 2,1.0").json
    assert (report["labels"], report["n"], report["accuracy"], report["unpredicted"]) == (
        ["1", "2", "10"],
        4,
        0.5,
        [0, 1, 0],
    )
    assert mlkit("evaluate -t y --task regression --format json", stdin="y,predicted / 1,2 / 3,3").json["mae"] == 0.5
    assert "line 3" in mlkit("evaluate -t y", stdin="y,predicted / 1.5,2 / 3,", status=1).err


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("--min recall:a=0.5 --max error=0.25", 0),
        ("--min recall:a=0.51", 3),
        ("--min accuracy=0.5 --min accuracy=0.9", 3),
        ("--min auc=0.1", 3),
        ("--min recall=0.5", 2),
        ("--min recall:z=0.5", 2),
        ("--max mae=1", 2),
        ("--min accuracy=nan", 2),
        ("--min accuracy", 2),
    ],
)
def test_gate_exit_status(gate, status):
    result = mlkit(f"evaluate -t y {gate}", stdin="y,predicted / a,a / a,b / b,b / b,b", status=status)
    assert ("accuracy" in result.out) == (status != 2)


def test_gates_detect_trivial_passes():
    """A gate that the baseline also passes warns; unlabelled rows require --allow-unlabelled."""
    scored = "y,predicted / a,a / a,a / a,a / b,b"
    assert "baseline" in mlkit("evaluate -q -t y --min accuracy=0.7", stdin=scored).err
    assert mlkit("evaluate -q -t y --min accuracy=0.8", stdin=scored).err == ""
    assert "--allow-unlabelled" in mlkit("evaluate -t y --min accuracy=0.8", stdin=scored + " / ,a", status=1).err
    mlkit("evaluate -t y --min accuracy=0.8 --allow-unlabelled", stdin=scored + " / ,a")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y_true", "y_pred", "column_suffixes"),
    [
        (("very ill", "well"), ("very ill", "well"), ("very.ill", "well")),
        (("very ill", "well"), ("very.ill", "well"), ("very.ill", "well")),
        (("1", "2"), ("X1", "X2"), ("X1", "X2")),
        (("<=50K.", ">50K."), ("<=50K", ">50K"), ("<=50K", ">50K")),
        (("<=50K", ">50K"), ("<=50K", ">50K"), ("..50K", ".50K")),
        (("True", "False"), ("1", "0"), ("1", "0")),
        (("1", "0"), ("yes", "No"), ("TRUE", "FALSE")),
        (("Paris", "Rome"), ("PARIS", "rome"), ("paris", "ROME")),
        (("AA", "aa"), ("AA", "aa"), ("AA", "aa")),
    ],
)
def test_class_names_match_across_formats(y_true, y_pred, column_suffixes):
    rows = f"y,predicted,prob_{column_suffixes[0]},prob_{column_suffixes[1]} / {y_true[0]},{y_pred[0]},.9,.1"
    rows += f" / {y_true[1]},{y_pred[1]},.2,.8 / {y_true[0]},{y_pred[1]},.4,.6"
    report = mlkit("evaluate -t y --format json", stdin=rows).json
    assert (report["accuracy"], report["log_loss"]) == approx((2 / 3, -np.log([0.9, 0.8, 0.4]).mean()))
    assert mlkit("roc -t y --format json", stdin=rows).json["auc"] == 1


@pytest.mark.parametrize("command", ["evaluate", "roc"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("y,predicted,prob_a,prob_b / a,a,1,1 / b,b,1,1", "line 2: the probabilities add up to 2"),
        ("y,predicted,prob_a,prob_b / a,a,0.75,0.25 / b,b,0.31,0.45", "line 3"),
        ("y,predicted,prob_a,prob_c / a,a,.9,.1 / b,b,.2,.8", "prob_c fits no class"),
    ],
)
def test_invalid_probabilities_are_rejected(command, rows, message):
    assert message in mlkit(f"{command} -t y", stdin=rows, status=1).err


def test_disjoint_predicted_classes_are_rejected():
    assert "no prediction" in mlkit("evaluate -t y", stdin="y,predicted / cat,A / dog,B", status=1).err


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_accepts_rounded_and_unrelated_probability_columns(decimals):
    scored = mlkit(f"classify -t island -k 7 --decimals {decimals}", PENGUINS).frame
    expected, actual = (
        mlkit("evaluate -t island --format json", stdin=frame).json for frame in (scored, scored.assign(prob_rain=0.7))
    )
    assert expected == actual
