"""Setup shared by all API calls: keyword validation, workers, and input and output conversion."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from mlkit.api.blas import limit_blas_threads
from mlkit.api.keywords import WriteOptions
from mlkit.api.message_rewriting import use_keyword_messages
from mlkit.data.select import suggest_name
from mlkit.data.table import Table
from mlkit.errors import UsageError
from mlkit.execution.advice import advise_cleaning
from mlkit.execution.sinks import FileSink, FrameSink, Sink
from mlkit.execution.workers import start_workers
from mlkit.io.inputs import InputReader
from mlkit.log_messages import quote_text
from mlkit.options.base import Params
from mlkit.options.shared import ReadOptions, RowOutputOptions, RuntimeOptions

DataSource: TypeAlias = "pd.DataFrame | str | os.PathLike[str]"
OptionalFrame: TypeAlias = "pd.DataFrame | Any"
"""A DataFrame, or None if `output` is set. `Any` replaces None so that callers need no None check."""
AnyOptions = TypeVar("AnyOptions", bound=Params)


@contextmanager
def enter_call_context(runtime: RuntimeOptions) -> Iterator[None]:
    """Run the block on the workers that `runtime` requests, with BLAS limited to one thread."""
    with use_keyword_messages(), limit_blas_threads(), start_workers(runtime), advise_cleaning():
        yield


@use_keyword_messages()
def parse_keywords(options_class: type[AnyOptions], keywords: Mapping[str, Any]) -> AnyOptions:
    """Validate `keywords` into an `options_class` instance. Raise `UsageError` for an unknown keyword."""
    names = [field.name for field in fields(options_class)]
    if unknown := [name for name in keywords if name not in names]:
        raise UsageError(f"there is no keyword {quote_text(unknown[0])} here", suggest_name(unknown[0], names))
    return options_class(**keywords)


def to_path(data: object) -> Path | None:
    """Return `data` as a `Path`, or None if it is not path-like."""
    return Path(data) if isinstance(data, str | os.PathLike) else None


def to_input(data: object) -> "Path | pd.DataFrame":
    """Return `data` as a DataFrame or a `Path`, or raise `UsageError`."""
    if isinstance(data, pd.DataFrame):
        return data
    if path := to_path(data):
        return path
    raise UsageError(f"the input is a {type(data).__name__}", "give a pandas DataFrame or a path")


def read_input_table(data: object, read_options: ReadOptions) -> Table:
    """Read `data` as a table, which may be empty."""
    with InputReader(read_options).open(to_input(data)) as table:
        assert isinstance(table, Table)
        return table


def read_nonempty_table(data: object, read_options: ReadOptions, role: str = "the input") -> Table:
    """Read `data` as a table, which must not be empty."""
    return InputReader(read_options).read(to_input(data), role)


def create_sink(options: WriteOptions) -> Sink:
    """Return a file sink if `options.output` is set, and otherwise a DataFrame sink."""
    return FileSink(options.convert_to(RowOutputOptions)) if options.output else FrameSink(options)
