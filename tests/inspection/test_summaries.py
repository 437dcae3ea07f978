"""The describe command's means, quartiles and rare categories, and the log message about an omitted target."""

import pandas as pd
import pytest
from harness import DIABETES, mlkit


def test_quartiles_match_pandas():
    expected = pd.read_csv(DIABETES).describe()
    for column in mlkit("describe --format json", DIABETES).json["columns"]:
        assert [column["mean"], *column["quartiles"]] == pytest.approx(
            expected[column["column"]][["mean", "25%", "50%", "75%"]].tolist()
        )


def test_rare_categories_listed_unless_all_rare():
    frame = pd.DataFrame({"status": ["wed"] * 197 + ["wde", "x", "x"], "shop": [f"s{n // 2}" for n in range(200)]})
    status, shop = mlkit("describe --format json", stdin=frame).json["columns"]
    assert (status["rare"], shop["rare"]) == ({"wde": 1, "x": 2}, {})
    assert "wde (1), x (2)" in mlkit("describe", stdin=frame).out


def test_column_selection_suppresses_target_message():
    rows = "a,b,y / 1,2,3 / ,2,4 / 3,1,5"
    assert ["no -t" in mlkit(f"impute {options}", stdin=rows).err for options in ("", "-C y", "-c a,b")] == [
        True,
        False,
        False,
    ]
