"""CSV variants parse to the same values as the clean file, or fail with an error that names the cause."""

import gzip
import os
import re
import unicodedata

import pytest
from harness import mlkit, read_dataset

from mlkit import limits
from mlkit.errors import DataError
from mlkit.io.source import read_chunks
from mlkit.io.tables import read_table
from mlkit.options.shared import ReadOptions

CLEAN_CSV = "len,mass,café\n1.5,1200,thé\n-1.7,1350,thé\n2.9,2900,eau\n4.1,3100,eau\n4.4,5200,eau\n"
EXPECTED_POINTS = [[1.5, 1200, 1], [-1.7, 1350, 1], [2.9, 2900, 0], [4.1, 3100, 0], [4.4, 5200, 0]]
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
CLEAN_LINES = CLEAN_CSV.splitlines()
CSV_VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.rstrip(),
    "DOS end of file": CLEAN_CSV + "\x1a",
    "spaces at the end": CLEAN_CSV + " \t\n ",
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "decimal commas": EUROPEAN_CSV,
    "decimal commas, tabs": EUROPEAN_CSV.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d)", r'"\1,\2"', CLEAN_CSV),
    "thousands commas": re.sub(r",(\d)(\d{3})", r',"\1,\2"', CLEAN_CSV),
    "thousands dots": re.sub(r";(\d)(\d{3})", r";\1.\2", EUROPEAN_CSV),
    "thousands spaces": re.sub(r";(\d)(\d{3})", ";\\1\u202f\\2", EUROPEAN_CSV),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV),
    "spaces before quotes": re.sub(r",([^,\n]+)", r', "\1"', CLEAN_CSV),
    "spaces": CLEAN_CSV.replace(",", " ,\xa0").replace("\n", " \n"),
    "NFD normalisation": CLEAN_CSV.replace("thé", unicodedata.normalize("NFD", "thé"), 1),
    "minus sign": CLEAN_CSV.replace("-", "\u2212"),
    "parenthesised negative": CLEAN_CSV.replace("-1.7", "(1.7)"),
    "blank lines": "\n" + CLEAN_CSV.replace("eau\n", "eau\n\n", 1).replace("thé\n", "thé\n  \n", 1) + ",,\n,\n\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",,\n"),
    "trailing separator in rows": CLEAN_LINES[0] + "\n" + "".join(f"{row},\n" for row in CLEAN_LINES[1:]),
    "trailing separator in the header": CLEAN_CSV.replace("\n", ",\n", 1),
    "some trailing separators": CLEAN_CSV.replace("eau\n", "eau,\n"),
    "title": "Drinks, spring\n\n" + CLEAN_CSV,
    "title as wide as the table": "Drinks, spring, north\n\n" + CLEAN_CSV,
    "padded title": "Drinks;;\n;;\n" + EUROPEAN_CSV,
    "metadata": "Site:,North\nYear:,2024\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + EUROPEAN_CSV,
    "pandas index": "".join(f"{number - 1 if number else ''},{row}\n" for number, row in enumerate(CLEAN_LINES)),
    "R row names": CLEAN_LINES[0]
    + "\n"
    + "".join(f'"{number}",{row}\n' for number, row in enumerate(CLEAN_LINES[1:], 1)),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_to_same_values(file, variant):
    dataset = read_dataset(file(CSV_VARIANTS[variant]))
    assert [feature.name for feature in dataset.features] == ["len", "mass", "café"]
    assert (dataset.points.tolist(), dataset.features[2].levels) == (EXPECTED_POINTS, ("eau", "thé"))


@pytest.mark.parametrize(
    ("data", "read_options"),
    [
        (CLEAN_CSV.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN_CSV.replace(",", ":"), {"delimiter": ":"}),
        ("a,b,c\n1,2,3\n" + CLEAN_CSV, {"skip_rows": 2}),
        (CLEAN_CSV.split("\n", 1)[1], {"no_header": True}),
        (CLEAN_CSV.replace("\n", "\nm,kg,\n", 1), {"units_row": True}),
        (CLEAN_CSV + "11.2,13750,Total\n", {"skip_footer": 1}),
    ],
)
def test_read_options_parse_nonstandard_files(file, data, read_options):
    assert read_dataset(file(data), **read_options).points.tolist() == EXPECTED_POINTS


@pytest.mark.parametrize(
    ("text", "expected_fragments"),
    [
        (CLEAN_CSV.encode("cp1252"), ["line 1", "--encoding cp1252"]),
        (CLEAN_CSV.encode("utf-16"), ["--encoding utf-16"]),
        (b"a,b\n1,2\n3,\x004\n", ["line 3", "NUL"]),
        (b"PK\x03\x04rest", ["workbook"]),
        (bytes(range(256)), ["binary"]),
        (gzip.compress(CLEAN_CSV.encode())[:-9], ["cut-off gzip"]),
        (" \n\n", ["empty"]),
        ("a,b\n", ["no rows"]),
        ("a,b\n,\n", ["no rows"]),
        ("a,b, a\n1,2,3\n", ["line 1", "'a' is repeated"]),
        ("5.1,3.5,x\n4.9,3,y\n", ["--no-header"]),
        ('a,b\n1,"x\ny"\n\n2,3,4\n', ["line 5", "3 cells"]),
        ("a,b,c\n1,2,3\n4,5\n", ["line 3", "2 cells"]),
        ("a,b\nx,y,z\nu,v,w\n", ["line 2", "3 cells"]),
        ('a,b\n1,x\n2,"y\n3,z\n', ["line 3", "never closed"]),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', ["line 2", "line 4", "quote"]),
        ('a,b\n1,"Big" Joe\n', ["line 2", "stray quote"]),
        ('a,b\n1.5,"x\ny"\n\n2.5,u\nlots,v\n3.5,w\n4.5,w\n', ["line 6", "column a", "--na 'lots'", "--categorical"]),
        ("a\n1\n-inf\n", ["line 3", "finite"]),
        ("a\n1\n1e308\n", ["line 3", "1e+100"]),
        ("a;b\n1.234;x\n2.500;y\n", ["line 2", "--decimal"]),
        ("a\tb\n1,234\tx\n2,500\ty\n", ["line 2", "--decimal"]),
        ("a;b\n1,5;2,5\n2,5;3.5\n3,5;4\n", ["column b", "decimal mark"]),
        ("a\n03/04/2022\n05/06/2022\n", ["line 2", "--date-format %d/%m/%Y"]),
        ("a\n2024-01-05\n2024-02-30\n", ["line 3", "not a date"]),
        ("a\n2024-01-05\n2024-01-06\n25/01/2024\n", ["line 4", "not a date"]),
        ("a\n1.5 kg\n2.5 kg\n900 g\n", ["line 4", "unit", "convert"]),
        ("a,b\nkg,x\n1.5,y\n2.5,z\n", ["line 2", "--units-row"]),
        (CLEAN_CSV + "11.2,13750,Total\n", ["line 7", "--skip-footer 1"]),
        ("a,b\n1,10\n2,20\n3,30\n4,50\n5,10\n15,120\n", ["line 7", "totals"]),
        (CLEAN_CSV + CLEAN_CSV, ["line 7", "repeats the header"]),
    ],
)
def test_invalid_input_reports_cause_and_preserves_output(file, text, expected_fragments):
    output_path = file("earlier work")
    message = mlkit("scale -q -o", output_path, stdin=text, status=1).err
    assert all(fragment in message for fragment in expected_fragments), message
    assert (output_path.read_text(), message.count("\n") <= 2) == ("earlier work", True)


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\n0,NA,x\n1,2,y\n",
        "a,b\n\nNA,x\n1,y\n",
        "a,b\nx,y\n\nz,w\n",
        "a,10,20,30\nx,1,2,9\ny,3,1,9\n",
        "t\nx|y|z\nu|v|w\n",
    ],
)
def test_header_is_not_mistaken_for_title_or_data(file, text):
    assert read_table(file(text), ReadOptions()).header == text.split("\n")[0].split(",")


def test_invalid_value_in_excluded_column_is_ignored():
    assert mlkit("scale -C b", stdin="a,b / 1,inf / 3,2")["b"] == ["inf", "2"]


def test_quoted_cell_spanning_rows_warns():
    assert "line 2: a quoted cell holds" in mlkit("scale -q", stdin='a,b,c\n1,2,"\n3,4,"\n5,6,x\n').err


def test_late_decimal_comma_applies_to_whole_file(file):
    assert read_dataset(file("a;b\n" + "1.000;x\n" * 6000 + "2,5;y\n")).points[[0, -1], 0].tolist() == [1000, 2.5]


def test_environment_options_apply_across_piped_commands(monkeypatch):
    settings = {"TARGET": "café", "ENCODING": "cp1252", "SKIP_ROWS": "1", "DELIMITER": ";", "DECIMAL": ","}
    for name, value in settings.items():
        monkeypatch.setenv(f"MLKIT_{name}", value)
    predictions = mlkit("classify -k 1", stdin=("Drinks\n" + EUROPEAN_CSV).encode("cp1252")).out
    assert mlkit("evaluate --format json", stdin=predictions).json["n"] == 5
    assert mlkit("scale --method maxabs", stdin="a,b / 1.5,2 / 3,4").out == "a,b\n0.5,0.5\n1,1\n"


def test_all_missing_row_is_kept_only_if_unambiguous(file):
    """An all-missing row is kept only in an unlabelled table whose other rows also have missing values."""
    train = file("a,b,y / 1,1,1 / 9,9,3")
    assert mlkit("regress -t y -k 1 --train", train, stdin="a,b / 1, / , / 9,9 / ,")["predicted"] == ["1", "2", "3"]
    assert len(mlkit("regress -t y -k 1 --train", train, stdin="a,b / 1,1 / , / 9,9").rows) == 2
    assert len(mlkit("regress -t y -k 1 --train", train, stdin="a,b,y / 1,,1 / ,, / 9,9,3").rows) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "make_input", "expected_message"),
    [
        ("scale", lambda: "c," * limits.MAX_COLUMNS + "c\n1\n", "the limit is 50,000"),
        ("scale", lambda: "a,b\n1,2\n3," + "x" * (limits.MAX_CELL_BYTES + 1) + "\n", "line 3"),
        ("scale", lambda: "x" * (limits.MAX_CELL_BYTES + 1), "8 MiB"),
        ("scale", lambda: "a\n" + "x" * (limits.MAX_LINE_BYTES + 1), "line 2 is over the limit of 32 MiB"),
        ("classify -t y", lambda: "x,y\n" + "".join(f"1,c{n}\n" for n in range(limits.MAX_CLASSES + 1)), "2,000"),
        ("neighbors --tags t", lambda: "t\n" + "".join(f"t{n}\n" for n in range(limits.MAX_SET_MEMBERS + 1)), "10,000"),
        ("scale", lambda: gzip.compress(b"0\n" * (1 << 22)) * 40, "256 MiB"),
    ],
)
def test_input_over_size_limit_is_rejected(command, make_input, expected_message):
    assert expected_message in mlkit(command, stdin=make_input(), status=1).err


@pytest.mark.slow
def test_long_rows_and_quoted_newlines_span_blocks():
    long_cell, multiline_csv = "x" * 5_000_000, "a,b\r\n" + '1,"p\r\nq"\r\n' * 400_000
    assert mlkit("scale", stdin="a,b\n" + "1,y\n" * 100 + f"1,{long_cell}\n").out.endswith(f"0,{long_cell}\n")
    assert mlkit("scale", stdin=multiline_csv).out.count('0,"p\r\nq"\n') == 400_000


def test_environment_na_marker_may_contain_spaces(monkeypatch):
    monkeypatch.setenv("MLKIT_NA", "not known\nnone")
    assert mlkit("impute --method mode", stdin="c / not known / known / none / a / a")["c"] == ["a", "known", *"aaa"]


@pytest.mark.parametrize("option", ["--skip-rows", "--skip-footer", "--folds", "--metric kmedian --rank"])
def test_huge_integer_option_reports_error(option):
    assert "error" in mlkit(f"classify -t café {option} {10**30}", stdin=CLEAN_CSV, status=None).err


def test_file_truncated_during_read_raises(file):
    path = file("x\n" + "1\n" * 500_000)
    chunks = read_chunks(path)
    next(chunks)
    os.truncate(path, 100)
    with pytest.raises(DataError, match="shrank"):
        list(chunks)
