"""CPU and address-space limits on the thread count. A limit whose file is absent, as on Windows, does not apply."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
"""The mount point of Linux control groups."""
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""The files that hold the CPU quota and its period, in cgroup v2 and v1."""
PROCESS_LIMITS = Path("/proc/self/limits")
"""The Linux file that lists the process's resource limits."""
MAX_THREADS = 16
"""Maximum thread count, since each thread needs its own memory. Heuristic."""
THREAD_BYTES = 768 << 20
"""Address space budgeted per thread. Heuristic.

Stacks, heaps and the BLAS buffer reserve about a third of it.
"""


def _read_cpu_quota() -> int | None:
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # version 2 writes "max" for no quota
            text = " ".join((CGROUP_ROOT / name).read_text("ascii") for name in names)
            quota, period = map(int, text.split())
            if quota > 0:  # version 1 writes -1 for no quota
                return math.ceil(quota / period)
    return None


def count_available_cores() -> int:
    """Return the number of cores in the CPU affinity mask, capped by the container's quota, which the mask omits."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _read_cpu_quota() or cores)


def read_address_space_limit() -> int | None:
    """Return the bytes that `ulimit -v` allows, or None if it is not set."""
    with suppress(OSError):
        limit = re.search(r"^Max address space +(\d+)", PROCESS_LIMITS.read_text("ascii"), re.MULTILINE)
        return int(limit[1]) if limit else None
    return None


def _compute_thread_limit() -> int:
    """Return how many threads fit in the address space. BLAS and Arrow abort if a thread cannot allocate buffers."""
    limit = read_address_space_limit()
    return MAX_THREADS if limit is None else max(1, limit // THREAD_BYTES)


def resolve_thread_count(requested: int | None) -> int:
    """Return the `requested` thread count, capped by `MAX_THREADS`, the available cores and the address space."""
    return min(requested or MAX_THREADS, MAX_THREADS, count_available_cores(), _compute_thread_limit())
