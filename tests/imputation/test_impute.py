"""The impute command: methods, donors, the log and --check."""

import numpy as np
import oracle
import pandas as pd
import pytest
from harness import PENGUINS, join_lines, make_noise, mlkit
from pytest import approx
from sklearn.impute import KNNImputer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("options", "neighborhood"),
    [("-k 3", {"k": 3}), ("-k 2 --ties first", {"k": 2, "first": True}), ("--radius 1.5", {"radius": 1.5})],
)
def test_imputed_values_match_oracle(seed, options, neighborhood):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 4, (60, 4)).astype(float)
    points[rng.random(points.shape) < [0, 0.1, 0.3, 0.7]] = np.nan
    points[points[:, 0] == 0, 1] = np.nan  # v1 is also missing in the nearest neighbours of these rows
    frame = pd.DataFrame(points).add_prefix("v")
    actual = mlkit(f"impute --scale none --categorical v2 {options}", stdin=frame).frame.to_numpy()
    for row, column in zip(*np.nonzero(np.isnan(points)), strict=True):
        donors = np.flatnonzero(~np.isnan(points[:, column]))
        distances = oracle.compute_distances("euclidean", points[row], points, [False, False, True, False], [1] * 4)[
            donors
        ]
        weights, values = oracle.compute_neighbor_weights(distances, **neighborhood), points[donors, column]
        weights = weights if weights.any() else np.ones(len(donors))
        if column == 2:
            votes = np.bincount(values.astype(int), weights)
            assert votes[int(actual[row, column])] == approx(votes.max())
        else:
            assert actual[row, column] == approx(np.average(values, weights=weights))


def test_complete_training_rows_match_sklearn_imputer(file):
    train, incomplete = make_noise(300, 5), make_noise(100, 5, seed=1).mask(make_noise(100, 5, seed=2) > 1)
    actual = mlkit("impute --scale none --weights distance --train", file(train), stdin=incomplete).frame
    assert actual.to_numpy() == approx(KNNImputer(weights="distance").fit(train).transform(incomplete))


@pytest.mark.parametrize(
    ("options", "rows", "expected"),
    [
        ("--method median", "a,b / 1,x / 2,y / 9,y / ,NA / ,x", "a,b / 1,x / 2,y / 9,y / 2,x / 2,x"),
        ("--method mode", "a,i / 1.50,1 / 1.5,2 / 9,3 / ?,4", "a,i / 1.50,1 / 1.5,2 / 9,3 / 1.5,4"),
        ("--method constant --value none -c b", "a,b / ,x / 2,", "a,b / ,x / 2,none"),
        (
            "--method mean --round",
            "a,b / 1.5,1 / 1.6,2 / 1.9,2 / ,1 / 1.7,",
            "a,b / 1.5,1 / 1.6,2 / 1.9,2 / 1.7,1 / 1.7,2",
        ),
        ("--method mean --indicator", "a;b / 1,5;1 / ;2 / 2;3", "a;b;a_imputed / 1,5;1;0 / 1,75;2;1 / 2;3;0"),
        ("-k 2", "x,day / 1,30.01.2024 / 3,03.02.2024 / 2,", "x,day / 1,30.01.2024 / 3,03.02.2024 / 2,01.02.2024"),
        (
            "-k 2",
            "x,at / 1,2024-01-01T10:00+02:00 / 3,2024-01-01T09:00Z / 2,",
            "x,at / 1,2024-01-01T10:00+02:00 / 3,2024-01-01T09:00Z / 2,2024-01-01T08:30+00:00",
        ),
        ("-k 1 --tags t --bits p", "x,t,p / 1,a|b,011 / 9,c,100 / 2,,", "x,t,p / 1,a|b,011 / 9,c,100 / 2,a|b,011"),
        ("", "id,a,b / p,1,x / q,3,x / r,,", "id,a,b / p,1,x / q,3,x / r,2,x"),
        (
            "--method cluster --clusters 2",
            "a,b / 0,1 / 1,3 / 50,7 / 51,8 / 52,",
            "a,b / 0,1 / 1,3 / 50,7 / 51,8 / 52,7.5",
        ),
        ("--method mean --indicator", "=a,b / 1,1 / ,2", "=a,b,'=a_imputed / 1,1,0 / 1,2,1"),
    ],
)
def test_imputation_matches_worked_examples(options, rows, expected):
    assert mlkit(f"impute {options}", stdin=rows).out == join_lines(expected)


@pytest.mark.parametrize("cell", ["", "4"])
def test_excessive_k_is_always_rejected(cell):
    """The error does not depend on whether the input has missing values."""
    assert "-k 3" in mlkit("impute -k 3", stdin=f"a,b / 1,2 / 3,{cell}", status=2).err


def test_constant_must_match_feature_type():
    assert "numeric" in mlkit("impute --method constant --value x", stdin="a,b / 1,u / ,v", status=2).err


def test_log_lists_cells_and_donors(tmp_path):
    mlkit("impute -k 2 --scale none --log log.csv", stdin="x,a,b / 1,10,u / 2,,u / 4,30, / 9,90,v")
    assert (tmp_path / "log.csv").read_text() == join_lines(
        "row,column,value,new_value,donors / 2,a,,20,1 3 / 3,b,,u,1 2"
    )


def test_check_reports_error_and_mean_baseline():
    frame = make_noise(600, 2).assign(twin=lambda f: f.v0 + f.v1 / 100)
    report = mlkit("impute --check --format json -C v1", stdin=frame).json["columns"]
    assert [(column["column"], column["hidden"]) for column in report] == [("v0", 60), ("twin", 60)]
    assert all(column["error"] < 0.6 * column["baseline"] for column in report)
    assert all(
        column["ratio"] > 0.9 for column in mlkit("impute --check --format json -C twin", stdin=frame).json["columns"]
    )


@pytest.mark.slow
def test_auto_improves_numeric_and_categorical_imputation():
    complete = make_noise(900, 10).assign(
        total=lambda f: f.v0 + 2 * f.v1, side=lambda f: np.where(f.v2 > 0, "left", "right")
    )
    incomplete = complete.copy()
    incomplete.loc[::6, "total"], incomplete.loc[1::6, "side"] = None, None
    default, auto = (mlkit(f"impute {option}", stdin=incomplete).frame for option in ("", "--auto"))
    assert (auto.total - complete.total).std() < 0.3 * (default.total - complete.total).std()
    assert (auto.side != complete.side).sum() < 0.5 * (default.side != complete.side).sum()


@pytest.mark.slow
def test_piped_preprocessing_classifies_accurately():
    text = PENGUINS.read_text()
    for stage in ("impute --indicator", "outliers", "cluster", "scale", "classify --folds 5"):
        text = mlkit(f"{stage} -t species", stdin=text).out
    assert mlkit("evaluate -t species --format json", stdin=text).json["accuracy"] > 0.97


@pytest.mark.parametrize("method", ["knn -k 1", "mean", "cluster --clusters 1"])
def test_donors_complete_excludes_incomplete_rows(method):
    rows = "a,b,c / 1,,1 / 1,5, / 9,7,9"
    assert mlkit(f"impute --method {method} --donors complete", stdin=rows)["b"][0] == "7"
    assert mlkit(f"impute --method {method}", stdin=rows)["b"][0] != "7"
