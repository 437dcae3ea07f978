"""The Typer app, and the only code that converts errors to messages and exit statuses."""

import os
from dataclasses import fields
from typing import Annotated

import typer

from mlkit import __version__
from mlkit.cli.messages import ConsoleHandler
from mlkit.cli.parameters import HelpOption, build_typer_command, decode_argument, list_options
from mlkit.commands import COMMANDS, PANELS, load_command
from mlkit.errors import ClosedPipeError, GateError, MlkitError
from mlkit.options.base import get_option_names
from mlkit.reporting.command_line import command_context, format_shell_command


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"mlkit {__version__}")
        raise typer.Exit


def _define_root_options(
    version: Annotated[
        bool | None,
        typer.Option("--version", callback=_show_version, is_eager=True, metavar=" ", help="Show the version."),
    ] = None,
    show_help: HelpOption = None,
) -> None:
    """Nearest-neighbour learning on CSV files.

    Commands read a file or stdin, and pipe into each other:

      mlkit classify sample_data/penguins.csv -t species | mlkit evaluate -t species
    """


def build_app(command_names: list[str]) -> typer.Typer:
    """Build the app with options only for `command_names`, since building all would double the start-up time."""
    app = typer.Typer(
        context_settings={"help_option_names": []},
        pretty_exceptions_enable=False,
        rich_markup_mode="rich",
    )
    app.callback()(_define_root_options)
    for panel, names in PANELS.items():
        for name in names:
            if name in command_names or not command_names:
                command = load_command(name)
                app.command(name, help=command.__doc__, rich_help_panel=panel)(
                    build_typer_command(command) if command_names else lambda: None
                )
    return app


def _create_handler(command: str | None) -> ConsoleHandler:
    """Return a console handler for the options of `command`. A pipeline's options include those of its steps."""
    if command not in COMMANDS:
        return ConsoleHandler("mlkit")
    options = [field for _, field in list_options(load_command(command))]
    if command == "pipeline":
        from mlkit.pipelines.options import STEPS

        options += [field for step in STEPS.values() for field in fields(step)]
    option_names = {name for field in options for name in get_option_names(field)}
    return ConsoleHandler(f"mlkit {command}", option_names | {"--help"})


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit status. Errors are written to stderr."""
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    command_names = [command] if command in COMMANDS else []
    if not command_names and "_MLKIT_COMPLETE" in os.environ:
        command_names = list(COMMANDS)
    handler = _create_handler(command)
    with handler.install(), command_context(format_shell_command(decode_argument(arguments))):
        try:
            group = typer.main.get_command(build_app(command_names))
            for option in group.params:
                option.metavar = " "  # otherwise Typer shows <bool> for the completion options
            return int(group(arguments or ["--help"], prog_name="mlkit", standalone_mode=False) or 0)
        except ClosedPipeError as error:
            return error.status
        except MlkitError as error:
            handler.write_error("gate missed" if isinstance(error, GateError) else "error", error)
            return error.status
        except typer.TyperException as error:
            handler.write_message(
                f"error: {error.format_message()}",
                f"see mlkit {command + ' ' if command_names and command else ''}--help",
            )
            return error.exit_code
        except MemoryError:
            handler.write_message("error: out of memory", "use fewer rows or columns, or a machine with more")
            return 1
        except OSError as error:  # raised when Typer itself prints the help or version
            handler.write_message(f"error: {error.strerror or error}")
            return 1
        except typer.Abort:
            return 1
