"""Destinations for a command's rows: a file, a stream or a DataFrame."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

from mlkit.data.lazy_pandas import pd
from mlkit.execution.files import check_lossless_overwrite
from mlkit.execution.selection import apply_selection, select_head_of_chunks
from mlkit.io.destination import ByteChunks, Transaction
from mlkit.io.formats import FileFormat, infer_output_format, serialize_results
from mlkit.io.frames import to_data_frame
from mlkit.io.provenance import record_provenance
from mlkit.modeling.base import ReviewLog, StepResult
from mlkit.options.shared import OutputOptions, RowOutputOptions, SelectionOptions


class Sink(ABC):
    """A destination for the rows that a command produces."""

    output: OutputOptions | None = None
    """The output options, if the rows are written to a file or stream."""
    frame: "pd.DataFrame | None" = None
    """The rows after `write`, if they are returned as a DataFrame."""

    def __init__(self, selection: SelectionOptions) -> None:
        self.selection = selection

    @abstractmethod
    def write(self, outputs: Transaction, result: StepResult) -> None:
        """Write the result of an unchunked input."""

    @property
    def is_interactive(self) -> bool:
        """Whether a summary should be shown at a terminal."""
        return False

    def show_summary(self, reviews: Sequence[ReviewLog]) -> None:
        """Show a summary of `clean` or `match`, given the review of each chunk."""
        return


class FrameSink(Sink):
    """A sink that stores the rows as a DataFrame."""

    def write(self, outputs: Transaction, result: StepResult) -> None:
        self.frame = to_data_frame(apply_selection(result, self.selection).table)


class FileSink(Sink):
    """A sink that writes the rows to a file or stdout."""

    output: OutputOptions

    def __init__(self, output: RowOutputOptions) -> None:
        super().__init__(output)
        self.output = output

    @property
    def _format(self) -> FileFormat | None:
        return infer_output_format(self.output.output) if self.output.format in (None, "table") else self.output.format

    @property
    def can_stream(self) -> bool:
        """Whether the input can be processed in chunks. --sort needs all rows, unless --head is set."""
        return bool(self.selection.head) or (self.supports_chunks and not self.selection.sort)

    @property
    def supports_chunks(self) -> bool:
        """Whether the format can be written incrementally. Parquet and workbooks need all rows at once."""
        return self._format not in ("parquet", "xlsx")

    def _serialize(self, result: StepResult) -> ByteChunks:
        return serialize_results(result.table, self._format)

    def _serialize_chunks(self, results: Iterator[StepResult]) -> ByteChunks:
        return serialize_results((result.table for result in results), self._format)

    def serialize_result(self, result: StepResult) -> ByteChunks:
        """Serialise the result of an unchunked input."""
        check_lossless_overwrite(result.table.source_table, self.output)
        parts = self._serialize(apply_selection(result, self.selection, is_for_file=True))
        return record_provenance(parts, result.table.provenance)

    def serialize_chunks(self, results: Iterator[StepResult]) -> ByteChunks:
        """Serialise chunked `results`. Each chunk is computed lazily, when its bytes are consumed."""
        provenance: set[str] = set()

        def check_chunk(result: StepResult) -> StepResult:
            check_lossless_overwrite(result.table.source_table, self.output)  # a footer appears only in the last chunk
            provenance.update(result.table.provenance)
            return result

        results = map(check_chunk, results)
        if self.selection.head:
            parts = self._serialize(select_head_of_chunks(results, self.selection))
        else:
            parts = self._serialize_chunks(map(partial(apply_selection, selection=self.selection), results))
        return record_provenance(parts, provenance)

    def write(self, outputs: Transaction, result: StepResult) -> None:
        outputs.write(self.output.output, self.serialize_result(result))
