"""Chunked input must give the same output, log messages and errors as unchunked input."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import make_orders, mlkit, needs_dev_full

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "command_line",
    [
        "classify -t y --min-confidence 0.7",
        "classify -t y --explain",
        "regress -t x -C y --interval 0.8",
        "neighbors -k 2 --show shop",
        "impute -t y --indicator --log log.csv",
        "impute -t y --draw --log log.csv",
        "outliers -t y --method knn --threshold 1 --only --max outliers=1%",
        "outliers -t y --method zscore --blank --log log.csv",
        "cluster -t y",
        "reduce -t y",
        "scale",
        "pipeline impute|scale|classify -t y --explain --log log.csv",
        "pipeline impute|outliers|reduce -t y --max outliers=1% --log log.csv",
        "classify -t y --format json",
        "neighbors -k 1 --show shop --format json",
        "scale --format json",
        "outliers -t y --method knn --threshold 2 --only --format json",
    ],
)
def test_chunked_run_matches_unchunked(run_chunked, command_line):
    def collect_outputs(runner):
        result, log_path = (
            runner(f"{command_line} --train train.csv", stdin=make_orders(800, 1), status=None),
            Path("log.csv"),
        )
        log_text = log_path.read_text() if log_path.exists() else None
        log_path.unlink(missing_ok=True)
        return result.status, result.out, sorted(result.err.splitlines()), log_text

    expected = collect_outputs(mlkit)
    assert expected[1]
    assert collect_outputs(run_chunked) == expected


SERIALIZERS = {
    "plain": lambda frame: frame.to_csv(index=False).encode(),
    "crlf and a mark": lambda frame: frame.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "old mac": lambda frame: frame.to_csv(index=False, lineterminator="\r").encode(),
    "european": lambda frame: frame.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y").encode(),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "titled": lambda frame: b"# exported\n" + frame.to_csv(index=False).encode() + b",,,,,\n" * 2000,
    "late column": lambda frame: frame.assign(size=frame["size"][500:]).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("variant", SERIALIZERS)
def test_chunked_apply_handles_csv_variants(run_chunked, variant):
    mlkit("classify -t y train.csv --save model")
    data = SERIALIZERS[variant](make_orders(800, 1))
    assert run_chunked("apply model", stdin=data).out == mlkit("apply model", stdin=data).out


@pytest.mark.parametrize("variant", ["plain", "european", "late column"])
@pytest.mark.parametrize("method", ["standard", "robust", "minmax", "maxabs"])
def test_scale_fits_on_all_chunks(run_chunked, monkeypatch, method, variant):
    monkeypatch.setattr("mlkit.core.learn.scaling.CACHE_CELLS", 64)
    data = SERIALIZERS[variant](make_orders(800, 1))
    assert run_chunked("scale --method", method, stdin=data).out == mlkit("scale --method", method, stdin=data).out


@pytest.mark.parametrize("command_line", ["classify -t y --train train.csv", "scale"])
@pytest.mark.parametrize(
    "last_row",
    [b"oops,1,north,2024-01-01,9,a\n", b"1,2\n", b'1,2,"open,,9,a\n', b"1,2,caf\xe9,,9,a\n", b"1,2,\0,,9,a\n"],
)
def test_last_row_error_reports_line_without_output(run_chunked, command_line, last_row):
    data = SERIALIZERS["plain"](make_orders(800, 1)) + last_row
    chunked, unchunked = (runner(command_line, stdin=data, status=1) for runner in (run_chunked, mlkit))
    location = f"line {data.count(10)}"
    assert (chunked.out, location in chunked.err, location in unchunked.err) == ("", True, True)
    run_chunked(command_line, "-o", "out.csv", stdin=data, status=1)
    assert sorted(path.name for path in Path().iterdir()) == ["train.csv"]


def test_totals_row_detection_and_skip_footer(run_chunked):
    frame = make_orders(800, 1)[["shop", "size"]]
    data = frame.to_csv(index=False) + f"Total,{frame['size'].sum()}\n"
    assert "totals" in run_chunked("scale", stdin=data, size=3000, status=1).err
    assert run_chunked("scale --skip-footer 1", stdin=data, size=3000).out == mlkit("scale", stdin=frame).out


def test_first_chunk_fixes_day_month_order(run_chunked):
    """A later chunk that contradicts the order is an error."""
    train = pd.DataFrame({"day": [f"{day}/01/2024" for day in range(1, 29)], "y": range(28)})
    train.to_csv("old.csv", index=False)
    days = ["01/20/2024"] + ["01/05/2024"] * 1500
    result = run_chunked("regress -t y -k 1 --train old.csv", stdin=pd.DataFrame({"day": days}))
    assert set(result["predicted"]) == {"19", "4"}
    result = run_chunked("regress -t y --train old.csv", stdin=pd.DataFrame({"day": days[::-1]}), status=1)
    assert (result.out, "--date-format" in result.err) == ("", True)


@needs_dev_full
def test_full_temporary_directory_error_names_tmpdir(run_chunked, monkeypatch):
    with Path("/dev/full").open("r+b") as full_device:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda: full_device)
        result = run_chunked("classify -t y --train train.csv", stdin=make_orders(800, 1), status=1)
    assert (result.out, "TMPDIR" in result.err) == ("", True)


def test_late_string_makes_json_column_text(run_chunked):
    rows = make_orders(800, 1).assign(code=["7"] * 799 + ["seven"])
    assert run_chunked("classify -t y --train train.csv --format json", stdin=rows).json[0]["code"] == "7"


def make_ambiguous_csv(rng):
    """Return CSV text in which cells at random rows can contradict the format inferred from earlier rows."""
    row_count = 500
    columns = {
        "x": [f"{value:.0f}" for value in rng.normal(0, 30, row_count)],
        "lap": [f"{10 + index % 10}:{index % 60:02}" for index in range(row_count)],
        "town": [str(value) for value in rng.integers(10_000, 10_050, row_count)],
        "day": [f"{13 + index % 15}/0{1 + index % 9}/2021" for index in range(row_count)],
    }
    conflicting_cells = {
        "x": ["", "1,5", "2.5", "1,250"],
        "lap": ["1:02:10", "59:30", "01:10"],
        "town": ["02100"],
        "day": [""],
    }
    for name, cells in conflicting_cells.items():
        if rng.random() < 0.4:
            columns[name][rng.integers(row_count)] = rng.choice(cells)
    if rng.random() < 0.3:
        empty_count = rng.integers(row_count)
        columns["day"][:empty_count] = [""] * empty_count
    frame = pd.DataFrame(columns)
    if rng.random() < 0.3:
        frame["n"] = np.arange(row_count) % rng.choice([row_count, 250, 120])
    delimiter = rng.choice([",", ";"])
    lines = frame.to_csv(index=False, sep=delimiter, lineterminator="\n").splitlines()
    for _ in range(rng.choice([0, 0, 1, 3])):
        index = rng.integers(2, row_count)
        lines[index:index] = [delimiter * (frame.shape[1] - 1) * (rng.random() < 0.85)] * rng.choice([1, 2, 900])
    return "\n".join([*lines, *rng.choice(np.array([[], ["", "Source: us"]], object))]) + "\n"


@pytest.mark.parametrize("seed", range(20))
def test_random_chunk_sizes_match_unchunked(run_chunked, seed):
    rng = np.random.default_rng(seed)
    training_csv = (
        "x,lap,town,day,y\n1,10:30,10001,2021-01-30,a\n9,12:00,10002,2021-03-30,b\n5,11:00,10003,2021-02-28,a\n"
    )
    Path("old.csv").write_text(training_csv)
    data = make_ambiguous_csv(rng)
    for command_line in ("scale", "impute -t y --train old.csv", "classify -t y --train old.csv --format json"):
        unchunked = mlkit(command_line, stdin=data, status=None)
        chunked = run_chunked(command_line, stdin=data, status=None, size=int(rng.integers(600, 3000)))
        # Only the decimal separator must be decided before the last chunk.
        if chunked.status and not unchunked.status:
            assert (chunked.out, "--decimal" in chunked.err) == ("", True)
        else:
            assert (chunked.status, chunked.out) == (unchunked.status, unchunked.out)


@pytest.mark.parametrize("name", ["log.json", "log.parquet"])
def test_chunked_log_format_follows_extension(run_chunked, name):
    logs = []
    for runner in (mlkit, run_chunked):
        runner("impute -t y --train train.csv --log", name, stdin=make_orders(800, 1))
        logs.append(pd.read_json(name) if name.endswith("json") else pd.read_parquet(name))
    pd.testing.assert_frame_equal(*logs)
