"""Learned metric of --auto: an embedding of the rows, compared by Euclidean distance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, compute_ranks, iter_slices, take_rows
from mlkit.core.folds import assign_folds
from mlkit.core.grouping import compute_intraclass_correlation
from mlkit.core.lazy import lazy
from mlkit.core.learn.inputs import NetworkInputs, choose_bin_count
from mlkit.core.learn.nca import (
    LARGE_TABLE_MIN_ROWS,
    BaseLearner,
    NcaHyperparameters,
    NcaTrainingSet,
    fit_ensemble,
    merge_ensemble,
)
from mlkit.core.learn.network import Network
from mlkit.core.learn.one_hot import MAX_LEVELS
from mlkit.core.learn.target_encoding import FOLDS, TargetEncoding, encode_label_vectors
from mlkit.core.parallel import parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.core.search.index import NeighborIndex, build_euclidean_index
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.text import TextFeature
from mlkit.errors import DataError
from mlkit.modeling.cross_validation import compute_holdout_groups, encode_groups, is_scoring_fold
from mlkit.supervised.associations import encode_training_labels, score_column_associations
from mlkit.supervised.auto.word_model import WordModel

MIN_SIGNIFICANT_Z_SCORE = 3.5
"""Association z-score that one noise column in 4,000 reaches."""

INPUT_SAMPLE_ROWS = 20_000
"""Maximum number of rows on which the network's input encoding is fitted. Set by hand."""
MERGE_SAMPLE_ROWS = 2000
"""Maximum number of rows used to merge the ensemble into one network. Set by hand."""
MAX_INPUT_COLUMNS = 1500
"""Maximum number of input columns; those least associated with the label are dropped. Set by hand."""
BIN_BUDGET = 213
"""In a wide table, the column with the n-th strongest association gets at most BIN_BUDGET / n bins. Set by hand."""
LONG_TABLE_BINS = 48
"""Bins per numeric column in a long table. Best of 32, 48 and 64 on coordinates and prices."""
MAX_WEAK_COLUMN_WEIGHT = 30
"""Cap on the total initial weight of the columns with no significant association, in columns. Set by hand."""
GROUP_LEAKAGE_THRESHOLD = 0.5
"""Fraction of the label variance explained by the groups from which they count as leaking the label."""
CHUNK_ROWS = 256
"""Number of rows embedded per chunk. Set by hand."""


@dataclass(frozen=True)
class InputEncoder:
    """Fitted transformer from rows to network inputs. A level that `features` lack is treated as missing."""

    features: tuple[Feature, ...]
    encodings: tuple[TargetEncoding, ...]
    word_models: tuple[WordModel, ...]
    inputs: NetworkInputs

    def transform(self, points: Floats, text_predictions: Floats) -> Floats:
        """Return inputs of shape (rows, inputs), given `points` and the word models' `text_predictions` for them."""
        encoded = [encoding.transform(points) for encoding in self.encodings]
        return self.inputs.transform(np.hstack([points, *encoded, text_predictions]))


class PreprocessedData(NamedTuple):
    """The fitted encoder, and the training set for the networks."""

    encoder: InputEncoder
    data: NcaTrainingSet
    scale_features: Ints
    """Feature index of each learned input scale, of shape (scales,)."""


def _screen_columns(points: Floats, is_nominal: Mask, targets: Floats, max_bins: int) -> tuple[Ints, Floats]:
    """Return the bin count and initial scale of each column. In a wide table, both depend on its association."""
    n_columns = points.shape[1]
    scales = np.ones(n_columns)
    if n_columns <= MAX_WEAK_COLUMN_WEIGHT:
        return np.full(n_columns, max_bins), scales
    associations = score_column_associations(points, is_nominal, targets - targets.mean(axis=0))
    is_weak = associations < MIN_SIGNIFICANT_Z_SCORE
    scales[is_weak] = min(1, MAX_WEAK_COLUMN_WEIGHT / max(is_weak.sum(), 1)) ** 0.5
    ranks = compute_ranks(-associations)
    n_bins = np.minimum(BIN_BUDGET // (ranks + 1), max_bins)
    n_bins[ranks >= MAX_INPUT_COLUMNS] = -1
    return n_bins, scales


def _find_validation_groups(rows: Dataset, targets: Floats) -> Ints | None:
    """Return group codes such that rows in one group must not predict each other, or None.

    If the group column is also a feature, such as a shop, its effect can be learned only if its rows do predict each
    other. That is allowed unless the group nearly determines the label, as a patient ID may.
    """
    codes = encode_groups(rows.groups)
    if codes is not None and rows.schema.group and rows.schema.group.name in rows.schema.lookup.names:
        explained_variance = compute_intraclass_correlation(
            np.unique(codes, return_inverse=True)[1], targets - targets.mean(axis=0)
        )
        rows = replace(rows, groups=None) if explained_variance < GROUP_LEAKAGE_THRESHOLD else rows
    return compute_holdout_groups(rows)


def preprocess_rows(rows: Dataset, seed: int) -> PreprocessedData:
    """Fit the input encoder on the labelled `rows`, and return it with their training set."""
    schema = rows.schema
    labels = encode_training_labels(rows)
    targets = encode_label_vectors(labels, seed)
    groups = _find_validation_groups(rows, targets)
    if len(rows) < 2 or (groups is not None and len(np.unique(groups)) < 2):
        raise DataError("learning a distance requires at least two labelled rows and two groups", "add more rows")

    # High-cardinality and text features add derived columns: out-of-fold predictions of the targets.
    is_large = schema.map_to_columns(lambda feature: feature.is_nominal and len(feature.categories) > MAX_LEVELS)
    is_text = schema.map_to_columns(lambda feature: isinstance(feature, TextFeature))
    large_columns = [
        int(column) for column in np.flatnonzero(is_large & ~is_text) if not np.isnan(rows.points[:, column]).all()
    ]
    text_columns = np.flatnonzero(is_text)
    fold_ids: AnyArray = (
        assign_folds(len(rows), FOLDS, None, groups, seed) if large_columns or len(text_columns) else np.empty(0)
    )
    encoding_fits = [TargetEncoding.fit(rows.points, column, targets, fold_ids) for column in large_columns]
    word_fits = [
        WordModel.fit(rows, int(feature_index), targets, fold_ids)
        for feature_index in schema.feature_indices[text_columns]
    ]
    derived = [out_of_fold for _, out_of_fold in (*encoding_fits, *word_fits)]

    def get_points(indices: Ints) -> Floats:
        return np.hstack([take_rows(rows.points, indices), *(columns[indices] for columns in derived)])

    # `sources` maps each column of `get_points` to its original column.
    n_original = rows.points.shape[1]
    derived_sources = [
        np.full(columns.shape[1], column)
        for column, columns in zip([*large_columns, *text_columns], derived, strict=True)
    ]
    sources = np.concatenate([np.arange(n_original), *derived_sources])
    is_date = schema.map_to_columns(lambda feature: isinstance(feature, DateFeature))[sources]
    is_nominal = schema.map_to_columns(lambda feature: feature.is_nominal)[sources]
    is_nominal[n_original:] = False

    sample = np.random.default_rng(seed).permutation(len(rows))[:INPUT_SAMPLE_ROWS]
    points = np.asfortranarray(get_points(sample))
    max_bins = LONG_TABLE_BINS if len(rows) >= LARGE_TABLE_MIN_ROWS else choose_bin_count(len(rows))
    n_bins, initial_scales = _screen_columns(points, is_nominal, targets[sample], max_bins)
    n_bins[text_columns] = -1  # text features enter only through their word models
    inputs = NetworkInputs.fit(points, is_nominal, is_date, n_bins)
    _, first_inputs = np.unique(inputs.scale_index, return_index=True)
    scale_columns = inputs.column[first_inputs]

    encodings = tuple(encoding for encoding, _ in encoding_fits)
    word_models = tuple(model for model, _ in word_fits)
    data = NcaTrainingSet(
        compute_inputs=lambda indices: inputs.transform(get_points(indices)),
        labels=labels,
        scale_index=inputs.scale_index,
        initial_scales=initial_scales[scale_columns],
        groups=groups,
    )
    encoder = InputEncoder(rows.features, encodings, word_models, inputs)
    return PreprocessedData(encoder, data, schema.feature_indices[sources[scale_columns]])


def _embed(network: Network, get_inputs: Callable[[Ints], Floats], n_rows: int) -> Floats:
    """Return the embedding, of shape (rows, dimensions), computed in chunks."""
    embedding = np.empty((n_rows, network.n_outputs), np.float32)  # float32 holds the fixed-point values exactly

    def embed_chunk(chunk: slice) -> None:
        embedding[chunk] = network.forward_exact(get_inputs(np.arange(chunk.start, chunk.stop)))

    parallel_map(embed_chunk, iter_slices(n_rows, CHUNK_ROWS))
    return embedding


@dataclass(frozen=True, eq=False)
class LearnedSpace:
    """Learned embedding function, with the embedded training rows."""

    encoder: InputEncoder
    network: Network
    embedding: Floats
    """Shape (training rows, dimensions)."""
    relevance: Floats
    """Largest learned scale among the inputs of each feature, of shape (features,)."""

    @classmethod
    def fit(cls, rows: Dataset, seed: int) -> tuple["LearnedSpace", NcaTrainingSet, list[BaseLearner]]:
        """Fit the space. Also return the training set and the ensemble, which calibration needs."""
        encoder, data, scale_features = preprocess_rows(rows, seed)
        hyperparameters = NcaHyperparameters.from_row_count(len(rows))
        learners = fit_ensemble(data, hyperparameters.halve_ensemble() if is_scoring_fold() else hyperparameters, seed)
        network = merge_ensemble(learners, data.compute_inputs(sample_indices(len(rows), MERGE_SAMPLE_ROWS, seed)))
        relevance = np.zeros(len(rows.features))
        np.maximum.at(relevance, scale_features, np.mean([learner.scales for learner in learners], axis=0))
        embedding = _embed(network, data.compute_inputs, len(rows))
        return cls(encoder, network, embedding, relevance), data, learners

    @lazy
    def index(self) -> NeighborIndex:
        """Search index over the embedded training rows."""
        return build_euclidean_index(self.embedding)

    def transform(self, rows: Dataset) -> Floats:
        """Return the embedding of `rows`, of shape (rows, dimensions), with NaN for rows with no observed feature."""
        points = rows.recode_points(self.encoder.features)
        word_predictions = [model.transform(rows) for model in self.encoder.word_models]
        text_predictions = np.hstack(word_predictions) if word_predictions else np.empty((len(rows), 0))

        def get_inputs(indices: Ints) -> Floats:
            return self.encoder.transform(points[indices], text_predictions[indices])

        embedding = _embed(self.network, get_inputs, len(rows))
        is_all_missing = np.isnan(points).all(axis=1, keepdims=True) & ~text_predictions.any(axis=1, keepdims=True)
        return np.where(is_all_missing, np.nan, embedding.astype(float))

    def extend(self, rows: Dataset) -> "LearnedSpace":
        """Return the space for `rows`: the training rows followed by new ones. The network is not retrained."""
        new_rows = rows.take(np.arange(len(self.embedding), len(rows)))
        new_embedding = np.nan_to_num(self.transform(new_rows)).astype(np.float32)
        return replace(self, embedding=np.vstack([self.embedding, new_embedding]))
