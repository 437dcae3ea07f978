"""The match command, on tables whose true pairs are known."""

import itertools

import numpy as np
import pandas as pd
import pytest
from harness import SAMPLES, mlkit

import mlkit as api
from mlkit.linkage.candidates import RareTermIndex
from mlkit.linkage.duplicates import merge_groups
from mlkit.linkage.pairs import greedy_matching, matching_probabilities, row_probabilities

CATALOGUE = SAMPLES / "catalogue.csv"
SYLLABLES = [start + vowel + end for start in "bdfgklmnprst" for vowel in "aeiou" for end in ("", "n", "r")]


def make_people(row_count, seed=0):
    rng = np.random.default_rng(seed)

    def make_words(word_count):
        return np.array(
            ["".join(parts) for parts in np.random.default_rng(word_count).choice(SYLLABLES, (word_count, 3))]
        )

    postcode = rng.integers(0, 40, row_count)
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 18_000, row_count), "D")
    columns = {"given": rng.choice(make_words(60), row_count), "surname": rng.choice(make_words(400), row_count)}
    return pd.DataFrame(
        columns | {"born": born.strftime("%Y-%m-%d"), "zip": postcode + 10_000, "town": make_words(40)[postcode]}
    ).astype(str)


def add_typos(frame):
    """Delete one character in each row, and blank `born` in every fifth row."""
    frame = frame.reset_index(drop=True)
    for index, name in enumerate(["given", "surname", "town"]):
        frame[name] = frame[name].mask(frame.index % 3 == index, frame[name].str[:2] + frame[name].str[3:])
    return frame.assign(born=frame.born.mask(frame.index % 5 == 0, ""))


def get_matched_indices(frame):
    return (frame.match_row.astype(float) - 1).fillna(-1).astype(int).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("overlap_count", [0, 15, 300])
@pytest.mark.parametrize("one_to_one", [False, True])
def test_accurate_for_any_overlap_fraction(overlap_count, one_to_one):
    reference = make_people(600)
    query = pd.concat([add_typos(reference[:overlap_count]), make_people(300 - overlap_count, seed=1)])
    result = api.match(query, with_=reference, one_to_one=one_to_one)
    assert (
        np.mean(np.equal(get_matched_indices(result), [*range(overlap_count), *[-1] * (300 - overlap_count)])) >= 0.99
    )


def test_output_includes_reference_cells_verbatim():
    result = mlkit("match --on item=product --with", CATALOGUE, SAMPLES / "order_lines.csv")
    assert list(result.rows[0]) == [
        "order",
        "item",
        "count",
        "match_row",
        "match_probability",
        "match_sku",
        "match_product",
    ]
    assert result["match_sku"] == ["P101", "P117", "", "P124", "P134", "P101"]
    assert result["match_row"] == ["1", "17", "", "24", "34", "1"] and result.numbers("match_probability")[2] < 0.01


def test_one_to_one_assigns_best_candidate(file):
    query = "product / Oak foldng chair / Oak folding chair / Oak foling chair"
    assert mlkit("match --one-to-one --show sku --with", CATALOGUE, stdin=query)["match_sku"] == ["", "P101", ""]


def test_duplicate_reference_rows_do_not_split_probability():
    reference = pd.concat([make_people(100), make_people(100)[:1]])
    query = pd.concat([reference[:1], reference[:1], reference[:1]])
    assert get_matched_indices(api.match(query, with_=reference)) == [0, 0, 0]
    assert get_matched_indices(api.match(query, with_=reference, one_to_one=True)) == [0, 100, -1]


def test_compares_values_by_feature_type(file):
    reference = make_people(200)[["surname", "born"]].assign(price=[f"${price}.50" for price in range(1000, 1200)])
    query = reference.assign(
        born=pd.to_datetime(reference.born).dt.strftime("%d %b %Y"), price=np.arange(1000, 1200) + 0.5
    ).astype(str)
    query.loc[0, "price"] = "€17"
    explanations = mlkit("match --explain --with", file(reference), stdin=query)["explanation"]
    assert all("born same" in explanation for explanation in explanations)
    assert "price missing" in explanations[0] and all("price same" in explanation for explanation in explanations[1:])


def test_coordinates_distinguish_equal_names():
    rng = np.random.default_rng(0)
    reference = pd.DataFrame(
        {
            "shop": rng.choice(["Corner Cafe", "Book Barn"], 300),
            "lat": rng.uniform(40, 50, 300),
            "lon": rng.uniform(0, 10, 300),
        }
    )
    query = reference.assign(lat=reference.lat + rng.normal(0, 3e-4, 300), lon=reference.lon + rng.normal(0, 3e-4, 300))
    assert np.mean(np.equal(get_matched_indices(api.match(query, with_=reference, geo="lat,lon")), range(300))) > 0.98


def test_row_counter_is_not_compared(file):
    reference = make_people(100).rename_axis("id").reset_index()
    query = add_typos(reference[::-1]).assign(id=range(100))
    result = mlkit("match --with", file(reference), stdin=query)
    assert "not compared (identifier): id" in result.err and result.numbers("match_id") == list(range(100))[::-1]


def test_saved_model_supports_apply_and_update(file, tmp_path):
    """The result for a row does not depend on the other query rows."""
    reference, model = make_people(300), tmp_path / "m"
    query = pd.concat([add_typos(reference[:80]), make_people(20, seed=1)])
    full_result = mlkit("match --explain --save", model, "--with", file(reference), stdin=query)
    assert mlkit("apply", model, stdin=query).out == full_result.out
    assert mlkit("apply", model, stdin=query[77:83]).rows == full_result.rows[77:83]
    assert mlkit("apply --threshold 1", model, stdin=query[80:]).frame.match_row.isna().all()
    assert mlkit("apply", model, *(f"--set={name}={cell}" for name, cell in reference.iloc[7].items()))[
        "match_row"
    ] == ["8"]
    mlkit("update", model, stdin=query[80:])
    assert mlkit("apply", model, stdin=query[80:]).numbers("match_row") == list(range(301, 321))
    assert "lacks given" in mlkit("apply", model, stdin=query.drop(columns="given"), status=1).err


def test_log_lists_best_candidate_per_row(tmp_path):
    mlkit("match --threshold 1 --with", CATALOGUE, "--log", tmp_path / "log.csv", stdin="product / Oak foldng chair")
    [entry] = pd.read_csv(tmp_path / "log.csv").to_dict("records")
    assert entry.items() >= {"candidate_row": 1, "verdict": "no match", "other_product": "Oak folding chair"}.items()


def test_groups_duplicates_and_keeps_most_complete():
    originals = make_people(300)
    combined = pd.concat([add_typos(originals[:40]), originals, originals[:5]], ignore_index=True)
    result = api.match(combined)
    assert result.duplicate_group.tolist() == [*range(1, 41), *range(1, 301), *range(1, 6)]
    assert result.duplicate_count.tolist() == ([3] * 5 + [2] * 35) * 2 + [1] * 260 + [3] * 5
    assert (
        len(kept := api.match(combined, drop=True)) == 300 and (kept.born != "").all() and list(kept) == list(combined)
    )
    assert len(api.match(combined, only=True)) == 85


@pytest.mark.parametrize("name", ["catalogue", "customers", "penguins", "houses"])
def test_drop_keeps_rows_without_duplicates(name):
    assert len(mlkit("match --drop", SAMPLES / f"{name}.csv").rows) == len(pd.read_csv(SAMPLES / f"{name}.csv"))


def test_shared_town_does_not_imply_duplicate():
    frame = make_people(2000)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < [0.2, 0.2, 0.2, 0, 0], "")
    assert api.match(frame).duplicate_group.nunique() > 0.99 * len(frame)


def test_groups_identical_but_not_empty_rows():
    result = api.match(pd.DataFrame({"name": ["Acme Ltd"] * 50 + ["", "", "Zenith"], "n": 1}), on="name")
    assert result.duplicate_count.tolist() == [50] * 50 + [1] * 3


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (f"--with {CATALOGUE}", 1, "no column to compare"),
        (f"--with {CATALOGUE} --on item=prodcut", 2, "did you mean 'product'"),
        (f"--with {CATALOGUE} --on item=product --drop", 2, "--drop does not apply"),
        ("--one-to-one", 2, "without --with"),
        ("--save m", 2, "without --with"),
    ],
)
def test_invalid_options_are_rejected(options, status, message):
    assert message in mlkit(f"match {options}", stdin="item / a / b", status=status).err


def test_single_link_does_not_merge_groups():
    # Row 2 is a partial record that matches all other rows, which belong to two distinct entities.
    def compute_log_odds(left, right):
        return np.where((left == 2) | (right == 2) | (left // 3 == right // 3), 9.0, -9.0)

    left, right = np.array([[0, 1], [3, 4], [1, 2], [2, 3]]).T
    groups = merge_groups(np.arange(5), left, right, compute_log_odds(left, right), 0, compute_log_odds)
    assert groups[0] == groups[1] == groups[2] != groups[3] == groups[4]


def test_probabilities_match_exhaustive_enumeration():
    left, right = np.array([[0, 0], [0, 1], [1, 1], [2, 1], [2, 2]]).T  # no cycle, so belief propagation is exact
    log_odds = np.random.default_rng(0).normal(size=5)
    subsets = np.array(list(itertools.product([False, True], repeat=5)))
    for is_one_to_one, actual in (
        (False, row_probabilities(left, log_odds)),
        (True, matching_probabilities(left, right, log_odds, np.ones(5, bool))),
    ):
        sides = (left, right) if is_one_to_one else (left,)
        allowed = np.array(
            [subset for subset in subsets if all(len(set(side[subset])) == subset.sum() for side in sides)]
        )
        weights = np.exp(allowed @ log_odds)
        np.testing.assert_allclose(actual, weights @ allowed / weights.sum())


def test_greedy_matching_equals_reference_loop():
    rng = np.random.default_rng(0)
    first, second, scores = rng.integers(0, 30, 200), rng.integers(30, 60, 200), rng.integers(0, 20, 200)
    used, expected = set(), []
    for pair in np.argsort(-scores, kind="stable"):
        if not used & {first[pair], second[pair]}:
            used |= {first[pair], second[pair]}
            expected.append(pair)
    assert sorted(greedy_matching(first, second, scores)) == sorted(expected)


def test_sufficient_budget_finds_highest_term_overlap():
    has_term = np.random.default_rng(0).random((60, 200)) < 0.08
    index = RareTermIndex(*np.nonzero(has_term[10:]), np.ones(50), 200)
    query, row = index.best(*np.nonzero(has_term[:10]), 10_000, 1, 0, None)
    overlap = (has_term[:10] * index.weights) @ has_term[10:].T
    assert query.tolist() == list(range(10)) and row.tolist() == overlap.argmax(axis=1).tolist()


def test_close_measurements_are_not_duplicates():
    random_walk = np.random.default_rng(0).normal(size=(400, 1)).cumsum(axis=0) + np.random.default_rng(1).normal(
        0, 0.05, (400, 4)
    )
    assert len(api.match(pd.DataFrame(random_walk.round(3), columns=list("abcd")), drop=True)) == 400
    hourly_frame = pd.DataFrame(
        {"at": pd.date_range("2024-01-01", periods=200, freq="h"), "degrees": np.arange(200) // 24}
    )
    assert len(api.match(hourly_frame, drop=True)) == 200
