"""Creation of a call's workers from --threads and --scheduler."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from mlkit.core.parallel import ExecutionContext, ProgressCallback, use_execution_context
from mlkit.core.resources import resolve_thread_count
from mlkit.options.shared import RuntimeOptions, SchedulerOptions


@contextmanager
def start_workers(
    runtime: RuntimeOptions, progress: Callable[[int], AbstractContextManager[ProgressCallback]] | None = None
) -> Iterator[None]:
    """Run the block on the threads or dask cluster that `runtime` requests."""
    workers = ExecutionContext(resolve_thread_count(runtime.threads))
    with ExitStack() as stack:
        if progress:
            workers = replace(workers, track_progress=progress)
        if isinstance(runtime, SchedulerOptions) and runtime.scheduler:
            from mlkit.execution.remote import connect_cluster

            workers = replace(workers, cluster=stack.enter_context(connect_cluster(runtime.scheduler)))
        with use_execution_context(workers):
            yield
