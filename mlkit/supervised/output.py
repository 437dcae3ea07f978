"""Output columns of classify and regress, including the neighbour columns of apply --show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mlkit.core.arrays import TOLERANCE, ScalarT, is_above
from mlkit.data.column import find_column
from mlkit.data.dataset import Dataset
from mlkit.data.fields import CategoryField, IntegerField, NumberField, ResultField, TextField, TimeField
from mlkit.data.formatting import count_decimals, escape_formulas
from mlkit.data.levels import argsort_for_display
from mlkit.data.provenance import hash_column_names
from mlkit.data.result_table import build_result, escape_names
from mlkit.data.schema import Schema
from mlkit.data.select import NameResolver
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, combine_chunks, repeat_string, take_as_dictionary
from mlkit.errors import UsageError
from mlkit.log_messages import RowCountMessage, format_count, log_info, log_row_count
from mlkit.modeling.base import NeighborColumns, PairedColumns, StepResult
from mlkit.modeling.search import log_search, resolve_neighborhood
from mlkit.options.base import StringList
from mlkit.options.learning import PredictOptions
from mlkit.options.shared import DEFAULT_K
from mlkit.supervised.attributions import select_explained_values
from mlkit.supervised.explanations import Explanations
from mlkit.supervised.options import Classify, Regress
from mlkit.supervised.prediction import MAX_LISTED_NEIGHBORS, NeighborEvidence, Prediction
from mlkit.supervised.vote import find_positive_class


def resolve_shown_columns(training: Dataset, requested: StringList) -> tuple[str, ...]:
    """Resolve the `requested` columns of --show. Raise UsageError for a column that the model does not store."""
    schema = training.schema
    assert schema.target
    stored_names = filter(None, [schema.identifier, *schema.lookup.names, schema.target.name])
    names = NameResolver(dict.fromkeys(stored_names), "the model")
    try:
        return tuple(names.select_in_order(requested, "show"))
    except UsageError as error:
        raise UsageError(f"{error.cause}; it holds just its identifier, features and target", error.remedy) from error


def _build_column_names(rank: int, shown: Sequence[str]) -> list[str]:
    """Return the column names for the neighbour at `rank`. A `shown` name that is reserved gets an underscore."""
    reserved = ("row", "distance")
    return [f"neighbor_{rank}_{name}" for name in (*reserved, *(name + "_" * (name in reserved) for name in shown))]


def _count_neighbors(params: PredictOptions) -> int:
    return min(params.k or DEFAULT_K, MAX_LISTED_NEIGHBORS)


def list_neighbor_columns(params: PredictOptions, shown: Sequence[str]) -> list[str]:
    """Return the names of the columns that --show adds, without the prefix."""
    return (
        [name for rank in range(1, _count_neighbors(params) + 1) for name in _build_column_names(rank, shown)]
        if shown
        else []
    )


def _format_column(training: Dataset, name: str, decimal: str | None) -> StringArray:
    schema = training.schema
    if name in schema.lookup.names:
        feature_index = schema.lookup.names.index(name)
        return schema.features[feature_index].format_cells(training.get_feature_values(feature_index), decimal)
    if schema.target and name == schema.target.name:
        return schema.target.format_cells(training.y_true[:, None], decimal)
    return training.row_names


def _pad_columns(values: NDArray[ScalarT], width: int) -> NDArray[ScalarT]:
    return np.pad(values[:, :width], ((0, 0), (0, max(0, width - values.shape[1]))))


def build_neighbor_fields(
    table: Table, evidence: NeighborEvidence, training: Dataset, params: PredictOptions, shown: Sequence[str]
) -> tuple[list[ResultField], PairedColumns]:
    """Return the fields for `list_neighbor_columns`, and their pairing with the query columns for terminal display."""
    row_numbers = _pad_columns(evidence.row_numbers, _count_neighbors(params))
    distances = np.where(row_numbers > 0, _pad_columns(evidence.distances, _count_neighbors(params)), np.nan)
    distinct_numbers = np.unique(row_numbers[row_numbers > 0])
    rows = training.take(np.searchsorted(training.row_numbers, distinct_numbers))
    indices = np.where(row_numbers > 0, np.searchsorted(distinct_numbers, row_numbers), len(distinct_numbers))
    texts = [
        pa.concat_arrays(
            [
                combine_chunks(escape_formulas(_format_column(rows, name, table.notation.decimal))).cast(TEXT),
                repeat_string("", 1),
            ]
        )
        for name in shown
    ]
    fields: list[ResultField] = []
    neighbors = []
    for rank in range(row_numbers.shape[1]):
        fields += [
            IntegerField(np.where(row_numbers[:, rank] > 0, row_numbers[:, rank], np.nan)),
            NumberField(distances[:, rank]),
        ]
        fields += [
            CategoryField(take_as_dictionary(strings, indices[:, rank]), name)
            for name, strings in zip(shown, texts, strict=True)
        ]
        row, distance, *value_columns = escape_names(
            params.prefix + name for name in _build_column_names(rank + 1, shown)
        )
        neighbors.append(NeighborColumns(row, distance, value_columns))
    header_by_name = dict(zip(table.names, table.header, strict=True))
    query_columns = [header_by_name.get(table.lookup.find(name) or "") for name in shown]
    return fields, PairedColumns(list(shown), None, query_columns, neighbors)


def list_prediction_columns(params: PredictOptions, classes: tuple[str, ...], shown: Sequence[str] = ()) -> list[str]:
    """Return the names of the prediction columns, without the prefix."""
    names = ["predicted", *(f"prob_{classes[code]}" for code in argsort_for_display(classes))]
    if isinstance(params, Regress) and params.interval:
        names += ["predicted_low", "predicted_high"]
    if params.radius is not None:
        names.append("n_neighbors")
    names += list_neighbor_columns(params, shown)
    return [*names, "explanation", "reasons"] if params.explain else names


def log_method(params: PredictOptions, rows: Dataset, available_rows: int) -> None:
    """Log the distance in use. Raise if -k exceeds `available_rows`."""
    neighborhood = resolve_neighborhood(params, available_rows)
    if params.auto:
        log_info(f"learned distance over {format_count(len(rows.features), 'feature')}")
    else:
        log_search(params, rows, neighborhood)


def _format_unpredicted(row_count: int) -> str:
    return f"left {format_count(row_count, 'row')} unpredicted, below --min-confidence"


def _build_class_fields(prediction: Prediction, table: Table, schema: Schema, params: Classify) -> list[ResultField]:
    probabilities = prediction.probabilities
    assert probabilities is not None
    assert schema.target
    predicted = prediction.values
    positive = find_positive_class(params, schema)
    if positive is not None and params.threshold is not None:
        predicted = np.where(is_above(probabilities[:, positive], params.threshold), positive, predicted)
    if params.min_confidence is not None:
        is_low_confidence = probabilities[np.arange(len(predicted)), predicted] < params.min_confidence * (
            1 - TOLERANCE
        )
        predicted = np.where(is_low_confidence, np.nan, predicted)
        log_info(RowCountMessage(_format_unpredicted, is_low_confidence.sum()))
    target_column = find_column(table, schema.target.name)
    labels = CategoryField.from_levels(schema.target, predicted.astype(float), target_column, schema.label_type)
    return [labels, *(NumberField(probabilities[:, code]) for code in argsort_for_display(schema.classes))]


def _build_regression_fields(prediction: Prediction, training: Dataset) -> list[ResultField]:
    schema = training.schema
    assert schema.target
    outputs = [
        values for values in (prediction.values, prediction.lower_bounds, prediction.upper_bounds) if values is not None
    ]
    if schema.target.is_plain_number:
        decimals = count_decimals(training.y_true)
        return [NumberField(values, display_decimals=decimals) for values in outputs]
    return [TimeField(schema.target, values, schema.label_type) for values in outputs]


def build_prediction_result(
    table: Table, prediction: Prediction, training: Dataset, params: PredictOptions, shown: Sequence[str] = ()
) -> StepResult:
    """Return `table` with the columns of `prediction`. Explanations and `shown` columns refer to `training`."""
    schema = training.schema
    if isinstance(params, Classify):
        fields = _build_class_fields(prediction, table, schema, params)
    else:
        fields = _build_regression_fields(prediction, training)
    reason = "no known feature" if params.radius is None else "no known feature or no neighbour in the radius"
    log_row_count(
        np.count_nonzero(prediction.neighbor_counts == 0), f"{{}} had {reason}, so all training rows were used"
    )
    if params.radius is not None:
        fields.append(IntegerField(prediction.neighbor_counts.round()))
    pairing = None
    if shown:
        assert prediction.evidence
        neighbor_fields, pairing = build_neighbor_fields(table, prediction.evidence, training, params, shown)
        fields += neighbor_fields
    explanations = None
    if prediction.evidence and prediction.reasons is not None:
        explained_values = select_explained_values(prediction, training, params) if params.auto else None
        [column] = escape_names([params.prefix + "explanation"])
        explanations = Explanations(
            prediction.evidence,
            training,
            prediction.was_tied,
            explained_values=explained_values,
            predicted_field=fields[0],
            column_name=column,
        )
        fields += [TextField(explanations.format_texts()), TextField(pa.array(prediction.reasons, TEXT))]
    names = list_prediction_columns(params, schema.classes, shown)
    result_table = build_result(table, params, dict(zip(names, fields, strict=True)))
    if params.allow_leakage and schema.target:  # accepted leakage must not block a later `evaluate`
        result_table = replace(
            result_table, provenance=result_table.provenance - hash_column_names([schema.target.name])
        )
    return StepResult(result_table, explanations=explanations, pairing=pairing)
