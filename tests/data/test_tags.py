"""The sparse representation of many rare tags gives the same results as dense indicator columns."""

import numpy as np
import pandas as pd
import pytest
from harness import mlkit

import mlkit as api
from mlkit import limits
from mlkit.core.learn.scaling import compute_indicator_spreads, fit_scaling
from mlkit.data.features import sets


def make_tagged_frame(row_count, seed, tag_count=300):
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, tag_count + 1)
    tag_lists = [rng.choice(tag_count, size, p=weights / weights.sum()) for size in rng.integers(0, 6, row_count)]
    texts = ["|".join(f"t{tag}" for tag in tags) or "|" for tags in tag_lists]
    frame = pd.DataFrame({"tags": texts, "x": rng.normal(size=row_count).round(2)})
    return frame.mask(rng.random(frame.shape) < 0.05).assign(y=[("a" if 1 in tags else "b") for tags in tag_lists])


def run_sparse_and_dense(monkeypatch, compute_result):
    sparse = compute_result()
    monkeypatch.setattr(sets, "MIN_SPARSE_MEMBERS", 10**9)
    return sparse, compute_result()


@pytest.mark.slow
@pytest.mark.parametrize("has_training_set", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": "robust", "feature_weights": {"tags": 0.01}},
        {"metric": "sqeuclidean", "scale": "none"},
        {"metric": "manhattan", "radius": 30},
        {"metric": "gower", "ties": "first"},
        {"metric": "hamming"},
        {"metric": "smc", "columns": "tags"},
        {"metric": "jaccard", "columns": "tags"},
        {"metric": "jaccard", "columns": "tags", "radius": 0.5},
        {"metric": "cosine", "columns": "tags"},
    ],
    ids=str,
)
def test_sparse_neighbors_match_dense(monkeypatch, options, has_training_set):
    training, query = make_tagged_frame(400, 0), make_tagged_frame(150, 1, tag_count=330)
    frame, train = (query, training) if has_training_set else (training, None)
    sparse, dense = run_sparse_and_dense(
        monkeypatch, lambda: api.neighbors(frame, train=train, target="y", tags="tags", **options)
    )
    pd.testing.assert_frame_equal(sparse, dense, rtol=1e-9, atol=1e-12)


def test_sparse_drift_matches_dense(monkeypatch):
    training, query = make_tagged_frame(400, 0), make_tagged_frame(300, 1, tag_count=330)
    query = query.assign(tags=query.tags.str.replace("t0", "t1"))
    sparse, dense = run_sparse_and_dense(
        monkeypatch, lambda: api.drift(query, train=training, tags="tags", columns="tags")["columns"][0]
    )
    keys = ["shift", "drifted", "new_values", "missing_now"]
    assert sparse["drifted"]
    assert [sparse[key] for key in keys] == [dense[key] for key in keys]


@pytest.mark.parametrize("method", ["standard", "minmax", "robust", "maxabs", "none"])
def test_indicator_spreads_match_dense_scaling(method):
    positive_counts = np.arange(15)
    columns = (np.arange(14)[:, None] < positive_counts).astype(float)
    assert compute_indicator_spreads(positive_counts, 14, method) == pytest.approx(fit_scaling(columns, method).spread)


@pytest.mark.slow
def test_cell_limit_applies_only_to_dense_methods(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DENSE_SET_CELLS", 1000)
    frame = make_tagged_frame(300, 0)
    for command in ("classify -t y --explain", "outliers -t y", "describe", "tune -t y", "cluster --radius 5"):
        assert mlkit(f"{command} --tags tags", stdin=frame).out
    assert "limit is 1,000 cells" in mlkit("reduce --tags tags", stdin=frame, status=1).err


@pytest.mark.slow
def test_auto_learns_from_many_tags():
    result = api.classify(
        make_tagged_frame(300, 1), train=make_tagged_frame(600, 0), target="y", tags="tags", auto=True
    )
    assert (result.predicted == result.y)[result.tags.notna()].mean() > 0.95


def test_update_matches_single_fit():
    first_batch, second_batch, query = (
        make_tagged_frame(300, 0),
        make_tagged_frame(200, 1, tag_count=330),
        make_tagged_frame(50, 2),
    )
    options = {"target": "y", "tags": "tags"}
    updated = api.fit("classify", first_batch, **options).update(second_batch)
    pd.testing.assert_frame_equal(
        updated.apply(query), api.classify(query, train=pd.concat([first_batch, second_batch]), **options)
    )
