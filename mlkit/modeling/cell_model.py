"""A model that predicts each cell from the rest of its row, for impute --auto and the default outlier method."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, iter_slices, map_codes
from mlkit.core.folds import assign_folds
from mlkit.core.grouping import find_duplicate_groups
from mlkit.core.lazy import lazy
from mlkit.core.learn.inputs import MAX_INPUT, NetworkInputs, choose_bin_count
from mlkit.core.learn.network import Network
from mlkit.core.learn.one_hot import fill_with_mean, find_frequent_levels, soft_clip
from mlkit.core.learn.scaling import Scaling, fit_scaling, scale_values
from mlkit.core.parallel import map_with_progress, parallel_map
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.date import DateFeature
from mlkit.modeling.masked_network import (
    LOG_SCALE_RANGE,
    VALIDATION_ROWS,
    OutputHeads,
    fit_masked_network,
    predict_masked_columns,
    softmax,
)

MAX_BLOCK_COLUMNS = 40
"""A wider table is split into blocks of correlated columns, so that the cost is linear in the columns. Heuristic."""
SAMPLE_ROWS = 30_000
"""Maximum number of training rows for the networks. Heuristic."""
CORRELATION_SAMPLE_ROWS = 2000
"""Sample size for the correlations that assign columns to blocks. Heuristic."""
MAX_BINS = 16
"""Maximum number of bins per numeric column. Heuristic."""
BIN_BUDGET = 160
"""Total number of bins for the numeric columns of one block. Heuristic."""
MIN_FOLDS = 8
"""A network holds out at most 1 / `MIN_FOLDS` of the rows. Heuristic."""
FULL_TRAINING_ROWS = 500
"""With fewer rows, the step count scales with the square root of the row count. Heuristic."""
CHUNK_ROWS = 256
"""Rows per prediction chunk. Heuristic."""


class CellHyperparameters(NamedTuple):
    """The training hyperparameters of a cell model's networks."""

    n_estimators: int
    steps: int
    huber_delta: float
    """The scaled residual at which the gradient is clipped. A small value avoids fitting erroneous cells."""


IMPUTATION_HYPERPARAMETERS = CellHyperparameters(n_estimators=2, steps=850, huber_delta=6.0)
"""The hyperparameters of impute --auto. Heuristic."""
OUTLIER_HYPERPARAMETERS = CellHyperparameters(n_estimators=2, steps=250, huber_delta=1.5)
"""The hyperparameters of the default outlier method: fewer steps, and more robust to erroneous cells. Heuristic."""


def _split_columns(points: Floats) -> list[Ints]:
    """Split the columns into blocks, each of the first remaining column and those most correlated with it."""
    remaining = np.arange(points.shape[1])
    if len(remaining) <= MAX_BLOCK_COLUMNS:
        return [remaining]
    sample = points[:CORRELATION_SAMPLE_ROWS]
    sample = soft_clip(fill_with_mean(scale_values(sample, *fit_scaling(sample, "standard"))))
    blocks: list[Ints] = []
    for blocks_left in range(math.ceil(len(remaining) / MAX_BLOCK_COLUMNS), 0, -1):
        correlations = np.abs(sample[:, remaining[0]] @ sample[:, remaining])
        order = np.argsort(-correlations, kind="stable")
        chosen, others = np.split(remaining[order], [len(remaining) // blocks_left])
        blocks.append(np.sort(chosen))
        remaining = np.sort(others)
    return blocks


def _build_heads(levels: tuple[Floats, ...]) -> OutputHeads:
    return OutputHeads(np.array([len(codes) for codes in levels]))


def _build_level_index(levels: Floats, n_categories: int) -> Floats:
    """Return each category's index in `levels`, or NaN if it is absent."""
    indices = np.full(n_categories, np.nan)
    indices[levels.astype(np.intp)] = np.arange(len(levels))
    return indices


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """A subset of the columns, and the network that predicts each of them from the others."""

    columns: Ints
    inputs: NetworkInputs
    scaling: Scaling
    levels: tuple[Floats, ...]
    """For each column, the codes of the categories that can be predicted. Empty for a numeric column."""
    network: Network

    @classmethod
    def fit(
        cls, rows: Dataset, columns: Ints, fold: Ints, hyperparameters: CellHyperparameters, seed: int
    ) -> "ColumnBlock":
        """Fit the block of `columns`. Its network is the mean of several, of which the n-th holds out fold n."""
        n_estimators, steps, huber_delta = hyperparameters
        schema = rows.schema
        points = rows.points[:, columns]
        is_nominal = schema.map_to_columns(lambda feature: feature.is_nominal)[columns]
        is_date = schema.map_to_columns(lambda feature: isinstance(feature, DateFeature))[columns]
        n_bins = min(MAX_BINS, choose_bin_count(len(rows)), BIN_BUDGET // max((~is_nominal).sum(), 1))
        inputs = NetworkInputs.fit(points, is_nominal, is_date, np.full(len(columns), n_bins))
        encoded = inputs.transform(points)

        scaling = fit_scaling(points, "standard")
        levels = tuple(
            find_frequent_levels(column).astype(float) if nominal else np.empty(0)
            for column, nominal in zip(points.T, is_nominal, strict=True)
        )
        values = np.clip(scale_values(points, *scaling), -MAX_INPUT, MAX_INPUT)
        for index in np.flatnonzero(is_nominal):
            feature = schema.features[schema.feature_indices[columns[index]]]
            values[:, index] = map_codes(points[:, index], _build_level_index(levels[index], len(feature.categories)))
        heads = _build_heads(levels)

        def fit_network(fold_index: int) -> Network:
            network = fit_masked_network(
                encoded, inputs.column, values, heads, fold == fold_index, steps, huber_delta, seed + fold_index
            )
            return network.project_outputs(np.eye(network.n_outputs, dtype=np.float32) / n_estimators)

        return cls(columns, inputs, scaling, levels, Network.from_sum(parallel_map(fit_network, range(n_estimators))))

    def predict(self, points: Floats, columns: Ints) -> list[Floats]:
        """Return a prediction as in `CellModel.predict` for each of `columns`, which must belong to this block."""
        points = points[:, self.columns]
        heads = _build_heads(self.levels)
        indices = np.searchsorted(self.columns, columns).tolist()
        slices = {index: slice(heads.starts[index], heads.starts[index] + heads.widths[index]) for index in indices}
        inputs = self.inputs.transform(points)
        outputs = predict_masked_columns(self.network, inputs, self.inputs.column, np.isnan(points), slices)
        return [self._decode(index, column_outputs) for index, column_outputs in zip(indices, outputs, strict=True)]

    def _decode(self, index: int, outputs: Floats) -> Floats:
        """Return one column's `outputs` as probabilities, or as locations and scales in the original units."""
        if len(self.levels[index]):
            return softmax(outputs)
        locations = outputs[:, 0] * self.scaling.spread[index] + self.scaling.shift[index]
        scales = np.exp(np.clip(outputs[:, 1], *LOG_SCALE_RANGE)) * self.scaling.spread[index]
        return np.column_stack([locations, scales])


@dataclass(frozen=True, eq=False)
class CellModel:
    """A predictor of every column of a table from the others in its block."""

    features: tuple[Feature, ...]
    """The features with which query rows must be encoded."""
    blocks: tuple[ColumnBlock, ...]
    held_out_rows: Ints
    """The training rows that one of the networks held out."""

    @classmethod
    def fit(cls, rows: Dataset, hyperparameters: CellHyperparameters, seed: int) -> "CellModel":
        """Fit the model to `rows`, of which there must be at least two."""
        order = np.random.default_rng(seed).permutation(len(rows))[:SAMPLE_ROWS]
        sample = rows.take(order)
        groups = find_duplicate_groups(sample.points, np.zeros(len(sample)))
        if groups is not None and len(np.unique(groups)) < 2 * hyperparameters.n_estimators:
            groups = None
        fold = assign_folds(len(sample), max(MIN_FOLDS, len(sample) // VALIDATION_ROWS), None, groups, seed)
        column_blocks = _split_columns(sample.points)
        steps = hyperparameters.steps * min(1, len(sample) / FULL_TRAINING_ROWS) ** 0.5 / len(column_blocks) ** 0.5
        per_block = hyperparameters._replace(steps=int(steps))
        blocks = map_with_progress(
            lambda columns: ColumnBlock.fit(sample, columns, fold, per_block, seed), column_blocks
        )
        return cls(rows.features, tuple(blocks), np.sort(order[fold < hyperparameters.n_estimators]))

    @lazy
    def is_nominal(self) -> Mask:
        """The (columns,) mask of the categorical columns of the matrix."""
        features = self.features
        return np.repeat([feature.is_nominal for feature in features], [feature.width for feature in features])

    def get_feature_index(self, column: int) -> int:
        """Return the index of the feature that matrix `column` belongs to."""
        ends = np.cumsum([feature.width for feature in self.features])
        return int(np.searchsorted(ends, column, "right"))

    def get_levels(self, column: int) -> Floats:
        """Return the codes of the categories that can be predicted in `column`. Empty for a numeric column."""
        block = next(block for block in self.blocks if column in block.columns)
        return block.levels[np.searchsorted(block.columns, column)]

    def predict(self, points: Floats, columns: Ints) -> dict[int, Floats]:
        """Return, by column of the matrix, its prediction from the rest of each row.

        That is (rows, 2) for a number, the location and the expected absolute error, and (rows, levels) probabilities
        for a category.
        """
        chunks = [points[rows] for rows in iter_slices(len(points), CHUNK_ROWS)] or [points]
        predictions = {}
        for block in self.blocks:
            requested = np.intersect1d(block.columns, columns)
            if len(requested):
                by_chunk = parallel_map(partial(block.predict, columns=requested), chunks)
                for index, column in enumerate(requested.tolist()):
                    predictions[column] = np.vstack([part[index] for part in by_chunk])
        return predictions

    def predict_column(self, points: Floats, column: int) -> Floats:
        """Return the prediction of one column, shaped as in `predict`."""
        return self.predict(points, np.array([column]))[column]
