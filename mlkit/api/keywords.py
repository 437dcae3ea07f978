"""Keywords of each Python function: the command's options, except those that control printing."""

from functools import cache
from pathlib import Path

from mlkit.commands import load_command
from mlkit.options.base import Params, declare_option
from mlkit.options.learning import OverrideOptions
from mlkit.options.shared import (
    Command,
    ReadOptions,
    RowOutputOptions,
    RuntimeOptions,
    SchedulerOptions,
    SelectionOptions,
)
from mlkit.persistence.options import Update


class WriteOptions(SelectionOptions):
    """Keywords that select the result's rows and columns and write them to a file."""

    output: Path | None = declare_option(
        None, "Write the rows here instead of returning them; a long input is processed in chunks."
    )


class ApplyOptions(OverrideOptions, WriteOptions, ReadOptions, SchedulerOptions):
    """The keywords of `mlkit.apply`."""


class UpdateOptions(Update, ReadOptions, RuntimeOptions):
    """The keywords of `mlkit.update`."""


@cache
def build_keyword_class(name: str) -> type[Command]:
    """Return a subclass of the command `name` that also has the options of its shared groups."""
    command = load_command(name)
    groups = [
        command.source_options,
        WriteOptions if command.output_options is RowOutputOptions else Params,
        ReadOptions,
    ]
    bases = (command, *(group for group in groups if group is not Params), command.runtime_options)
    return type(f"{command.__name__}Keywords", bases, {})
