"""Seeded property tests of the reader, the writer and the parsers."""

import csv
import io
import random
from datetime import datetime, timedelta

import fuzzing
import numpy as np
import pytest
from harness import mlkit

from mlkit.data.dates import find_date_candidates, format_dates, infer_output_format
from mlkit.data.numbers import parse_numbers
from mlkit.data.select import NameResolver
from mlkit.data.text import to_string_array
from mlkit.errors import UsageError

CELL_FRAGMENTS = ['"', ",", ";", "\t", "|", "\n", "\r", "\r\n", " ", "é", "字", "a", "0", "1.50", "NA", "=", "\\", "'"]
ROW_COMMANDS = ["classify -t y", "regress -t y", "impute", "scale", "outliers", "cluster", "reduce --components 1"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(70))
def test_cells_pass_through_every_row_command(monkeypatch, seed):
    monkeypatch.setattr("mlkit.io.csv.quoting.SEGMENT_BYTES", 1 + seed**2)
    rng = random.Random(seed)
    delimiter, text_column_count = rng.choice(",;\t|"), rng.randint(1, 4)
    header = ["x", "y", *(f"t{index}" for index in range(text_column_count))]
    rows = [
        [
            str(index**2),
            str(index % 2),
            *("".join(rng.choices(CELL_FRAGMENTS, k=rng.randint(0, 5))) for _ in range(text_column_count)),
        ]
        for index in range(rng.randint(3, 30))
    ]
    text = fuzzing.format_csv([header, *rows], delimiter, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    output = mlkit(f"{ROW_COMMANDS[seed % len(ROW_COMMANDS)]} -c x", stdin=text.encode()).out
    reader = csv.DictReader(io.StringIO(output, newline=""), delimiter=delimiter)
    assert [[row[name] for name in header[1:]] for row in reader] == [row[1:] for row in rows]
    assert mlkit("impute --method mode -c y", stdin=output.encode()).out == output


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_fuzzed_input_gives_result_or_error(file, seed):
    rng = random.Random(seed)
    for _ in range(30):
        data, train = (table.encode() for table in fuzzing.generate_tables(rng, 2))
        command, options, format_option = fuzzing.generate_command_line(rng)
        data = rng.choice([data, data, fuzzing.corrupt_bytes(rng, data), rng.randbytes(rng.randint(0, 40))])
        uses_training_file = command not in ("tune", "importance", "describe", "evaluate", "roc") and rng.random() < 0.4
        result = mlkit(
            f"{command} {options} {format_option}",
            *(["--train", file(train)] if uses_training_file else []),
            stdin=data,
            status=None,
        )
        assert (result.status in (0, 3)) == bool(result.out)
        assert (result.status in (1, 2)) == (f"mlkit {command}: error: " in result.err)


@pytest.mark.parametrize(
    ("decimal_separator", "thousands_separator"), [(".", ","), (",", "."), (",", " "), (".", "'"), (".", "")]
)
def test_number_formats_round_trip(decimal_separator, thousands_separator):
    rng = random.Random(0)
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 9), rng.randint(0, 4)) for _ in range(2000)]
    texts = [
        f"{value:,.4f}".rstrip("0").rstrip(".").translate({44: thousands_separator, 46: decimal_separator})
        for value in values
    ]
    assert parse_numbers(to_string_array(texts), decimal_separator).values.tolist() == values


def test_malformed_separators_parse_as_nan():
    assert np.isnan(
        [
            parse_numbers(to_string_array(["1,23.456", "1.2.3", "1,2,3"]), decimal_separator).values
            for decimal_separator in ".,"
        ]
    ).all()


def test_parsed_numbers_match_python_float():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0123456789.,-+eE ()'x", k=rng.randint(1, 7))).strip() for _ in range(30_000)]
    for text, value in zip(texts, parse_numbers(to_string_array(texts), ".").values, strict=True):
        try:
            assert value == float(text)
        except ValueError:
            assert np.isnan(value) or set(text) & set(", ()'-")


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]
)
@pytest.mark.parametrize("time_format", ["", " %H:%M", " %H:%M:%S"])
def test_date_formats_round_trip(date_format, time_format):
    rng, epoch = random.Random(0), datetime(1970, 1, 1)
    texts = [
        (epoch + timedelta(seconds=rng.randrange(2 * 10**9))).strftime(date_format + time_format) for _ in range(200)
    ]
    [candidate] = find_date_candidates(to_string_array(texts))
    assert candidate.seconds.tolist() == [
        (datetime.strptime(text, date_format + time_format) - epoch).total_seconds() for text in texts
    ]
    assert format_dates(candidate.seconds, infer_output_format(texts[0], candidate.date_format)).to_pylist() == texts


def test_fuzzed_selector_selects_or_raises_usage_error():
    rng = random.Random(0)
    for _ in range(3000):
        names = list({"".join(rng.choices("aAb:*,[]?é", k=rng.randint(1, 3))) for _ in range(5)})
        assert NameResolver(names, "t").select([names[0]], "columns") == {names[0]: True}
        try:
            selected = NameResolver(names, "t").select(
                ["".join(rng.choices("aAb:*,[]?! \\", k=rng.randint(0, 5)))], "columns"
            )
        except UsageError:
            continue
        assert selected
        assert set(selected) <= set(names)
