"""The --time option: no row is predicted from later rows."""

import numpy as np
import pandas as pd
import pytest
from harness import mlkit
from sklearn.neighbors import KNeighborsRegressor

import mlkit as api
from mlkit.core.folds import find_time_boundaries


def make_random_walk(day_count=240, rows_per_day=1):
    rng, row_count = np.random.default_rng(0), day_count * rows_per_day
    frame = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=day_count).strftime("%d/%m/%Y").repeat(rows_per_day)}
    )
    frame = frame.assign(wear=np.arange(row_count) + rng.random(row_count), price=rng.normal(size=row_count).cumsum())
    return frame.sample(frac=1, random_state=0)


def test_each_fold_trains_on_earlier_rows():
    frame = make_random_walk()
    result, ordered = api.regress(frame, target="price", time="day", folds=3, k=2), frame.sort_index()
    assert list(result.index) == [index for index in frame.index if index >= 60]
    for start in (60, 120, 180):
        model = KNeighborsRegressor(2).fit(ordered[["wear"]][:start], ordered.price[:start])
        expected = model.predict(ordered[["wear"]][start : start + 60])
        assert result.predicted.sort_index().loc[start : start + 59].to_numpy() == pytest.approx(expected)


def test_time_folds_remove_random_walk_leakage():
    """tune reports the same score as regress with the same time folds."""

    def evaluate_regression(options):
        return mlkit(
            "evaluate -t price --format json", stdin=mlkit(f"regress -t price {options}", stdin=make_random_walk()).out
        ).json

    tuned = mlkit("tune -t price --time day --folds 3 --format json", stdin=make_random_walk()).json
    assert evaluate_regression("")["r2"] > 0.9 > 0.6 > evaluate_regression("--time day")["r2"]
    assert (tuned["n"], tuned["best"]["apparent_score"]) == (
        180,
        pytest.approx(evaluate_regression(tuned["flags"])["rmse"]),
    )


def test_time_is_feature_only_if_selected():
    assert "over 1 feature" in mlkit("regress -t price --time day", stdin=make_random_walk()).err
    assert "over 2 features" in mlkit("regress -t price --time day -c day,wear", stdin=make_random_walk()).err


def test_unlabelled_rows_use_only_earlier_rows():
    rows = "day,x,y / 1,1,10 / 2,2,20 / 3,3,30 / 3,4, / 4,4,40 / 5,5, / 0,4,"
    result = mlkit("regress -t y --time day --folds 3 -k 1", stdin=rows)
    assert (result["day"], result["predicted"]) == (list("23345"), ["10", "20", "20", "30", "40"])


def test_split_is_chronological_and_groups_timestamps():
    splits = api.split(make_random_walk(10, 7), time="day", test=0.22, validation=0.2, date_format="%d/%m/%Y")
    days = [sorted(set(pd.to_datetime(split.day, dayfirst=True).dt.day)) for split in splits.values()]
    assert days == [[1, 2, 3, 4, 5, 6], [7, 8], [9, 10]]


def test_dominant_timestamp_leaves_no_empty_split():
    assert find_time_boundaries(np.array([1.0] * 97 + [2, 3, 4]), np.full(4, 0.25)).tolist() == [2, 3, 4]
    assert find_time_boundaries(np.array([1, 2, 3] + [4.0] * 97), np.full(4, 0.25)).tolist() == [2, 3, 4]


def test_intervals_are_calibrated_on_later_rows():
    def compute_interval_width(**options):
        result = api.fit("regress", make_random_walk(), target="price", columns="wear", interval=0.8, **options).apply(
            set={"wear": make_random_walk().wear.median()}
        )
        return float(result.predicted_high[0] - result.predicted_low[0])

    assert compute_interval_width(time="day") > 2 * compute_interval_width()


@pytest.mark.slow
def test_model_with_excluded_time_applies_and_updates():
    mlkit("regress -t price --time day --auto -C day --save model", stdin=make_random_walk(60))
    assert len(mlkit("apply model", stdin="wear / 3 / 4")["predicted"]) == 2
    assert "now holds 61" in mlkit("update model", stdin="day,wear,price / 25/12/2024,1,2").err


@pytest.mark.parametrize(
    ("options", "rows", "status", "message"),
    [
        ("", "t,x,y / 1,1,1 / ,2,2 / 3,3,3", 1, "line 3, column t: the row has no time"),
        ("", "t,x,y / a,1,1 / b,2,2 / a,3,3", 1, "needs dates or numbers"),
        ("--folds 2", "t,x,y / 1,1,1 / 2,2,2 / 2,3,3", 2, "2 distinct times"),
        ("--group x", "t,x,y / 1,1,1 / 2,2,2 / 3,3,3", 2, "--group does not apply"),
    ],
)
def test_invalid_time_input_is_rejected(options, rows, status, message):
    assert message in mlkit(f"regress -t y --time t {options}", stdin=rows, status=status).err
