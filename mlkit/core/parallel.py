"""Parallel execution on threads and, optionally, a compute cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
ProgressCallback = Callable[[int], None]

PREFETCH_PER_THREAD = 3
"""Items submitted ahead per thread, so that no thread waits for the consumer. Heuristic."""
MIN_PARALLEL_ROWS = 20_000
"""On shorter columns, threads only contend for the GIL. Heuristic."""


class ComputeCluster(Protocol):
    """An executor that runs calls on other machines."""

    @property
    def slot_count(self) -> int:
        """The number of calls that can run concurrently."""

    @property
    def max_slot_count(self) -> int:
        """`slot_count`, plus an allowance for workers that have yet to join."""

    def run(self, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        """Return `function(*arguments)`, computed on any worker. `function` is sent to each worker once."""


def _ignore_progress(total: int) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(lambda increment: None)


@dataclass(frozen=True)
class ExecutionContext:
    """The threads, cluster and progress display available to one call. No result depends on them."""

    threads: int = 1
    track_progress: Callable[[int], AbstractContextManager[ProgressCallback]] = _ignore_progress
    cluster: ComputeCluster | None = None
    is_pooled: bool = False
    """Whether the caller is already inside one of several parallel jobs."""


_execution_context: ContextVar[ExecutionContext] = ContextVar("workers")


def get_execution_context() -> ExecutionContext:
    """Return the context of the innermost `use_execution_context`, or a single-threaded default."""
    return _execution_context.get(ExecutionContext())


@contextmanager
def use_execution_context(execution: ExecutionContext) -> Iterator[None]:
    """Make `execution` current within the block, without affecting the rest of the process."""
    token = _execution_context.set(execution)
    try:
        yield
    finally:
        _execution_context.reset(token)


def _start_threads(pool: ThreadPoolExecutor, count: int) -> bool:
    """Start `count` threads and return whether all started. A failure to start one later would lose its work item."""
    all_started = threading.Event()
    try:
        for _ in range(count):
            pool.submit(all_started.wait)
    except RuntimeError:
        return False
    finally:
        all_started.set()
    return True


def parallel_imap(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> Iterator[Outcome]:
    """Yield `function(item)` for each of `items` in order, computed on threads with bounded prefetching.

    Nested calls run on the calling thread.
    """
    items = list(items)
    execution = get_execution_context()
    threads = min(threads or execution.threads, len(items))
    if threads <= 1 or execution.is_pooled:
        yield from map(function, items)
        return
    with use_execution_context(replace(execution, track_progress=_ignore_progress, is_pooled=True)):
        context = copy_context()
    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        if not _start_threads(pool, threads):
            yield from map(function, items)
            return
        for item in items:
            pending.append(pool.submit(context.copy().run, function, item))
            if len(pending) > PREFETCH_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Return `function(item)` for each of `items` in order, computed on the current context's threads."""
    return list(parallel_imap(function, items))


def track_progress(total: int) -> AbstractContextManager[ProgressCallback]:
    """Return a context manager that shows progress towards `total` and yields a callback taking each increment."""
    return get_execution_context().track_progress(total)


def map_with_progress(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> list[Outcome]:
    """Return the results as `parallel_map` does, and report progress per item."""
    items = list(items)
    results = []
    with track_progress(len(items)) as advance:
        for result in parallel_imap(function, items, threads):
            results.append(result)
            advance(1)
    return results


def map_long_jobs(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Return the results as `map_with_progress` does, for a few long jobs. Concurrent jobs divide the threads."""
    items = list(items)
    execution = get_execution_context()
    if execution.is_pooled:
        return list(map(function, items))

    def run_with_threads(threads: int, item: Item) -> Outcome:
        with use_execution_context(replace(execution, threads=threads, track_progress=_ignore_progress)):
            return function(item)

    remainder_start = len(items) - len(items) % execution.threads
    results = []
    with track_progress(len(items)) as advance:
        for batch in filter(None, (items[:remainder_start], items[remainder_start:])):
            for result in parallel_imap(partial(run_with_threads, -(-execution.threads // len(batch))), batch):
                results.append(result)
                advance(1)
    return results


def map_columns(function: Callable[[Any], Outcome], columns: Iterable[Any], row_count: int) -> list[Outcome]:
    """Return `function(column)` for each of `columns`, on threads only if `row_count` reaches `MIN_PARALLEL_ROWS`."""
    return list(parallel_imap(function, columns, None if row_count >= MIN_PARALLEL_ROWS else 1))
