"""Rich rendering primitives that never interpret user text as markup."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from rich import box
from rich.console import Console, RenderableType, detect_legacy_windows
from rich.table import Table
from rich.text import Text

from mlkit.io.destination import is_terminal
from mlkit.log_messages import escape_controls

STDERR = Path("stderr")
"""Sentinel for the error stream, compared by identity."""
UNBOUNDED_WIDTH = 1_000_000
"""Line width assumed for a pipe or a file. Chosen heuristically."""
MAX_UNWRAPPED_NAME_LENGTH = 40
"""Maximum length of a name that is never wrapped. Chosen heuristically."""


def make_rich_text(value: str, style: str = "") -> Text:
    """Return `value` as Rich text with control characters escaped, and markup and emoji codes uninterpreted."""
    return Text(escape_controls(value), style)


def build_rich_table(
    header: Sequence[str], rows: Iterable[Sequence[str | Text]], left_aligned: Iterable[int] = (0,), title: str = ""
) -> Table:
    """Return a Rich table whose columns are right-aligned, except those whose indices are in `left_aligned`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), title_justify="left")
    table.title = make_rich_text(title, "bold") if title else None
    left_aligned = set(left_aligned)
    for index, name in enumerate(header):
        table.add_column(make_rich_text(name), justify="left" if index in left_aligned else "right", overflow="fold")
    for row in rows:
        table.add_row(*(make_rich_text(cell) if isinstance(cell, str) else cell for cell in row))
    for column in table.columns:
        # Columns of names never wrap, so the other columns shrink instead.
        texts = [str(cell) for cell in (column.header, *islice(column.cells, 500))]
        column.no_wrap = (
            all(len(value) <= MAX_UNWRAPPED_NAME_LENGTH and " " not in value for value in texts[1:])
            and len(texts[0]) <= MAX_UNWRAPPED_NAME_LENGTH
        )
    table.min_width = len(title) or None
    return table


def _is_terminal_output(path: Path | None) -> bool:
    return is_terminal(path) or (path is STDERR and sys.stderr.isatty())


def get_output_width(path: Path | None) -> int:
    """Return the line width of the destination `path`. Pipes and files are effectively unbounded."""
    return shutil.get_terminal_size().columns if _is_terminal_output(path) else UNBOUNDED_WIDTH


def render_to_bytes(parts: Iterable[RenderableType], path: Path | None) -> list[bytes]:
    """Render `parts` vertically as UTF-8, with colour only if `path` is a terminal."""
    buffer = io.StringIO()
    # A legacy Windows console would print the colour codes literally.
    use_color = _is_terminal_output(path) and not os.environ.get("NO_COLOR") and not detect_legacy_windows()
    console = Console(
        file=buffer,
        width=get_output_width(path),
        height=1,
        force_terminal=use_color,
        legacy_windows=False,  # Rich detects a pipe or file as a legacy console, which changes the layout
        highlight=False,
        markup=False,
        emoji=False,
    )
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text) and bool(part.no_wrap))
    return ["".join(line.rstrip(" ") + "\n" for line in buffer.getvalue().rstrip("\n").split("\n")).encode()]
