"""Columns as integer codes of their distinct values: the evidence for the checks that compare rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.cleaning.dependency_search import GAP
from mlkit.cleaning.findings import ProblemType
from mlkit.core.arrays import Floats, Ints, drop_nan, expand_ranges, has_fractions, subsample_evenly
from mlkit.core.lazy import lazy
from mlkit.data.column import Column
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.levels import make_level_keys
from mlkit.data.text import StringArray, combine_chunks, format_by_key, to_string_array

MOST_DISTINCT_SHARE = 0.9
"""A column with more distinct values than this share of its rows has too few repeats to show anything. Set by hand."""
SAMPLED_ROWS = 5000
"""Measurements with fractions are judged so by this many rows, which saves coding a long column. Set by hand."""


def are_finely_measured(values: Floats) -> bool:
    """Return whether (rows,) numbers have fractions and hardly repeat, so that they take part in no dependency."""
    sample = drop_nan(subsample_evenly(values, SAMPLED_ROWS))
    return has_fractions(sample) and len(np.unique(sample)) > MOST_DISTINCT_SHARE * len(sample)


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """A coded column holds each row's place among the distinct values, with -1 for a gap."""

    name: str
    levels: StringArray
    codes: Ints
    is_quantity: bool
    """This is true if the values are measurements, which are near each other by size rather than by spelling."""
    keeps_na: bool

    @classmethod
    def of(cls, column: Column, is_quantity: bool) -> "CodedColumn | None":
        """Return the column's codes, or None if it is empty or nearly all its values differ."""
        is_measured = is_quantity and column.plain_numbers and are_finely_measured(column.plain_numbers[0])
        if is_measured or len(column.distinct_texts) > MOST_DISTINCT_SHARE * len(column):
            return None
        keeps_na = not is_quantity and CategoricalFeature.has_letter_codes(column)
        coded = cls(column.name, to_string_array([]), np.empty(0, np.int32), is_quantity, keeps_na).encode(column)
        return coded if len(coded.levels) else None

    def encode(self, column: Column) -> "CodedColumn":
        """Return the codes of other cells, with their unseen values appended to the levels."""
        is_known = column.is_present(self.is_quantity, self.keeps_na)
        texts = pa.concat_arrays([self.levels, column.distinct_texts.filter(is_known)])
        places = np.asarray(combine_chunks(make_level_keys(texts)).dictionary_encode().indices)
        codes = np.full(len(is_known), GAP, np.int32)
        codes[is_known] = places[len(self.levels) :]
        return replace(
            self, levels=texts.take(np.unique(places, return_index=True)[1]), codes=column.expand_to_rows(codes)
        )

    def all_gaps(self, rows: int) -> "CodedColumn":
        """Return the codes of so many rows that lack the column."""
        return replace(self, codes=np.full(rows, GAP, np.int32))

    @lazy
    def counts_with_gaps(self) -> Ints:
        """Return how many rows have a gap, and then how many have each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)

    @property
    def counts(self) -> Ints:
        """Return how many rows have each level."""
        return self.counts_with_gaps[1:]

    def counts_for(self, other: "CodedColumn") -> Ints:
        """Return this column's counts for the levels of one that it encoded."""
        return np.pad(self.counts, (0, len(other.levels) - len(self.levels)))

    def texts(self, codes: Ints) -> StringArray:
        """Return the text of each code, which is empty for a gap."""
        return pc.fill_null(self.levels.take(pa.array(codes, mask=codes == GAP)), "")


class Proposals(NamedTuple):
    """These are other values for cells of one coded column. A row may have several, or none."""

    rows: Ints
    values: Ints
    confidence: Floats
    explain: Callable[[Ints], StringArray]
    """This composes the reasons for some of the entries. Most are never needed."""

    @classmethod
    def best_of(cls, parts: "list[Proposals]") -> "Proposals":
        """Return each row's likeliest value, in row order. Its best rival takes a share of the confidence."""
        rows, values, confidence = (np.concatenate([part[at] for part in parts]) for at in range(3))
        source, place = expand_ranges(np.zeros(len(parts), np.intp), np.array([len(part.rows) for part in parts]))
        order = np.lexsort((-confidence, rows))
        is_first = np.diff(rows[order], prepend=-1) > 0
        best = order[is_first]
        owner = np.cumsum(is_first) - 1
        odds = confidence / np.maximum(1 - confidence, 1e-9)
        rival = np.zeros(len(best))
        np.maximum.at(rival, owner, np.where(values[order] != values[best][owner], odds[order], 0))

        def explain(some: Ints) -> StringArray:
            return format_by_key(source[best[some]], lambda at, chosen: parts[at].explain(place[best[some[chosen]]]))

        return cls(rows[best], values[best], odds[best] / (1 + odds[best] + rival), explain)


Coded = Mapping[str, CodedColumn]


@dataclass(frozen=True, eq=False)
class CodedEvidence:
    """Evidence is the coded columns of the training rows, and the errors that they have been cleared of."""

    columns: Coded
    target: str | None
    """This column speaks of no other, so that no label leaks into a feature."""
    changed: Mapping[tuple[str, ProblemType], int]
    """So many cells have been repaired, by column and problem."""

    @lazy
    def slips_per_column(self) -> float:
        """Return how many misspellings the average column has had."""
        return sum(count for (_, problem), count in self.changed.items() if problem == "misspelling") / len(
            self.columns
        )
