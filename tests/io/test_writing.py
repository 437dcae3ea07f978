"""Output formatting, escaping, and atomic replacement of output files."""

import gzip
import json
import os
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import IRIS, join_lines, make_noise, mlkit, needs_dev_full, needs_posix

from mlkit.cli.progress import ProgressDisplay
from mlkit.data.formatting import format_numbers
from mlkit.errors import DataError
from mlkit.io.destination import lock_file, open_transaction

UNSAFE_TEXT = "[red]x[/red] :b: \x1b[2J\u202e"


def test_numbers_round_to_15_significant_digits():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-300, 300, 20_000) ** rng.integers(0, 2, 20_000)
    values = np.append(values, rng.normal(size=20_000) * 10.0 ** rng.integers(-10, 18, 20_000))
    texts = format_numbers(values).to_pylist()
    assert max(len(text.split("e")[0].replace(".", "").strip("-0")) for text in texts) == 15
    assert np.array(texts, float) == pytest.approx(values, rel=6e-15, abs=0)


def test_number_formatting_drops_rounding_noise():
    values = np.array([4.800000000000001, 0.1 + 0.2, -0.0, 3, np.nan, 1e-18, 100, 0.9999999999999999])
    assert format_numbers(values).to_pylist() == ["4.8", "0.3", "0", "3", "", "1e-18", "100", "1"]
    assert format_numbers(np.array([1.256, -0.001]), ",", 2).to_pylist() == ["1,26", "0"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\ufeffx;t / 1,5;"a;b" / 3;"c,d"', '\ufeffx;t / 0,5;"a;b" / 1;c,d'),
        ('x,t / "1,5",a / 3,b', 'x,t / "0,5",a / 1,b'),
        (" x \tt / 1.5\t a / 3\t007", " x \tt / 0.5\t a / 1\t007"),
        ("x / 1 /  / 2", 'x / 0.5 / "" / 1'),
    ],
)
def test_output_preserves_input_dialect(text, expected):
    assert mlkit("scale --method maxabs -c x", stdin=text).out == join_lines(expected)


def test_json_rows_keep_codes_as_text():
    records = mlkit(
        "scale -c x --format json", stdin='x,zip,n,big,t\n1,007,1.50,9007199254740993,"a""\\\n\x01"\n3,1,NA,1,\n'
    ).json
    assert records == [
        {"x": -1, "zip": "007", "n": 1.5, "big": "9007199254740993", "t": 'a"\\\n\x01'},
        {"x": 1, "zip": "1", "n": None, "big": "1", "t": None},
    ]
    assert json.loads(mlkit("outliers --only --format json", IRIS).out) == []


@pytest.mark.parametrize("command", ["scale --format table", "describe", "evaluate -t y", "roc -t y", "scale -c nope"])
def test_markup_is_literal_and_controls_are_escaped(command):
    text = f"y,predicted,prob_{UNSAFE_TEXT},prob_b\n{UNSAFE_TEXT},b,0.4,0.6\nb,b,0.2,0.8\nb,b,0.1,0.9\n"
    result = mlkit(command, stdin=text, status=None)
    assert r"[red]x[/red] :b: \x1b[2J\u202e" in result.out + result.err
    assert "\x1b" not in result.out + result.err


def test_csv_reports_escape_formulas():
    assert mlkit("describe --format csv", stdin="=cmd(),@x,-1 / a,b,c")["column"] == ["'=cmd()", "'@x", "-1"]
    assert "'+A1" in mlkit("evaluate -t y --format csv", stdin="y,predicted / +A1,+A1")["class"]
    assert mlkit("classify -t y --prefix =", stdin="x,y / 1,a / 2,b").out.startswith("x,y,'=predicted")


def test_piped_table_ignores_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = mlkit("classify -t species --format table", IRIS).out.splitlines()
    assert (len(lines), lines[0].split()[-1], lines[-1].split()[0]) == (152, "prob_virginica", "5.9")


@needs_posix("permissions and symlinks")
def test_overwrite_preserves_permissions_and_symlinks(tmp_path, file):
    target, link = file("x / 1 / 3"), tmp_path / "данные.csv"
    target.chmod(0o640)
    link.symlink_to(target)
    mlkit("scale -o", link, link)
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "x\n-1\n1\n", 0o640)
    assert len(list(tmp_path.iterdir())) == 2


def test_gz_extension_compresses_output(tmp_path):
    mlkit("scale -o out.csv.gz", stdin="x / 1 / 3")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == b"x\n-1\n1\n"


@needs_posix("named pipes")
def test_output_is_written_to_fifo(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    received = []
    (reader := threading.Thread(target=lambda: received.append(fifo.read_text()))).start()
    mlkit("scale -o fifo", stdin="x / 1 / 3")
    reader.join()
    assert (received, fifo.is_fifo()) == (["x\n-1\n1\n"], True)


@pytest.mark.parametrize(
    "command",
    [
        "classify -t y other.csv --train data.csv -o ./data.csv",
        "classify -t y data.csv --save data.csv",
        "classify -t y data.csv --save new -o new",
        "classify -t y data.csv -o model",
        "neighbors data.csv -o alias.csv",
        "impute data.csv --log data.csv",
        "impute data.csv --check -o data.csv",
        "describe data.csv -o data.csv",
        "tune -t y other.csv --validation data.csv -o data.csv",
        "apply model data.csv -o model",
    ],
)
def test_conflicting_output_paths_are_rejected(tmp_path, command):
    for name in ("data.csv", "other.csv"):
        (tmp_path / name).write_text(join_lines("x,y / 1,a / 2,b / 3,a"))
    os.link("data.csv", "alias.csv")
    mlkit("classify -t y data.csv --save model")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "would overwrite" in mlkit(command, status=2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_progress_logs_single_time_estimate(monkeypatch):
    messages, now = [], [0]
    monkeypatch.setattr("mlkit.cli.progress.log_info", messages.append)
    display = ProgressDisplay(shows_bar=False, clock=lambda: now[0])
    with display(5), display(12) as advance:
        for now[0] in (10, 20):
            advance(1)
    assert list(map(str, messages)) == [
        "this will take about 10 min; --recall 0.99 may be far quicker, and misses 1 neighbour in 100"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("outliers --top 5 --max outliers=0 --save model -o kept.csv", 3),
        pytest.param("outliers --save model -o /dev/full", 1, marks=needs_dev_full),
        pytest.param("impute --log kept.csv --save model -o /dev/full", 1, marks=needs_dev_full),
        ("evaluate -t v0 --predicted v1 --max mae=0 -o kept.csv --plot kept.svg", 3),
        ("scale --save kept.csv", 2),
    ],
)
def test_failed_run_replaces_no_file(tmp_path, command, status):
    mlkit("scale --save model", stdin=make_noise(30, 1))
    for name in ("kept.csv", "kept.svg"):
        (tmp_path / name).write_text("earlier work")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    mlkit(command, stdin=make_noise(50, 2), status=status)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_transaction_rolls_back_on_replace_failure(tmp_path, file):
    first_path, second_path = file("earlier work"), tmp_path / "second"
    with pytest.raises(DataError, match="second"), open_transaction() as transaction:
        transaction.write(first_path, [b"new"])
        transaction.write(tmp_path / "created", [b"new"])
        transaction.write(second_path, [b"new"])
        second_path.mkdir()
    assert (first_path.read_text(), len(list(tmp_path.iterdir()))) == ("earlier work", 2)


def test_replace_retries_after_permission_error(monkeypatch, file):
    path = file("earlier work")
    original_replace = Path.replace
    pending_errors = [PermissionError(), PermissionError()]

    def replace_or_raise(source, destination):
        if pending_errors:
            raise pending_errors.pop()
        return original_replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_or_raise)
    with open_transaction() as transaction:
        transaction.write(path, [b"new"])
    assert path.read_text() == "new"


def test_lock_serialises_writers_and_is_removed(tmp_path, file):
    path = file("0")

    def increment_counter(_):
        with lock_file(path), open_transaction() as transaction:
            transaction.write(path, [b"%d" % (int(path.read_bytes()) + 1)])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment_counter, range(120)))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("120", [path])


@needs_posix("ownership")
def test_overwrite_preserves_group_and_acl(file):
    path, attribute = file("x / 1 / 3"), "system.posix_acl_access"
    entries = [(0x01, 6, -1), (0x02, 4, 4242), (0x04, 4, -1), (0x10, 4, -1), (0x20, 0, -1)]  # user 4242 may read
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    group_id = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    try:
        os.setxattr(path, attribute, acl)
    except OSError:
        pytest.skip("the file system does not support ACLs")
    os.chown(path, -1, group_id)
    mlkit("scale -o", path, path)
    assert (path.stat().st_gid, os.getxattr(path, attribute)) == (group_id, acl)


@pytest.mark.slow
def test_neighbors_output_may_exceed_2_gib(file):
    path = file(make_noise(1100, 1).assign(id=[f"{index}{'x' * 20_000}" for index in range(1100)]))
    assert "error" not in mlkit("neighbors -k 100 -o", os.devnull, path).err
