"""The cluster command: k-means quality, subsampling and mixed feature types."""

import numpy as np
import pandas as pd
from harness import CANCER, make_noise, mlkit
from sklearn import preprocessing
from sklearn.cluster import KMeans


def test_kmeans_inertia_matches_sklearn():
    points = preprocessing.scale(pd.read_csv(CANCER).drop(columns="diagnosis"))
    result = mlkit("cluster -t diagnosis --clusters 5", CANCER).frame
    assert (result.cluster_distance**2).sum() < 1.01 * KMeans(5, n_init=10, random_state=0).fit(points).inertia_
    assert result.cluster.value_counts().index.tolist() == [1, 2, 3, 4, 5]


def test_subsampled_kmeans_finds_small_distant_cluster():
    frame = make_noise(20_000, 2)
    frame[:3] += 500
    clusters = mlkit("cluster --clusters 3", stdin=frame).frame.cluster
    assert np.flatnonzero(clusters == 3).tolist() == [0, 1, 2]


def test_clusters_categorical_and_missing_values():
    result = mlkit("cluster --clusters 2", stdin="c,d,x / a,u,1 / a,u, / a,u,1 / b,v,1 / b,,1")
    assert (result["cluster"], result.numbers("cluster_distance")) == (["1", "1", "1", "2", "2"], [0] * 5)
