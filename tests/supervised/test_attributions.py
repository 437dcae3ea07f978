"""Feature attributions: the `reasons` column of --explain."""

import re

import numpy as np
import pandas as pd
import pytest
from harness import make_noise, mlkit
from pytest import approx


def parse_attributions(text):
    return {name: float(attribution) for name, attribution in re.findall(r"(\w+)=\S+ (\S+?)(?:;|$)", text)}


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--weights distance", "--ties first"])
@pytest.mark.parametrize("is_left_out", [False, True])
def test_attributions_match_definition(file, options, is_left_out):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 4, (40, 3)), columns=list("abc")).assign(
        y=lambda f: f.a * 3 + f.b**2 + rng.random(40)
    )
    command_line = f"regress -t y -k 3 --scale none {options}"
    result = mlkit(f"{command_line} --explain", *([] if is_left_out else ["--train", file(frame)]), stdin=frame).frame
    for row in (0, 17):
        train = file(frame.drop(row) if is_left_out else frame)
        for name, attribution in parse_attributions(result.reasons[row]).items():
            perturbed = frame.loc[[row] * 40].assign(**{name: frame[name].to_numpy()})
            mean_prediction = mlkit(command_line, "--train", train, stdin=perturbed).frame.predicted.mean()
            assert attribution == approx(result.predicted[row] - mean_prediction, rel=6e-3)


@pytest.mark.slow
def test_reasons_list_informative_observed_features(file):
    frame = make_noise(1500, 40).assign(plan=np.where(np.arange(1500) % 10, "basic", "gold"))
    frame["y"] = 10 * frame.v33 + 25 * (frame.plan == "gold")
    queries = frame[:3].assign(plan=["gold", "basic", "gold"], v33=[0, -2, None])
    gold_plan, low_v33, missing_v33 = map(
        parse_attributions, mlkit("regress -t y --auto --explain --train", file(frame), stdin=queries)["reasons"]
    )
    assert (next(iter(gold_plan.items())), next(iter(low_v33.items()))) == (
        ("plan", approx(22.5, abs=3)),
        ("v33", approx(-20, abs=3)),
    )
    assert "v33" not in missing_v33


def test_reasons_use_positive_class_and_escape_formulas(file):
    command_line, train = "classify -t y -k 1 --explain --train", file("=x,y / 1,a / 9,b")
    assert mlkit(command_line, train, stdin="=x / 1")["reasons"] == ["'=x=1 -0.5"]
    assert mlkit(command_line, train, "--positive", "a", stdin="=x / 1")["reasons"] == ["'=x=1 +0.5"]
