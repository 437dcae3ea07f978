"""The schema is fixed at fit time, and later input does not change it."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import PENGUINS, join_lines, make_noise, mlkit

from mlkit.persistence.format import FORMAT

DECIMAL_COMMA_ROWS = "w;y / 1,2;light / 1,3;light / 900,5;heavy / 1100,5;heavy"


def test_constant_uses_input_decimal_separator():
    result = mlkit("impute -c w --method constant --value 1,250", stdin="w;y / 1,5;a / ;b")
    assert result.out == join_lines("w;y / 1,5;a / 1,25;b")


@pytest.mark.parametrize(("cell", "label"), [("1,250", "light"), ("1.250", "heavy"), ("1.25", "light")])
def test_ambiguous_number_uses_training_decimal_separator(cell, label):
    mlkit("classify -t y -k 1 --save model", stdin=DECIMAL_COMMA_ROWS)
    assert mlkit(f"apply model --set w={cell}")["predicted"] == [label]
    for delimiter in ";\t":
        assert label in mlkit("apply model", stdin=f"w{delimiter}id / {cell}{delimiter}a").out.split("\n")[1]


def test_update_keeps_day_month_order():
    mlkit("classify -t y -k 1 --save model", stdin="d,y / 25/01/2024,jan / 03/04/2024,apr / 04/03/2024,mar")
    mlkit("update model", stdin="d,y / 12/25/2024,dec")
    assert mlkit("apply model", stdin="d / 03/04/2024")["predicted"] == ["apr"]
    assert mlkit("apply model", stdin="d / 2024-12-20")["predicted"] == ["dec"]


def test_imputed_date_uses_column_format():
    mlkit("impute --method mean --save model", stdin="d,x / 24/01/2024,1 / 26/01/2024,2")
    assert mlkit("apply model", stdin="d,x / ,1")["d"] == ["25/01/2024"]
    assert mlkit("apply model", stdin="d,x / ,1 / 2024-03-01,2")["d"][0] == "2024-01-25"


def test_apply_uses_training_unit():
    mlkit("regress -t y -k 1 --numeric w --save model", stdin="w,y / 50 kg,1 / 110 kg,2")
    assert mlkit("apply model", stdin="w / 100 / 40")["predicted"] == ["2", "1"]
    assert "'110 lb' is not in 'kg'" in mlkit("apply model", stdin="w / 110 lb", status=1).err


def test_indicator_columns_are_fixed_at_fit():
    training_result = mlkit("impute --indicator -k 1 --save model", stdin="a,b / 1,5 / 3, / 8,6")
    query_result = mlkit("apply model", stdin="a,b / ,5")
    assert list(training_result.rows[0]) == list(query_result.rows[0])
    assert (query_result["a_imputed"], query_result["b_imputed"]) == (["1"], ["0"])


@pytest.mark.slow
@pytest.mark.parametrize("command_line", ["classify -t y --auto", "reduce -t y --components 1"])
def test_unseen_level_is_treated_as_missing(file, command_line):
    train = pd.DataFrame({"c": ["tea"] * 60 + ["coffee"] * 40, "y": ["a"] * 60 + ["b"] * 40})
    unseen_output, missing_output = mlkit(command_line, "--train", file(train), stdin="c,id / cocoa,1 / ,2").frame.iloc[
        :, -1
    ]
    assert unseen_output == missing_output


@pytest.mark.slow
@pytest.mark.parametrize("command_line", ["cluster", "reduce", "classify -t y --explain", "impute --tags t"])
def test_update_with_many_levels_matches_refit(command_line):
    rng = np.random.default_rng(0)
    frame = make_noise(600, 2).assign(store=[f"s{n}" for n in rng.integers(0, 100, 600)], y=rng.choice(["a", "b"], 600))
    frame = frame.assign(t=[f"t{n // 90}|u{n % 3}" for n in range(600, 0, -1)])
    frame.loc[90:99, ["y", "t"]] = None  # the first batch ends in rows that a classifier does not keep
    mlkit(f"{command_line} --categorical store --save whole", stdin=frame)
    mlkit(f"{command_line} --categorical store --save grown", stdin=frame[:100])
    mlkit("update grown", stdin=frame[100:])
    assert mlkit("apply grown", stdin=frame).out == mlkit("apply whole", stdin=frame).out


def test_json_keeps_na_string_without_default_na():
    assert mlkit("scale -c a --no-default-na --format json", stdin="a,b / 1,1 / 5,NA").json[1]["b"] == "NA"


def test_zero_weight_column_causes_no_outlier(file):
    train = file(make_noise(100, 1).assign(sensor=7))
    assert mlkit("outliers --feature-weights sensor=0 --train", train, stdin="v0,sensor / 0.1,9")["is_outlier"] == ["0"]


@pytest.mark.parametrize("rows", ["x,size / lots,S", "x,size / 1 kg,S", "x,size / 1,XL", "size / S"])
def test_apply_advice_names_only_supported_options(rows):
    mlkit("neighbors --ordinal size=S,L --save model", stdin="x,size / 1,S / 2,L")
    assert set(re.findall(r"(?<= )--?[A-Za-z][\w-]*", mlkit("apply model", stdin=rows, status=1).err)) <= {
        "--na",
        "--units-row",
    }


def test_describe_summarises_model():
    mlkit("classify -t species -k 7 --save model", PENGUINS)
    report = mlkit("describe model --format json").json
    assert (report["command"], report["format"], report["rows"], len(report["columns"])) == ("classify", FORMAT, 344, 8)
    assert "mlkit classify -k 7 --target species" in mlkit("describe model").out
