"""Concurrent API calls restore the host application's BLAS thread limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from harness import IRIS
from threadpoolctl import OpenBLASController, ThreadpoolController

import mlkit
from mlkit.api.blas import BlasThreadLimit

HOST_THREAD_COUNT = 3


class PausedCall:
    """An API call on a thread that outlives it. The object is also the input path, and blocks in `__fspath__`."""

    def __init__(self, stack):
        self._entered = threading.Event()
        self._resume = threading.Event()
        executor = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(self._resume.set)
        self._future = executor.submit(mlkit.scale, self)
        self._future.add_done_callback(lambda _: self._entered.set())
        self._entered.wait()

    def __fspath__(self):
        self._entered.set()
        self._resume.wait()
        return str(IRIS)

    def finish_call(self):
        self._resume.set()
        assert len(self._future.result()) == 150


class PerThreadLibrary(threading.local):
    internal_api = "mkl"
    num_threads = HOST_THREAD_COUNT

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture
def blas():
    """Yield the controller of numpy's BLAS only; scikit-learn, which other tests import, loads a second BLAS."""
    if np.show_config("dicts")["Build Dependencies"]["blas"]["name"] != "scipy-openblas":
        pytest.skip("needs the OpenBLAS of numpy's wheels, whose limit holds for the whole process")
    openblas = ThreadpoolController().select(internal_api="openblas")
    paths = [library.filepath for library in openblas.lib_controllers if "numpy" in library.filepath]
    controller = openblas.select(filepath=paths)
    with controller.limit(limits=HOST_THREAD_COUNT):
        OpenBLASController.clear_controlling_thread()  # as if BLAS had started with HOST_THREAD_COUNT threads
        yield controller


def get_thread_count(blas):
    return blas.lib_controllers[0].num_threads


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_last_overlapping_call_restores_limit(blas, order):
    with ExitStack() as stack:
        calls = [PausedCall(stack), PausedCall(stack)]
        for index in order:
            assert get_thread_count(blas) == 1
            calls[index].finish_call()
        assert get_thread_count(blas) == HOST_THREAD_COUNT


def test_host_can_set_limit_after_call(blas):
    """The call runs on another thread, which stays alive."""
    with ExitStack() as stack:
        PausedCall(stack).finish_call()
        with blas.limit(limits=2):
            assert get_thread_count(blas) == 2


def test_call_overrides_limit_from_another_thread(blas):
    with blas.limit(limits=2), ExitStack() as stack:
        call = PausedCall(stack)
        assert get_thread_count(blas) == 1
        call.finish_call()
        assert get_thread_count(blas) == 2


def test_thread_local_limit_is_restored_per_thread():
    library = PerThreadLibrary()
    limit = BlasThreadLimit([library])
    with ThreadPoolExecutor(1) as executor, ExitStack() as second_call:
        with limit.acquire():
            executor.submit(second_call.enter_context, limit.acquire()).result()
            assert library.num_threads == 1
        assert library.num_threads == HOST_THREAD_COUNT
        assert executor.submit(lambda: library.num_threads).result() == 1
        executor.submit(second_call.close).result()
        assert executor.submit(lambda: library.num_threads).result() == HOST_THREAD_COUNT
