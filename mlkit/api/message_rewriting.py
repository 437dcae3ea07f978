"""Rewriting of command-line options in messages as Python keywords."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import Field, fields
from functools import cache
from typing import Any, Literal, get_args, get_origin

from mlkit.api.keywords import build_keyword_class
from mlkit.commands import COMMANDS
from mlkit.errors import Message, MlkitError
from mlkit.log_messages import RowCountMessage, logger, protected_strings
from mlkit.options.base import get_option_names, get_value_type

_COMMAND_PATTERN = "|".join(COMMANDS)
_TOKEN_PATTERN = re.compile(
    rf"""
    (?<!\w)(?P<quote>['"]).*(?P=quote)  # Greedy, since user text may itself contain quotes.
    | (?P<environment>,\ or\ set\ MLKIT_\w+ | \ Also\ from\ MLKIT_\w+\.)
    | \bmlkit\ (?P<command>{_COMMAND_PATTERN})\b
    | (?<![^\s(])(?P<option>--[a-z]+(?:-[a-z]+)* | -[a-zA-Z])(?=[\s=,;:)] | \.?$ | \.\s)
      (?: =(?P<attached>.+) | (?P<before_quote>\ (?=['"])) | \ (?P<word>(?!-\D|\()\S*[^\s,;:.)] | [.,](?!\S)) )?
    """,
    re.VERBOSE | re.DOTALL,
)
_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_VALUE_PATTERN = re.compile(r"[\d=,._%/]")

_available_options: ContextVar[Collection[str] | None] = ContextVar("available_options")
"""Option names available to the current API call, or None for all options. Unset outside an API call."""


@cache
def _index_fields_by_option() -> dict[str, list[Field[Any]]]:
    """Map each command-line option name to the matching keyword fields of all API functions."""
    keyword_classes = [build_keyword_class(name) for name in COMMANDS]
    fields_by_option: dict[str, list[Field[Any]]] = {}
    for field in dict.fromkeys(field for keyword_class in keyword_classes for field in fields(keyword_class)):
        for name in get_option_names(field):
            fields_by_option.setdefault(name, []).append(field)
    return fields_by_option


def _format_keyword(candidates: list[Field[Any]], word: str | None) -> str:
    """Format the keyword for `candidates` with the following `word`: a value, a metavar or ordinary prose."""
    name = candidates[0].name
    value_types = [get_value_type(field) for field in candidates]
    suffix = f" {word}" if word else ""
    if all(option_type is bool for option_type in value_types):
        return f"{name}=True{suffix}"
    if not word or (word.isalpha() and word.isupper()):
        return f"{name}="
    if _NUMBER_PATTERN.fullmatch(word):
        return f"{name}={word}"
    is_choice = any(get_origin(option_type) is Literal and word in get_args(option_type) for option_type in value_types)
    return f"{name}={word!r}" if is_choice or _VALUE_PATTERN.search(word) else f"{name}={suffix}"


def _rewrite_match(match: re.Match[str]) -> str:
    if match["environment"]:
        return ""
    if match["command"]:
        return f"mlkit.{match['command']}"
    if not (candidates := _index_fields_by_option().get(match["option"])):
        return match[0]
    if match["attached"]:
        return f"{candidates[0].name}={match['attached']!r}"
    return _format_keyword(candidates, match["word"])


def rewrite_options(text: str) -> str:
    """Replace options in `text` with keywords, such as -C with exclude=, except in quoted or protected strings."""
    names = sorted((name for name in protected_strings.get(()) if name in text), key=len, reverse=True)
    placeholders = {name: f"\0{index}\0" for index, name in enumerate(names)}
    for name, placeholder in placeholders.items():
        text = text.replace(name, placeholder)
    text = _TOKEN_PATTERN.sub(_rewrite_match, text)
    for name, placeholder in placeholders.items():
        text = text.replace(placeholder, name)
    return text


class _KeywordRowMessage(RowCountMessage):
    """A `RowCountMessage` that is formatted with keywords and still aggregates by `merge_key`."""

    def __init__(self, message: RowCountMessage) -> None:
        vars(self).update(vars(message))

    def __str__(self) -> str:
        return rewrite_options(super().__str__())


def _rewrite_record(record: logging.LogRecord) -> bool:
    available = _available_options.get(False)
    if isinstance(available, bool):
        return True
    if isinstance(record.msg, Message):
        record.msg = record.msg.rewrite(rewrite_options, available)
    elif isinstance(record.msg, RowCountMessage):
        record.msg = _KeywordRowMessage(record.msg)
    else:
        record.msg = rewrite_options(str(record.msg))
    return True


logger.addFilter(_rewrite_record)


@contextmanager
def use_keyword_messages(names: Collection[str] | None = None) -> Iterator[None]:
    """Rewrite the block's errors and log messages with keywords, restricting advice to `names` if given.

    When calls are nested, the outermost takes precedence, since that is the user's call.
    """
    if _available_options.get(False) is not False:
        yield
        return
    available = (
        None
        if names is None
        else {name for name, candidates in _index_fields_by_option().items() if candidates[0].name in names}
    )
    token = _available_options.set(available)
    strings_token = protected_strings.set(set())
    try:
        yield
    except MlkitError as error:
        error.reword(rewrite_options, available)
        raise
    finally:
        protected_strings.reset(strings_token)
        _available_options.reset(token)
