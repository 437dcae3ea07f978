"""Execution of a model-fitting command or a stored model, from input to output."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_queries
from mlkit.data.fields import NumberField
from mlkit.data.result_table import build_result, check_new_names
from mlkit.data.table import Table
from mlkit.execution.chunks import get_chunk_sizing, transform_chunks
from mlkit.execution.files import check_files, check_input
from mlkit.execution.result_writer import ResultWriter
from mlkit.execution.selection import check_selected_names
from mlkit.execution.sinks import FileSink, Sink
from mlkit.io.csv.chunks import ChunkSizing
from mlkit.io.destination import lock_file, open_transaction
from mlkit.io.inputs import InputReader, InputSource, require_rows
from mlkit.log_messages import format_count, log_info
from mlkit.modeling.base import AnyModel, StepResult, get_model_class, use_recall_target
from mlkit.options.base import Params
from mlkit.options.learning import ModelOptions
from mlkit.options.shared import SaveOptions
from mlkit.persistence.options import Update
from mlkit.pipelines.fitting import fit_transform
from mlkit.preprocessing import chunked_scaler
from mlkit.preprocessing.options import Scale

if TYPE_CHECKING:
    from mlkit.linkage.options import JoinOptions, Match


def _get_stream_sizing(sizing: ChunkSizing | None, sink: Sink) -> ChunkSizing | None:
    return sizing if isinstance(sink, FileSink) and sink.can_stream else None


def _is_input_preserved(params: ModelOptions, sink: Sink) -> bool:
    return params.preserves_input and sink.selection.keeps_all


def _check_names(table: Table, added: list[str], params: ModelOptions, sink: Sink) -> None:
    check_new_names(table, added, params.prefix)
    if params.has_known_columns:
        check_selected_names(sink.selection, table, added, params.prefix)


def fit_model(table: Table, params: ModelOptions) -> AnyModel:
    """Fit and return the model that `params` describes on `table`."""
    model_class = get_model_class(params)
    with use_recall_target(params):
        return model_class.fit(model_class.read_dataset(table, params), params)


def _build_empty_result(table: Table, params: ModelOptions) -> StepResult:
    """Return the result for an empty DataFrame, on which no model can be fitted."""
    added = dict.fromkeys(get_model_class(params).list_added_columns(params, ()), NumberField(np.empty(0)))
    return StepResult(build_result(table, params, added, removed=() if params.keeps_rows else table.names))


def _fit_on_input(data: InputSource, params: ModelOptions, inputs: InputReader, writer: ResultWriter) -> None:
    params.reject_options("inverse", "without --train, or a stored model and mlkit apply")
    sizing = chunked_scaler.CHUNK_SIZING if isinstance(params, Scale) and not writer.model_path else None
    with inputs.open(data, _get_stream_sizing(sizing, writer.sink)) as table:
        if isinstance(table, Iterator):
            assert isinstance(params, Scale)
            results = chunked_scaler.scale_chunks(table, partial(inputs.drop_absent_target, params=params))
            writer.write_chunks(results, can_fail=False)
        elif not (len(table) or writer.model_path):
            writer.write_result(_build_empty_result(table, params))
        else:
            check_input(table, params, writer.sink.output)
            params = inputs.drop_absent_target(require_rows(table), params)
            model_class = get_model_class(params)
            dataset = model_class.read_dataset(table, params)
            _check_names(table, model_class.list_added_columns(params, dataset.schema.classes), params, writer.sink)
            model, result = fit_transform(table, dataset, params, wants_model=writer.model_path is not None)
            writer.write_result(result, model)


def _fit_on_training_file(
    data: InputSource, dataset: Dataset, params: ModelOptions, inputs: InputReader, writer: ResultWriter
) -> None:
    model_class = get_model_class(params)
    with inputs.open(data, _get_stream_sizing(get_chunk_sizing(params, dataset), writer.sink)) as table:
        if isinstance(table, Iterator):
            model = model_class.fit(dataset, params)
            writer.write_chunks(transform_chunks(model, table), model)
            return
        _check_names(table, model_class.list_added_columns(params, dataset.schema.classes), params, writer.sink)
        check_input(table, params, writer.sink.output)
        if model_class.has_schema_before_fit:
            table, queries = encode_queries(table, dataset, params.requires_labels)
            model = model_class.fit(dataset, params, only_for=None if writer.model_path else queries)
        else:
            model = model_class.fit(dataset, params)
            table, queries = encode_queries(table, model.rows, params.requires_labels)
        model.check_queries(queries)
        writer.write_result(model.transform(table, queries), model)


def run_model_command(
    data: InputSource, params: ModelOptions, sources: Params, inputs: InputReader, sink: Sink
) -> None:
    """Run a command that fits a model: on --train or --with if given, and otherwise on the input."""
    if not isinstance(sources, SaveOptions):
        from mlkit.execution.matching import run_match

        run_match(data, cast("Match", params), cast("JoinOptions", sources), inputs, sink)
        return
    writer = ResultWriter(sink, params, getattr(params, "log", None), sources.save)
    output_files = {"--save": writer.model_path, "--log": writer.log_path}
    # --time folds omit the earliest rows, which have no earlier training rows.
    omits_rows = sources.train is None and bool(getattr(params, "time", None))
    may_overwrite = _is_input_preserved(params, sink) and not omits_rows
    check_files(data, sink.output, output_files, {"the training file": sources.train}, may_overwrite)
    with use_recall_target(params):
        if (training := inputs.read_training()) is None:
            _fit_on_input(data, params, inputs, writer)
            return
        params.reject_options("folds", "with --train, whose rows are already separate from the input")
        params = inputs.drop_absent_target(training, params)
        dataset = get_model_class(params).read_dataset(training, params)
        del training  # free the raw text
        _fit_on_training_file(data, dataset, params, inputs, writer)


def run_stored_model(
    model: AnyModel, data: InputSource, inputs: InputReader, sink: Sink, model_file: Path | None = None
) -> None:
    """Apply a fitted `model` to `data` and write the result to `sink`."""
    params = model.params
    writer = ResultWriter(sink, params, getattr(params, "log", None))
    check_files(
        data, sink.output, {"--log": writer.log_path}, {"the model": model_file}, _is_input_preserved(params, sink)
    )
    with (
        use_recall_target(params),
        inputs.open(data, _get_stream_sizing(get_chunk_sizing(params, model.rows), sink)) as table,
    ):
        if isinstance(table, Iterator):
            writer.write_chunks(transform_chunks(model, table))
        else:
            if params.predictor:
                check_selected_names(sink.selection, table, model.prediction_columns, "")
            check_input(table, params, sink.output)
            writer.write_result(model.apply(table))


def update_model_file(path: Path, table: Table | None, params: Update) -> None:
    """Add the rows of `table`, if any, to the model at `path`. The file is locked, so read `table` beforehand."""
    from mlkit.persistence.store import load_model, save_model

    with lock_file(path), open_transaction() as outputs:
        old_model = load_model(path).model
        new_model = old_model if table is None else old_model.refit_with(table, params.force)
        with outputs.open(path) as file:
            save_model(new_model, file)
    log_info(
        f"added {format_count(len(new_model.rows) - len(old_model.rows), 'row')}; "
        f"{path} now holds {len(new_model.rows):,}"
    )
