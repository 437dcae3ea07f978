"""Search plans: a filter type with its settings, the plans that are valid for a space, and filter construction."""

from typing import Literal, NamedTuple, Protocol

import numpy as np

from mlkit.core.arrays import Floats, subsample_evenly
from mlkit.core.distance.space import AngleSpace, DifferenceSpace, MetricSpace
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.search.candidates.base import BruteForce, CandidateFilter
from mlkit.core.search.candidates.category_tree import CategoryTree
from mlkit.core.search.candidates.embedding import AngleEmbedding, DifferenceEmbedding, Embedding
from mlkit.core.search.candidates.inverted_file import InvertedFileFilter, ProbeParams
from mlkit.core.search.candidates.levels import LevelFilter, find_tied_strata
from mlkit.core.search.candidates.overlap import OverlapFilter
from mlkit.core.search.candidates.prefix import PrefixFilter, find_tied_runs
from mlkit.core.search.candidates.product import MaskedAngleScan, ProductScan
from mlkit.core.search.candidates.tree import KDTree, LexicographicTree
from mlkit.core.search.candidates.vectorized_scan import MAX_RANK_SCAN_COLUMNS, RankScan, VectorizedScan

FilterType = Literal["brute force", "product", "lanes", "ranks", "tree", "overlap", "pools", "earliest", "cells"]

DISCRETE_SAMPLE_ROWS = 500
"""Sample size for testing whether every column has only two values. Set by hand."""


class SearchPlan(NamedTuple):
    filter_type: FilterType
    dtype: str
    columns: tuple[int, ...]
    masked_columns: tuple[int, ...]
    """Columns in which some of the queries have missing values."""
    k: int
    """Number of distinct rows required per query; 0 for a pure radius search."""
    coded_columns: tuple[int, ...] = ()
    """Categorical columns that a tree splits on."""
    cell_count: int = 0
    """Number of k-means cells, for --recall or for pruning a scan."""
    probe_params: ProbeParams | None = None
    oversampling: int = 1
    """The factor by which `k` exceeds the requested count, where the first pass is known to be imprecise."""


class FilterProvider(Protocol):
    space: MetricSpace
    points: Floats

    def get_filter(self, plan: SearchPlan) -> CandidateFilter: ...


def build_filter(plan: SearchPlan, space: MetricSpace, points: Floats) -> CandidateFilter:
    if plan.filter_type == "brute force":
        return BruteForce(len(points))
    if plan.filter_type in ("pools", "earliest"):
        return _build_tie_filter(plan, space, points)
    columns, masked = np.array(plan.columns, np.intp), np.array(plan.masked_columns, np.intp)
    embedding: Embedding
    if isinstance(space, AngleSpace):
        embedding = AngleEmbedding(space, points, columns)
        if plan.masked_columns:
            return MaskedAngleScan(embedding, plan.k, plan.dtype, masked)
    else:
        assert isinstance(space, DifferenceSpace)
        if plan.filter_type == "overlap":
            is_text = space.axes.set_distances[plan.columns[0]].frequencies is None
            return (OverlapFilter if is_text else PrefixFilter)(space, points, plan.columns[0])
        if plan.filter_type == "ranks":
            # A column that the scan omits may hold one of the smallest differences.
            columns = np.setdiff1d(columns[~space.is_categorical[columns]], space.axes.geo_columns).astype(np.intp)
            rank = (space.metric.rank or (space.width + 1) // 2) - (len(space.is_categorical) - len(columns))
            if rank < 1:
                return BruteForce(len(points))
            return RankScan(DifferenceEmbedding(space, points, columns, np.inf), plan.k, plan.dtype, rank)
        if plan.filter_type == "lanes" and space.metric.norm:
            embedding = DifferenceEmbedding(space, points, columns, space.metric.norm)
            return VectorizedScan(embedding, plan.k, plan.dtype, plan.cell_count)
        embedding = DifferenceEmbedding(
            space, points, columns, 2, plan.coded_columns if plan.filter_type == "tree" else None
        )
        if len(embedding.coded_columns):
            return CategoryTree(embedding, plan.k)
    if plan.filter_type == "cells":
        return InvertedFileFilter(embedding, plan.cell_count)
    if plan.filter_type != "tree":
        return ProductScan(embedding, plan.k, plan.dtype, masked, plan.cell_count)
    sample = subsample_evenly(points, DISCRETE_SAMPLE_ROWS)[:, embedding.numeric]
    is_discrete = (
        not embedding.has_geo and not ((sample > np.fmin.reduce(sample)) & (sample < np.fmax.reduce(sample))).any()
    )
    return (LexicographicTree if is_discrete else KDTree)(embedding, plan.k)


def find_tie_lists(space: MetricSpace, points: Floats) -> SparseSets | None:
    """Return lists of the distinct `points` that often tie in large numbers, or None if there are none."""
    return (find_tied_runs if _is_single_tag_column(space) else find_tied_strata)(space, points)


def _is_single_tag_column(space: MetricSpace) -> bool:
    return len(space.is_categorical) == 1 and any(
        distance.frequencies is not None for distance in space.axes.set_distances.values()
    )


def _build_tie_filter(plan: SearchPlan, space: MetricSpace, points: Floats) -> CandidateFilter:
    """Build the filter that proposes the lists of `find_tie_lists`, or the first rows of each."""
    if _is_single_tag_column(space):
        assert isinstance(space, DifferenceSpace)
        return PrefixFilter(space, points, 0, is_pooled=plan.filter_type == "pools")
    return LevelFilter(space, points, plan.k if plan.filter_type == "earliest" else None)


def list_valid_scans(space: MetricSpace, is_masked: bool) -> list[tuple[FilterType, str]]:
    """Return the filter type and dtype of each valid scan: the usual best first, then more precise ones."""
    norm = space.metric.norm
    if space.metric.is_angular:
        # The observed columns may be too small a fraction of a row's norm for float32.
        return [("product", "float64")] if is_masked else [("product", "float32"), ("product", "float64")]
    if space.metric.combine == "rank" and len(space.is_categorical) <= MAX_RANK_SCAN_COLUMNS:
        return [("ranks", "int16"), ("ranks", "float32")]
    if norm is None:
        return [("brute force", "")]
    if norm == 2 or (space.is_categorical.all() and np.isfinite(norm)):
        return [("product", "float32"), ("product", "float64")]
    if norm in (1, np.inf):
        return [("lanes", "int16"), ("lanes", "float32")]
    return [("product", "float32"), ("lanes", "float32")]
