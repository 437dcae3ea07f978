"""Parsing of currencies, units, times, dates and sentinels, and similar columns that must stay unchanged."""

import numpy as np
import pandas as pd
import pytest
from harness import mlkit, read_dataset
from pytest import approx

from mlkit.data.levels import make_caseless_keys
from mlkit.data.text import to_string_array


def read_feature(tmp_path, cells, **read_options):
    pd.DataFrame({"v": cells}).to_csv(tmp_path / "v.csv", index=False)
    dataset = read_dataset(tmp_path / "v.csv", **read_options)
    return dataset.features[0], dataset.points[:, 0]


@pytest.mark.parametrize(
    ("cells", "expected_values", "expected_text"),
    [
        (["8%", "12.5%"], [8, 12.5], "8%"),
        (["($20.00)", "$2,985.26"], [-20, 2985.26], "-$20"),
        (["+ £90", "- £5"], [90, -5], "£90"),
        (["-2.000,00 €", "3,50 €"], [-2000, 3.5], "-2000 €"),
        (["12 m2", "5 m2", "7 m2", "8 m2", "9 m2"], [12, 5, 7, 8, 9], "12 m2"),
        (["12 sq ft", "5 sq ft", "7 sq ft", "8 sq ft", "9 sq ft"], [12, 5, 7, 8, 9], "12 sq ft"),
        (["12 ug/m3", "5 ug/m3", "7 ug/m3", "8 ug/m3", "9 ug/m3"], [12, 5, 7, 8, 9], "12 ug/m3"),
        (["12 kg", "0", "7 kg", "8 kg", "9 kg"], [12, 0, 7, 8, 9], "12 kg"),
        (["0:21:30", "1:02:10"], [1290, 3730], "0:21:30"),
        (["59:30", "1:02:10"], [3570, 3730], "0:59:30"),
        (["19:05", "08:30"], [68_700, 30_600], "19:05"),
        (["1:23.45", "1:24.50"], [83.45, 84.5], "1:23.45"),
        (["19.00.00", "08.30.00"], [68_400, 30_600], "19.00.00"),
        (["6:07 PM", "12:10 PM"], [65_220, 43_800], "6:07 PM"),
    ],
)
def test_quantities_are_parsed_and_formatted(tmp_path, cells, expected_values, expected_text):
    feature, actual = read_feature(tmp_path, cells)
    assert actual == approx(expected_values)
    assert feature.format_cells(actual[:1, None]).to_pylist() == [expected_text]


@pytest.mark.parametrize(
    "cells",
    [
        ["16:10", "4:3"],
        ["1:10", "1:20"],
        ["1.10.12", "2.0.1"],
        ["4G", "5G"],
        ["1st", "2nd"],
        ["6 months", "1 year"],
        ["AA", "Aa", "aa"],
    ],
)
def test_quantity_like_strings_stay_categorical(tmp_path, cells):
    assert sorted(read_feature(tmp_path, cells * 12)[0].categories) == sorted(cells)


@pytest.mark.parametrize(
    ("cells", "expected_first"),
    [
        (["2021-Q3", "2022-Q1"], "2021-07-01"),
        (["20141013T000000", "20150225T120000"], "2014-10-13"),
        (["2019.04.19.", "2019.05.01."], "2019-04-19"),
        (["2024/03/01 6:07:50 PM GMT+5:30", "2024/03/02 1:00:00 AM GMT+5:30"], "2024-03-01 12:37:50"),
        (["15/03/66", "14/02/71"], "1966-03-15"),
        (["15/03/55", "14/02/80", "14/02/05"], "1955-03-15"),
        (["29/02/24", "14/02/99"], "2024-02-29"),
    ],
)
def test_dates_are_parsed_and_round_trip(tmp_path, cells, expected_first):
    feature, actual = read_feature(tmp_path, cells)
    assert actual[0] == pd.Timestamp(expected_first).timestamp()
    assert read_feature(tmp_path, feature.format_cells(actual[:, None]).to_pylist())[1] == approx(actual)


def test_two_digit_year_uses_training_century(tmp_path):
    (tmp_path / "old.csv").write_text("born,y\n15/03/66,1\n14/02/71,9\n")
    assert mlkit("regress -t y -k 1 --train old.csv", stdin="born / 20/07/67").numbers("predicted") == [1]


@pytest.mark.parametrize("invalid_cell", ["15k", "2-3", "2850 d"])
@pytest.mark.parametrize("options", ["", "--numeric v"])
def test_suffix_on_some_numbers_is_rejected(invalid_cell, options):
    cells = [invalid_cell if index % 4 == 3 else str(index * 1.5) for index in range(40)]
    assert "line " in mlkit(f"scale {options}", stdin=pd.DataFrame({"v": cells, "w": 1}), status=1).err


def test_serial_numbers_among_dates_are_rejected():
    cells = [f"{13 + index % 15}/0{1 + index % 9}/2021" if index % 3 else str(44_300 + index) for index in range(1, 40)]
    assert "line 4" in mlkit("impute", stdin=pd.DataFrame({"day": cells, "w": 1}), status=1).err


def test_duration_target_is_predicted_and_scored():
    frame = pd.DataFrame({"km": np.arange(10, 40) + 0.5, "took": [f"1:{minute}:00" for minute in range(10, 40)]})
    result = mlkit("regress -t took -k 2", stdin=frame)
    assert result["predicted"][:2] == ["1:11:30", "1:11:00"]
    assert mlkit("evaluate -t took --format json", stdin=result.out).json["mae"] == approx(6)


def test_impute_rejects_sentinel_but_accepts_top_code():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "temp": rng.normal(15, 2, 400).round(1)})
    frame["gain"] = np.where(rng.random(400) < 0.3, rng.lognormal(8.5, 1, 400).round().clip(max=41_310), 0)
    frame.loc[:4, ["temp", "gain"]], frame.loc[5, ["temp", "gain"]] = (-999, 99_999), np.nan
    error = mlkit("impute -q", stdin=frame, status=1).err
    assert "temp=-999" in error and "gain" not in error
    assert "temp=-999" in mlkit("describe -q", stdin=frame).err
    assert mlkit("impute --na temp=-999", stdin=frame).frame.temp.between(5, 25).all()
    assert mlkit("impute --numeric temp", stdin=frame).frame.temp[0] == -999


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_na_markers_respect_column_scope_and_identifiers(output_format):
    frame = pd.DataFrame({"n": range(1, 31), "smoke": [0, 1, 9] * 10, "size": [9, 12.5, 14] * 10})
    column_scoped, unscoped = (
        mlkit(f"impute --format {output_format} --na {marker}", stdin=frame) for marker in ("smoke=9", "9")
    )
    column_scoped, unscoped = (
        pd.DataFrame(result.json) if output_format == "json" else result.frame for result in (column_scoped, unscoped)
    )
    assert set(column_scoped.smoke) == {0, 1} and list(column_scoped["size"]) == list(frame["size"])
    assert list(unscoped.n) == list(frame.n)
    mlkit("impute --na smoek=9", stdin=frame, status=2)


def test_case_variants_merge_into_most_frequent(tmp_path):
    cells = ["PARIS", "Paris", "Paris", "lyon", ">50K.", ">50K", ">50K"]
    feature, codes = read_feature(tmp_path, cells)
    assert (feature.categories, codes.tolist()) == ((">50K", "Paris", "lyon"), [1, 1, 1, 2, 0, 0, 0])
    assert len(read_feature(tmp_path, cells, keep_case=True)[0].categories) == 5


@pytest.mark.parametrize(
    ("names", "excluded_count"),
    [("cluster,prob_rain,explanation", 0), ("cluster,cluster_size,a_predicted,a_prob_x", 4)],
)
def test_output_columns_are_detected_by_companion_columns(names, excluded_count):
    """A column named like mlkit's output is excluded only if the columns written with it are present."""
    frame = pd.DataFrame(dict.fromkeys(["x", *names.split(",")], (1.5, 2)))
    assert (
        sum(not entry["feature"] for entry in mlkit("describe --format json", stdin=frame).json["columns"])
        == excluded_count
    )


def test_plain_numbers_determine_decimal_separator():
    """Plain numbers take precedence over currency amounts."""
    assert mlkit("scale -c x --method minmax", stdin="x;a;b / 0,5;$1.25;$1.50 / 1,5;$2.25;$3.50").out.endswith(
        "1;$2.25;$3.50\n"
    )


@pytest.mark.parametrize("extra", [[], ["Ж"]], ids=["ascii", "unicode"])
def test_caseless_keys(extra):
    keys = make_caseless_keys(to_string_array(["North.", "Aa", "No", "5.", *extra]))
    assert keys.to_pylist() == ["north", "Aa", "no", "5.", *extra]
