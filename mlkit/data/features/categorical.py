"""Nominal and ordinal features. A value is an index into the levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mlkit.core.arrays import Floats, Ints, count_codes, drop_nan, map_codes
from mlkit.core.statistics import compute_total_variation, count_levels
from mlkit.core.votes import compute_tie_break_ranks
from mlkit.data.column import Column
from mlkit.data.features.base import HISTOGRAM_BINS, EncodedColumn, Feature
from mlkit.data.features.drift import (
    MIN_DOMINANT_FREQUENCY,
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    SampleCounts,
    detect_frequency_changes,
    detect_missing_changes,
    detect_unseen_changes,
    make_level_formatter,
    make_overall_change,
)
from mlkit.data.levels import decode_levels, extend_levels, find_levels, parse_boolean, rank_levels
from mlkit.data.text import StringArray, match_regex, to_string_array
from mlkit.errors import Advice
from mlkit.log_messages import format_list

MAX_RARE_FREQUENCY = 0.01
"""A rare category has one row, or at most this fraction of the rows. Set by hand."""
MIN_MODE_TO_RARE_RATIO = 10
"""Minimum ratio of the mode's count to a rare category's count. Set by hand, so that not all categories are rare."""


@dataclass(frozen=True)
class DiscreteFeature(Feature):
    """A feature whose values are indices into `levels`, like the codes of a pandas categorical."""

    levels: tuple[str, ...] = ()

    @property
    def categories(self) -> tuple[str, ...]:
        return self.levels

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        return decode_levels(np.floor(values[:, 0] + 0.5), self.levels)

    def to_indicators(self, values: Floats) -> Floats:
        indicators = [2 if boolean is None else boolean for boolean in map(parse_boolean, self.levels)]
        return map_codes(values, np.array(indicators, float))


@dataclass(frozen=True)
class CategoricalFeature(DiscreteFeature):
    """A feature of unordered categories."""

    keeps_na: bool = False
    """Whether NA is a level rather than a missing value, as for Namibia among ZA and EU."""

    type_name = "categorical"
    is_nominal = True

    def fit(self, column: Column) -> EncodedColumn:
        return replace(self, keeps_na=self.has_letter_codes(column)).encode(column)

    @staticmethod
    def has_letter_codes(column: Column) -> bool:
        """Return whether the cells are short uppercase codes. NO may be Norway, but alone or with YES it is boolean."""
        texts = column.distinct_texts.filter(column.is_present())
        is_boolean = match_regex(texts, "^(TRUE|FALSE|YES)$")
        return bool(
            match_regex(texts, "^[A-Z]{2,5}$").all() and not is_boolean.any() and not match_regex(texts, "^NO$").all()
        )

    def encode(self, column: Column) -> EncodedColumn:
        is_present = column.mask_and_record_missing(keep_na=self.keeps_na)
        codes = np.full(len(is_present), np.nan)
        codes[is_present], levels = extend_levels(
            column.distinct_texts.filter(is_present), self.levels, column.notation.keep_case, column.counts[is_present]
        )
        return EncodedColumn(replace(self, levels=levels), column.expand_to_rows(codes))

    def merge_categories(self, later: Self) -> Self:
        return replace(self, levels=extend_levels(to_string_array(later.levels), ())[1])

    def recode_values(self, values: Floats, target: Self) -> Floats:
        if self.levels == target.levels[: len(self.levels)]:
            return values
        if target.levels == self.levels[: len(target.levels)]:
            return np.where(values < len(target.levels), values, np.nan)
        return map_codes(values, find_levels(to_string_array(self.levels), target.levels))

    def compute_tie_ranks(self, column: Floats) -> Ints:
        """Return each level's tie-breaking rank, given the training codes in `column`. The higher rank wins a vote."""
        counts = count_codes(column, len(self.levels))
        return compute_tie_break_ranks(counts, rank_levels(self.levels))

    def compute_center(self, column: Floats, statistic: str = "mean") -> float:
        return np.nan if np.isnan(column).all() else float(self.compute_tie_ranks(column).argmax())

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        old, new = (count_levels(values[:, 0], len(self.levels)) for values in (reference, current))
        get_name = make_level_formatter(self.levels)
        counts = SampleCounts(old[:-1], len(reference), new[:-1], len(current))
        most_changed = next(counts.find_largest_change(counts.increases != 0, get_name), None)
        yield make_overall_change(
            compute_total_variation(old, new, alpha),
            most_changed.description if most_changed else "",
            reference,
            current,
        )
        alpha *= PARTIAL_ALPHA_FRACTION
        yield from detect_missing_changes(reference, current, alpha)
        old, new = old[:-1], new[:-1]
        if not old.any() or not new.any():
            return
        old_codes, new_codes = (drop_nan(values[:, 0]).astype(np.intp) for values in (reference, current))
        yield from detect_unseen_changes((old == 1)[old_codes], (old == 0)[new_codes], "new values", alpha)
        yield from detect_frequency_changes(SampleCounts(old, old.sum(), new, new.sum()), get_name, alpha)
        is_other = np.arange(len(old)) != old.argmax()
        if old.max() >= MIN_DOMINANT_FREQUENCY * old.sum() and old[is_other].any() and new[is_other].any():
            other_counts = SampleCounts(old * is_other, old[is_other].sum(), new * is_other, new[is_other].sum())
            shift = compute_total_variation(other_counts.reference, other_counts.current, alpha)
            for change in other_counts.find_largest_change(other_counts.increases != 0, get_name):
                description = f"where other than {get_name(int(old.argmax()))}: {change.description}"
                yield DistributionChange.from_shift(shift, description)._replace(
                    size=shift.size * other_counts.current_total / new.sum()
                )

    def summarize(self, values: Floats) -> dict[str, Any]:
        counts = np.bincount(values[:, 0].astype(np.intp))
        order = np.argsort(-counts, kind="stable")[:HISTOGRAM_BINS]
        most_frequent = [self.levels[code] for code in order]
        is_rare = (
            (counts > 0)
            & (counts <= max(1, MAX_RARE_FREQUENCY * len(values)))
            & (MIN_MODE_TO_RARE_RATIO * counts <= counts.max())
        )
        rarest = np.flatnonzero(is_rare)[np.argsort(counts[is_rare], kind="stable")[:HISTOGRAM_BINS]]
        return {
            "kind": "nominal",
            "distinct": len(counts),
            "commonest": most_frequent,
            "rare": {self.levels[code]: int(counts[code]) for code in rarest},
            "rare_count": int(is_rare.sum()),
            "histogram": counts[order].tolist(),
        }


@dataclass(frozen=True)
class OrdinalFeature(DiscreteFeature):
    """A feature of categories in the order given by --ordinal. Other values are rejected."""

    type_name = "ordinal"

    def encode(self, column: Column) -> EncodedColumn:
        is_present = column.mask_and_record_missing()
        codes = find_levels(column.distinct_texts, self.levels, column.notation.keep_case)
        if (is_unlisted := is_present & np.isnan(codes)).any():
            problem = f"is not among the levels {format_list(self.levels)}"
            raise column.make_error(
                column.find_first_row(is_unlisted),
                problem,
                Advice("add it to --ordinal", requires="--ordinal"),
                "read it as missing with --na",
            )
        return EncodedColumn(self, column.expand_to_rows(codes))
