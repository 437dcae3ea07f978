"""The default outlier method on single erroneous cells, and the detection of label errors."""

import numpy as np
import pandas as pd
import pytest
from harness import make_noise, mlkit
from pytest import approx

pytestmark = pytest.mark.slow


def make_parcels(row_count=800, seed=0):
    rng = np.random.default_rng(seed)
    volume = rng.uniform(20, 90, row_count).round(1)
    return pd.DataFrame(
        {
            "volume": volume,
            "mass": (2 * volume + rng.normal(0, 2, row_count)).round(1),
            "fee": (volume / 10 + rng.normal(0, 0.1, row_count)).round(2),
            "value": rng.lognormal(5, 0.5, row_count).round(),
            "items": rng.poisson(0.4, row_count),
            "service": rng.choice(["standard", "express", "overnight"], row_count, p=[0.6, 0.37, 0.03]),
        }
    )


def make_parcels_with_cell(column, value):
    frame = make_parcels()
    frame.loc[4, ["volume", "mass", "fee"]] = 80, 160, 8
    frame.loc[4, column] = value
    return frame


@pytest.mark.parametrize(
    ("column", "value"),
    [("mass", 60), ("fee", 3), ("value", -140), ("value", 0), ("value", 15_000), ("service", "exprses")],
)
def test_reason_names_only_erroneous_cell(column, value):
    result = mlkit("outliers", stdin=make_parcels_with_cell(column, value)).frame
    assert np.flatnonzero(result.is_outlier).tolist() == [4]
    assert [name for name in make_parcels() if f"{name} is " in result.outlier_reason[4]] == [column]


def test_typo_reason_shows_frequent_category():
    frame = make_parcels_with_cell("service", "expres")
    count = (frame.service == "express").sum()
    assert mlkit("outliers --only", stdin=frame)["outlier_reason"] == [
        f'service is "expres" (1 row; "express" has {count})'
    ]


def test_reason_names_both_conflicting_cells():
    [reason] = mlkit("outliers --only -C fee", stdin=make_parcels_with_cell("mass", 60))["outlier_reason"]
    assert "mass is 60 (rows like it have 1" in reason and "volume is 80 (rows like it have " in reason


@pytest.mark.parametrize("erroneous_values", [np.full(30, 999.0), np.full(30, -1.0), np.linspace(900, 1800, 30)])
def test_repeated_errors_cause_no_masking(erroneous_values):
    frame = make_parcels()
    frame.loc[:29, "mass"] = erroneous_values
    assert np.flatnonzero(mlkit("outliers", stdin=frame).frame.is_outlier).tolist() == list(range(30))


def test_usual_range_excludes_errors():
    frame = pd.DataFrame({"age": [*np.tile(np.arange(18, 69), 8), -1, -1, 680]})
    assert {reason.split("(")[1] for reason in mlkit("outliers --only", stdin=frame)["outlier_reason"]} == {
        "usual 18 to 68)"
    }


@pytest.mark.parametrize("column_count", [1, 4, 20])
@pytest.mark.parametrize("distribution", ["log-normal", "counts", "zero-inflated"])
def test_skewed_data_has_few_false_positives(distribution, column_count):
    rng, shape = np.random.default_rng(column_count), (3000, column_count)
    values = rng.poisson(0.3, shape) if distribution == "counts" else rng.lognormal(size=shape)
    values = values * (rng.random(shape) < 0.2) if distribution == "zero-inflated" else values
    assert mlkit("outliers", stdin=pd.DataFrame(values).add_prefix("v")).frame.is_outlier.sum() <= 3


def test_missing_values_cause_no_outliers():
    frame = make_parcels()
    frame.loc[:9, ["volume", "fee"]] = np.nan
    assert not mlkit("outliers", stdin=frame).frame.is_outlier.any()


def test_query_rows_scored_against_training_rows(tmp_path):
    make_parcels(seed=1).to_csv(tmp_path / "old.csv", index=False)
    result = mlkit("outliers --train old.csv --save model", stdin=make_parcels_with_cell("mass", 60))
    assert np.flatnonzero(result.frame.is_outlier).tolist() == [4]
    assert mlkit("apply model", stdin=make_parcels_with_cell("mass", 60)).out == result.out


def test_blank_then_impute_repairs_cell(tmp_path):
    frame = make_parcels_with_cell("mass", 60)
    blanked = mlkit("outliers --blank --log cells.csv", stdin=frame)
    assert list(blanked.frame) == list(frame)
    assert np.argwhere(blanked.frame.isna()).tolist() == [[4, 1]]
    [entry] = pd.read_csv(tmp_path / "cells.csv").to_dict("records")
    assert entry == {"row": 5, "column": "mass", "value": 60, "expected": approx(160, abs=6)}
    assert mlkit("impute", stdin=blanked.out).frame.mass[4] == approx(160, abs=15)


def test_label_error_reason_names_likelier_class():
    frame = make_noise(400, 3).assign(side=lambda f: np.where(f.v0 > 0, "east", "west"))
    frame.loc[7, ["v0", "side"]] = 2, "west"
    result = mlkit("outliers --method labels -t side", stdin=frame).frame
    # Any other flagged row must be on the decision boundary, v0 = 0.
    assert result.is_outlier[7] == 1 and (result.v0[result.is_outlier == 1].drop(7).abs() < 0.01).all()
    assert result.outlier_reason[7].startswith('side is "west" (') and '"east" has' in result.outlier_reason[7]


def test_numeric_label_error_is_flagged():
    result = mlkit("outliers --method labels -t mass", stdin=make_parcels_with_cell("mass", 60)[:300]).frame
    assert result.is_outlier[4] == 1 and result.outlier_score.idxmax() == 4 and result.is_outlier.mean() < 0.01


def test_unpredictable_labels_are_not_flagged():
    frame = make_noise(400, 3).assign(kind=np.random.default_rng(1).choice(["a", "b"], 400, p=[0.95, 0.05]))
    assert not mlkit("outliers --method labels -t kind", stdin=frame).frame.is_outlier.any()
