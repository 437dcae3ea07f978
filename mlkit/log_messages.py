"""Logging of automatic decisions and warnings, and message formatting. The CLI installs the handler."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, SupportsInt

from mlkit.errors import Message

logger = logging.getLogger("mlkit")
log_info = logger.info
log_warning = logger.warning

_captured_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("captured_records", default=None)

protected_strings: ContextVar[set[str]] = ContextVar("protected_strings")
"""User-supplied strings that resemble options and must not be rewritten. Set only during a Python API call."""

MAX_MERGED_NAMES = 1_000_000
"""Maximum names kept in a merged message, to bound memory. Chosen heuristically."""
_OPTION_PATTERN = re.compile(r"[\s(]-|^-\S*\s|mlkit ")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def protect_strings(texts: Iterable[str]) -> None:
    """Exempt file names, column names or values, such as "sales -t 2024.csv", from option rewriting in messages."""
    if (protected := protected_strings.get(None)) is not None:
        protected.update(filter(_OPTION_PATTERN.search, texts))


def quote_text(text: str, max_length: int = 40) -> str:
    """Return `text` in single quotes, truncated to `max_length` characters."""
    return f"'{text}'" if len(text) <= max_length else f"'{text[: max_length - 3]}...'"


def format_list(names: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, and append the count of the remainder."""
    names = list(names)
    protect_strings(names[:max_count])
    joined = ", ".join(name if len(name) <= 60 else name[:57] + "..." for name in names[:max_count])
    return joined if len(names) <= max_count else f"{joined} and {len(names) - max_count:,} more"


def format_count(count: SupportsInt, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, such as "1 row" or "1,200 rows"."""
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"


class RowCountMessage:
    """A log message about rows that aggregates across chunks: counts are summed and name lists are merged."""

    def __init__(self, formatter: Callable[..., str], *args: Any) -> None:
        self._formatter = formatter
        self._args = args
        self.merge_key = formatter.__code__, *(arg for arg in args if isinstance(arg, str))

    def __str__(self) -> str:
        return self._formatter(*self._args)

    def __add__(self, other: "RowCountMessage") -> "RowCountMessage":
        def merge_args(left: Any, right: Any) -> Any:
            if isinstance(left, str):
                return left
            return (
                list(dict.fromkeys([*left, *right]))[:MAX_MERGED_NAMES]
                if isinstance(left, list | tuple)
                else left + right
            )

        return RowCountMessage(self._formatter, *map(merge_args, self._args, other._args))


def log_row_count(count: SupportsInt, template: str, noun: str = "row") -> None:
    """Log `template` with its first {} replaced by the formatted `count`, unless `count` is 0."""
    if int(count):
        log_info(
            RowCountMessage(
                lambda total, template: template.replace("{}", format_count(total, noun), 1), int(count), template
            )
        )


@contextmanager
def capture_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect the block's log records instead of emitting them. Pass a record to `logger.handle` to emit it later."""
    records: list[logging.LogRecord] = []
    token = _captured_records.set(records)
    try:
        yield records
    finally:
        _captured_records.reset(token)


@contextmanager
def prefix_logs(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the block's log messages, except warnings."""
    with capture_logs() as records:
        yield
    for record in records:
        if record.levelno < logging.WARNING:
            message = record.msg if isinstance(record.msg, Message) else Message(record.getMessage())
            record.msg = Message(prefix + message.summary, *message.advice)
        logger.handle(record)


@contextmanager
def aggregate_row_messages() -> Iterator[None]:
    """Aggregate the block's `RowCountMessage` records across chunks, and log the totals when it ends."""
    totals: dict[object, RowCountMessage] = {}

    def filter_record(record: logging.LogRecord) -> bool:
        if isinstance(message := record.msg, RowCountMessage):
            totals[message.merge_key] = totals[message.merge_key] + message if message.merge_key in totals else message
        return not isinstance(message, RowCountMessage)

    logger.addFilter(filter_record)
    try:
        yield
    finally:
        logger.removeFilter(filter_record)
    for message in totals.values():
        logger.info(message)


def _capture_record(record: logging.LogRecord) -> bool:
    if (records := _captured_records.get()) is not None:
        records.append(record)
    return records is None


logger.addFilter(_capture_record)


def format_for_display(number: float) -> str:
    """Format `number` for display with four significant digits, or all integer digits if there are more."""
    return f"{number:,.0f}" if 999.5 <= abs(number) < 1e15 else f"{number:.4g}"


def escape_controls(text: str) -> str:
    """Escape the control characters in `text`, so that a cell cannot inject terminal control sequences."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
