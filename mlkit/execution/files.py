"""Validation of a run's file paths before it starts, and transactional saving of its model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from mlkit.data.provenance import check_leakage
from mlkit.data.table import Table
from mlkit.errors import UsageError
from mlkit.io.destination import Transaction, is_regular_destination, is_stdout, lock_file, open_transaction
from mlkit.io.formats import check_tabular_format, infer_output_format
from mlkit.io.guards import check_destinations
from mlkit.io.sizes import check_worksheet_size
from mlkit.io.source import is_stdin
from mlkit.log_messages import format_list
from mlkit.options.learning import ModelOptions
from mlkit.options.shared import OutputOptions
from mlkit.streams import STDOUT, get_file_identity

if TYPE_CHECKING:
    from mlkit.modeling.base import AnyModel


def check_files(
    data: object,
    output: OutputOptions | None,
    output_files: Mapping[str, Path | None],
    input_files: Mapping[str, object],
    keeps_rows: bool = False,
) -> None:
    """Reject paths that would fail or cause data loss.

    `output_files` (by option) and `input_files` (by role) are the files other than -o and the main input. `data` is
    None for stdin; in-memory data is not checked.
    """
    files = {role: path for role, path in input_files.items() if isinstance(path, Path)}
    is_file = data is None or isinstance(data, Path)
    infer_output_format(output_files.get("--log"))  # raises for unsupported workbook formats
    if data is None or (isinstance(data, Path) and is_stdin(data)):
        for role in (role for role, path in files.items() if is_stdin(path)):
            raise UsageError(f"the input and {role} cannot both be stdin")
    if output:
        output.reject_options("format", "to a Parquet file", infer_output_format(output.output) == "parquet")
        output.reject_options("format", "to a workbook", infer_output_format(output.output) == "xlsx")
        if keeps_rows or "--log" in output_files:  # a report has no log
            check_tabular_format(infer_output_format(output.output) if output.format is None else output.format)
        for option, path in output_files.items():
            if path and is_stdout(path) and is_stdout(output.output):
                raise UsageError("stdout is for the result", f"give {option} a file name")
        output_files = {"-o": output.output, **output_files}
    inputs: dict[str, Path | None] = {"the input": data if isinstance(data, Path) else None} if is_file else {}
    check_destinations(output_files, inputs | files, "-o" if keeps_rows else "")


def check_lossless_overwrite(table: Table | None, output: OutputOptions | None) -> None:
    """Reject an -o that names the source file of `table`, if overwriting it would lose content or change its format."""
    if table is None or table.file is None or output is None or not is_regular_destination(output.output):
        return
    if table.file.identity != get_file_identity(output.output, STDOUT):
        return
    output_format = output.format or infer_output_format(output.output) or "csv"
    if output_format != table.file.format:
        cause = f"-o {output.output} would overwrite the input, which is {table.file.format}, as {output_format}"
        raise UsageError(cause, "write to another file")
    if table.unread_content:
        cause = f"-o {output.output} would overwrite the input, and lose {format_list(table.unread_content)}"
        raise UsageError(cause, "write to another file")


def check_input(table: Table, params: ModelOptions, output: OutputOptions | None) -> None:
    """Reject an input that leaks the target, that -o would damage, or that exceeds the size of a worksheet."""
    if params.predictor:
        check_leakage(table, params.predictor)
    check_lossless_overwrite(table, output)
    if output is None or infer_output_format(output.output) != "xlsx" or not params.keeps_rows:
        return
    groups = (output, params, *getattr(params, "step_params", ()))
    set_options = {
        name for name in ("head", "drop", "only", "select") for group in groups if getattr(group, name, None)
    }
    row_count = 0 if set_options - {"select"} else len(table)
    check_worksheet_size(table.source, row_count, 0 if "select" in set_options else len(table.names))


@contextmanager
def open_model_transaction(model: "AnyModel | None", path: Path | None) -> Iterator[Transaction]:
    """Yield a transaction that also saves `model` to `path`, if given. All its outputs are committed atomically."""
    with lock_file(path) if path else nullcontext(), open_transaction() as outputs:
        if model and path:
            from mlkit.persistence.store import save_model

            with outputs.open(path) as file:
                save_model(model, file)
        yield outputs
