"""A step's output for its training rows, in which no row's label influences its own prediction."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mlkit.data.dataset import Dataset
from mlkit.data.table import Table
from mlkit.log_messages import format_count, log_info
from mlkit.modeling.base import AnyModel, StepResult, get_model_class
from mlkit.modeling.cross_validation import Fold, log_duplicates, needs_folds, select_labelled, split_folds
from mlkit.options.learning import ModelOptions, PredictOptions

if TYPE_CHECKING:
    from mlkit.supervised.predictor import PredictorModel


def _needs_cross_validation(rows: Dataset, params: ModelOptions, predictor: PredictOptions) -> bool:
    """Return whether leave-one-out would leak, because fitted state depends on the row or others share its group."""
    return predictor is not params or predictor.auto or needs_folds(rows, predictor)


def _log_folds(rows: Dataset, folds: list[Fold], params: ModelOptions, predictor: PredictOptions) -> None:
    fold_count = sum(not np.isnan(rows.y_true[fold.test]).all() for fold in folds)
    if predictor.time:
        training_only = format_count(len(folds[-1].train), "row")
        log_info(
            f"predicting {fold_count} stretches of {predictor.time} from the past; the first {training_only} only train"
        )
    elif predictor is not params:
        log_info(f"predicting by {fold_count} folds, with every step learned again in each")
    elif not predictor.folds:
        reason = "--auto is never scored on rows that it learned from" if predictor.auto else "groups stay together"
        log_info(f"predicting by {fold_count} folds, so that {reason}")


def _predict_out_of_fold(
    table: Table, rows: Dataset, params: ModelOptions, predictor: PredictOptions, full_model: AnyModel | None
) -> StepResult:
    """Return the out-of-fold predictions. `full_model` is the model fitted on all rows, if there is one."""
    from mlkit.supervised.output import build_prediction_result, log_method
    from mlkit.supervised.prediction import cross_val_predict

    folds = split_folds(rows, predictor.folds, params.seed)
    _log_folds(rows, folds, params, predictor)
    has_label = ~np.isnan(rows.y_true)
    if predictor is params:
        log_method(predictor, rows, min(int(has_label[fold.train].sum()) for fold in folds))

    if not any(has_label[fold.train].sum() == has_label.sum() for fold in folds):
        full_model = None  # no fold can reuse it, so do not send it to a cluster

    def fit_fold(training: Dataset) -> "PredictorModel[Any]":
        has_all_labels = np.count_nonzero(~np.isnan(training.y_true)) == np.count_nonzero(has_label)
        return cast(
            "PredictorModel[Any]",
            full_model if full_model and has_all_labels else get_model_class(params).fit(training, params),
        )

    tested, prediction = cross_val_predict(fit_fold, rows, folds, learns=predictor is not params or predictor.auto)
    return build_prediction_result(
        table if len(tested) == len(table) else table.take(tested), prediction, rows, predictor
    )


def fit_transform(
    table: Table, rows: Dataset, params: ModelOptions, wants_model: bool
) -> tuple[AnyModel | None, StepResult]:
    """Return the model fitted on `rows` (None unless `wants_model`), and its output for those rows."""
    model_class = get_model_class(params)
    if params.predictor:
        log_duplicates(select_labelled(rows))
    if not (params.predictor and _needs_cross_validation(rows, params, params.predictor)):
        model = model_class.fit(rows, params, only_for=None if wants_model else rows)
        return model if wants_model else None, model.transform_training(table, rows)
    if not (wants_model or params.has_log_or_gate):
        return None, _predict_out_of_fold(table, rows, params, params.predictor, None)
    model = model_class.fit(rows, params)
    result = _predict_out_of_fold(table, rows, params, params.predictor, model)
    if params.has_log_or_gate:  # the log and the gate must cover all rows, not one fold
        result = replace(model.transform_training(table, rows), table=result.table, explanations=result.explanations)
    return model if wants_model else None, result
