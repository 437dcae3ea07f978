"""Censored values such as <0.5, per-column decimal separators, and invalid target columns."""

import numpy as np
import pandas as pd
import pytest
from harness import DIABETES, mlkit
from pytest import approx


def get_range(frame, column, options=""):
    columns = mlkit(f"describe --format json {options}", stdin=frame).json["columns"]
    return next((entry["min"], entry["max"]) for entry in columns if entry["column"] == column)


@pytest.mark.parametrize(
    "unit, censored_cells, expected",
    [("", ["<1", ">20"], (1, 20)), ("", ["≤ 0.5", "30+"], (0.5, 30)), (" mg", ["<0.5 mg", ">=25"], (0.5, 25))],
)
def test_censored_value_is_read_as_its_bound(unit, censored_cells, expected):
    cells = [*(f"{value}{unit}" for value in [*range(2, 18), 5, 9]), *censored_cells]
    frame = pd.DataFrame({"dose": cells, "x": [np.nan, *np.arange(19) ** 2]})
    assert get_range(frame, "dose") == expected
    result = mlkit("impute", stdin=frame)
    assert result["dose"] == cells
    assert "read 2 limits in dose" in result.err


def make_lead_levels():
    lead = np.linspace(0.6, 9, 60).round(2).astype(str)
    return pd.DataFrame({"lead": ["<0.5", *lead[1:]], "label": ["low"] * 30 + ["high"] * 30})


def test_censored_value_is_kept_and_not_an_outlier():
    frame = make_lead_levels()
    result = mlkit("pipeline", "clean | classify", "-t", "label", "--log", "log.csv", stdin=frame)
    assert (result["lead"][0], result["predicted"][0]) == ("<0.5", "low")
    assert pd.read_csv("log.csv")[["action", "kind"]].to_numpy().tolist() == [["flagged", "limit"]]
    assert mlkit("outliers -t label", stdin=frame)["is_outlier"][0] == "0"


@pytest.mark.parametrize("cell, is_repaired", [("1O.5", True), ("unknown", True), ("trace", False), ("2-3", False)])
def test_clean_is_suggested_only_for_repairable_cells(cell, is_repaired):
    frame = make_lead_levels().replace("<0.5", cell)[::-1]
    assert ("mlkit clean" in mlkit("classify -t label", stdin=frame, status=1).err) == is_repaired
    cleaned = mlkit("clean -t label", stdin=frame).out
    assert "mlkit clean" not in mlkit("classify -t label", stdin=cleaned, status=int(not is_repaired)).err


def make_laptops(row_count=40):
    steps = np.arange(row_count)
    return pd.DataFrame(
        {
            "weight": [f"{1.05 + step / 20:.2f}kg" for step in steps],
            "price": [f"{400 + 17 * step},{10 + step % 80}" for step in steps],
            "inches": 11 + steps % 7 / 2,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("columns", [["weight", "price"], ["weight", "price", "inches"]])
def test_decimal_separator_is_inferred_per_column(delimiter, columns):
    text = make_laptops()[columns].to_csv(index=False, sep=delimiter)
    assert (get_range(text, "weight"), get_range(text, "price")) == ((1.05, 3), (400.1, 1063.49))
    assert mlkit("clean", stdin=text).out == text


def test_imputation_uses_column_decimal_separator():
    frame = make_laptops()
    frame.loc[1, ["weight", "price"]] = np.nan
    [imputed_row] = mlkit("impute --method median --round", stdin=frame).rows[1:2]
    assert (imputed_row["weight"], imputed_row["price"]) == ("2.05kg", "740,3")


def test_ambiguous_column_with_mixed_separators_is_rejected():
    frame = make_laptops().assign(stock=[f"{1 + step % 9},250" for step in range(40)])
    assert "thousands mark" in mlkit("scale", stdin=frame, status=1).err
    assert get_range(frame, "stock", "--decimal .") == (1250, 9250)
    assert get_range(frame, "price", "--decimal .") == (400.1, 1063.49)


@pytest.mark.parametrize("options", ["", "--decimal ."])
def test_typos_do_not_turn_thousands_into_decimals(options):
    frame = make_laptops().assign(price=["8,77", "3,11", *(f"{step % 9 + 1},{step + 100}" for step in range(38))])
    assert "'8,77' does not fit" in mlkit(f"scale {options}", stdin=frame, status=1).err


def test_apply_uses_per_column_training_separators():
    mlkit("scale --method maxabs --save model", stdin=make_laptops())
    [row] = mlkit("apply model --set price=1,250 --set weight=1.500kg --set inches=14 --format json").json
    assert (row["price"], row["weight"]) == approx((1.25 / 1063.49, 0.5))


def test_apply_accepts_consistently_different_separator():
    mlkit("scale --method maxabs --save model", stdin="x;z / 0,5;2,5 / 1,5;5,0")
    assert mlkit("apply model", stdin='x,z,name / 0.75,1.250,"Lee, A"').numbers("z") == [0.25]


def test_saved_cleaner_repairs_single_decimal_comma():
    mlkit("clean --save model", stdin=make_laptops().drop(columns="price"))
    assert mlkit("apply model", stdin='weight,inches,x / 1.25kg,"12,5",0.5')["inches"] == ["12.5"]


def test_chunks_agree_on_decimal_separators(run_chunked):
    frame = make_laptops(600)
    assert run_chunked("scale", stdin=frame).out == mlkit("scale", stdin=frame).out
    frame.loc[:300, "price"] = "1,250"
    assert "--decimal" in run_chunked("scale", stdin=frame, status=1).err


@pytest.fixture
def frame_with_sentinels():
    frame = pd.read_csv(DIABETES)
    frame.loc[::20, "progression"] = -999
    return frame.assign(predicted=150)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["regress"], ["tune", "-k", "5"], ["evaluate"], ["pipeline", "impute | regress"], ["importance"]]
)
def test_sentinel_in_target_is_rejected(command, frame_with_sentinels):
    frame = frame_with_sentinels if command == ["evaluate"] else frame_with_sentinels.drop(columns="predicted")[:150]
    arguments = [*command, "-t", "progression"]
    assert "progression=-999" in mlkit("", *arguments, stdin=frame, status=1).err
    assert mlkit("", *arguments, "--na", "progression=-999", stdin=frame).out
    assert mlkit("", *arguments, "--numeric", "progression", stdin=frame).out


@pytest.mark.parametrize("sentinel", [np.float32(-999.9), -999.25, 65535])
def test_sentinel_is_detected_in_parquet(sentinel, frame_with_sentinels):
    labels = frame_with_sentinels.progression.astype(float).replace(-999, sentinel).astype("float32")
    frame_with_sentinels.assign(progression=labels).to_parquet("in.parquet")
    assert "far from its other values" in mlkit("regress -t progression in.parquet", status=1).err


def test_round_million_is_not_a_sentinel(frame_with_sentinels):
    """The nearest float32 to the sentinel 999999.99 is 1000000."""
    frame = frame_with_sentinels.drop(columns="predicted").replace(-999, 1_000_000)
    assert len(mlkit("regress -t progression", stdin=frame).rows) == len(frame)


def test_sentinel_in_update_or_validation_is_rejected(frame_with_sentinels, file):
    path = file(frame_with_sentinels)
    mlkit("regress -t progression --save model", DIABETES)
    assert "progression=-999" in mlkit("update model", path, status=1).err
    assert "progression=-999" in mlkit("tune -t progression -k 5", DIABETES, "--validation", path, status=1).err


@pytest.mark.parametrize("command", [["classify"], ["tune", "-k", "3"], ["pipeline", "scale | classify"]])
def test_single_class_is_rejected(command):
    rows = "age,bought / 30,yes / 35,Yes / 41,yes / 44,yes / 50,yes / 52,yes / 60, / 22,"
    assert "needs 2 classes" in mlkit("", *command, "-t", "bought", stdin=rows, status=1).err
