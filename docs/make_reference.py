"""Print docs/commands.md, generated from the commands' help texts."""

import inspect

from mlkit.cli.parameters import format_help, get_option_names, list_options
from mlkit.commands import COMMANDS, load_command
from mlkit.options.base import get_option_spec

HEADER = """# Command reference

Generated from the help by `python docs/make_reference.py > docs/commands.md`.

Input is one CSV file, or stdin. Exit status: 0 success, 1 data error, 2 usage error, 3 a failed gate. Log messages and
errors go to stderr. Options that several commands share are described once, [at the end](#shared-options).
"""
MIN_COMMANDS_FOR_SHARED_OPTION = 4


def get_examples(name):
    """Return the example lines in the help of the command `name`."""
    return [line.strip() for line in inspect.getdoc(load_command(name)).splitlines() if line.startswith("  ")]


def format_row(field):
    metavar = get_option_spec(field).metavar
    usage = ", ".join(get_option_names(field)) + f" {metavar}" * bool(metavar)
    return f"| `{usage}` | {format_help(field)} |".replace("jazz|", r"jazz\|").replace("<", "&lt;").replace("*", r"\*")


def format_table(rows):
    return "\n".join(["| option | meaning |", "|---|---|", *rows])


def build_reference():
    """Return the Markdown text of docs/commands.md."""
    options_by_command = {
        name: [(panel, field, format_row(field)) for panel, field in list_options(load_command(name))]
        for name in COMMANDS
    }
    all_rows = [row for options in options_by_command.values() for *_, row in options]
    blocks, shared_rows_by_panel = [HEADER.rstrip()], {}
    for name in COMMANDS:
        command = load_command(name)
        description = [line for line in inspect.getdoc(command).splitlines() if line and not line.startswith("  ")]
        command_rows, shared_names = [], []
        for panel, field, row in options_by_command[name]:
            if all_rows.count(row) >= MIN_COMMANDS_FOR_SHARED_OPTION:
                shared_rows_by_panel.setdefault(panel, {})[row] = None
                shared_names.append(f"`{get_option_names(field)[0]}`")
            else:
                command_rows.append(row)
        blocks += [f"## {name}", f"`mlkit {name} {'MODEL ' * command.takes_model_file}[FILE]`"]
        blocks += [" ".join(description).replace("<", "&lt;"), "\n".join(["```sh", *get_examples(name), "```"])]
        blocks += [format_table(command_rows)] * bool(command_rows) + [f"Shared options: {' '.join(shared_names)}"]
    blocks.append("## Shared options")
    for panel, rows in shared_rows_by_panel.items():
        blocks += [f"### {panel}", format_table(rows)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(build_reference(), end="")
