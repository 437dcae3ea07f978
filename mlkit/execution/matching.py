"""Execution of `match`, which fits on both its input and the other table."""

from dataclasses import replace

from mlkit.execution.files import check_files, check_input
from mlkit.execution.result_writer import ResultWriter
from mlkit.execution.selection import check_selected_names
from mlkit.execution.sinks import Sink
from mlkit.io.inputs import InputReader, InputSource
from mlkit.linkage.model import (
    Matcher,
    deduplicate_table,
    list_duplicate_columns,
    list_joined_columns,
    select_shown_columns,
)
from mlkit.linkage.options import JoinOptions, Match


def run_match(data: InputSource, params: Match, join_options: JoinOptions, inputs: InputReader, sink: Sink) -> None:
    """Link the input rows to those of --with or, without it, find duplicates within the input."""
    writer = ResultWriter(sink, params, params.log, join_options.save)
    output_files = {"--save": writer.model_path, "--log": writer.log_path}
    may_overwrite = params.preserves_input and sink.selection.keeps_all
    check_files(data, sink.output, output_files, {"the other table": join_options.with_}, may_overwrite)
    if join_options.with_ is None:
        table = inputs.read(data)
        check_selected_names(sink.selection, table, list_duplicate_columns(params), params.prefix)
        check_input(table, params, sink.output)
        writer.write_result(deduplicate_table(table, inputs.drop_absent_target(table, params)))
        return
    params.reject_options("drop only", "with --with")
    read_options = replace(inputs.read_options, sheet=join_options.with_sheet or inputs.read_options.sheet)
    other_table = replace(inputs, read_options=read_options).read(join_options.with_, "the other table")
    table = inputs.read(data)
    check_selected_names(
        sink.selection, table, list_joined_columns(select_shown_columns(other_table, params), params), params.prefix
    )
    check_input(table, params, sink.output)
    model, result = Matcher.fit_tables(table, other_table, inputs.drop_absent_target(table, params))
    writer.write_result(result, model)
