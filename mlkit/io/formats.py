"""Output formats: inference from the file name, and serialisation of result tables."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from mlkit.data.result_table import ResultTable
from mlkit.errors import UsageError
from mlkit.io.csv.writer import serialize_csv
from mlkit.io.json.writer import serialize_json, serialize_json_chunks

FileFormat = Literal["csv", "json", "jsonl", "parquet", "xlsx", "html", "markdown"]

_FORMAT_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
}
_READ_ONLY_SUFFIXES = (".xlsm", ".xlsb", ".xls", ".ods")


def infer_output_format(path: Path | None) -> FileFormat | None:
    """Return the format that the suffix of `path` selects, or None. A final .gz only selects compression."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
    if suffix in _READ_ONLY_SUFFIXES:
        raise UsageError(f"mlkit writes no {suffix} workbooks", f"give {path} a name that ends in .xlsx")
    return _FORMAT_BY_SUFFIX.get(suffix)


def check_tabular_format(file_format: str | None) -> None:
    """Raise an error if `file_format` is HTML or Markdown, which are only for reports."""
    if file_format in ("html", "markdown"):
        raise UsageError(f"{file_format} is for reports, and this result is rows", "write them as .xlsx, .csv or .json")


def serialize_results(
    results: ResultTable | Iterable[ResultTable], file_format: FileFormat | None
) -> Iterator[bytes | memoryview]:
    """Yield the bytes of one result table, or of its chunks, in `file_format`. The default is CSV."""
    check_tabular_format(file_format)
    chunks = [results] if isinstance(results, ResultTable) else results
    if file_format == "parquet":
        from mlkit.io.parquet.writer import serialize_parquet

        yield serialize_parquet(chunks)
    elif file_format == "xlsx":
        from mlkit.io.workbook.writer import serialize_workbook

        yield serialize_workbook(chunks)
    elif file_format in ("json", "jsonl"):
        as_lines = file_format == "jsonl"
        yield from (
            serialize_json(results, as_lines)
            if isinstance(results, ResultTable)
            else serialize_json_chunks(results, as_lines)
        )
    else:
        for index, chunk in enumerate(chunks):
            yield from serialize_csv(chunk, with_header=index == 0)
