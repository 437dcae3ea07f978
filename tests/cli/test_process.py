"""Behaviour that needs a subprocess: signals, resource limits, locales and terminals."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import COMMAND, IRIS, ORDERS, PENGUINS, make_noise, mlkit, needs_bash, needs_dev_full, needs_posix

needs_signals = needs_posix("signals")
needs_terminal = needs_posix("pseudo-terminals")

SHELL_COMMAND = shlex.join(COMMAND)
STALLED_WRITER = """
import sys, time
from pathlib import Path
from mlkit.io.destination import lock_file, open_transaction

def generate_chunks():
    yield b"x" * 100_000
    print("writing", flush=True)
    time.sleep(60)

with lock_file(Path(sys.argv[1])), open_transaction() as outputs:
    outputs.write(Path(sys.argv[1]), generate_chunks())
"""


def reset_signal_handlers():
    """Restore the defaults: a child inherits SIGHUP as ignored under nohup, and SIGINT in a background job."""
    for signal_number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_DFL)


def run_shell(command_line):
    return subprocess.run(["bash", "-c", command_line.replace("MLKIT", SHELL_COMMAND)], capture_output=True, text=True)


def run_in_terminal(*args, keystrokes=b"", columns=80):
    master_fd, slave_fd = os.openpty()
    environment = os.environ | {"COLUMNS": str(columns), "NO_COLOR": "1"}
    process = subprocess.Popen(
        [*COMMAND, *map(str, args)], stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=environment
    )
    os.close(slave_fd)
    os.write(master_fd, keystrokes)
    output = b""
    with open(master_fd, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(65536):
                output += chunk
        except OSError:  # Linux raises EIO once the slave side is closed
            pass
    return process.wait(), output.decode()


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"])
@needs_signals
def test_signal_during_write_preserves_existing_file(tmp_path, file, signal_name):
    output_path = file("earlier work")
    with subprocess.Popen(
        [sys.executable, "-c", STALLED_WRITER, output_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=reset_signal_handlers,
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[signal_name])
    assert output_path.read_text() == "earlier work"
    assert signal_name == "SIGKILL" or list(tmp_path.iterdir()) == [output_path]


def test_raised_signal_leaves_no_temporary_file(tmp_path, file):
    output_path = file("earlier work")
    script = STALLED_WRITER.replace("time.sleep(60)", "import signal; signal.raise_signal(signal.SIGTERM)")
    result = subprocess.run([sys.executable, "-c", script, output_path], capture_output=True)
    assert result.returncode != 0
    assert result.stderr == b""
    assert (output_path.read_text(), list(tmp_path.iterdir())) == ("earlier work", [output_path])


def test_stale_lock_is_released_after_kill(tmp_path):
    mlkit("scale --save model", stdin="x / 1 / 3")
    with subprocess.Popen([sys.executable, "-c", STALLED_WRITER, "model"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert list(tmp_path.glob(".mlkit-lock-*"))
    assert "holds 3" in mlkit("update model", stdin="x / 5").err
    assert not list(tmp_path.glob(".mlkit-lock-*"))


@needs_posix("limit on file sizes")
def test_full_disk_preserves_existing_file(tmp_path, file):
    import resource

    output_path = file("earlier work")
    result = subprocess.run(
        [*COMMAND, "scale", "-q", PENGUINS, "-o", output_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (result.returncode, result.stderr) == (
        1,
        f"mlkit scale: error: cannot write {output_path}: File too large\n",
    )
    assert (output_path.read_text(), list(tmp_path.iterdir())) == ("earlier work", [output_path])


@needs_dev_full
def test_full_stdout_is_an_error():
    result = run_shell(f"MLKIT scale -q {IRIS} > /dev/full")
    assert (result.returncode, "No space left" in result.stderr) == (1, True)


@pytest.mark.slow
@needs_bash
def test_failure_propagates_through_shell_pipeline():
    result = run_shell(f"MLKIT impute -t nope {IRIS} | MLKIT scale | MLKIT evaluate -t y; echo ${{PIPESTATUS[@]}}")
    assert result.stdout == "2 1 1\n"


@pytest.mark.slow
def test_broken_pipe_exits_silently(file):
    args = [*COMMAND, "scale", "-q", file(make_noise(60_000, 5))]
    with subprocess.Popen(args, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"v0,v1,v2,v3,v4\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_pipes_do_not_translate_bytes():
    rows = 'x,été\r\n1,"a\r\nb"\r\n3,\x1a東\r\n'
    result = subprocess.run([*COMMAND, "scale", "-c", "x"], input=rows.encode(), capture_output=True)
    expected = mlkit("scale -c x", stdin=rows)
    assert "\x1a東" in expected.out
    assert (result.stdout.decode(), result.stderr.decode()) == (expected.out, expected.err)


def test_null_device_accepts_output_and_stderr():
    result = subprocess.run([*COMMAND, "classify", "-t", "species", IRIS, "-o", os.devnull], stderr=subprocess.DEVNULL)
    assert result.returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on the address space")
def test_search_runs_under_address_space_limit(file):
    result = run_shell(f"ulimit -v 1000000; MLKIT neighbors -q -k 1 {file(make_noise(20_000, 8))}")
    assert (result.returncode, result.stdout.count("\n")) == (0, 20_001)


@pytest.mark.slow
@needs_signals
def test_sigint_stops_threaded_search_silently(file):
    args = [*COMMAND, "neighbors", "--metric", "minkowski", "-p", "0.5", "--threads", "3", file(make_noise(40_000, 4))]
    with subprocess.Popen(
        args,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=reset_signal_handlers,
    ) as process:
        assert b"minkowski distance" in process.stderr.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == (b"", b"", -signal.SIGINT)


@needs_posix("locales")
def test_ascii_locale_preserves_unicode(tmp_path):
    (tmp_path / "données.csv").write_text("größe,été\n1,thé\n2,eau\n", encoding="utf-8")
    result = run_shell("LC_ALL=POSIX PYTHONUTF8=0 PYTHONCOERCECLOCALE=0 MLKIT classify données.csv -t été -q")
    assert result.stdout == "größe,été,predicted,prob_eau,prob_thé\n1,thé,eau,1,0\n2,eau,thé,0,1\n"


@pytest.mark.slow
@pytest.mark.parametrize("command_line", ["--help", "classify -h", "--version"])
def test_help_imports_no_numerical_library(command_line):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *command_line.split()], capture_output=True, encoding="utf-8"
    )
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "pyarrow"}


def run_in_subprocess(code, *args):
    """Run mlkit with `args` in a new interpreter, where pandas is not yet imported, then execute `code`."""
    script = f"import sys; from mlkit.cli.app import run; assert not run(sys.argv[1:]); {code}"
    result = subprocess.run([sys.executable, "-c", script, *map(str, args)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_csv_to_csv_run_skips_pandas_import():
    Path("rows.csv").write_text("x,kind,y\n1,a,p\n2,b,q\n3,,p\n4,a,q\n")
    run_in_subprocess("assert 'pandas' not in sys.modules", "classify", "rows.csv", "-t", "y", "-k", 1)


@pytest.mark.slow
def test_pyarrow_detects_lazily_imported_pandas():
    Path("rows.csv").write_text("x,day\n1,3 Mar 2024\n2,\n4,5 Mar 2024\n")
    code = "import pandas, pyarrow; assert pyarrow.array(pandas.Series(['a'], dtype='category')).type.index_type"
    assert "2,4 Mar 2024" in run_in_subprocess(code, "impute", "rows.csv").replace("04 Mar", "4 Mar")


def test_shell_completion_lists_options():
    environment = {"_MLKIT_COMPLETE": "complete_bash", "COMP_WORDS": "mlkit classify --met", "COMP_CWORD": "2"}
    assert subprocess.run(COMMAND, env=os.environ | environment, capture_output=True, text=True).stdout == "--metric\n"


@needs_terminal
def test_terminal_stdin_is_a_usage_error():
    status, output = run_in_terminal("scale")
    assert (status, "pipe one in" in output) == (2, True)


@needs_terminal
def test_table_fits_terminal_width():
    status, output = run_in_terminal("classify", "-q", "-t", "species", PENGUINS)
    assert status == 0
    assert "20 of 344 rows" in output
    assert "predicted" in output
    assert max(map(len, output.splitlines())) <= 80
    assert "\x1b" not in output


@pytest.mark.slow
@needs_terminal
def test_ask_continues_after_invalid_value():
    run_shell(f"MLKIT classify {ORDERS} -t returned -c size,items --save model")
    status, output = run_in_terminal("apply", "model", "--ask", "--explain", keystrokes=b"L\nsix\nL\n6\n\n\n")
    assert status == 0
    assert "'six' is not a number" in output
    assert "row 1: yes" in output


@pytest.mark.slow
@needs_signals
def test_unbuffered_output_is_complete_or_fails(file):
    path = file(make_noise(20_000, 4))
    assert run_shell(f"ulimit -f 20; PYTHONUNBUFFERED=1 MLKIT scale -q {path} > out.csv").returncode == 1
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([*COMMAND, "scale", "-q", path], stdout=subprocess.PIPE, env=environment) as process:
        prefix = process.stdout.read(10_000)
        for signal_number in (signal.SIGSTOP, signal.SIGCONT):
            time.sleep(0.1)
            process.send_signal(signal_number)
        assert (prefix + process.stdout.read()).count(b"\n") == 20_001


@pytest.mark.slow
@needs_posix("non-blocking pipes")
def test_non_blocking_pipes_lose_no_data():
    (stdin, input_fd), (output_fd, stdout) = os.pipe(), os.pipe()
    for descriptor in (stdin, stdout):
        os.set_blocking(descriptor, False)
    with subprocess.Popen([*COMMAND, "scale", "-q"], stdin=stdin, stdout=stdout) as process:
        os.close(stdin)
        os.close(stdout)
        with open(input_fd, "wb") as source:
            source.write(b"x\n" + b"1\n2\n" * 50_000)  # exceeds the pipe buffer, so mlkit has started reading
            source.flush()
            time.sleep(0.2)
            source.write(b"3\n")
        with open(output_fd, "rb") as sink:
            assert sink.read().count(b"\n") == 100_002
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "redirection", ["--log /dev/stderr -o out.csv 2>>", "-o /dev/fd/1 >>", "-o /proc/self/fd/3 3>>"]
)
@needs_bash
def test_output_to_open_descriptor_appends(file, redirection):
    log = file("earlier work\n")
    assert run_shell(f"MLKIT impute -q {PENGUINS} {redirection} {log}").returncode == 0
    assert log.read_text().startswith(("earlier work\nrow,column", "earlier work\nspecies,"))


def test_log_cannot_overwrite_redirected_stdout():
    with open("out.csv", "wb") as stdout:
        args = [*COMMAND, "impute", PENGUINS, "--log", "out.csv"]
        result = subprocess.run(args, stdout=stdout, stderr=subprocess.PIPE)
    assert b"would overwrite" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("stderr", ["2>/dev/full", "2>&-", "2> >(true)"])
@needs_bash
def test_unwritable_stderr_preserves_exit_status(stderr):
    script = f"MLKIT classify {IRIS} -t species -o out.csv {stderr}; echo $?"
    script += f"; MLKIT evaluate out.csv -t species --min accuracy=1 -o report {stderr}; echo $?"
    assert run_shell(script).stdout == "0\n3\n"


@pytest.mark.slow
def test_concurrent_updates_are_all_applied(tmp_path, file):
    mlkit("neighbors -k 1 --scale none --save model", stdin="x / 1 / 2")
    updates = [subprocess.Popen([*COMMAND, "update", "-q", "model", file(f"x / {x}")]) for x in range(10, 16)]
    assert [update.wait() for update in updates] == [0] * 6
    assert mlkit("apply model", stdin="x / 10 / 11 / 12 / 13 / 14 / 15")["distance"] == ["0"] * 6
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
@needs_bash
def test_broken_pipe_saves_model_without_overwriting(tmp_path, file):
    command_line = f"MLKIT scale -q {file(make_noise(60_000, 5))} --save model | head -1"
    assert (run_shell(command_line).stderr, (tmp_path / "model").exists()) == ("", True)
    assert "left as it was" in run_shell(command_line).stderr


@pytest.mark.slow
def test_plots_ignore_notebook_backend(tmp_path):
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    args = [*COMMAND, "evaluate", "-t", "y", "--plot", "a.svg"]
    subprocess.run(args, input=b"y,predicted\na,a\n", env=environment, capture_output=True, check=True)
    assert "Accuracy" in (tmp_path / "a.svg").read_text("utf-8")


@pytest.mark.slow
@needs_terminal
def test_explain_output_fits_terminal_height(monkeypatch):
    monkeypatch.setenv("LINES", "24")
    lines = run_in_terminal("classify", "-q", "-t", "sex", "-k", "9", "--explain", PENGUINS)[1].splitlines()
    assert len(lines) <= 24
    assert "reasons" in "".join(lines[-15:])


@pytest.mark.slow
@needs_terminal
def test_narrow_terminal_does_not_split_words(file):
    name = "number_of_customer_service_calls"
    path = file(make_noise(30, 1).assign(**{name: [1, 2, -999] * 10, "shop": "area_code_415"}))
    for columns in (72, 80):
        lines = run_in_terminal("describe", path, columns=columns)[1].splitlines()
        assert max(map(len, lines)) <= columns
        assert sum(line.startswith(f"{name} ") for line in lines) == 3
    output = run_in_terminal("tune", PENGUINS, "-t", "specie", columns=30)[1]
    assert max(map(len, output.split("\r\n"))) <= max(30, len(str(PENGUINS)) + 4)
    assert "'specie'" in output


@pytest.mark.slow
@needs_terminal
def test_narrow_terminal_shows_assignments_and_neighbors(file):
    mlkit("regress -t v0 --save model", stdin=make_noise(30, 25))
    assert "v17        1.25" in run_in_terminal("apply", "model", "--set", "v17=1.25")[1]
    path = file("name / the first of two long names / the other of two long names")
    assert "near row 2" in run_in_terminal("neighbors", path, "--text", "name", "--show", "name")[1]


@pytest.mark.parametrize("command_line", ["--help", "classify --help", "roc -h"])
def test_help_shows_no_value_for_boolean_options(command_line):
    output = mlkit(command_line).out
    assert ("--help" in output, "<bool>" in output) == (True, False)


def test_invalid_integer_error_message():
    assert "-k needs a whole number, not 'five'" in mlkit("classify -t species -k five", IRIS, status=2).err
