"""--recall: the reported recall against the true recall, and the exact search of small inputs."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import IRIS, mlkit

from mlkit.core.search import costs, recall

pytestmark = pytest.mark.slow


def make_low_rank_frame(row_count, seed=0):
    rng, projection_rng = np.random.default_rng(seed), np.random.default_rng(0)
    values = np.tanh(rng.normal(size=(row_count, 8)) @ projection_rng.normal(size=(8, 16)) / 3)
    return pd.DataFrame(values.round(4)).add_prefix("v").assign(y=np.where(values[:, 0] > 0, "a", "b"))


@pytest.fixture
def forced_approximation(monkeypatch):
    """Make the cost model choose the approximate search at any input size."""
    monkeypatch.setattr(recall, "MIN_SPEEDUP", 1e-6)
    monkeypatch.setattr(costs, "estimate_cell_build", lambda *sizes: 0)


def parse_reported_recall(result):
    return float(re.search(r"recall (\d\.\d+) against", result.err)[1])


def add_categories_and_missing_values(frame):
    rng = np.random.default_rng(1)
    frame = frame.assign(
        kind=rng.choice(list("abcde"), len(frame)), shop=[f"s{n}" for n in rng.integers(900, size=len(frame))]
    )
    return frame.assign(v3=frame.v3.mask(rng.random(len(frame)) < 0.03))


@pytest.mark.parametrize(
    ("options", "transform"),
    [
        ("", None),
        ("", add_categories_and_missing_values),
        ("--metric manhattan", None),
        ("--metric cosine", None),
        ("--radius 1.2", None),
    ],
)
def test_reported_recall_approximates_true_recall(forced_approximation, options, transform):
    frame = (transform or pd.DataFrame)(make_low_rank_frame(8000))
    exact, approximate = (
        mlkit(f"neighbors -t y {options} {recall_option}", stdin=frame) for recall_option in ("", "--recall 0.9")
    )
    common_pairs = exact.frame.merge(approximate.frame, on=["row", "neighbor"])
    assert 0.9 <= len(common_pairs) / len(exact.frame) < 1
    assert parse_reported_recall(approximate) == pytest.approx(len(common_pairs) / len(exact.frame), abs=0.025)
    assert (common_pairs.distance_x == common_pairs.distance_y).all()


def test_stored_recall_is_thread_count_independent(forced_approximation):
    """A model stores --recall, and `apply --recall 1` overrides it."""
    make_low_rank_frame(4000, 1).to_csv("new.csv", index=False)
    mlkit("classify -t y --recall 0.9 --save model", stdin=make_low_rank_frame(6000))
    one_thread, two_threads, exact = (
        mlkit(f"apply model new.csv {options}") for options in ("--threads 1", "--threads 2", "--recall 1")
    )
    assert (one_thread.out, parse_reported_recall(one_thread) >= 0.9) == (two_threads.out, True)
    assert exact.out == mlkit("classify -t y new.csv --train -", stdin=make_low_rank_frame(6000)).out != one_thread.out


@pytest.mark.parametrize(
    "command_line",
    ["regress -t v0 -C y", "tune -t y -k 3,5", "outliers --method lof", "impute", "cluster --radius 1.5"],
)
def test_search_commands_support_recall(forced_approximation, command_line):
    frame = make_low_rank_frame(6000)
    frame = frame.assign(v1=frame.v1[::3]) if command_line == "impute" else frame
    assert parse_reported_recall(mlkit(f"{command_line} --recall 0.9", stdin=frame)) >= 0.9


def test_search_stays_exact_without_speedup():
    result = mlkit("classify -t species --recall 0.5", IRIS)
    assert (result.out, "was exact" in result.err) == (mlkit("classify -t species", IRIS).out, True)
