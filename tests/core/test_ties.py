"""With thousands of tied rows or few distinct texts, the search matches brute force but measures far fewer pairs."""

import numpy as np
import pandas as pd
import pytest
from harness import mlkit

from mlkit.clustering import components
from mlkit.core.distance.metrics import METRICS
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.search import index as index_module
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.plans import SearchPlan

TEXTS = ["late delivery", "late deliveries", "wrong item sent", "item arrived broken", "no complaint"]


def make_table(row_count, seed=0, level_count=150, tag_count=40):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "level": [f"c{n}" for n in rng.integers(level_count, size=row_count)],
            "other": [f"d{n}" for n in rng.integers(2 * level_count, size=row_count)],
            "skewed": [f"s{n % level_count}" for n in rng.zipf(1.2, row_count)],
            "flag": rng.choice(["yes", "no"], row_count),
            "count": rng.integers(3, size=row_count) * 1.0,
            "tags": [
                "|".join(f"t{n}" for n in rng.integers(tag_count, size=size)) for size in rng.integers(1, 4, row_count)
            ],
            "text": rng.choice(TEXTS, row_count, p=[0.4, 0.3, 0.2, 0.09, 0.01]),
            "x": rng.normal(size=row_count),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.005)
    return frame.assign(y=rng.choice(["a", "b"], row_count), z=rng.integers(99, size=row_count) / 4)


def run_brute_force(monkeypatch, command_line, frame):
    def choose_brute_force(searcher, queries, selected, k, radius):
        yield SearchPlan("brute force", "", (), (), k), selected

    with monkeypatch.context() as patch:
        patch.setattr(index_module, "find_tie_lists", lambda space, points: None)
        patch.setattr(index_module, "choose_plans", choose_brute_force)
        return mlkit(command_line, stdin=frame).frame


COMMANDS = [
    "classify -t y",
    "classify -t y --weights distance --explain",
    "classify -t y --train train.csv -k 12",
    "regress -t z -k 9",
    "regress -t z --aggregate median",
    "neighbors -k 2",
    "neighbors --ties first -k 7",
    "neighbors --ties first --train train.csv",
    "outliers --method lof",
    "impute",
]
COLUMNS = [
    "-c level --categorical level",
    "-c level,flag,count --categorical level",
    "-c level,other,flag --categorical level,other --metric manhattan",
    "-c level,skewed --categorical level,skewed",
    "-c level,count --categorical level --metric cosine",
    "-c tags --tags tags --metric jaccard",
    "-c tags --tags tags --scale none",
]


@pytest.mark.slow
@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("command", COMMANDS)
def test_tie_pools_match_brute_force(monkeypatch, command, columns):
    monkeypatch.setattr("mlkit.core.search.candidates.levels.MIN_LEVEL_COUNT", 50)
    monkeypatch.setattr("mlkit.core.search.candidates.levels.MIN_TIE_COUNT", 1)
    monkeypatch.setattr("mlkit.core.search.candidates.prefix.MIN_TIE_COUNT", 1)
    monkeypatch.setattr("mlkit.core.search.candidates.levels.MAX_RARE_LEVEL_ROWS", 5)
    monkeypatch.setattr("mlkit.data.features.sets.MAX_SPARSE_DENSITY", 1)
    frame = make_table(240, tag_count=90)
    frame = pd.concat([frame, frame[:12]], ignore_index=True)
    make_table(200, seed=1, tag_count=90).to_csv("train.csv", index=False)
    command_line = f"{command} {columns}"
    actual, expected = mlkit(command_line, stdin=frame).frame, run_brute_force(monkeypatch, command_line, frame)
    if "reasons" in actual:  # attributions are rounded, and 0.075 may round up or down
        attributions = [
            result.pop("reasons").str.extractall(r" ([+-][\d.]+)")[0].astype(float) for result in (actual, expected)
        ]
        pd.testing.assert_series_equal(*attributions, atol=0.011)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_exact=False)


def test_tie_pools_exclude_query_group(monkeypatch):
    monkeypatch.setattr("mlkit.core.search.candidates.levels.MIN_LEVEL_COUNT", 50)
    monkeypatch.setattr("mlkit.core.search.candidates.levels.MIN_TIE_COUNT", 1)
    frame = make_table(300).assign(patient_id=[f"p{max(n, 20) if n > 20 else n // 3}" for n in range(300)])
    command_line = "regress -t z -c level,flag --categorical level"
    pd.testing.assert_frame_equal(
        mlkit(command_line, stdin=frame).frame, run_brute_force(monkeypatch, command_line, frame)
    )


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("columns", ["text,x", "text,x,z,flag", "text,level"])
def test_few_distinct_texts_match_brute_force(monkeypatch, metric, columns):
    make_table(2500, seed=1).to_csv("train.csv", index=False)
    frame = make_table(240)
    frame.loc[:30, "text"] = ["late", "sent the wrong item", "unheard of"] * 10 + ["late"]
    monkeypatch.setattr("mlkit.core.search.trials.MIN_PAIRS_FOR_TRIAL", 0)
    command_line = f"classify -t y --train train.csv -c {columns} --text text --metric {metric} --weights distance"
    pd.testing.assert_frame_equal(
        mlkit(command_line, stdin=frame).frame, run_brute_force(monkeypatch, command_line, frame)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "max_pairs_per_row"),
    [
        ("-c level,flag --categorical level", 60),
        ("-c level,other,count --categorical level,other", 120),
        ("-c level,skewed --categorical level,skewed", 120),
        ("-c text,x --text text", 40),
        ("-c tags --tags tags --metric jaccard", 120),
    ],
)
def test_pair_count_is_bounded_with_ties(measured_pair_counts, options, max_pairs_per_row):
    frame = make_table(12_000, level_count=4000, tag_count=150).dropna()
    mlkit(f"classify -t y {options}", stdin=frame)
    assert sum(measured_pair_counts) < max_pairs_per_row * len(frame)


def test_pair_count_is_bounded_for_unseen_texts(measured_pair_counts):
    make_table(12_000).dropna().to_csv("train.csv", index=False)
    frame = make_table(1000, seed=1).dropna().assign(text="a late delivery again")
    mlkit("classify -t y -c text,x --text text --train train.csv", stdin=frame)
    assert sum(measured_pair_counts) < 400 * len(frame)


@pytest.mark.parametrize("missing_rate", [0, 0.02])
@pytest.mark.parametrize("shape", ["groups", "sheets", "repeats"])
def test_dense_components_match_full_radius_graph(monkeypatch, shape, missing_rate):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(900, 3)) * [1, 0.2, 0.2] + [[0, 0, 1.5]] * rng.integers(5, size=(900, 1))
    if shape == "sheets":  # a row's nearest neighbours are all on its line; the next line is within the radius
        points = np.column_stack([rng.random(900) / 10, rng.choice([0, 0.3, 0.6, 1.5, 1.8, 3], 900), np.zeros(900)])
    if shape == "repeats":
        points = np.repeat(points[:150], 10, axis=0)
    points[rng.random(len(points)) < missing_rate, 0] = np.nan
    index = NeighborIndex(make_space(points, Axes.from_width(3), METRICS["euclidean"]))
    monkeypatch.setattr(components, "DENSE_DEGREE_THRESHOLD", len(points))
    expected = components.find_radius_components(index, 0.35)
    monkeypatch.setattr(components, "DENSE_DEGREE_THRESHOLD", 0)
    assert components.find_radius_components(index, 0.35).tolist() == expected.tolist()
    assert 1 < len(set(expected)) < len(expected)


def test_pair_count_is_bounded_for_dense_cluster(measured_pair_counts):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 2)), columns=["a", "b"])
    assert mlkit("cluster --radius 1.5", stdin=frame).frame.cluster_size.min() == 10_000
    assert sum(measured_pair_counts) < 100 * len(frame)
