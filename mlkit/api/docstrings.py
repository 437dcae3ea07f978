"""Generation of docstring Parameters sections from option help text."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from mlkit.api.message_rewriting import rewrite_options
from mlkit.options.base import StringList, TableSource, get_option_spec, get_value_type

Documented = TypeVar("Documented", bound=Callable[..., Any])


def _describe_type(option: Field[Any]) -> str:
    option_type = get_value_type(option)
    if option.type == StringList:
        return "str, list or dict" if "=" in (get_option_spec(option).metavar or "") else "str or list"
    if option.type == TableSource:
        return "DataFrame or path"
    if get_origin(option_type) is Literal:
        return "{" + ", ".join(map(repr, get_args(option_type))) + "}"
    return str(option_type.__name__).lower()


@cache
def _format_entry(option: Field[Any]) -> str:
    default = "optional" if option.default is None else f"default {option.default!r}"
    description = rewrite_options(get_option_spec(option).help)
    description = description.replace("Repeatable.", "Give a list for several.").replace("Exit 3", "Raise a GateError")
    return f"{option.name} : {_describe_type(option)}, {default}\n    {description}"


def append_parameter_docs(function: Callable[..., Any], keywords: Iterable[Field[Any]]) -> None:
    """Append a numpydoc Parameters section for `keywords` to the docstring of a function or class."""
    summary = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = "\n".join([summary, "", "Parameters", "----------", *map(_format_entry, keywords)])


def document_keywords(options_class: Any, exclude: str = "") -> Callable[[Documented], Documented]:
    """Return a decorator that documents the fields of `options_class`, except the space-separated `exclude`."""

    def decorate(function: Documented) -> Documented:
        append_parameter_docs(
            function, (option for option in fields(options_class) if option.name not in exclude.split())
        )
        return function

    return decorate
