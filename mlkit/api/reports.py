"""Python API for reports."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from mlkit.errors import UsageError
from mlkit.io.destination import open_transaction
from mlkit.io.formats import infer_output_format
from mlkit.io.guards import check_destinations
from mlkit.io.json.writer import serialize_report
from mlkit.reporting import base
from mlkit.reporting.base import PAGE_FORMATS, Page
from mlkit.reporting.command_line import get_current_command


class Report(dict[str, Any]):
    """The dictionary that --format json prints. Notebooks display it as an HTML page, and `save` writes that page."""

    _source: base.BaseReport
    _command: str

    @cached_property
    def _page(self) -> Page:
        return Page.from_report(self._source, self._command)

    def __getstate__(self) -> dict[str, Page]:
        """Pickle the page, but not the per-row scores from which it was built."""
        return {"_page": self._page}

    def _repr_html_(self) -> str:
        from mlkit.reporting.html import render_fragment

        return render_fragment(self._page)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report's page to `path`, which must end in .html or .md."""
        file = Path(path)
        file_format = infer_output_format(file)
        if file_format not in PAGE_FORMATS:
            raise UsageError(f"the name of a page must end in .html or .md; got {file}")
        check_destinations({"the page": file}, {})
        with open_transaction() as outputs:
            outputs.write(file, [self._page.to_bytes(file_format)])


def to_api_report(source: base.BaseReport) -> Report:
    """Convert `source` to a `Report` of plain Python values. Its page is built lazily."""
    report = Report(orjson.loads(serialize_report(source.to_dict(), source.decimals)))
    report._source = source
    report._command = get_current_command()
    return report
