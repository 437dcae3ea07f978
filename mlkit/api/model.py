"""Python API for fitted models."""

import inspect
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlkit.api.call_context import (
    DataSource,
    OptionalFrame,
    create_sink,
    enter_call_context,
    parse_keywords,
    read_input_table,
    read_nonempty_table,
    to_input,
)
from mlkit.api.docstrings import document_keywords
from mlkit.api.keywords import ApplyOptions, UpdateOptions, build_keyword_class
from mlkit.api.message_rewriting import use_keyword_messages
from mlkit.api.reports import Report, to_api_report
from mlkit.data.select import suggest_name
from mlkit.errors import UsageError
from mlkit.execution import runner
from mlkit.execution.assigned_row import build_assigned_row
from mlkit.execution.files import open_model_transaction
from mlkit.inspection.describe import DescriptionReport, describe_model
from mlkit.io.guards import check_destinations
from mlkit.io.inputs import InputReader
from mlkit.log_messages import format_count, quote_text
from mlkit.modeling.base import AnyModel
from mlkit.options.learning import OverrideOptions
from mlkit.options.shared import ReadOptions, RuntimeOptions, SchedulerOptions
from mlkit.persistence.format import FORMAT
from mlkit.persistence.options import Apply
from mlkit.persistence.store import LoadedModel, deserialize_model, load_model, save_model
from mlkit.pipelines.options import STEPS, Pipeline
from mlkit.reporting.command_line import command_context, format_python_call

NON_FIT_KEYWORDS = "train save output sort head select log check report plot"
"""Command keywords that `fit` rejects."""


class Model:
    """An immutable fitted model, returned by `fit` and `load`. Its search index is cached between calls."""

    def __init__(self, fitted: AnyModel, file_format: int = FORMAT) -> None:
        self._fitted = fitted
        self._format = file_format

    def __repr__(self) -> str:
        rows = self._fitted.rows
        size = f"{format_count(len(rows), 'row')}, {format_count(len(rows.features), 'feature')}"
        return f"<mlkit.Model {self._fitted.params.command}: {size}>"

    def __getstate__(self) -> tuple[bytes, bool]:
        """Serialise in the model file format, which omits the search index and loads in every later release."""
        file = io.BytesIO()
        save_model(self._fitted, file)
        return file.getvalue(), getattr(self._fitted.params, "inverse", False)

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        data, is_inverse = state
        with enter_call_context(RuntimeOptions()):
            fitted, self._format = deserialize_model(data, "the pickled model")
        self._fitted = fitted.with_overrides(OverrideOptions(inverse=is_inverse))

    @document_keywords(ApplyOptions)
    @use_keyword_messages(inspect.signature(ApplyOptions).parameters)
    def apply(
        self, data: "DataSource | None" = None, *, set: Mapping[str, Any] | None = None, **keywords: Any
    ) -> OptionalFrame:
        """Return the model's output for the rows of `data`, or for the single row whose values are in `set`."""
        options = parse_keywords(ApplyOptions, keywords)
        if (data is None) == (set is None):
            raise UsageError("give either data or set=")
        sink = create_sink(options)
        with enter_call_context(options), command_context(format_python_call("model.apply", [data], keywords)):
            rows = (
                to_input(data) if set is None else build_assigned_row(Apply(set=set).set, self._fitted, options, "set")
            )
            runner.run_stored_model(
                self._fitted.with_overrides(options.convert_to(OverrideOptions)), rows, InputReader(options), sink
            )
        return sink.frame

    @document_keywords(UpdateOptions)
    def update(self, data: DataSource, **keywords: Any) -> "Model":
        """Return a new model with the rows of `data` added."""
        options = parse_keywords(UpdateOptions, keywords)
        with enter_call_context(options):
            return Model(self._fitted.refit_with(read_input_table(data, options), options.force))

    @use_keyword_messages()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, as the keyword `save` does."""
        check_destinations({"--save": Path(path)}, {})
        with open_model_transaction(self._fitted, Path(path)):
            pass

    def describe(self) -> Report:
        """Return the `mlkit describe` report for the model."""
        with command_context("model.describe()"):
            return to_api_report(DescriptionReport(describe_model(LoadedModel(self._fitted, self._format)), None))


@document_keywords(build_keyword_class(Pipeline.command), exclude=f"{NON_FIT_KEYWORDS} train_sheet steps")
@use_keyword_messages()
def fit(command: str, data: DataSource, **keywords: Any) -> Model:
    """Fit and return the model of `command` on `data`. `command` may be steps, such as "impute | classify -k 7".

    A command takes the keywords of its function; see, for example, `help(mlkit.classify)`. Steps take those below.
    """
    if command in STEPS:
        options = parse_keywords(build_keyword_class(command), keywords)
        params = options.convert_to(STEPS[command])
    elif isinstance(command, str) and not command.isidentifier():
        options = parse_keywords(build_keyword_class(Pipeline.command), keywords | {"steps": command})
        params = options.convert_to(Pipeline)
    else:
        raise UsageError(f"{quote_text(str(command))} fits no model", suggest_name(str(command), list(STEPS)))
    options.reject_options(NON_FIT_KEYWORDS, "to fit, which only learns from the rows that it is given")
    with enter_call_context(options.convert_to(SchedulerOptions)):
        return Model(
            runner.fit_model(read_nonempty_table(data, options.convert_to(ReadOptions), "the training rows"), params)
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Load the model file at `path`, written by `Model.save` or the keyword `save`."""
    with enter_call_context(RuntimeOptions()):
        return Model(*load_model(Path(path)))
