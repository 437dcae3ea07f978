"""Per-column distance weights, learned so that the neighbours of a row share its class.

The method is neighbourhood components analysis (Goldberger et al., 2004) with a diagonal metric and a heavy-tailed
kernel. Missing values are treated as in a search: skipped in a query, and given the mean squared difference in a
neighbour.
"""

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, divide, dot_rows
from mlkit.core.learn.network import Adam
from mlkit.core.learn.one_hot import MAX_LEVELS, fill_with_mean

# Tuned on the error rate for masked cells in 19 public datasets.
KERNEL_EXPONENT = 4
"""Selected from 2, 4 and 8."""
STEPS = 40
BATCH_SIZE = 64
LEARNING_RATE = 0.8
"""High because a weight may have to grow a thousandfold, as for latitude and longitude."""
LOG_LOSS_FLOOR = 0.05
"""Added to the probability of the true class, so that a row with probability near 0 does not dominate a step."""

MAX_WEIGHT = 1e5
"""Above this weight, float32 rounding error would exceed the distances between nearby rows. Set by hand."""


def compute_kernel_weights(squared_distances: Floats) -> Floats:
    """Return the kernel weight of a neighbour at each of `squared_distances`."""
    return np.asarray((1 + squared_distances) ** -KERNEL_EXPONENT)


def _encode_column(column: Floats, is_nominal: bool) -> Floats:
    """Encode `column` with shape (rows, coordinates) and NaN for missing values. Distinct levels are at distance 1.

    Beyond `MAX_LEVELS` levels, codes wrap around, so a few pairs of levels collide.
    """
    if not is_nominal:
        return column[:, None]
    is_missing = np.isnan(column)
    codes = column % MAX_LEVELS
    levels = np.unique(codes[~is_missing])
    indicators = codes[:, None] == levels
    return np.where(is_missing[:, None], np.nan, indicators[:, :1] if len(levels) == 2 else indicators * 0.5**0.5)


def fit_column_weights(points: Floats, is_nominal: Mask, classes: Ints, initial: Floats) -> Floats:
    """Return the weights of the squared differences, of shape (columns,), that minimise leave-one-out log loss.

    `points` has shape (rows, columns) and holds category codes, numeric values of about unit variance, and NaN. The
    rows must be in random order.
    """
    if len(points) < 2:
        return initial
    classes = classes.astype(np.int32)
    parts = [_encode_column(column, nominal) for column, nominal in zip(points.T, is_nominal, strict=True)]
    coordinate_columns = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    coordinates = np.hstack(parts)
    is_observed = ~np.isnan(coordinates)
    counts = is_observed.sum(axis=0)
    centred = fill_with_mean(coordinates - divide(np.nansum(coordinates, axis=0), counts, 0))
    squares = np.where(is_observed, centred**2, divide((centred**2).sum(axis=0), counts, 0))

    # (q - x)² = q² - 2 q x + x², so all distances are one matrix product of query terms and neighbour terms.
    by_column = np.eye(len(parts))[coordinate_columns]
    query_terms = np.hstack([~np.isnan(points), -2 * centred], dtype=np.float32)
    query_squares = (centred**2 @ by_column).astype(np.float32)
    neighbor_terms = np.hstack([squares @ by_column, centred], dtype=np.float32)
    term_columns = np.append(np.arange(len(parts)), coordinate_columns)

    log_weights = Adam(np.log(initial).astype(np.float32))
    batches = np.resize(np.arange(len(points)), (STEPS, min(BATCH_SIZE, len(points))))
    for step, batch in enumerate(batches):
        weights = np.exp(log_weights.parameters)
        squared_distances = (query_terms[batch] * weights[term_columns]) @ neighbor_terms.T
        squared_distances += (query_squares[batch] @ weights)[:, None]
        distance_gradient = _compute_loss_gradient(squared_distances, batch, classes)
        by_term = np.einsum("ij,ij->j", distance_gradient @ neighbor_terms, query_terms[batch])
        gradient = np.bincount(term_columns, by_term) + distance_gradient.sum(axis=1) @ query_squares[batch]
        log_weights.step((gradient * weights).astype(np.float32), LEARNING_RATE * (1 - step / STEPS))
        np.minimum(log_weights.parameters, np.log(MAX_WEIGHT), out=log_weights.parameters)
    return np.asarray(np.exp(log_weights.parameters.astype(float)))


def _compute_loss_gradient(squared_distances: Floats, batch: Ints, classes: Ints) -> Floats:
    """Return the gradient of the mean log loss with respect to `squared_distances` (batch, rows), overwriting them."""
    squared_distances += 1
    squared_distances[np.arange(len(batch)), batch] = np.inf
    inverse = np.reciprocal(np.maximum(squared_distances, 1, out=squared_distances), out=squared_distances)
    # `compute_kernel_weights` by repeated multiplication, which is several times faster than a power.
    votes = inverse.copy()
    for _ in range(KERNEL_EXPONENT - 1):
        votes *= inverse
    totals = np.einsum("ij->i", votes)
    gradient: Floats = (classes[batch, None] == classes).astype(np.float32)
    true_probabilities = dot_rows(votes, gradient) / totals
    gradient -= true_probabilities[:, None]
    gradient *= votes
    gradient *= inverse
    gradient *= (KERNEL_EXPONENT / len(batch) / totals / (true_probabilities + LOG_LOSS_FLOOR))[:, None]
    return gradient
