"""--scheduler across hosts, simulated by network namespaces that the test creates; one worker is disconnected."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import COMMAND, make_noise, mlkit

pytestmark = pytest.mark.slow

pytest.importorskip("distributed")

SCHEDULER = "tcp://10.99.0.1:8786"
DASK = [sys.executable, "-m", "dask"]
# Each worker logs the start of a fold, so that the test can disconnect it during that fold.
PRELOAD_SCRIPT = """
from distributed import WorkerPlugin

class TaskStartLogger(WorkerPlugin):
    def transition(self, key, start, finish, **kwargs):
        if finish == "executing":
            print("executing", flush=True)

def dask_setup(worker):
    worker.plugins["task_start_logger"] = TaskStartLogger()
"""


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Yield four namespace names. The first has the scheduler and a bridge, to which the others are connected."""
    names = [f"mlkit-{os.getpid()}-{number}" for number in range(4)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("needs permission to create network namespaces")
    with ExitStack() as stack:
        stack.callback(run_ip, f"netns delete {names[0]}")
        for arguments in (
            "link add wire type bridge",
            "address add 10.99.0.1/24 dev wire",
            "link set wire up",
            "link set lo up",
        ):
            run_ip(f"-n {names[0]} {arguments}")
        for number, name in enumerate(names[1:], 2):
            run_ip(f"netns add {name}")
            stack.callback(run_ip, f"netns delete {name}")
            run_ip(f"-n {names[0]} link add port{number} type veth peer name wire netns {name}")
            run_ip(f"-n {names[0]} link set port{number} master wire up")
            for arguments in (f"address add 10.99.0.{number}/24 dev wire", "link set wire up", "link set lo up"):
                run_ip(f"-n {name} {arguments}")
        yield names


@pytest.fixture
def start_process():
    processes = []

    def start_on_host(host, *command, **streams):
        environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "6s"}
        processes.append(
            subprocess.Popen(["ip", "netns", "exec", host, *command], text=True, env=environment, **streams)
        )
        return processes[-1]

    yield start_on_host
    for process in processes:
        process.kill()
        process.communicate()


def wait_for_log_text(text, log_path, min_count=1):
    deadline = time.monotonic() + 90
    while Path(log_path).read_text().count(text) < min_count:
        assert time.monotonic() < deadline, Path(log_path).read_text()
        time.sleep(0.02)


def test_folds_survive_worker_network_loss(hosts, start_process):
    rows = make_noise(600, 4)
    rows.assign(y=rows.iloc[:, 0] * rows.iloc[:, 1]).to_csv("rows.csv", index=False)
    arguments = ["pipeline", "impute | regress --auto", "rows.csv", "-t", "y"]
    Path("task_start_logger.py").write_text(PRELOAD_SCRIPT)
    with open("scheduler.log", "w") as log:
        start_process(hosts[0], *DASK, "scheduler", "--host", "10.99.0.1", "--no-dashboard", stderr=log)
    for number in (1, 2):
        options = f"--host 10.99.0.{number + 1} --nthreads 1 --no-nanny --no-dashboard --preload task_start_logger.py"
        with open(f"worker{number}.log", "w") as log:
            start_process(hosts[number], *DASK, "worker", SCHEDULER, *options.split(), stdout=log, stderr=log)
    wait_for_log_text("Register worker", "scheduler.log", min_count=2)

    job = start_process(
        hosts[3], *COMMAND, *arguments, "--scheduler", SCHEDULER, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    wait_for_log_text("executing", "worker1.log")
    run_ip(f"-n {hosts[0]} link set port2 down")
    stdout, stderr = job.communicate(timeout=120)

    assert (job.returncode, stdout) == (0, mlkit("", *arguments).out), stderr
    assert Path("worker2.log").read_text().count("executing") == 5
