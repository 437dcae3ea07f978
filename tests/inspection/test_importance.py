"""The importance command: permutation importance against its theoretical value."""

import pytest
from harness import make_noise, mlkit
from pytest import approx

pytestmark = pytest.mark.slow


def test_importance_matches_theoretical_loss_increase(tmp_path):
    frame = make_noise(1200, 4).assign(y=lambda f: 2 * f.v0 + f.v1)
    report = mlkit("importance -t y --folds 2 --format json --plot bars.svg", stdin=frame).json
    importances = {column["column"]: column["importance"] for column in report["columns"]}
    # Shuffling a term adds twice its variance, and the baseline's loss is 5.
    assert (list(importances)[:2], importances) == (
        ["v0", "v1"],
        approx({"v0": 1.6, "v1": 0.4, "v2": 0, "v3": 0}, rel=0.15, abs=0.01),
    )
    assert "v0" in (tmp_path / "bars.svg").read_text("utf-8")
