"""Execution of a command that writes a report, including its plot, model file and quality gate."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TypeVar

from mlkit.errors import GateError
from mlkit.execution.files import check_files, open_model_transaction
from mlkit.io.destination import Transaction
from mlkit.io.inputs import InputReader, InputSource
from mlkit.modeling.base import AnalysisResult, use_recall_target
from mlkit.options.shared import Command, OutputOptions, SelectionOptions
from mlkit.reporting.plots import render_plot, require_matplotlib

ReturnValue = TypeVar("ReturnValue")

_INPUT_ROLES = {"train": "the training file", "model": "the model", "validation": "the validation file"}
"""Options that name additional inputs, with the description of each in messages."""


def run_analysis(
    data: InputSource,
    params: Command,
    inputs: InputReader,
    output: OutputOptions | None,
    write: Callable[[Transaction, AnalysisResult], ReturnValue],
) -> ReturnValue:
    """Run the analysis and return the result of `write`. A failed gate raises `GateError` after writing."""
    plot, save = getattr(params, "plot", None), getattr(inputs.training, "save", None)
    require_matplotlib(plot)
    input_files = {
        role: getattr(params, name, getattr(inputs.training, name, None)) for name, role in _INPUT_ROLES.items()
    }
    may_overwrite = isinstance(output, SelectionOptions) and output.keeps_all and not params.report_option
    check_files(data, output, {"--save": save, "--plot": plot}, input_files, may_overwrite)
    with use_recall_target(params):
        analysis: AnalysisResult = resolve_name(params.analysis)(data, params, inputs)
    with open_model_transaction(analysis.model, save) as outputs:
        if plot and analysis.draw_plot:
            outputs.write(plot, [render_plot(plot, analysis.draw_plot)])
        value = write(outputs, analysis)
        if analysis.report.gate_failure:
            error = GateError(analysis.report.gate_failure)
            error.result = value
            raise error
    return value
