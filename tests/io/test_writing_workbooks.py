"""Workbooks written by `-o` and `--log`, read back with openpyxl and with mlkit."""

import datetime as dt
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import mlkit

import mlkit as api
from mlkit import limits
from mlkit.data.fields import NumberField
from mlkit.data.result_table import build_report_table, make_escaped_field
from mlkit.data.text import to_string_array
from mlkit.io.formats import serialize_results

CSV_WITH_MISSING = "x,z,kind / 1,10,a / 2,,a / 3,30,a / 50,7,b / 51,8, / 52,9,b"


def load_sheet(path="out.xlsx"):
    return openpyxl.load_workbook(path).active


def read_column(letter, path="out.xlsx"):
    return [cell.value for cell in load_sheet(path)[letter][1:]]


def get_highlighted_cells():
    return {cell.coordinate for row in load_sheet().iter_rows(min_row=2) for cell in row if cell.fill.patternType}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], None),
        (["1234567890123456789", "1"], None),
        (["1000000000000001", "1"], None),
        (["+4912345", "+4954321"], None),
        (["=1+1", "https://example.org"], None),
        (["<r><t>a</t></r>", "<r>&</r>"], None),
        (["1899-12-31", "2024-01-05"], None),
        (["2024-01-05T10:00:00+02:00", "2024-01-05T11:00:00+02:00"], None),
        (["2024-01-05 10:00:00.123456", "2024-01-05 10:00:01.000000"], None),
        (["16:10", "4:30"], None),
        (["999999999999999", "-3"], [999999999999999, -3]),
        (["0.30000000000000004", "1e-30"], [0.1 + 0.2, 1e-30]),
        (["True", "False"], [True, False]),
        (["1900-03-01", "2024-01-05"], [dt.datetime(1900, 3, 1), dt.datetime(2024, 1, 5)]),
        (["2024-01-05 10:00:00.123", ""], [dt.datetime(2024, 1, 5, 10, 0, 0, 123000), None]),
        (["09:05", "23:59"], [dt.time(9, 5), dt.time(23, 59)]),
        (["26:10:01", "0:00:05"], [dt.timedelta(hours=26, seconds=601), dt.timedelta(seconds=5)]),
    ],
)
def test_text_is_typed_only_when_lossless(cells, expected):
    mlkit("scale -c x -o out.xlsx", stdin=pd.DataFrame({"x": [1, 2], "cells": cells}))
    assert read_column("B") == (expected or cells)
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in load_sheet()["B"])


def test_typed_columns_round_trip():
    columns = {
        "x": [1, 2, 3],
        "whole": [10**14, None, -1],
        "long": [2**63 - 1, 1, None],
        "single": pa.array([0.1, None, 2.5], pa.float32()),
        "money": [Decimal("1.10"), Decimal("20.25"), None],
        "exact": [Decimal("1.00000000000000000001"), None, None],
        "truth": [True, None, False],
        "day": [dt.date(2024, 2, 29), None, dt.date(1970, 1, 1)],
        "moment": [dt.datetime(2024, 1, 5, 23, 59, 59, 999000), dt.datetime(1950, 1, 1, 0, 0, 1), None],
        "zoned": pa.array([0, 10**9, None], pa.timestamp("s", "UTC")),
        "clock": [dt.time(0, 0), dt.time(23, 59, 59), None],
        "took": [dt.timedelta(hours=30, seconds=1), dt.timedelta(0), None],
        "early": [dt.timedelta(hours=-1), dt.timedelta(hours=1), None],
        "level": pa.array(["a", None, "12"]).dictionary_encode(),
        "text*": [" a ", "line\nbreak \x01 _x0041_", "\N{GRINNING FACE}"],
        "tags": [["a", "b"], [], None],
        "nothing": pa.nulls(3),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    mlkit("impute -c x --method mean in.parquet -o out.xlsx")
    from_parquet, from_workbook = (mlkit("impute -c x --method mean", path).out for path in ("in.parquet", "out.xlsx"))
    assert from_workbook == from_parquet.replace("1.10", "1.1")
    assert [cell.data_type for cell in load_sheet()[2]] == list("nnsnnsbddsddssssn")


def test_mixed_column_preserves_cell_types():
    cells = [1.5, "12", dt.datetime(2024, 1, 5), dt.time(9, 30), True, None, np.inf]
    api.scale(pd.DataFrame({"x": range(7), "mixed": cells}), columns="x", output="out.xlsx")
    assert read_column("B") == [*cells[:-1], "inf"]


def test_header_is_frozen_and_column_widths_fit():
    mlkit("scale -c x -o out.xlsx", stdin=f"x,=name,long,day / 1,{'a' * 30},{'b' * 500},2024-01-05 / 2,c,d,2024-01-06")
    sheet = load_sheet()
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:D3")
    assert [(cell.data_type, cell.font.bold) for cell in sheet[1]] == [("s", True)] * 4
    assert [int(sheet.column_dimensions[letter].width) for letter in "BCD"] == [32, 60, 12]


def test_predictions_use_label_format_at_full_precision():
    frame = pd.DataFrame({"x": range(30), "y": np.arange(30) ** 2 / 4, "c": list("abb") * 10})
    result = mlkit("regress -t y -c x -k 3 --interval 0.8", stdin=frame)
    mlkit("regress -t y -c x -k 3 --interval 0.8 -o out.xlsx", stdin=frame)
    assert [cell.number_format for cell in load_sheet()[2][3:]] == ["0.00"] * 3
    assert read_column("D") == pytest.approx(list(result.frame.predicted), rel=1e-14)
    mlkit("classify -t c -c x -k 3 -o out.xlsx", stdin=frame)
    assert load_sheet()["E2"].number_format == "0.000"


def test_imputed_cells_are_highlighted_and_logged():
    mlkit("impute -k 2 -o out.xlsx --log log.xlsx", stdin=CSV_WITH_MISSING)
    assert get_highlighted_cells() == {"B3", "C6"}
    assert (read_column("A", "log.xlsx"), read_column("B", "log.xlsx")) == ([2, 5], ["z", "kind"])


def test_pipeline_keeps_highlights_of_all_steps():
    frame = pd.DataFrame({"x": np.arange(60.0) % 13, "z": np.arange(60.0) % 7, "kind": ["north", "south"] * 30})
    frame.loc[3, "x"] = 1e6
    frame.loc[5, "z"] = np.nan
    frame.loc[8, "kind"] = "NORTH "
    mlkit("outliers --blank -c x -o out.xlsx", stdin=frame)
    assert get_highlighted_cells() == {"A5"}
    mlkit("pipeline -o out.xlsx", "clean | outliers --drop -c x | impute", stdin=frame)
    assert get_highlighted_cells() == {"B6", "C9"}


def test_date_imputation_highlights_only_imputed_cell():
    dates = pd.to_datetime(["2024-01-01", None, "2024-01-02"])
    api.impute(pd.DataFrame({"x": [1, 2, 3], "day": dates}), k=2, output="out.xlsx")
    assert get_highlighted_cells() == {"B3"}


def test_chunked_log_is_one_unescaped_sheet():
    """Text cells in a workbook need no apostrophe to escape a formula."""
    chunks = [
        build_report_table({"row": NumberField(np.array([row])), "value": make_escaped_field(to_string_array([text]))})
        for row, text in enumerate(["=1+1", "'=2"])
    ]
    Path("out.xlsx").write_bytes(b"".join(serialize_results(iter(chunks), "xlsx")))
    assert list(load_sheet().values) == [("row", "value"), (0, "=1+1"), (1, "'=2")]


def test_report_is_written_as_sheet():
    mlkit("describe -o out.xlsx", stdin=CSV_WITH_MISSING)
    assert read_column("A") == ["x", "z", "kind"]


def test_workbook_has_no_creation_timestamp():
    mlkit("impute -o out.xlsx", stdin=CSV_WITH_MISSING)
    mlkit("impute -o again.xlsx", stdin=CSV_WITH_MISSING)
    assert Path("out.xlsx").read_bytes() == Path("again.xlsx").read_bytes()
    with zipfile.ZipFile("out.xlsx") as archive:
        assert {member.date_time[0] for member in archive.infolist()} == {1980}
        assert b"<dcterms:" not in archive.read("docProps/core.xml")


def test_sheet_size_limits_are_checked_early(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHEET_ROWS", 5)
    assert "has 6 rows" in mlkit("classify -t absent -o out.xlsx", stdin=CSV_WITH_MISSING, status=1).err
    assert "the result has 12 rows" in mlkit("neighbors -k 2 -o out.xlsx", stdin=CSV_WITH_MISSING, status=1).err
    mlkit("outliers --only -o few.xlsx", stdin=CSV_WITH_MISSING)
    monkeypatch.setattr(limits, "MAX_SHEET_COLUMNS", 2)
    assert "3 columns" in mlkit("classify -t absent -o out.xlsx", stdin="a,b,c / 1,2,3", status=1).err
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("text", ["a" * 32_768, "\N{GRINNING FACE}" * 16_384], ids=["letters", "emoji"])
def test_text_over_cell_limit_is_rejected(text):
    assert "row 2 of the column t" in mlkit("scale -c x -o out.xlsx", stdin=f"x,t / 1,a / 2,{text}", status=1).err
    mlkit("scale -c x -o out.xlsx", stdin=f"x,t / 1,a / 2,{text[1:]}")
    assert read_column("B")[1] == text[1:]


@pytest.mark.parametrize(
    "output_arguments", ["a.xls", "a.xlsb", "a.xlsm", "a.ods", "a.html", "a.md", "a.xlsx --format csv"]
)
def test_unsupported_row_output_formats_are_rejected(output_arguments):
    assert "absent" not in mlkit(f"classify -t absent -o {output_arguments}", stdin=CSV_WITH_MISSING, status=2).err
