"""HTML and Markdown pages, parsed with the standard library's HTML parser and markdown-it."""

import json
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import IRIS, mlkit
from markdown_it import MarkdownIt

import mlkit as api
from mlkit.io.csv import chunks
from mlkit.reporting import logs
from mlkit.reporting.base import Page
from mlkit.reporting.blocks import BarChart, Copyable, LineChart, Paragraph, ScatterChart, TableBlock, Text
from mlkit.reporting.chart_layout import compute_bar_layout, compute_plot_layout
from mlkit.reporting.command_line import format_python_call, format_shell_command

PAGE_FORMATS = ("html", "markdown")
MARKUP = [
    *("<script>alert(1)</script>", '"><img src=x>', "&amp;", "a|b", r"a\|b", "`a`", "``", "*a*", "_a_", "a__b__", "\\"),
    *("[a](b)", "![a](b)", "<b@c.org>", "http://a.org/_b_|c", "~~a~~", "# a", "- a", "+ a", "1. a", "> a", "---"),
    *("{{ 1 + 1 }}", "$a$", "@a`b", "    a"),
]


class ParsedPage(HTMLParser):
    """The tags, text nodes and table cells of a page."""

    def __init__(self, page, page_format="html"):
        super().__init__()
        self.tags, self.texts, self.rows, self.open_tag = [], [], [], None
        self.feed(page if page_format == "html" else MarkdownIt().enable(["table", "strikethrough"]).render(page))
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href"} & dict(attributes).keys() and tag != "script"
        self.tags.append(tag)
        if tag in ("td", "style"):
            self.open_tag = tag
        if tag == "tr":
            self.rows.append([])
        if tag == "td":
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.open_tag = None if tag == self.open_tag else self.open_tag

    def handle_data(self, data):
        if self.open_tag == "td":
            self.rows[-1][-1] += data
        if self.open_tag != "style":
            self.texts.append(data)


def read_page(name):
    return ParsedPage(Path(name).read_text("utf-8"), "markdown" if name.endswith(".md") else "html")


def render_page_with_text(text, page_format):
    line = np.array([0.0, 1]), np.array([0.0, 1])
    charts = [
        BarChart([(text, 1)], text, (text, 2)),
        LineChart({text: line, "other": line}, (0, 1), (0, 1), (text, text)),
        ScatterChart({text: line, "other": line}, (text, text)),
    ]
    table = TableBlock((text, text), [(text, Text(text, "good"))], title=text, notes=[text])
    page = Page(text, [text, text], charts, [table, Paragraph([text, Copyable(text, text)])], text)
    return ParsedPage(page.to_bytes(page_format).decode(), page_format)


@pytest.mark.parametrize("page_format", PAGE_FORMATS)
def test_markup_is_escaped_in_every_element(page_format):
    plain = render_page_with_text("PLAIN", page_format)
    for text in MARKUP:
        page = render_page_with_text(text, page_format)
        assert [tag for tag in page.tags if tag != "code"] == [tag for tag in plain.tags if tag != "code"], text
        assert page.text.split() == plain.text.replace("PLAIN", text).split()
    assert render_page_with_text("a\n\nb\u202e", page_format).rows[-1] == [r"a\n\nb\u202e"] * 2


def test_markdown_escapes_autolinks():
    page = Page("", ["", "ask @ann, b@c.org or www.d.org about #12 :tada: at 10:30:00"], [], [], "")
    assert "`@ann`, `b@c.org` or `www.d.org` about `#12` `:tada:` at 10:30:00" in page.to_bytes("markdown").decode()


def test_bars_start_at_zero():
    layout = compute_bar_layout(BarChart([("a", 3), ("b", -1), ("c", np.nan)], "", ("all", 1)))
    assert [bar[1:] for bar in layout.bars] == [("3", 25, 75), ("-1", 0, 25), ("-", 25, 0)]
    assert layout.reference == (50, "all: 1")


@pytest.mark.parametrize("values", [[], [5], [np.nan, np.inf], [0, 1e-12], [-3e14, 2e15], [1e9, 1e9 + 1]])
def test_points_and_ticks_are_within_bounds(values):
    plot = compute_plot_layout(ScatterChart({"a": (np.array(values, float),) * 2}, ("x", "y")))
    positions = [*np.ravel(plot.marks[0].points), *(tick.position for tick in plot.x_ticks)]
    assert all(0 <= position <= 100 for position in positions)
    assert len({tick.label for tick in plot.y_ticks}) == len(plot.y_ticks) > 1


def test_point_position_matches_ticks():
    plot = compute_plot_layout(ScatterChart({"a": (np.array([0.0, 4, 10]), np.array([0.0, 2000, 9000]))}, ("x", "y")))
    x, y = ({tick.label: tick.position for tick in ticks} for ticks in (plot.x_ticks, plot.y_ticks))
    assert plot.marks[0].points[1] == pytest.approx([x["4"], 100 - y["2k"]])


@pytest.mark.parametrize(("page_format", "name"), [("html", "a.html"), ("markdown", "a.md")])
def test_extension_and_format_give_same_page(page_format, name):
    command_line = "tune -t species -k 1:3"
    mlkit(f"{command_line} -o {name} --threads 1", stdin=IRIS.read_bytes())
    assert mlkit(f"{command_line} --format {page_format}", stdin=IRIS.read_bytes()).out == Path(name).read_text("utf-8")
    best = api.tune(IRIS, target="species", k="1:3")["best"]
    page = read_page(name)
    assert f"uses {best['k']} neighbour" in page.text and page.text.strip().endswith(f"mlkit {command_line}")
    assert page.tags.count("figure") == (page_format == "html")


def test_formatted_command_omits_scheduler():
    for args in (["--scheduler", "secret"], ["--scheduler=secret"]):
        assert format_shell_command(["tune", *args, "-t", "a b"]) == "mlkit tune -t 'a b'"
    assert format_python_call("f", [pd.DataFrame()], {"scheduler": "secret", "k": 3}) == "f(frame, k=3)"


@pytest.fixture
def towns_path(file):
    """A file of 600 rows, of which the 8th and the 591st have a misspelled town."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": ["Birmingham", "=Manchester"] * 300, "size": rng.normal(50, 5, 600).round(2)})
    frame.loc[[7, 590], "town"] = ["=Manchestr", "Birmingam"]
    frame.loc[20, "size"] = np.nan
    return file(frame)


REPAIRS = [["8", "town", "=Manchestr", "=Manchester"], ["591", "town", "Birmingam", "Birmingham"]]


@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_clean_log_page_lists_repairs(towns_path, name):
    mlkit(f"clean --log {name}", towns_path)
    page = read_page(name)
    assert "changed 2 cells in a table of 600 rows" in page.text and [row[:4] for row in page.rows[-2:]] == REPAIRS


def test_chunked_log_page_matches_unchunked(towns_path, monkeypatch):
    mlkit("clean --save m", stdin=pd.read_csv(towns_path)[:200])
    mlkit("apply m --log whole.html", towns_path)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 500)
    monkeypatch.setattr(chunks.ChunkSizing, "compute_sizes", lambda self, sample: (2000, 4000))
    assert "for example" not in mlkit("apply m --log pieces.html", towns_path).err
    assert Path("whole.html").read_bytes() == Path("pieces.html").read_bytes()
    assert [row[:4] for row in read_page("pieces.html").rows[-2:]] == REPAIRS


def test_pipeline_page_includes_all_steps(towns_path):
    api.pipeline("clean | impute", towns_path, log="a.html")
    page = read_page("a.html")
    assert REPAIRS[0] in [row[:4] for row in page.rows] and page.rows[-1][:3] == ["21", "impute", "size"]
    assert "mlkit.pipeline('clean | impute'" in page.text


def test_generic_log_page_reports_truncation(monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_ROWS", 1)
    mlkit("impute -k 1 --log a.md", stdin="x,y / 1,10 / 2, / 8, / 9,90")
    page = read_page("a.md")
    assert [row[:3] for row in page.rows[1:]] == [["2", "y", "10"]] and "lists 1 of 2 lines" in page.text


def test_empty_log_pages():
    for command, expected in {"clean": "no wrong cell", "impute": "0 cells"}.items():
        mlkit(f"{command} --log a.html", stdin="x,y / 1,10 / 2,20 / 3,30")
        assert expected in read_page("a.html").text


def test_match_log_page_lists_doubtful_pairs(file):
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstu"), (60, 6))])
    left = rng.integers(60, size=(120, 4))
    right = np.where(rng.random(left.shape) < 0.3, rng.integers(60, size=left.shape), left)[:80]
    left, right = (pd.DataFrame({"name": list(map(" ".join, words[indices]))}) for indices in (left, right))
    right_path = file(right)
    for name in ("a.csv", "a.html"):
        mlkit(f"match --log {name} --with", right_path, stdin=left)
    log = pd.read_csv("a.csv")
    doubtful = log[log.verdict.str.startswith("doubtful")]
    pairs = [["name", left.name[entry.row - 1], right.name[entry.candidate_row - 1]] for entry in doubtful.itertuples()]
    page = read_page("a.html")
    assert f"{(~log.verdict.str.contains('no match')).sum()} of 120 rows" in page.text
    assert pairs and pairs == [row for row in page.rows if len(row) == 3]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["evaluate", "roc", "describe"])
def test_api_report_is_dict_with_html(command):
    scored = api.classify(IRIS, target="species")
    report = getattr(api, command)(scored, target="species")
    expected = mlkit(f"{command} -t species --format json", stdin=scored).json
    unpickled = pickle.loads(pickle.dumps(report))
    assert report == unpickled == json.loads(json.dumps(report)) == expected
    html = report._repr_html_()
    assert unpickled._repr_html_() == html and "body" not in ParsedPage(html).tags
    style = re.search(r"<style>(.*)</style>", html, re.S)[1]
    selectors = re.findall(r"([^{}]+)\{", re.sub(r"\([^()]*\)", "", style))
    assert all(
        selector.strip().startswith((".mlkit-page", "@"))
        for selector_list in selectors
        for selector in selector_list.split(",")
    )
    report.save("a.html")
    assert (
        html in Path("a.html").read_text("utf-8")
        and f"mlkit.{command}(frame, target='species')" in read_page("a.html").text
    )
    with pytest.raises(api.UsageError, match="must end in"):
        report.save("a.txt")
