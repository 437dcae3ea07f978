"""Codes, identifiers and text keep their text in typed formats, and added columns keep their names."""

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from harness import mlkit

import mlkit as api


def read_column(path, name):
    if path.endswith(".xlsx"):
        header, *rows = openpyxl.load_workbook(path).active.values
        return [row[header.index(name)] for row in rows]
    return pq.read_table(path)[name].to_pylist()


parametrize_formats = pytest.mark.parametrize("path", ["out.xlsx", "out.parquet"])


@parametrize_formats
@pytest.mark.parametrize(
    "name, cells, options",
    [
        ("lot", ["8136E1", "12345", "55012"], ""),
        ("order_id", ["1", "2", "3"], ""),
        ("icd", ["250.10", "250.1", "401.9"], "--categorical icd"),
        ("icd", ["250.10", "250.1", "401.9"], "--categorical ic* --head 3"),
        ("slot", ["09:30", "10:00", "11:15"], "--text slot"),
        ("surname", ["Null", "Berg", "NA"], ""),
    ],
)
def test_text_columns_keep_string_type(path, name, cells, options):
    mlkit(f"scale -c x {options} -o {path}", stdin=pd.DataFrame({name: cells, "x": [1, 2, 4]}))
    assert read_column(path, name) == cells


@parametrize_formats
def test_numeric_columns_keep_numeric_type(path):
    mlkit(f"scale -c x --numeric id -o {path}", stdin="x,id,size / 1,7,1e5 / 2,8,NA / 4,9,2E+03")
    assert (read_column(path, "id"), read_column(path, "size")) == ([7, 8, 9], [100_000, None, 2000])


@parametrize_formats
def test_categorical_predictions_keep_string_type(path, file):
    training_path = file("x,icd / 1,250.10 / 9,250.1")
    mlkit(f"classify -t icd -k 1 --categorical icd -o {path} --train", training_path, stdin="x / 2 / 8")
    assert read_column(path, "predicted") == ["250.10", "250.1"]


def test_codes_stay_distinct_in_json_and_data_frames(file):
    path = file("x,icd,lot,id / 1,250.10,8136E1,1 / 2,250.1,12345,2")
    records = mlkit("scale -c x --categorical icd --format json", path).json
    frame = api.scale(path, columns="x", categorical="icd")
    for rows in (records, frame.to_dict("records")):
        assert [(row["icd"], row["lot"], row["id"]) for row in rows] == [("250.10", "8136E1", 1), ("250.1", "12345", 2)]


@pytest.mark.parametrize("left_index", [None, "line"])
@pytest.mark.parametrize("right_index", [None, "sku", "unnamed"])
def test_match_names_parquet_columns_as_in_csv(left_index, right_index):
    titles = ["Oak folding chair", "Steel garden table", "Wool rug"]
    left = pd.DataFrame({"line": [7, 8, 9], "title": titles})
    right = pd.DataFrame({"sku": ["P1", "P2", "P3"], "title": titles})
    (left.set_index(left_index) if left_index else left).to_parquet("left.parquet")
    indexed = {None: right, "sku": right.set_index("sku"), "unnamed": right.set_axis([5, 3, 1])}
    indexed[right_index].to_parquet("right.parquet")
    expected = mlkit("match left.parquet --with right.parquet --log log.csv").frame
    mlkit("match left.parquet --with right.parquet -o out.parquet --log log.parquet")
    joined = pd.read_parquet("out.parquet")
    assert joined.index.name == left_index
    assert list(joined.reset_index(drop=not left_index)) == list(expected)
    assert pq.read_schema("log.parquet").names == list(pd.read_csv("log.csv"))


def test_pipeline_keeps_identifier_as_column():
    pd.DataFrame({"id": [7, 8, 9], "x": [1.0, 2.0, 4.0]}).to_parquet("in.parquet")
    mlkit("pipeline", "impute | scale", "in.parquet", "-o", "out.parquet")
    assert list(pd.read_parquet("out.parquet")) == ["id", "x"]
