"""The manual's statistical guarantees, each checked against an independently computed expected value."""

import numpy as np
import pandas as pd
import pytest
from harness import make_noise, make_orders

import mlkit

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("command", "output_column"), [("classify", "prob_1"), ("regress", "predicted")])
def test_auto_far_row_sample_matches_full_vote(command, output_column):
    """Rare labels are oversampled, so each sampled row must be reweighted."""
    frame = make_noise(6020, 2)
    frame["y"] = (np.random.default_rng(1).random(len(frame)) < 0.2 / (1 + np.exp(2 - 2 * frame.v0))).astype(int)
    if command == "regress":
        frame["y"] += make_noise(len(frame), 1, seed=2).v0 / 1000  # so that neighbors also infers a numeric target
    queries, options = frame[:20], {"train": frame[20:], "target": "y", "auto": True}
    actual = getattr(mlkit, command)(queries, **options)[output_column].to_numpy()

    pairs = mlkit.neighbors(queries, k=6000, **options)
    distances, labels = (pairs[name].to_numpy(float).reshape(20, 6000) for name in ("distance", "neighbor_y"))

    def compute_error(decay_rate):
        """Return the mean absolute error against the best-fitting blend of the full vote and the label mean."""
        vote, label_mean = np.average(labels, axis=1, weights=np.exp(-decay_rate * distances)), labels.mean()
        vote_weight = np.clip((actual - label_mean) @ (vote - label_mean) / np.sum((vote - label_mean) ** 2), 0, 1)
        return np.abs(label_mean + vote_weight * (vote - label_mean) - actual).mean()

    assert np.ptp(actual) > 0.05
    assert min(map(compute_error, np.geomspace(0.25, 8, 51))) < 0.006


@pytest.mark.parametrize(("shift", "warning_count"), [(0, 0), (3, 1)])
def test_drift_after_first_chunk_warns(run_chunked, shift, warning_count):
    batch = make_orders(1500, 1)
    batch.loc[200:, "x"] += shift
    result = run_chunked("classify -t y --train train.csv", stdin=batch)
    assert result.err.count("has drifted from the training rows in x") == warning_count


def test_drift_corrects_for_multiple_testing():
    """Testing each column at the family-wise significance level would give several false positives."""
    train, batch = make_noise(200, 4000, seed=0), make_noise(200, 4000, seed=1)
    batch["v7"] += 1.5
    report = mlkit.drift(batch, train=train)
    assert [column["column"] for column in report["columns"] if column["drifted"]] == ["v7"]


def test_outliers_blanks_two_cells_in_one_row():
    """Each of two latent variables has three columns. The corrupted values are within their columns' ranges."""
    rng = np.random.default_rng(0)
    latent_values = rng.uniform(10, 20, (600, 2))
    latent_values[0] = 11, 13
    frame = pd.DataFrame(latent_values.repeat(3, axis=1) + rng.normal(0, 0.1, (600, 6)), columns=list("abcxyz"))
    frame.loc[0, ["a", "x"]] = 19, 16
    is_blanked = mlkit.outliers(frame, blank=True).isna().stack()
    assert list(is_blanked.index[is_blanked]) == [(0, "a"), (0, "x")]


@pytest.mark.parametrize(
    ("pair_count", "margin"),
    [
        # The 10 absolute errors are 1, 1, ..., 4, 4, 5, 5. Rank ceil(11 x 0.8) = 9 gives 5; rank 8 would give 4.
        (5, 5),
        # With 100 errors (-50 to 50 without 0) each tail has its own quantile: rank ceil(101 x 0.9) = 91 gives 41.
        (50, 41),
    ],
)
def test_interval_rank_uses_finite_sample_correction(pair_count, margin):
    """The rows of pair j are mutual nearest neighbours whose labels differ by j, so their errors are j and -j."""
    rows = [(10 * j + offset, 1000 * j + offset * j) for j in range(1, pair_count + 1) for offset in (0, 1)]
    train = pd.DataFrame(rows, columns=["x", "y"])
    prediction = mlkit.regress(pd.DataFrame({"x": [29]}), train=train, target="y", k=1, interval=0.8).iloc[0]
    bounds = prediction.predicted_low, prediction.predicted, prediction.predicted_high
    assert bounds == pytest.approx((3000 - margin, 3000, 3000 + margin), abs=1e-6)
