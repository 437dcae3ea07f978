"""Runs mlkit in the test process, which is much faster than starting a subprocess."""

import csv
import io
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from mlkit.cli.app import run
from mlkit.data.encoding import fit_dataset
from mlkit.io.tables import read_table
from mlkit.options.shared import ColumnOptions, ReadOptions

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_data"
PENGUINS, IRIS, CANCER, DIABETES, ORDERS = (
    SAMPLES / f"{name}.csv" for name in ("penguins", "iris", "breast_cancer", "diabetes", "orders")
)
COMMAND = [sys.executable, "-m", "mlkit"]


def needs_posix(feature):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs POSIX's {feature}")


needs_bash = needs_posix("shell")
needs_dev_full = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /dev/full")


def _reject_json_constant(constant):
    raise AssertionError(f"{constant} is not JSON")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    @property
    def frame(self):
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_reject_json_constant)

    def __getitem__(self, column):
        return [row[column] for row in self.rows]

    def numbers(self, column):
        return [float(cell or "nan") for cell in self[column]]


def join_lines(text):
    """Convert 'a,b / 1,2' to newline-terminated lines."""
    return text.replace(" / ", "\n") + "\n"


def make_noise(row_count, column_count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count))).add_prefix("v")


def to_bytes(data):
    if isinstance(data, pd.DataFrame):
        data = data.to_csv(index=False)
    return (
        data if isinstance(data, bytes) else (join_lines(data) if " / " in data and "\n" not in data else data).encode()
    )


def mlkit(command_line, *extra_arguments, stdin="", status=0):
    """Run a command and assert that it exits with `status`; None accepts any exit status.

    `stdin` is bytes, text, a DataFrame, or rows separated by ' / '.
    """
    streams = {name: io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for name in ("stdout", "stderr")}
    with patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO(to_bytes(stdin))), **streams):
        exit_status = run([*command_line.split(), *map(str, extra_arguments)])
    for stream in streams.values():
        stream.flush()
    result = CommandResult(exit_status, *(stream.buffer.getvalue().decode() for stream in streams.values()))
    assert status in (None, exit_status), f"exit {exit_status}: {result.err}"
    return result


def read_dataset(path, **read_options):
    return fit_dataset(read_table(path, ReadOptions(**read_options)), ColumnOptions(), "unread")


def make_orders(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=row_count).round(3),
            "size": rng.lognormal(size=row_count).round(2),
            "shop": rng.choice(["north", "south", 'the "old" one', "two\nlines, here", f"new{seed}"], row_count),
            "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(300, size=row_count), "D"),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    return frame.assign(number=np.arange(1, row_count + 1), y=np.where(frame.x > 0, "a", "b"))
