"""QuantityCheck on numbers, amounts, dates and times whose correct format is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlkit.cleaning.quantities.check import QuantityCheck
from mlkit.data.column import Column
from mlkit.data.features.infer import infer_feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.table import Notation
from mlkit.errors import DataError
from mlkit.execution.advice import advise_cleaning
from mlkit.io.csv.reader import read_csv
from mlkit.io.frames import read_frame
from mlkit.options.shared import ReadOptions

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-02-20", periods=60)
TIMESTAMPS = pd.date_range("2024-01-01 06:05", periods=60, freq="17min")
COLUMNS = {
    "size": ["12 oz", "16 oz", "24 oz"] * 20,
    "price": [f"{value:.2f}" for value in RNG.uniform(90, 140, 60)],
    "count": [str(value) for value in RNG.integers(300, 20_000, 60)],
    "pay": [f"${value:,}" for value in RNG.integers(300, 20_000, 60)],
    "rate": [f"{value:.3f}" for value in RNG.uniform(0.03, 0.12, 60)],
    "score": [f"{value}%" for value in RNG.integers(2, 100, 60)],
    "sample": [f"{value} patients" for value in RNG.integers(2, 100, 60)],
    "mass": [f"{value:.1f} kg" for value in RNG.uniform(1, 9, 60)],
    "change": [str(value) for value in RNG.integers(-9, 9, 60)],
    "zip": [f"{value:05}" for value in RNG.integers(1000, 90_000, 60)],
    "iso": list(DAYS.strftime("%Y-%m-%d")),
    "year": list(pd.date_range("2024-01-01", periods=60, freq="6D").strftime("%Y-%m-%d")),
    "us": [f"{day.month}/{day.day}/{day.year}" for day in DAYS],
    "stamp": list(TIMESTAMPS.strftime("%Y-%m-%d %H:%M")),
    "clock": list(TIMESTAMPS.strftime("%H:%M")),
    "half": [
        f"{(timestamp.hour - 1) % 12 + 1}:{timestamp.minute:02} {'ap'[timestamp.hour > 11]}.m."
        for timestamp in TIMESTAMPS
    ],
}
FLAG = object()


def make_column(cells, name="x", other="a"):
    text = pd.DataFrame({name: cells, "other": other}).to_csv(index=False)
    return Column(read_csv(text.encode(), "input", ReadOptions(), ReadOptions()), name)


def collect_findings(check, column):
    """Map each row index with a finding to its repaired text, or to FLAG if the finding is not confident."""
    findings_by_row = {}
    for findings in check.findings(column) if check else []:
        for row, new_value, is_confident in zip(
            findings.rows, findings.new_values.to_pylist(), findings.is_confident, strict=True
        ):
            assert row not in findings_by_row
            findings_by_row[row] = new_value if is_confident else FLAG
    return findings_by_row


CASES = {
    "size": {"12 ounce": "12 oz", "16.0 OZ.": "16 oz", "12": "12 oz", "12 oz. Can": "12 oz", "12 oz or more": FLAG},
    "price": {
        "1O5.25": "105.25", "$105.5": "105.50", "105,25": "105.25", "unknown": "", "n.a.": "", "-999": "", "9999": "",
        "-1": "", "1x5.25": "", "<0.5": FLAG, "10-20": FLAG, "Free": FLAG, "inf": FLAG, "$90000": FLAG,
    },
    "count": {"1,234": "1234", "1 234": "1234", "400 USD": "400", "12k": "12000", "3+": FLAG, "851A": FLAG},
    "pay": {"1234": "$1,234", "1234 USD": "$1,234", "$1234": "$1,234", "€400": FLAG, "-999": ""},
    "rate": {"5%": "0.050", "0.052000000000000005%": "0.052"},
    "score": {"9x%": "", "50 percent": "50%", "0.5": "50%", "empty": ""},
    "sample": {"87 patientx": "87 patients", "3x patients": ""},
    "mass": {"5 lb": "2.27 kg", "2500 g": "2.5 kg", "5 km": FLAG},
    "iso": {
        "3 Mar 2024": "2024-03-03", "03/25/2024": "2024-03-25", "20240303": "2024-03-03", "45354": "2024-03-03",
        "March 3rd, 2024": "2024-03-03", "03/10/2024": "2024-03-10", "2024-02-30": "", "3 Mar 2024 14:30": FLAG,
        "tbd": "", "Mar 2024": FLAG,
    },
    "year": {"03/04/2024": FLAG},
    "us": {"2024-03-05": "3/5/2024", "25/03/2024": "3/25/2024"},
    "stamp": {"1 Jan 2024 7:10 PM": "2024-01-01 19:10"},
    "clock": {"7:10 PM": "19:10", "19h10": "19:10", "19.10": "19:10", "7am": "07:00", "19:x0": "", "7:10:30 PM": FLAG},
    "half": {"19:10": "7:10 p.m.", "7:10 AM": "7:10 a.m.", "7:10": FLAG},
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "invalid_value"), [(name, invalid_value) for name in CASES for invalid_value in CASES[name]]
)
def test_invalid_cell_is_repaired_or_flagged(name, invalid_value):
    expected = CASES[name][invalid_value]
    column = make_column([*COLUMNS[name], invalid_value])
    assert collect_findings(QuantityCheck.fit(column), column) == {60: expected}
    single_cell_column = Column(replace(make_column([invalid_value]).table, notation=Notation(".")), "x")
    assert collect_findings(QuantityCheck.fit(make_column(COLUMNS[name])), single_cell_column) == {0: expected}
    if expected is not FLAG:
        repaired = make_column([*COLUMNS[name], expected])
        assert infer_feature(repaired).fit(repaired).feature.is_quantity
        assert not collect_findings(QuantityCheck.fit(repaired), repaired)


@pytest.mark.parametrize(
    "cells",
    [
        *COLUMNS.values(),
        ["3 months", "6 months", "9 months", "1 year"] * 15,
        ["1 year", "2 years", "3 years", "4 years", "5 years", "6 years"] * 10,
        ["4G", "5G"] * 30,
        [*["4", "6", "8"] * 20, "rotary"],
        ["0", "1", "2", "3+"] * 15,
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABC"],
        [*map(str, range(1, 60)), "12a", "12b", "7a"],
        [*map(str, range(536_365, 536_420)), "C536379", "C536383", "85123A"],
        [*COLUMNS["zip"], "99999", "3x305"],
        [*COLUMNS["change"], "-1"],
        [*["0"] * 200, *map(str, range(100, 41_000, 1500)), *["99999"] * 3],
    ],
)
def test_valid_cells_are_not_modified(cells):
    column = make_column(cells)
    assert set(collect_findings(QuantityCheck.fit(column), column).values()) <= {FLAG}


def test_repairs_when_most_formats_are_nonstandard():
    column = make_column(
        [f"{size}.0 {unit}" for size in (12, 16) for unit in ("oz", "oz", "ounce", "OZ.", "oz. Can")] * 6
    )
    assert list(collect_findings(QuantityCheck.fit(column), column).values()) == (["12.0 oz"] * 3 + ["16.0 oz"] * 3) * 6


def test_same_format_dates_resolve_day_month_order():
    column = make_column([*COLUMNS["year"], "25/03/2024", "17/06/2024", "03/04/2024"])
    assert collect_findings(QuantityCheck.fit(column), column)[62] == "2024-04-03"


def test_repeated_word_is_flagged_not_repaired():
    column = make_column([*COLUMNS["price"], "withheld", "withheld"])
    assert collect_findings(QuantityCheck.fit(column), column) == {60: FLAG, 61: FLAG}


def test_declared_numeric_column_has_no_sentinels():
    column = make_column([*COLUMNS["price"], "-999"])
    assert not collect_findings(QuantityCheck.fit(column, NumericFeature("x")), column)


def test_typed_date_and_float_columns():
    frame = pd.DataFrame({"price": [*map(float, COLUMNS["price"][:58]), -999, 5000], "day": DAYS})
    table = read_frame(frame, "input", ReadOptions())
    day = Column(table, "day")
    assert not QuantityCheck.fit(day).findings(day)
    price = Column(read_frame(frame[:59], "input", ReadOptions()), "price")
    check = QuantityCheck.fit(price)
    assert collect_findings(check, price) == {58: ""}
    (extreme_findings,) = check.far_values(Column(table, "price"))
    assert extreme_findings.rows.tolist() == [58, 59]
    assert not extreme_findings.is_confident.any()


@pytest.mark.parametrize(
    ("name", "invalid_value"), [("price", "1O5"), ("size", "12"), ("iso", "soon"), ("clock", "19h10")]
)
def test_parse_error_suggests_clean_command(name, invalid_value):
    column = make_column([*COLUMNS[name], invalid_value])
    feature = NumericFeature("x", unit=None) if name == "size" else infer_feature(column)
    with pytest.raises(DataError, match="mlkit clean"), advise_cleaning():
        feature.fit(column)


def test_detects_code_columns():
    assert QuantityCheck.fit(make_column(COLUMNS["zip"])).is_code
    assert QuantityCheck.fit(make_column(COLUMNS["count"], "InvoiceNo")).is_code
    assert not QuantityCheck.fit(make_column(COLUMNS["count"])).is_code


@pytest.mark.parametrize("name", ["price", "pay", "mass"])
@pytest.mark.parametrize("comma_count", [1, 2])
def test_rare_commas_keep_decimal_separator(comma_count, name):
    column = make_column(["105,25"] * comma_count + COLUMNS[name])
    assert column.notation.decimal == "."
