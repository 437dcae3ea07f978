"""Cleaning preserves valid data: rare classes, secondary modes, structural missing values and variance."""

import numpy as np
import pandas as pd
import pytest
from harness import mlkit
from scipy.stats import hypergeom

import mlkit as api
from mlkit.core.statistics import compute_enrichment_p_values


def make_payments(fraud_count=14, row_count=700, seed=0):
    rng = np.random.default_rng(seed)
    is_fraud = np.arange(row_count) < fraud_count
    amount = np.where(is_fraud, rng.normal(1300, 60, row_count), rng.normal(90, 15, row_count)).round(2)
    shop = rng.choice(["market", "online"], row_count)
    return pd.DataFrame({"amount": amount, "age": rng.integers(18, 80, row_count), "shop": shop, "fraud": is_fraud * 1})


def find_outlier_indices(frame, **options):
    return np.flatnonzero(api.outliers(frame, **options).is_outlier).tolist()


def test_enrichment_p_value_bounds_hypergeometric_tail():
    positive_counts, sizes = np.array([0, 3, 9, 12]), np.array([5, 20, 20, 12])
    exact = hypergeom.sf(positive_counts - 1, 200, 30, sizes)
    bounds = compute_enrichment_p_values(positive_counts, sizes, 30, 200)
    assert (bounds >= exact * (1 - 1e-9)).all()
    assert bounds[2:] == pytest.approx(exact[2:], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "fraud_count"), [("auto", 3), ("auto", 14), ("knn", 4), ("zscore", 14), ("iqr", 40)]
)
def test_rare_class_is_kept(method, fraud_count):
    kept = api.outliers(make_payments(fraud_count), target="fraud", method=method, drop=True)
    assert kept.fraud.sum() >= 0.85 * fraud_count


@pytest.mark.slow
def test_detects_errors_within_each_class():
    frame = make_payments(16)
    frame.loc[0, "amount"] = 95  # typical of the table, but anomalous where fraud is 1
    frame.loc[1, "age"] = 450
    frame.loc[2, "shop"] = "onlne"
    frame.loc[99, "amount"] = 1310
    result = api.outliers(frame, target="fraud", only=True)
    assert result.index.tolist() == [0, 1, 2, 99]
    assert result.outlier_reason[0].endswith("where fraud is 1)")
    blanked = api.outliers(frame, target="fraud", blank=True)
    assert np.argwhere(blanked.isna()).tolist() == [[0, 0], [1, 1], [2, 2], [99, 0]]


def test_detects_extreme_value_in_small_class():
    frame = make_payments(4, 200)
    frame.loc[1, "amount"] = 99_000
    assert find_outlier_indices(frame, target="fraud") == [1]


def test_unlabelled_rows_may_match_any_class():
    frame = make_payments(6).astype({"fraud": "Int64"})
    frame.loc[[0, 50], "fraud"] = None
    frame.loc[50, "amount"] = 99_000
    assert find_outlier_indices(frame, target="fraud") == [50]


@pytest.mark.slow
def test_query_scoring_ignores_labels(file, tmp_path):
    model = tmp_path / "model"
    mlkit("outliers -t fraud --blank --save", model, stdin=make_payments(6))
    query = pd.DataFrame({"amount": [1290, 90, 99_000, 1290], "age": [30, 30, 30, 450], "shop": "online"})
    for rows in (query, query.assign(fraud=0), query.assign(fraud=1)):
        assert np.argwhere(mlkit("apply", model, stdin=rows).frame.isna()).tolist() == [[2, 0], [3, 1]]
    mlkit("update", model, file(query.to_csv(index=False)))
    assert mlkit("apply", model, stdin=query[:2]).frame.notna().all(axis=None)


@pytest.mark.slow
def test_pipeline_does_not_leak_target():
    frame = make_payments(8, 300)
    frame.loc[99, "amount"] = 1310  # using the label would blank this cell and make the prediction correct
    result = api.pipeline("outliers --blank | classify -k 3", frame, target="fraud")
    assert np.flatnonzero(result.predicted.astype(int)).tolist() == [*range(8), 99]


@pytest.mark.slow
@pytest.mark.parametrize("labels", [np.linspace(0, 1, 700), ["1.5", "2.5", "3.5", "4.5"] * 174 + ["1", "2", "3", "4x"]])
def test_numeric_target_defines_no_classes(labels):
    frame = make_payments(3).assign(fraud=labels)
    assert find_outlier_indices(frame, target="fraud") == [0, 1, 2]


def test_secondary_mode_is_not_flagged():
    """An extreme value beyond the secondary mode is still flagged."""
    frame = make_payments().drop(columns="fraud")
    frame.loc[0, "age"] = 450
    frame.loc[99, "amount"] = 99_000
    result = api.outliers(frame, only=True)
    assert result.index.tolist() == [0, 99]
    assert "amount" not in result.outlier_reason[0]


@pytest.mark.parametrize(
    "corrupt", [lambda x: x * 100, lambda x: -x, lambda x: 9999, lambda x: np.geomspace(1e3, 1e6, 14)]
)
def test_repeated_errors_are_not_secondary_mode(corrupt):
    frame = make_payments(0)[["amount"]]
    frame.loc[:13, "amount"] = corrupt(frame.amount[:14])
    assert find_outlier_indices(frame) == list(range(14))


@pytest.mark.parametrize("row_count", [10, 21, 25, 40])
def test_detects_extreme_value_in_small_table(row_count):
    false_positive_count = 0
    for seed in range(8):
        pay = np.append(np.random.default_rng(seed).normal(420, 25, row_count - 1).round(), 99_000)
        outlier_indices = find_outlier_indices(pd.DataFrame({"pay": pay}))
        assert row_count - 1 in outlier_indices
        false_positive_count += len(outlier_indices) - 1
    assert false_positive_count <= 1


def make_applicants(row_count=200):
    rng = np.random.default_rng(0)
    is_joint = np.arange(row_count) % 3 == 0
    partner = np.where(is_joint & (np.arange(row_count) > 10), rng.normal(50, 9, row_count).round(1), np.nan)
    kind = np.where(is_joint, "joint", "single")
    return pd.DataFrame({"kind": kind, "income": rng.normal(60, 9, row_count).round(1), "partner": partner})


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--auto", "--draw", "--method median", "--method cluster"])
def test_structural_missing_values_are_kept(options, tmp_path):
    frame = make_applicants()
    result = mlkit(f"impute --indicator {options} --log", tmp_path / "log.csv", stdin=frame)
    assert result.frame.partner.isna().tolist() == (frame.kind == "single").tolist()
    assert result.frame.partner_imputed.sum() == len(pd.read_csv(tmp_path / "log.csv")) == 4
    assert "left 133 gaps in partner, which has no value where kind is single" in result.err


@pytest.mark.parametrize("options", ["--fill-all", "--method constant --value 0"])
def test_options_fill_structural_missing_values(options):
    assert mlkit(f"impute {options}", stdin=make_applicants()).frame.partner.notna().all()


def test_saved_structural_rule_supports_binary_condition(tmp_path):
    frame = make_applicants()
    mlkit("impute --save", tmp_path / "model", stdin=frame.assign(kind=(frame.kind == "joint") * 1))
    result = mlkit("apply", tmp_path / "model", stdin="kind,income,partner / 0,60, / 1,60, / ,60,").frame
    assert result.partner.isna().tolist() == [True, False, result.kind[2] == 0]


def test_confounded_category_creates_no_structural_rule():
    frame = make_applicants().assign(
        shop=lambda rows: np.where((rows.kind == "single") & (rows.index > 60), "web", "bank")
    )
    query = frame[:1].assign(shop="web")
    assert api.impute(query, train=frame).partner.notna().all()


def test_random_missingness_creates_no_structural_rule():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.integers(0, 60, 700).astype(str), "x": rng.normal(size=700)})
    frame = frame.assign(shop="s" + frame.shop, x=frame.x.mask(rng.random(700) < 0.85))
    assert frame.x.isna().groupby(frame.shop).all().sum() > 3
    assert api.impute(frame).x.notna().all()


def make_survey(row_count=1500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count).round(3)
    complete = pd.DataFrame(
        {"x": x, "z": (x + rng.normal(size=row_count)).round(3), "smoker": rng.random(row_count) < 0.2}
    )
    complete["smoker"] = np.where(complete.smoker, "yes", "no")
    return complete, complete.assign(
        z=complete.z.mask(complete.index % 2 == 0), smoker=complete.smoker.mask(complete.index % 2 == 0)
    )


@pytest.mark.slow
@pytest.mark.parametrize("auto", [False, True])
def test_draw_preserves_variance_frequencies_and_correlation(auto):
    complete, incomplete = make_survey()
    result = api.impute(incomplete, draw=True, auto=auto)[::2]
    assert result.z.isin(incomplete.z.dropna()).all()
    assert result.z.std() == pytest.approx(complete.z.std(), rel=0.1)
    assert result.z.corr(result.x) == pytest.approx(complete.z.corr(complete.x), abs=0.07)
    assert (result.smoker == "yes").mean() == pytest.approx(0.2, abs=0.05)


def test_draw_depends_on_row_and_seed():
    _, incomplete = make_survey(300)
    model = api.fit("impute", incomplete[:200], draw=True)
    query = incomplete[200:]
    expected = model.apply(query)
    pd.testing.assert_frame_equal(
        pd.concat([model.apply(query[:37]), model.apply(query[37:][::-1])]).sort_index(), expected
    )
    assert not api.fit("impute", incomplete[:200], draw=True, seed=1).apply(query).equals(expected)


def test_identical_rows_draw_independently(tmp_path):
    """Rows with equal features are distinguished by training row index, or else by their identifier."""
    complete, _ = make_survey()
    frame = complete[["smoker", "z"]].assign(
        z=complete.z.mask(complete.index % 2 == 0), id=[f"p{index}" for index in complete.index]
    )
    mlkit("impute --draw --save", tmp_path / "model", stdin=frame[:700])
    applied = mlkit("apply", tmp_path / "model", stdin=frame[700:]).frame
    for result in (applied, api.impute(frame[["smoker", "z"]], draw=True), api.impute(frame[["z"]], draw=True)):
        assert result.z[::2].std() == pytest.approx(complete.z.std(), rel=0.12)
