"""Chunked transformation of an input. The concatenated results equal the unchunked result, or an error is raised."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mlkit.core.sampling import sample_indices
from mlkit.data.chunks import concat_tables, enforce_decimal_mark
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import can_restore_empty_rows, encode_like, restore_empty_rows
from mlkit.data.features.date import DateFeature
from mlkit.data.provenance import check_leakage
from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.io.csv.chunks import ChunkSizing
from mlkit.io.spool import open_spool
from mlkit.log_messages import capture_logs, logger
from mlkit.modeling.base import AnyModel, StepResult
from mlkit.options.learning import ModelOptions
from mlkit.options.shared import DEFAULT_K

SAMPLE_ROWS_PER_CHUNK = 200
"""Rows sampled per chunk for the warnings about train/query mismatch. Chosen heuristically."""
SEARCH_BYTES = 150
"""Rough estimate of the search's memory per row."""
VALUE_BYTES = 24
"""Rough estimate of the additional memory per row for each class probability, column and neighbour."""
EXPLAIN_BYTES = 2000
"""Rough estimate of the additional memory per row for its explanation and reasons."""
AUTO_BYTES = 1000
"""Rough estimate of the additional memory per row with --auto."""
MAX_UNCHUNKED_RATIO = 1.2
"""Maximum ratio of input rows to training rows at which the input is read unchunked. Exceeds 1 as a margin."""


def get_chunk_sizing(params: ModelOptions, training: Dataset) -> ChunkSizing | None:
    """Return the chunk sizing for a long input, or None if a row's result depends on other rows."""
    if not params.supports_chunking:
        return None
    params = params.predictor or params
    value_count = len(training.schema.classes) + training.points.shape[1] + (getattr(params, "k", None) or DEFAULT_K)
    row_bytes = SEARCH_BYTES + VALUE_BYTES * value_count
    row_bytes += EXPLAIN_BYTES * getattr(params, "explain", False)
    row_bytes += AUTO_BYTES * getattr(params, "auto", False)
    # An input that could be the training file itself is read unchunked, so that the overlap warning is still logged.
    return ChunkSizing(row_bytes, min_rows=int(MAX_UNCHUNKED_RATIO * training.row_numbers[-1]))


class _QueryReader:
    """An encoder of chunks under the training schema, which tracks state across the chunks of one input."""

    def __init__(self, training: Dataset, with_labels: bool) -> None:
        self._reference = training
        self._with_labels = with_labels
        self._has_missing = False
        self._has_blank_lines = False
        self.unseen_dates = {feature.name for feature in training.features if isinstance(feature, DateFeature)}
        """Date columns with no value so far, whose format is therefore unknown."""

    @property
    def keeps_bare_rows(self) -> bool:
        """Whether the chunks so far imply keeping delimiter-only rows, by the rule of `encode_queries`."""
        return self._has_missing and not self._has_blank_lines

    def read(self, chunk: Table) -> Dataset:
        """Encode `chunk`. Raise `DataError` if its date format differs from that of earlier chunks."""
        queries = encode_like(chunk, self._reference, self._with_labels)
        self._has_missing |= bool(np.isnan(queries.points).any())
        self._has_blank_lines |= chunk.has_blank_lines
        features = list(self._reference.features)
        for index, (expected, actual) in enumerate(zip(features, queries.features, strict=True)):
            if (
                isinstance(expected, DateFeature)
                and isinstance(actual, DateFeature)
                and not np.isnan(queries.get_feature_values(index)).all()
            ):
                if actual.date_format != expected.date_format and actual.name not in self.unseen_dates:
                    cause = (
                        f"{chunk.format_location(0, actual.name)}: from about here on, "
                        f"dates read as {actual.date_format}"
                    )
                    raise DataError(
                        f"{cause}, and above as {expected.date_format}", "specify the format with --date-format"
                    )
                self.unseen_dates.discard(actual.name)
                features[index] = actual
        self._reference = replace(self._reference, schema=replace(self._reference.schema, features=tuple(features)))
        return queries


def _read_chunks(chunks: Iterator[Table], training: Dataset, reader: _QueryReader) -> Iterator[tuple[Table, Dataset]]:
    """Yield each chunk with its dataset. Once a chunk depends on later rows, spool it and the rest until the end."""
    with open_spool() as deferred:
        spool_offsets: list[int] = []
        for chunk in chunks:
            with capture_logs() as records:
                queries = reader.read(chunk)
            if spool_offsets or reader.unseen_dates or can_restore_empty_rows(chunk, training):
                spool_offsets.append(deferred.put(chunk))
                continue
            for record in records:
                logger.handle(record)
            yield chunk, queries
            del chunk, queries
        keeps_bare_rows = reader.keeps_bare_rows
        for chunk in map(deferred.get, spool_offsets):
            if keeps_bare_rows and can_restore_empty_rows(chunk, training):
                chunk = restore_empty_rows(chunk)
            yield chunk, reader.read(chunk)


def transform_chunks(model: AnyModel, chunks: Iterable[Table]) -> Iterator[StepResult]:
    """Yield the result of each chunk, then check a sample of all chunks against the training rows."""
    reader = _QueryReader(model.rows, model.params.requires_labels)
    row_offset = 0
    samples = []
    for table, queries in _read_chunks(enforce_decimal_mark(chunks, model.rows.schema.notation), model.rows, reader):
        if model.params.predictor:
            check_leakage(table, model.params.predictor)
        samples.append(table.take(sample_indices(len(table), SAMPLE_ROWS_PER_CHUNK, 0)))
        yield model.transform(replace(table, subset_row_numbers=np.arange(1, len(table) + 1) + row_offset), queries)
        row_offset += len(table)
        del table, queries
    with capture_logs():
        sample = reader.read(concat_tables(samples))
    model.check_queries(sample)
