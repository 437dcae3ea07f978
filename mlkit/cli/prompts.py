"""Interactive row entry for apply --ask, one cell at a time."""

import sys
from collections.abc import Callable, Iterator

from mlkit.data.table import Table, build_inline_table
from mlkit.errors import DataError
from mlkit.log_messages import escape_controls, log_info
from mlkit.modeling.base import AnyModel
from mlkit.options.shared import ReadOptions


def _read_rows(model: AnyModel) -> Iterator[dict[str, str]]:
    log_info("leave a cell empty if it is unknown; an empty row or Ctrl-D ends")
    hints = {feature.name: f" ({feature.input_hint})" for feature in model.rows.features}
    while True:
        cells: dict[str, str] = {}
        for name in model.input_names:
            print(escape_controls(f"{name}{hints.get(name, '')}: "), end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.buffer.readline()):
                print(file=sys.stderr)
                if cells and not sys.stdin.isatty():
                    raise DataError(f"the input ended in the middle of a row, before {name}")
                return
            cells[name] = line.decode(errors="replace").strip()
        if not any(cells.values()):
            return
        yield cells


def prompt_for_rows(
    model: AnyModel, read_options: ReadOptions, is_terminal_output: bool, process: Callable[[Table], None]
) -> None:
    """Prompt for rows and pass them to `process`: one by one if input and output are terminals, else in one batch."""
    schema = model.rows.schema
    rows = []
    is_interactive = sys.stdin.isatty() and is_terminal_output
    for cells in _read_rows(model):
        try:
            table = build_inline_table([cells], "the typed row", read_options, schema.notation)
            (process if is_interactive else model.apply)(table)
        except DataError as error:
            if not sys.stdin.isatty():
                raise
            print(escape_controls(f"{error.cause}; type the row again"), file=sys.stderr)
            continue
        rows.append(cells)
    if not rows:
        raise DataError("no row was typed")
    if not is_interactive:
        process(build_inline_table(rows, "the typed rows", read_options, schema.notation))
