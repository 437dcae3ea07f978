"""Text distance, and compatibility with models saved in format 2, which used a different text distance."""

import json
import zipfile

import numpy as np
import oracle
import pandas as pd
import pytest
from harness import mlkit
from pytest import approx

from mlkit.persistence.format import NEW_IN_FORMAT_3


def make_titles(count, seed):
    """Return `count` texts of 1 to 12 words with Zipf-distributed frequencies."""
    vocabulary_rng, rng = np.random.default_rng(0), np.random.default_rng(seed)
    vocabulary = np.array(
        ["".join(vocabulary_rng.choice(list("abcdeiklmorstu012"), vocabulary_rng.integers(2, 7))) for _ in range(400)]
    )
    return ["x" + " ".join(vocabulary[rng.zipf(1.2, rng.integers(1, 13)) % 400]) for _ in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("max_dense_pairs", [0, 10**6], ids=["sorted", "table"])
def test_text_search_matches_oracle(monkeypatch, file, max_dense_pairs):
    monkeypatch.setattr("mlkit.core.search.candidates.overlap.MAX_DENSE_PAIRS_PER_POSTING", max_dense_pairs)
    monkeypatch.setattr("mlkit.core.search.candidates.overlap.FIRST_PASS_POSTINGS", 2)
    training_texts = [*make_titles(300, 1), "", ""]
    query_texts = [*make_titles(50, 2), *(text[:-1] for text in training_texts[:20]), *training_texts[:5], "zzz"]
    expected_distances = oracle.compute_text_distances(query_texts, training_texts)
    train = file(pd.DataFrame({"name": training_texts, "other": 1}))
    for search_options in ({"k": 1}, {"k": 6}, {"radius": 0}, {"radius": 0.7}, {"k": 3, "radius": 0.5}):
        options = "".join(f" {'-k' if name == 'k' else '--radius'} {value}" for name, value in search_options.items())
        options += " --ties first" * ("k" in search_options)
        actual = mlkit(
            f"neighbors -c name --text name{options} --train", train, stdin=pd.DataFrame({"name": query_texts})
        ).frame
        expected_weights = np.array(
            [
                oracle.compute_neighbor_weights(row_distances, first=True, **search_options)
                for row_distances in expected_distances
            ]
        )
        assert sorted(zip(actual.row - 1, actual.neighbor - 1, strict=True)) == list(
            zip(*expected_weights.nonzero(), strict=True)
        )
        assert list(actual.distance) == approx(expected_distances[actual.row - 1, actual.neighbor - 1])


def test_query_distances_are_independent_of_batch(file):
    train = file(pd.DataFrame({"name": make_titles(200, 1)}))
    query = pd.DataFrame({"name": make_titles(100, 2)})
    full_result, subset_result = (
        mlkit("neighbors --text name --train", train, stdin=rows) for rows in (query, query[:4])
    )
    assert full_result.rows[: len(subset_result.rows)] == subset_result.rows


@pytest.mark.parametrize(
    ("left", "right", "is_equivalent"),
    [("Łódź Straße", "STRASSE, Lodz", True), ("I.B.M.", "IBM", True), ("Fund 1000", "Fund 10000", False)],
)
def test_equivalent_texts_have_zero_distance(left, right, is_equivalent):
    result = mlkit("neighbors --text name -k 1", stdin=pd.DataFrame({"name": [left, right, "Quartz"]}))
    assert (result.numbers("distance")[0] == 0) == is_equivalent


def downgrade_to_format_2(path, edit_manifest=str):
    """Rewrite the model file at `path` in format 2, applying `edit_manifest` to its JSON text."""

    def drop_format_3_keys(record):
        return {key: value for key, value in record.items() if key not in NEW_IN_FORMAT_3.get(record.get("record"), ())}

    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    [name] = (name for name in members if name.endswith(".json"))
    members[name] = json.dumps(
        json.loads(edit_manifest(members[name].decode()), object_hook=drop_format_3_keys) | {"format": 2}
    )
    with zipfile.ZipFile(path, "w") as destination:
        for name, data in members.items():
            destination.writestr(name, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_refitted"),
    [
        ("cluster --radius 0.5", True),
        ("regress -t y --interval 0.8", True),
        ("outliers --method lof -k 3", True),
        ("impute", True),
        ("neighbors --metric hamming", False),
    ],
)
def test_format_2_text_models_are_refitted(tmp_path, command, is_refitted):
    training = pd.DataFrame({"name": make_titles(60, 1), "y": np.arange(60) % 7})
    query = training[:9].assign(name=make_titles(9, 2))
    mlkit(f"{command} --text name --save", tmp_path / "m", stdin=training)
    expected = mlkit("apply", tmp_path / "m", stdin=query)
    downgrade_to_format_2(tmp_path / "m")
    actual = mlkit("apply", tmp_path / "m", stdin=query)
    assert (actual.out, "learned again" in actual.err) == (expected.out, is_refitted)


@pytest.mark.slow
def test_word_model_is_refitted_if_normalisation_differs(tmp_path):
    frame = pd.DataFrame({"name": [f"{text} strasse" for text in make_titles(40, 1)], "y": ["a", "b"] * 20})
    frame.to_csv(tmp_path / "old.csv", index=False)
    mlkit("classify -t y --auto --text name --train old.csv --save m", stdin=frame[:2])
    downgrade_to_format_2(tmp_path / "m", lambda manifest: manifest.replace("strasse", "straße"))
    assert "learned again" in mlkit("apply m", stdin=frame[:2]).err
