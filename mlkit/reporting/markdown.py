"""GitHub Flavored Markdown renderer. Bars are drawn with block characters; other charts are only mentioned."""

import html
import re
from collections.abc import Iterable, Iterator

from mlkit import __version__
from mlkit.log_messages import escape_controls
from mlkit.reporting import blocks as glyphs
from mlkit.reporting.base import Page
from mlkit.reporting.blocks import (
    Bar,
    BarChart,
    Block,
    Cell,
    Chart,
    Copyable,
    Histogram,
    Paragraph,
    TableBlock,
    Text,
    get_cell_text,
)
from mlkit.reporting.chart_layout import compute_bar_layout

BAR_WIDTH = 16
"""Width of a full bar, in characters. Heuristic."""
_WORD = re.compile(r"([\w.+@:/?=&%#~-]+)")
_AUTOLINK = re.compile(r"://|www\.|@\w|#\d|:[a-z_+-][\w+-]*:|:\d+:(?!\d)", re.IGNORECASE)
"""Patterns that a viewer turns into a link, mention or emoji, even when escaped."""
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
"""Characters that start inline markup. An underscore inside a word does not."""
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[#=]|[+-](?![\d.])))")
"""Line prefix after which a backslash prevents a list, heading or rule."""


def _render_code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _escape(text: str) -> str:
    """Return single-line Markdown that renders as the literal `text`."""
    parts = [
        _render_code(part) if _AUTOLINK.search(part) else html.escape(_MARKUP.sub(r"\\\g<0>", part), quote=False)
        for part in _WORD.split(escape_controls(text).strip())
    ]
    return _BLOCK_START.sub(r"\1\\", "".join(parts))


def _render_inline(cell: Cell | Copyable) -> str:
    match cell:
        case Bar():
            return glyphs.render_bar(cell.fraction, BAR_WIDTH)
        case Histogram():
            return _render_code(glyphs.render_histogram(cell.counts)) if any(cell.counts) else ""
        case Copyable():
            return f"{_escape(cell.label)} {_render_code(escape_controls(cell.value))}"
        case Text(value, "strong" | "good" | "bad") if value.strip():
            return f"**{_escape(value)}**"
    return _escape(get_cell_text(cell))


def _render_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render_table(table: TableBlock) -> Iterator[str]:
    if table.title:
        yield f"### {_escape(table.title)}"
    delimiter_row = _render_row(":--" if index in table.left else "--:" for index in range(len(table.header)))
    yield "\n".join(
        [
            _render_row(map(_escape, table.header)),
            delimiter_row,
            *(_render_row(map(_render_inline, row)) for row in table.rows),
        ]
    )
    yield from map(_escape, table.notes)


def _to_bar_table(chart: BarChart) -> TableBlock:
    layout = compute_bar_layout(chart)
    rows: list[list[Cell]] = [[item.label, item.value, Bar(item.length / 100)] for item in layout.bars]
    return TableBlock(("", "", ""), rows, (0, 2), chart.axis, [layout.reference.label] if layout.reference else [])


def _render_block(block: Block | Chart) -> Iterable[str]:
    if isinstance(block, Paragraph):
        return map(_render_inline, block.lines)
    if isinstance(block, TableBlock | BarChart):
        return _render_table(block if isinstance(block, TableBlock) else _to_bar_table(block))
    return [_escape(f"The HTML page has a chart of {block.axes[1]} by {block.axes[0]}.")]


def render_document(page: Page) -> str:
    """Render `page` as a standalone Markdown document."""
    paragraphs = [f"# {_escape(page.title)}"]
    if page.findings:
        paragraphs.append(_render_inline(Text(page.findings[0], "strong")))
        paragraphs.append("\n".join(f"- {_escape(finding)}" for finding in page.findings[1:]))
    for chart in page.charts:
        paragraphs += _render_block(chart)
    if page.blocks:
        paragraphs.append("## The figures")
    for block in page.blocks:
        paragraphs += _render_block(block)
    command = f": {_render_code(escape_controls(page.command))}" if page.command else ""
    paragraphs.append(f"Made by mlkit {__version__}{command}")
    return "\n\n".join(filter(None, paragraphs)) + "\n"
