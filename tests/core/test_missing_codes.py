"""Detection of missing-value codes, and the agreement of all commands on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import mlkit

from mlkit.core.missing_codes import CODE_SHAPED_VALUES, find_missing_codes, mask_missing_codes

RNG = np.random.default_rng(0)
PRICES = RNG.uniform(90, 140, 60).round(2)
INTEGER_PRICES = RNG.integers(5, 121, 400)
WEIGHTS = RNG.normal(70, 10, 300).round(1)
RATINGS = RNG.integers(0, 11, 300)
CAPITAL_GAINS = np.append(np.zeros(3000), RNG.lognormal(8.5, 0.9, 270).round().clip(max=41_310))
PROGRESSION = pd.read_csv(Path(__file__).parents[2] / "sample_data/diabetes.csv").progression.to_numpy(float)

# Each case has the real values, the appended values, and the expected codes with the most frequent first.
CASES = {
    "single -999": (PRICES, [-999], [-999]),
    "single 9999": (PRICES, [9999], [9999]),
    "temperatures": (RNG.normal(15, 2, 35).round(1), [-999] * 4, [-999]),
    "progression": (np.delete(PROGRESSION, np.s_[::20]), [-999] * len(PROGRESSION[::20]), [-999]),
    "six 888": (WEIGHTS, [888] * 6, [888]),
    "two negative codes": (WEIGHTS, [-999] * 3 + [-888] * 5, [-888, -999]),
    "998 and 999": (WEIGHTS, [998] + [999] * 9, [999, 998]),
    "97 to 99": (RATINGS, [97] * 2 + [98] * 3 + [99] * 9, [99, 98, 97]),
    "both ends": (WEIGHTS, [-999] * 5 + [999] * 4, [-999, 999]),
    "majority": (PRICES, [-999] * 200, [-999]),
    "mostly zeros": (CAPITAL_GAINS, [-999] * 3, [-999]),
    "price of 999": (INTEGER_PRICES, [999], []),
    "top code": (CAPITAL_GAINS, [99_999] * 16, []),
    "refund": (RNG.lognormal(4, 1, 300).round(2), [-100], []),
    "percentages": (RNG.integers(0, 99, 300), [99] * 20, []),
    "signs": (np.ones(50), [-1] * 50, []),
    "three levels": (RNG.integers(0, 2, 100), [-1] * 50, []),
    "repeated far value": (WEIGHTS, [4321] * 6, []),
}


def build_column(case):
    real_values, appended_values, _ = CASES[case]
    return np.append(real_values, appended_values).astype(float)


def build_table(values):
    """Return a table whose column x has `values`, and then one missing value for impute to fill."""
    values = np.append(values, np.nan)
    return pd.DataFrame({"x": values, "y": np.random.default_rng(1).normal(size=len(values)).round(2)})


@pytest.mark.parametrize("case", CASES)
def test_expected_codes_are_detected(case):
    assert find_missing_codes(build_column(case)).tolist() == CASES[case][2]


@pytest.mark.parametrize("case", CASES)
def test_row_order_and_nan_have_no_effect(case):
    values = np.random.default_rng(0).permutation(np.append(build_column(case), [np.nan] * 50))
    assert find_missing_codes(values).tolist() == CASES[case][2]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_absent_codes_match_detection_after_appending(case):
    values = build_column(case)
    absent_values = np.setdiff1d(CODE_SHAPED_VALUES, values)
    codes = set(CASES[case][2])
    expected = {value for value in absent_values if {*find_missing_codes(np.append(values, value))} == codes | {value}}
    assert set(find_missing_codes(values, include_absent=True)) == codes | expected


@pytest.mark.parametrize("include_absent", [False, True])
@pytest.mark.parametrize("values", [[], [np.nan] * 9, [-999] * 9, [1, 2, -999]])
def test_degenerate_columns_have_no_codes(values, include_absent):
    assert not len(find_missing_codes(np.array(values, float), include_absent))


def test_extreme_magnitudes_do_not_overflow():
    assert not len(find_missing_codes(np.array([-1, 5e-324, 1e-300, 1, 2, 3, 1e150])))


def test_mask_equals_isin():
    values = np.append(build_column("both ends"), np.nan)
    assert (mask_missing_codes(values, CODE_SHAPED_VALUES) == np.isin(values, CODE_SHAPED_VALUES)).all()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_commands_agree(case):
    table = build_table(build_column(case))
    expected = CASES[case][2]
    is_code = table.x.isin(expected)
    assert (mlkit("clean", stdin=table).frame.x.isna() == (is_code | table.x.isna())).all()
    assert mlkit("outliers", stdin=table).frame.is_outlier[is_code].all()
    for result in (mlkit("impute", stdin=table, status=1 if expected else 0), mlkit("describe", stdin=table)):
        assert (f"x={expected[0]}" in result.err) if expected else ("--na" not in result.err)


def test_single_code_in_long_column_is_detected():
    table = build_table(np.insert(np.tile(WEIGHTS, 150), 1, -999))
    assert "x=-999" in mlkit("impute --method mean", stdin=table, status=1).err


@pytest.mark.parametrize(("name", "blanked_count"), [("store_number", 6), ("store_id", 0)])
def test_clean_detects_codes_only_in_numeric_features(name, blanked_count):
    """clean and impute agree on which columns are numeric features."""
    table = build_table(np.append(RATINGS, [-999] * 6)).rename(columns={"x": name})
    assert mlkit("clean", stdin=table).frame[name].isna().sum() == 1 + blanked_count
    mlkit("impute", stdin=table, status=1 if blanked_count else 0)


def test_numeric_option_disables_code_detection():
    table = build_table(build_column("majority"))
    assert mlkit("clean --numeric x", stdin=table).frame.x.isna().sum() == 1
    assert not mlkit("outliers --numeric x", stdin=table).frame.is_outlier[table.x == -999].any()
    for command in ("impute", "describe"):
        assert "--na" not in mlkit(f"{command} --numeric x", stdin=table).err


@pytest.mark.slow
@pytest.mark.parametrize("real_values", [PRICES, CAPITAL_GAINS])
def test_stored_models_detect_unseen_code(real_values, tmp_path):
    query_table = pd.DataFrame({"x": [-999, 100], "y": 0.1})
    for command in ("clean", "outliers"):
        mlkit(f"{command} --save {tmp_path / command}", stdin=build_table(real_values))
    assert mlkit(f"apply {tmp_path / 'clean'}", stdin=query_table).frame.x.isna().tolist() == [True, False]
    assert mlkit(f"apply {tmp_path / 'outliers'}", stdin=query_table).frame.is_outlier.tolist() == [1, 0]


def test_class_detectors_use_global_codes():
    # 999 would be a code within the first class, but lies inside the range of the table.
    table = build_table(np.concatenate([WEIGHTS, [999] * 100, WEIGHTS + 5000]))[:-1]
    table["group"] = ["low"] * 400 + ["high"] * 300
    assert not mlkit("outliers -t group", stdin=table).frame.is_outlier[table.x == 999].any()


def test_stored_clean_model_keeps_detected_codes(tmp_path):
    mlkit(f"clean --save {tmp_path / 'model'}", stdin=build_table(build_column("six 888")))
    query_table = pd.DataFrame({"x": [888, 70], "y": 0.1})
    assert mlkit(f"apply {tmp_path / 'model'}", stdin=query_table).frame.x.isna().tolist() == [True, False]
