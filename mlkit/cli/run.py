"""Execution of a parsed command line. Numerical libraries are imported only after the options are validated."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mlkit.cli.progress import ProgressDisplay
from mlkit.io.inputs import InputReader
from mlkit.log_messages import logger
from mlkit.options.base import Params
from mlkit.options.shared import (
    Command,
    OutputOptions,
    RowOutputOptions,
    RuntimeOptions,
    TrainingOptions,
    VerbosityOptions,
)

if TYPE_CHECKING:
    from mlkit.evaluation.options import Split
    from mlkit.io.destination import ByteChunks, Transaction
    from mlkit.modeling.base import AnalysisResult
    from mlkit.options.learning import ModelOptions
    from mlkit.persistence.options import Apply, Update
    from mlkit.reporting.base import BaseReport


@dataclass(frozen=True)
class Invocation:
    """The arguments and option groups of one command line."""

    params: Command
    sources: Params
    inputs: InputReader
    output: VerbosityOptions
    runtime: RuntimeOptions
    file: Path | None
    model_file: Path | None = None


@contextmanager
def _start_workers(invocation: Invocation) -> Iterator[None]:
    import pyarrow.compute  # loaded here, while the garbage collector is still off

    from mlkit.core.parallel import get_execution_context
    from mlkit.data.lazy_pandas import keep_pandas_unloaded
    from mlkit.execution.advice import advise_cleaning
    from mlkit.execution.workers import start_workers

    keep_pandas_unloaded()
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    quiet = invocation.output.quiet
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    with start_workers(invocation.runtime, ProgressDisplay(not quiet)), advise_cleaning():
        pyarrow.set_cpu_count(get_execution_context().threads)
        yield


def _render_report(report: "BaseReport", output: OutputOptions) -> "ByteChunks":
    """Render `report` in the format that `output` selects, by default as tables. Only tables import Rich."""
    from mlkit.io.formats import infer_output_format, serialize_results
    from mlkit.io.json.writer import serialize_report
    from mlkit.reporting.base import PAGE_FORMATS, Page
    from mlkit.reporting.command_line import get_current_command

    output_format = output.format or infer_output_format(output.output) or "table"
    if output_format == "json":
        return [serialize_report(report.to_dict(), report.decimals)]
    if output_format in PAGE_FORMATS:
        return [Page.from_report(report, get_current_command()).to_bytes(output_format)]
    if output_format != "table":
        return serialize_results(report.to_table(), output_format)
    from mlkit.cli.render.terminal import render_blocks

    return render_blocks(report.build_blocks(), output.output)


def _run_analysis(invocation: Invocation, params: Command) -> None:
    from mlkit.execution.analysis import run_analysis

    output = cast(OutputOptions, invocation.output)

    def write_analysis(outputs: "Transaction", analysis: "AnalysisResult") -> None:
        if analysis.result is None:
            outputs.write(output.output, _render_report(analysis.report, output))
            return
        from mlkit.cli.render.sinks import create_cli_sink
        from mlkit.execution.result_writer import attach_declared_types

        create_cli_sink(cast(RowOutputOptions, output)).write(outputs, attach_declared_types(analysis.result, params))

    run_analysis(invocation.file, params, invocation.inputs, output, write_analysis)


def _run_learning(invocation: Invocation, params: "ModelOptions") -> None:
    from mlkit.cli.render.sinks import create_cli_sink
    from mlkit.execution.runner import run_model_command

    run_model_command(
        invocation.file,
        params,
        invocation.sources,
        invocation.inputs,
        create_cli_sink(cast(RowOutputOptions, invocation.output)),
    )


def _run_apply(invocation: Invocation, params: "Apply") -> None:
    from mlkit.cli.prompts import prompt_for_rows
    from mlkit.cli.render.sinks import create_cli_sink
    from mlkit.execution.assigned_row import build_assigned_row
    from mlkit.execution.runner import run_stored_model
    from mlkit.io.destination import is_terminal
    from mlkit.options.learning import OverrideOptions
    from mlkit.persistence.store import load_model

    assert invocation.model_file
    params.reject_options("set ask", "with an input file", invocation.file)
    inputs, output = invocation.inputs, cast(RowOutputOptions, invocation.output)
    model = load_model(invocation.model_file).model.with_overrides(params.convert_to(OverrideOptions))
    apply_model = partial(
        run_stored_model, model, inputs=inputs, sink=create_cli_sink(output), model_file=invocation.model_file
    )
    if params.ask:
        prompt_for_rows(model, inputs.read_options, is_terminal(output.output), apply_model)
    else:
        apply_model(
            build_assigned_row(params.set, model, inputs.read_options, "--set") if params.set else invocation.file
        )


def _run_update(invocation: Invocation, params: "Update") -> None:
    from mlkit.execution.runner import update_model_file
    from mlkit.io.destination import check_writable

    assert invocation.model_file
    check_writable(invocation.model_file)
    has_rows = not params.upgrade or invocation.file is not None
    update_model_file(invocation.model_file, invocation.inputs.read(invocation.file) if has_rows else None, params)


def _run_split(invocation: Invocation, params: "Split") -> None:
    from mlkit.evaluation.split import check_split_paths, split_table, write_splits

    check_split_paths(params, {"the input": invocation.file})
    table = invocation.inputs.read(invocation.file)
    write_splits(split_table(table, invocation.inputs.drop_absent_target(table, params)), params)


_SPECIAL_RUNNERS: dict[str, Any] = {"apply": _run_apply, "update": _run_update, "split": _run_split}
"""The commands that neither fit a model nor write a report."""


def run_invocation(invocation: Invocation) -> None:
    """Run the command on its workers."""
    params = invocation.params
    if params.report_option:
        invocation.output.reject_options("sort head select", f"with {params.report_option}, which writes no rows")
    if isinstance(invocation.sources, TrainingOptions):
        invocation = replace(invocation, inputs=replace(invocation.inputs, training=invocation.sources))
    run_command = _SPECIAL_RUNNERS.get(params.command, _run_analysis if params.runs_analysis else _run_learning)
    with _start_workers(invocation):
        run_command(invocation, params)
