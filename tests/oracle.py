"""Reference implementations of the manual's definitions, unoptimised and computed pair by pair."""

import math
import re
from collections import Counter

import numpy as np

MINKOWSKI_EXPONENTS = {"euclidean": 2, "sqeuclidean": 2}


def compute_angular_distance(metric, query, row, columns, categorical, factors):
    dot_product = query_squared_norm = row_squared_norm = 0.0
    for index, value in enumerate(query):
        if math.isnan(value) or not len(columns[index]):
            continue
        stored_values = columns[index] if math.isnan(row[index]) else np.array([row[index]])
        weight = factors[index] if metric == "jaccard" else factors[index] ** 2
        dot_product += weight * np.mean(stored_values == value if categorical[index] else stored_values * value)
        query_squared_norm += weight * (1 if categorical[index] else value**2)
        row_squared_norm += weight * (1 if categorical[index] else np.mean(stored_values**2))
    if query_squared_norm == 0 or row_squared_norm == 0:
        return float(query_squared_norm != row_squared_norm)
    distance = 1 - dot_product / (
        query_squared_norm + row_squared_norm - dot_product
        if metric == "jaccard"
        else math.sqrt(query_squared_norm) * math.sqrt(row_squared_norm)
    )
    return 0.0 if distance < 1e-12 else distance


def compute_distance(metric, query, row, columns, categorical, factors, p=None, rank=None):
    if metric in ("cosine", "jaccard"):
        return compute_angular_distance(metric, query, row, columns, categorical, factors)
    exponent = p if metric == "minkowski" else MINKOWSKI_EXPONENTS.get(metric, 1)
    terms = []
    for index, value in enumerate(query):
        if math.isnan(value) or not len(columns[index]):
            continue
        stored_values = columns[index] if math.isnan(row[index]) else row[index]
        differences = (
            (stored_values != value) * 1.0
            if categorical[index] or metric in ("hamming", "smc")
            else abs(stored_values - value)
        )
        term = (differences * factors[index]) ** exponent
        terms.append(term.mean() if math.isnan(row[index]) else term)
    if metric == "chebyshev":
        return max(terms)
    if metric == "kmedian":
        return sorted(terms)[min(rank or (len(terms) + 1) // 2, len(terms)) - 1]
    if metric in ("gower", "smc"):
        return sum(terms) / len(terms)
    total = sum(terms) * len(query) / len(terms)
    return total if metric == "sqeuclidean" else total ** (1 / exponent)


def compute_distances(metric, query, stored, categorical, factors, **options):
    """Return the distance from `query` to each row of `stored`, or None if no column has a value in both."""
    columns = [column[~np.isnan(column)] for column in stored.T]
    if not any(len(column) and not math.isnan(value) for value, column in zip(query, columns, strict=True)):
        return None
    query = query.tolist()
    return np.array(
        [compute_distance(metric, query, row, columns, categorical, factors, **options) for row in stored.tolist()]
    )


def extract_terms(text):
    """Return the trigrams of each word and of its letter and digit runs, and each number. `text` is lower case."""
    parts = text.split() + re.findall(r"[a-z]+|\d+", text)
    trigrams = {f" {part} "[start : start + 3] for part in parts for start in range(len(part))}
    return trigrams | {("number", part) for part in parts if part.isdigit()}


def compute_text_distances(query_texts, stored):
    """Return the (queries, stored) distance matrix. An empty stored text is a missing value."""
    stored = [extract_terms(text) for text in stored]
    document_count = sum(map(bool, stored))
    document_frequencies = Counter(term for terms in stored for term in terms)

    def sum_weights(terms):
        return math.fsum((1 + math.log((1 + document_count) / (1 + document_frequencies[term]))) ** 2 for term in terms)

    stored_weights = [sum_weights(terms) or 1 for terms in stored]
    shared_weights = [
        [sum_weights(terms & stored_terms) for stored_terms in stored] for terms in map(extract_terms, query_texts)
    ]
    return 1 - np.array(shared_weights) / np.sqrt(
        np.outer([sum_weights(extract_terms(text)) for text in query_texts], stored_weights)
    )


def compute_neighbor_weights(distances, k=0, radius=None, first=False, excluded_index=None):
    """Return the weight of each stored row, given its distance.

    `first` breaks ties at the k-th distance by row order. `excluded_index` is the index of a row to exclude.
    """
    weights, distances = np.zeros(len(distances)), np.asarray(distances).tolist()
    rows = [row for row in range(len(distances)) if row != excluded_index]
    if radius is not None:
        rows = [row for row in rows if distances[row] <= radius * (1 + 1e-9)]
    if not k or len(rows) < k:
        weights[rows] = 1
        return weights
    kth_distance = sorted(distances[row] for row in rows)[k - 1]
    tied_rows = [row for row in rows if abs(distances[row] - kth_distance) <= 1e-9 * kth_distance]
    nearer_rows = [row for row in rows if distances[row] < kth_distance and row not in tied_rows]
    weights[nearer_rows] = 1
    if first:
        weights[tied_rows[: k - len(nearer_rows)]] = 1
    else:
        weights[tied_rows] = (k - len(nearer_rows)) / len(tied_rows)
    return weights


def compute_weighted_median(values, weights):
    order = np.argsort(values[weights > 0])
    values, cumulative_weights = values[weights > 0][order], np.cumsum(weights[weights > 0][order]) / weights.sum()
    return (values[cumulative_weights >= 0.5 - 1e-9][0] + values[cumulative_weights > 0.5 + 1e-9][0]) / 2


def compute_numeric_gradient(loss, values, step=1e-6):
    """Return the gradient by central differences. `loss()` must read `values`, which are perturbed in place."""
    gradient = np.empty(values.shape)
    for index in np.ndindex(values.shape):
        original_value, losses = values[index], []
        for values[index] in (original_value + step, original_value - step):
            losses.append(loss())
        values[index], gradient[index] = original_value, (losses[0] - losses[1]) / (2 * step)
    return gradient
