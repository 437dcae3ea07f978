"""The roc command: curve points, confidence intervals and piped input."""

import numpy as np
import pandas as pd
from harness import IRIS, mlkit
from pytest import approx
from sklearn import metrics


def test_curve_matches_sklearn_and_delong():
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, 200)
    scores = np.round(y_true + rng.normal(size=200), 1)
    [curve] = mlkit("roc -t y --score s --format json", stdin=pd.DataFrame({"y": y_true, "s": scores})).json["curves"]
    points = pd.DataFrame(curve["points"])
    fpr, tpr, _ = metrics.roc_curve(y_true, scores, drop_intermediate=False)
    assert (points.fpr.tolist(), points.tpr.tolist()) == (approx(fpr), approx(tpr))
    assert points.tpr[:-1].tolist() == approx(
        [(scores[y_true == 1] > threshold).mean() for threshold in points.threshold[:-1]]
    )
    assert curve["points"][-1]["threshold"] is None
    assert curve["average_precision"] == approx(metrics.average_precision_score(y_true, scores))
    y_pred = scores > curve["best_threshold"]
    assert y_pred[y_true == 1].mean() - y_pred[y_true == 0].mean() == approx(max(tpr - fpr))
    concordance = (np.sign(scores[y_true == 1, None] - scores[y_true == 0]) + 1) / 2
    half_width = 1.959964 * np.sqrt(
        concordance.mean(1).var(ddof=1) / len(concordance) + concordance.mean(0).var(ddof=1) / concordance.shape[1]
    )
    assert curve["auc_ci"] == approx([concordance.mean() - half_width, concordance.mean() + half_width])


def test_roc_accepts_classify_and_outliers_output():
    scored = mlkit("classify -t species --prefix m_", IRIS).out
    report = mlkit("roc -t species --prefix m_ --format json", stdin=scored).json
    assert report["auc"] == approx(mlkit("evaluate -t species --prefix m_ --format json", stdin=scored).json["auc"])
    assert [curve["positive"] for curve in report["curves"]] == ["setosa", "versicolor", "virginica"]
    mlkit("roc -t species --prefix m_ --min auc:setosa=1 --min auc=1", stdin=scored, status=3)
    outliers_output = mlkit("outliers -t bad --method knn -k 1", stdin="x,bad / 1,no / 2,no / 3,no / 50,yes / ,no").out
    assert mlkit("roc -t bad --format json", stdin=outliers_output).json["auc"] == 1


def test_thresholds_option_selects_points():
    result = mlkit("roc -t y --score s --thresholds 0.6,0.05 --format csv", stdin="y,s / 1,.9 / 1,.6 / 0,.7 / 0,.1")
    assert [result.numbers(name) for name in ("threshold", "fpr", "tpr")] == [[0.6, 0.05], [0.5, 1], [0.5, 1]]
