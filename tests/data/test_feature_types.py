"""Feature type inference, missing-value markers, identifier detection and column selection."""

import numpy as np
import pytest
from harness import mlkit, read_dataset
from pytest import approx


@pytest.mark.parametrize(
    ("cells", "feature_type", "expected"),
    [
        (["00501", "10001"], "categorical", [0, 1]),
        (["0", "1", "2", "3+", "1"], "categorical", [0, 1, 2, 3, 1]),
        (["ZA", "NA", "EU"], "categorical", [2, 1, 0]),
        (["YES", "NA", "NO"], "categorical", [1, np.nan, 0]),
        (["NO", "NA", "SE"], "categorical", [1, 0, 2]),
        (["None", "null", "-"], "categorical", [1, np.nan, 0]),
        (["36 months", "60 months"] * 2, "numeric", [36, 60, 36, 60]),
        (["5'11\"", "6'0\""], "categorical", [0, 1]),
        (["1.234", "-", "#DIV/0!", "+2e3", ".5"], "numeric", [1.234, np.nan, np.nan, 2000, 0.5]),
        (["1,5", "2,25"], "numeric", [1.5, 2.25]),
        (['"1,00,000"', "\uff11\uff12", "7-"], "numeric", [100_000, 12, -7]),
        (["1970-01-02", "1970-01-01 01:00+01:00"], "date", [86400, 0]),
        (["13/01/1970", "02/01/1970 00:01"], "date", [12 * 86400, 86460]),
        (["1/13/1970", "1/2/1970 1:00 PM"], "date", [12 * 86400, 37 * 3600]),
        (["2 Jan 1970", "1 Feb 1970"], "date", [86400, 31 * 86400]),
        (['"January 2, 1970"'], "date", [86400]),
    ],
)
def test_feature_type_and_values_are_inferred(file, cells, feature_type, expected):
    dataset = read_dataset(file("\n".join(["x", *cells, ""])))
    assert (dataset.features[0].type_name, dataset.points[:, 0].tolist()) == (
        feature_type,
        approx(expected, nan_ok=True),
    )


def test_ambiguous_date_format_is_resolved(file):
    """Another column, `date_format` or the training data determines the day and month order."""
    assert read_dataset(file("a,b / 02/01/1970,13/01/1970")).points[0, 0] == 86400
    assert read_dataset(file("a,b / 02/01/1970,19700102"), date_format="%m/%d/%Y").points[0].tolist() == [
        31 * 86400,
        19700102,
    ]
    assert read_dataset(file("a,b / x,19700102"), date_format="%Y%m%d").points[0, 1] == 86400
    train = file("day,y / 25/01/2024,1 / 01/02/2024,2 / 02/01/2024,3")
    assert mlkit("regress -t y -k 1 --train", train, stdin="day / 03/02/2024")["predicted"] == ["2"]


def test_na_markers_can_be_added_and_disabled(file):
    assert np.isnan(read_dataset(file("x / 1 / -999.0 / -999"), na=["-999"]).points[1:]).all()
    for marker in ("-9,5", "-9.5"):
        assert np.isnan(read_dataset(file("x;y / 1,5;a / -9,5;b"), na=[marker]).points[:, 0]).tolist() == [False, True]
    assert read_dataset(file("x / a / null"), no_default_na=True).features[0].levels == ("a", "null")


def test_numeric_option_strips_common_unit():
    assert mlkit("scale --method maxabs --numeric x", stdin="x / 5 kg / 10kg / 20 kg")["x"] == ["0.25", "0.5", "1"]
    mlkit("scale --numeric x", stdin="x / 5 kg / 10 g", status=1)


def test_case_variant_categories_are_reported(file):
    assert "Male, male" in mlkit("impute --keep-case", stdin="s / male / Male").err
    assert "Aa, aa" in mlkit("impute -q", stdin="s / aa / Aa").err
    assert "no training row has: B" in mlkit("impute --train", file("s / a / b"), stdin="s / B").err


@pytest.mark.parametrize(
    ("name", "values", "is_excluded"),
    [
        *((name, [7, 3] * 15, True) for name in ("id", "Customer ID", "PassengerId", "user_id", "Unnamed: 0", "...1")),
        *((name, [7, 3] * 15, False) for name in ("acid", "GRID", "star_cluster", "component_1")),
        ("n", range(1, 31), True),
        ("n", [*range(30, 10, -1), *range(1, 10)], True),
        ("X", [index**2 for index in range(30)], True),
        ("n", sorted(np.random.default_rng(0).choice(600, 30, replace=False) + 5000), True),
        ("n", np.random.default_rng(0).choice(1000, 300, replace=False) + 2001, True),
        ("n", range(1001, 1061, 2), True),
        ("order_no", [1004, 2950, 1710, 2222, 1300, 2801, 1999, 1555], True),
        ("price", np.random.default_rng(0).choice(90_000, 30, replace=False), False),
        ("population", [int(1.3**index) * 100 + index for index in range(30)], False),
        ("dose", range(0, 300, 10), False),
        ("year", range(1990, 2020), False),
        ("name", [f"n{index}" for index in range(30)], True),
        ("name", [f"n{index}" for index in range(19)], False),
        ("my_outlier_score", [1, 2] * 15, True),
    ],
)
def test_identifiers_are_excluded_unless_selected(name, values, is_excluded):
    text = f"{name},v\n" + "".join(f"{value},{index % 4}.5\n" for index, value in enumerate(values))
    assert mlkit("describe --format json", stdin=text).json["columns"][0]["feature"] != is_excluded
    assert mlkit("describe --format json -c", name, stdin=text).json["columns"][0]["feature"]


def test_row_counter_is_used_if_only_feature():
    text = "x,y\n" + "".join(f"{number},{number % 7}\n" for number in range(1, 31))
    assert mlkit("regress -t y -k 2", stdin=text)["predicted"][2] == "3"


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        (["a,c"], "a c"),
        (["A"], "A"),
        ([" B "], "b"),
        (["b:x_1"], "b c x_1"),
        (["x_*", "a"], "a x_1 x_2"),
        (["p,q"], "p,q"),
        (["m[kg]:"], "m[kg] t:0"),
        (["*[KG]", "t:0"], "m[kg] t:0"),
    ],
)
def test_column_selectors_resolve_to_features(selectors, expected):
    options = [argument for selector in selectors for argument in ("-c", selector)]
    report = mlkit("describe --format json", *options, stdin='a,A,b,c,x_1,x_2,"p,q",m[kg],t:0 / 1,2,3,4,5,6,7,8,9').json
    assert [column["column"] for column in report["columns"] if column["feature"]] == expected.split()


def test_superscript_is_not_normalised_to_digit(file):
    assert read_dataset(file("c / 10² / 102 / x")).features[0].levels == ("102", "10²", "x")
    assert "lacks m²" in mlkit("scale --train", file("m² / 1 / 2"), stdin="m2 / 1", status=1).err


@pytest.mark.parametrize(
    ("date_format", "cells"),
    [
        ("%d.%m.%Y %H:%M:%S,%f", [f"01.02.2024 10:00:00,{tenths}00000" for tenths in (1, 2, 3)]),
        ("%Y-%m-%d %H:%M %Z", ["2024-02-01 11:00 CET", "2024-02-01 11:00 UTC", "2024-02-01 12:00 UTC"]),
        ("%d/%m/%Y %Hh", [f"01/02/2024 {hour}h" for hour in (10, 11, 12)]),
    ],
)
def test_custom_date_format_round_trips(monkeypatch, date_format, cells):
    monkeypatch.setenv("TZDIR", "/nonexistent")
    rows = f"x;at / 1;{cells[0]} / 2; / 3;{cells[2]}"
    assert f"2;{cells[1]}\n" in mlkit("impute --method mean --date-format", date_format, stdin=rows).out
