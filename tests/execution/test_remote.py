"""--scheduler, with a real scheduler and two worker processes on loopback."""

import os
import platform
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from unittest.mock import Mock

import pytest
from harness import COMMAND, IRIS, make_noise, mlkit

from mlkit import __version__
from mlkit.core.parallel import parallel_imap
from mlkit.errors import MlkitError
from mlkit.execution.remote import POLL_INTERVAL_SECONDS, DaskCluster, connect_cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster, distributed.Client(cluster) as connection:
        yield connection


def run_subprocess(command_line, *args):
    return subprocess.run([*COMMAND, *command_line.split(), *args], capture_output=True, encoding="utf-8", timeout=200)


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.slow
def test_remote_output_matches_local(client, file):
    path = file(make_noise(3000, 6).round(1).mask(make_noise(3000, 6, seed=1) > 1.8).assign(y=[0, 1, 2] * 1000))
    for command_line in ("classify -t y --explain --ties first", "impute -t y", "outliers -t y --metric manhattan"):
        initial_task_count = count_executed_tasks(client)
        remote = run_subprocess(command_line, path, "--scheduler", client.scheduler.address)
        assert (remote.returncode, remote.stdout) == (0, run_subprocess(command_line, path).stdout)
        assert count_executed_tasks(client) > initial_task_count


@pytest.mark.slow
def test_remote_recall_output_matches_local(client, monkeypatch):
    monkeypatch.setattr("mlkit.core.search.recall.MIN_SPEEDUP", 1e-6)
    local = mlkit("neighbors --recall 0.9", stdin=make_noise(5000, 8))
    remote = mlkit("neighbors --recall 0.9 --scheduler", client.scheduler.address, stdin=make_noise(5000, 8))
    assert (remote.out, "against the exact search" in remote.err, count_executed_tasks(client) > 0) == (
        local.out,
        True,
        True,
    )


@pytest.mark.slow
def test_remote_folds_propagate_warnings_and_errors(client):
    rows = make_noise(120, 3).assign(y=["a", "b"] * 60)
    remote_options = ["-t", "y", "--scheduler", client.scheduler.address]
    for args in (["classify", "--auto"], ["pipeline", "impute | classify"], ["outliers", "--method", "labels"]):
        initial_task_count = count_executed_tasks(client)
        assert mlkit("", *args, *remote_options, stdin=rows).out == mlkit("", *args, "-t", "y", stdin=rows).out
        assert count_executed_tasks(client) >= initial_task_count + 5
    leakage_result = mlkit("pipeline", "scale | classify", *remote_options, stdin=rows.assign(answer=rows.y + "!"))
    assert leakage_result.err.count("warning:") == 1
    error_result = mlkit("pipeline", "scale | classify -k 100", *remote_options, stdin=rows, status=2)
    assert "-k 100 is more than the 96 rows" in error_result.err


@pytest.mark.slow
def test_run_survives_killing_all_workers(client, file):
    command_line, path = "neighbors -k 2 --metric minkowski -p 0.5", file(make_noise(3500, 4))
    worker_pids = list(client.run(os.getpid).values())
    results = []
    thread = threading.Thread(
        target=lambda: results.append(run_subprocess(command_line, path, "--scheduler", client.scheduler.address))
    )
    thread.start()
    while thread.is_alive() and not count_executed_tasks(client):
        time.sleep(0.02)
    assert thread.is_alive()
    for pid in worker_pids:
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    thread.join()
    assert (results[0].returncode, results[0].stdout) == (0, run_subprocess(command_line, path).stdout), results[
        0
    ].stderr


def test_unreachable_scheduler_error_names_address(monkeypatch):
    monkeypatch.setattr("mlkit.execution.remote.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        assert (
            f"cannot reach a dask scheduler at {address}" in mlkit("neighbors --scheduler", address, IRIS, status=1).err
        )


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in mlkit("neighbors --scheduler tcp://127.0.0.1:1", IRIS, status=2).err


@pytest.mark.slow
def test_late_worker_receives_tasks(client):
    with connect_cluster(client.scheduler.address) as cluster:
        initial_pids = set(client.run(os.getpid).values())
        client.cluster.scale(3)
        client.wait_for_workers(3)
        time.sleep(POLL_INTERVAL_SECONDS)
        get_pid = partial(os.getpid)
        assert set(parallel_imap(lambda _: cluster.run(get_pid), range(60), cluster.max_slot_count)) - initial_pids


@pytest.mark.parametrize(
    ("packages", "message"), [({"python": "3.9.1.final.0"}, "Python 3.9"), ({"mlkit": None}, "mlkit")]
)
def test_version_mismatch_fails_before_submission(packages, message):
    local_versions = {"python": platform.python_version(), "mlkit": __version__}
    client = Mock(spec=["nthreads", "get_versions"])
    client.nthreads.return_value = {"w": 1}
    client.get_versions.return_value = {
        "scheduler": {"packages": local_versions},
        "workers": {"w": {"packages": local_versions | packages}},
    }
    with pytest.raises(MlkitError, match=message):
        DaskCluster(client, "somewhere")
