"""Binning of a column by level or range, for one or two samples."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, has_fractions, subsample_evenly
from mlkit.data.features.base import HISTOGRAM_BINS, Feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.vector import VectorFeature, compute_norms
from mlkit.data.formatting import round_significant
from mlkit.data.levels import argsort_for_display

QUANTILE_BINS = 5
"""Number of bins for high-cardinality numbers or dates; quintiles are few enough to read at a glance."""
MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"

MAX_HISTOGRAM_ROWS = 50_000
"""Approximate size to which a larger sample is subsampled. Heuristic, to bound the run time."""
HISTOGRAM_QUANTILES = (0.005, 0.995)
"""Quantiles spanned by the bins. Heuristic, so that an outlier does not compress the other values into one bin."""


class Bins(NamedTuple):
    """Names of the non-empty bins, and the (rows,) bin index of each row."""

    names: list[str]
    assignments: Ints
    ordered_count: int
    """Number of leading bins that are in ascending order of value; 0 for nominal features."""


def _make_unique(name: str, names: list[str]) -> str:
    """Return `name`, parenthesised as often as needed to differ from all `names`."""
    return _make_unique(f"({name})", names) if name in names else name


def _bin_levels(feature: Feature, codes: Floats, counts: Ints, max_bins: int) -> tuple[list[str], Ints]:
    """Return the bin names and the bin of each code. All but the `max_bins` most frequent codes share one bin."""
    kept = np.argsort(-counts, kind="stable")[:max_bins]
    names = [feature.categories[int(code)] for code in codes[kept]]
    order = argsort_for_display(names)
    bin_indices = np.full(len(codes), len(kept))
    bin_indices[kept[order]] = np.arange(len(kept))
    return [names[index] for index in order] + [_make_unique(OTHER_LABEL, names)] * (len(codes) > max_bins), bin_indices


def _bin_ranges(feature: Feature, distinct: Floats, counts: Ints) -> tuple[list[str], Ints]:
    """Return the names of roughly equal-frequency ranges, and the range index of each `distinct` value."""
    # Mid-ranks give a dominant value its own range, even at either end.
    quantiles = ((counts.cumsum() - counts / 2) / counts.sum() * QUANTILE_BINS).astype(np.intp)
    _, starts, bin_indices = np.unique(quantiles, return_index=True, return_inverse=True)
    bounds = distinct[np.column_stack([starts, np.append(starts[1:], len(distinct)) - 1])].reshape(-1, 1)
    texts = feature.format_for_display(bounds).to_pylist()
    if len(set(texts)) < len(np.unique(bounds)):
        texts = feature.format_cells(bounds).to_pylist()
    return [" to ".join(dict.fromkeys(pair)) for pair in zip(texts[::2], texts[1::2], strict=True)], bin_indices


def bin_values(feature: Feature, values: Floats, max_bins: int) -> Bins:
    """Bin (rows,) `values` by distinct value, or by range above `max_bins`. Missing values get the last bin."""
    is_present = ~np.isnan(values)
    distinct, inverse, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    if feature.is_nominal:
        names, bin_indices = _bin_levels(feature, distinct, counts, max_bins)
    elif len(distinct) > max_bins:
        names, bin_indices = _bin_ranges(feature, distinct, counts)
    else:
        names = feature.format_cells(distinct[:, None]).to_pylist()
        bin_indices = np.arange(len(distinct))
    # Values with the same formatted name share a bin.
    merged = {name: index for index, name in enumerate(dict.fromkeys(names))}
    bin_indices = np.array([merged[name] for name in names], np.intp)[bin_indices]
    assignments = np.full(len(values), len(merged))
    assignments[is_present] = bin_indices[inverse]
    missing_names = [] if is_present.all() else [_make_unique(MISSING_LABEL, names)]
    return Bins([*merged, *missing_names], assignments, 0 if feature.is_nominal else len(merged))


def compute_paired_histograms(
    feature: Feature, first: Floats, second: Floats
) -> tuple[list[str], list[int], list[int]]:
    """Return the bin names and the counts of two (rows, width) samples. Large samples are subsampled."""
    samples = [
        values[~np.isnan(values[:, 0])]
        for values in (subsample_evenly(first, MAX_HISTOGRAM_ROWS), subsample_evenly(second, MAX_HISTOGRAM_ROWS))
    ]
    if not any(map(len, samples)):
        return [], [], []
    if isinstance(feature, VectorFeature):
        return compute_paired_histograms(
            NumericFeature(feature.name), *(compute_norms(values)[:, None] for values in samples)
        )
    if feature.is_quantity:
        low, high = np.quantile(
            np.concatenate([np.quantile(sample, HISTOGRAM_QUANTILES) for sample in samples if len(sample)]), [0, 1]
        )
        is_integer = not any(map(has_fractions, samples))
        bin_count = min(HISTOGRAM_BINS, round(high - low) + 1) if is_integer or low == high else HISTOGRAM_BINS
        starts = np.linspace(low, high, bin_count + 1)[:-1]
        counts: list[Ints] = [
            np.bincount(np.searchsorted(starts[1:], sample[:, 0], "right"), minlength=bin_count) for sample in samples
        ]
        label_values = (
            np.ceil(starts)
            if is_integer
            else round_significant(starts, 3)
            if isinstance(feature, NumericFeature)
            else starts
        )
        return feature.format_for_display(label_values[:, None]).to_pylist(), counts[0].tolist(), counts[1].tolist()
    names = feature.count_categories(samples[0])[0]
    counts = [feature.count_categories(sample)[1] for sample in samples]
    fractions = sum(histogram / max(histogram.sum(), 1) for histogram in counts)
    order = np.argsort(-np.asarray(fractions), kind="stable")[:HISTOGRAM_BINS]
    order = order if feature.is_nominal else np.sort(order)
    return [str(names[index]) for index in order], counts[0][order].tolist(), counts[1][order].tolist()
