"""CLI sinks for rows. A terminal gets a table unless a format is specified."""

import sys
from collections.abc import Iterator, Sequence

from mlkit.execution.sinks import FileSink
from mlkit.io.destination import ByteChunks, is_terminal
from mlkit.io.formats import infer_output_format
from mlkit.modeling.base import ReviewLog, StepResult
from mlkit.options.shared import RowOutputOptions


class ConsoleSink(FileSink):
    """A sink that writes the rows and, if stderr is a terminal, a summary of the changes."""

    @property
    def is_interactive(self) -> bool:
        return sys.stderr.isatty() and not self.output.quiet

    def show_summary(self, reviews: Sequence[ReviewLog]) -> None:
        from mlkit.cli.render.rich_output import STDERR
        from mlkit.cli.render.terminal import render_blocks
        from mlkit.execution.result_writer import build_log_report

        if blocks := build_log_report(reviews).build_blocks():
            print(b"".join(render_blocks(blocks, STDERR)).decode(), end="", file=sys.stderr)


class TableSink(ConsoleSink):
    """A sink that renders the first rows as a table, or all rows with --format table."""

    @property
    def supports_chunks(self) -> bool:
        return self.output.format != "table"

    def _serialize(self, result: StepResult, total_rows: int = 0) -> ByteChunks:
        from mlkit.cli.render.preview import render_preview

        if result.review and result.review.command == "match" and self.output.format != "table":
            from mlkit.cli.render.terminal import render_blocks
            from mlkit.linkage.report import MatchReport

            review = result.review
            if self.selection.sort or self.selection.head:  # show selected rows even if they have no duplicate
                review = review._replace(statistics=review.statistics | {"within_one_table": False})
            if len(result.table) and (report := MatchReport([review])).data["pairs"]:
                return [*render_blocks(report.build_pair_blocks(), self.output.output), b"\n"]
        return render_preview(
            result, self.output.output, self.output.format == "table", total_rows, self.selection.head
        )

    def _serialize_chunks(self, results: Iterator[StepResult]) -> ByteChunks:
        first_result = next(results)
        row_count = len(first_result.table)
        for result in results:
            first_result = first_result if row_count else result
            row_count += len(result.table)
        return self._serialize(first_result, row_count)


def create_cli_sink(output: RowOutputOptions) -> FileSink:
    """Return the sink for the requested format, or for the default format of the destination."""
    output_format = (
        output.format or infer_output_format(output.output) or ("table" if is_terminal(output.output) else "csv")
    )
    return TableSink(output) if output_format == "table" else ConsoleSink(output)
