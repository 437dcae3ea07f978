"""Output of a run's rows, log and model in one transaction, followed by evaluation of its gates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import pyarrow.compute as pc

from mlkit.data.fields import CategoryField, PassthroughField, ResultField
from mlkit.data.result_table import ResultTable
from mlkit.data.roles import find_declared_types
from mlkit.data.select import NameResolver
from mlkit.errors import GateError
from mlkit.execution.files import open_model_transaction
from mlkit.execution.sinks import FileSink, Sink
from mlkit.io.destination import ByteChunks, is_regular_destination
from mlkit.io.formats import infer_output_format, serialize_results
from mlkit.io.spool import open_spool
from mlkit.log_messages import aggregate_row_messages, format_count
from mlkit.modeling.base import AnyModel, ReviewLog, StepResult, ViolationCount
from mlkit.options.base import Params
from mlkit.options.learning import ModelOptions, get_options_class
from mlkit.reporting.base import PAGE_FORMATS, BaseReport, Page
from mlkit.reporting.command_line import get_current_command
from mlkit.reporting.logs import build_log_preview, concat_logs


def build_log_report(reviews: Sequence[ReviewLog]) -> BaseReport:
    """Build the report of a run from the review of each chunk."""
    report: BaseReport = resolve_name(get_options_class(reviews[0].command).log_report)(reviews)
    return report


def build_log_page(logs: Iterable[ResultTable], reviews: Sequence[ReviewLog]) -> Page:
    """Build the page of `clean` or `match` with the log entries of other steps, or else a plain table of `logs`."""
    if not reviews:
        entries = concat_logs(logs)
        summary = f"This run changed or flagged {format_count(len(entries), 'cell')}."
        return Page("Log of cells", [summary], [], [build_log_preview(entries)], get_current_command())
    page = Page.from_report(build_log_report(reviews), get_current_command())
    if step_logs := [log for log in logs if "step" in log.header]:
        other_entries = concat_logs(step_logs).filter(pc.field("step") != reviews[0].command)
        if len(other_entries):
            return page._replace(
                blocks=[*page.blocks, build_log_preview(other_entries, "what the other steps changed or flagged")]
            )
    return page


def attach_declared_types(result: StepResult, params: Params) -> StepResult:
    """Return the result with the declared feature type on each field that copies an input column."""
    fields = result.table.fields
    names = dict.fromkeys(field.name for field in fields if isinstance(field, PassthroughField | CategoryField))
    if not (declared := find_declared_types(NameResolver(names, "the result"), params)):
        return result

    def attach_type(field: ResultField) -> ResultField:
        return (
            replace(field, declared=declared.get(field.name))
            if isinstance(field, PassthroughField | CategoryField)
            else field
        )

    return replace(result, table=replace(result.table, fields=list(map(attach_type, fields))))


@dataclass(frozen=True)
class ResultWriter:
    """The writer of a run's rows, log and model to their destinations."""

    sink: Sink
    params: ModelOptions
    log_path: Path | None = None
    model_path: Path | None = None

    def _check_gates(self, chunk_counts: Iterable[tuple[ViolationCount, ...]]) -> None:
        """Raise `GateError` if a step exceeds --max. `chunk_counts` has one count per step for each chunk."""
        for counts in zip(*chunk_counts, strict=True):
            params = counts[0].params
            fault_count = sum(count.violations for count in counts)
            max_count = params.get_max_count(sum(count.total for count in counts))
            if fault_count > max_count:
                error = GateError(
                    f"{format_count(fault_count, params.gate_metric.removesuffix('s'))}, and --max allows {max_count:g}"
                )
                error.result = self.sink.frame
                raise error

    @property
    def _is_log_page(self) -> bool:
        return infer_output_format(self.log_path) in PAGE_FORMATS

    def _serialize_log_page(self, logs: Iterable[ResultTable], reviews: Sequence[ReviewLog]) -> ByteChunks:
        return [build_log_page(logs, reviews).to_bytes(infer_output_format(self.log_path))]

    def write_result(self, result: StepResult, model: AnyModel | None = None) -> None:
        """Write the result of an unchunked input."""
        with open_model_transaction(model, self.model_path) as outputs:
            if self._is_log_page and result.log is not None:
                outputs.write(
                    self.log_path, self._serialize_log_page([result.log], [result.review] if result.review else [])
                )
            elif self.log_path and result.log is not None:
                outputs.write(self.log_path, serialize_results(result.log, infer_output_format(self.log_path)))
            self.sink.write(outputs, attach_declared_types(result, self.params))
            if result.review and self.sink.is_interactive:
                self.sink.show_summary([result.review])
            self._check_gates([result.violation_counts])

    def write_chunks(self, results: Iterator[StepResult], model: AnyModel | None = None, can_fail: bool = True) -> None:
        """Write chunked `results`. If `can_fail`, output to a stream is buffered until the last chunk succeeds."""
        assert isinstance(self.sink, FileSink)
        path = self.sink.output.output
        is_buffered = can_fail and not is_regular_destination(path)
        counts: list[tuple[ViolationCount, ...]] = []
        log_offsets: list[int] = []
        review_offsets: list[int] = []
        with (
            open_model_transaction(model, self.model_path) as outputs,
            open_spool() as log_spool,
            open_spool() as output_spool,
        ):

            def record_result(result: StepResult) -> StepResult:
                counts.append(result.violation_counts)
                if result.log is not None:
                    log_offsets.append(log_spool.put(result.log))
                if result.review and (self.sink.is_interactive or self._is_log_page):
                    review_offsets.append(log_spool.put(result.review))
                return attach_declared_types(result, self.params)

            with aggregate_row_messages():
                parts = self.sink.serialize_chunks(map(record_result, results))
                if is_buffered:
                    output_spool.write(parts)
                else:
                    outputs.write(path, parts)
            if self._is_log_page:
                outputs.write(
                    self.log_path,
                    self._serialize_log_page(map(log_spool.get, log_offsets), list(map(log_spool.get, review_offsets))),
                )
            elif self.log_path:
                outputs.write(
                    self.log_path,
                    serialize_results(map(log_spool.get, log_offsets), infer_output_format(self.log_path)),
                )
            if is_buffered:
                outputs.write(path, output_spool.iter_chunks())
            if review_offsets and self.sink.is_interactive:
                self.sink.show_summary([log_spool.get(offset) for offset in review_offsets])
            self._check_gates(counts)
