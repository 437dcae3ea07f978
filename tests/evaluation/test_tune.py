"""The tune command: grid scores, validation files and invalid grids."""

import pandas as pd
import pytest
from harness import CANCER, DIABETES, IRIS, PENGUINS, mlkit
from pytest import approx

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("path", "target", "command", "grid", "shared_options"),
    [
        (PENGUINS, "sex", "classify", "-k 2,5 --metric euclidean,gower", ""),
        (IRIS, "species", "classify", "-k 1:6:5 --scale none,robust", "--folds 4 --ties first --balance"),
        (DIABETES, "progression", "regress", "--radius 1.5,3", ""),
        (DIABETES, "progression", "regress", "-k 3,8", "--group age --seed 3"),
    ],
)
def test_tune_scores_match_evaluate(path, target, command, grid, shared_options):
    tuned = mlkit(f"tune -t {target} {grid} {shared_options} --format json", path).json

    def compute_score(options):
        predicted = mlkit(f"{command} -t {target} {shared_options} {options}", path).out
        return mlkit(f"evaluate -t {target} --format json", stdin=predicted).json[tuned["figure"]]

    for trial in tuned["results"]:
        size_option = f"-k {trial['k']}" if trial["k"] else f"--radius {trial['radius']}"
        assert trial["score"] == approx(
            compute_score(
                f"{size_option} --weights {trial['weights']} --metric {trial['metric']} --scale {trial['scale']}"
            )
        )
    best_score = (max if command == "classify" else min)(trial["score"] for trial in tuned["results"])
    assert compute_score(tuned["flags"]) == approx(best_score)


def test_tune_uses_validation_file(file):
    frame = pd.read_csv(CANCER)
    train, validation = file(frame[::2]), file(frame[1::2])
    best = mlkit("tune -t diagnosis -k 3 --weights uniform --format json --validation", validation, train).json["best"]
    is_correct = (
        mlkit("classify -t diagnosis -k 3 --train", train, validation)["predicted"] == frame.diagnosis[1::2]
    ).astype(float)
    assert (best["score"], best["standard_error"]) == approx((is_correct.mean(), is_correct.sem()))


@pytest.mark.parametrize(
    "options", ["-k 0", "-k 9:3", "-k 1:2:0", "-k x", "-k 1:99999999", "-k 150", "--metric euclid", "-p 3"]
)
def test_tune_rejects_invalid_grids(options):
    assert options.split()[0] in mlkit(f"tune -t species {options}", IRIS, status=2).err
