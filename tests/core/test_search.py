"""Every candidate filter, under every metric, returns the oracle's neighbours."""

from dataclasses import replace

import numpy as np
import oracle
import pytest

from mlkit.core.distance.metrics import METRICS, get_metric
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.search import index as index_module
from mlkit.core.search.groups import group_rows
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood
from mlkit.core.search.planner import choose_plans
from mlkit.core.search.plans import SearchPlan, build_filter, list_valid_scans

CASES = [(metric_name, {}) for metric_name in METRICS if metric_name != "minkowski"]
CASES += [("minkowski", {"p": p}) for p in (0.5, 1.5, 3)] + [("kmedian", {"rank": 1})]
SHAPES = ["plain", "grid", "offset", "huge value", "tiny", "far clusters", "mixed", "missing", "categories", "wide"]


def make_points(shape, rng, row_count, is_binary):
    column_count = 20 if shape == "wide" else 4
    points, is_categorical = rng.normal(size=(row_count, column_count)), np.zeros(column_count, bool)
    if is_binary:
        points = (points > 0.4) * 1.0
    elif shape == "grid":
        points = np.round(points) / 10
    elif shape == "offset":
        points = np.round(points * 5) + 1.7e9
    elif shape == "huge value":
        points[3, 1], points[-2, 2] = 1e30, -1e12
    elif shape == "tiny":
        points *= 1e-24
    elif shape == "far clusters":
        points += 1e7 * rng.integers(0, 3, (row_count, 1))
    elif shape in ("mixed", "missing", "categories"):
        is_categorical[0 if shape == "categories" else 1 :] = True
        points[:, 1:] = np.column_stack(
            [rng.integers(0, 2, row_count), rng.zipf(1.6, row_count) % 40, rng.integers(0, 150, row_count)]
        )
        points[:, 0] = rng.integers(0, 3, row_count) if shape == "categories" else points[:, 0]
    if shape in ("missing", "categories", "wide", "offset"):
        points[rng.random(points.shape) < 0.15] = np.nan
    points[10:18] = points[9]
    return points, is_categorical


def search_weights_and_distances(index, queries, neighborhood):
    query_count = len(index.points if queries is None else queries)
    weights, distances = np.zeros((2, query_count, len(index.points)))

    def collect_batch(batch):
        neighbors = batch.list_neighbors()
        weights[neighbors.row, neighbors.neighbor] += batch.pairs.tie_weight[neighbors.pair]
        distances[neighbors.row, neighbors.neighbor] = batch.pairs.distance[neighbors.pair]

    index.search(None if queries is None else index.space.prepare_queries(queries), neighborhood, collect_batch)
    return weights, distances


def make_fixed_planner(filter_type, dtype, splits_categories=True, cell_count=0):
    """Return a replacement for `choose_plans` that uses `filter_type` regardless of cost."""

    def choose_fixed_plans(searcher, queries, selected, k, radius):
        is_missing = np.isnan(queries[selected])
        if filter_type != "tree":
            masked_columns = tuple(np.flatnonzero(is_missing.any(axis=0)))
            all_columns = tuple(range(queries.shape[1]))
            yield SearchPlan(filter_type, dtype, all_columns, masked_columns, k, cell_count=cell_count), selected
            return
        patterns, pattern_ids = np.unique(is_missing, axis=0, return_inverse=True)
        common_patterns = np.argsort(-np.bincount(pattern_ids))[:4]
        for pattern_id in common_patterns:
            columns = np.flatnonzero(~patterns[pattern_id])
            is_coded = (
                searcher.space.is_categorical[columns]
                & splits_categories
                & (not searcher.space.is_categorical[columns].all())
            )
            yield (
                SearchPlan(filter_type, dtype, tuple(columns), (), k, tuple(columns[is_coded])),
                selected[pattern_ids == pattern_id],
            )
        if len(patterns) > len(common_patterns):
            yield SearchPlan("brute force", "", (), (), k), selected[~np.isin(pattern_ids, common_patterns)]

    return choose_fixed_plans


def compute_expected_weights(distances, neighborhood, excluded_row=None):
    if distances is None:
        return np.zeros(320)
    return oracle.compute_neighbor_weights(
        distances, neighborhood.k, neighborhood.radius, neighborhood.breaks_ties_by_order, excluded_row
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("metric_name", "options"), CASES, ids=str)
def test_every_filter_matches_oracle(monkeypatch, metric_name, options, shape):
    rng = np.random.default_rng([len(metric_name), SHAPES.index(shape)])
    points, is_categorical = make_points(shape, rng, 330, metric_name == "jaccard")
    stored, queries = points[:320], points[[*range(320, 330), 3, 9]]
    column_count = points.shape[1]
    if len(metric_name) % 2:  # for half of the metrics: hashed rare levels, categorical splits and integer overflow
        monkeypatch.setattr("mlkit.core.search.candidates.embedding.MAX_RARE_MATCHES", 0)
        monkeypatch.setattr("mlkit.core.search.candidates.vectorized_scan.NO_OVERFLOW_QUANTILE", 0.3)
    factors = rng.choice([0.5, 1, 3], column_count)
    metric = get_metric(metric_name, options.get("p"), options.get("rank"))
    space = make_space(
        stored, Axes(is_categorical, factors, np.zeros(column_count), np.ones(column_count, int)), metric
    )
    oracle_distances = [
        oracle.compute_distances(metric_name, query, stored, is_categorical, factors, **options) for query in queries
    ]
    radius = float(np.sort(next(distances for distances in oracle_distances if distances is not None))[6])
    filter_specs = list_valid_scans(space, np.isnan(points).any())
    filter_specs += [("tree", "float32", len(metric_name) % 2 == 1)] * (metric.is_angular or metric.norm is not None)
    if filter_specs[0][0] in ("product", "lanes") and not (metric.is_angular and np.isnan(points).any()):
        filter_specs.append((*filter_specs[0], False, 5))
    for filter_spec in filter_specs:
        monkeypatch.setattr(index_module, "choose_plans", make_fixed_planner(*filter_spec))
        for neighborhood in (
            Neighborhood(1),
            Neighborhood(7),
            Neighborhood(4, breaks_ties_by_order=True),
            Neighborhood(radius=radius),
        ):
            weights, distances = search_weights_and_distances(NeighborIndex(space), queries, neighborhood)
            for query_index, expected_distances in enumerate(oracle_distances):
                expected = compute_expected_weights(expected_distances, neighborhood)
                assert np.allclose(weights[query_index], expected, 1e-6, 1e-12), (
                    filter_spec,
                    neighborhood,
                    query_index,
                )
                if expected_distances is not None:
                    assert distances[query_index][expected > 0] == pytest.approx(
                        expected_distances[expected > 0], rel=1e-9, abs=1e-14
                    )
        for neighborhood in (Neighborhood(3), Neighborhood(3, breaks_ties_by_order=True)):
            weights, _ = search_weights_and_distances(NeighborIndex(space), None, neighborhood)
            for row, expected_distances in (
                (3, oracle_distances[-2]),
                (9, oracle_distances[-1]),
                (16, oracle_distances[-1]),
            ):
                expected = compute_expected_weights(expected_distances, neighborhood, row)
                assert np.allclose(weights[row], expected, 1e-6, 1e-12), (filter_spec, neighborhood, row)


def compute_kth_distances(index, queries, k):
    distances = np.zeros(len(index.points if queries is None else queries))

    def collect_batch(batch):
        distances[batch.rows] = batch.pairs.compute_kth_distance(k)[batch.query]

    index.search(queries, Neighborhood(k), collect_batch)
    return distances


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [1, 2, 5, 24])
@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "chebyshev"])
def test_chosen_plans_match_scipy_on_heavy_tails(metric_name, column_count):
    from scipy.spatial import KDTree

    rng = np.random.default_rng(column_count)
    points = rng.standard_t(2, (12_000, column_count)) + 50 * rng.integers(0, 3, (12_000, 1))
    index = NeighborIndex(make_space(points, Axes.from_width(column_count), get_metric(metric_name)))
    expected = KDTree(points).query(points[:300], 6, p=get_metric(metric_name).norm)[0][:, -1]
    assert compute_kth_distances(index, None, 5)[:300] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("column_count", "filter_type"), [(2, "tree"), (4, "tree"), (30, "product")])
def test_planner_chooses_tree_for_few_columns(column_count, filter_type):
    points = np.random.default_rng(0).normal(size=(60_000, column_count))
    searcher = index_module.BlockSearcher(
        make_space(points, Axes.from_width(column_count), METRICS["euclidean"]), points, np.ones(60_000, int)
    )
    assert [plan.filter_type for plan, _ in choose_plans(searcher, points, np.arange(60_000), 6, None)] == [filter_type]


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric_name", ["euclidean", "gower", "chebyshev", "kmedian", "cosine", "hamming"])
def test_chosen_plans_and_deep_trees_match_brute_force(monkeypatch, metric_name, shape):
    monkeypatch.setattr("mlkit.core.search.planner.MIN_QUERIES_PER_PATTERN", 200)
    points, is_categorical = make_points(shape, np.random.default_rng(1), 2100 if shape == "wide" else 4000, False)
    axes = replace(Axes.from_width(points.shape[1]), is_categorical=is_categorical)
    index, checked_rows = NeighborIndex(make_space(points, axes, METRICS[metric_name])), np.arange(0, len(points), 60)
    actual = compute_kth_distances(index, None, 4)[checked_rows]
    queries = points[checked_rows]
    monkeypatch.setattr(index_module, "choose_plans", make_fixed_planner("brute force", ""))
    assert actual == pytest.approx(
        compute_kth_distances(index, index.space.prepare_queries(queries), 5), rel=1e-9, abs=0
    )


def make_clustered_points(row_count, seed):
    rng = np.random.default_rng(seed)
    centres = 3 * np.random.default_rng(0).normal(size=(12, 18))
    points = centres[rng.integers(12, size=row_count)] + rng.standard_t(5, (row_count, 18))
    points[:, ::3] = np.exp(points[:, ::3] / 10)
    return points


@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "chebyshev"])
def test_scan_prunes_distant_clusters_exactly(metric_name):
    from scipy.spatial.distance import cdist

    points, queries = make_clustered_points(20_000, 1), make_clustered_points(200, 2)
    space = make_space(points, Axes.from_width(18), METRICS[metric_name])
    plan = SearchPlan(*list_valid_scans(space, False)[0], tuple(range(18)), (), 5)
    full_scan, pruned_scan = (
        build_filter(plan._replace(cell_count=cell_count), space, points).start_search(queries)
        for cell_count in (0, 16)
    )
    radii = np.sort(cdist(queries, points, metric_name.replace("manhattan", "cityblock")))[:, 4]
    candidates = [
        set(zip(*scan.find_within(scan.compute_limits(radii)), strict=True)) for scan in (full_scan, pruned_scan)
    ]
    expected_pairs = np.nonzero(cdist(queries, points, metric_name.replace("manhattan", "cityblock")) <= radii[:, None])
    assert set(zip(*expected_pairs, strict=True)) <= candidates[0] & candidates[1]
    assert pruned_scan.nanoseconds < 0.9 * full_scan.nanoseconds


def test_integer_scan_stays_selective_with_outliers(measured_pair_counts):
    points = make_clustered_points(30_000, 1)
    points[:, ::3] **= 5
    points /= points.std(axis=0)
    compute_kth_distances(
        NeighborIndex(make_space(points[100:], Axes.from_width(18), METRICS["manhattan"])), points[:100], 5
    )
    assert sum(measured_pair_counts) < 100 * 50


def test_blocks_with_too_many_ties_are_split():
    points = np.column_stack([np.zeros(3000), np.arange(3000.0), np.arange(3000.0)])
    queries = np.column_stack([np.arange(1.0, 600), np.full((599, 2), np.nan)])
    batch_sizes = []
    index = NeighborIndex(make_space(points, Axes.from_width(3), METRICS["euclidean"]))
    index.search(
        queries,
        Neighborhood(2),
        lambda batch: batch_sizes.append((len(batch.pairs.query), batch.count_neighbors().sum())),
    )
    assert max(pair_count for pair_count, _ in batch_sizes) <= index_module.PAIR_BUDGET
    assert sum(neighbor_count for _, neighbor_count in batch_sizes) == pytest.approx(2 * 599)


def test_rows_group_by_value():
    groups = group_rows(np.array([[0.0, np.nan], [1, 2], [-0.0, np.nan], [2, 1], [1, 2]]))
    assert (groups.group_ids.tolist(), groups.counts.tolist()) == ([0, 1, 0, 2, 1], [2, 2, 1])


def test_leave_one_out_sum_avoids_cancellation():
    groups = group_rows(np.zeros((3, 1)))
    assert groups.sum_leave_one_out(np.array([1e20, 0.25, 0.5])).tolist() == [0.75, 1e20, 1e20]


@pytest.mark.slow
@pytest.mark.parametrize("max_rare_matches", [0, 10_000])
@pytest.mark.parametrize("spread", [0, 0.1, 3])
def test_rare_categories_with_numeric_feature(monkeypatch, spread, max_rare_matches):
    monkeypatch.setattr("mlkit.core.search.candidates.embedding.MAX_RARE_MATCHES", max_rare_matches)
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.integers([150, 300, 900], size=(2000, 3)), spread * rng.random(2000)])
    axes = Axes(np.arange(4) < 3, np.ones(4), np.zeros(4), np.ones(4, int))
    squared_distances = (points[:, None, :3] != points[:, :3]).sum(axis=2) + (points[:, None, 3] - points[:, 3]) ** 2
    actual = compute_kth_distances(NeighborIndex(make_space(points, axes, get_metric("euclidean"))), None, 5)
    assert actual == pytest.approx(np.sqrt(np.sort(squared_distances)[:, 5]))


@pytest.mark.slow
@pytest.mark.parametrize("missing_rate", [0, 0.05])
@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("splits_categories", [False, True])
def test_deep_categorical_tree_matches_brute_force(monkeypatch, metric_name, missing_rate, splits_categories):
    rng = np.random.default_rng(0)
    codes = np.column_stack([rng.integers([30, 900], size=(6000, 2)), rng.zipf(1.5, 6000) % 12])
    points = np.column_stack([codes, rng.standard_t(3, (6000, 2))])
    points[100:][rng.random((5900, 5)) < missing_rate] = np.nan
    axes = Axes(np.arange(5) < 3, np.array([1, 0.7, 2, 1, 1]), np.zeros(5), np.ones(5, int))
    distances_by_filter = {}
    for filter_spec in (("tree", "float32", splits_categories), ("brute force", "")):
        monkeypatch.setattr(index_module, "choose_plans", make_fixed_planner(*filter_spec))
        distances_by_filter[filter_spec] = compute_kth_distances(
            NeighborIndex(make_space(points, axes, get_metric(metric_name))), points[:100] + np.eye(5)[3] / 10, 6
        )
    assert np.array_equal(*distances_by_filter.values())
