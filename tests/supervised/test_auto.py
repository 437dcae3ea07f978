"""--auto for classify and regress."""

import numpy as np
import pandas as pd
import pytest
from harness import IRIS, make_noise, mlkit
from pytest import approx

from mlkit.supervised.auto import learned_space

pytestmark = pytest.mark.slow


def test_auto_finds_informative_features():
    frame = make_noise(700, 12).assign(y=lambda f: np.where(f.v3 * f.v7 > 0, "a", "b"))
    result = mlkit("classify -t y --auto --folds 2", stdin=frame)
    assert (frame.y == result["predicted"]).mean() > 0.88


def test_auto_predictions_are_out_of_fold():
    frame = make_noise(150, 40).assign(y=np.tile(["a", "b"], 75))
    assert (frame.y == mlkit("classify -t y --auto", stdin=frame)["predicted"]).mean() < 0.62


def test_auto_beats_averaging_on_smooth_target(file):
    frame = make_noise(900, 4).assign(y=lambda f: 3 * f.v0 - 2 * f.v1 + f.v2**2)
    baseline, auto = (
        mlkit(f"regress -t y {option} --train", file(frame[:600]), stdin=frame[600:]).frame for option in ("", "--auto")
    )
    assert (auto.y - auto.predicted).std() < 0.6 * (baseline.y - baseline.predicted).std()


def test_auto_holds_out_duplicates_together():
    frame = pd.concat([make_noise(150, 3).assign(y=np.tile(["a", "b"], 75))] * 3)
    assert (frame.y == mlkit("classify -t y --auto", stdin=frame)["predicted"]).mean() < 0.62


def test_probabilities_are_calibrated_and_never_saturate(file):
    frame = make_noise(6000, 3).assign(y=lambda f: np.where(f.v0 + f.pop("v2") > 0.5, "a", "b"))
    result = mlkit("classify -t y --auto --train", file(frame[:1500]), stdin=frame[1500:]).frame
    by_quintile = result.assign(is_a=result.y == "a").groupby(pd.qcut(result.prob_a, 5))[["is_a", "prob_a"]].mean()
    assert by_quintile.prob_a.to_numpy() == approx(by_quintile.is_a.to_numpy(), abs=0.05)
    iris_probabilities = mlkit("classify -t species --auto --folds 2", IRIS).frame.filter(like="prob_")
    assert ((iris_probabilities > 0) & (iris_probabilities < 1)).all(axis=None)


def test_probability_follows_explained_vote_count(file):
    frame = make_noise(300, 2).assign(y=lambda f: np.where(f.v0 + f.pop("v1") > 0, "yes", "no"))
    command_line = "classify -t y --auto -k 9 --weights uniform --explain --train"
    result = mlkit(command_line, file(frame[:270]), stdin=frame[270:]).frame
    vote_counts = result.explanation.str.extract(r"^(\d) of the 9 most similar are yes; nearest: row \d+ \(")[0].astype(
        int
    )
    assert vote_counts.nunique() > 3
    assert vote_counts.corr(result.prob_yes) == approx(1)


def test_auto_handles_high_cardinality_categories(file):
    """`shop` is informative and must reduce the error; `other` is noise and must not increase it."""
    rng = np.random.default_rng(0)
    shop, other = rng.integers(0, 300, (2, 4000))
    frame = make_noise(4000, 2).assign(shop=shop, other=other, y=lambda f: rng.normal(size=300)[shop] + f.pop("v1") / 3)
    result = mlkit("regress -t y --auto --categorical shop,other --train", file(frame[:3000]), stdin=frame[3000:]).frame
    assert (result.y - result.predicted).std() < 0.42  # standard deviations: noise 0.33, label 1.05


def test_auto_learns_weekday_from_date(file):
    days = pd.Series(pd.date_range("2020-01-01", periods=700))
    frame = pd.DataFrame({"day": days, "y": days.dt.day_of_week >= 5})
    result = mlkit("classify -t y --auto --train", file(frame[:600]), stdin=frame[600:]).frame
    assert (result.y == result.predicted).all()


def test_balance_raises_minority_class_recall(file):
    frame = make_noise(2500, 2).assign(y=lambda f: np.where(f.v0 + f.pop("v1") > 2.3, "rare", "usual"))
    queries, train = frame[1000:][frame.y[1000:] == "rare"], file(frame[:1000])
    baseline, balanced = (
        mlkit(f"classify -t y --auto {option} --train", train, stdin=queries)["predicted"]
        for option in ("", "--balance")
    )
    assert balanced.count("rare") > 0.7 * len(queries) > baseline.count("rare")


@pytest.mark.parametrize("options", ["", "--auto"])
def test_intervals_are_asymmetric_and_non_negative(file, options):
    frame = make_noise(2500, 2).assign(y=lambda f: np.exp(f.v0 / 3 + f.pop("v1")))
    result = mlkit(f"regress -t y --interval 0.8 {options} --train", file(frame[:1500]), stdin=frame[1500:]).frame
    assert ((result.y < result.predicted_low).mean(), (result.y > result.predicted_high).mean()) == approx(
        (0.1, 0.1), abs=0.035
    )
    assert result.predicted_low.min() >= 0


def record_ensemble_sizes(monkeypatch):
    """Return a list to which the size of each ensemble is appended when it is fitted."""
    sizes, fit_ensemble = [], learned_space.fit_ensemble

    def fit_and_record(*arguments):
        learners = fit_ensemble(*arguments)
        sizes.append(len(learners))
        return learners

    monkeypatch.setattr(learned_space, "fit_ensemble", fit_and_record)
    return sizes


@pytest.mark.parametrize(("noise_level", "network_count"), [(3, 2), (0.1, 4)])
def test_large_table_ensemble_size_depends_on_signal(monkeypatch, noise_level, network_count):
    sizes = record_ensemble_sizes(monkeypatch)
    frame = make_noise(5500, 3)
    frame = frame.assign(y=frame.v0 + noise_level * frame.pop("v2"))
    frame[:5000].to_csv("train.csv", index=False)
    result = mlkit("regress -t y --auto --train train.csv", stdin=frame[5000:]).frame
    assert sizes == [network_count]
    assert (result.predicted - result.v0).std() < 0.1 * (1 + noise_level)


def test_unlabelled_rows_use_full_ensemble(monkeypatch):
    sizes = record_ensemble_sizes(monkeypatch)
    frame = make_noise(60, 2)
    mlkit("regress -t y --auto --threads 1", stdin=frame.assign(y=(frame.v0 + frame.v1)[:50]))
    assert sizes == [3, 3, 3, 3, 3, 6]
