"""-k with --radius: those of the k nearest rows that lie within the radius."""

import numpy as np
import oracle
import pandas as pd
import pytest
from harness import mlkit
from pytest import approx
from scipy.spatial.distance import cdist

SEARCH_OPTIONS = "-k 3 --radius 2 --scale none"


@pytest.fixture
def grid():
    """Rows with ties at the third-nearest distance and at the radius, and some with no neighbour."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.integers(0, 30, (200, 2)), columns=["a", "b"]).assign(y=rng.normal(size=200))


def compute_expected_weights(queries, stored, breaks_ties_by_order=False):
    distance_matrix = cdist(queries[["a", "b"]], stored[["a", "b"]])
    return np.array(
        [oracle.compute_neighbor_weights(distances, 3, 2, breaks_ties_by_order) for distances in distance_matrix]
    )


@pytest.mark.parametrize("ties", ["share", "first"])
def test_regress_averages_neighbors_or_all_rows(file, grid, ties):
    """A query with no neighbour in the radius gets the mean of all training rows."""
    train, queries = grid[:150], grid[150:]
    weights = compute_expected_weights(queries, train, ties == "first")
    neighbor_counts = weights.sum(axis=1).round()
    result = mlkit(f"regress -t y {SEARCH_OPTIONS} --ties {ties} --explain --train", file(train), stdin=queries)
    assert set(neighbor_counts) == {0, 1, 2, 3}
    assert result["n_neighbors"] == [f"{count:.0f}" for count in neighbor_counts]
    assert result.numbers("predicted") == approx(
        np.where(neighbor_counts, weights @ train.y / neighbor_counts.clip(1), train.y.mean())
    )
    assert "no neighbour in the radius" in result.err


def test_impute_selects_neighbors_among_donors(grid):
    grid.loc[::3, "y"] = np.nan
    donors = grid.dropna()
    options = f"--radius {2 * 1.5**0.5} --scale none"  # a distance over two of three columns is scaled up
    actual, radius_only = (mlkit(f"impute {options} {k_option}", stdin=grid).frame.y[::3] for k_option in ("-k 3", ""))
    weights = compute_expected_weights(grid[::3], donors)
    neighbor_counts = weights.sum(axis=1)
    assert list(actual) == approx(
        np.where(neighbor_counts, weights @ donors.y / neighbor_counts.clip(1), radius_only), nan_ok=True
    )


def test_tune_applies_radius_to_each_k(grid):
    report = mlkit("tune -t y -k 1,3 --radius 2 --scale none --weights uniform --format json", stdin=grid).json
    errors = mlkit(f"regress -t y {SEARCH_OPTIONS}", stdin=grid).frame.eval("predicted - y")
    assert report["results"][1]["score"] == approx((errors**2).mean() ** 0.5)
    assert "--radius 2" in report["flags"]
    assert "one value" in mlkit("tune -t y -k 1,3 --radius 1,2", stdin=grid, status=2).err


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize(("radius", "expected_total"), [(0.5, 2), (1, 402)])
def test_single_high_cardinality_feature(ties, radius, expected_total):
    frame = pd.DataFrame({"code": [f"c{number}" for number in [0, *range(401)]], "y": 1.5})
    result = mlkit(f"regress -t y --categorical code --no-group -k 1 --radius {radius} --ties {ties}", stdin=frame)
    assert sum(result.numbers("n_neighbors")) == expected_total
