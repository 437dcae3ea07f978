"""The Python function of each command, which takes a DataFrame or a path, and options as keywords."""

import inspect
import os
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, cast

import pandas as pd

from mlkit.api.call_context import (
    DataSource,
    OptionalFrame,
    create_sink,
    enter_call_context,
    parse_keywords,
    read_input_table,
    to_input,
)
from mlkit.api.docstrings import append_parameter_docs, document_keywords
from mlkit.api.keywords import ApplyOptions, UpdateOptions, WriteOptions, build_keyword_class
from mlkit.api.message_rewriting import use_keyword_messages
from mlkit.api.model import Model, load
from mlkit.api.reports import to_api_report
from mlkit.commands import load_command
from mlkit.errors import UsageError
from mlkit.evaluation.options import Split
from mlkit.evaluation.split import check_split_paths, split_table, write_splits
from mlkit.execution import runner
from mlkit.execution.analysis import run_analysis
from mlkit.execution.result_writer import attach_declared_types
from mlkit.io.destination import Transaction
from mlkit.io.frames import to_data_frame
from mlkit.io.inputs import InputReader, InputSource
from mlkit.modeling.base import AnalysisResult
from mlkit.options.base import get_option_spec
from mlkit.options.learning import ModelOptions
from mlkit.options.shared import Command, ReadOptions, SchedulerOptions, TrainingOptions
from mlkit.reporting.command_line import command_context, format_python_call


def _run_split(data: InputSource, params: Split, inputs: InputReader) -> dict[str, pd.DataFrame]:
    if params.out_dir:
        check_split_paths(params, {"the input": data} if isinstance(data, Path) else {})
    parts = split_table(inputs.read(data), params)
    if params.out_dir:
        write_splits(parts, params)
    return {name: to_data_frame(part) for name, part in parts.items()}


def _run_command(data: InputSource, command: type[Command], keywords: Command) -> Any:
    params = keywords.convert_to(command)
    inputs = InputReader(
        keywords.convert_to(ReadOptions),
        training=keywords if isinstance(keywords, TrainingOptions) else TrainingOptions(),
    )
    if isinstance(params, Split):
        return _run_split(data, params, inputs)
    keywords.reject_options("output sort head select", f"with {params.report_option}", params.report_option)
    sink = create_sink(keywords if isinstance(keywords, WriteOptions) else WriteOptions())
    if not params.runs_analysis:
        runner.run_model_command(data, cast(ModelOptions, params), keywords, inputs, sink)
        return sink.frame

    def write_analysis(outputs: Transaction, analysis: AnalysisResult) -> Any:
        if analysis.result is None:
            return to_api_report(analysis.report)
        sink.write(outputs, attach_declared_types(analysis.result, params))
        return sink.frame

    return run_analysis(data, params, inputs, sink.output, write_analysis)


@cache
def build_function(name: str) -> Callable[..., Any]:
    """Return the Python function of the command `name`."""
    command = load_command(name)
    keyword_class = build_keyword_class(name)
    positional = [field.name for field in fields(command) if get_option_spec(field).is_positional]
    signature = inspect.Signature(
        [inspect.Parameter(argument, inspect.Parameter.POSITIONAL_OR_KEYWORD) for argument in (*positional, "data")]
    )

    def call_command(*values: Any, **keywords: Any) -> Any:
        if len(values) > len(signature.parameters):
            raise UsageError("everything after the data is given by keyword", 'write it like target="species"')
        named_arguments = {
            argument: keywords.pop(argument) for argument in signature.parameters if argument in keywords
        }
        try:
            bound = signature.bind(*values, **named_arguments).arguments
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        options = parse_keywords(keyword_class, keywords | {argument: bound[argument] for argument in positional})
        with (
            use_keyword_messages(None if positional else vars(options)),  # the steps of a pipeline may take any option
            enter_call_context(options.convert_to(SchedulerOptions)),
            command_context(format_python_call(f"mlkit.{name}", list(bound.values()), keywords)),
        ):
            return _run_command(to_input(bound["data"]), command, options)

    parameters = {**inspect.signature(keyword_class).parameters, **signature.parameters}
    ordered = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    call_command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    call_command.__name__ = call_command.__qualname__ = name
    call_command.__module__ = "mlkit"
    call_command.__doc__ = command.python_docstring
    append_parameter_docs(call_command, (field for field in fields(keyword_class) if field.name not in positional))
    return call_command


@document_keywords(ApplyOptions)
def apply(model: Model | str | os.PathLike[str], data: "DataSource | None" = None, **keywords: Any) -> OptionalFrame:
    """Call `Model.apply` on `model`, which is a `Model` or the path of a model file."""
    return (model if isinstance(model, Model) else load(model)).apply(data, **keywords)


@document_keywords(UpdateOptions)
def update(path: str | os.PathLike[str], data: "DataSource | None" = None, **keywords: Any) -> None:
    """Add the rows of `data` to the model file at `path`. `Model.update` does the same in memory."""
    options = parse_keywords(UpdateOptions, keywords)
    with enter_call_context(options):
        runner.update_model_file(
            Path(path), None if data is None and options.upgrade else read_input_table(data, options), options
        )
