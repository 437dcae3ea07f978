"""Compare the wall time and peak memory of mlkit with those of a peer script, and print a Markdown table.

python benchmarks/run.py [PATTERN] [--repeat N] [--no-peers] [--against COMMIT]
"""

import argparse
import compileall
import io
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from jobs import JOBS

ROOT = Path(__file__).resolve().parent.parent
MLKIT_COMMAND = [str(Path(sys.executable).with_name("mlkit"))]
PEER_COMMAND = [sys.executable, str(Path(__file__).resolve().with_name("peers.py"))]
MAX_REPEATED_SECONDS = 8
"""A command whose first run takes longer is not repeated."""
BASELINE_TIMEOUT_SECONDS = 120
"""A run of the --against commit that exceeds this timeout counts as failed."""

# A child process inherits its parent's peak RSS, so a small intermediate process takes the measurements.
TIMER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)
"""


class FailedRunError(Exception):
    pass


def measure_command(command, stdin_path, output_path, repeat_count):
    """Return the minimum wall time in seconds and the peak memory in MiB, over up to `repeat_count` runs."""
    shell_line = shlex.join([sys.executable, "-S", "-c", TIMER_SCRIPT, *command])
    shell_line = f"cat {shlex.quote(str(stdin_path))} | {shell_line}" if stdin_path else shell_line
    runs = []
    while len(runs) < repeat_count and not (runs and runs[0][0] > MAX_REPEATED_SECONDS):
        with output_path.open("wb") as file:
            process = subprocess.run(
                shell_line, shell=True, stdout=file, stderr=subprocess.PIPE, text=True, cwd=output_path.parent
            )
        if process.returncode:
            raise FailedRunError(f"{shlex.join(command)} failed:\n{process.stderr}")
        runs.append([float(token) for token in process.stderr.split()[-2:]])
    return min(seconds for seconds, _ in runs), max(memory for _, memory in runs)


def build_baseline_command(commit, directory):
    """Return the command that runs mlkit at `commit` with the currently installed dependencies."""
    checkout = directory / f"mlkit-{commit}"
    if not checkout.exists():
        archive = subprocess.run(["git", "archive", commit, "mlkit"], cwd=ROOT, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(checkout, filter="data")
        compileall.compile_dir(checkout, quiet=1)  # as pip would
    setup = f"import signal, sys; signal.alarm({BASELINE_TIMEOUT_SECONDS}); sys.path[0] = {str(checkout)!r}"
    return [sys.executable, "-c", f"{setup}; from mlkit.__main__ import main; main()"]


def time_mlkit(command, job, paths, stdin_path, output_path, repeat_count):
    if job.setup_command:
        for model_path in output_path.parent.glob("*.mlkit"):
            model_path.unlink()
        measure_command(
            command + [token.format(*paths) for token in job.setup_command.split()], stdin_path, output_path, 1
        )
    return measure_command(
        command + [token.format(*paths) for token in job.command.split()], stdin_path, output_path, repeat_count
    )


def run_job(job, directory, repeat_count, with_peer, baseline_command):
    """Return the table cells for `job`, and whether its output check passed."""
    paths = [str(dataset.ensure_file(directory)) for dataset in job.datasets]
    stdin_path, paths = (paths[0], ["-", *paths[1:]]) if job.from_stdin else (None, paths)
    actual_path, expected_path = directory / "actual.out", directory / "expected.out"
    baseline_cells = []
    if baseline_command:
        try:
            baseline_seconds, baseline_memory = time_mlkit(
                baseline_command, job, paths, stdin_path, actual_path, repeat_count
            )
            baseline_cells = [f"{baseline_seconds:.2f}", f"{baseline_memory:,.0f}"]
        except FailedRunError:
            baseline_cells = ["failed", "-"]
    seconds, memory = time_mlkit(MLKIT_COMMAND, job, paths, stdin_path, actual_path, repeat_count)
    cells, passed = [job.name, *baseline_cells, f"{seconds:.2f}", f"{memory:,.0f}"], True
    if not (job.peer and with_peer):
        return [*cells, *["-"] * 5], passed
    name, *options = job.peer.split()
    peer_seconds, peer_memory = measure_command(
        [*PEER_COMMAND, name, *paths, *options], stdin_path, expected_path, repeat_count
    )
    passed, summary = job.check(actual_path, expected_path) if job.check else (True, "not compared")
    peer_cells = [job.peer_name, f"{peer_seconds:.2f}", f"{peer_memory:,.0f}", f"{peer_seconds / seconds:.2f}x"]
    return [*cells, *peer_cells, summary if passed else f"DISAGREE: {summary}"], passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose name matches this")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--against", metavar="COMMIT", help="time mlkit as it was at this commit too")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "mlkit-benchmarks")
    options = parser.parse_args()
    directory = options.folder.resolve()
    directory.mkdir(exist_ok=True)
    baseline_command = options.against and build_baseline_command(options.against, directory)
    print(
        "| job |"
        + f" {options.against} s | MiB |" * bool(baseline_command)
        + " mlkit s | MiB | peer | peer s | MiB | speed-up | answers |"
    )
    print("|---|" + "--:|--:|" * bool(baseline_command) + "--:|--:|---|--:|--:|--:|---|")
    if re.search(options.pattern, "--help") and not baseline_command:
        seconds, memory = measure_command(
            [*MLKIT_COMMAND, "--help"], None, directory / "actual.out", 2 * options.repeat
        )
        print(f"| --help | {seconds:.2f} | {memory:.0f} |" + " - |" * 5)
    all_passed = True
    for job in JOBS:
        if re.search(options.pattern, job.name):
            cells, passed = run_job(job, directory, options.repeat, not options.no_peers, baseline_command)
            print("| " + " | ".join(cells) + " |", flush=True)
            all_passed &= passed
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
