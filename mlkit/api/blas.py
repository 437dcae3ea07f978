"""Limits BLAS to one thread during API calls.

mlkit runs its own threads, and a multithreaded BLAS would make sums depend on the thread count.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

_KMP_VARIABLE = "KMP_DUPLICATE_LIB_OK"
"""Environment variable that threadpoolctl sets on import. It is restored to leave the caller's environment intact."""


def _find_blas_libraries() -> list[Any]:
    """Return a threadpoolctl controller for each BLAS library loaded in the process."""
    import numpy  # noqa: F401  # threadpoolctl only detects loaded libraries

    was_set = _KMP_VARIABLE in os.environ
    from threadpoolctl import OpenBLASController, ThreadpoolController, register

    if not was_set:
        os.environ.pop(_KMP_VARIABLE, None)

    class RenamedOpenBlas(OpenBLASController):  # type: ignore[misc]
        """Controller for the OpenBLAS file name in numpy 2.6's Windows wheels, which threadpoolctl 3.8 misses."""

        filename_prefixes = ("scipy_openblas",)

    register(RenamedOpenBlas)
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_limited_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _set_threads(library: Any, count: int) -> None:
    """Set the thread limit of `library` to `count`, regardless of which thread set it last or sets it next."""
    from threadpoolctl import OpenBLASController

    # threadpoolctl binds OpenBLAS to the first thread that sets its limit, and silently ignores other threads.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextmanager
def _limit_libraries(libraries: Sequence[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for library in libraries:
            stack.callback(_set_threads, library, library.num_threads)
            _set_threads(library, 1)
        yield


class BlasThreadLimit:
    """A reference-counted BLAS limit: the first concurrent call sets a process-wide limit, and the last restores it."""

    def __init__(self, libraries: Sequence[Any]) -> None:
        self._per_thread = [library for library in libraries if _is_limited_per_thread(library)]
        self._per_process = [library for library in libraries if not _is_limited_per_thread(library)]
        self._lock = Lock()
        self._active_calls = 0
        self._process_limit = ExitStack()

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Limit every BLAS library to one thread within the block."""
        with self._lock:
            if not self._active_calls:
                self._process_limit.enter_context(_limit_libraries(self._per_process))
            self._active_calls += 1
        try:
            with _limit_libraries(self._per_thread):
                yield
        finally:
            with self._lock:
                self._active_calls -= 1
                if not self._active_calls:
                    self._process_limit.close()


limit_blas_threads = BlasThreadLimit(_find_blas_libraries()).acquire
