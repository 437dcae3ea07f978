"""The scale command and its inverse transform."""

import numpy as np
import pandas as pd
import pytest
from harness import PENGUINS, join_lines, mlkit
from pytest import approx
from sklearn import preprocessing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "reference_scaler"),
    [
        ("standard", preprocessing.scale),
        ("minmax", preprocessing.minmax_scale),
        ("robust", preprocessing.robust_scale),
        ("maxabs", preprocessing.maxabs_scale),
    ],
)
def test_scaling_matches_sklearn_and_is_invertible(method, reference_scaler):
    frame, scaled = pd.read_csv(PENGUINS), mlkit(f"scale --method {method}", PENGUINS)
    numeric_frame = frame.select_dtypes("number")
    assert scaled.frame[numeric_frame.columns].to_numpy() == approx(reference_scaler(numeric_frame), nan_ok=True)
    restored = mlkit(f"scale --method {method} --inverse --train", PENGUINS, stdin=scaled.out)
    pd.testing.assert_frame_equal(restored.frame, frame)
    assert "warning" not in restored.err


@pytest.mark.parametrize(
    ("values", "expected"),
    [("1e-200 / 3e-200", "-1 / 1"), ("1e99 / 3e99", "-1 / 1"), ("0.1 / 0.1 / 0.1", "0 / 0 / 0"), ("a / b", "a / b")],
)
def test_scales_extreme_constant_and_text_columns(values, expected):
    assert mlkit("scale", stdin=f"x / {values}").out == join_lines(f"x / {expected}")


@pytest.mark.parametrize("method", ["standard", "minmax", "robust", "maxabs"])
def test_constant_column_scales_to_zero(method):
    assert mlkit(f"scale --method {method}", stdin="x / 0.1 / 0.1 / 0.1")["x"] == ["0"] * 3


@pytest.mark.parametrize("method", ["standard", "minmax", "robust", "maxabs"])
def test_inverse_restores_exact_values(file, method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": rng.poisson(2, 500), "price": rng.lognormal(3, 3, 500).round(2)})
    path = file(frame.assign(at=(1.7e9 + rng.random(500) * 1e4).round(3)))
    scaled = mlkit(f"scale --method {method}", path).out
    restored = mlkit(f"scale --method {method} --inverse --train", path, stdin=scaled)
    assert restored.frame.equals(pd.read_csv(path))
