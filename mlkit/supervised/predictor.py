"""Base model of classify and regress, and the model of classify."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from mlkit.core.arrays import Ints
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import check_class_count
from mlkit.data.table import Table
from mlkit.modeling.base import Model, StepResult
from mlkit.modeling.cross_validation import select_labelled
from mlkit.modeling.input_checks import warn_on_leakage
from mlkit.options.learning import OverrideOptions, PredictOptions
from mlkit.supervised.attributions import add_reasons
from mlkit.supervised.estimator import Estimator, KNeighborsEstimator
from mlkit.supervised.options import Classify
from mlkit.supervised.output import build_prediction_result, list_prediction_columns, log_method, resolve_shown_columns
from mlkit.supervised.prediction import Prediction, merge_predictions, select_rows
from mlkit.supervised.vote import find_positive_class

AnyPredict = TypeVar("AnyPredict", bound=PredictOptions)


def _validate_training_rows(rows: Dataset) -> Dataset:
    """Return the labelled rows, after checking the class count and warning of target leakage."""
    rows = select_labelled(rows)
    assert rows.schema.target
    check_class_count(rows.schema.target)
    warn_on_leakage(rows)
    return rows


@dataclass(frozen=True, eq=False)
class PredictorModel(Model[AnyPredict]):
    """Base of the classify and regress models: an estimator plus explanations of its predictions."""

    estimator: Estimator
    shown_columns: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    """Neighbour columns that --show adds to each prediction. Not stored in the model file."""

    @classmethod
    def list_added_columns(cls, params: AnyPredict, classes: tuple[str, ...]) -> list[str]:
        return list_prediction_columns(params, classes)

    @classmethod
    def fit(cls, rows: Dataset, params: AnyPredict, only_for: Dataset | None = None) -> Self:
        rows = _validate_training_rows(rows)
        if not params.auto:
            return cls._from_estimator(KNeighborsEstimator.fit(rows, params), rows, params)
        from mlkit.supervised.auto.estimator import LearnedMetricEstimator  # lazy: plain k-NN does not need it

        return cls._from_estimator(LearnedMetricEstimator.fit(rows, params), rows, params)

    @property
    def needs_row_names(self) -> bool:
        return True

    @property
    def prediction_columns(self) -> list[str]:
        return [
            self.params.prefix + name
            for name in list_prediction_columns(self.params, self.rows.schema.classes, self.shown_columns)
        ]

    def with_overrides(self, overrides: OverrideOptions) -> Self:
        model = super().with_overrides(overrides)
        return (
            replace(model, shown_columns=resolve_shown_columns(self.rows, overrides.show)) if overrides.show else model
        )

    def refit(self, rows: Dataset) -> Self:
        rows = _validate_training_rows(rows)
        return self._from_estimator(self.estimator.refit(rows), rows, self.params)

    @classmethod
    def _from_estimator(cls, estimator: Estimator, rows: Dataset, params: AnyPredict) -> Self:
        """Create the model from a fitted `estimator`."""
        return cls(params, rows, estimator)

    def add_interval(self, prediction: Prediction, queries: Dataset | None) -> Prediction:
        """Return `prediction` with its interval, if any. `queries` is None for the training rows."""
        return prediction

    def predict_without_reasons(self, queries: Dataset) -> Prediction:
        """Return the predictions for `queries`, with evidence under --explain and --show."""
        return self.add_interval(
            self.estimator.predict(queries, self.params.explain or bool(self.shown_columns)), queries
        )

    def predict(self, queries: Dataset) -> Prediction:
        """Return the predictions for `queries`, with evidence and reasons under --explain."""
        prediction = self.predict_without_reasons(queries)
        if not self.params.explain:
            return prediction

        def predict_perturbed(perturbed: Dataset, row_indices: Ints) -> Prediction:
            return self.estimator.predict_perturbed(perturbed.take(row_indices))

        return add_reasons(prediction, queries, self.rows, self.params, self.estimator.relevance, predict_perturbed)

    def _predict_left_out(self, estimator: KNeighborsEstimator) -> Prediction:
        prediction = self.add_interval(estimator.predict_leave_one_out(self.params.explain), None)
        if not self.params.explain:
            return prediction

        def predict_perturbed(perturbed: Dataset, row_indices: Ints) -> Prediction:
            return select_rows(estimator.predict_leave_one_out(only=row_indices, perturbed=perturbed), row_indices)

        return add_reasons(prediction, self.rows, self.rows, self.params, estimator.relevance, predict_perturbed)

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        log_method(self.params, self.rows, len(self.rows))
        return build_prediction_result(table, self.predict(queries), self.rows, self.params, self.shown_columns)

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        assert isinstance(self.estimator, KNeighborsEstimator), (
            "a learned distance is fitted on every row, so it requires folds"
        )
        log_method(self.params, self.rows, len(self.rows) - 1)
        has_label = ~np.isnan(rows.y_true)
        parts = [(np.flatnonzero(has_label), self._predict_left_out(self.estimator))]
        if len(unlabelled := np.flatnonzero(~has_label)):
            parts.append((unlabelled, self.predict(rows.take(unlabelled))))
        return build_prediction_result(table, merge_predictions(parts, len(rows)), self.rows, self.params)


@dataclass(frozen=True, eq=False)
class ClassifierModel(PredictorModel[Classify]):
    """Model of the classify command."""

    @classmethod
    def fit(cls, rows: Dataset, params: Classify, only_for: Dataset | None = None) -> Self:
        find_positive_class(params, rows.schema)  # reject an unknown --positive class before fitting
        return super().fit(rows, params)

    def with_overrides(self, overrides: OverrideOptions) -> Self:
        model = super().with_overrides(overrides)
        if overrides.positive is None and overrides.threshold is None:
            return model
        find_positive_class(model.params, self.rows.schema)
        # The estimator excludes the positive class from the vote, so it needs the new options.
        return replace(model, estimator=replace(self.estimator, params=model.params))  # type: ignore[type-var]
