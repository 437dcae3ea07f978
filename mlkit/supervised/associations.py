"""Univariate association between each column and the label."""

import numpy as np

from mlkit.core.arrays import Floats, Mask, drop_nan, subsample_evenly
from mlkit.core.learn.scaling import compute_mean_and_std
from mlkit.core.learn.target_encoding import compute_association, encode_label_vectors
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset

ASSOCIATION_BINS = 6
"""Number of quantile bins into which a numeric column is discretised. Set by hand."""
QUANTILE_SAMPLE_ROWS = 500
"""Approximate number of values from which the bin edges are estimated. Set by hand."""
RELEVANCE_SAMPLE_ROWS = 5000
"""Number of rows sampled to measure the associations. Set by hand to bound the run time."""


def encode_training_labels(rows: Dataset) -> Floats:
    """Return class codes of shape (rows,), or the standardised value and rank of each label, of shape (rows, 2).

    The rank is a second regression target, so that a heavy tail does not dominate the loss.
    """
    labels = rows.y_true
    if rows.schema.classes:
        return labels.astype(np.intp)
    mean, deviation = compute_mean_and_std(labels)
    sorted_labels = np.sort(labels)
    ranks = (sorted_labels.searchsorted(labels) + sorted_labels.searchsorted(labels, "right")) / (2 * len(labels))
    # Ranks are uniform on [0, 1], so their variance is 1 / 12.
    return np.column_stack([(labels - mean) / (deviation or 1), (ranks - 0.5) * 12**0.5])


def score_column_associations(points: Floats, is_nominal: Mask, targets: Floats) -> Floats:
    """Return z-scores of shape (columns,) for the dependence of the centred `targets` on each level or quantile bin."""
    quantiles = np.arange(1, ASSOCIATION_BINS) / ASSOCIATION_BINS

    def score_column(index: int) -> float:
        column = points[:, index]
        if not is_nominal[index]:
            values = subsample_evenly(drop_nan(column), QUANTILE_SAMPLE_ROWS)
            if len(values):
                edges = np.unique(np.quantile(values, quantiles))
                column = np.where(np.isnan(column), np.nan, np.searchsorted(edges, column))
        codes = np.nan_to_num(column + 1).astype(np.intp)  # missing values get code 0
        return compute_association(codes, targets)

    return np.array([score_column(index) for index in range(points.shape[1])])


def score_feature_associations(rows: Dataset) -> Floats:
    """Return a rough score of each feature's association with the label, of shape (features,)."""
    rows = rows.take(sample_indices(len(rows), RELEVANCE_SAMPLE_ROWS, 0))
    is_nominal = rows.schema.map_to_columns(lambda feature: feature.is_nominal)
    associations = score_column_associations(
        rows.points, is_nominal, encode_label_vectors(encode_training_labels(rows), 0)
    )
    return rows.schema.sum_by_feature(np.maximum(associations, 1))
