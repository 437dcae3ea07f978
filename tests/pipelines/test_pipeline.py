"""The pipeline command, which fits several steps as one model."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import ORDERS, PENGUINS, make_noise, mlkit
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlkit as api
from mlkit.io.csv import chunks

FRAME = pd.read_csv(PENGUINS)
TRAIN, TEST = FRAME[FRAME.index % 4 > 0], FRAME[FRAME.index % 4 == 0]


def make_incomplete_frame(row_count, column_count, missing_fraction=0.3):
    frame = make_noise(row_count, column_count).round(3)
    return frame.mask(np.random.default_rng(1).random(frame.shape) < missing_fraction)


def run_piped(steps, data, *options):
    for step in steps.split("|"):
        data = mlkit("", *shlex.split(step), *options, stdin=data).out.encode()
    return data.decode()


@pytest.mark.slow
@pytest.mark.parametrize("path", [PENGUINS, ORDERS])
@pytest.mark.parametrize(
    "steps",
    [
        "impute | scale",
        "scale --method minmax | impute --indicator",
        "outliers --method iqr --blank | impute -k 3 | reduce",
        "outliers --method knn --top 5% --drop | impute --round | cluster --clusters 3",
        "impute | scale | outliers --method lof --only --top 3",
        "reduce --components 3 | cluster --clusters 2 | scale",
        "impute | neighbors -k 2",
        "impute",
    ],
)
def test_transform_pipeline_matches_shell_pipeline(path, steps):
    target = "species" if path == PENGUINS else "returned"
    assert mlkit("pipeline -t", target, steps, path).out == run_piped(steps, path.read_bytes(), "-t", target)


@pytest.mark.slow
def test_per_fold_refit_matches_sklearn():
    features = make_incomplete_frame(40, 4, 0.15)
    y_true = np.random.default_rng(2).normal(size=40)
    reference = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2), KNeighborsRegressor(3))
    expected = cross_val_predict(reference, features, y_true, cv=LeaveOneOut())
    steps = "impute --method mean | reduce | regress -k 3 --scale none"
    actual = api.pipeline(steps, features.assign(y=y_true), target="y", folds=40)
    np.testing.assert_allclose(actual.predicted, expected)


def test_imputation_does_not_leak_target():
    frame = make_incomplete_frame(900, 3, 0.4).assign(y=np.random.default_rng(3).normal(size=900))
    leaked = api.regress(api.impute(frame), target="y", allow_leakage=True)
    cross_validated = api.pipeline("impute | regress", frame, target="y")
    assert cross_validated.predicted.corr(frame.y) < 0.08 < leaked.predicted.corr(frame.y)
    pd.testing.assert_frame_equal(cross_validated.drop(columns="predicted"), frame)


@pytest.mark.slow
def test_feature_selection_does_not_leak_target():
    frame = make_noise(80, 200).assign(y=np.random.default_rng(3).choice(["a", "b"], 80))
    leaked = api.classify(api.reduce(frame, target="y", method="select", keep=5), target="y", allow_leakage=True)
    cross_validated = api.pipeline("reduce --method select --keep 5 | classify", frame, target="y")
    assert roc_auc_score(frame.y, cross_validated.prob_b) < 0.6 < roc_auc_score(frame.y, leaked.prob_b)


@pytest.mark.slow
def test_prediction_ignores_query_row_label():
    steps = "outliers --method iqr --drop | impute | reduce --method select --keep 3 | regress"
    frame = FRAME.dropna(subset="body_mass_g")
    changed = frame.assign(body_mass_g=frame.body_mass_g.where(frame.index != 7, 1e6))
    before, after = (api.pipeline(steps, table, target="body_mass_g").predicted[7] for table in (frame, changed))
    assert before == after


def test_groups_are_not_split_across_folds():
    """The group column is not a feature."""
    people = make_noise(60, 3).assign(person=np.arange(60) * 7.5, y=["a", "b"] * 30)
    visits = pd.concat([people.assign(v0=people.v0 + visit / 1e4) for visit in range(4)], ignore_index=True)
    results = [api.pipeline("scale | classify -k 1", visits, target="y", group=group) for group in (None, "person")]
    assert [(result.predicted == result.y).mean() > 0.9 for result in results] == [True, False]


def test_time_folds_train_on_past_rows():
    frame = make_noise(120, 2).assign(day=np.arange(120) * 0.5, y=np.arange(120.0))
    actual = api.pipeline("scale | regress", frame, target="y", time="day")
    assert len(actual) == 100
    assert (actual.predicted < actual.y).all()
    assert (actual.day == frame.day[actual.index]).all()


def test_unlabelled_rows_use_all_labelled_rows():
    frame = FRAME.assign(species=FRAME.species.mask(FRAME.index % 10 == 0))
    actual = api.pipeline("impute | classify", frame, target="species")
    expected = api.fit("impute | classify", frame, target="species").apply(frame[::10])
    pd.testing.assert_frame_equal(actual[::10], expected)


def test_feature_type_is_fixed_across_folds():
    """Inferred per fold, `code` would be a row counter in the fold that lacks its only duplicate."""
    frame = pd.DataFrame(
        {"code": [*range(59), 3], "y": ["a"] * 30 + ["b"] * 29 + ["a"], "v": make_noise(60, 1).v0 * 1e-9}
    )
    actual = api.pipeline("impute | classify -k 1 --scale none", frame, target="y")
    assert (actual.predicted == actual.y).mean() > 0.9


@pytest.mark.slow
def test_saved_pipeline_matches_saved_steps():
    steps = ["impute", "scale --method robust", "reduce --components 3", "classify -k 7"]
    train_data, test_data = TRAIN, TEST
    for index, step in enumerate(steps):
        train_data = mlkit(f"{step} -t species --save {index}.mlkit", stdin=train_data).out.encode()
        test_data = mlkit(f"apply {index}.mlkit", stdin=test_data).out.encode()
    mlkit("pipeline -t species --save all.mlkit", " | ".join(steps), stdin=TRAIN)
    actual, expected = mlkit("apply all.mlkit", stdin=TEST).frame, pd.read_csv(io.BytesIO(test_data))
    pd.testing.assert_frame_equal(actual[list(TEST)], TEST.reset_index(drop=True))
    pd.testing.assert_frame_equal(actual.iloc[:, -4:], expected.iloc[:, -4:])


@pytest.fixture
def query_rows():
    """Save a pipeline model as `m`, and return TEST with an outlier in its third row."""
    mlkit("pipeline -t species --save m", "outliers --method iqr --drop | impute | scale | classify", stdin=TRAIN)
    return TEST.assign(body_mass_g=TEST.body_mass_g.where(TEST.index != 8, 99_000))


@pytest.mark.slow
def test_apply_explains_all_rows_in_original_units(query_rows):
    actual = mlkit("apply m --explain", stdin=query_rows).frame
    assert actual.predicted.notna().sum() == len(query_rows)
    cited_values = actual.reasons.str.extract(r"bill_length_mm=([\d.]+)")[0].astype(float).dropna()
    assert len(cited_values) > 10
    assert (cited_values == actual.bill_length_mm[cited_values.index]).all()


def test_explanation_row_numbers_include_dropped_rows():
    frame = pd.DataFrame({"x": [900, *np.arange(30) * 1.5], "y": [0, *range(30)]})
    model = api.fit("outliers --method iqr --drop | scale | regress -k 1", frame, target="y")
    assert model.apply(set={"x": 6}, explain=True).explanation[0].startswith("nearest: row 6 (4,")


@pytest.mark.slow
def test_apply_logs_and_gates_steps(query_rows):
    query_rows.loc[12, "sex"] = None
    assert "--max allows 0" in mlkit("apply m --max outliers=0 --log log.csv", stdin=query_rows, status=3).err
    log = pd.read_csv("log.csv")
    assert list(log) == ["row", "step", "column", "value", "new_value", "expected", "donors"]
    assert log.iloc[:2, :3].to_numpy().tolist() == [[3, "outliers", "body_mass_g"], [3, "impute", "sex"]]
    assert log.row.is_monotonic_increasing
    assert 4 in log.row[log.step == "impute"].to_numpy()
    assert len(mlkit("apply m --max outliers=5%", stdin=query_rows).rows) == len(query_rows)


@pytest.mark.slow
def test_cross_validated_log_and_gate_cover_all_rows(query_rows):
    steps = "outliers --method iqr --drop | impute | classify"
    result = mlkit("pipeline -t species --log log.csv --max outliers=0", steps, stdin=query_rows, status=3)
    assert result.out == mlkit("pipeline -t species", steps, stdin=query_rows).out
    assert pd.read_csv("log.csv").query("step == 'outliers'").row.tolist() == [3]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "option"), [("impute", "--log"), ("outliers", "--log"), ("outliers", "--max")])
def test_apply_log_and_gate_match_direct_run(query_rows, command, option):
    values = {"--log": ["direct.csv", "applied.csv"], "--max": ["outliers=0"] * 2}[option]
    mlkit(command, "--save", "single", stdin=TRAIN)
    TRAIN.to_csv("old.csv", index=False)
    direct = mlkit(command, "--train", "old.csv", option, values[0], stdin=query_rows, status=3 * (option == "--max"))
    applied = mlkit("apply single", option, values[1], stdin=query_rows, status=direct.status)
    assert applied.out == direct.out
    assert option == "--max" or Path("direct.csv").read_text() == Path("applied.csv").read_text()


def test_log_requires_a_logging_step():
    mlkit("scale --save m", stdin=TRAIN)
    assert "--log does not apply" in mlkit("apply m --log log.csv", stdin=TEST, status=2).err


@pytest.mark.slow
def test_describe_and_drift_use_untransformed_rows(query_rows):
    report = mlkit("describe m --format json").json
    [mass] = [column for column in report["columns"] if column["column"] == "body_mass_g"]
    assert (report["rows"], mass["max"], mass["missing"]) == (len(TRAIN), TRAIN.body_mass_g.max(), 2)
    assert mlkit("describe m").out.startswith("mlkit pipeline 'outliers --method iqr --drop | impute | scale")
    mlkit("drift --model m --max drifted=0", stdin=FRAME[::3])
    mlkit("drift --model m --max drifted=0", stdin=FRAME[::3].assign(body_mass_g=FRAME.body_mass_g / 1000), status=3)


@pytest.mark.slow
def test_update_matches_refit_on_orders():
    _, _, header, *lines = ORDERS.read_text(encoding="utf-8").splitlines(keepends=True)
    steps = "impute --ordinal size=S,M,L | scale | classify -k 3"
    half = len(lines) // 2
    mlkit("pipeline -t returned --save parts", steps, stdin="".join([header, *lines[:half]]))
    mlkit("update parts", stdin="".join([header, *lines[half:]]))
    mlkit("pipeline -t returned --save whole", steps, ORDERS)
    assert mlkit("apply parts --explain", ORDERS).out == mlkit("apply whole --explain", ORDERS).out


@pytest.mark.slow
def test_model_file_stores_rows_once():
    frame = make_incomplete_frame(3000, 20, 0.02).assign(y=["a", "b"] * 1500)
    api.fit("classify", frame, target="y").save("single")
    api.fit("outliers --method iqr --drop | impute | scale | classify", frame, target="y").save("all")
    assert Path("all").stat().st_size < 1.5 * Path("single").stat().st_size


def test_na_marker_ignores_computed_values():
    actual = mlkit("pipeline --na 0", "scale --method minmax | impute --method mean", stdin="a,b / 2,1 / 0,1 / 4,3")
    assert actual["a"] == ["0", "0.5", "1"]


def test_blanked_sentinel_does_not_block_imputation():
    frame = make_noise(300, 2).round(2)
    frame.loc[::30, "v0"] = -999
    actual = api.pipeline("outliers --method range --bounds v0=-9:9 --blank | impute", frame)
    assert actual.v0.between(-9, 9).all()


def test_outer_column_options_apply_to_all_steps():
    actual = api.pipeline("impute | scale", FRAME, exclude=["sex", "year"], categorical="flipper_length_mm")
    pd.testing.assert_frame_equal(actual[["sex", "year"]], FRAME[["sex", "year"]])
    assert actual.flipper_length_mm.min() > 100
    assert abs(actual.body_mass_g.mean()) < 1e-9


def test_steps_preserve_dtypes():
    frame = make_incomplete_frame(50, 2).assign(
        key=pd.array([2**60 + 1] * 50, "Int64"), shop=pd.Categorical(["a", None] * 25)
    )
    actual = api.pipeline("impute | scale | outliers", frame, exclude="key")
    assert actual.dtypes[["v0", "key", "shop", "is_outlier"]].astype(str).tolist() == [
        "float64",
        "Int64",
        "category",
        "bool",
    ]
    assert (actual.key == 2**60 + 1).all()


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ("evaluate | classify", "", "evaluate cannot be a step"),
        ("impute || classify", "", "a step is empty"),
        ("impute | classify -k", "", "in the step classify"),
        ("impute | classify --colour", "", "no option --colour"),
        ("impute | classify -k seven", "", "-k needs a whole number"),
        ("impute -t sex | classify", "", "outside the quotes"),
        ("impute --check | classify", "", "--check does not apply"),
        ("neighbors | classify", "", "must be the last"),
        ("outliers --only | classify", "", "--only does not apply"),
        ("outliers --method labels | classify", "", "add --drop"),
        ("impute | scale", "--folds 3", "--folds does not apply"),
        ("scale | classify", "--log log.csv", "--log does not apply"),
        ("impute | classify -c 'year", "", "cannot be read"),
    ],
)
def test_invalid_step_error_messages(steps, options, message):
    assert message in mlkit(f"pipeline -t species {options}", steps, PENGUINS, status=2).err


def test_data_error_reports_input_line():
    frame = TRAIN.astype({"year": object})
    frame.iloc[200, frame.columns.get_loc("year")] = "20o7"
    assert "line 202" in mlkit("pipeline -t species", "scale | classify", stdin=frame, status=1).err
    assert mlkit("pipeline -t species", "scale -C year | classify -C year", stdin=frame).rows


def test_api_writes_long_input_in_chunks(monkeypatch):
    pd.concat([TEST] * 20).to_csv("long.csv", index=False)
    model = api.fit("impute | classify", TRAIN, target="species")
    expected = model.apply("long.csv")
    parse_calls, parse_table = [], chunks.parse_table
    monkeypatch.setattr(chunks, "parse_table", lambda *args: parse_calls.append(1) or parse_table(*args))
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 2000)
    monkeypatch.setattr(chunks.ChunkSizing, "compute_sizes", lambda self, sample: (9000, 18000))
    monkeypatch.setattr("mlkit.io.source.CHUNK_BYTES", 500)
    assert model.apply("long.csv", output="out.csv") is None
    assert len(parse_calls) > 3
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, check_dtype=False)
