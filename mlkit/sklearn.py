"""scikit-learn estimators `Classifier`, `Regressor` and `Imputer`, built on `mlkit.fit` and `Model.apply`."""

# ruff: noqa: N803  # scikit-learn names the feature matrix X

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import lru_cache
from itertools import count
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlkit.api.docstrings import append_parameter_docs
from mlkit.api.keywords import build_keyword_class
from mlkit.api.message_rewriting import use_keyword_messages
from mlkit.api.model import NON_FIT_KEYWORDS, fit
from mlkit.core.arrays import TOLERANCE, Floats, Ints
from mlkit.data.select import find_class
from mlkit.errors import Message
from mlkit.log_messages import capture_logs, logger

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, RegressorMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError('mlkit.sklearn needs scikit-learn 1.7 or later: pip install "mlkit-cli[sklearn]"') from error

__all__ = ["Classifier", "Imputer", "Regressor"]

_FILE_KEYWORDS = "delimiter encoding skip_rows no_header header_rows sheet units_row skip_footer train_sheet"
_OUTPUT_KEYWORDS = "prefix explain interval indicator folds allow_leakage"
_EXCLUDED_KEYWORDS = f"target {NON_FIT_KEYWORDS} {_FILE_KEYWORDS} {_OUTPUT_KEYWORDS}".split()
"""Keywords that estimators omit: they do no file I/O, take the target as `y`, and have a fixed output shape."""
MAX_CACHED_MESSAGES = 1000
"""Maximum distinct log messages cached for deduplication, to bound memory. Chosen heuristically."""


@lru_cache(MAX_CACHED_MESSAGES)
def _get_message_counter(template: str) -> Iterator[int]:
    return count()


def _is_training_overlap_message(message: object) -> bool:
    """Return whether `message` warns about transforming the training rows, which `fit_transform` does by design."""
    return isinstance(message, Message) and any(advice.requires == "--train" for advice in message.advice)


@contextmanager
def _deduplicate_logs() -> Iterator[None]:
    """Suppress the block's log messages that any estimator has already emitted, as every fold repeats them."""
    records = []
    try:
        with capture_logs() as records:
            yield
    finally:
        for record in records:
            template = re.sub(r"\b\d[\d.,]*\b", "", record.getMessage())
            if not _is_training_overlap_message(record.msg) and not next(_get_message_counter(template)):
                logger.handle(record)


def _make_unique_name(name: str, frame: pd.DataFrame) -> str:
    """Append underscores to `name` until no column of `frame` starts with it, ignoring case."""
    existing_names = [column.strip().casefold() for column in frame.columns]
    while any(column.startswith(name) for column in existing_names):
        name += "_"
    return name


def _make_default_names(column_count: int) -> list[str]:
    """Return scikit-learn's default feature names for an array: x0, x1 and so on."""
    return [f"x{index}" for index in range(column_count)]


def _is_polars_frame(X: Any) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(X, polars.DataFrame)


def _validate_labels(y: Any) -> NDArray[Any]:
    """Validate `y` and return the class labels, shape (n_rows,), preserving their dtype."""
    if isinstance(y, pd.Series | pd.DataFrame):
        if y.isna().to_numpy().any():
            raise ValueError("y contains a missing value (NaN); drop the unlabelled rows")
        y = y.infer_objects().to_numpy()  # scikit-learn would cast nullable booleans and integers to float
    labels: NDArray[Any] = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(labels)
    return labels


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Base estimator. A subclass names a command, whose keywords become its constructor parameters."""

    _command: ClassVar[str]

    def __init_subclass__(cls, command: str | None = None, **keywords: Any) -> None:
        if command:
            cls._define_parameters(command)
        super().__init_subclass__(**keywords)

    @classmethod
    def _define_parameters(cls, command: str) -> None:
        options = [option for option in fields(build_keyword_class(command)) if option.name not in _EXCLUDED_KEYWORDS]
        keywords = [
            inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default) for option in options
        ]
        signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *keywords])

        def initialize(self: Any, **values: Any) -> None:
            signature.bind(self, **values)
            vars(self).update({option.name: option.default for option in options} | values)

        initialize.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = initialize  # type: ignore[method-assign]
        cls._command = command
        cls._keywords = [option.name for option in options]
        append_parameter_docs(cls, options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    @contextmanager
    def _configure_messages(self) -> Iterator[None]:
        with use_keyword_messages(self._keywords), _deduplicate_logs():
            yield

    def _to_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X` and return it as a DataFrame with the column names seen in `fit`."""
        if _is_polars_frame(X):
            X = X.to_pandas(use_pyarrow_extension_array=True)  # noqa: N806
        values = X
        if not isinstance(X, pd.DataFrame):
            values = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            if values.dtype.kind == "U":  # numpy converts numbers and NaN to strings in a list that contains text
                values = np.asarray(X, object)
        validate_data(self, X if hasattr(X, "columns") else values, reset=reset, skip_check_array=True)
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(values).infer_objects()
        frame = frame.set_axis(getattr(self, "feature_names_in_", _make_default_names(frame.shape[1])), axis="columns")
        frame.attrs = {}  # y is unnamed, so provenance metadata cannot refer to it
        return frame

    def _fit(self, frame: pd.DataFrame, labels: Any = None, **overrides: Any) -> Self:
        keywords = {name: getattr(self, name) for name in self._keywords} | overrides
        names = list(frame.columns)
        if keywords["columns"] is None and names == _make_default_names(len(names)):
            # Explicitly listed columns are never inferred to be identifiers.
            keywords["columns"] = [name for name in names if name not in (keywords.get("group"), keywords.get("time"))]
        if labels is not None:
            check_consistent_length(frame, labels)
            keywords["target"] = _make_unique_name("y", frame)
            keywords["prefix"] = self._prefix = _make_unique_name("answer_", frame)
            frame = pd.concat([frame, pd.Series(labels, frame.index, name=keywords["target"])], axis="columns")
        self._model = fit(self._command, frame, **keywords)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _apply(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        with self._configure_messages():
            return self._model.apply(self._to_frame(X, reset=False), threads=self.threads, scheduler=self.scheduler)


class Classifier(ClassifierMixin, _Estimator, command="classify"):  # type: ignore[misc]
    """Nearest-neighbour classifier, equivalent to `mlkit.classify`.

    `X` is a DataFrame or an array, and may contain text, dates and missing values. Array columns are named x0, x1, etc.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the classifier on `X` and the labels `y`, and return it."""
        with self._configure_messages():
            frame = self._to_frame(X, reset=True)
            self.classes_, codes = np.unique(_validate_labels(y), return_inverse=True)
            if len(self.classes_) < 2:
                raise ValueError("y has only one class, and classification needs 2")
            # Fit on aliases, since the model would parse NA as missing, and Yes and yes as one class.
            self._aliases = pd.Index([f"class_{code:06}" for code in range(len(self.classes_))])
            return self._fit(
                frame, pd.Categorical.from_codes(codes, self._aliases), positive=self._get_positive_alias()
            )

    def _get_positive_alias(self) -> str | None:
        if self.positive is None:
            return None
        if (is_positive := self.classes_ == self.positive).any():
            return str(self._aliases[is_positive.argmax()])
        return str(self._aliases[find_class(str(self.positive), tuple(map(str, self.classes_)), "--positive")])

    def _get_class_indices(self, result: pd.DataFrame) -> Ints:
        """Return the index of each prediction in `classes_`, or -1 where the model abstains."""
        return self._aliases.get_indexer(pd.Index(result[f"{self._prefix}predicted"]))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the labels, shape (n_rows,). With `min_confidence`, the dtype is object and abstentions are None."""
        codes = self._get_class_indices(self._apply(X))
        labels: NDArray[Any] = self.classes_[codes]
        if self.min_confidence is not None:
            labels = labels.astype(object)
            labels[codes < 0] = None
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities, shape (n_rows, n_classes), in the order of `classes_`.

        The winner of a tied vote is raised by one ULP, since scikit-learn expects the argmax to match `predict`.
        """
        result = self._apply(X)
        probabilities = result[[f"{self._prefix}prob_{alias}" for alias in self._aliases]].to_numpy(float)
        row_max = probabilities.max(axis=1, keepdims=True)
        is_tied = probabilities >= row_max * (1 - TOLERANCE)
        is_winner = self._get_class_indices(result)[:, None] == np.arange(len(self.classes_))
        needs_tie_break = (
            is_winner & is_tied & ~np.take_along_axis(is_winner, probabilities.argmax(axis=1)[:, None], axis=1)
        )
        return np.where(needs_tie_break, np.nextafter(row_max, 1), probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Abstentions under `min_confidence` count as errors."""
        if self.min_confidence is None:
            return float(super().score(X, y, sample_weight))
        check_consistent_length(X, y)
        return float(np.average(self.predict(X) == column_or_1d(y), weights=sample_weight))


class Regressor(RegressorMixin, _Estimator, command="regress"):  # type: ignore[misc]
    """Nearest-neighbour regressor, equivalent to `mlkit.regress`.

    `X` is a DataFrame or an array, and may contain text, dates and missing values. Array columns are named x0, x1, etc.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the regressor on `X` and the target values `y`, and return it."""
        with self._configure_messages():
            frame = self._to_frame(X, reset=True)
            values = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
            return self._fit(frame, values)

    def predict(self, X: Any) -> Floats:
        """Return the predicted values, shape (n_rows,)."""
        return self._apply(X)[f"{self._prefix}predicted"].to_numpy(float, copy=True)


class Imputer(OneToOneFeatureMixin, TransformerMixin, _Estimator, command="impute"):  # type: ignore[misc]
    """Nearest-neighbour imputer of missing values, equivalent to `mlkit.impute`.

    `X` is a DataFrame or an array, and may contain text and dates. Array columns are named x0, x1, etc.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the imputer on `X` and return it. `y` is ignored."""
        with self._configure_messages():
            return self._fit(self._to_frame(X, reset=True))

    def transform(self, X: Any) -> Any:
        """Return `X` with missing values imputed: a DataFrame if `X` is one, otherwise an array."""
        imputed = self._apply(X)
        if not (isinstance(X, pd.DataFrame) or _is_polars_frame(X)):
            return imputed.to_numpy(copy=True)
        imputed = imputed.set_axis(X.columns, axis="columns")
        # scikit-learn would convert a polars frame to pandas through one array of objects.
        container = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        return type(X)(imputed) if _is_polars_frame(X) and container != "pandas" else imputed
