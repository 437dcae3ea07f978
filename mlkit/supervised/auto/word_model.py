"""Text features for --auto: a ridge regression of the label on TF-IDF weights."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.core.arrays import (
    AnyArray,
    Floats,
    Ints,
    Mask,
    compute_offsets,
    dot_rows,
    drop_nan,
    expand_ranges,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.parallel import parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.data.features.text import TextFeature
from mlkit.data.levels import to_level_indices
from mlkit.data.text import to_string_array

MAX_ITERATIONS = 14
"""Conjugate-gradient iterations. Set by hand: unit-norm rows and a penalty near 1 keep the problem well conditioned."""
RESIDUAL_TOLERANCE = 1e-18
"""Squared residual norm below which iteration stops. Set by hand."""

PENALTY = 1.0
"""The default of scikit-learn's Ridge."""

FOLDS = 5
"""Number of folds for the out-of-fold predictions of the training rows. Set by hand."""
MAX_ROWS = 30_000
"""Maximum number of rows on which the regression is fitted. Set by hand."""
MIN_DOCUMENT_FREQUENCY = 2
"""Minimum number of distinct texts that contain a term, like `min_df` in scikit-learn. Set by hand."""
MIN_Z_SCORE = 2.0
"""A text feature whose out-of-fold z-score does not exceed this gets zero weights, to avoid noise. Set by hand."""


class CooMatrix(NamedTuple):
    """Sparse matrix in coordinate (COO) format."""

    row: Ints
    column: Ints
    value: Floats
    shape: tuple[int, int]

    def multiply(self, vector: Floats) -> Floats:
        """Return the product with `vector`, of shape (columns,), as an array of shape (rows,)."""
        product: AnyArray = np.bincount(self.row, self.value * vector[self.column], self.shape[0])
        return product

    @property
    def transposed(self) -> "CooMatrix":
        """The transpose, which shares this matrix's arrays."""
        return CooMatrix(self.column, self.row, self.value, self.shape[::-1])

    def mask_rows(self, is_kept: Mask) -> "CooMatrix":
        """Return a matrix of the same shape, with zeros in the rows where `is_kept` is False."""
        kept = np.flatnonzero(is_kept[self.row])
        return CooMatrix(self.row[kept], self.column[kept], self.value[kept], self.shape)


def solve_ridge(matrix: CooMatrix, target: Floats, penalty: float) -> Floats:
    """Return the ridge coefficients for `target`, of shape (columns,), by conjugate gradients with no intercept."""
    weights = np.zeros(matrix.shape[1])
    residual = matrix.transposed.multiply(target).astype(float)
    direction = residual
    for _ in range(MAX_ITERATIONS):
        squared_residual = residual @ residual
        if squared_residual < RESIDUAL_TOLERANCE:
            break
        product = matrix.transposed.multiply(matrix.multiply(direction)) + penalty * direction
        step = squared_residual / (direction @ product)
        weights = weights + step * direction
        residual = residual - step * product
        direction = residual + (residual @ residual) / squared_residual * direction
    return weights


def _compute_tf_idf(text: TextFeature, codes: Floats, vocabulary_indices: Ints, idf: Floats) -> CooMatrix:
    """Return the TF-IDF matrix, of shape (rows, terms), with L2-normalised rows.

    `vocabulary_indices` maps each term occurrence of `text` to its vocabulary index, or to -1.
    """
    is_in_vocabulary = vocabulary_indices >= 0
    # Each key packs a (document, term) pair into one integer.
    keys, counts = np.unique(
        pack_pairs(text.terms[0][is_in_vocabulary], vocabulary_indices[is_in_vocabulary]), return_counts=True
    )
    documents, terms = unpack_pairs(keys)
    values = (1 + np.log(counts)) * idf[terms]
    values /= np.sqrt(np.bincount(documents, values**2))[documents]
    sizes = np.bincount(documents, minlength=len(text.levels) + 1)
    row_documents = to_level_indices(codes, text.levels)
    row, entry = expand_ranges(compute_offsets(sizes)[row_documents], sizes[row_documents])
    return CooMatrix(row, terms[entry], values[entry], (len(codes), len(idf)))


def _predict(matrix: CooMatrix, weights: Floats) -> Floats:
    """Return predictions of shape (rows, targets), given `weights` of shape (targets, terms)."""
    return np.column_stack([matrix.multiply(target_weights) for target_weights in weights])


class WordModel(NamedTuple):
    """Ridge regression of the targets on the TF-IDF weights of one text feature."""

    feature_index: int
    """Index of the text feature."""
    vocabulary: tuple[str, ...]
    idf: Floats
    """Inverse document frequencies, of shape (terms,)."""
    weights: Floats
    """Shape (targets, terms)."""

    @classmethod
    def fit(cls, rows: Dataset, feature_index: int, targets: Floats, fold_ids: Ints) -> tuple["WordModel", Floats]:
        """Return the fitted model and the out-of-fold predictions for `rows`, of shape (rows, targets)."""
        text, codes = _get_text_feature(rows, feature_index)
        documents, terms = text.terms
        encoded = terms.dictionary_encode()
        term_ids = np.asarray(encoded.indices)
        is_used = np.isin(documents, drop_nan(codes).astype(np.intp))
        distinct_pairs = np.unique(pack_pairs(documents[is_used], term_ids[is_used]))
        document_frequencies = np.bincount(unpack_pairs(distinct_pairs)[1], minlength=len(encoded.dictionary))
        is_kept = document_frequencies >= MIN_DOCUMENT_FREQUENCY
        vocabulary = tuple(encoded.dictionary.filter(is_kept).to_pylist())
        idf = 1 + np.log(len(rows) / document_frequencies[is_kept])
        vocabulary_indices = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        matrix = _compute_tf_idf(text, codes, vocabulary_indices[term_ids], idf)

        is_sampled = np.isin(np.arange(len(rows)), sample_indices(len(rows), MAX_ROWS, 0))
        fold_ids = fold_ids % FOLDS

        def fit_fold(fold: int) -> Floats:
            training = matrix.mask_rows(is_sampled & (fold_ids != fold))
            return np.array([solve_ridge(training, target, PENALTY) for target in targets.T])

        fold_weights = parallel_map(fit_fold, range(FOLDS))
        out_of_fold = np.zeros(targets.shape)
        for fold, weights in enumerate(fold_weights):
            out_of_fold += _predict(matrix.mask_rows(fold_ids == fold), weights)
        covariances = dot_rows(out_of_fold - out_of_fold.mean(axis=0), targets)
        is_significant = covariances.sum() > MIN_Z_SCORE * np.linalg.norm(covariances)
        return cls(
            feature_index, vocabulary, idf, np.mean(fold_weights, axis=0) * is_significant
        ), out_of_fold * is_significant

    def transform(self, rows: Dataset) -> Floats:
        """Return the predictions for `rows`, of shape (rows, targets)."""
        text, codes = _get_text_feature(rows, self.feature_index)
        vocabulary_indices = np.asarray(pc.index_in(text.terms[1], to_string_array(self.vocabulary)).fill_null(-1))
        return _predict(_compute_tf_idf(text, codes, vocabulary_indices, self.idf), self.weights)


def _get_text_feature(rows: Dataset, feature_index: int) -> tuple[TextFeature, Floats]:
    text = rows.features[feature_index]
    assert isinstance(text, TextFeature)
    return text, rows.get_feature_values(feature_index)[:, 0]
