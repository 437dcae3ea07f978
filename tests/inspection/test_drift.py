"""The drift command: shift statistics, gates, saved models and plots."""

import numpy as np
import pandas as pd
import pytest
from harness import PENGUINS, mlkit
from pytest import approx
from scipy.stats import ks_2samp

from mlkit.core.statistics import compute_ks_statistic, compute_total_variation


def make_customers(row_count, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, row_count), "D")
    return pd.DataFrame(
        {"age": rng.normal(45, 12, row_count).round(), "plan": rng.choice(["basic", "plus"], row_count), "joined": days}
    )


@pytest.fixture
def train_path(tmp_path):
    make_customers(1000, 0).to_csv(tmp_path / "old.csv", index=False)
    return "old.csv"


def get_drift_by_column(batch, *options):
    return {column["column"]: column for column in mlkit("drift --format json", *options, stdin=batch).json["columns"]}


@pytest.mark.parametrize("seed", range(12))
def test_ks_statistic_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    reference, current = (
        np.sort(rng.normal(rng.random() / 9, size=rng.integers(1, 3000)).round(seed % 4)) for _ in range(2)
    )
    assert compute_ks_statistic(reference, current, 0.01).size == approx(
        ks_2samp(reference, current, method="asymp").statistic
    )


def test_missing_values_count_as_distinct_value():
    complete, incomplete = np.arange(100.0), np.append(np.arange(50.0) * 2, np.full(50, np.nan))
    assert compute_ks_statistic(complete, incomplete, 0.01).size == approx(0.5, abs=0.011)
    assert compute_ks_statistic(complete, np.full(9, np.nan), 0.01).size == 1
    assert compute_total_variation(np.array([6, 4, 0]), np.array([3, 1, 1]), 0.01).size == approx(0.2)


@pytest.mark.parametrize("row_count", [5, 40, 3000])
def test_unchanged_batch_passes_gate(train_path, row_count):
    assert (
        mlkit("drift --format json --max drifted=0 --train", train_path, stdin=make_customers(row_count, 1)).json[
            "drifted"
        ]
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "transform"),
    [
        ("age", lambda frame: frame.age + 12),
        ("age", lambda frame: np.nan),
        ("age", lambda frame: frame.age.where(frame.index % 2 == 0)),
        ("plan", lambda frame: frame.plan.replace("plus", "premium")),
        ("joined", lambda frame: frame.joined - pd.Timedelta(days=400)),
    ],
)
def test_drifted_column_ranks_first_and_fails_gate(train_path, column, transform):
    batch = make_customers(400, 1).assign(**{column: transform})
    report = mlkit("drift --format json --max drifted=0 --train", train_path, stdin=batch, status=3).json
    assert (report["drifted"], report["columns"][0]["column"]) == (1, column)
    mlkit(f"drift --max shift:{column}=0.2 --train", train_path, stdin=batch, status=3)


def test_new_categories_absent_columns_and_later_dates(train_path):
    batch = make_customers(400, 1).replace("plus", "premium").assign(joined=lambda f: f.joined + pd.Timedelta(days=400))
    columns = get_drift_by_column(batch.drop(columns="age"), "--train", train_path)
    assert (columns["age"]["shift"], columns["age"]["drifted"]) == (1, True)
    assert columns["plan"]["new_values"] == ["premium"]
    assert (columns["joined"]["shift"], columns["joined"]["drifted"]) == (1, False)


def test_model_drift_matches_training_file(train_path):
    """apply also warns about a drifted column."""
    mlkit("impute --save model", train_path)
    batch = make_customers(400, 1).assign(age=np.nan)
    assert get_drift_by_column(batch, "--model", "model") == get_drift_by_column(batch, "--train", train_path)
    assert "age" in mlkit("apply model -q", stdin=batch).err
    assert not mlkit("apply model -q", stdin=make_customers(400, 1)).err


@pytest.mark.slow
def test_table_and_plot_output(tmp_path):
    assert "▁" in mlkit("drift --plot drift.png --train", PENGUINS, stdin=pd.read_csv(PENGUINS)[:150]).out
    assert (tmp_path / "drift.png").read_bytes().startswith(b"\x89PNG")
