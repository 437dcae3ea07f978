"""Seeded property tests: every Arrow and pandas type is preserved by every command and pair of formats."""

import datetime as dt
import json
import random
import uuid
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
from mlkit.options.base import format_shell_options

pytestmark = pytest.mark.slow

ROW_COUNT = 24
TIMESTAMP = dt.datetime(2024, 3, 30, 23, 59, 59, 900_000)
DATES = [dt.date(2024, 1, 1), dt.date(1890, 5, 6), dt.date(2024, 2, 29)]
TIMES = [dt.time(0), dt.time(23, 59, 59, 999_000), dt.time(12, 30)]
ARROW_VALUES = {
    pa.null(): [None],
    pa.bool_(): [True, False],
    **{
        arrow_type: [0, 1, 127]
        for arrow_type in (pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32())
    },
    pa.int64(): [2**53 + 1, 2**53 + 2, -(2**62)],
    pa.uint64(): [2**63 + 1, 0, 5],
    pa.float16(): list(np.float16([0.5, 1.25, -3.5])),
    pa.float32(): [0.5, 1.25, -3.5],
    pa.float64(): [0.1 + 0.2, 1e-300, -1 / 3],
    pa.decimal128(12, 2): [Decimal("1.10"), Decimal("-2.25"), Decimal("0.00")],
    pa.decimal256(45, 20): [Decimal("1234567890123456789.12345678901234567891"), Decimal(0), Decimal(7)],
    **{arrow_type: ["007", "12", 'a "b",\nc', "é"] for arrow_type in (pa.string(), pa.large_string())},
    **{arrow_type: [b"\xff\x00", b"ab"] for arrow_type in (pa.binary(), pa.large_binary(), pa.binary(2))},
    pa.date32(): [*DATES, dt.date.max],
    pa.time32("ms"): TIMES,
    pa.time64("us"): TIMES,
    pa.time64("ns"): TIMES,
    pa.timestamp("ms"): [TIMESTAMP, dt.datetime(9999, 12, 31)],
    pa.timestamp("ns"): [TIMESTAMP, dt.datetime(1700, 1, 1)],
    pa.timestamp("us", "Europe/Paris"): [TIMESTAMP, dt.datetime(2024, 7, 1), dt.datetime(1850, 1, 1)],
    pa.duration("s"): [dt.timedelta(hours=30), dt.timedelta(seconds=-61), dt.timedelta(0)],
    pa.duration("ns"): [dt.timedelta(days=400, microseconds=7), dt.timedelta(seconds=1)],
    pa.dictionary(pa.int8(), pa.string(), ordered=True): ["low", "high", "1"],
    pa.list_(pa.float64()): [[0.1, 1 / 3], [2.0, -1e-9]],
    pa.list_(pa.float32(), 2): [[0.5, 1.25], [2.0, -1.0]],
    pa.large_list(pa.int64()): [[2**53 + 1], [], [1, None, 3]],
    pa.list_(pa.string()): [["a, b", 'c|"d"'], [], ["é"]],
    pa.list_(pa.list_(pa.bool_())): [[[True], []], [None]],
    pa.struct([("id", pa.int64()), ("name", pa.string())]): [
        {"id": 2**53 + 1, "name": None},
        {"id": None, "name": "\\"},
    ],
    pa.map_(pa.string(), pa.int64()): [[("a", 1), ("b", None)], []],
    pa.uuid(): [uuid.UUID(int=7).bytes, uuid.UUID(int=2**127).bytes],
    pa.string_view(): ["007", "a long text that is not inlined"],
}

PANDAS_FACTORIES = {
    "cut": lambda sample_values: pd.cut(pd.Series(sample_values([1.0, 5.0, 9.0])).astype(float), 3),
    "interval": lambda sample_values: pd.Series(
        pd.array(sample_values([pd.Interval(0.0, 1.5), pd.Interval(1.0, 2.0)]), "interval")
    ),
    "month": lambda sample_values: pd.Series(sample_values(["2024-01", "2024-05", "2023-12"]), dtype="period[M]"),
    "week": lambda sample_values: pd.Series(sample_values(["2024-01-01", "2024-05-06"]), dtype="period[W]"),
    "sparse": lambda sample_values: pd.Series(sample_values([0.0, 0.0, 2.5]), dtype=float).astype(
        pd.SparseDtype(float, 0.0)
    ),
    "sparse truths": lambda sample_values: (
        pd.Series(sample_values([True, False])).astype(bool).astype(pd.SparseDtype(bool))
    ),
    "int64": lambda sample_values: pd.Series([value or 3 for value in sample_values([2**53 + 1, 5])]),
    "UInt8": lambda sample_values: pd.Series(sample_values([1, 200, 7]), dtype="UInt8"),
    "Float32": lambda sample_values: pd.Series(sample_values([0.5, 1.25, 7]), dtype="Float32"),
    "boolean": lambda sample_values: pd.Series(sample_values([True, False]), dtype="boolean"),
    "complex": lambda sample_values: pd.Series([value or 1j for value in sample_values([1 + 2j, 3j])]),
    "numbers as categories": lambda sample_values: pd.Series(
        pd.Categorical(sample_values([1, 2]), [3, 2, 1], ordered=True)
    ),
    "dates as categories": lambda sample_values: pd.Series(pd.to_datetime(sample_values(DATES))).astype("category"),
    "python strings": lambda sample_values: pd.Series(sample_values(["007", "b"]), dtype="string[python]"),
    "seconds": lambda sample_values: pd.Series(pd.to_datetime(sample_values(DATES))).dt.as_unit("s"),
    "zoned": lambda sample_values: pd.Series(pd.to_datetime(sample_values(DATES[::2]))).dt.tz_localize("Asia/Kolkata"),
    "timedelta": lambda sample_values: pd.Series(pd.to_timedelta(sample_values(["30h", "5min", "1ms"]))),
    **{
        f"objects: {name}": lambda sample_values, values=values: pd.Series(sample_values(values), dtype=object)
        for name, values in {
            "dates": DATES,
            "dates and moments": [DATES[0], TIMESTAMP],
            "times": TIMES,
            "decimals": [Decimal("1.10"), Decimal("2.25")],
            "huge": [10**30, 10**30 + 1],
            "mixed": [1, "a", 2.5, True, DATES[0]],
            "arrays": [np.array([0.5, 1.0]), np.array([2.0, 3.0])],
            "dictionaries": [{"a": 1}, {"b": [2]}, {}],
            "sets": [{"a"}, {"b", "c"}],
            "bytes": [b"\xff", b"a"],
            "uuids": [uuid.UUID(int=7), uuid.UUID(int=8)],
            "paths": [Path("a"), Path("b")],
        }.items()
    },
}
ROW_COMMANDS = {
    "classify": {"target": "y"},
    "regress": {"target": "x", "explain": True},
    "scale": {},
    "outliers": {"top": 2},
    "cluster": {"clusters": 2},
    "reduce": {"components": 1},
}
REPORT_COMMANDS = {"describe": {}, "tune": {"target": "y", "k": 1}, "neighbors": {"show": "other"}}


def make_sampler(seed):
    """Return a seeded sampler of `ROW_COUNT` cells: each value at least twice, and two missing values."""
    rng = random.Random(seed)

    def sample_values(values):
        cells = [*values * 2, None, None]
        cells += rng.choices(values, k=ROW_COUNT - len(cells))
        rng.shuffle(cells)
        return cells

    return sample_values


def make_base_columns():
    return {"x": np.random.default_rng(0).normal(size=ROW_COUNT), "y": ["a", "b"] * (ROW_COUNT // 2)}


def make_arrow_column(arrow_type):
    cells = make_sampler(str(arrow_type))(ARROW_VALUES[arrow_type])
    if pa.types.is_fixed_size_list(arrow_type):  # older versions of Arrow cannot store a null fixed-size list
        cells = [cell or ARROW_VALUES[arrow_type][0] for cell in cells]
    return pa.array(cells, arrow_type)


def write_parquet_column(arrow_type):
    pq.write_table(pa.table(make_base_columns() | {"other": make_arrow_column(arrow_type)}), "in.parquet")
    return pq.read_table("in.parquet")["other"]


def parse_cell(text, reference):
    """Parse `text` as the type of `reference`, using only the standard library."""
    if isinstance(reference, dt.timedelta):
        hours, minutes, seconds = map(float, text.lstrip("-").split(":"))
        return dt.timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if text[0] == "-" else 1)
    if isinstance(reference, dt.date | dt.time):
        return (dt.datetime if isinstance(reference, dt.datetime) else type(reference)).fromisoformat(text)
    parsers = {bool: {"True": True, "False": False}.get, bytes: bytes.fromhex, list: json.loads, dict: json.loads}
    return parsers.get(type(reference), type(reference))(text)


def to_python_values(column):
    return [
        dict(value) if pa.types.is_map(column.type) and value is not None else value for value in column.to_pylist()
    ]


def assert_cells_parse_to(texts, values):
    assert [text in ("", None) for text in texts] == [value is None for value in values]
    for text, value in zip(texts, values, strict=True):
        if value is not None:
            assert (parse_cell(text, value) if isinstance(text, str) else text) == value


parametrize_arrow_types = pytest.mark.parametrize("arrow_type", ARROW_VALUES, ids=str)


@parametrize_arrow_types
def test_parquet_column_is_preserved_in_every_format(arrow_type):
    column = write_parquet_column(arrow_type)
    values = to_python_values(column)
    command, options = random.Random(str(arrow_type)).choice(list(ROW_COMMANDS.items()))
    command_line = f"{command} {format_shell_options(options)} in.parquet -C other"
    mlkit(f"{command_line} -o out.parquet")
    assert pq.read_table("out.parquet")["other"].equals(column)
    assert_cells_parse_to(mlkit(command_line)["other"], values)
    records = json.loads(
        mlkit(f"{command_line} --format json").out, parse_float=Decimal if "decimal" in str(arrow_type) else float
    )
    assert_cells_parse_to([row["other"] for row in records], values)
    frame = getattr(api, command)("in.parquet", exclude="other", **options)
    assert pa.array(frame.other).to_pylist() == column.to_pylist()


@parametrize_arrow_types
def test_csv_and_json_round_trips_are_lossless(arrow_type):
    write_parquet_column(arrow_type)
    direct_cells = mlkit("scale -c x in.parquet")["other"]
    for intermediate_path in ("middle.csv", "middle.json", "middle.jsonl"):
        if "decimal" in str(arrow_type) and "json" in intermediate_path:
            continue  # JSON's numbers are read as floats
        mlkit("scale -c x in.parquet -o", intermediate_path)
        mlkit("scale -c x -o back.parquet", intermediate_path)
        assert_cells_parse_to(
            mlkit("scale -c x", intermediate_path)["other"], to_python_values(write_parquet_column(arrow_type))
        )
        round_tripped = mlkit("scale -c x back.parquet")["other"]
        assert_cells_parse_to(round_tripped, to_python_values(write_parquet_column(arrow_type)))
        assert len(set(round_tripped)) == len(set(direct_cells))


def parametrize_series():
    cases = {name: lambda name=name: PANDAS_FACTORIES[name](make_sampler(name)) for name in PANDAS_FACTORIES}
    cases |= {
        f"{arrow_type}[pyarrow]": lambda arrow_type=arrow_type: pd.Series(
            pd.arrays.ArrowExtensionArray(make_arrow_column(arrow_type))
        )
        for arrow_type in ARROW_VALUES
        if "view" not in str(arrow_type)
    }
    return pytest.mark.parametrize("make_series", cases.values(), ids=cases)


def assert_same_cells(actual, expected):
    assert actual.dtype == expected.dtype
    assert list(map(repr, actual)) == list(map(repr, expected))


@parametrize_series()
def test_every_command_accepts_and_preserves_dtype(make_series):
    frame = pd.DataFrame(make_base_columns() | {"other": make_series()})
    for command, options in ROW_COMMANDS.items():
        result = getattr(api, command)(frame, **options)
        if command not in ("scale", "reduce"):
            assert_same_cells(result.other, frame.other)
    for command, options in REPORT_COMMANDS.items():
        assert len(getattr(api, command)(frame, **options))
    assert api.drift(frame, train=frame)["drifted"] == 0
    assert_same_cells(pd.concat(api.split(frame, out_dir="parts").values()).sort_index().other, frame.other)


@parametrize_series()
def test_impute_and_blank_preserve_other_cells(make_series):
    """Imputation also preserves the dtype."""
    frame = pd.DataFrame(make_base_columns() | {"other": make_series()})
    is_observed = frame.other.notna().to_numpy()
    imputed = api.impute(frame, columns=["x", "other"], k=1, ties="first").other
    assert_same_cells(imputed[is_observed], frame.other[is_observed])
    assert imputed.notna().all() or not is_observed.any()
    blanked = api.outliers(frame, columns="other" if is_observed.any() else "x", method="knn", top=1, blank=True).other
    is_kept = blanked.notna().to_numpy()
    assert list(map(str, blanked[is_kept])) == list(map(str, frame.other[is_kept]))


@parametrize_arrow_types
def test_single_donor_imputation_copies_value(arrow_type):
    column = write_parquet_column(arrow_type)
    mlkit("impute -c x,other -k 1 --ties first in.parquet -o out.parquet --log log.json")
    imputed = pq.read_table("out.parquet")["other"]
    expected = column.to_pylist()
    for entry in json.loads(Path("log.json").read_text(encoding="utf-8")):
        expected[entry["row"] - 1] = expected[int(entry["donors"]) - 1]
    assert imputed.type == column.type
    if arrow_type in (pa.int64(), pa.uint64(), pa.decimal256(45, 20)):  # the mean is a float64, with 16 digits
        assert list(map(float, imputed.to_pylist())) == pytest.approx(list(map(float, expected)), rel=1e-15)
    else:
        assert imputed.to_pylist() == expected


@parametrize_series()
def test_predictions_keep_label_dtype(make_series):
    frame = pd.DataFrame({"other": make_series()}).dropna().reset_index(drop=True)
    if len(frame):
        frame["x"] = pd.factorize(np.array(list(map(repr, frame.other))))[0] + 0.5
        result = api.classify(frame, target="other", categorical="other", k=1, no_group=True)
        assert_same_cells(result.predicted, frame.other)


WORKBOOK_VALUES = {
    "whole numbers": [1, -5, 10**14],
    "fractions": [0.1, 2.5, 3.0],
    "text": ["007", "12", "a\nb"],
    "truths": [True, False],
    "moments": [dt.datetime(2024, 1, 1), dt.datetime(2024, 5, 6, 7, 8, 9, 500_000)],
    "times": TIMES,
    "durations": [dt.timedelta(hours=30), dt.timedelta(minutes=5)],
}


@pytest.mark.parametrize("name", WORKBOOK_VALUES)
def test_workbook_column_is_preserved_in_every_format(name):
    values = make_sampler(name)(WORKBOOK_VALUES[name])
    workbook = openpyxl.Workbook()
    for row in [("x", "y", "other"), *zip(*make_base_columns().values(), values, strict=True)]:
        workbook.active.append(row)
    workbook.save("in.xlsx")
    mlkit("classify -t y in.xlsx -o out.parquet")
    assert pq.read_table("out.parquet")["other"].equals(pa.chunked_array([values]))
    assert_cells_parse_to(mlkit("classify -t y in.xlsx")["other"], values)
    assert_cells_parse_to([row["other"] for row in mlkit("classify -t y in.xlsx --format json").json], values)
    assert [None if pd.isna(value) else value for value in api.classify("in.xlsx", target="y").other] == values
