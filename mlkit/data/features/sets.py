"""Set features: multi-hot encoded or, for many rare tags, encoded as one code per distinct set."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit import limits
from mlkit.core.arrays import Floats, Ints, Mask, Numbers, count_codes, drop_nan
from mlkit.core.distance.metrics import Metric
from mlkit.core.distance.sparse_sets import SetDistance, SparseSets
from mlkit.core.lazy import lazy
from mlkit.core.learn.scaling import compute_indicator_spreads
from mlkit.core.statistics import compute_total_variation
from mlkit.data.arrow_types import Array
from mlkit.data.column import Column
from mlkit.data.features.base import HISTOGRAM_BINS, EncodedColumn, Feature
from mlkit.data.features.drift import (
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    SampleCounts,
    detect_frequency_changes,
    detect_missing_changes,
    detect_unseen_changes,
    make_level_formatter,
    make_overall_change,
)
from mlkit.data.features.text import TextFeature
from mlkit.data.formatting import escape_formulas
from mlkit.data.levels import extend_levels, find_levels, rank_levels
from mlkit.data.numbers import MIN_PARSED_FRACTION
from mlkit.data.text import TEXT, StringArray, combine_chunks, join_runs, match_regex, replace_strings, to_string_array
from mlkit.data.to_text import format_array
from mlkit.errors import Advice, DataError

MIN_SPARSE_MEMBERS = 64
"""With fewer distinct tags, multi-hot encoding is cheap. Set by hand."""
MAX_SPARSE_DENSITY = 0.03
"""Sets are sparse if their mean size is below this fraction of the tags. Set by hand: denser ones suit BLAS."""

_STRING = r"""("([^"\\]|\\.)*"|'([^'\\]|\\.)*'|null|None)"""
_JSON_LIST = rf"^\[\s*({_STRING}[,\s]*)*\]$"
"""Pattern of a list of strings, in JSON or as Python and numpy print it."""
_BAR_IN_TAG = "\N{BROKEN BAR}"
"""Replacement for | inside a tag, since | separates the tags of a level."""


def _summarize_sets(distinct_count: int, member_counts: Floats) -> dict[str, Any]:
    return {"distinct": distinct_count, "histogram": np.sort(member_counts)[::-1][:HISTOGRAM_BINS].astype(int).tolist()}


def _check_size(name: str, member_count: int) -> None:
    if member_count > limits.MAX_SET_MEMBERS:
        raise DataError(f"column {name} has {member_count:,} bits or tags; the limit is {limits.MAX_SET_MEMBERS:,}")


def _build_count_table(member_counts: Numbers, non_missing_count: int, row_count: int) -> Numbers:
    """Return (members, 3) counts of the rows in which each member is absent, present and missing."""
    return np.column_stack(
        [non_missing_count - member_counts, member_counts, np.full(len(member_counts), row_count - non_missing_count)]
    )


def _detect_set_drift(
    feature: "MultiHotFeature | SparseTagsFeature", reference: Floats, current: Floats, alpha: float
) -> Iterator[DistributionChange]:
    """Yield the changes in a set column. Its overall shift is that of the most shifted member."""
    old, new = (values[~np.isnan(values[:, 0])] for values in (reference, current))
    counts = SampleCounts(feature.count_categories(old)[1], len(old), feature.count_categories(new)[1], len(new))
    get_name = make_level_formatter(feature.members) if feature.categories else lambda index: f"bit {index + 1}"
    tables = (
        _build_count_table(counts.reference, len(old), len(reference)),
        _build_count_table(counts.current, len(new), len(current)),
    )
    shifts = [
        compute_total_variation(old_table, new_table, alpha / len(feature.members))
        for old_table, new_table in zip(*tables, strict=True)
    ]
    index = shifts.index(max(shifts))
    description = (
        counts._replace(reference_total=len(reference), current_total=len(current))
        .get_change(index, get_name(index))
        .description
    )
    yield make_overall_change(shifts[index], description, reference, current)
    alpha *= PARTIAL_ALPHA_FRACTION
    yield from detect_missing_changes(reference, current, alpha)
    if len(old) and len(new):
        yield from detect_frequency_changes(counts, get_name, alpha)
        is_singleton, is_unseen = (
            feature.has_any_member(old, counts.reference == 1),
            feature.has_any_member(new, counts.reference == 0),
        )
        yield from detect_unseen_changes(is_singleton, is_unseen, f"new {feature.type_name}", alpha)


@dataclass(frozen=True)
class MultiHotFeature(Feature):
    """A feature of sets, with one 0/1 matrix column per possible member."""

    members: tuple[str, ...] = ()

    is_multi_column = True

    @property
    def width(self) -> int:
        return len(self.members)

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        return _detect_set_drift(self, reference, current, alpha)

    def has_any_member(self, values: Floats, mask: Mask) -> Mask:
        """Return which of the non-missing (rows, width) `values` contain any member in `mask`."""
        return np.asarray(values[:, mask].any(axis=1))

    def count_categories(self, values: Floats) -> tuple[tuple[str, ...], Ints]:
        return self.members, values.sum(axis=0).astype(np.intp)

    def summarize(self, values: Floats) -> dict[str, Any]:
        return _summarize_sets(len(np.unique(values, axis=0)), values.sum(axis=0))


@dataclass(frozen=True)
class BitsFeature(MultiHotFeature):
    """A feature of bit strings, such as 10010."""

    type_name = "bits"

    def encode(self, column: Column) -> EncodedColumn:
        is_present = column.mask_and_record_missing()
        lengths = np.asarray(pc.binary_length(column.distinct_texts))
        width = self.width or int(np.bincount(lengths[is_present], column.counts[is_present], 1).argmax())
        _check_size(self.name, width)
        if (is_invalid := is_present & ((lengths != width) | ~match_regex(column.distinct_texts, "^[01]+$"))).any():
            remedy = "strings must have equal length, and a spreadsheet may have dropped leading zeros"
            raise column.make_error(column.find_first_row(is_invalid), f"is not a string of {width} bits", remedy)
        bits = np.full((len(lengths), width), np.nan)
        digits = "".join(column.distinct_texts.filter(is_present).to_pylist()).encode()
        bits[is_present] = np.frombuffer(digits, np.uint8).reshape(is_present.sum(), width) - ord("0")
        return EncodedColumn(replace(self, members=tuple(map(str, range(1, width + 1)))), column.expand_to_rows(bits))

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        digits = to_string_array("01").take((values > 0.5).ravel().astype(np.intp))
        return join_runs(digits, np.full(len(values), self.width), "")


@dataclass(frozen=True)
class DenseTagsFeature(MultiHotFeature):
    """A feature of tag lists, such as jazz|rock, with one matrix column per tag."""

    is_json: bool = False
    """Whether cells are formatted like ["jazz", "rock"]."""

    type_name = "tags"

    @property
    def categories(self) -> tuple[str, ...]:
        return self.members

    def encode(self, column: Column) -> EncodedColumn:
        return to_dense_tags(SparseTagsFeature(self.name, members=self.members, is_json=self.is_json).encode(column))

    def merge_categories(self, later: Self) -> Self:
        return replace(self, members=tuple(sorted(later.members)))

    def get_column_weights(self, values: Floats) -> Ints:
        """Return weight 0 for tags in no training row, so that the tags of other queries change no distance."""
        return np.asarray((values == 1).any(axis=0), np.intp)

    def recode_values(self, values: Floats, target: Self) -> Floats:
        if self.members == target.members:
            return values
        absent = values[:, :1] * 0  # NaN stays NaN
        indices = find_levels(to_string_array(target.members), self.members)
        return np.hstack([values, absent])[:, np.nan_to_num(indices, nan=self.width).astype(np.intp)]

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        lists = self.to_arrow(values)
        return format_array(lists) if self.is_json else escape_formulas(pc.binary_join(lists, pa.scalar("|", TEXT)))

    def to_arrow(self, values: Floats) -> Array:
        indicators = values > 0.5
        if not self.is_json:  # an empty set would be read as a missing value
            indicators[np.arange(len(indicators)), np.nan_to_num(values).argmax(axis=1)] = True
        tags = pc.replace_substring(to_string_array(self.members), _BAR_IN_TAG, "|").take(np.nonzero(indicators)[1])
        return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(indicators.sum(axis=1))), tags)


def _normalize_separators(texts: StringArray) -> StringArray:
    """Rewrite each tag list in `texts` in the form jazz|rock."""
    is_json = match_regex(texts, _JSON_LIST)
    separated = pc.replace_substring(pc.replace_substring(texts, ";", "|"), ",", "|")
    if not is_json.any():
        return separated
    lists = pc.replace_substring(pc.utf8_slice_codeunits(texts.filter(is_json), 1, -1), "|", _BAR_IN_TAG)
    item_pattern = r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|null|None)[,\s]*"""
    lists = combine_chunks(pc.replace_substring_regex(lists, item_pattern, r"\1\2|"))
    if len(escaped := np.flatnonzero(match_regex(lists, r"\\"))):
        lists = replace_strings(lists, escaped, to_string_array(map(_unescape_json, lists.take(escaped).to_pylist())))
    return replace_strings(separated, np.flatnonzero(is_json), lists)


def _unescape_json(text: str) -> str:
    """Resolve the JSON escapes in `text`. Return it unchanged if it has any other escape."""
    with suppress(ValueError):
        return str(json.loads(f'"{text}"'))
    return text


def is_tag_list_column(column: Column) -> bool:
    """Return whether `column` contains lists of strings, typed or JSON, with at most `limits.MAX_SET_MEMBERS` tags."""
    texts = column.distinct_texts.filter(column.is_present())
    if not pc.all(pc.starts_with(texts, "[")).as_py() or not match_regex(texts, _JSON_LIST).all():
        return False
    return 0 < len(_split_tags(_normalize_separators(texts))[1].unique()) <= limits.MAX_SET_MEMBERS


def _split_tags(texts: StringArray) -> tuple[Ints, StringArray]:
    """Split `texts` at |, and return the index of each non-empty tag's text, and the tags."""
    lists = pc.split_pattern(texts, "|")
    tags = pc.utf8_trim_whitespace(lists.flatten())
    is_nonempty = np.asarray(pc.not_equal(tags, ""))
    return np.asarray(pc.list_parent_indices(lists))[is_nonempty], tags.filter(is_nonempty)


@dataclass(frozen=True)
class SparseTagsFeature(TextFeature):
    """A feature of tag lists in one column of codes. Each level is a whole set, with its tags sorted as text."""

    members: tuple[str, ...] = ()
    is_json: bool = False

    type_name = "tags"

    def fit(self, column: Column) -> EncodedColumn:
        is_json = column.compute_fraction(match_regex(column.distinct_texts, _JSON_LIST)) >= MIN_PARSED_FRACTION
        return replace(self, keeps_na=self.has_letter_codes(column), is_json=is_json).encode(column)

    def encode(self, column: Column) -> EncodedColumn:
        is_present = column.mask_and_record_missing()
        set_indices, tags = _split_tags(_normalize_separators(column.distinct_texts.filter(is_present)))
        tags = combine_chunks(tags).dictionary_encode()
        counts = np.bincount(tags.indices, column.counts[is_present][set_indices])
        member_codes, members = extend_levels(tags.dictionary, self.members, column.notation.keep_case, counts)
        _check_size(self.name, len(members))
        ranks = rank_levels(members)
        sets = SparseSets.from_pairs(set_indices, ranks[member_codes.astype(np.intp)][tags.indices], is_present.sum())
        texts = join_runs(to_string_array(members).take(np.argsort(ranks)[sets.members]), sets.sizes, "|")
        codes = np.full(len(is_present), np.nan)
        codes[is_present], levels = extend_levels(texts, self.levels)
        return EncodedColumn(replace(self, levels=levels, members=members), column.expand_to_rows(codes))

    def merge_categories(self, later: Self) -> Self:
        return replace(super().merge_categories(later), members=tuple(sorted(later.members)))

    def get_unseen_categories(self, earlier: Self) -> tuple[str, ...]:
        return self.members[len(earlier.members) :]

    @lazy
    def terms(self) -> tuple[Ints, StringArray]:
        """The level code and the text of every tag in every level."""
        return _split_tags(to_string_array(self.levels))

    @lazy
    def sets(self) -> SparseSets:
        """Each level as a set of indices into `members`."""
        level_codes, tags = self.terms
        return SparseSets.from_pairs(
            level_codes, np.asarray(pc.index_in(tags, to_string_array(self.members))), len(self.levels)
        )

    def count_members(self, codes: Floats) -> Floats:
        """Return the number of rows that contain each tag, given the rows' `codes`."""
        return self.sets.count_members(count_codes(codes, len(self.levels)), len(self.members))

    def build_set_distance(self, values: Floats, metric: Metric, scale: str) -> tuple[SetDistance, int]:
        """Return the set distance that equals the distance between the multi-hot encodings."""
        counts = self.count_members(values[:, 0])
        row_count = len(drop_nan(values[:, 0]))
        # Numbered from the training rows only, so that sums do not depend on how the queries are batched.
        sets = self.sets.renumber_members(counts)
        counts = np.sort(counts)
        weights = compute_indicator_spreads(counts, row_count, scale) ** -metric.power
        combine = metric.combine if metric.combine in ("jaccard", "cosine") else "sum"
        return SetDistance(sets, combine, weights, counts / max(row_count, 1), metric.power), int(
            np.count_nonzero(counts)
        )

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        return _detect_set_drift(self, reference, current, alpha)

    def has_any_member(self, values: Floats, mask: Mask) -> Mask:
        """Return which of the non-missing (rows, 1) codes in `values` denote a set with any member in `mask`."""
        return np.asarray(self.sets.sum_weights(mask)[values[:, 0].astype(np.intp)] > 0)

    def count_categories(self, values: Floats) -> tuple[tuple[str, ...], Ints]:
        return self.members, self.count_members(values[:, 0]).astype(np.intp)

    def is_sparse(self, row_count: int) -> bool:
        """Return whether the tags are too rare or too many for multi-hot encoding of `row_count` rows."""
        member_count = len(self.members)
        is_rare = member_count >= MIN_SPARSE_MEMBERS and self.sets.sizes.mean() < MAX_SPARSE_DENSITY * member_count
        return bool(is_rare or row_count * member_count > limits.MAX_DENSE_SET_CELLS)

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        return escape_formulas(super().format_cells(values))

    def summarize(self, values: Floats) -> dict[str, Any]:
        return _summarize_sets(len(np.unique(values)), self.count_members(values[:, 0]))


def to_dense_tags(encoded: EncodedColumn) -> EncodedColumn:
    """Convert an encoded `SparseTagsFeature` to a `DenseTagsFeature` with values of shape (rows, tags)."""
    feature = encoded.feature
    codes = encoded.values.ravel()
    assert isinstance(feature, SparseTagsFeature)
    if len(codes) * len(feature.members) > limits.MAX_DENSE_SET_CELLS:
        cause = f"{feature.name} has {len(feature.members):,} tags in {len(codes):,} rows"
        limit = f"this method needs a cell per row and tag, and the limit is {limits.MAX_DENSE_SET_CELLS:,} cells"
        raise DataError(f"{cause}; {limit}", Advice("leave the column out with -C", requires="-C"), "give fewer rows")
    present_rows = np.flatnonzero(~np.isnan(codes))
    indicators = np.zeros((len(codes), len(feature.members)))
    set_indices, members = feature.sets.gather_members(codes[present_rows].astype(np.intp))
    indicators[present_rows[set_indices], members] = 1
    indicators[np.isnan(codes)] = np.nan
    return EncodedColumn(DenseTagsFeature(feature.name, feature.members, feature.is_json), indicators)
