"""The clean command, on tables with known ground truth."""

import io

import numpy as np
import pandas as pd
import pytest
from harness import SAMPLES, make_noise, mlkit

import mlkit as api

DELIVERIES = SAMPLES / "deliveries.csv"
TOWNS = [
    ("35233", "Birmingham", "AL"),
    ("73301", "Austin", "TX"),
    ("80202", "Denver", "CO"),
    ("97201", "Portland", "OR"),
]


def make_towns(row_count=160):
    frame = pd.DataFrame(TOWNS * (row_count // 4), columns=["zip", "city", "state"])
    return frame.assign(price=[f"{price:.2f}" for price in np.random.default_rng(0).uniform(90, 140, row_count)])


def make_panel(person_count=150, year_count=6):
    """Each person has one home state and one sex, in every year."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(person_count), year_count)
    states = rng.choice(["AL", "TX", "CO", "MI", "OR", "ME", "NY", "CA"], person_count)
    columns = {"person_id": person + 100, "year": np.tile(np.arange(2010, 2010 + year_count), person_count)}
    return pd.DataFrame(
        columns | {"state": states[person], "sex": rng.choice(["f", "m"], person_count)[person]}
    ).astype(str)


def read_string_frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.fixture
def run_clean(tmp_path):
    def run(frame, options=""):
        result = mlkit(f"clean {options} --log", tmp_path / "log.csv", stdin=frame)
        return read_string_frame(result.out), read_string_frame((tmp_path / "log.csv").read_text())

    return run


def replace_cells(frame, **cells):
    frame = frame.copy()
    for name, (row, value) in cells.items():
        frame.loc[row, name] = value
    return frame


def assert_cells_equal(actual, expected):
    assert actual.to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "erroneous_value", "error_kind"),
    [
        ("city", "Bxrmxngham", "misspelling"),
        ("city", "BIRMINGHAM", "letter case"),
        ("city", " Birmingham\t", "outer spaces"),
        ("city", "Austin", "contradiction"),
        ("zip", "3x2x3", "misspelling"),
        ("zip", "73301", "contradiction"),
        ("state", "al", "letter case"),
        ("state", "TX", "contradiction"),
        ("state", "", "gap"),
        ("state", "N/A", "gap"),
    ],
)
def test_erroneous_cell_is_repaired_and_logged(run_clean, column, erroneous_value, error_kind):
    actual, log = run_clean(replace_cells(make_towns(), **{column: (12, erroneous_value)}))
    assert_cells_equal(actual, make_towns())
    assert log.drop(columns=["reason", "confidence"]).to_numpy().tolist() == [
        ["13", column, erroneous_value, make_towns()[column][12], "repaired", error_kind]
    ]


@pytest.mark.parametrize(
    ("common", "rare", "is_typo"),
    [
        *(("married", typo, True) for typo in ("maried", "marrried", "marreid", "marriad", "arried")),
        ("married", "widowed", False),
        ("married", "unmarried", False),
        ("room 12", "room 13", False),
        ("type A", "type B", False),
        ("A+", "A-", False),
        ("Austria", "Australia", False),
    ],
)
def test_rare_value_repaired_only_if_typo(run_clean, common, rare, is_typo):
    actual, _ = run_clean(pd.DataFrame({"status": ["single"] * 300 + [common] * 200 + [rare]}))
    assert actual.status.iloc[-1] == (common if is_typo else rare)


@pytest.mark.parametrize(
    "values",
    [
        ["Austria"] * 300 + ["Austrian"] * 40,
        ["Anna"] * 20 + ["Anne"] + [f"name{letter * 3}" for letter in "abcdefghijklmnopqrstuvwxyz"],
        ["AA"] * 90 + ["Aa"] * 40 + ["aa"] * 2,
        [f"x{letter}Q7" for letter in "abcd"] * 9 + ["xAq7"],
    ],
)
def test_similar_valid_values_are_unchanged(run_clean, values):
    assert run_clean(pd.DataFrame({"value": values}))[0].value.tolist() == values


def test_finds_typos_in_high_cardinality_column(run_clean):
    rng = np.random.default_rng(0)
    names = ["".join(word) for word in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (2000, 9))]
    typos = [name[:index] + name[index + 1 :] for index, name in enumerate(names[:9])]
    assert run_clean(pd.DataFrame({"name": names * 12 + typos}))[1].new_value.tolist() == names[:9]


def test_rare_value_consistent_with_row_is_unchanged(run_clean):
    frame = pd.DataFrame([("al", "al_hf")] * 30 + [("tx", "tx_hf")] * 30 + [("ak", "ak_hf")], columns=["state", "code"])
    assert_cells_equal(run_clean(frame)[0], frame)


def test_city_in_two_states_is_valid(run_clean):
    maine = pd.DataFrame([("04101", "Portland", "ME", "99.00")] * 3, columns=make_towns().columns)
    frame = pd.concat([make_towns(), maine], ignore_index=True)
    assert_cells_equal(run_clean(replace_cells(frame, state=(161, "")))[0], frame)


def test_repairs_isolated_but_not_persistent_violations(run_clean):
    """A state that differs through a person's last years is a real change, not an error."""
    expected = make_panel()
    row_indices = np.arange(12) * 60 + np.arange(12) % 6
    swapped = expected.copy()
    swapped.loc[row_indices, "state"] = np.where(expected.state[row_indices] == "NY", "CA", "NY")
    assert_cells_equal(run_clean(swapped)[0], expected)
    moved = expected.copy()
    for person, year_count in zip(range(0, 120, 5), [1, 2, 2] * 8, strict=True):
        moved.loc[6 * person + 6 - year_count : 6 * person + 5, "state"] = "WA" if person % 2 else "NY"
    assert_cells_equal(run_clean(moved)[0], moved)


def test_ambiguous_violation_flags_both_cells(run_clean):
    frame = replace_cells(make_towns()[["city", "state"]], state=(12, "TX"))
    actual, log = run_clean(frame)
    assert_cells_equal(actual, frame)
    assert log[["row", "column", "action"]].to_numpy().tolist() == [["13", name, "flagged"] for name in frame]


def test_frequently_missing_column_is_not_filled(run_clean):
    frame = make_towns().assign(voucher=lambda rows: rows.state.str.lower().where(rows.index % 3 == 0, ""))
    assert_cells_equal(run_clean(frame)[0], frame)


def test_merged_cells_are_split(run_clean):
    frame = make_towns()[["city", "state"]]
    assert_cells_equal(run_clean(replace_cells(frame, city=(2, "Denver, CO"), state=(2, "")))[0], frame)


def test_duplicate_row_is_flagged_and_kept(run_clean):
    frame = pd.concat([make_towns(), make_towns()[4:5]], ignore_index=True)
    actual, log = run_clean(frame)
    assert_cells_equal(actual, frame)
    assert log[["row", "action", "reason"]].to_numpy().tolist() == [["161", "flagged", "repeats row 5"]]


def test_excluded_columns_are_read_only_evidence(run_clean):
    dirty = replace_cells(make_towns(), state=(12, "TX"), city=(13, "Austn"))
    assert_cells_equal(run_clean(dirty, "-c state")[0], replace_cells(make_towns(), city=(13, "Austn")))
    assert_cells_equal(run_clean(dirty, "-C state")[0], replace_cells(make_towns(), state=(12, "TX")))


def test_target_gets_only_typo_repairs(run_clean):
    """The target is also never used as evidence to repair a feature."""
    dirty = replace_cells(make_towns(), city=(12, "Austin"))
    dirty.loc[13, "city"] = "Austn"
    assert_cells_equal(run_clean(dirty, "-t city")[0], replace_cells(make_towns(), city=(12, "Austin")))
    incomplete = replace_cells(make_towns()[["city", "state"]], state=(12, ""))
    assert_cells_equal(run_clean(incomplete, "-t city")[0], incomplete)


@pytest.mark.slow
def test_clean_is_idempotent_and_gate_counts_cells():
    assert "12 changes" in mlkit("clean --max changes=11", DELIVERIES, status=3).err
    mlkit("clean --max changes=0.6%", DELIVERIES, status=3)
    mlkit("clean --max changes=0", stdin=mlkit("clean --max changes=0.7%", DELIVERIES).out)


def test_typed_columns_keep_dtypes():
    frame = make_towns().astype({"zip": "int32", "state": "category", "price": float})
    actual = api.clean(replace_cells(frame, zip=(12, 73301), state=(13, "CO"), price=(14, -999.0)))
    pd.testing.assert_frame_equal(actual, replace_cells(frame, price=(14, np.nan)))


def test_log_escapes_formulas(run_clean):
    _, log = run_clean(replace_cells(make_towns(), city=(12, "=Birmingham")))
    assert log.value.tolist() == ["'=Birmingham"]


def test_saved_model_cleans_rows_independently(tmp_path):
    mlkit("clean --save", tmp_path / "m", stdin=make_towns())
    query = "ZIP,city,state,price / 35233,Birmigham,TX,$99.50 / 10001,New York,NY,95.00 / 80202,Denver,,unknown"
    expected = [
        ["35233", "Birmingham", "AL", "99.50"],
        ["10001", "New York", "NY", "95.00"],
        ["80202", "Denver", "CO", ""],
    ]
    assert read_string_frame(mlkit("apply", tmp_path / "m", stdin=query).out).to_numpy().tolist() == expected
    assert mlkit("apply --set zip=73301", tmp_path / "m")["state"] == ["TX"]
    assert "none of the columns" in mlkit("apply", tmp_path / "m", stdin="a,b / 1,2", status=1).err


def test_update_adds_new_categories(tmp_path):
    mlkit("clean --save", tmp_path / "m", stdin=make_towns())
    new_rows = pd.DataFrame([("02101", "Bustin", "MA", "99.00")] * 30, columns=make_towns().columns)
    assert mlkit("apply --set city=Bustin", tmp_path / "m")["city"] == ["Austin"]
    mlkit("update", tmp_path / "m", stdin=new_rows)
    assert mlkit("apply --set city=Bustin", tmp_path / "m").rows[0].items() >= {"city": "Bustin", "state": "MA"}.items()


@pytest.mark.slow
def test_pipeline_accepts_dirty_rows(tmp_path):
    steps = "clean | impute | classify -k 3"
    result = mlkit("pipeline -t late -C day --save", tmp_path / "m", steps, DELIVERIES, "--log", tmp_path / "log.csv")
    assert result["price"][9] == "2O.15" and np.mean(np.equal(result["predicted"], result["late"])) > 0.75
    assert "20.15" in (tmp_path / "log.csv").read_text()
    row_template = "zip,city,state,time,size,price / {}"
    clean_result = mlkit(
        "apply --explain", tmp_path / "m", stdin=row_template.format("80202,Denver,CO,19:10,12 oz,13.05")
    )
    dirty_row = row_template.format("80202,Denvr,,7:10 PM,12 ounce,$13.05")
    assert mlkit("apply --explain", tmp_path / "m", stdin=dirty_row)["prob_yes"] == clean_result["prob_yes"]
    mlkit("apply --max changes=4", tmp_path / "m", stdin=dirty_row, status=3)
    mlkit("update", tmp_path / "m", stdin=dirty_row.replace("price", "price,late") + ",yes")
    assert mlkit("apply", tmp_path / "m", stdin=dirty_row)["predicted"] == ["yes"]


@pytest.mark.slow
def test_pipeline_gates_apply_per_step():
    mlkit("pipeline --max changes=12 --max outliers=5", "clean | outliers", DELIVERIES)
    assert (
        "outlier" in mlkit("pipeline --max changes=12 --max outliers=0", "clean | outliers", DELIVERIES, status=3).err
    )
    assert "no metric" in mlkit("pipeline --max outliers=0", "clean | scale", DELIVERIES, status=2).err


@pytest.mark.parametrize("method", ["auto", "zscore"])
def test_outliers_reports_unparsable_cell(method):
    result = mlkit(f"outliers --only --method {method}", stdin=replace_cells(make_towns(), price=(12, "abc$%")))
    assert [reason[:16] for reason in result["outlier_reason"]] == ['price is "abc$%"']


def test_outliers_reports_dependency_violation_in_query(tmp_path):
    mlkit("outliers --save", tmp_path / "m", stdin=make_towns())
    result = mlkit("apply", tmp_path / "m", stdin=replace_cells(make_towns()[:3], state=(0, "TX")))
    assert result["is_outlier"] == ["1", "0", "0"] and result["outlier_reason"][0].startswith('state is "TX" (40 rows')


def test_frequent_format_is_not_outlier():
    frame = make_towns().assign(price=lambda rows: rows.price.where(rows.index % 3 > 0, "$" + rows.price))
    assert len(mlkit("outliers --drop", stdin=frame).rows) == len(frame)


def test_describe_lists_erroneous_cells():
    columns = mlkit("describe --format json", stdin=replace_cells(make_towns(), price=(12, "1O5.25"))).json["columns"]
    assert [column["wrong_cells"] for column in columns] == [
        *[[]] * 3,
        [{"kind": "other spelling", "cells": 1, "row": 13, "value": "1O5.25"}],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--auto"])
def test_impute_uses_identifier_dependency(tmp_path, options):
    expected = make_panel()
    row_indices = np.arange(40) * 21
    incomplete = expected.copy()
    incomplete.loc[row_indices, "state"] = ""
    result = mlkit(
        f"impute {options} --indicator --save", tmp_path / "m", "--log", tmp_path / "log.csv", stdin=incomplete
    )
    assert (
        result["state"] == expected.state.tolist()
        and np.flatnonzero(result.frame.state_imputed).tolist() == row_indices.tolist()
    )
    assert pd.read_csv(tmp_path / "log.csv").row.tolist() == (row_indices + 1).tolist()
    assert (
        mlkit("apply", tmp_path / "m", stdin=incomplete.iloc[row_indices])["state"]
        == expected.state[row_indices].tolist()
    )


def test_impute_check_uses_only_included_determinants():
    """--check scores fills from a functional dependency, unless -C excludes its determinant."""

    def compute_state_error(options):
        columns = mlkit(f"impute --check --format json {options}", stdin=make_panel()).json["columns"]
        return next(column["error"] for column in columns if column["column"] == "state")

    assert compute_state_error("") < 0.05 and compute_state_error("-C person_id") > 0.5


def test_unseen_subpopulation_is_unchanged():
    penguins = pd.read_csv(SAMPLES / "penguins.csv").dropna()
    query = penguins[penguins.island == "Dream"]
    pd.testing.assert_frame_equal(api.clean(query, train=penguins[penguins.island != "Dream"]), query)


def test_missing_values_concentrated_in_year_are_kept(run_clean):
    frame = make_panel(year_count=8)
    frame.loc[frame.year == "2013", "state"] = ""
    assert_cells_equal(run_clean(frame)[0], frame)


def test_columns_with_same_domain_may_differ(run_clean):
    frame = replace_cells(
        make_towns()[["state"]].assign(shipped_to=make_towns().state, person_id=np.arange(160).astype(str)),
        shipped_to=(12, "TX"),
    )
    actual, log = run_clean(replace_cells(frame, shipped_to=(13, "")))
    assert actual.shipped_to[12:14].tolist() == ["TX", ""] and log.empty


def test_outliers_reports_unparsable_cell_in_wide_table():
    frame = make_noise(40, 210).round(2).astype(str)
    frame.loc[7, "v200"] = "unknown"
    assert 'v200 is "unknown"' in mlkit("outliers --method zscore", stdin=frame)["outlier_reason"][7]
