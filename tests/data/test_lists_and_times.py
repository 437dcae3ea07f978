"""Vectors, tag lists, times that wrap at midnight, postcodes and ambiguous thousands separators."""

import json

import numpy as np
import pandas as pd
import pytest
from harness import mlkit
from pytest import approx
from sklearn.neighbors import NearestNeighbors

import mlkit as api


def make_embeddings(row_count=120, length=12, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    vectors = (rng.normal(size=(row_count, length)) + 2 * labels[:, None]) * np.linspace(1, 3, length)
    return vectors, pd.DataFrame({"v": list(vectors), "y": np.array(["a", "b"])[labels]})


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("serialize", [lambda row: row, lambda row: json.dumps(row.tolist())])
def test_vector_distances_match_scikit_learn(metric, serialize):
    """The distances are equal up to a single scale factor for the whole vector."""
    vectors, frame = make_embeddings()
    distances, indices = NearestNeighbors(n_neighbors=3, metric=metric).fit(vectors).kneighbors()
    norm_order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric)
    spread = np.linalg.norm(vectors.std(axis=0), norm_order) if norm_order else 1
    result = api.neighbors(frame.assign(v=frame.v.map(serialize)), target="y", k=3, metric=metric)
    assert result.neighbor.tolist() == (indices.ravel() + 1).tolist()
    assert result.distance.to_numpy() == approx(distances.ravel() / spread)


def test_missing_vector_counts_as_one_column():
    frame = pd.DataFrame({"v": [[0.0, 1, 2], [5.0, 1, 2]], "x": [0.0, 4]})
    result = api.neighbors(pd.DataFrame({"v": [None], "x": [1.0]}), train=frame, k=1, scale="none", metric="manhattan")
    assert result.distance.tolist() == [2]


@pytest.mark.parametrize(
    "options", [{}, {"auto": True, "folds": 2}, {"metric": "cosine", "scale": "standard", "recall": 0.9}]
)
def test_vector_is_one_feature_in_explanations(options):
    result = api.classify(make_embeddings()[1], target="y", explain=True, **options)
    assert (result.predicted == result.y).mean() > 0.95
    assert result.reasons.dropna().str.fullmatch(r"v=\[\S+, \S+, …\] [+-][\d.]+").all()


def test_vectors_support_describe_impute_drift_and_cluster():
    vectors, frame = make_embeddings(400)
    assert {"kind": "vector", "length": 12}.items() <= api.describe(frame)["columns"][0].items()
    assert mlkit("impute -k 2", stdin='x,v / 1,"[1, 2]" / 2, / 3,[2 5]')["v"] == ["[1, 2]", "[1.5, 3.5]", "[2 5]"]
    assert api.drift(make_embeddings(400, seed=1)[1], train=frame)["drifted"] == 0
    assert api.drift(frame.assign(v=list(vectors + 4 * np.eye(12)[3])), train=frame)["drifted"] == 1
    assert len(api.cluster(frame, clusters=2, report=True)["clusters"]) == 2


@pytest.mark.parametrize(
    ("cell", "expected_message"), [([1.0] * 11, "has 11 items"), ([np.nan] + [1.0] * 11, "missing or infinite")]
)
def test_invalid_vector_error_names_row_and_column(cell, expected_message):
    frame = make_embeddings()[1]
    frame.at[7, "v"] = np.array(cell)
    with pytest.raises(api.DataError, match=f"row 8, column v.*{expected_message}"):
        api.classify(frame, target="y")


@pytest.mark.parametrize("serialize", [list, json.dumps, repr])
def test_string_lists_are_inferred_as_tags(serialize):
    tag_lists = [["jazz", "rock, hard"], ["folk", "é|a"], ["rock, hard", "jazz", "pop"], ["folk", "é|a"], []]
    frame = pd.DataFrame({"tags": list(map(serialize, tag_lists))})
    result = api.neighbors(frame, k=1, metric="jaccard", ties="first")
    assert result.distance.tolist() == approx([1 / 3, 0, 1 / 3, 0, 1])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["23:30", "00:30", "", "23:50", "00:10"], "00:00"),
        (["11:30 PM", "12:50 AM", "", "11:50 PM", "12:10 AM"], "12:05 AM"),
        (["09:00", "17:00", "", "11:00", "15:00"], "13:00"),
        (["1 day 06:00:00", "0 days 20:00:00", "", "2 days", "2:00:00"], "1 day 01:00:00"),
    ],
)
@pytest.mark.parametrize("method", ["knn", "mean"])
def test_time_imputation_uses_circular_mean(cells, expected, method):
    assert mlkit("impute --method", method, stdin=pd.DataFrame({"x": range(5), "at": cells}))["at"][2] == expected


def format_clock_times(minutes):
    return [f"{minute // 60:02}:{minute % 60:02}" for minute in minutes]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("row_count", [40, 3000])
def test_time_of_day_distance_is_circular(metric, row_count):
    rng = np.random.default_rng(0)
    minutes, x = rng.integers(1440, size=row_count), rng.normal(0, 3000, row_count)
    result = api.neighbors(
        pd.DataFrame({"at": format_clock_times(minutes), "x": x}), k=1, scale="none", metric=metric, ties="first"
    )
    minute_differences = np.abs(minutes[:, None] - minutes)
    differences = np.stack([60 * np.minimum(minute_differences, 1440 - minute_differences), np.abs(x[:, None] - x)])
    distances = np.linalg.norm(differences, {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric], axis=0)
    np.fill_diagonal(distances, np.inf)
    assert result.distance.to_numpy() == approx(distances.min(axis=1))


def test_imputed_time_lies_between_donors():
    frame = pd.DataFrame({"at": format_clock_times(np.arange(0, 1440, 20)), "x": np.cos(np.arange(72) * np.pi / 36)})
    frame["z"] = np.sin(np.arange(72) * np.pi / 36)
    for parity in (0, 1):
        masked = frame.assign(at=frame["at"].mask(frame.index % 2 == parity))
        assert api.impute(masked, k=2)["at"].tolist() == frame["at"].tolist()


def test_time_regression_wraps_at_midnight():
    frame = pd.DataFrame({"x": np.arange(13) + 0.5, "bed": format_clock_times(np.arange(1380, 1510, 10) % 1440)})
    result = mlkit("regress -t bed -k 2", stdin=frame)
    assert result["predicted"][1:-1] == frame.bed.tolist()[1:-1]
    assert mlkit("evaluate -t bed --format json", stdin=result.out).json["max_error"] == 900


def test_single_long_duration_is_not_circular():
    cells = [f"0:{minute % 60:02}:00" for minute in range(99)] + ["23:00:00"]
    assert mlkit("scale --method minmax", stdin=pd.DataFrame({"t": cells})).numbers("t")[-1] == 1


@pytest.mark.parametrize(
    ("name", "cells", "expected_type"),
    [
        ("zip", [10001, 94105], "nominal"),
        ("billingPostCode", [2100, 94105], "nominal"),
        ("PLZ", [8001, 3000], "nominal"),
        ("zip_size", [10001, 94105], "discrete"),
        ("gzip", [10001, 94105], "discrete"),
        ("zip", [5, 94105], "discrete"),
    ],
)
def test_postcodes_are_categorical(name, cells, expected_type):
    assert (
        mlkit("describe --format json", stdin=pd.DataFrame({name: cells})).json["columns"][0]["kind"] == expected_type
    )


@pytest.mark.parametrize("marker", ["--", ".", ".."])
def test_punctuation_markers_are_missing_at_any_frequency(marker):
    assert mlkit("impute", stdin=pd.DataFrame({"x": range(9), "v": [marker] * 7 + ["1", "2"]}))["v"][0] == "1.5"


@pytest.mark.parametrize("unit", [" €", " km", ""])
def test_ambiguous_dot_requires_decimal_option(unit):
    rows = f"price,size / 1.299{unit},3 / 2.450{unit},5 / 980{unit},2 / ,4"
    assert "--decimal" in mlkit("impute -k 2", stdin=rows, status=1).err
    assert mlkit("impute -k 2 --decimal ,", stdin=rows)["price"][3] == f"1874,5{unit}"
    assert mlkit("impute -k 2 --decimal .", stdin=rows)["price"][3] == f"1.8745{unit}"


def test_apply_uses_training_decimal_separator():
    mlkit("regress -t y -k 1 --decimal , --save model", stdin="price;y / 1.299 €;1 / 2 €;2")
    assert mlkit("apply model", stdin="price,id / 1.250 €,a")["predicted"] == ["1"]


def test_small_weights_need_no_decimal_option():
    assert mlkit("impute", stdin="w,x / 1.255 kg,1 / 2 kg,2 / ,3 / 1.245 kg,4")["w"][2] == "1.5 kg"
