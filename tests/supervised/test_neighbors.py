"""The neighbors command."""

import re

import pytest
from harness import IRIS, PENGUINS, make_noise, mlkit
from pytest import approx


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "train", "query", "expected"),
    [
        ("--scale none --feature-weights a=3", "a,b / 1,4 / 9,9", "a,b / 0,0", [5, 810**0.5]),
        ("--scale none", "day / 2024-01-01 / 2024-03-01", "day / 2024-01-03T12:00:00+00:00", [2.5, 57.5]),
        ("--metric hamming", "a,b,c / 1,x,2.5 / 1,y,3", "a,b,c / 1,x,3.5", [1, 2]),
        ("--metric jaccard", "a,b,c / yes,1,no / no,0,no", "a,b,c / YES,0,true", [2 / 3, 1]),
        ("--metric hamming --tags t", "t / a|b / c", "t / a|x|y", [3, 4]),
        ("--metric smc --tags t", "t / a|b / c", "t / a / x|y|z", [1 / 3, 2 / 3, 4 / 3, 5 / 3]),
        ("--metric manhattan --scale none --bits p", "p / 0011 / 1100", "p / 0010", [1, 3]),
        ("--metric minkowski -p 400 --scale none", "a,b / 1e5,3 / 2e-5,0", "a,b / 0,0", [2e-5, 1e5]),
    ],
)
def test_distances_match_worked_examples(file, options, train, query, expected):
    assert mlkit(f"neighbors -k 2 {options} --train", file(train), stdin=query).numbers("distance") == approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "kmedian", "gower", "cosine", "hamming"])
def test_contributions_sum_to_distance(metric):
    result = mlkit(f"neighbors -t species --explain --metric {metric}", PENGUINS).frame
    assert result.filter(like="part_").sum(axis=1).to_numpy() == approx(result.distance, abs=1e-11)


def test_output_identifies_rows_and_truncates_ties():
    result = mlkit("neighbors -k 1 -t y", stdin="id,x,y / p,1,a / q,2,b / r,3,c")
    assert [tuple(row.values()) for row in result.rows][1:3] == [
        ("2", "1", "1", "1.22474487139159", "0.5", "q", "p", "a"),
        ("2", "2", "3", "1.22474487139159", "0.5", "q", "r", "c"),
    ]
    tied_result = mlkit("neighbors -k 2", stdin="x\n" + "7\n" * 101)
    assert (len(tied_result.rows), set(tied_result["share"])) == (101 * 22, {"0.02"})
    assert "cut at 22" in tied_result.err


@pytest.mark.parametrize("options", ["-k 9", "--radius 9"])
def test_listing_above_pair_limit_is_rejected(monkeypatch, options):
    monkeypatch.setattr("mlkit.limits.MAX_LISTED_PAIRS", 1000)
    assert "limit of 1,000 pairs" in mlkit(f"neighbors {options}", IRIS, status=1).err


def test_show_adds_query_and_neighbor_values(file):
    mlkit("neighbors -k 1 -c x --show note --save model", stdin="x,note / 1,one / 5,five")
    mlkit("update model", stdin="x,note / 9,nine")
    result = mlkit("apply model", stdin="note,x / new,8")
    assert (list(result.rows[0].items())[-2:]) == [("note", "new"), ("neighbor_note", "nine")]


@pytest.mark.slow
def test_auto_neighbors_match_explanation(file):
    frame = make_noise(300, 6).assign(y=lambda f: f.v0.mask(f.index == 3))
    train, queries = file(frame[:280]), frame[280:]
    neighbor_lists = (
        mlkit("neighbors -t y --auto -k 3 --train", train, stdin=queries).frame.groupby("row").neighbor.agg(list)
    )
    explanations = mlkit("regress -t y --auto -k 3 --explain --train", train, stdin=queries)["explanation"]
    assert neighbor_lists.tolist() == [list(map(int, re.findall(r"row (\d+)", text))) for text in explanations]
    training_pairs = mlkit("neighbors -t y --auto -k 1 --ties first", stdin=frame).frame
    assert (
        training_pairs.row.tolist(),
        4 in set(training_pairs.neighbor),
        (training_pairs.row == training_pairs.neighbor).any(),
    ) == (
        list(range(1, 301)),
        False,
        False,
    )
