"""Execution of folds and search blocks on a dask.distributed cluster."""

import logging
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from threading import Condition, Lock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from mlkit import __version__
from mlkit.core.parallel import ExecutionContext, use_execution_context
from mlkit.errors import MlkitError, UsageError
from mlkit.log_messages import format_count, log_info

ReturnValue = TypeVar("ReturnValue")

CONNECT_TIMEOUT_SECONDS = 5
"""Timeout for connecting to the scheduler, and again for its first worker. Chosen heuristically."""
POLL_INTERVAL_SECONDS = 1.0
"""Interval between polls for workers that have joined or left. Chosen heuristically."""
WORKER_LOSS_TIMEOUT_SECONDS = 30
"""Timeout after all workers are lost; a dask nanny restarts one within seconds. Chosen heuristically."""
TASKS_PER_THREAD = 2
"""Tasks in flight per worker thread: one running and one in transit."""
SPARE_SLOTS = 64
"""Extra tasks queued for workers that join during a search. Chosen heuristically."""
MAX_ATTEMPTS = 4
"""Maximum attempts for a task whose worker is lost. Chosen heuristically."""
_PACKAGE_NAMES = ("mlkit-cli", "mlkit")
"""Newer dask looks up versions by distribution name, older dask by module name."""


def _call_with_threads(function: Callable[..., ReturnValue], threads: int, *arguments: Any) -> ReturnValue:
    with use_execution_context(ExecutionContext(threads)):
        return function(*arguments)


def _get_minor_version(version: Any) -> str:
    return ".".join(str(version).split(".")[:2])


def _check_versions(versions: dict[str, Any]) -> None:
    """Reject mismatched Python or mlkit versions before sending code, since a pickle can crash another Python."""
    local_version = _get_minor_version(sys.version)
    workers = {f"the worker at {address}": info for address, info in versions["workers"].items()}
    for name, info in {"the scheduler": versions["scheduler"], **workers}.items():
        if (remote_version := _get_minor_version(info["packages"]["python"])) != local_version:
            raise MlkitError(
                f"{name} runs Python {remote_version}, and this mlkit {local_version}", "use one version everywhere"
            )
    for name, info in workers.items():
        if __version__ not in map(info["packages"].get, _PACKAGE_NAMES):
            raise MlkitError(f"{name} does not have mlkit {__version__}", "install the same version everywhere")


class DaskCluster:
    """A `ComputeCluster` that submits each task to the least busy worker whose versions have been checked."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._scattered: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()
        self._scatter_lock = Lock()
        self._slot_available = Condition()
        self._capacity: dict[str, int] = {}
        self._task_counts: Counter[str] = Counter()
        self._refresh_workers()

    def _refresh_workers(self) -> None:
        threads = self._client.nthreads()
        if threads.keys() - self._capacity.keys():
            versions = self._client.get_versions(packages=list(_PACKAGE_NAMES))
            _check_versions(versions)
            threads = {worker: count for worker, count in threads.items() if worker in versions["workers"]}
        self._capacity = {worker: TASKS_PER_THREAD * count for worker, count in threads.items()}
        self._last_refresh_time = time.monotonic()

    @property
    def slot_count(self) -> int:
        """The number of tasks that the current workers can accept concurrently."""
        return max(sum(self._capacity.values()), 1)

    @property
    def max_slot_count(self) -> int:
        """The number of tasks to queue, including spare slots for workers that may join."""
        return self.slot_count + SPARE_SLOTS

    @contextmanager
    def _acquire_worker(self) -> Iterator[str]:
        with self._slot_available:
            last_seen = time.monotonic()
            while True:
                if time.monotonic() > self._last_refresh_time + POLL_INTERVAL_SECONDS:
                    self._refresh_workers()
                if available := [
                    worker for worker, capacity in self._capacity.items() if self._task_counts[worker] < capacity
                ]:
                    break
                if self._capacity:
                    last_seen = time.monotonic()
                elif time.monotonic() > last_seen + WORKER_LOSS_TIMEOUT_SECONDS:
                    raise TimeoutError("all its workers are gone")
                self._slot_available.wait(POLL_INTERVAL_SECONDS)
            worker = min(available, key=self._task_counts.__getitem__)
            self._task_counts[worker] += 1
        try:
            yield worker
        finally:
            with self._slot_available:
                self._task_counts[worker] -= 1
                self._slot_available.notify()

    def _scatter_function(self, worker: str, function: object) -> Any:
        """Return the future of `function` on `worker`. Keys are per worker, since dask evicts replicas of one key."""
        with self._scatter_lock:
            futures = self._scattered.setdefault(function, {})
            if worker not in futures or futures[worker].status != "finished":
                [futures[worker]] = self._client.scatter([function], workers=[worker], hash=False, timeout=1)
            return futures[worker]

    def _run_once(self, function: Callable[..., ReturnValue], arguments: tuple[Any, ...]) -> ReturnValue:
        with self._acquire_worker() as worker:
            try:
                function_future = self._scatter_function(worker, function)
                threads = self._capacity[worker] // TASKS_PER_THREAD
                future = self._client.submit(
                    _call_with_threads, function_future, threads, *arguments, workers=[worker], pure=False
                )
                result: ReturnValue = future.result()
            except (CancelledError, OSError, KeyError):
                with self._slot_available:
                    self._refresh_workers()
                raise
        return result

    def run(self, function: Callable[..., ReturnValue], *arguments: Any) -> ReturnValue:
        """Run `function` on a worker and return its result, retrying if the worker is lost."""
        failure: BaseException | None = None
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._run_once(function, arguments)
            except MlkitError:
                raise
            except (CancelledError, OSError, KeyError) as error:  # dask raises these when a worker is lost
                failure = error
            except Exception as error:  # any other worker, scheduler or network error
                failure = error
                break
        cause = f"the cluster at {self._address} failed: {type(failure).__name__}: {str(failure)[:200]}"
        raise MlkitError(cause, "check its workers, or run without --scheduler") from failure


@contextmanager
def connect_cluster(address: str) -> Iterator[DaskCluster]:
    """Connect to the scheduler at `address`, yield the cluster once it has a worker, and disconnect on exit."""
    try:
        from distributed import Client
        from distributed.versions import VersionMismatchWarning
    except ImportError as error:
        remedy = 'install it from the checkout with: pip install ".[dask]"'
        raise UsageError("--scheduler needs the dask extra", remedy) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise MlkitError(f"cannot reach a dask scheduler at {address}", "check the address: tcp://HOST:8786") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError as error:
            remedy = f"start some with: dask worker {address}"
            raise MlkitError(f"the scheduler at {address} has no workers", remedy) from error
        cluster = DaskCluster(client, address)
        log_info(f"working on {format_count(len(client.nthreads()), 'worker')} at {address}")  # type: ignore[no-untyped-call]
        yield cluster
