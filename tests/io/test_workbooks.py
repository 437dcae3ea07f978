"""Workbooks are read as displayed; titles and footers around a table are skipped, in CSV too."""

import datetime as dt
import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from harness import mlkit

import mlkit as api

PAY_ROWS = [["area", "pay"], ["A", 400], ["B", 420], ["C", 440]]


def write_workbook(rows, edit=lambda sheet: None):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Sales"
    for row in rows:
        workbook.active.append(row)
    edit(workbook.active)
    workbook.save("in.xlsx")
    return "in.xlsx"


def write_csv(rows):
    Path("in.csv").write_text(
        "".join(",".join("" if value is None else str(value) for value in row) + "\n" for row in rows)
    )
    return "in.csv"


parametrize_writers = pytest.mark.parametrize("write_input", [write_workbook, write_csv])


def test_merged_cells_propagate_except_in_titles():
    def merge_ranges(sheet):
        for cell_range in ("A1:B1", "A4:A6", "A7:A9"):
            sheet.merge_cells(cell_range)

    rows = [
        ["Sales"],
        [],
        ["region", "n"],
        ["North", 10],
        [None, 52],
        [None, None],
        ["South", 50],
        [None, 11],
        [None, 9],
    ]
    assert mlkit("impute -k 1", write_workbook(rows, merge_ranges))["region"] == ["North"] * 3 + ["South"] * 3


def test_ods_merged_cells_propagate():
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )

    def format_cell(value, attributes=""):
        value_type = f'"float" office:value="{value}"' if isinstance(value, int) else '"string"'
        return (
            f"<table:table-cell office:value-type={value_type} {attributes}><text:p>{value}</text:p></table:table-cell>"
        )

    rows = [
        format_cell("n") + format_cell("region"),
        format_cell(1) + format_cell("North", 'table:number-rows-spanned="2"'),
        format_cell(8) + "<table:covered-table-cell/>",
        format_cell(9) + format_cell("South"),
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    body = f'<office:body><office:spreadsheet><table:table table:name="A">{table}</table:table></office:spreadsheet>'
    with zipfile.ZipFile("in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml", f"<office:document-content {namespaces}>{body}</office:body></office:document-content>"
        )
    assert mlkit("impute -k 1 in.ods")["region"] == ["North", "North", "South"]


def test_first_visible_sheet_and_train_sheet_are_read():
    def add_sheets(sheet):
        hidden_sheet = sheet.parent.create_sheet("Lists", 0)
        hidden_sheet.append(["colour"])
        hidden_sheet.sheet_state = "hidden"
        sheet.parent.active = 1
        training_sheet = sheet.parent.create_sheet("Sold")
        for row in [["x", "y"], [1, 10], [9, 90]]:
            training_sheet.append(row)

    path = write_workbook([["x"], [8], [2]], add_sheets)
    assert mlkit("regress -t y -k 1 --train-sheet sold", path, "--train", path)["predicted"] == ["90", "10"]
    assert api.regress(path, target="y", k=1, train=path, train_sheet="Sold").predicted.tolist() == [90, 10]


def test_durations_over_24_hours_are_imputed():
    rows = [
        ["x", "hours"],
        *([index, hours and dt.timedelta(hours=hours)] for index, hours in enumerate([5, 20, None, 30, 50])),
    ]
    assert mlkit("impute -k 2", write_workbook(rows))["hours"] == [
        "5:00:00",
        "20:00:00",
        "25:00:00",
        "30:00:00",
        "50:00:00",
    ]


def test_decimal_option_applies_only_to_text_cells():
    report = api.describe(write_workbook([["kg", "n"], ["1,250", 1.125], [2.125, 2.5], ["3,750", 3]]), decimal=",")
    assert [(entry["min"], entry["mean"]) for entry in report["columns"]] == [
        (1.25, 2.375),
        (1.125, pytest.approx(2.208333333)),
    ]


def test_zero_padding_and_percent_formats():
    """Zero padding is applied to the text, and percentages are read as fractions."""

    def set_number_formats(sheet):
        for row in (2, 3):
            sheet.cell(row, 1).number_format = "00000"
            sheet.cell(row, 2).number_format = "0.0%"

    result = mlkit("impute", write_workbook([["town", "share"], [2100, 0.125], [10001, 0.5]], set_number_formats))
    assert (result["town"], result["share"]) == (["02100", "10001"], ["0.125", "0.5"])


def test_errors_include_cell_reference():
    rows = [[], [], [None, "area", "pay"], *([None, "A", 400 + index] for index in range(9)), [None, "B", "much"]]
    assert "in.xlsx, Sales!C13, column pay: 'much'" in mlkit("scale", write_workbook(rows), status=1).err
    assert (
        "Sales!B5: a formula has no stored result"
        in mlkit("impute", write_workbook([*PAY_ROWS, ["D", "=B4*2"]]), status=1).err
    )


def test_error_cell_is_missing_and_keeps_text():
    assert mlkit("cluster --clusters 2", write_workbook([*PAY_ROWS, ["D", "#N/A"]]))["pay"] == [
        "400",
        "420",
        "440",
        "#N/A",
    ]


def test_distant_cell_is_rejected_before_loading(monkeypatch):
    path = write_workbook(PAY_ROWS, lambda sheet: sheet.cell(50_000, 702, "x"))
    monkeypatch.setattr("python_calamine.CalamineWorkbook.get_sheet_by_name", None)
    assert "Sales!ZZ50000, expands past the limit" in mlkit("describe", path, status=1).err


def test_encrypted_workbook_and_plain_zip_are_rejected():
    encrypted = b"\xd0\xcf\x11\xe0" + bytes(600) + "EncryptedPackage".encode("utf-16-le")
    assert "password" in mlkit("describe", stdin=encrypted, status=1).err
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", "a,b\n1,2\n")
    assert "zip archive, but no workbook" in mlkit("describe", stdin=buffer.getvalue(), status=1).err


@parametrize_writers
@pytest.mark.parametrize(
    "footnotes", [[["Source: survey"]], [["* in euros"], [], ["Made by the office"]], [["Source:", "us"]]]
)
def test_footnotes_after_blank_line_are_skipped(write_input, footnotes):
    result = mlkit("impute", write_input([*PAY_ROWS, [], *footnotes]))
    assert (result["area"], "of notes under the table" in result.err) == (["A", "B", "C"], True)


@parametrize_writers
@pytest.mark.parametrize("footer_rows", [[[], ["Pipeline report"], ["Confidential"]], [["Source: survey"]]])
def test_ambiguous_footer_requires_skip_footer(write_input, footer_rows):
    footer_count = len(list(filter(None, footer_rows)))
    assert f"--skip-footer {footer_count}" in mlkit("impute", write_input([*PAY_ROWS, *footer_rows]), status=1).err
    assert mlkit(f"impute --skip-footer {footer_count}", write_input([*PAY_ROWS, *footer_rows]))["area"] == [
        "A",
        "B",
        "C",
    ]


@parametrize_writers
def test_last_row_with_missing_value_is_kept(write_input):
    assert mlkit("impute", write_input([*PAY_ROWS, ["Dover", None]]))["pay"][-1] == "420"
    assert mlkit("impute --skip-footer 0", write_input([*PAY_ROWS, [], ["Dover", None]]))["pay"][-1] == "420"


def test_skip_footer_counts_records_not_lines():
    text = "n,remark\n" + '1,"a\nb"\n3,"c,\n\nd"\n' * 600 + '"one\nnote"\n\nanother,with,commas\n'
    assert len(mlkit("scale --skip-footer 2", stdin=text).rows) == 1200


@pytest.mark.slow
@parametrize_writers
@pytest.mark.parametrize("titles", [[], [["Table 4"], ["Offences by town"]], [["Table 4"], []]])
@pytest.mark.parametrize("second_header", [[2022, 2023], ["men", "women"]])
def test_two_row_header_is_detected_below_titles(write_input, titles, second_header):
    rows = [[f"Town {index}", 100 + index, 200 + index * 7 % 31] for index in range(8)]
    path = write_input([*titles, ["Town", "Violent", None], [None, *second_header], *rows])
    assert "--header-rows 2" in mlkit("describe", path, status=1).err
    assert mlkit("impute --header-rows 2", path)["Violent"] == [str(row[1]) for row in rows]


@pytest.mark.parametrize("separator_line", ["---,---", "-,-", "=====,====="])
def test_separator_line_below_header_is_skipped(separator_line):
    assert mlkit("classify -t y -k 1", stdin=f"x,y / {separator_line} / 1,a / 2,b")["predicted"] == ["b", "a"]


def test_newlines_in_names_and_cells_are_preserved():
    path = write_workbook([["net\npay", "remark"], [1, "a\nb"], [3, "c"]])
    pd.testing.assert_frame_equal(api.impute(path), pd.DataFrame({"net\npay": [1, 3], "remark": ["a\nb", "c"]}))
