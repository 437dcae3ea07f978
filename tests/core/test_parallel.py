"""Parallel maps, and the resource limits on the thread count."""

import threading

import pytest

from mlkit.core.parallel import (
    ExecutionContext,
    get_execution_context,
    map_long_jobs,
    parallel_imap,
    use_execution_context,
)
from mlkit.core.resources import count_available_cores, resolve_thread_count


@pytest.mark.parametrize("thread_limit", [0, 1])
def test_map_tolerates_thread_start_failure(monkeypatch, thread_limit):
    start_thread, started = threading.Thread.start, []

    def start_within_limit(thread):
        if len(started) >= thread_limit:
            raise RuntimeError("can't start new thread")
        started.append(start_thread(thread))

    monkeypatch.setattr(threading.Thread, "start", start_within_limit)
    assert list(parallel_imap(abs, range(-20, 0), threads=4)) == list(range(20, 0, -1))


def test_nested_map_inherits_thread_and_context():
    def run_job(_):
        thread_ids = set(parallel_imap(lambda _: threading.get_ident(), range(5)))
        return thread_ids == {threading.get_ident()}, get_execution_context().threads

    with use_execution_context(ExecutionContext(threads=3)):
        assert set(parallel_imap(run_job, range(20))) == {(True, 3)}


def test_exception_propagates_without_leaking_threads():
    initial_threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(parallel_imap(lambda number: 1 / number, range(-5, 100), threads=3))
    assert set(threading.enumerate()) <= initial_threads


@pytest.fixture
def eight_cores(monkeypatch, tmp_path):
    monkeypatch.setattr("mlkit.core.resources.CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("mlkit.core.resources.PROCESS_LIMITS", tmp_path / "limits")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)


@pytest.mark.parametrize(("quota", "expected_cores"), [("150000 100000", 2), ("max 100000", 8), ("1600000 100000", 8)])
def test_cgroup_v2_quota_limits_cores(eight_cores, tmp_path, quota, expected_cores):
    (tmp_path / "cpu.max").write_text(quota)
    assert count_available_cores() == expected_cores


@pytest.mark.parametrize(("quota", "expected_cores"), [(250_000, 3), (5000, 1), (-1, 8)])
def test_cgroup_v1_quota_limits_cores(eight_cores, tmp_path, quota, expected_cores):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu" / "cpu.cfs_quota_us").write_text(f"{quota}\n")
    (tmp_path / "cpu" / "cpu.cfs_period_us").write_text("100000\n")
    assert count_available_cores() == expected_cores


@pytest.mark.parametrize(("limit", "expected_threads"), [("unlimited", 8), (3 << 30, 4), (500 << 20, 1)])
def test_address_space_limits_thread_count(eight_cores, tmp_path, limit, expected_threads):
    (tmp_path / "limits").write_text(f"Max stack size  8388608  unlimited\nMax address space  {limit}  unlimited\n")
    assert resolve_thread_count(None) == expected_threads


def test_thread_count_without_limit_files(eight_cores):
    assert resolve_thread_count(None) == 8
    assert resolve_thread_count(5) == 5


@pytest.mark.parametrize(("thread_count", "threads_per_job"), [(1, [1] * 5), (2, [1, 1, 1, 1, 2]), (16, [4] * 5)])
def test_long_jobs_divide_threads(thread_count, threads_per_job):
    with use_execution_context(ExecutionContext(thread_count)):
        assert map_long_jobs(lambda job: (job, get_execution_context().threads), range(5)) == list(
            enumerate(threads_per_job)
        )
