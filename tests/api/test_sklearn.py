"""The estimators, used in scikit-learn's tools and compared with its estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mlkit
from mlkit.sklearn import Classifier, Imputer, Regressor

POINTS = np.random.default_rng(0).normal(size=(90, 3))
CODES = np.digitize(POINTS[:, 0], [-0.4, 0.4])


@pytest.fixture
def frame():
    """A frame with text, dates, missing values and duplicate index labels."""
    complete = pd.DataFrame(
        {
            "size": POINTS[:, 0],
            "town": np.array(["Ayr", "Bath", "Cork"])[CODES],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(CODES * 30 + np.arange(90) % 7, "D"),
        },
        index=np.arange(90)[::-1] // 2,
    )
    return complete.mask(np.arange(270).reshape(90, 3) % 17 == 0)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [Classifier, Regressor, Imputer])
def test_estimators_pass_sklearn_checks(estimator_class):
    results = check_estimator(estimator_class(), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.parametrize(
    "labels",
    [
        [10, 2, -1],
        ["NA", "", "?"],
        ["Yes", "yes", "yes "],
        ["1", "1.0", "01"],
        [True, False, True],
        [2**62 + 1, 2**62, 0],
    ],
)
def test_labels_keep_values_and_dtype(labels):
    y = np.array(labels)[CODES]
    classifier = Classifier(scale="none", weights="distance").fit(POINTS[:60], y[:60])
    reference = KNeighborsClassifier(weights="distance").fit(POINTS[:60], y[:60])
    np.testing.assert_array_equal(classifier.classes_, reference.classes_, strict=True)
    np.testing.assert_array_equal(classifier.predict(POINTS[60:]), reference.predict(POINTS[60:]), strict=True)
    assert classifier.predict_proba(POINTS[60:]) == approx(reference.predict_proba(POINTS[60:]))


@pytest.mark.parametrize(("dtype", "dtype_kind"), [("boolean", "b"), ("Int64", "i"), ("category", "i"), (object, "i")])
def test_pandas_labels_keep_dtype_kind(dtype, dtype_kind):
    """`na` does not apply to the labels."""
    y = pd.Series(CODES % 2).astype(dtype)
    predicted = Classifier(k=1, na="0").fit(POINTS, y).predict(POINTS)
    assert (predicted.dtype.kind, predicted.tolist()) == (dtype_kind, y.tolist())


def test_tie_break_matches_command_and_argmax():
    features = pd.DataFrame(POINTS, columns=list("abc"))
    y = np.arange(60) % 12
    classifier = Classifier(k=4).fit(features[:60], y)
    expected = mlkit.classify(features[60:], train=features[:60].assign(y=y), target="y", k=4).predicted.tolist()
    assert (
        classifier.predict(features[60:]).tolist()
        == classifier.predict_proba(features[60:]).argmax(axis=1).tolist()
        == expected
    )


def test_positive_is_a_label_not_an_index():
    classifier = Classifier(positive=1, threshold=0.1).fit(POINTS[:60], CODES[:60] + 1)
    assert ((classifier.predict(POINTS[60:]) == 1) == (classifier.predict_proba(POINTS[60:])[:, 0] > 0.1)).all()


def test_low_confidence_rows_count_as_errors():
    classifier = Classifier(min_confidence=0.9).fit(POINTS[:60], CODES[:60])
    probabilities = classifier.predict_proba(POINTS[60:])
    is_confident = probabilities.max(axis=1) >= 0.9
    assert pd.notna(classifier.predict(POINTS[60:])).tolist() == is_confident.tolist()
    assert classifier.score(POINTS[60:], CODES[60:]) == approx(
        (is_confident & (probabilities.argmax(axis=1) == CODES[60:])).mean()
    )


@pytest.mark.parametrize("names", [["y", "Y_", "answer_x"], ["price", "y ", "prob_0"]])
def test_feature_names_may_collide_with_target(names):
    features = pd.DataFrame(POINTS, columns=names)
    y = pd.Series(POINTS.sum(axis=1), index=range(90, 0, -1), name=names[0])
    expected = KNeighborsRegressor().fit(POINTS[:60], y[:60]).predict(POINTS[60:])
    assert Regressor(scale="none").fit(features[:60], y[:60]).predict(features[60:]) == approx(expected)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_array_columns_are_never_row_counters(output):
    features = np.column_stack([np.arange(90), POINTS[:, 0]])
    pipeline = (
        make_pipeline(Imputer(), Regressor(scale="none")).set_output(transform=output).fit(features, POINTS[:, 1])
    )
    assert pipeline.predict(features + 0.3) == approx(
        KNeighborsRegressor().fit(features, POINTS[:, 1]).predict(features + 0.3)
    )


def test_imputer_preserves_layout_and_observed_values(frame):
    original = frame.copy()
    imputed = Imputer().fit_transform(frame)
    assert imputed.notna().all(axis=None)
    pd.testing.assert_frame_equal(imputed.mask(frame.isna().to_numpy()), original)
    pd.testing.assert_frame_equal(frame, original)
    with_empty_column = Imputer(method="mean").fit_transform([[np.nan, 1], [np.nan, np.nan], [np.nan, 3]])
    np.testing.assert_array_equal(with_empty_column, [[np.nan, 1], [np.nan, 2], [np.nan, 3]])


@pytest.mark.parametrize("container", ["default", "polars"])
def test_imputer_keeps_polars_types(container):
    frame = pl.DataFrame({"colour": ["red", None, "red"], "length": [1.5, 2.5, None], "count": [1, None, 3]})
    imputed = Imputer(method="mean").set_output(transform=container).fit_transform(frame)
    assert imputed.schema == frame.schema
    assert imputed.rows() == [("red", 1.5, 1), ("red", 2.5, 2), ("red", 2.0, 3)]


def test_imputer_converts_polars_to_numeric_pandas_columns():
    frame = pl.DataFrame({"colour": ["red", None, "red"], "length": [1.5, 2.5, None]})
    assert Imputer().set_output(transform="pandas").fit_transform(frame).length.dtype.kind == "f"


def test_frame_supports_grid_search_and_pickle(frame):
    search = GridSearchCV(make_pipeline(Imputer(), Classifier(exclude="size")), {"classifier__k": [1, 3]}, cv=2)
    assert search.fit(frame, CODES).best_score_ > 0.9
    assert (pickle.loads(pickle.dumps(search)).predict_proba(frame) == search.predict_proba(frame)).all()
    assert clone(search.best_estimator_)[-1].exclude == "size"


def test_warning_is_logged_once_across_folds(caplog):
    features = pd.DataFrame({"leaked_label": CODES, "b": POINTS[:, 1]})
    cross_val_score(make_pipeline(Imputer(), Classifier()), features, CODES, cv=3)
    assert caplog.messages == ["leaked_label copies the target y, so scores will flatter; leave it out with exclude="]


@pytest.mark.slow
def test_sklearn_is_an_optional_dependency():
    code = "import sys; sys.modules['sklearn'] = None; import mlkit; mlkit.fit; print('fine'); import mlkit.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "fine"
    assert 'pip install "mlkit-cli[sklearn]"' in result.stderr
