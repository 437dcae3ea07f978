"""Cost model of the search, in nanoseconds. It only selects the filter, so it affects speed but never results.

Each estimate is a linear fit to timings on one core of an AMD EPYC with AVX-512. `benchmarks/fit_costs.py` compares the
estimates with timings on another machine.
"""


def estimate_product_pair(width: int, itemsize: int) -> float:
    """Return the nanoseconds to score one pair inside a matrix product."""
    return (0.08 + 0.008 * width) * itemsize / 4


def estimate_subtraction_pair(width: int, is_int16: bool, is_linear: bool) -> float:
    """Return the nanoseconds to score one pair by subtraction. Powers other than 1 and infinity are slowest."""
    if is_int16:
        return 0.09 * width
    return (0.2 if is_linear else 0.9) * width


def estimate_rescored_pair(width: int) -> float:
    """Return the nanoseconds to rescore one row of a row block. Not timed by `fit_costs.py`."""
    return 2 + 0.3 * width


def estimate_scan_cell(width: int) -> float:
    """Return the nanoseconds that each k-means cell of a scan adds to a query. Not timed by `fit_costs.py`."""
    return 100 + 3 * width


def estimate_exact_pair(width: int) -> float:
    """Return the nanoseconds to compute the float64 distance of one candidate and rank it."""
    return 40 + 2.5 * width


def estimate_tree_row(width: int) -> float:
    """Return the nanoseconds to insert one stored row into a k-d tree."""
    return 150 + 20 * width


def estimate_tree_box(width: int) -> float:
    """Return the nanoseconds to test one query against the bounding box of one node."""
    return 14 + 1.5 * width


def estimate_tree_leaf(width: int, leaf_size: int) -> float:
    """Return the nanoseconds to score one query against one leaf."""
    return 25 + 2 * width + leaf_size * (0.2 + 0.01 * width)


def estimate_cell_pair(width: int) -> float:
    """Return the nanoseconds to score and test one pair in a probed cell. Not timed by `fit_costs.py`."""
    return 0.25 + estimate_product_pair(width, 4)


def estimate_cell_build(row_count: int, cell_count: int, width: int) -> float:
    """Return the nanoseconds to fit the centroids and assign each row to a cell. Not timed by `fit_costs.py`."""
    return row_count * (1.6 * cell_count * estimate_cell_pair(width) + 10 * width)


TREE_QUERY_NS = 400.0
"""Time to embed one query and find its leaf. `fit_costs.py` times it only as part of a full search."""
TREE_HIT_NS = 20.0
"""Time to collect one pair that is within the limit in a leaf.

`fit_costs.py` times it only as part of a full search.
"""
RARE_MATCH_NS = 25.0
"""Time to score one row that shares a rare level with the query. Set by hand."""
POSTING_NS = 15.0
"""Time to count one posting of an inverted index. Set by hand."""
