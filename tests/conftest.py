"""Fixtures shared by all tests."""

import itertools
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command sets it, before numpy loads

import pytest
from harness import make_orders, mlkit, to_bytes

from mlkit.core.distance.space import MetricSpace
from mlkit.io import source
from mlkit.io.csv import chunks


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path, tmp_path_factory):
    """Unset the MLKIT_* variables, and give each test its own working directory and cache directory."""
    for name in [name for name in os.environ if name.startswith("MLKIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):  # isolates the provenance records
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def file(tmp_path):
    """A function that writes `data`, of any type that `to_bytes` accepts, to a new file and returns its path."""
    file_numbers = itertools.count()

    def write_file(data, suffix=".csv"):
        path = tmp_path / f"file{next(file_numbers)}{suffix}"
        path.write_bytes(to_bytes(data))
        return path

    return write_file


@pytest.fixture
def measured_pair_counts(monkeypatch):
    """The pair count of each exact distance computation: a machine-independent measure of search cost."""
    pair_counts, compute_distances = [], MetricSpace.compute_distances

    def count_and_compute(space, queries, query, stored, row):
        pair_counts.append(len(row))
        return compute_distances(space, queries, query, stored, row)

    monkeypatch.setattr(MetricSpace, "compute_distances", count_and_compute)
    return pair_counts


@pytest.fixture
def run_chunked(monkeypatch):
    """A function that runs `mlkit` on input chunks of about `size` bytes. The fixture also writes train.csv."""

    def run_command(*arguments, size=6000, **keywords):
        with monkeypatch.context() as patch:
            parse_calls, parse_table = [], chunks.parse_table
            patch.setattr(
                chunks, "parse_table", lambda *parse_arguments: parse_calls.append(1) or parse_table(*parse_arguments)
            )
            patch.setattr(chunks, "SAMPLE_BYTES", 2000)
            patch.setattr(chunks.ChunkSizing, "compute_sizes", lambda self, sample: (size, 2 * size))
            patch.setattr(source, "CHUNK_BYTES", 500)
            result = mlkit(*arguments, **keywords)
        assert len(parse_calls) > 1 or result.status
        return result

    make_orders(200, 0).to_csv("train.csv", index=False)
    return run_command
