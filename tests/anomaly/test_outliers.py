"""The outliers command: methods, scores, reasons and gates."""

import numpy as np
import pandas as pd
import pytest
from harness import ORDERS, make_noise, mlkit
from pytest import approx
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

DUPLICATE_HEAVY_FRAME = pd.DataFrame({"pay": [*np.repeat([10, 150, 225, 300], [500, 400, 300, 175]), 270, 2250]})


def find_outlier_indices(options, *extra_args, stdin):
    return np.flatnonzero(mlkit(f"outliers {options}", *extra_args, stdin=stdin).frame.is_outlier).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [1, 2, 3, 8, 50])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_clean_data_has_few_false_positives(distribution, column_count):
    frame = pd.DataFrame(
        getattr(np.random.default_rng(column_count), distribution)(size=(4000, column_count))
    ).add_prefix("v")
    assert len(find_outlier_indices("", stdin=frame)) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [2, 6, 30])
def test_detects_isolated_and_out_of_range_values(column_count):
    """The table has mixed feature types and missing values."""
    frame = (
        make_noise(1200, column_count)
        .mask(make_noise(1200, column_count, seed=1) > 2)
        .assign(kind=np.tile(["a", "b", None], 400))
    )
    frame["v0"] += 30 * (frame.index % 2)
    frame.loc[5, "v0"], frame.loc[9, "v1"] = 15, -14
    result = mlkit("outliers --only", stdin=frame)
    isolated_reason, out_of_range_reason = result["outlier_reason"]
    assert isolated_reason.startswith("v0 is 15 (")
    assert out_of_range_reason.startswith("out of range: v1 is -14 (usual -")


@pytest.mark.slow
def test_detects_correlation_outlier_and_small_cluster():
    frame = make_noise(1000, 2).assign(v1=lambda f: f.v0 + f.v1 / 10)
    frame.loc[0], frame.loc[1:8] = (1.5, -1.5), 9 + make_noise(8, 2).to_numpy() / 10
    assert find_outlier_indices("", stdin=frame) == list(range(9))


def test_large_distant_cluster_is_not_flagged():
    frame = make_noise(1000, 3)
    frame[:120] += 15
    assert find_outlier_indices("", stdin=frame) == []


@pytest.mark.parametrize("method", ["auto", "knn", "radius --radius 1 --scale none", "cluster --clusters 6"])
def test_detects_isolated_rows_among_duplicates(method):
    assert find_outlier_indices(f"--method {method}", stdin=DUPLICATE_HEAVY_FRAME) == [1375, 1376]


def test_query_scores_match_sklearn(file):
    train, query = make_noise(400, 3), make_noise(50, 3, seed=1) * 2
    lof, knn = (
        mlkit(f"outliers --method {name} --scale none --train", file(train), stdin=query) for name in ("lof", "knn")
    )
    reference = LocalOutlierFactor(novelty=True).fit(train.to_numpy())
    assert lof.numbers("outlier_score") == approx(-reference.score_samples(query.to_numpy()))
    assert knn.numbers("outlier_score") == approx(NearestNeighbors().fit(train).kneighbors(query)[0][:, -1])


def test_lof_is_finite_with_duplicates():
    scores = mlkit("outliers --method lof", stdin=DUPLICATE_HEAVY_FRAME).frame.outlier_score
    assert scores[:1375].to_numpy() == approx(1)
    assert 10 < scores[1376] < 1000


@pytest.mark.parametrize(
    ("options", "score", "reason"),
    [
        ("--method iqr", (40 - 4) / 2, "out of range: x is 40 (usual 1 to 4)"),
        ("--method zscore --threshold 1.5", 30 / 226**0.5, "out of range: x is 40 (usual 1 to 4)"),
        ("--method range --bounds x=0:10", 3, "out of range: x is 40 (allowed 0 to 10)"),
        ("--method range --bounds x=:10", 30, "out of range: x is 40 (allowed up to 10)"),
    ],
)
def test_univariate_method_scores_and_reasons(options, score, reason):
    result = mlkit(f"outliers --only {options}", stdin="x,c / 1,a / 2,a / 3,a / 4,b / 40,a")
    assert (result.numbers("outlier_score"), result["outlier_reason"]) == (approx([score]), [reason])


@pytest.mark.parametrize("method", ["auto", "lof"])
def test_hamming_scores_depend_only_on_equality(method):
    codes = make_noise(300, 3).abs().round()
    command = f"outliers --metric hamming --method {method}"
    numeric_scores, string_scores = (
        mlkit(command, stdin=frame).numbers("outlier_score") for frame in (codes + 9, "c" + codes.astype(str))
    )
    assert np.allclose(numeric_scores, string_scores)


@pytest.mark.slow
def test_top_accepts_counts_and_percentages():
    frame = make_noise(200, 2)
    assert [len(find_outlier_indices(f"--top {top}", stdin=frame)) for top in ("0", "3", "2%", "999")] == [0, 3, 4, 200]
    mlkit("outliers --top 0.5", stdin=frame, status=2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn", "lof", "zscore", "iqr", "cluster"])
def test_change_in_constant_column_is_flagged(file, method):
    train = file(make_noise(200, 1).assign(sensor=7))
    result = mlkit(f"outliers --method {method} --train", train, stdin="v0,sensor / 0.1,7 / 0.1,7.0001")
    assert result["outlier_reason"] == ["", "out of range: sensor is 7.0001 (usual 7)"]


def test_all_missing_row_has_no_score():
    result = mlkit("outliers", stdin="id,x / a,1 / b,2 / c,4 / d,")
    assert (result["outlier_score"][3], result["is_outlier"][3]) == ("", "0")


@pytest.mark.slow
def test_failed_gate_never_overwrites_output(tmp_path):
    """A failed gate still writes an output file that does not exist yet."""
    mlkit("outliers -t returned --drop --max outliers=0 -o kept.csv", ORDERS, status=3)
    written = (tmp_path / "kept.csv").read_text()
    assert len(written.splitlines()) == 60
    assert "left as it was" in mlkit("outliers -t returned --only --max outliers=0 -o kept.csv", ORDERS, status=3).err
    assert (tmp_path / "kept.csv").read_text() == written
    mlkit("outliers -t returned --max outliers=2%", ORDERS)


def test_min_neighbors_counts_rows_within_radius():
    options, rows = "--method radius --radius 1 --scale none --min-neighbors", "x / 0 / 0.5 / 1 / 10 / 11"
    assert [find_outlier_indices(f"{options} {count}", stdin=rows) for count in (1, 2, 3)] == [
        [],
        [3, 4],
        [0, 1, 2, 3, 4],
    ]
