"""The command shown in a page's footer, without private details or options that do not affect the results."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from mlkit.options.base import format_option

_OMITTED_KEYWORDS = ("scheduler", "threads", "output", "format", "log")
"""Options omitted along with their values. A scheduler address is private and may contain a password."""
_OMITTED_OPTIONS = ("-o", *map(format_option, _OMITTED_KEYWORDS))

_command: ContextVar[str] = ContextVar("command", default="")


def get_current_command() -> str:
    """Return the running command line or Python call, or an empty string."""
    return _command.get()


@contextmanager
def command_context(command: str) -> Iterator[None]:
    """Set the `command` cited by pages created within this context."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def _strip_directories(text: str) -> str:
    """Return the base name if `text` is a path, since directories are private. Other text, such as km/h, is kept."""
    directory = os.path.dirname(os.path.normpath(text))
    return Path(text).name if directory and os.path.isdir(directory) else text


def _strip_argument(argument: str) -> str:
    option, equals, value = argument.partition("=")
    return option + equals + _strip_directories(value) if argument.startswith("--") else _strip_directories(argument)


def format_shell_command(arguments: Sequence[str]) -> str:
    """Format `arguments` as a shell command, without omitted options and directories."""
    kept = []
    tokens = iter(arguments)
    for token in tokens:
        if token in _OMITTED_OPTIONS:
            next(tokens, None)
        elif token.partition("=")[0] not in _OMITTED_OPTIONS and not token.startswith("-o"):
            kept.append(_strip_argument(token))
    return shlex.join(["mlkit", *kept])


def _format_argument(value: object) -> str:
    if hasattr(value, "columns"):
        return "frame"
    return repr(_strip_directories(os.fspath(value)) if isinstance(value, str | os.PathLike) else value)


def format_python_call(function: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> str:
    """Format a Python call of `function`. Any data frame is shown as `frame`."""
    keyword_texts = [
        f"{name}={_format_argument(value)}" for name, value in keywords.items() if name not in _OMITTED_KEYWORDS
    ]
    return f"{function}({', '.join([*map(_format_argument, arguments), *keyword_texts])})"
