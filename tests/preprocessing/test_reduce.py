"""The reduce command: PCA, the autoencoder and feature selection."""

import numpy as np
import pandas as pd
import pytest
from harness import CANCER, make_noise, mlkit
from pytest import approx
from sklearn import preprocessing
from sklearn.decomposition import PCA

pytestmark = pytest.mark.slow


def test_pca_matches_sklearn():
    reference = PCA(3)
    expected = reference.fit_transform(preprocessing.scale(pd.read_csv(CANCER).drop(columns="diagnosis")))
    result = mlkit("reduce -t diagnosis --components 3", CANCER)
    assert result.frame.drop(columns="diagnosis").to_numpy() == approx(expected)
    assert f"{reference.explained_variance_ratio_.sum():.1%}" in result.err


def test_autoencoder_beats_pca_on_nonlinear_data():
    latent = np.random.default_rng(0).uniform(-1, 1, 600)
    frame = pd.DataFrame({"a": latent, "b": latent**2, "c": np.cos(4 * latent), "t": latent})
    autoencoder_output, pca_output = (
        mlkit(f"reduce -t t --components 1 --method {method}", stdin=frame).out for method in ("autoencoder", "pca")
    )

    def compute_reconstruction_error(reduced):
        """Sum the normalised error variances of columns a, b and c, regressed on the single component."""
        embedding = pd.DataFrame({"z": mlkit("impute", stdin=reduced).numbers("component_1")})
        return sum(
            np.var(mlkit("regress -t y", stdin=embedding.assign(y=frame[name])).frame.predicted - frame[name])
            / frame[name].var()
            for name in "abc"
        )

    assert compute_reconstruction_error(autoencoder_output) < 0.3 * compute_reconstruction_error(pca_output)


def test_select_keeps_interacting_features():
    frame = make_noise(800, 10).assign(id=np.arange(800), y=lambda f: np.where(f.v2 * f.v6 > 0, "a", "b"))
    assert list(mlkit("reduce --method select --keep 2 -t y", stdin=frame).frame) == ["v2", "v6", "id", "y"]


def test_select_prefers_weak_to_redundant_feature():
    frame = make_noise(800, 5).assign(again=lambda f: 3 * f.v0, y=lambda f: 5 * f.v0 + f.v3)
    assert "v3" in mlkit("reduce --method select --keep 2 -t y", stdin=frame).rows[0]
