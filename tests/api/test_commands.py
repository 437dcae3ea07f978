"""The command functions and models of the Python API."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from harness import ORDERS, PENGUINS, make_noise, mlkit
from pytest import approx

import mlkit as api
from mlkit.api import signatures
from mlkit.cli.parameters import list_options
from mlkit.commands import COMMANDS, load_command
from mlkit.options.learning import ModelOptions

FRAME = pd.read_csv(PENGUINS)


def test_frame_preserves_index_and_dtypes():
    """The added columns are typed too."""
    frame = FRAME.set_axis(FRAME.index[::-1] // 2).astype(
        {"island": "category", "year": "int16", "species": "category"}
    )
    scored = api.classify(frame, target="species", k=7)
    pd.testing.assert_frame_equal(scored[frame.columns], frame)
    assert scored.predicted.dtype == frame.species.dtype
    assert scored.prob_Adelie.tolist() == approx(mlkit("classify -t species -k 7", PENGUINS).numbers("prob_Adelie"))


@pytest.mark.parametrize("labels", [[True, False], [10, 2], ["1", "2"], [1.0, 0.0]])
def test_predictions_compare_equal_to_labels(labels):
    frame = pd.DataFrame({0: [1, 2, 3, 11, 12, 13], 1: np.repeat(labels, 3)})
    scored = api.classify(frame, target=1, k=1)
    assert (scored.predicted == scored[1]).all()
    assert api.evaluate(scored, target=1)["accuracy"] == 1


def test_floats_keep_full_precision():
    """Numbers are not converted to text and back."""
    frame = pd.DataFrame({"x": [0.0, 1.0], "y": [0.1 + 0.2, 1 / 3]})
    assert api.regress(frame, target="y", k=1).predicted.tolist() == [1 / 3, 0.1 + 0.2]


def test_imputed_values_keep_column_dtypes():
    complete = pd.DataFrame({
        "x": [1, 2, 3], "n": pd.array([1, 2, 3], "Int64"), "f": np.float32([1, 2, 3]), "c": pd.Categorical(["a"] * 3),
        "b": pd.array([True] * 3, "boolean"), "s": ["u"] * 3, "o": pd.Series([False] * 3, dtype=object),
        "t": pd.date_range("2024-01-01", periods=3, tz="Europe/Paris"), "written": ["1.5", "2.5", "3.5"],
    })  # fmt: skip
    incomplete = complete.copy()
    incomplete.iloc[1, 1:] = None
    pd.testing.assert_frame_equal(api.impute(incomplete), complete)
    assert incomplete.iloc[1, 1:].isna().all()
    assert api.impute(pd.DataFrame({"n": pd.array([1, None, 4], "Int64")})).n.tolist() == [1, 3, 4]


def test_path_input_returns_typed_columns():
    actual = api.impute(ORDERS, target="returned")
    assert [dtype.kind for dtype in actual.dtypes[["ordered", "items", "total"]]] == ["M", "i", "f"]
    assert (actual.postcode[1], actual.region[1], actual.total[0], actual.returned.isna().sum()) == (
        "01067",
        "NA",
        158.3,
        2,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "keywords", "options"),
    [
        ("evaluate", {"target": "species"}, "-t species"),
        ("roc", {"target": "species", "thresholds": [0.3, 0.5]}, "-t species --thresholds 0.3,0.5"),
        ("tune", {"target": "sex", "k": range(1, 4)}, "-t sex -k 1:3"),
        ("describe", {"ordinal": {"sex": ["male", "female"]}}, "--ordinal sex=male,female"),
        ("importance", {"target": "sex", "columns": ["year", "island"], "folds": 2}, "-t sex -c year,island --folds 2"),
        ("impute", {"check": True, "exclude": "year"}, "--check -C year"),
    ],
)
def test_reports_match_json_output(command, keywords, options):
    scored = api.classify(FRAME, target="species")
    assert getattr(api, command)(scored, **keywords) == mlkit(f"{command} {options} --format json", stdin=scored).json


@pytest.mark.parametrize(
    "keywords",
    [{"k": -3}, {"k": 2.5}, {"k": True}, {"metric": "nope"}, {"p": 3}, {"kk": 1}, {"auto": "yes"}, {"train": 3}],
)
def test_invalid_keywords_raise_usage_error(keywords):
    with pytest.raises(api.UsageError):
        api.classify(FRAME, target="species", **keywords)


def test_errors_carry_row_and_gate_result():
    with pytest.raises(api.DataError, match="row 2, column x"):
        api.scale(pd.DataFrame({"x": [1, np.inf]}))
    with pytest.raises(api.GateError) as exc_info:
        api.outliers(FRAME, method="range", bounds={"year": (None, 2008)}, max={"outliers": 0})
    assert exc_info.value.result.is_outlier.sum() == 120


def test_messages_use_mlkit_logger(caplog):
    with caplog.at_level("INFO", "mlkit"):
        api.classify(FRAME, target="species")
    assert "euclidean distance over 7 features" in caplog.text


def test_split_writes_only_with_out_dir(tmp_path):
    parts = api.split(FRAME, target="species", test=0.5)
    pd.testing.assert_frame_equal(pd.concat(parts.values()).sort_index(), FRAME)
    assert not list(tmp_path.iterdir())
    api.split(FRAME, out_dir="parts")
    assert len(pd.read_csv("parts/test.csv")) == 86


def test_model_file_save_update_and_apply(file):
    """Saving refuses to overwrite a file that is not a model."""
    with pytest.raises(api.UsageError, match="no model"):
        api.fit("scale", FRAME).save(file("earlier work"))
    api.classify(FRAME[:200], target="species", save="model")
    api.update("model", FRAME[200:])
    assert api.describe("model")["rows"] == 344
    assert api.apply("model", set={"bill_length_mm": 52, "island": "Dream"}).predicted[0] == "Chinstrap"


def test_model_builds_index_once(monkeypatch):
    frame = make_noise(30_000, 4).assign(y=lambda f: f.v0 > 0)
    model = api.fit("classify", frame, target="y")
    model.apply(frame[:1])
    for target in ("mlkit.modeling.search.NeighborIndex", "mlkit.core.search.index.build_filter"):
        monkeypatch.setattr(target, None)
    assert model.apply(frame[5:6], explain=True).predicted.tolist() == [frame.y[5]]


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - {"apply", "update"}))
def test_every_option_is_a_keyword(command):
    options = {field.name for _, field in list_options(load_command(command))} - {"format", "quiet"}
    options -= set() if issubclass(load_command(command), ModelOptions) else {"output"}
    assert set(inspect.signature(getattr(api, command)).parameters) - {"steps"} == options | {"data"}


def test_static_signatures_match_functions():
    for name, keyword_class in vars(signatures).items():
        if name.endswith("Keywords") and isinstance(keyword_class, type):
            function = getattr(api, keyword_class.command)
            assert {"data", *inspect.signature(keyword_class).parameters} == set(inspect.signature(function).parameters)


@pytest.mark.slow
def test_api_preserves_process_state():
    script = f"""
import csv, logging, os, signal, sys
import mlkit
assert "numpy" not in sys.modules
os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
environment = dict(os.environ)
mlkit.describe({str(PENGUINS)!r})
assert dict(os.environ) == environment
import numpy, pyarrow, threadpoolctl
threadpoolctl.threadpool_limits(2)
def get_state():
    blas = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    handlers = logging.getLogger("mlkit").handlers[:], signal.getsignal(signal.SIGTERM)
    return dict(os.environ), csv.field_size_limit(), numpy.geterr(), pyarrow.cpu_count(), blas, handlers
before = get_state()
mlkit.outliers({str(PENGUINS)!r}, target="species", threads=3, save="model")
assert get_state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("command", "keywords"), [("regress", {"target": "y", "k": 1, "time": "t"}), ("impute", {})])
def test_model_copies_training_data_and_pickles(command, keywords):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [1.5, 2.5, 3.5, 4.5], "t": [1.0, 2, 3, 4]})
    queries = frame.assign(y=[None, 2, 3, None])
    model = api.fit(command, frame, **keywords)
    expected = model.apply(queries)
    frame.iloc[:] = 1000.0
    for candidate in (model, pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(candidate.apply(queries), expected)


def test_blanking_preserves_large_integers():
    frame = pd.DataFrame({"ns": [1700000000000000001 + offset for offset in range(29)] + [9 * 10**18]})
    actual = api.outliers(frame, columns=["ns"], method="zscore", blank=True).ns
    assert (actual[:29].tolist(), actual.isna().sum()) == (frame.ns[:29].tolist(), 1)


def test_drift_rejects_model_without_features():
    api.fit("scale", FRAME[["species"]]).save("model")
    with pytest.raises(api.DataError, match="no feature"):
        api.drift(FRAME, model="model")


def test_missing_argument_error_names_function():
    with pytest.raises(TypeError, match=r"classify\(\) missing .*'data'"):
        api.classify(target="species")
