"""Time the steps of the search on this machine, and compare with the estimates in mlkit/core/search/costs.py.

python benchmarks/fit_costs.py
"""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from mlkit.core.distance.metrics import METRICS
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.search import costs
from mlkit.core.search.neighbors import NeighborPairs
from mlkit.core.search.plans import SearchPlan, build_filter

ROW_COUNT, QUERY_COUNT, NEIGHBOR_COUNT = 50_000, 256, 6
WIDTHS = np.array([2, 4, 8, 16, 32, 64])


def measure_nanoseconds(function):
    def time_call():
        start = time.perf_counter_ns()
        function()
        return time.perf_counter_ns() - start

    return min(time_call() for _ in range(5))


def measure_steps(width):
    """Return the (measured, estimated) cost of each step in nanoseconds, for `width` features."""
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(ROW_COUNT, width)), rng.normal(size=(QUERY_COUNT, width))

    def make_filter(metric, filter_type, dtype):
        space = make_space(points, Axes.from_width(width), METRICS[metric])
        return build_filter(SearchPlan(filter_type, dtype, tuple(range(width)), (), NEIGHBOR_COUNT), space, points)

    def measure_pair_cost(scan):
        return measure_nanoseconds(lambda: scan.start_search(queries)) / (
            ROW_COUNT * QUERY_COUNT
        ), scan.pair_nanoseconds

    def rank_pairs():
        distances = space.compute_distances(queries, query_indices, points, row_indices)
        return NeighborPairs.from_unsorted(
            QUERY_COUNT, query_indices, row_indices, distances, np.ones_like(row_indices)
        )

    def search_tree():
        search = tree.start_search(queries[:16])
        search.find_nearest(NEIGHBOR_COUNT)
        return search.nanoseconds

    space, tree = (
        make_space(points, Axes.from_width(width), METRICS["euclidean"]),
        make_filter("euclidean", "tree", "float32"),
    )
    query_indices, row_indices = rng.integers(QUERY_COUNT, size=ROW_COUNT), rng.integers(ROW_COUNT, size=ROW_COUNT)
    return {
        "product_pair": measure_pair_cost(make_filter("euclidean", "product", "float32")),
        "subtraction_pair, int16": measure_pair_cost(make_filter("manhattan", "lanes", "int16")),
        "subtraction_pair, float32": measure_pair_cost(make_filter("manhattan", "lanes", "float32")),
        "exact_pair": (measure_nanoseconds(rank_pairs) / ROW_COUNT, costs.estimate_exact_pair(width)),
        "tree_row": (
            measure_nanoseconds(lambda: make_filter("euclidean", "tree", "float32")) / ROW_COUNT,
            costs.estimate_tree_row(width),
        ),
        "a query's boxes and leaves": (measure_nanoseconds(search_tree) / 16, search_tree() / 16),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        timings = [measure_steps(width) for width in WIDTHS]
    for step in timings[0]:
        slopes, intercepts = np.polyfit(WIDTHS, [timing[step] for timing in timings], 1)
        measured, estimated = (
            f"{intercept:.3g} + {slope:.3g} x width" for intercept, slope in zip(intercepts, slopes, strict=True)
        )
        print(f"{step}: measured {measured}; estimated {estimated}")
