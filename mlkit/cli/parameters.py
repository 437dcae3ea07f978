"""Conversion of option fields to Typer parameters, so that each option is declared once."""

import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from mlkit.cli.run import Invocation, run_invocation
from mlkit.io.inputs import InputReader
from mlkit.options.base import Params, get_option_names, get_option_spec, get_value_type, try_parse_number
from mlkit.options.shared import Command, ReadOptions

InputFile = Annotated[
    Path | None,
    typer.Argument(help="CSV, JSON, Parquet or a workbook. Default: stdin.", metavar="FILE", show_default=False),
]
ModelFile = Annotated[Path, typer.Argument(help="A file written by --save.", metavar="MODEL", show_default=False)]


def _show_help(context: typer.Context, is_requested: bool) -> None:
    if is_requested:
        typer.echo(context.get_help())
        raise typer.Exit


# Replaces Typer's built-in --help, which is listed as taking <bool>.
HelpOption = Annotated[
    bool | None,
    typer.Option("-h", "--help", callback=_show_help, is_eager=True, metavar=" ", help="Show this message."),
]

_LEADING_OPTIONS = ("with_", "k", "radius", "metric", "scale", "weights", "train", "folds", "output", "format", "quiet")
_LAST_PANELS = ("Columns", "Distance", "Learning", "Gates", "Output", "Reading", "Running")


def _get_panel(group: type, name: str) -> str:
    owner = next(base for base in group.__mro__ if name in inspect.get_annotations(base))
    return str(getattr(owner, "panel", "Options"))


def format_help(field: Field[Any]) -> str:
    """Return the help text of an option, with its default unless that is empty or boolean."""
    text = get_option_spec(field).help
    default = field.default
    return text if default in (None, "") or isinstance(default, bool) else f"{text} Default: {default}."


def _get_env_variable(field: Field[Any]) -> str:
    return f"MLKIT_{field.name.upper()}"


def _build_parameter(field: Field[Any], panel: str) -> inspect.Parameter:
    option = typer.Option(
        *get_option_names(field),
        help=format_help(field),
        metavar=get_option_spec(field).metavar or " ",  # otherwise Typer shows <bool> for a boolean option
        envvar=_get_env_variable(field) if get_option_spec(field).env else None,
        show_envvar=False,
        show_default=False,
        readable=False,
        rich_help_panel=panel,
    )
    option_type: Any = list[str] if get_origin(get_value_type(field)) is Collection else get_value_type(field)
    option_type = str if option_type in (int, float) else option_type  # mlkit reports invalid numbers itself
    # Typer's default is always None, so that it converts only explicit values.
    annotation: Any = Annotated[option_type | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def decode_argument(value: Any) -> Any:
    """Decode the surrogate escapes with which Python passes UTF-8 arguments under an ASCII locale."""
    if isinstance(value, list):
        return list(map(decode_argument, value))
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="surrogateescape").decode(errors="replace")
    return value


def _list_option_groups(command: type[Command]) -> list[type[Params]]:
    return [command, command.source_options, ReadOptions, command.output_options, command.runtime_options]


def list_options(command: type[Command]) -> list[tuple[str, Field[Any]]]:
    """Return each option with the heading of its panel, in the order of the help: the command's own panels first."""
    options = [
        (_get_panel(group, field.name), field)
        for group in _list_option_groups(command)
        for field in fields(group)
        if not get_option_spec(field).is_positional
    ]
    option_ranks = {name: index - len(_LEADING_OPTIONS) for index, name in enumerate(_LEADING_OPTIONS)}
    panel_ranks = {
        panel: index for index, prefix in enumerate(_LAST_PANELS) for panel, _ in options if panel.startswith(prefix)
    }
    return sorted(options, key=lambda option: (panel_ranks.get(option[0], -1), option_ranks.get(option[1].name, 0)))


def _list_arguments(command: type[Command]) -> list[inspect.Parameter]:
    annotations: dict[str, Any] = {"model_file": ModelFile} if command.takes_model_file else {}
    for field in (field for field in fields(command) if get_option_spec(field).is_positional):
        argument = typer.Argument(help=get_option_spec(field).help, metavar=field.name.upper(), show_default=False)
        annotations[field.name] = Annotated[str, argument]
    keyword = inspect.Parameter.KEYWORD_ONLY
    required = [inspect.Parameter(name, keyword, annotation=annotation) for name, annotation in annotations.items()]
    return [*required, inspect.Parameter("file", keyword, default=None, annotation=InputFile)]


def build_typer_command(command: type[Command]) -> Callable[..., None]:
    """Return a function that runs the command, with a parameter for each argument and option as Typer expects."""
    options = list_options(command)

    def run_command(context: typer.Context, **values: Any) -> None:
        from_environment = set()
        for _, field in options:
            source = context.get_parameter_source(field.name)
            if source and source.name == "ENVIRONMENT":
                from_environment.add(field.name)
                if isinstance(values[field.name], list):  # Typer splits at every space
                    values[field.name] = os.environ[_get_env_variable(field)].splitlines()

        def build_group(group: type[Params]) -> Any:
            group_values = {
                field.name: try_parse_number(decode_argument(values[field.name]), get_value_type(field))
                for field in fields(group)
            }
            return (
                InputReader.from_options(group_values, from_environment)
                if group is ReadOptions
                else group(**group_values)
            )

        params, sources, inputs, output, runtime = map(build_group, _list_option_groups(command))
        run_invocation(Invocation(params, sources, inputs, output, runtime, values["file"], values.get("model_file")))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *_list_arguments(command),
        *(_build_parameter(field, panel) for panel, field in options),
        inspect.Parameter("show_help", keyword, default=None, annotation=HelpOption),
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
