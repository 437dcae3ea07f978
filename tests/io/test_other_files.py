"""Whitespace-aligned columns, comment lines, multi-row headers, workbooks and Parquet."""

import numpy as np
import pandas as pd
import pytest
from harness import join_lines, mlkit

from mlkit.io.tables import read_table
from mlkit.options.shared import ReadOptions


def parse_text(tmp_path, text):
    (tmp_path / "t.csv").write_text(join_lines(text))
    return read_table(tmp_path / "t.csv", ReadOptions())


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("  x   y /  1.5  20 / 10.0   3", ["x", "y"], 2),
        ('city  size / "New York"  8 / Oslo  1', ["city", "size"], 2),
        ("home city / New York / San Diego", ["home city"], 2),
        ("date of birth / 31 Jan 2024 / 1 Feb 2024", ["date of birth"], 2),
        ("body weight / 12 kg / 14 kg", ["body weight"], 2),
        ("# note, more / " * 40 + "t,a / 1,2 / 3,4", ["t", "a"], 2),
        ("# note / #t,a / 1,2 / 3,4", ["#t", "a"], 2),
        ("# one, two / # three, four / a,b / x,y / z,w", ["a", "b"], 2),
        ("# made today / #x y z / 1 5 3 / 4 5 6", ["#x", "y", "z"], 2),
        (
            "id,who,,,,total / a,b,c,d,e,f / g,h,i,j,k,l",
            ["id", "who", *(f"Unnamed: {index}" for index in (2, 3, 4)), "total"],
            2,
        ),
        ("#,name / 1,a / 2,b", ["#", "name"], 2),
        ("# of rooms,kind / one,flat / two,house", ["# of rooms", "kind"], 2),
        ("#colour,n / #fff,1 / #000,2 / red,3", ["#colour", "n"], 3),
        ("#tag,mood / #sun,good / rain,bad / snow,bad", ["#tag", "mood"], 3),
    ],
)
def test_header_and_delimiter_detection(tmp_path, text, names, row_count):
    table = parse_text(tmp_path, text)
    assert (table.names, len(table)) == (names, row_count)


def test_second_header_row_requires_option():
    """A survey's second header row must not be read as a class label."""
    text = join_lines("liked,back / Response,Response / " + " / ".join(["Yes,No", "No,Yes", "Yes,Yes"] * 8))
    assert "--header-rows 2" in mlkit("classify -t back", stdin=text, status=1).err
    assert len(mlkit("classify -t back --header-rows 2", stdin=text).rows) == 24
    assert len(mlkit("classify -t back --header-rows 1", stdin=text).rows) == 25


def make_trips():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=40),
            "fare": [f"${value:.2f}" for value in rng.uniform(5, 50, 40)],
            "took": [f"0:{minute}:30" for minute in rng.integers(10, 60, 40)],
            "code": rng.choice(["007", "012"], 40),
            "load": np.where(rng.random(40) < 0.1, np.nan, rng.random(40).round(2)),
            "late": rng.choice(["yes", "no"], 40),
        }
    )


@pytest.mark.parametrize("filename", ["trips.parquet", "trips.xlsx"])
def test_parquet_and_xlsx_match_csv(tmp_path, filename):
    (make_trips().to_parquet if filename.endswith("parquet") else make_trips().to_excel)(
        tmp_path / filename, index=False
    )
    actual, expected = mlkit("classify -t late", filename), mlkit("classify -t late", stdin=make_trips())
    assert (actual["prob_yes"], actual["code"], actual["day"]) == (
        expected["prob_yes"],
        expected["code"],
        expected["day"],
    )
    (tmp_path / filename).write_bytes((tmp_path / filename).read_bytes()[:500])
    assert "damaged" in mlkit("describe", filename, status=1).err


def test_sheet_selection_skips_title_rows(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="openpyxl") as writer:
        pd.DataFrame().to_excel(writer, sheet_name="Cover")
        make_trips().to_excel(writer, sheet_name="Trips", index=False, startrow=2)
        writer.sheets["Trips"]["A1"] = "All trips"
    assert len(mlkit("impute book.xlsx --sheet trips").rows) == 40
    assert "Cover, Trips" in mlkit("impute book.xlsx --sheet other", status=2).err


def test_parquet_output_is_typed(tmp_path):
    mlkit("classify -t late -o out.parquet", stdin=make_trips())
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert [frame[name].dtype.kind for name in ("day", "load", "prob_yes")] == ["M", "f", "f"]
    assert (
        frame[["code", "fare", "took"]].to_numpy().tolist()
        == make_trips()[["code", "fare", "took"]].to_numpy().tolist()
    )


def test_parquet_report_is_written_and_xls_rejected(tmp_path):
    mlkit("describe -o report.parquet", stdin=make_trips())
    assert list(pd.read_parquet(tmp_path / "report.parquet")["column"]) == list(make_trips())
    mlkit("impute -o out.xls", stdin=make_trips(), status=2)
