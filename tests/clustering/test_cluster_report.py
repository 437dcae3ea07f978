"""The cluster command: selection of the cluster count, the report and the plot."""

import numpy as np
import pandas as pd
import pytest
from harness import IRIS, PENGUINS, make_noise, mlkit
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale

import mlkit as api
from mlkit.core.learn import kmeans


def test_selects_highest_sklearn_silhouette():
    points = pd.read_csv(IRIS).drop(columns="species")
    report = api.cluster(points, clusters="2:5", report=True)
    expected = [silhouette_score(scale(points), api.cluster(points, clusters=count).cluster) for count in range(2, 6)]
    assert [candidate["silhouette"] for candidate in report["tried"]] == pytest.approx(expected)
    assert (len(report["clusters"]), report["silhouette"]) == (2 + np.argmax(expected), pytest.approx(max(expected)))


def test_report_matches_output_rows():
    frame = api.cluster(PENGUINS, clusters=3, exclude="year")
    for entry in api.cluster(PENGUINS, clusters=3, exclude="year", report=True)["clusters"]:
        members = frame[frame.cluster == entry["cluster"]]
        assert (entry["size"], entry["centre"]["species"]) == (len(members), members.species.mode()[0])
        assert entry["centre"]["body_mass_g"] == pytest.approx(members.body_mass_g.mean())


def test_report_lists_distinguishing_features():
    frame = pd.DataFrame({"spend": [10, 11, 12] * 10 + [90, 91] * 5, "shop": ["web"] * 30 + ["town"] * 10, "same": 1})
    small_cluster = api.cluster(frame, clusters=2, report=True)["clusters"][1]
    features = [(feature["column"], feature["value"], feature["overall"]) for feature in small_cluster["set_apart_by"]]
    assert features == [("shop", "town", 0.25)]  # spend is redundant: it separates the same rows


@pytest.mark.slow
def test_saved_model_keeps_selected_cluster_count(tmp_path):
    """Also checks that --plot does not change the output rows."""
    output = mlkit("cluster -t species --clusters 2:4 --plot map.svg --save model", IRIS).out
    assert output == mlkit("apply model", IRIS).out == mlkit("cluster -t species --clusters 2", IRIS).out
    assert "2 clusters, silhouette 0.58" in (tmp_path / "map.svg").read_text("utf-8")


def test_noise_warns_of_no_clusters():
    assert "no clear clusters" in mlkit("cluster --clusters 2:3 -q", stdin=make_noise(200, 10)).err


@pytest.mark.parametrize("count", ["auto", "0", "1:5", "5:2", "2:3:4", "2.5"])
def test_invalid_cluster_count_error_shows_syntax(count):
    assert "such as 2:10" in mlkit("cluster --clusters", count, IRIS, status=2).err


def test_category_lookup_matches_dense_encoding(monkeypatch):
    rng = np.random.default_rng(0)
    frame = (
        make_noise(600, 1)
        .assign(a=rng.zipf(1.3, 600) % 90, b=rng.integers(12, size=600))
        .mask(rng.random((600, 3)) < 0.1)
    )
    lookup_result = api.cluster(frame, categorical="a,b", feature_weights={"a": 3})
    monkeypatch.setattr(kmeans, "MAX_DENSE_WIDTH", 1000)
    pd.testing.assert_frame_equal(api.cluster(frame, categorical="a,b", feature_weights={"a": 3}), lookup_result)
