"""Text and geographic features, sparse ridge regression and radius clustering."""

import numpy as np
import oracle
import pandas as pd
import pytest
from harness import mlkit
from pytest import approx
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import haversine_distances

from mlkit.supervised.auto.word_model import CooMatrix, solve_ridge


def make_names(count, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(letters) for letters in rng.choice(["ba", "ko", "ri", "mul", "te", "s", "on"], (2 * count, 3))]
    return [f"{first} {last}" for first, last in zip(words[::2], words[1::2], strict=True)]


def compute_neighbor_distances(tmp_path, options, training, query):
    training.to_csv(tmp_path / "old.csv", index=False)
    return mlkit(f"neighbors -k 3 --ties first --train old.csv {options}", stdin=query).numbers("distance")


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0, 0.2, 30])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_mixed_text_and_numeric_search_is_exact(tmp_path, metric, weight):
    training, query = (
        pd.DataFrame({"name": make_names(size, size), "x": np.random.default_rng(size).random(size) * weight})
        for size in (900, 150)
    )
    query.loc[0, "name"] = "zzz"
    feature_distances = np.array(
        [oracle.compute_text_distances(query.name, training.name), cdist(query[["x"]], training[["x"]])]
    )
    expected = np.linalg.norm(feature_distances, {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric], axis=0)
    actual = compute_neighbor_distances(tmp_path, f"--text name --scale none --metric {metric}", training, query)
    assert actual == approx(np.sort(expected)[:, :3].ravel())


def test_text_distance_ignores_case_accents_and_order(tmp_path):
    training = pd.DataFrame({"name": ["Café du Nord", *make_names(30, 0)]})
    assert compute_neighbor_distances(tmp_path, "", training, pd.DataFrame({"name": ["NORD, cafe du"]}))[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("row_count", [50, 4000])
def test_geo_distance_matches_haversine(tmp_path, metric, row_count):
    """The queries include both poles and the antimeridian."""
    rng = np.random.default_rng(0)
    training, query = (
        pd.DataFrame({"lat": rng.uniform(-90, 90, size), "lon": rng.uniform(-180, 180, size)})
        for size in (row_count, 1000)
    )
    query.loc[:3] = (90, 5), (-90, 0), (10, 180), (10, -179.9)
    expected = np.sort(haversine_distances(np.radians(query), np.radians(training)))[:, :3] * 6371.0088
    assert compute_neighbor_distances(
        tmp_path, f"--geo lat,lon --scale none --metric {metric}", training, query
    ) == approx(expected.ravel())


def test_swapped_coordinates_are_rejected():
    assert "latitude first" in mlkit("neighbors -k 1 --geo a,b", stdin="a,b / 120,30 / 121,31", status=1).err


@pytest.mark.slow
def test_free_text_is_used_only_with_auto(tmp_path):
    labels = np.tile(["good", "bad"], 150)
    phrases = np.where(labels == "good", "was lovely", "was awful")
    frame = pd.DataFrame(
        {"note": [f"the {name} {phrase}" for name, phrase in zip(make_names(300, 0), phrases, strict=True)]}
    )
    frame = frame.assign(x=np.random.default_rng(0).random(300), mood=labels)
    frame[:200].to_csv(tmp_path / "old.csv", index=False)
    assert mlkit("classify -t mood --auto --train old.csv", stdin=frame[200:])["predicted"] == list(labels[200:])
    assert "(identifier): note" in mlkit("classify -t mood", stdin=frame).err


def test_sparse_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    dense, target = rng.random((60, 12)) * (rng.random((60, 12)) < 0.3), rng.normal(size=60)
    weights = solve_ridge(CooMatrix(*np.nonzero(dense), dense[dense > 0], dense.shape), target, 1)
    assert weights == approx(Ridge(fit_intercept=False).fit(dense, target).coef_, abs=1e-6)


def test_radius_clusters_match_connected_components():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 60, (700, 2)), columns=["x", "y"])
    result = mlkit("cluster --radius 2 --scale none --save model", stdin=frame).frame
    component_count, labels = connected_components(cdist(frame, frame) <= 2)
    assert len(set(zip(labels, result.cluster, strict=True))) == component_count == result.cluster.max()
    assert list(result.cluster_size) == list(np.bincount(labels)[labels])
    assert result.groupby("cluster").size().is_monotonic_decreasing
    assert mlkit("apply model", stdin=f"x,y / {frame.x[0]},{frame.y[0] + 0.1} / 900,900")["cluster"] == [
        str(result.cluster[0]),
        "",
    ]


def test_longitude_imputation_wraps_at_antimeridian():
    rows = "lat,lon,depth / 10,178,5 / 12,-176,6 / ,,5.5 / 0,0,900"
    assert mlkit("impute -k 2 --geo lat,lon", stdin=rows).frame.loc[2].tolist() == approx([11, -179, 5.5])
