"""The interface of a report, and the page that a renderer draws from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mlkit.data.fields import NumberField, ResultField
from mlkit.data.result_table import ResultTable, build_report_table, make_escaped_field
from mlkit.data.text import to_string_array
from mlkit.io.json.writer import round_report
from mlkit.reporting.blocks import Block, Chart, LineChart

PAGE_FORMATS = ("html", "markdown")


class BaseReport(ABC):
    """Result of an analysis, presented as JSON, as a table or as blocks."""

    def __init__(self, data: dict[str, Any], decimals: int | None, gate_failure: str | None = None) -> None:
        self.data = data
        self.decimals = decimals
        self.gate_failure = gate_failure

    def to_dict(self) -> dict[str, Any]:
        """Return the dictionary to write as JSON, before any rounding."""
        return self.data

    @abstractmethod
    def to_table(self) -> ResultTable:
        """Return the rows to write as CSV or Parquet."""

    @abstractmethod
    def build_blocks(self) -> list[Block]:
        """Return the tables, paragraphs and charts of the human-readable report, in display order."""

    @property
    @abstractmethod
    def title(self) -> str:
        """Heading of the report's page."""

    @abstractmethod
    def summarize(self) -> list[str]:
        """Return the summary sentences of a page: the main finding, then one per headline metric."""

    @abstractmethod
    def build_charts(self) -> list[Chart]:
        """Return the charts shown between the summary and the blocks of a page."""

    def build_page_blocks(self) -> list[Block]:
        """Return the blocks of a page, which may include lists too long for a terminal."""
        return self.build_blocks()

    def format_value(self, value: Any) -> str:
        """Format `value` for display. None becomes an empty string, and a non-finite number a dash."""
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, int):
            return f"{value:,}"
        if not math.isfinite(value):
            return "-"
        if self.decimals is not None:
            return f"{value:,.{self.decimals}f}"
        magnitude = abs(value)
        decimals = 4 if magnitude < 100 else 2 if magnitude < 1e5 else 0
        return f"{value:.4g}" if magnitude >= 1e15 or 0 < magnitude < 1e-4 else f"{value:,.{decimals}f}"

    def tabulate_records(self, records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> ResultTable:
        """Return a table with one row per record and one column per name. A column with any string is text."""

        def build_column(name: str) -> ResultField:
            values = [round_report(record.get(name), self.decimals) for record in records]
            if any(isinstance(value, str) for value in values):
                return make_escaped_field(to_string_array("" if value is None else str(value) for value in values))
            return NumberField(np.array(values, float))

        return build_report_table({name: build_column(name) for name in names}, self.decimals)


class Page(NamedTuple):
    """Sections of a page, from top to bottom."""

    title: str
    findings: Sequence[str]
    charts: Sequence[Chart]
    blocks: Sequence[Block]
    command: str

    @classmethod
    def from_report(cls, report: BaseReport, command: str) -> Self:
        """Build the page of `report`. Chart blocks move to `charts`, unless a chart there has the same axes."""
        charts = report.build_charts()
        blocks = report.build_page_blocks()
        chart_axes = [chart.axes for chart in charts if isinstance(chart, LineChart)]
        extra_charts = [block for block in blocks if isinstance(block, LineChart) and block.axes not in chart_axes]
        other_blocks = [block for block in blocks if not isinstance(block, LineChart)]
        return cls(report.title, report.summarize(), [*charts, *extra_charts], other_blocks, command)

    def to_bytes(self, output_format: str | None) -> bytes:
        """Render the page as Markdown if `output_format` is "markdown", otherwise as HTML."""
        if output_format == "markdown":
            from mlkit.reporting.markdown import render_document
        else:
            from mlkit.reporting.html import render_document

        # A file name that is not UTF-8 contains lone surrogates.
        return render_document(self).encode(errors="replace")
