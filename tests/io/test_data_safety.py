"""Invariants for all commands and formats: overwriting loses only requested rows, and removed rows never leak."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import make_orders, mlkit
from openpyxl.comments import Comment
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table

from mlkit.commands import COMMANDS

ROW_COUNT = 40
FORMATS = ["csv", "csv.gz", "json", "jsonl", "parquet", "xlsx"]
LOSSLESS_COMMANDS = [
    ["classify", "-t", "label"],
    ["regress", "-t", "x"],
    ["clean"],
    ["impute"],
    ["scale", "--sort", "x"],
    ["outliers", "--method", "knn"],
    ["cluster", "--clusters", "2"],
    ["match", "--on", "email"],
    ["pipeline", "impute | scale"],
    ["pipeline", "reduce | classify", "-t", "label"],
    ["apply", "scaler.mlkit"],
]
DROPPING_COMMANDS = [
    ["outliers", "--method", "knn", "--top", "5", "--drop"],
    ["pipeline", "outliers --method knn --top 5 --drop | impute"],
    ["match", "--on", "x,z", "--drop"],
]
FILTERING_COMMANDS = [
    ["outliers", "--method", "knn", "--top", "5", "--only"],
    ["pipeline", "impute | outliers --method knn --top 5 --only"],
    ["match", "--on", "x,z", "--only"],
    ["classify", "-t", "label", "--time", "z"],
    ["scale", "--head", "3"],
    ["classify", "-t", "label", "--sort", "prob_a:desc", "--head", "3"],
    ["apply", "scaler.mlkit", "--head", "3"],
    ["neighbors", "--show", "email", "--head", "1"],
]
OTHER_COMMANDS = [
    ["reduce"],
    ["pipeline", "reduce | scale"],
    ["scale", "--select", "x"],
    ["describe"],
    ["cluster", "--clusters", "2", "--report"],
    ["impute", "--check"],
    ["evaluate", "-t", "label", "--predicted", "guess"],
    ["roc", "-t", "label", "--score", "z", "--positive", "a"],
    ["tune", "-t", "label", "-k", "3"],
    ["importance", "-t", "label"],
    ["drift", "--model", "scaler.mlkit"],
]
ALL_COMMANDS = [*LOSSLESS_COMMANDS, *DROPPING_COMMANDS, *FILTERING_COMMANDS, *OTHER_COMMANDS]


def make_frame(seed):
    """Return rows with unique e-mail addresses; the last row duplicates the first row's `x` and `z`."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(50, 10, (ROW_COUNT, 3)).round(2), columns=["x", "z", "w"])
    frame.iloc[-1] = frame.iloc[0]
    frame.loc[generator.integers(1, ROW_COUNT - 1), "w"] = np.nan
    frame["label"], frame["guess"] = generator.choice(["a", "b"], (2, ROW_COUNT))
    frame["email"] = [f"user{token}@example.org" for token in generator.integers(10**8, 10**9, ROW_COUNT)]
    mlkit("scale --save scaler.mlkit", stdin=frame)
    return frame


def write_frame(frame, path):
    suffix = path.name.partition(".")[2]
    if suffix == "parquet":
        frame.astype({"email": "category"}).to_parquet(path)
    elif suffix == "xlsx":
        frame.to_excel(path, sheet_name="Staff", index=False)
    elif suffix.startswith("json"):
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        frame.to_csv(path, index=False)
    return path


def read_frame(path):
    suffix = path.name.partition(".")[2]
    if suffix.startswith("json"):
        return pd.read_json(path, lines=suffix == "jsonl", precise_float=True)
    if suffix == "xlsx":
        return pd.read_excel(path, engine="openpyxl")
    return pd.read_parquet(path) if suffix == "parquet" else pd.read_csv(path)


def extract_content(path):
    """Return the file's entire content as text, including dictionaries, statistics and metadata."""
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return "".join(archive.read(name).decode() for name in archive.namelist())
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        copy = io.BytesIO()
        with pa.ipc.new_stream(copy, table.schema) as writer:
            writer.write_table(table)
        return copy.getvalue().decode("latin-1") + str(pq.read_metadata(path).to_dict())
    return pa.input_stream(path).read().decode()


def test_invariants_cover_every_output_command():
    assert {command[0] for command in ALL_COMMANDS} == set(COMMANDS) - {"split", "update"}


@pytest.mark.slow
@pytest.mark.parametrize("seed, command", list(enumerate(ALL_COMMANDS)), ids=str)
def test_overwriting_loses_only_requested_rows(seed, command):
    frame = make_frame(seed)
    for suffix in FORMATS:
        path = write_frame(frame, Path(f"staff.{suffix}"))
        original = path.read_bytes()
        result = mlkit("", *command, path, "-o", path, status=None)
        if command not in (*LOSSLESS_COMMANDS, *DROPPING_COMMANDS):
            assert (result.status, path.read_bytes()) == (2, original)
            continue
        assert result.status == 0, result.err
        written = read_frame(path)
        expected_emails = mlkit("", *command, stdin=frame)["email"] if command in DROPPING_COMMANDS else frame.email
        assert sorted(zip(written.email, written.label, strict=True)) == sorted(
            frame.set_index("email").label[list(expected_emails)].items()
        )
        assert list(written)[: frame.shape[1]] == list(frame)


@pytest.mark.slow
@pytest.mark.parametrize("seed, command", list(enumerate([*DROPPING_COMMANDS, *FILTERING_COMMANDS])), ids=str)
def test_output_omits_values_of_removed_rows(seed, command):
    frame = make_frame(seed)
    expected = mlkit("", *command, stdin=frame).out
    removed = [email for email in frame.email if email not in expected]
    assert removed
    generator = np.random.default_rng(seed)
    for input_suffix, output_suffix in [
        ("parquet", "parquet"),
        *zip(FORMATS, generator.permutation(FORMATS), strict=True),
    ]:
        output = Path(f"out.{output_suffix}")
        mlkit("", *command, write_frame(frame, Path(f"staff.{input_suffix}")), "-o", output)
        content = extract_content(output)
        assert [email for email in frame.email if email not in content] == removed


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: pa.ListArray.from_arrays(np.arange(4, dtype=np.int32), values),
        lambda values: pa.FixedSizeListArray.from_arrays(values, 1),
        lambda values: pa.StructArray.from_arrays([values], ["address"]),
        lambda values: pa.MapArray.from_arrays(np.arange(4, dtype=np.int32), pa.array(["k"] * 3), values),
    ],
)
def test_nested_dictionary_omits_removed_rows(wrap):
    values = wrap(pa.array(["first@", "second@", "third@"]).dictionary_encode())
    pq.write_table(pa.table({"x": [1.0, 3.0, 2.0], "nested": values}), "in.parquet")
    mlkit("scale -c x --sort x:desc --head 1 in.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["nested"].to_pylist() == values[1:2].to_pylist()
    assert not any(value in extract_content(Path("out.parquet")) for value in ("first@", "third@"))


def test_unchanged_column_keeps_unused_categories():
    sizes = pd.Categorical(["L", "S", "L"], ["S", "M", "L"], ordered=True)
    pd.DataFrame({"x": [1, 2, 4], "size": sizes}).to_parquet("in.parquet")
    for options, expected in (("", ["S", "M", "L"]), ("--head 2", ["S", "L"])):
        mlkit(f"scale {options} in.parquet -o out.parquet")
        assert pd.read_parquet("out.parquet")["size"].dtype == pd.CategoricalDtype(expected, ordered=True)


def test_bounding_box_of_removed_rows_is_dropped():
    geo = {"columns": {"shape": {"encoding": "WKB", "bbox": [1, 2, 3, 4]}}}
    table = pa.table({"x": [1.0, 2.0], "shape": [b"a", b"b"]})
    pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), "in.parquet")
    mlkit("scale --head 1 in.parquet -o out.parquet")
    assert json.loads(pq.read_schema("out.parquet").metadata[b"geo"]) == {"columns": {"shape": {"encoding": "WKB"}}}


def write_workbook(edit):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Orders"
    for row in [["item", "price"], ["Chair", 10], ["Desk", 25], ["Lamp", 12]]:
        workbook.active.append(row)
    edit(workbook.active)
    workbook.save("book.xlsx")
    return Path("book.xlsx")


def add_formula(path):
    """Add a formula with a cached result to B2, which openpyxl cannot write."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"<v>10</v>", b"<f>5+5</f><v>10</v>"))


@pytest.mark.parametrize(
    "edit, expected",
    [
        (lambda sheet: sheet.parent.create_sheet("Customers"), "the sheet 'Customers'"),
        (lambda sheet: setattr(sheet.parent.create_sheet("Lists"), "sheet_state", "hidden"), "the sheet 'Lists'"),
        (lambda sheet: setattr(sheet["A2"], "comment", Comment("Oak", "")), "its comments"),
        (lambda sheet: setattr(sheet["A2"], "hyperlink", "#A3"), "its links"),
        (lambda sheet: (sheet.insert_rows(1, 2), sheet.cell(1, 1, "Orders 2024")), "the lines above the header"),
        (lambda sheet: sheet.cell(6, 1, "Source: shop"), "the lines under the table"),
        (lambda sheet: sheet.add_table(Table(displayName="Orders", ref="A1:B4")), "its table definitions"),
        (
            lambda sheet: sheet.parent.defined_names.add(DefinedName("Prices", attr_text="Orders!B2")),
            "the defined name",
        ),
        (lambda sheet: None, "its formulas"),
    ],
)
def test_workbook_with_other_content_is_not_overwritten(edit, expected):
    path = write_workbook(edit)
    if expected == "its formulas":
        add_formula(path)
    original = path.read_bytes()
    assert f"lose {expected}" in mlkit("clean book.xlsx -o book.xlsx", status=2).err
    assert path.read_bytes() == original


def test_workbook_keeps_sheet_name():
    write_workbook(lambda sheet: None)
    for options in ("-o book.xlsx", "-o book.xlsx", "--head 2 -o two.xlsx"):
        mlkit(f"clean book.xlsx {options}")
        assert openpyxl.load_workbook(options.split()[-1]).sheetnames == ["Orders"]


@pytest.mark.parametrize(
    "text, options",
    [
        ("# exported by the shop\nx,z\n1,2\n3,5\n", ""),
        ("x,z\n1,2\n3,5\n\nSource: shop\n", ""),
        ("x,z\nkg,m\n1,2\n3,5\n", "--units-row"),
        ("x,z\n1,2\n3,5\n", "--format table"),
    ],
)
def test_csv_with_other_content_is_not_overwritten(file, text, options):
    path = file(text)
    assert "would overwrite the input" in mlkit(f"scale {options}", path, "-o", path, status=2).err
    assert path.read_text() == text


def test_footer_of_chunked_input_is_not_lost(run_chunked, file):
    path = file(make_orders(600, 1).to_csv(index=False) + "\nSource: shop\n")
    assert "under the table" in run_chunked("classify -t y --train train.csv", path, "-o", path, status=2).err
    assert path.read_text().endswith("Source: shop\n")


def test_parquet_with_custom_metadata_is_not_overwritten():
    pq.write_table(pa.table({"x": [1.0, 2.0]}).replace_schema_metadata({"licence": "CC0"}), "in.parquet")
    assert "the metadata 'licence'" in mlkit("scale in.parquet -o in.parquet", status=2).err


@pytest.mark.parametrize(
    "arguments",
    [
        "describe parts -o parts/a.parquet",
        "scale parts -o parts/new.parquet",
        "impute parts --log parts/a.parquet",
        "scale parts --save parts/model",
        "scale other.csv --train parts -o parts/a.parquet",
        "split parts --out-dir parts/new",
    ],
)
def test_parquet_directory_is_not_written_to(arguments):
    Path("parts").mkdir()
    frame = pd.DataFrame({"x": [1.0, 2.0, 4.0, 8.0]})
    frame.to_csv("other.csv", index=False)
    frame.to_parquet("parts/a.parquet")
    assert "is inside" in mlkit(arguments, status=2).err
    pd.testing.assert_frame_equal(pd.read_parquet("parts"), frame)
