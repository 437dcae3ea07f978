"""Invariants of every model, for each command and method."""

import io
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import PENGUINS, mlkit
from sklearn.metrics import adjusted_rand_score

import mlkit as api
from mlkit.commands import COMMANDS, load_command
from mlkit.core.tail import ExponentialTail
from mlkit.data.features.base import Feature
from mlkit.options.base import format_shell_options
from mlkit.options.learning import ModelOptions

pytestmark = pytest.mark.slow

MODEL_COMMANDS = [name for name in COMMANDS if issubclass(load_command(name), ModelOptions)]
FRAME = pd.read_csv(PENGUINS)
TRAIN, QUERIES = FRAME[FRAME.island != "Dream"][::2], FRAME[1::7]
QUERIES = pd.concat([QUERIES, FRAME[FRAME.isna().any(axis=1)][2:5]])
INCOMPLETE_QUERIES = QUERIES.mask(np.random.default_rng(0).random(QUERIES.shape) < 0.1)
CASES = [
    ("classify", {"target": "species", "k": 3, "balance": True, "explain": True, "prefix": "p_", "decimals": 3}),
    ("classify", {"target": "sex", "radius": 1.5, "weights": "distance"}),
    ("classify", {"target": "sex", "auto": True}),
    ("regress", {"target": "body_mass_g", "interval": 0.8, "metric": "manhattan"}),
    ("regress", {"target": "body_mass_g", "auto": True, "explain": True}),
    ("neighbors", {"target": "species", "metric": "gower"}),
    ("neighbors", {"target": "sex", "auto": True, "show": "island"}),
    ("clean", {}),
    ("match", {"on": "species,island,bill_length_mm,bill_depth_mm,body_mass_g"}),
    ("pipeline", {"steps": "clean | classify", "target": "species"}),
    ("impute", {"indicator": True}),
    *(("impute", {"method": method}) for method in ("cluster", "median")),
    ("impute", {"auto": True}),
    ("scale", {"method": "robust"}),
    *(("outliers", {"method": method}) for method in ("auto", "knn", "lof", "cluster", "iqr")),
    ("cluster", {"clusters": 3}),
    *(("reduce", {"target": "species", "method": method}) for method in ("pca", "autoencoder")),
    ("reduce", {"target": "species", "method": "select", "keep": 2}),
    (
        "pipeline",
        {"steps": "outliers --method iqr --drop | impute | scale | classify", "target": "sex", "explain": True},
    ),
    ("pipeline", {"steps": "impute --method median | reduce --components 3 | regress", "target": "body_mass_g"}),
    ("pipeline", {"steps": "scale | impute -k 3 | outliers --method knn", "target": "species"}),
]


class ModelCase:
    def __init__(self, command, keywords):
        self.command, self.keywords = command, dict(keywords)
        self.steps = [self.keywords.pop("steps")] if command == "pipeline" else []
        self.command_line = f"{command} {format_shell_options(self.keywords)}"
        self.model = self.fit(TRAIN)
        self.result = self.model.apply(QUERIES)

    def fit(self, rows, **extra_keywords):
        if self.command == "match":  # match is fitted on both the query and the training rows
            with tempfile.TemporaryDirectory() as directory:
                api.match(QUERIES, with_=rows, save=Path(directory, "model"), **self.keywords, **extra_keywords)
                return api.load(Path(directory, "model"))
        return api.fit(*self.steps or [self.command], rows, **self.keywords, **extra_keywords)


def parametrize_cases(predicate=lambda command_line: True):
    names = {index: f"{command} {format_shell_options(keywords)}" for index, (command, keywords) in enumerate(CASES)}
    selected = {index: command_line for index, command_line in names.items() if predicate(command_line)}
    return pytest.mark.parametrize("case", selected, ids=list(selected.values()), indirect=True)


@cache
def fit_case(index):
    return ModelCase(*CASES[index])


@pytest.fixture
def case(request):
    return fit_case(request.param)


def assert_frames_close(actual, expected, **options):
    pd.testing.assert_frame_equal(actual, expected, **{"rtol": 1e-9, "atol": 1e-12} | options)


def test_every_model_command_is_covered():
    assert {command for command, _ in CASES} == set(MODEL_COMMANDS)


MIN_AGREEMENT = {
    "classify .*--auto": 0.85,
    "regress .*--auto": 0.95,
    "neighbors .*--auto": 0.55,
    "impute .*(auto|cluster)": 0.55,
    "outliers .*auto": 0.9,
    "outliers .*cluster": 0.5,
    "cluster": 0.85,
    "reduce .*autoencoder": 0.8,
    "reduce .*select": 0.6,
    "match": 0.9,
}
"""In these cases --seed samples rows by index, so shuffling the rows is equivalent to changing the seed.

Each bound is below the minimum agreement over 15 other seeds and 15 shuffles.
"""


def get_min_agreement(command_line):
    return next((bound for pattern, bound in MIN_AGREEMENT.items() if re.match(pattern, command_line)), None)


def apply_with_shuffled_training(case, seed=0):
    """Fit on shuffled TRAIN and apply to INCOMPLETE_QUERIES, mapping cited row numbers back to the original order."""
    order = np.random.default_rng(seed).permutation(len(TRAIN))
    result = case.fit(TRAIN.iloc[order]).apply(INCOMPLETE_QUERIES)
    if case.command == "neighbors":
        result["neighbor"] = order[result.neighbor - 1] + 1
    if case.command == "match":
        result["match_row"] = result.match_row.replace(dict(enumerate(order + 1, 1)))
    for name in result.filter(like="explanation"):
        result[name] = result[name].str.replace(
            r"(?<=row )\d+", lambda match: str(order[int(match[0]) - 1] + 1), regex=True
        )
    return result


def standardize_imputed_values(imputed):
    """Return a z-score per missing value in INCOMPLETE_QUERIES; a categorical value has one per level."""
    parts = []
    for name in INCOMPLETE_QUERIES:
        training_values, imputed_values = (
            pd.get_dummies(TRAIN[[name]]),
            pd.get_dummies(imputed.loc[INCOMPLETE_QUERIES[name].isna(), [name]]),
        )
        parts.append(
            (imputed_values.reindex(columns=training_values.columns, fill_value=0) - training_values.mean())
            / training_values.std()
        )
    return np.concatenate([part.to_numpy(float).ravel() for part in parts])


def predict_species(selected):
    rows, columns = QUERIES[QUERIES.species.isin(TRAIN.species)], list(selected.columns.drop("species"))
    return api.classify(rows, train=TRAIN, target="species", columns=columns).predicted


def compute_agreement(case, actual, expected):
    """Return 1 for identical results, and about 0 for unrelated ones."""
    if case.command == "neighbors":
        return len(actual.merge(expected, on=["row", "neighbor"])) / len(expected)
    if case.command == "cluster":
        return adjusted_rand_score(actual.cluster, expected.cluster)
    if case.command == "match":
        return (actual.match_row.fillna(0) == expected.match_row.fillna(0)).mean()
    if case.command == "impute":
        return np.corrcoef(standardize_imputed_values(actual), standardize_imputed_values(expected))[0, 1]
    if case.keywords.get("method") == "select":  # many column pairs separate the species, and any may be selected
        return adjusted_rand_score(predict_species(actual), predict_species(expected))
    added = expected.drop(columns=INCOMPLETE_QUERIES.columns, errors="ignore").select_dtypes(float)
    return actual[added.columns].corrwith(added).min(skipna=False)


@parametrize_cases(lambda command_line: not get_min_agreement(command_line))
def test_training_row_order_invariance(case):
    assert_frames_close(apply_with_shuffled_training(case), case.model.apply(INCOMPLETE_QUERIES))


@parametrize_cases(get_min_agreement)
def test_seeded_models_are_stable_under_shuffling(case):
    assert compute_agreement(
        case, apply_with_shuffled_training(case), case.model.apply(INCOMPLETE_QUERIES)
    ) >= get_min_agreement(case.command_line)


@parametrize_cases()
def test_query_row_and_column_order_invariance(case):
    actual = case.model.apply(QUERIES.iloc[::-1, ::-1])
    if case.command == "neighbors":
        actual = actual.assign(row=len(QUERIES) + 1 - actual.row).sort_values(["row", "rank"], ignore_index=True)
    assert_frames_close(actual if case.command == "neighbors" else actual[::-1], case.result, check_like=True)


@parametrize_cases()
@pytest.mark.parametrize("row_index", [0, 25, -1])
def test_single_row_matches_batch_result(case, row_index):
    actual, expected = case.model.apply(QUERIES.iloc[[row_index]]), case.result.iloc[[row_index]]
    if case.command == "neighbors":
        expected = case.result[case.result.row == row_index % len(QUERIES) + 1].assign(row=1).reset_index(drop=True)
    if case.command == "match":  # no dtype can be inferred for an all-missing column
        actual = actual.astype(expected.dtypes)
    assert_frames_close(actual, expected)


@parametrize_cases()
def test_empty_input_gives_empty_output(case):
    actual = case.model.apply(QUERIES[:0])
    assert (len(actual), list(actual)) == (0, list(case.result))
    if case.command != "match":  # match cannot be fitted without input rows
        assert len(getattr(api, case.command)(*case.steps, QUERIES[:0], **case.keywords)) == 0


@parametrize_cases()
def test_loaded_model_matches_without_refitting(monkeypatch, case):
    """Features still inspect the input, and a cut-off is derived from the stored scores."""
    case.model.save("model")
    for name, module in list(sys.modules.items()):
        for member in vars(module).values() if name.startswith("mlkit.") else ():
            if (
                isinstance(member, type)
                and "fit" in vars(member)
                and not issubclass(member, (Feature, ExponentialTail))
            ):
                monkeypatch.setattr(member, "fit", None)
    assert_frames_close(api.load("model").apply(QUERIES), case.result, check_exact=True)


@parametrize_cases(
    lambda command_line: not re.search("--auto|^match", command_line)
)  # update keeps the learned weights of these
def test_update_matches_refit(case):
    new_rows = FRAME[FRAME.island == "Dream"]
    assert_frames_close(
        case.model.update(new_rows).apply(QUERIES), case.fit(pd.concat([TRAIN, new_rows])).apply(QUERIES)
    )


@parametrize_cases()
def test_thread_count_invariance(case):
    assert_frames_close(case.fit(TRAIN, threads=3).apply(QUERIES, threads=1), case.result, check_exact=True)


@parametrize_cases()
def test_cli_matches_python_api(file, case):
    training_option = "--with" if case.command == "match" else "--train"
    direct = mlkit(case.command_line, *case.steps, training_option, file(TRAIN), "--save", "model", stdin=QUERIES)
    assert mlkit("apply model", stdin=QUERIES).out == direct.out
    api_result = case.fit(TRAIN.reset_index(drop=True)).apply(QUERIES)  # a file has no index for explanations to cite
    expected = pd.read_csv(io.StringIO(api_result.replace({True: 1, False: 0}).to_csv(index=False)))
    assert_frames_close(direct.frame, expected, check_dtype=False)
