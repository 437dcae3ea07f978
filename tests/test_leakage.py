"""Commands that predict or score a target reject input whose values mlkit computed from that target."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import COMMAND, make_orders, mlkit, needs_bash

import mlkit as api
from mlkit.io import provenance


@pytest.fixture(autouse=True)
def source_frame():
    """A table with missing values, an outlier, and a column that the label determines, written to rows.csv."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 3)).round(3), columns=["x", "z", "w"])
    frame["label"] = rng.choice(["north", "south", "east"], 150)
    frame["office"] = frame.label.map({"north": "Leeds", "south": "Dover", "east": "Norwich"})
    frame.loc[:9, ["x", "office"]] = np.nan
    frame.loc[20, "z"] = 500
    frame.loc[30, "label"] = "north" if frame.label[30] != "north" else "south"
    frame.to_csv("rows.csv", index=False)
    return frame


def run_pipe(script, status=0):
    """Run commands that are separated by ' | ', and check the exit status of the last."""
    *upstream, last = script.split(" | ")
    text = Path("rows.csv").read_text()
    for command in upstream:
        text = mlkit(command, stdin=text).out
    return mlkit(last, stdin=text, status=status)


def assert_rejected(result):
    assert "labels would leak" in result.err
    assert "-t" in result.err
    assert "mlkit pipeline" in result.err
    assert not result.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "upstream",
    [
        "impute",
        "impute --method cluster",
        "impute -t w",
        "clean",
        "outliers -t label --blank",
        "outliers --blank",
        "outliers -t label --method labels --top 3 --drop",
        "reduce -t label --method select --keep 2",
        "impute | scale | outliers --drop | clean -t label",
    ],
)
def test_leaked_target_is_rejected(upstream):
    assert_rejected(run_pipe(f"{upstream} | classify -t LABEL", status=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "upstream",
    [
        "impute -t label",
        "impute -C label",
        "impute --method median",
        "clean -t label",
        "clean -c z",
        "outliers -t label --drop",
        "outliers --method iqr --blank",
        "reduce -t label",
        "impute | scale --select x,z,w,label | impute -t label | classify -t label --allow-leakage --select x,label",
    ],
)
def test_safe_preprocessing_is_accepted(upstream):
    assert run_pipe(f"{upstream} | classify -t label")["predicted"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "regress -t w",
        "classify -t label --train rows.csv",
        "tune -t label -k 3",
        "importance -t label",
        "evaluate -t label --predicted office --task classification",
        "roc -t label --score x --positive north",
        "apply model",
        "apply steps",
        "pipeline classify -t label",
    ],
)
def test_scoring_commands_require_allow_leakage(command, source_frame):
    source_frame.assign(office=source_frame.office.replace("Leeds", "north")).to_csv("rows.csv", index=False)
    mlkit("classify -t label --save model rows.csv")
    mlkit("pipeline", "scale | classify", "-t", "label", "--save", "steps", "rows.csv")
    assert_rejected(run_pipe(f"impute | {command}", status=1))
    assert run_pipe(f"impute | {command} --allow-leakage").out


def test_evaluate_accepts_leakage_allowed_upstream():
    assert run_pipe("impute | classify -t label --allow-leakage | evaluate -t label").out


def test_allow_leakage_is_not_stored():
    run_pipe("impute | classify -t label --allow-leakage --save model")
    assert_rejected(run_pipe("impute | apply model", status=1))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.json", "a.parquet", "a.xlsx"])
def test_provenance_survives_file_rename(name):
    mlkit(f"impute rows.csv -o {name}")
    Path(name).rename("renamed")
    assert_rejected(mlkit("classify -t label renamed", status=1))


def test_provenance_survives_parquet_directory_split_and_join():
    Path("parts").mkdir()
    mlkit("impute rows.csv -o parts/a.parquet")
    mlkit("split parts")
    assert_rejected(mlkit("classify -t label test.csv --train rows.csv", status=1))
    assert_rejected(run_pipe("match --with test.csv --on z,w | classify -t label", status=1))


def test_stored_imputer_and_pipeline_record_provenance():
    mlkit("impute rows.csv --save model")
    assert_rejected(run_pipe("apply model | classify -t label", status=1))
    preprocessed = mlkit("pipeline", "impute | scale", "rows.csv").out
    assert_rejected(mlkit("classify -t label", stdin=preprocessed, status=1))


def test_feature_selection_leaks_only_into_training_rows(source_frame):
    source_frame[:100].to_csv("train.csv", index=False)
    mlkit("reduce train.csv -t label --method select --keep 2 --save model")
    assert_rejected(mlkit("classify -t label", stdin=mlkit("apply model train.csv").out, status=1))
    assert mlkit("classify -t label", stdin=mlkit("apply model", stdin=source_frame[100:]).out).out


def test_provenance_survives_pandas_to_parquet(source_frame):
    api.impute(source_frame).to_parquet("filled.parquet")
    mlkit("scale filled.parquet -o filled.parquet")
    assert_rejected(mlkit("classify -t label filled.parquet", status=1))


def test_leakage_in_training_rows_is_accepted():
    mlkit("impute rows.csv -o filled.csv")
    mlkit("classify -t label rows.csv --train filled.csv --save model")
    assert "now holds 300" in mlkit("update --force model filled.csv").err
    assert mlkit("tune -t label -k 3 filled.csv --validation rows.csv").out
    assert_rejected(mlkit("tune -t label -k 3 rows.csv --validation filled.csv", status=1))


def test_leak_free_rerun_clears_identical_output(source_frame):
    source_frame.dropna().assign(office=["Leeds"] * 139 + [None]).to_csv("rows.csv", index=False)
    leaked = mlkit("impute rows.csv").out
    assert_rejected(mlkit("classify -t label", stdin=leaked, status=1))
    assert mlkit("impute rows.csv -t label").out == leaked
    assert mlkit("classify -t label", stdin=leaked).out


@pytest.mark.slow
def test_chunked_input_is_recorded_and_rejected(run_chunked):
    imputed = run_chunked("impute --train train.csv", stdin=make_orders(600, 1)).out
    scaled = run_chunked("scale", stdin=imputed).out
    assert_rejected(run_chunked("classify -t y --train train.csv", stdin=scaled, status=1))


@pytest.mark.slow
@needs_bash
def test_leakage_through_shell_pipe_is_rejected():
    command = shlex.join(COMMAND)
    script = f"{command} impute rows.csv | {command} scale | {command} classify -t label"
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, "labels would leak" in result.stderr) == (1, "", True)


def test_data_frame_carries_provenance(source_frame):
    imputed = api.scale(api.impute(source_frame))[:100]
    with pytest.raises(api.DataError, match=r"target= on impute.*allow_leakage=True"):
        api.classify(imputed, target="label")
    assert len(api.classify(imputed, target="label", allow_leakage=True)) == 100
    assert len(api.classify(api.impute(source_frame, target="label"), target="label")) == 150


def list_records():
    return [path for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*") if path.is_file()]


def test_record_omits_column_names_and_expires():
    mlkit("impute rows.csv")
    [record] = list_records()
    assert "label" not in record.read_text()
    expired = record.with_name("expired")
    expired.touch()
    os.utime(expired, (0, expired.stat().st_mtime - provenance.EXPIRY_SECONDS - 1))
    mlkit("impute rows.csv")
    assert list_records() == [record]


def test_unwritable_cache_does_not_change_output(monkeypatch):
    expected = mlkit("impute rows.csv").out
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(Path("rows.csv").resolve()))
    result = mlkit("impute rows.csv")
    assert (result.out, "cannot check this output" in result.err) == (expected, True)
