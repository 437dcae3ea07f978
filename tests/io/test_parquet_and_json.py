"""Parquet files and directories, JSON, and conversion of text to typed formats."""

import datetime as dt
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import mlkit

import mlkit as api
from mlkit import limits

UTC = dt.UTC
INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30))


def round_trip_parquet(cells):
    mlkit("scale -c x -o out.parquet", stdin=pd.DataFrame({"x": range(len(cells)), "v": cells}))
    return pq.read_table("out.parquet")["v"].to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1234567890123456789", "", "1234567890123456790"], [1234567890123456789, None, 1234567890123456790]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["0.30000000000000004", "NA", "1.50"], [0.1 + 0.2, None, 1.5]),
        (["1.000000000000000056e-01", "2.500000000000000000e+00"], [0.1, 2.5]),
        (["1,200.5", "(12)"], [1200.5, -12.0]),
        (["True", "", "False"], [True, None, False]),
        (["2024-01-01T23:59:59.900Z", ""], [dt.datetime(2024, 1, 1, 23, 59, 59, 900_000, UTC), None]),
        (["2024-01-01 10:00:00+05:30"] * 2, [dt.datetime(2024, 1, 1, 10, tzinfo=INDIA)] * 2),
        (["2024-01-01 00:00:00.000000001"] * 2, [pd.Timestamp("2024-01-01 00:00:00.000000001")] * 2),
        (
            ["31/01/2024 23:59:59.9", "01/02/2024"],
            [dt.datetime(2024, 1, 31, 23, 59, 59, 900_000), dt.datetime(2024, 2, 1)],
        ),
    ],
)
def test_text_is_typed_when_lossless(cells, expected):
    actual = round_trip_parquet(cells)
    assert (actual, [str(value) for value in actual]) == (expected, [str(value) for value in expected])


@pytest.mark.parametrize(
    "cells",
    [
        ["+4912345", "4912346"],
        ["02100", "10001"],
        ["89014103211118510720", "89014103211118510721"],
        ["9007199254740993", "0.5"],
        ["0.12345678901234567890123", "1.5"],
        ["1e-400", "1.5"],
        ["12 kg", "7 kg"],
        ["2024-03-30 10:00:00+01:00", "2024-03-31 10:00:00+02:00"],
        ["2021-Q3", "2022-Q1"],
        ["03/04/2024", "05/06/2024"],
    ],
)
def test_text_is_kept_when_conversion_is_lossy(cells):
    assert round_trip_parquet(cells) == cells


def test_imputation_preserves_large_integers():
    mlkit("impute -o out.parquet -c x,n", stdin="x,n / 1,9007199254740993 / 2, / 3,2")
    assert str(pq.read_table("out.parquet")["n"][0].as_py()) == "9007199254740993"


@pytest.mark.parametrize(
    "index",
    [
        pd.DatetimeIndex(["2024-05-06", "2024-05-07", "2024-05-09"]),
        pd.Index([7.5, 1.5, 3.5], name="depth"),
        pd.RangeIndex(10, 16, 2),
        pd.RangeIndex(3, name="n"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["shop", None]),
    ],
)
def test_stored_index_is_preserved_and_not_a_feature(index):
    frame = pd.DataFrame({"v": pd.array([1, 2, 4], "Int64"), "w": pd.array([1, None, 3], "Int8")}, index)
    frame.to_parquet("in.parquet")
    mlkit("scale -C w in.parquet -o out.parquet")
    actual = pd.read_parquet("out.parquet")
    pd.testing.assert_series_equal(actual.w, frame.w, check_index_type=False)
    assert actual.v.tolist() == pytest.approx([-1.069045, -0.267261, 1.336306], abs=1e-6)
    assert [entry["column"] for entry in api.describe("in.parquet")["columns"] if entry["feature"]] == ["v", "w"]
    assert str(index.get_level_values(0)[0]).removesuffix(" 00:00:00") in mlkit("scale in.parquet").out


@pytest.mark.parametrize("timestamp", ["9999-12-31 00:00:01", "2024-01-01 00:00:00.000000001"])
def test_spark_int96_timestamps_are_read(timestamp):
    table = pa.table({"x": [1.0], "at": pa.array([timestamp]).cast(pa.timestamp("s" if timestamp[0] == "9" else "ns"))})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert mlkit("scale -c x in.parquet")["at"] == [timestamp]


def test_bit_flip_in_output_is_detected():
    mlkit("scale -o out.parquet", stdin=pd.DataFrame({"x": np.random.default_rng(0).normal(size=500)}))
    data = bytearray(Path("out.parquet").read_bytes())
    data[2000] ^= 1
    assert "damaged" in mlkit("describe", stdin=bytes(data), status=1).err


def test_imputed_value_must_fit_column_type():
    Path("old.csv").write_text("x,n,day,grade\n1,300,2024-01-31,7\n")
    columns = {"x": [1], "n": pa.nulls(1, pa.int16()), "day": pa.nulls(1, pa.date32()), "grade": pa.nulls(1)}
    pq.write_table(pa.table(columns), "in.parquet")
    mlkit("impute in.parquet --train old.csv -o out.parquet")
    table = pq.read_table("out.parquet")
    assert table.to_pylist() == [{"x": 1, "n": 300, "day": dt.date(2024, 1, 31), "grade": 7}]
    assert table["n"].type == pa.int16()
    pq.write_table(pa.table(columns | {"n": pa.nulls(1, pa.int8())}), "in.parquet")
    assert "int8, cannot hold" in mlkit("impute in.parquet --train old.csv", status=1).err


@pytest.mark.parametrize("labels", [pa.array([3, 7], pa.int8()), pa.array(["1", "2"]), pa.array([0.5, 1.0])])
def test_saved_model_predictions_keep_label_type(labels):
    pq.write_table(pa.table({"x": [1.0, 9.0], "y": labels}), "old.parquet")
    mlkit("classify -t y -k 1 old.parquet --save model")
    mlkit("apply model -o out.parquet", stdin="x / 0 / 10")
    assert pq.read_table("out.parquet")["predicted"].combine_chunks() == labels
    assert [
        row["predicted"] for row in mlkit("apply model --format json", stdin="x / 0 / 10").json
    ] == labels.to_pylist()


def test_partitioned_parquet_directory_is_read():
    for name, columns in {"zip=02100/part-10": {"x": [3]}, "zip=02100/part-2": {"x": [1], "more": ["a"]}}.items():
        Path("parts", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), Path("parts", name))
    Path("parts/_SUCCESS").touch()
    assert mlkit("scale parts").rows == [
        {"x": "-1", "more": "a", "zip": "02100"},
        {"x": "1", "more": "", "zip": "02100"},
    ]
    Path("parts/notes.txt").write_text("a,b\n")
    assert "notes.txt in it is not a Parquet file" in mlkit("scale parts", status=1).err


@pytest.mark.parametrize(
    "make_array",
    [
        lambda: pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["a" * 1000]),
        lambda: pa.ListArray.from_arrays(
            [0, 3000], pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["a" * 1000])
        ),
        lambda: pa.array(np.zeros(300_000)),
    ],
)
def test_decompression_bomb_is_rejected_before_reading(monkeypatch, make_array):
    pq.write_table(pa.table({"v": make_array()}), "in.parquet", store_schema=False)
    monkeypatch.setattr(limits, "ALLOWED_EXPANSION_BYTES", 1 << 20)
    monkeypatch.setattr("mlkit.io.parquet.reader._get_batch_rows", None)
    assert "expands past the limit" in mlkit("describe in.parquet", status=1).err


def test_single_long_string_passes_expansion_limit(monkeypatch):
    pq.write_table(pa.table({"v": ["a" * 1000] + ["b"] * 3000}), "in.parquet")
    monkeypatch.setattr(limits, "ALLOWED_EXPANSION_BYTES", 1 << 20)
    assert api.describe("in.parquet")["rows"] == 3001


@pytest.mark.parametrize(
    ("data", "format_name"),
    [
        (b"% Iris\n\n@RELATION iris\n@ATTRIBUTE a REAL\n@DATA\n1\n", "an ARFF file"),
        (b"<html><table><tr><td>1", "an HTML page"),
        (b"PARE\x01\0\0", "an encrypted Parquet file"),
        (b"ARROW1\0\0", "Feather"),
    ],
)
def test_unsupported_format_is_named_in_error(file, data, format_name):
    assert format_name in mlkit("describe", file(data, ".xls"), status=1).err


def test_format_detection_prefers_content_to_extension(file):
    pq.write_table(pa.table({"x": [1.0, 3]}), "in.parquet.gzip")
    data = Path("in.parquet.gzip").read_bytes()
    results = mlkit("scale in.parquet.gzip"), mlkit("scale", stdin=data), mlkit("scale", file("x / 1 / 3", ".xls"))
    assert [result["x"] for result in results] == [["-1", "1"]] * 3


def test_json_preserves_cell_types():
    rows = [
        {"x": 1, "id": 10**22 + 1, "any": "1", "at": "2024-01-01T10:00:00+01:00", "more": {"a": 1}},
        {"x": 3, "id": 5, "any": 2.5, "at": "", "more": {"b": [True]}},
    ]
    json_lines = "".join(json.dumps(row) + "\r\n\r\n" for row in rows).encode()
    for data in (json_lines, json.dumps(rows, indent=1).encode(), gzip.compress(json_lines)):
        assert mlkit("scale -c x --format json", stdin=data).json == [rows[0] | {"x": -1}, rows[1] | {"x": 1}]
    assert "line 2" in mlkit("scale", stdin='{"x": 1}\n{"x": }\n', status=1).err


def test_absent_json_key_is_missing_value():
    """JSON has a single number type, so an integer column can be imputed with 1.5."""
    assert mlkit("impute --format json", stdin='{"x": 1, "n": 1}\n{"x": 2}\n{"x": 3, "n": 2}\n').json[1]["n"] == 1.5


def test_output_extension_selects_format():
    rows = "x,z / 1,1 / 2, / 3,3"
    mlkit("describe -o report.json", stdin=rows)
    mlkit("describe -o report.csv", stdin=rows)
    mlkit("impute -o rows.jsonl.gz --log log.parquet", stdin=rows)
    mlkit("impute -o text.json --format csv", stdin=rows)
    assert json.loads(Path("report.json").read_text())["rows"] == 3
    assert list(pd.read_csv("report.csv")["column"]) == list(pd.read_csv("text.json")) == ["x", "z"]
    assert pd.read_json("rows.jsonl.gz", lines=True).z.tolist() == [1, 2, 3]
    assert pq.read_table("log.parquet").to_pylist() == [
        {"row": 2, "column": "z", "value": None, "new_value": "2", "donors": "1 3"}
    ]
    assert "no .ods workbooks" in mlkit("impute --log log.ods", stdin=rows, status=2).err


def test_pandas_reads_output_with_integer_column_names():
    pd.DataFrame(np.eye(3)).to_parquet("in.parquet")
    mlkit("cluster --clusters 2 in.parquet -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == ["0", "1", "2", "cluster", "cluster_distance"]
