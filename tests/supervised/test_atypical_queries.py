"""Predictions for atypical queries: with missing values, out of range, later in time, or equal to training rows."""

import numpy as np
import pandas as pd
import pytest
from harness import make_noise, mlkit
from pytest import approx

import mlkit as api
from mlkit.supervised.additive import AdditiveModel, AdditiveTerm, TermType
from mlkit.supervised.auto.exact_matches import ExactMatchIndex
from mlkit.supervised.conformal import ConformalInterval, infer_label_bounds


def compute_coverage(result, y_true):
    return np.mean((result.predicted_low <= y_true) & (y_true <= result.predicted_high))


def make_correlated_frame(row_count, seed):
    """Given v0 alone, y has mean 2 * v0 and standard deviation 1.43; given all features, standard deviation 0.2."""
    frame = make_noise(row_count, 4, seed)
    frame["v1"] += frame.v0
    return frame.assign(y=frame.v0 + frame.v1 + frame.v2 + frame.pop("v3") / 5).drop(columns="v3", errors="ignore")


@pytest.fixture(scope="module", params=[True, False], ids=["auto", "plain"])
def model(request):
    frame = make_correlated_frame(900, 0).sort_values("y")
    return api.fit("regress", frame, target="y", interval=0.9, **({"auto": True} if request.param else {"k": 20}))


@pytest.mark.slow
def test_predictions_condition_on_observed_features(model):
    queries = make_correlated_frame(600, 1)
    complete, partly_missing, all_missing = (
        model.apply(queries.assign(**dict.fromkeys(missing_columns, np.nan)))
        for missing_columns in ([], ["v1", "v2"], list(queries)[:3])
    )
    assert np.polyfit(queries.v0, partly_missing.predicted, 1)[0] == approx(2, abs=0.25)
    assert [compute_coverage(result, queries.y) for result in (complete, partly_missing, all_missing)] == approx(
        [0.9] * 3, abs=0.05
    )
    widths = [
        (result.predicted_high - result.predicted_low).mean() for result in (complete, partly_missing, all_missing)
    ]
    assert widths == sorted(widths)
    assert widths[1] == approx(2 * 1.645 * 1.43, rel=0.15)


def test_out_of_range_intervals_widen_and_cover(model):
    queries = pd.DataFrame({"v0": 0.0, "v1": 0.0, "v2": [0.0, 5, 8, -12]})
    result = model.apply(queries)
    assert compute_coverage(result, queries.v2) == 1
    assert (result.predicted_high - result.predicted_low).is_monotonic_increasing
    if model.describe()["flags"].get("auto"):
        assert list(result.predicted) == approx(list(queries.v2), rel=0.1, abs=0.2)


def test_message_counts_out_of_range_rows(file):
    stderr = mlkit("regress -t y -k 1 --train", file("a,b,y / 1,1,1 / 5,5,2"), stdin="a,b / 0,2 / 3,3 / 9,").err
    assert "2 rows lay beyond the training range of a\n" in stderr


@pytest.mark.slow
def test_probabilities_reflect_missing_feature_uncertainty():
    frame = make_noise(600, 2).assign(y=lambda f: np.where(f.v0 + 3 * f.v1 > 0, "yes", "no"))
    result = api.fit("classify", frame, target="y", auto=True).apply(pd.DataFrame({"v0": [-1.0, 1.0], "v1": np.nan}))
    assert list(result.prob_yes) == approx([0.37, 0.63], abs=0.15)


@pytest.mark.slow
def test_trend_and_seasonality_are_extrapolated():
    months = np.arange(108)
    expected = 100 * 1.01**months * (1 + 0.3 * np.sin(months * np.pi / 6))
    sales = expected * np.random.default_rng(0).normal(1, 0.02, 108)
    frame = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=108, freq="MS"), "sales": sales})
    result = api.regress(frame[96:], train=frame[:96], target="sales", time="month", auto=True, interval=0.9)
    assert list(result.predicted) == approx(list(expected[96:]), rel=0.04)
    assert compute_coverage(result, result.sales) > 0.8


def fit_additive_model(points, labels):
    terms = [AdditiveTerm.from_column(points, index, TermType.CURVE) for index in range(points.shape[1])]
    return AdditiveModel.fit(points, labels, terms)


def test_only_clear_boundary_trends_are_extrapolated():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (800, 3))
    model, _ = fit_additive_model(
        points, 3 * points[:, 0] + 2 * np.minimum(points[:, 1], 4) - 50 + rng.normal(size=800)
    )
    extrapolated = model.predict(np.array([[20, 5, 5], [5, 20, 5], [5, -10, 5], [5, 5, 20.0]])).extrapolated
    assert list(extrapolated) == approx([30, 0, -20, 0], rel=0.1)


def test_contradicted_outlier_is_not_extrapolated():
    """An extreme value is extrapolated only if the correlated column agrees with it."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (800, 1)) + rng.normal(size=(800, 2)) / 3
    model, _ = fit_additive_model(points, points.sum(axis=1) - 30 + rng.normal(size=800) / 10)
    prediction = model.predict(np.array([[50, 5], [18.0, 18]]))
    assert list(prediction.extrapolated) == approx([0, 36 - points.max(axis=0).sum()], rel=0.1)
    assert prediction.spreads[0] > 30


def test_decreasing_positive_trend_stays_positive():
    points = np.linspace(0, 10, 200)[:, None]
    prediction = fit_additive_model(points, np.exp(-points[:, 0] / 4))[0].predict(np.array([[14.0], [500.0]]))
    assert list(prediction.in_range + prediction.extrapolated) == approx([np.exp(-3.5), 0], abs=1e-3)


def test_leave_one_out_does_not_fit_noise():
    points, labels = make_noise(60, 8).to_numpy(), make_noise(60, 1, seed=1).v0.to_numpy()
    assert np.corrcoef(fit_additive_model(points, labels)[1], labels)[0, 1] < 0.1


def test_exact_matches_are_weighted_by_count():
    exact_matches = ExactMatchIndex(np.array([[1.0, np.nan], [1, np.nan], [2, 0]]), np.array([4.0, 8, 3]), None)
    queries = np.array([[1.0, np.nan], [2, -0.0], [1, 0]])
    assert list(exact_matches.blend(queries, np.zeros((3, 1)), 1)[:, 0]) == approx([6 * 2 / 3, 3 / 2, 0])


@pytest.mark.slow
@pytest.mark.parametrize("noise_scale", [0.01, 10])
def test_exact_match_weight_depends_on_label_agreement(noise_scale):
    rng = np.random.default_rng(0)
    distinct_rows = make_noise(150, 3).assign(y=rng.normal(size=150))
    frame = pd.concat([distinct_rows] * 3, ignore_index=True)
    frame["y"] += rng.normal(size=450) * noise_scale
    error = (api.regress(distinct_rows, train=frame, target="y", auto=True).predicted - distinct_rows.y).std()
    exact_match_error = (frame.groupby(frame.index % 150).y.mean() - distinct_rows.y).std()
    assert error < exact_match_error * (2 if noise_scale < 1 else 0.5)


def test_coverage_holds_for_low_and_high_predictions():
    rng = np.random.default_rng(0)
    predictions, spreads = rng.uniform(1, 10, 20_000), np.ones(20_000)
    errors = predictions * rng.normal(size=20_000)
    interval = ConformalInterval.fit(errors[:4000], spreads[:4000], predictions[:4000], 0.9, errors)
    margins = interval.compute_margins(predictions, spreads)
    is_covered = (-margins[:, 0] <= errors) & (errors <= margins[:, 1])
    assert [is_covered[predictions < 2.8].mean(), is_covered[predictions > 8.2].mean()] == approx(
        [0.92, 0.92], abs=0.04
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-3, 2, 9], (-np.inf, np.inf)),
        ([3, 2, 9], (0, np.inf)),
        ([0.2, 0.9], (0, 1)),
        ([1, 2, 3, 4, 5] * 6, (1, 5)),
        ([-4, -1], (-np.inf, 0)),
    ],
)
def test_infer_label_bounds(labels, expected):
    assert infer_label_bounds(np.array(labels, float)) == expected


def test_binary_attribution_sign_ignores_predicted_class():
    frame = make_noise(200, 1).assign(plan=["a", "b"] * 100)
    frame["y"] = np.where(frame.v0 + (frame.plan == "a") > 1.2, "left", "stayed")
    result = api.classify(frame, target="y", k=15, explain=True)
    signs = result.assign(sign=result.reasons.str.extract(r"plan=a ([+-])")[0]).dropna()
    assert set(signs.predicted) == {"left", "stayed"}
    assert (signs.sign == "+").mean() > 0.9


@pytest.mark.slow
def test_low_cardinality_identifier_is_a_feature():
    rng = np.random.default_rng(0)
    effects, shop = rng.normal(size=12) * 0.6, rng.integers(12, size=1800)
    frame = make_noise(1800, 1).assign(shop_id=shop, y=lambda f: f.v0 + effects[shop] + rng.normal(size=1800) / 10)
    result = api.regress(frame[1500:], train=frame[:1500], target="y", auto=True)
    assert (result.predicted - result.y).std() < 0.2 < effects.std()
