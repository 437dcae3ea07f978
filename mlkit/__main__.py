"""Process entry point: signal handling, standard streams and exit status."""

import gc
import io
import os
import signal
import sys
import warnings
from contextlib import suppress

from mlkit.core.resources import read_address_space_limit
from mlkit.streams import STDERR, STDIN, STDOUT, BestEffortStream, DescriptorStream

_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def _replace_streams() -> None:
    """Replace the standard streams, which lose data when unbuffered or non-blocking. A closed stream stays None."""

    def wrap_buffer(buffer: io.BufferedReader | io.BufferedWriter) -> io.TextIOWrapper:
        return io.TextIOWrapper(buffer, "utf-8", "surrogateescape", newline="\n", line_buffering=True)

    if sys.stdin:
        sys.stdin = wrap_buffer(io.BufferedReader(DescriptorStream(STDIN)))
    if sys.stdout:
        sys.stdout = wrap_buffer(io.BufferedWriter(DescriptorStream(STDOUT, "wb")))
    if sys.stderr:
        sys.stderr = wrap_buffer(io.BufferedWriter(BestEffortStream(STDERR, "wb")))


def main() -> None:
    """Run the command line and terminate the process with its exit status."""
    gc.disable()  # until the libraries are loaded: garbage collection takes a fifth of start-up time
    # mlkit runs its own threads, so BLAS need not start any.
    os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))
    # Plots are only written to files, and matplotlib fails to load if MPLBACKEND names a missing notebook backend.
    os.environ.pop("MPLBACKEND", None)
    if read_address_space_limit():  # Arrow's default allocator is faster, but reserves a GiB at a time
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # The default action terminates the process immediately, without a traceback or waiting for threads.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _replace_streams()
    if not sys.warnoptions:
        warnings.simplefilter("ignore")  # library warnings target programmers; mlkit logs its own

    from mlkit.cli.app import run

    status = run(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # all output is flushed, so skip the slow interpreter shutdown


if __name__ == "__main__":
    main()
