"""Declaration of options as dataclass fields, and validation of their values."""

import math
import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, dataclass_transform, get_args, get_origin

from mlkit.errors import UsageError

StringList = Collection[str] | None
"""Type of a repeatable option. From Python it accepts a string, a list, or a mapping for NAME=VALUE pairs."""
TableSource = Path | Any | None
"""Type of an option that takes a table: a path or, from Python, a DataFrame."""


class OptionSpec(NamedTuple):
    """Metadata of an option: help text, aliases and constraints on its value."""

    help: str
    aliases: tuple[str, ...] = ()
    """Command-line names in addition to the one derived from the field name."""
    metavar: str | None = None
    env: bool = False
    low: float | None = None
    high: float | None = None
    stored: bool = True
    """Whether the value is saved with a model."""
    joiner: str = ","
    """Separator between the items of a list value in NAME=VALUE."""
    is_positional: bool = False
    """Whether it is a required argument before the input, rather than an option."""


def declare_option(default: Any, help: str, *aliases: str, **details: Any) -> Any:
    """Return a dataclass field that declares an option. `details` are the remaining fields of `OptionSpec`."""
    return field(default=default, metadata={"flag": OptionSpec(help, aliases, **details)})


def get_option_spec(option: Field[Any]) -> OptionSpec:
    """Return the metadata of the dataclass field `option`."""
    spec: OptionSpec = option.metadata["flag"]
    return spec


def format_option(name: str) -> str:
    """Convert the field name `name` to its command-line form, such as -k or --min-confidence."""
    return f"-{name}" if len(name) == 1 else "--" + name.rstrip("_").replace("_", "-")


def get_option_names(option: Field[Any]) -> list[str]:
    """Return all command-line names of `option`."""
    return [*get_option_spec(option).aliases, format_option(option.name)]


def try_parse_number(value: Any, target_type: Any) -> Any:
    """Parse `value` if `target_type` is int or float. Invalid values are returned unchanged, for later validation."""
    with suppress(ValueError):
        return target_type(value) if target_type in (int, float) and value is not None else value
    return value


def get_value_type(option: Field[Any]) -> Any:
    """Return the type of `option`, without None."""
    return get_args(option.type)[0] if get_origin(option.type) in (Union, UnionType) else option.type


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _to_strings(value: Any, joiner: str) -> tuple[str, ...] | None:
    def format_item(item: Any) -> str:
        return joiner.join("" if part is None else str(part) for part in item) if _is_list(item) else str(item)

    if isinstance(value, Mapping):
        value = [f"{name}={format_item(item)}" for name, item in value.items()]
    return tuple(map(str, value if _is_list(value) else [value])) or None


def _validate_number(value: Any, option: Field[Any]) -> float:
    is_integer = get_value_type(option) is int
    low = get_option_spec(option).low
    high = get_option_spec(option).high
    if isinstance(value, bool) or not isinstance(value, Integral if is_integer else Real):
        raise UsageError(
            f"{format_option(option.name)} needs a {'whole number' if is_integer else 'number'}, not {value!r}"
        )
    number = int(str(value)) if is_integer else float(str(value))
    if not abs(number) < math.inf or (low is not None and number < low) or (high is not None and number > high):
        expected = "a finite number"
        if low is not None:
            expected = f"{low:g} or more" if high is None else f"from {low:g} to {high:,g}"
        raise UsageError(f"{format_option(option.name)} must be {expected}, not {value}")
    return number


def _validate_value(value: Any, option: Field[Any]) -> Any:
    """Convert `value` to the type of `option`, or raise `UsageError`."""
    target_type = get_value_type(option)
    if value is None:
        return option.default
    if get_origin(target_type) is Collection:
        return _to_strings(value, get_option_spec(option).joiner)
    if target_type in (int, float):
        return _validate_number(value, option)
    if target_type is Path and isinstance(value, str | os.PathLike):
        return Path(value)
    if target_type is str and not _is_list(value):
        return str(value)
    if target_type is bool and value in (True, False):
        return bool(value)
    if get_origin(target_type) is Literal and value not in get_args(target_type):
        raise UsageError(
            f"{format_option(option.name)} cannot be {value!r}", f"choose among {', '.join(get_args(target_type))}"
        )
    if get_origin(target_type) is Literal or (option.type == TableSource and hasattr(value, "iloc")):
        return value
    if option.type == TableSource:
        raise UsageError(
            f"{format_option(option.name)} is a {type(value).__name__}", "give a pandas DataFrame or a path"
        )
    raise UsageError(f"{format_option(option.name)} cannot be {value!r}")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenDataclass:
    def __init_subclass__(cls) -> None:
        # Generating comparisons, reprs and docstrings for every class would add 15 ms to each start.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


AnyParams = TypeVar("AnyParams", bound="Params")


class Params(_FrozenDataclass):
    """Base class of option groups. Every subclass is a frozen dataclass that is validated on construction."""

    def __post_init__(self) -> None:
        for option in fields(self):
            object.__setattr__(self, option.name, _validate_value(getattr(self, option.name), option))
        self.validate()

    def validate(self) -> None:
        """Raise `UsageError` for conflicting options."""

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, by field name."""
        values = {option: getattr(self, option.name) for option in fields(self)}
        return {
            option.name: value
            for option, value in values.items()
            if (value is not None if option.default is None else value != option.default)
        }

    def reject_options(self, names: str, reason: str, when: object = True) -> None:
        """Raise `UsageError` if `when` is true and any of the space-separated options in `names` is set."""
        if when and (conflicts := [name for name in names.split() if name in self.get_non_defaults()]):
            raise UsageError(f"{format_option(conflicts[0])} does not apply {reason}")

    def convert_to(self, options_class: type[AnyParams], **overrides: Any) -> AnyParams:
        """Build an `options_class` instance from the fields it shares with this one, plus `overrides`."""
        shared = {
            option.name: getattr(self, option.name) for option in fields(options_class) if hasattr(self, option.name)
        }
        return options_class(**shared | overrides)


def split_option_items(texts: StringList) -> list[str]:
    """Return the distinct items of a repeatable, comma-separated option."""
    return list(dict.fromkeys(item.strip() for text in texts or () for item in text.split(",")))


def parse_assignment(text: str, name: str, example: str) -> tuple[str, str]:
    """Split `text` of the form NAME=VALUE. The error message shows the option `name` with `example`."""
    left, separator, right = text.partition("=")
    if not separator or not left.strip():
        raise UsageError(
            f"{format_option(name)} cannot read '{text}'", f"write it like {format_option(name)} {example}"
        )
    return left, right


def parse_finite_number(text: str, name: str) -> float:
    """Parse `text` as a finite number, or raise `UsageError` for the option `name`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{format_option(name)} needs a number, not '{text}'")
    return number


def parse_row_count(text: str, row_count: int, name: str) -> float:
    """Parse `text`, a count or a percentage of `row_count`, as a number of rows."""
    number = parse_finite_number(text.strip().removesuffix("%"), name)
    if number < 0 or (number > 100 if "%" in text else number % 1):
        cause = f"{format_option(name)} takes a whole number of rows or a percentage, not '{text}'"
        raise UsageError(cause, "for a percentage, write 2%")
    return number * row_count / 100 if "%" in text else number


def format_shell_options(values: Mapping[str, Any]) -> str:
    """Format the option `values` as shell-quoted command-line arguments."""
    arguments = []
    for name, value in values.items():
        for item in value if _is_list(value) else [value]:
            arguments.append(format_option(name))
            if not isinstance(item, bool):
                arguments.append(f"{item:.15g}" if isinstance(item, float) else str(item))
    return shlex.join(arguments)
