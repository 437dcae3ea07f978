"""Unbiased held-out scores: duplicates and repeated identifiers are grouped, and selection bias is removed."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from harness import make_noise, mlkit

import mlkit as api
from mlkit.core.grouping import find_duplicate_groups


def make_random_labels(row_count, seed=0):
    return (
        make_noise(row_count, 4, seed)
        .round(3)
        .assign(y=np.random.default_rng(seed + 1000).choice(["p", "q"], row_count))
    )


def make_visits(patient_count=60, visits_per_patient=4):
    """Return near-duplicate rows for each patient, with one random label per patient."""
    frame = make_random_labels(patient_count).assign(patient_id=np.arange(patient_count))
    frame = pd.concat([frame] * visits_per_patient).sample(frac=1, random_state=0).reset_index(drop=True)
    return frame.assign(v0=frame.v0 + np.arange(len(frame)) / 1e4)


def compute_accuracy(result):
    return (result.frame.predicted == result.frame.y).mean()


@pytest.mark.parametrize("options", ["", "--ties first", "--metric manhattan", "--explain"])
def test_leave_one_out_excludes_only_query_group(options):
    """A row's group is its duplicates and the rows with the same identifier."""
    frame = make_noise(300, 3).assign(y=np.random.default_rng(1).normal(size=300), case_id=np.arange(300))
    frame.loc[1:3, ["v0", "case_id"]] = [frame.v0[0], 0]
    frame.loc[1:3, "v1"] = frame.v1[0]
    frame = frame.iloc[[*range(300), 0, 10, *[11] * 9, 12]].reset_index(drop=True)
    group_ids = frame.case_id.to_numpy().copy()
    frame.loc[300:, "case_id"] = np.arange(1000, 1012)
    frame.loc[311, "y"] = 9  # equal features with a different label are not a duplicate
    group_ids[311] = -1
    points = frame[["v0", "v1", "v2"]].to_numpy()
    distances = np.linalg.norm(points[:, None] - points, 1 if "manhattan" in options else 2, axis=2)
    distances[group_ids[:, None] == group_ids] = np.inf
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :3]
    boundary_distances = np.sort(distances, axis=1)[:, 2:4]
    is_unambiguous = (boundary_distances[:, 0] < boundary_distances[:, 1]) | ("first" in options)
    result = mlkit(f"regress -t y -k 3 --scale none {options}", stdin=frame)
    assert np.allclose(
        result.frame.predicted[is_unambiguous], frame.y.to_numpy()[nearest].mean(axis=1)[is_unambiguous], atol=1e-4
    )
    assert "folds" not in result.err


@pytest.mark.slow
@pytest.mark.parametrize("frame", [pd.concat([make_random_labels(150)] * 2), make_visits()], ids=["copies", "visits"])
def test_grouping_prevents_label_leakage(frame):
    for command, *steps in [["classify -k 1"], ["classify -k 1 --folds 10"], ["pipeline", "scale | classify -k 1"]]:
        assert compute_accuracy(mlkit(f"{command} -t y", *steps, stdin=frame)) < 0.65
        assert compute_accuracy(mlkit(f"{command} -t y --no-group", *steps, stdin=frame)) > 0.85
    assert api.tune(frame, target="y")["best"]["score"] < 0.65
    assert api.tune(frame, target="y", no_group=True)["best"]["score"] > 0.85
    for no_group in (False, True):
        splits = api.split(frame, no_group=no_group)
        assert bool(len(splits["train"].merge(splits["test"], on=["v1", "v2"]))) == no_group


def test_repeated_text_is_duplicate():
    letters = np.random.default_rng(0).choice(list("abcdefgh"), (100, 9))
    frame = make_random_labels(100)[["y"]].assign(words=[" ".join(row) for row in letters])
    assert compute_accuracy(mlkit("classify -t y -k 1 --text words", stdin=pd.concat([frame, frame]))) < 0.65


def test_chance_repeats_are_not_duplicates():
    rng = np.random.default_rng(0)
    features = rng.integers(2, size=(400, 10)).astype(float)
    labels = rng.integers(2, size=400).astype(float)
    assert find_duplicate_groups(features, labels) is None
    dependent_groups = find_duplicate_groups(np.hstack([features[:, :8]] * 2), labels)  # over half of the rows repeat
    assert dependent_groups is None or len(set(dependent_groups)) > 390
    duplicated_groups = find_duplicate_groups(np.vstack([features[:200]] * 2), np.tile(labels[:200], 2))
    assert (duplicated_groups[:200] == duplicated_groups[200:]).all()


def test_groups_by_most_label_informative_identifier():
    frame = make_visits()
    row_indices = np.arange(len(frame))
    frame = frame.assign(visit_id=row_indices, nurse_id=row_indices % 20, bed_id=row_indices // 2).iloc[:, ::-1]
    result = mlkit("classify -t y", stdin=frame)
    assert "patient_id repeats" in result.err
    assert result.out == mlkit("classify -t y --group patient_id", stdin=frame).out
    assert "repeats" not in mlkit("classify -t y --time visit_id", stdin=frame).err
    mlkit("classify -t y --group patient_id --no-group", stdin=frame, status=2)


def test_unsuitable_identifiers_are_not_groups():
    frame = make_noise(120, 2).assign(y=np.repeat(list("abcdefghijkl"), 10))
    for ids in (np.arange(120) % 3, np.arange(120) // 10, np.arange(120) * (np.arange(120) % 4 == 0)):
        assert "repeats" not in mlkit("classify -t y", stdin=frame.assign(some_id=ids)).err


@pytest.mark.slow
@pytest.mark.parametrize("args", [["regress", "--interval", "0.8"], ["pipeline", "impute | regress --interval 0.8"]])
def test_model_accepts_rows_without_inferred_group(tmp_path, args):
    frame = make_visits().drop(columns="y")
    model = tmp_path / "m"
    mlkit(*args, "-t", "v3", "--save", model, stdin=frame[:160])
    mlkit("update", model, stdin=frame[160:200].drop(columns="patient_id"))
    mlkit("update", model, stdin=frame[200:])
    assert len(mlkit("apply", model, stdin=frame[["v0", "v1", "v2"]][:5]).rows) == 5


@pytest.mark.slow
def test_tune_score_has_no_selection_bias():
    best_results = pd.DataFrame(
        api.tune(make_random_labels(100, seed), target="y", k="1:40:3")["best"] for seed in range(25)
    )
    assert best_results.apparent_score.mean() > 0.54
    assert abs(best_results.score.mean() - 0.5) < 0.035


@pytest.mark.slow
def test_roc_threshold_precision_is_unbiased():
    rng = np.random.default_rng(0)
    precisions = []
    for _ in range(20):
        y = rng.random(150) < 0.25
        frame = pd.DataFrame({"y": y * 1, "s": rng.normal(size=150) + y})
        [curve] = api.roc(frame, target="y", score="s", at="precision=0.6")["curves"]
        if curve["at_best"]:
            true_positives, false_positives = (
                class_weight * NormalDist().cdf(mean - curve["best_threshold"])
                for class_weight, mean in ((1, 1), (3, 0))
            )
            precisions.append(
                [
                    true_positives / (true_positives + false_positives),
                    curve["at_best"]["precision"],
                    curve["apparent"]["precision"],
                ]
            )
    population, reported, apparent = np.mean(precisions, axis=0)
    assert abs(reported - population) < 0.035 < apparent - population


@pytest.mark.slow
def test_importance_groups_near_duplicate_columns():
    frame = make_noise(300, 4)
    category_codes = np.arange(300) % 4
    frame = frame.assign(
        v1=-np.exp(frame.v0 + frame.v1 / 20), name=np.array(list("abcd"))[category_codes], code=category_codes * 7 % 4
    )
    frame = frame.assign(y=2 * frame.v0 + frame.v2, v1=frame.v1.mask(np.arange(300) % 9 == 0))
    columns = api.importance(frame, target="y", folds=2)["columns"]
    assert [column["column"] for column in columns[:2]] == ["v0 + v1", "v2"]
    assert sorted(column["members"] for column in columns[2:]) == [["name", "code"], ["v3"]]
