"""The --plot option."""

import pytest
from harness import mlkit


@pytest.mark.slow
@pytest.mark.parametrize(("command", "target"), [("evaluate", "y"), ("roc", "y"), ("evaluate --predicted prob_b", "x")])
def test_plot_labels_are_literal_text(tmp_path, command, target):
    scored = "x,y,predicted,prob_$a^$<i>,prob_b / .1,$a^$<i>,b,.4,.6 / .7,b,b,.1,.9 / .8,b,b,.2,.8"
    for name in ("plot.png", "plot.svg"):
        mlkit(f"{command} -t {target} --plot {name}", stdin=scored)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert ("$a^$&lt;i&gt;" if target == "y" else "RMSE") in (tmp_path / "plot.svg").read_text("utf-8")


def test_missing_matplotlib_error_names_extra(monkeypatch):
    monkeypatch.setattr("mlkit.reporting.plots.find_spec", lambda name: None)
    assert 'pip install ".[plot]"' in mlkit("roc -t y --plot a.svg", status=2).err


def test_png_warns_of_missing_glyph():
    assert "boxes" in mlkit("evaluate -t y --plot a.png", stdin="y,predicted / 猫,猫 / b,b").err


def test_regression_plot_shows_rmse_and_intervals(tmp_path):
    """A large RMSE is written without an exponent."""
    rows = "y,predicted,predicted_low,predicted_high / 500000,640900,450000,700000 / 300000,159100,100000,200000"
    mlkit("evaluate -t y --plot plot.svg", stdin=rows)
    svg = (tmp_path / "plot.svg").read_text("utf-8")
    assert ("RMSE 140,900" in svg, "coverage 50.0%" in svg, "LineCollection" in svg) == (True, True, True)
