"""Output of log messages and errors to stderr."""

import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from mlkit.errors import Message, MlkitError
from mlkit.log_messages import escape_controls, logger


def _get_terminal_width() -> int:
    with suppress(OSError):  # Windows' NUL passes for a terminal, but has no size
        if columns := os.get_terminal_size(sys.stderr.fileno()).columns:
            return columns
    return shutil.get_terminal_size().columns


def _wrap_line(line: str) -> str:
    """Wrap `line` at word boundaries, since a terminal would break it mid-word."""
    width = _get_terminal_width()
    if len(line) <= width:
        return line
    return textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


class ConsoleHandler(logging.Handler):
    """A log handler that writes each distinct message of a command once, even if several folds or files emit it."""

    def __init__(self, name: str, option_names: Collection[str] | None = None) -> None:
        super().__init__()
        self._name = name
        self._option_names = option_names
        self._emitted: set[str] = set()

    def write_message(self, text: str, remedy: str = "") -> None:
        """Write `text` to stderr, followed by `remedy`, if any, on an indented line."""
        lines = [f"{self._name}: {escape_controls(text)}"]
        if remedy:
            lines.append(f"  {escape_controls(remedy)}")
        if sys.stderr:
            sys.stderr.write(
                "".join(f"{line}\n" for line in (map(_wrap_line, lines) if sys.stderr.isatty() else lines))
            )

    def write_error(self, label: str, error: MlkitError) -> None:
        """Write the cause of `error` and the advice that the command's options support."""
        self.write_message(f"{label}: {error.cause}", error.message.format_advice(self._option_names))

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record`, unless it is a duplicate, with the advice that the command's options support."""
        text = record.msg.format_line(self._option_names) if isinstance(record.msg, Message) else record.getMessage()
        if text not in self._emitted:
            self._emitted.add(text)
            self.write_message(f"warning: {text}" if record.levelno >= logging.WARNING else text)

    @contextmanager
    def install(self) -> Iterator[None]:
        """Send mlkit's log records to this handler, without propagation, within the block."""
        level = logger.level
        propagates = logger.propagate
        logger.propagate = False
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagates
