"""Text explanations of predictions: the neighbours, their votes, and the features that dominate the distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, Mask, concatenate_fields, iter_row_slices
from mlkit.core.parallel import parallel_map
from mlkit.data.concatenation import concat_fields
from mlkit.data.dataset import Dataset
from mlkit.data.fields import NumberStyle, ResultField
from mlkit.data.formatting import format_compact, format_numbers
from mlkit.data.text import (
    TEXT,
    StringArray,
    combine_chunks,
    join_runs,
    join_strings,
    repeat_string,
    select_strings,
    truncate_strings,
)
from mlkit.supervised.prediction import NeighborEvidence, select_rows

MAX_PREVIEW_EXPLANATIONS = 5
"""Maximum number of rows whose neighbours are shown in a terminal. Set by hand."""
MAX_ROW_NAME_LENGTH = 200
"""Length in characters to which identifiers are truncated. Set by hand."""
MAX_AUTO_LISTED_NEIGHBORS = 3
"""Number of nearest rows listed by name under --auto. Set by hand."""
MIN_SHOWN_FRACTION = 0.005
"""Smallest fraction that is displayed; anything smaller would round to 0%."""


def format_row_names(rows: Dataset, indices: Ints) -> StringArray:
    """Return the name of the row at each of `indices`: its identifier or index label, or else its row number."""
    numbered_names = join_strings("row ", format_numbers(rows.cited_rows[indices]))
    if rows.row_names is None:
        return numbered_names
    distinct, inverse = np.unique(indices, return_inverse=True)
    names = truncate_strings(pc.utf8_trim_whitespace(rows.row_names.take(distinct)), MAX_ROW_NAME_LENGTH).take(inverse)
    return select_strings(pc.equal(names, ""), numbered_names, names)


def _format_percent(fractions: Floats) -> StringArray:
    return join_strings(format_numbers(np.rint(100 * fractions)), "%")


@dataclass(frozen=True)
class Explanations:
    """Formatter of the evidence for each prediction, with the training rows named."""

    evidence: NeighborEvidence
    training: Dataset
    was_tied: Mask | None = None
    are_predictions: bool = True
    explained_values: Floats | None = None
    """Under --auto, which summarises the neighbours: each row's predicted value, or the class to count among them."""
    predicted_field: ResultField | None = None
    column_name: str | None = None
    """Name of the result column that holds the explanations."""

    def take(self, rows: Ints) -> "Explanations":
        """Return the explanations of `rows`."""
        return replace(
            self,
            evidence=select_rows(self.evidence, rows),
            was_tied=None if self.was_tied is None else self.was_tied[rows],
            explained_values=None if self.explained_values is None else self.explained_values[rows],
            predicted_field=None if self.predicted_field is None else self.predicted_field.take(rows),
        )

    def concat(self, others: Sequence[Any]) -> "Explanations":
        """Concatenate these explanations of predictions with `others`, which belong to subsequent rows."""
        parts = [self, *others]
        arrays = concatenate_fields(vars(part.evidence).values() for part in parts)
        return replace(
            self,
            evidence=NeighborEvidence(*arrays),
            was_tied=None if self.was_tied is None else np.concatenate([part.was_tied for part in parts]),
            explained_values=None
            if self.explained_values is None
            else np.concatenate([part.explained_values for part in parts]),
            predicted_field=concat_fields([part.predicted_field for part in parts], NumberStyle()),
        )

    @property
    def is_learned(self) -> bool:
        """Whether the distance was learned by --auto."""
        return self.explained_values is not None

    def format_neighbors(self, rows: slice) -> tuple[Ints, list[StringArray]]:
        """Return the number of listed neighbours per row, and their flattened names, labels, distances and votes."""
        evidence = select_rows(self.evidence, rows)
        training = self.training
        is_listed = evidence.row_numbers > 0
        if self.is_learned:
            is_listed[:, MAX_AUTO_LISTED_NEIGHBORS:] = False
        indices = np.searchsorted(training.row_numbers, evidence.row_numbers[is_listed])
        labels = repeat_string("", len(indices))
        if training.schema.target and training.labels is not None:
            labels = training.schema.target.format_for_display(training.labels[indices, None])
        distances = format_compact(evidence.distances[is_listed], 3)
        votes = evidence.votes[is_listed]
        votes = select_strings((votes > 0) & (votes < MIN_SHOWN_FRACTION), "<1%", _format_percent(votes))
        return is_listed.sum(axis=1), [format_row_names(training, indices), labels, distances, votes]

    def _summarize_labels(self, rows: slice) -> StringArray:
        """Return a summary of the labels of each row's nearest neighbours."""
        training = self.training
        target = training.schema.target
        assert target
        assert self.explained_values is not None
        row_numbers = self.evidence.row_numbers[rows]
        labels = np.where(row_numbers > 0, training.y_true[np.searchsorted(training.row_numbers, row_numbers)], np.nan)
        similar = join_strings("the ", format_numbers((row_numbers > 0).sum(axis=1)), " most similar ")
        if training.schema.classes:
            explained_classes = self.explained_values[rows, None].astype(float)
            return join_strings(
                format_numbers((labels == explained_classes).sum(axis=1)),
                " of ",
                similar,
                "are ",
                target.format_for_display(explained_classes),
            )
        low, high = (
            target.format_for_display(extreme.reduce(labels, axis=1, keepdims=True)) for extreme in (np.fmin, np.fmax)
        )
        return join_strings(similar, "have ", low, " to ", high)

    def format_remarks(self, rows: slice) -> StringArray:
        """Return the text that accompanies the neighbour list of each of `rows`."""
        evidence = select_rows(self.evidence, rows)
        is_shown = evidence.contributions >= MIN_SHOWN_FRACTION
        names = pa.array(evidence.feature_names[is_shown], TEXT)
        columns = join_runs(
            join_strings(names, " ", _format_percent(evidence.contributions[is_shown])), is_shown.sum(axis=1), ", "
        )
        no_neighbors_text = "no neighbours, so all training rows answered" if self.are_predictions else "no neighbours"
        summary = (
            evidence.unlisted_counts > 0,
            join_strings(format_numbers(evidence.unlisted_counts), " more not listed"),
        )
        if self.is_learned:
            summary = evidence.row_numbers[:, 0] > 0, self._summarize_labels(rows)
        remarks = [
            (evidence.row_numbers[:, 0] == 0, no_neighbors_text),
            summary,
            (is_shown.any(axis=1), join_strings("distance mostly from ", columns)),
            (evidence.has_boundary_tie & (not self.is_learned), "rows tied for the last place share it"),
        ]
        if self.was_tied is not None:
            remarks.append((self.was_tied[rows], "the vote was tied, and went to the nearer or commoner class"))
        parts = [select_strings(applies, join_strings("; ", text), "") for applies, text in remarks]
        return pc.utf8_slice_codeunits(join_strings(*parts), len("; "))

    def _format_chunk(self, rows: slice) -> StringArray:
        lengths, (name, label, distance, vote) = self.format_neighbors(rows)
        remarks = self.format_remarks(rows)
        if self.is_learned:
            listing = join_runs(join_strings(name, " (", label, ")"), lengths, ", ")
            return combine_chunks(select_strings(lengths > 0, join_strings(remarks, "; nearest: ", listing), remarks))
        listing = join_runs(
            join_strings(name, " (", label, ", distance ", distance, ", vote ", vote, ")"), lengths, ", "
        )
        separator = select_strings(pc.equal(remarks, ""), "", "; ")
        return combine_chunks(
            select_strings(lengths > 0, join_strings("nearest: ", listing, separator, remarks), remarks)
        )

    def format_texts(self) -> StringArray:
        """Return the full explanation of every row: its neighbours and the remarks."""
        return pa.chunked_array(
            parallel_map(self._format_chunk, iter_row_slices(*self.evidence.row_numbers.shape)), TEXT
        )
