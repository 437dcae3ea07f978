"""Report blocks and their layout at a given terminal width."""

import subprocess
import sys

import pytest
from harness import IRIS

from mlkit.cli.render import rich_output
from mlkit.cli.render.terminal import render_blocks
from mlkit.inspection.importance import ImportanceReport
from mlkit.reporting.blocks import (
    Bar,
    Copyable,
    Examples,
    Histogram,
    Paragraph,
    SplitLayout,
    StretchLayout,
    TableBlock,
    Text,
)


@pytest.fixture
def render_at_width(monkeypatch):
    monkeypatch.setattr(rich_output, "is_terminal", lambda path: True)
    monkeypatch.setenv("NO_COLOR", "1")

    def render_lines(width, *blocks):
        monkeypatch.setenv("COLUMNS", str(width))
        return b"".join(render_blocks(blocks, None)).decode().splitlines()

    return render_lines


def split_words(lines):
    """Return the words of each line, without blank lines and rules."""
    return [line.split() for line in lines if line.strip("─ ")]


def test_report_builds_formatted_cells():
    columns = [
        {"column": "age", "importance": 0.5, "error": 0.01},
        {"column": "size", "importance": 0.125, "error": 0.1},
        {"column": "noise", "importance": -0.25, "error": 0.1},
    ]
    columns = [entry | {"members": [entry["column"]], "direction": "rises", "positive": None} for entry in columns]
    report = {"target": "y", "positive": None, "columns": columns, "explained": 0.8, "n": 100}
    [table] = ImportanceReport(report, 3).build_blocks()
    assert table.rows == [
        ["age", "0.500", "0.010", Text("rises with it"), Bar(1, "accent")],
        ["size", "0.125", "0.100", Text("rises with it", "faint"), Bar(0.25, "faint")],
        ["noise", "-0.250", "0.100", Text("rises with it", "faint"), Bar(0, "faint")],
    ]


def test_markup_is_escaped_in_every_block(render_at_width):
    markup = "[red]:smile:\x1b[2J"
    table = TableBlock(
        [markup] * 3, [[markup, Text(markup, "bad"), Examples([markup], 1)]], title=markup, notes=[markup]
    )
    output = "\n".join(render_at_width(160, table, Paragraph([markup, Copyable(markup, markup)])))
    assert output.count(r"[red]:smile:\x1b[2J") == 11
    assert "\x1b" not in output


def test_stretch_layout_shrinks_to_terminal_width(render_at_width):
    """The optional column is dropped and the examples are truncated."""
    row = [Examples(["north", "south", "east"], 3), Histogram([1, 7])]
    table = TableBlock(["levels", "bins"], [row], fit=StretchLayout(min_width=12, reserved_width=20, optional_width=4))
    assert split_words(render_at_width(40, table)) == [["levels", "bins"], ["north,", "south,", "east", "▂█"]]
    assert split_words(render_at_width(30, table)) == [["levels"], ["north,", "south…"]]


def test_split_layout_repeats_first_column_only(render_at_width):
    """The title is not repeated."""
    table = TableBlock(
        ["k", "a", "b"],
        [["1", "0.12345678", "0.87654321"]],
        title="score",
        fit=SplitLayout(reserved_width=2, padding=2),
    )
    assert split_words(render_at_width(20, table)) == [
        ["score"],
        ["k", "a"],
        ["1", "0.12345678"],
        ["k", "b"],
        ["1", "0.87654321"],
    ]


def test_matrix_numbers_columns_when_names_overflow(render_at_width):
    table = TableBlock(
        ["", "versicolor", "virginica"], [["versicolor", "9", "3"], ["virginica", "4", "8"]], fit="matrix"
    )
    assert split_words(render_at_width(80, table))[0] == ["versicolor", "virginica"]
    assert split_words(render_at_width(30, table)) == [
        ["1", "2"],
        ["versicolor", "1", "9", "3"],
        ["virginica", "2", "4", "8"],
    ]


def test_copyable_text_is_not_wrapped(render_at_width):
    assert render_at_width(10, Paragraph([Copyable("use: ", "-k 5 --metric cosine")])) == ["use: -k 5 --metric cosine"]


@pytest.mark.slow
@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_machine_readable_report_skips_rich_import(output_format):
    code = "import sys; from mlkit.cli.app import run; print(run(sys.argv[1:]), 'rich' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code, "describe", IRIS, "--format", output_format], capture_output=True
    )
    assert result.stdout.splitlines()[-1] == b"0 False"
