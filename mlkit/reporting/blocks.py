"""Report blocks: tables, paragraphs and charts. All strings are plain text, escaped by the renderer."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mlkit.core.arrays import Floats

Emphasis = Literal["plain", "strong", "faint", "accent", "good", "bad"]
XYSeries = tuple[Floats, Floats]
"""The x and y values of a line or point group, each of shape (points,)."""
AxisRange = tuple[float, float]
EXAMPLES_WIDTH = 80
"""Width of `Examples` on a page, in characters. Heuristic: two lines on a phone."""

HISTOGRAM_GLYPHS = "▁▂▃▄▅▆▇█"
"""Unicode block elements from one to eight eighths high."""


class Text(NamedTuple):
    """Text with an emphasis. A bare string is used for plain text."""

    value: str
    emphasis: Emphasis = "plain"


class Bar(NamedTuple):
    """Bar that fills `fraction` (0 to 1) of its column."""

    fraction: float
    emphasis: Emphasis = "accent"


class Histogram(NamedTuple):
    """Inline histogram of `counts`, scaled to the largest."""

    counts: Sequence[int]


class Examples(NamedTuple):
    """The first `values` out of `total`. A renderer shows as many as fit, and marks any truncation."""

    values: Sequence[str]
    total: int

    def format_within(self, width: int) -> str:
        """Join as many values as fit in `width` characters, with an ellipsis if any are omitted."""
        values = list(self.values)
        while len(values) > 1 and len(", ".join(values)) > width:
            values.pop()
        text = ", ".join(values)
        return f"{text[:width]}…" if len(text) > width or 0 < len(values) < self.total else text


Cell = str | Text | Bar | Histogram | Examples


def get_cell_text(cell: Cell) -> str:
    """Return the text of `cell` regardless of terminal width; empty for a bar or a histogram."""
    if isinstance(cell, Examples):
        return cell.format_within(EXAMPLES_WIDTH)
    if isinstance(cell, Text):
        return cell.value
    return cell if isinstance(cell, str) else ""


class StretchLayout(NamedTuple):
    """Layout that gives bars and examples the remaining width, from `min_width` to `max_width` characters."""

    min_width: int
    max_width: int | None = None
    reserved_width: int = 0
    """Characters reserved for the other columns."""
    optional_width: int = 0
    """If non-zero, the characters freed by dropping the last column when less than `min_width` remains."""


class SplitLayout(NamedTuple):
    """Layout that continues overflowing columns in another table, repeating the first column."""

    reserved_width: int
    """Characters reserved for the first column."""
    padding: int
    """Characters added to the widest cell to estimate the width of every other column."""


class TableBlock(NamedTuple):
    """Table whose `rows` each have one cell per name in `header`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    left: Sequence[int] = (0,)
    """Indices of the left-aligned columns; the others are right-aligned."""
    title: str = ""
    notes: Sequence[str] = ()
    fit: StretchLayout | SplitLayout | Literal["matrix", "pair"] | None = None
    """How the table adapts to the screen width. A renderer with no width limit may ignore it.

    "matrix": the columns are named after the rows, so indices may replace the names before the table is split.
    "pair": a column of names is followed by two records of equal width.
    """


class Copyable(NamedTuple):
    """Label and a value meant to be copied, so the line is never wrapped."""

    label: str
    value: str


class Paragraph(NamedTuple):
    """Group of related lines."""

    lines: Sequence[str | Text | Copyable]


class LineChart(NamedTuple):
    """Chart of named lines over `x_range` and `y_range`, the most important line first."""

    lines: Mapping[str, XYSeries]
    x_range: AxisRange
    y_range: AxisRange
    axes: tuple[str, str]
    """Labels of the x and y axes."""
    guide: XYSeries | None = None
    """Faint dotted reference line behind the others."""


class BarChart(NamedTuple):
    """Chart with one horizontal bar per label, from top to bottom."""

    bars: Sequence[tuple[str, float]]
    axis: str
    """Label of the value axis."""
    reference: tuple[str, float] | None = None
    """Named value, such as a baseline, marked across the bars."""
    is_percentage: bool = False
    """Whether the values are fractions to format as percentages."""
    min_extent: float = 0
    """Lower bound on the axis maximum, so that small values look small."""


class ScatterChart(NamedTuple):
    """Chart of named groups of points, at most a few thousand in total."""

    groups: Mapping[str, XYSeries]
    axes: tuple[str, str]
    guide: XYSeries | None = None


Block = TableBlock | Paragraph | LineChart
Chart = LineChart | BarChart | ScatterChart


def render_histogram(counts: Sequence[int]) -> str:
    """Return one character per bin, with height relative to the largest count. An empty bin is a space."""
    return "".join(
        HISTOGRAM_GLYPHS[count * (len(HISTOGRAM_GLYPHS) - 1) // max(counts)] if count else " " for count in counts
    )


def render_bar(fraction: float, width: int) -> str:
    """Return a bar that fills `fraction` of `width`, with a resolution of an eighth of a character."""
    full_blocks, eighths = divmod(round(8 * width * fraction), 8)
    return ("█" * full_blocks + " ▏▎▍▌▋▊▉"[eighths]).rstrip()
