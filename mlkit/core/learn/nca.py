"""Metric learning: an embedding in which a row's neighbours predict its label.

The method is neighbourhood components analysis, NCA (Goldberger and others, 2004), with a small network and random
batches, as in ModernNCA (Ye and others, 2024). The networks of an ensemble are trained in parallel. Each has its own
validation rows, and early stopping applies to all of them together.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, dot_rows, subsample_evenly
from mlkit.core.folds import assign_folds
from mlkit.core.learn.network import Network, Trainer
from mlkit.core.learn.pca import Pca
from mlkit.core.parallel import parallel_map, track_progress
from mlkit.core.sampling import sample_indices

# Chosen on the development tables of `benchmarks/accuracy.py`.
N_ESTIMATORS = 6
HIDDEN_UNITS = 80
GLU_UNITS = 24
EMBEDDING_SIZE = 16
STEPS = 270
FULL_STEPS_MIN_ROWS = 200
"""With fewer rows, the step count scales with the square root of the row count."""
BATCH_SIZES = (128, 384)
BATCH_SIZE_FACTOR = 5
"""Within `BATCH_SIZES`, the batch size is this multiple of the square root of the row count."""
ROUNDS = 10
"""The number of validation loss evaluations."""
EARLY_STOPPING_ROUNDS = 2
MIN_IMPROVEMENT = 0.002
"""Training stops after `EARLY_STOPPING_ROUNDS` rounds in which the validation loss has not fallen by this fraction."""
LOSS_TOLERANCE = 1.006
"""A later round is preferred up to this factor on the lowest loss: an ensemble gains from slight overfitting."""
L1_PENALTY = 0.012
"""The penalty on the input scales. It is divided by the square root of the row count."""
INITIAL_SCALE_NOISE = 0.4
"""Noise on the initial log input scales, which decorrelates the networks' errors."""
MAX_DROPOUT = 0.45
DROPOUT_EXPONENT = 0.8
"""Pure noise gets `MAX_DROPOUT`. The rate scales with this power of the loss relative to a constant predictor's."""
LOG_LOSS_WEIGHT = 0.15
LOG_LOSS_FLOOR = 0.05
"""The class loss is the Brier score plus some log loss, so that badly misclassified rows keep a gradient."""

# Chosen on public tables of 15,000 to 75,000 rows, among them those of `benchmarks/run.py`.
LARGE_TABLE_MIN_ROWS = 5000
LARGE_TABLE_ESTIMATORS = (2, 4)
STRONG_SIGNAL_RATIO = 0.5
"""The loss, relative to a constant predictor's, below which a large table gets the second `LARGE_TABLE_ESTIMATORS`.

In a noisier table the networks agree, so adding more gains almost nothing.
"""
LARGE_TABLE_BATCH_SIZE = 512
LARGE_TABLE_STEPS = 200
FIXED_STEPS_MAX_ROWS = 12_500
"""With more rows, the step count scales with the square root of the row count."""

# Heuristic values.
MIN_FOLDS = 6
"""A network holds out at most 1 / `MIN_FOLDS` of the rows."""
MAX_VALIDATION_ROWS = 1200
REFERENCE_ROWS = 1024
"""The number of training rows that vote on the validation rows."""
INVERSE_TEMPERATURES = (0.7, 1.4)
"""The validation loss is the minimum over soft votes at these inverse temperatures."""
BETTER_THAN_CHANCE_RATIO = 0.97
"""A loss below this fraction of a constant predictor's counts as better than chance."""
POOL_ROWS = 40_000
"""Maximum number of rows whose inputs are held in memory at a time."""
VARIANCE_SAMPLE_ROWS = 2000
MIN_ROWS_PER_CLASS = 4
"""If a uniform batch would hold fewer rows of any class, rows are sampled in same-class pairs."""
TARGET_ROWS_PER_CLASS = 8
MAX_OVERSAMPLING = 8
"""A rare class is oversampled by up to this factor, until a batch holds `TARGET_ROWS_PER_CLASS` of it."""
MAX_COMPONENTS = 32
MIN_VARIANCE_RATIO = 1e-3
"""The merged embedding drops principal components with a lower explained variance ratio."""
MIN_SQUARED_DISTANCE = 1e-4
MSE_FLOOR = 4e-4
"""The gradient divides by distances and by the root of the error, so neither may be 0."""
MIN_EXPONENT = -25
"""Lower exponents lead to subnormal numbers, which are slow."""
EXCLUDED_DISTANCE = 1e4
"""The distance assigned to a pair to exclude it from the vote."""


class NcaHyperparameters(NamedTuple):
    """The ensemble size, and the maximum number of gradient steps per network."""

    n_estimators: int
    steps: int
    initial_estimators: int | None = None
    """The number of networks trained from the start; the others are added only on a strong signal. None means all."""
    max_batch_size: int = BATCH_SIZES[1]

    @classmethod
    def from_row_count(cls, row_count: int) -> "NcaHyperparameters":
        """Return the defaults for a table of `row_count` rows."""
        if row_count < LARGE_TABLE_MIN_ROWS:
            return cls(N_ESTIMATORS, int(STEPS * min(row_count / FULL_STEPS_MIN_ROWS, 1) ** 0.5))
        initial_count, max_count = LARGE_TABLE_ESTIMATORS
        return cls(
            max_count,
            int(LARGE_TABLE_STEPS * max(row_count / FIXED_STEPS_MAX_ROWS, 1) ** 0.5),
            initial_count,
            LARGE_TABLE_BATCH_SIZE,
        )

    def halve_ensemble(self) -> "NcaHyperparameters":
        """Return a copy with half as many networks."""
        initial_count = self.initial_estimators and self.initial_estimators // 2
        return self._replace(n_estimators=self.n_estimators // 2, initial_estimators=initial_count)


def compute_pairwise_distances(left: Floats, right: Floats) -> Floats:
    """Return the (left rows, right rows) Euclidean distances, by one matrix product, clipped to be positive."""
    left_terms = np.column_stack([-2 * left, np.ones_like(left[:, 0]), dot_rows(left, left)])
    right_terms = np.vstack([np.ascontiguousarray(right.T), dot_rows(right, right), np.ones_like(right[:, 0])])
    squares = left_terms @ right_terms
    np.clip(squares, MIN_SQUARED_DISTANCE, np.inf, out=squares)  # with two bounds, numpy takes its fast loop
    return np.asarray(np.sqrt(squares, out=squares))


def _compute_kernel_weights(distances: Floats) -> Floats:
    """Return exp(-distance), scaled so that each row's largest weight is 1."""
    exponents = distances.min(axis=1, keepdims=True) - distances
    np.clip(exponents, MIN_EXPONENT, 0, out=exponents)
    return np.asarray(np.exp(exponents, out=exponents))


def compute_soft_vote(queries: Floats, reference: Floats, targets: Floats) -> Floats:
    """Return (queries, targets) means of the reference rows' targets, weighted by exp(-distance)."""
    return _compute_kernel_mean(compute_pairwise_distances(queries, reference), targets)


def _compute_kernel_mean(distances: Floats, targets: Floats) -> Floats:
    weights = _compute_kernel_weights(distances)
    return np.asarray(weights @ targets / weights.sum(axis=1, keepdims=True))


def compute_nca_gradient(embedding: Floats, targets: Floats, are_classes: bool, groups: Ints | None = None) -> Floats:
    """Return the (rows, dimensions) gradient of the loss of predicting each row by a soft vote of the others.

    `targets` is (rows, targets). The loss of numbers is their root mean squared error; that of one-hot classes is the
    Brier score with some log loss. Rows of one group do not vote for each other.
    """
    distances = compute_pairwise_distances(embedding, embedding)
    np.fill_diagonal(distances, EXCLUDED_DISTANCE)
    if groups is not None:
        np.copyto(distances, EXCLUDED_DISTANCE, where=groups[:, None] == groups)
    weights = _compute_kernel_weights(distances)

    # With a column of ones, one product gives both the weighted sums and the total weights.
    ones = np.ones_like(embedding[:, :1])
    targets_and_ones = np.hstack([targets, ones])
    votes = weights @ targets_and_ones
    total_weights = votes[:, -1:]
    predicted = votes[:, :-1] / total_weights

    errors = predicted - targets
    if are_classes:
        vote_gradient = 2 * (1 - LOG_LOSS_WEIGHT) * errors - LOG_LOSS_WEIGHT * targets / (predicted + LOG_LOSS_FLOOR)
    else:
        vote_gradient = errors / np.sqrt(np.mean(errors**2) + MSE_FLOOR)
    vote_gradient /= len(embedding) * total_weights

    # Backpropagate through each pair's weight, and then through its distance.
    pair_gradient = np.column_stack([vote_gradient, -dot_rows(vote_gradient, predicted)]) @ targets_and_ones.T.copy()
    pair_gradient *= weights
    pair_gradient /= distances
    embedding_and_ones = np.hstack([embedding, ones])
    sums = pair_gradient @ embedding_and_ones + pair_gradient.T @ embedding_and_ones
    return np.asarray(sums[:, :-1] - sums[:, -1:] * embedding)


@dataclass(frozen=True)
class NcaTrainingSet:
    """The inputs and labels that an ensemble learns from."""

    compute_inputs: Callable[[Ints], Floats]
    """A function from row indices to their (rows, inputs) matrix, since the full matrix may not fit in memory."""
    labels: AnyArray
    """(rows,) codes of classes, or (rows, targets) standardised numbers."""
    scale_index: Ints
    """(inputs,): the learned scale that multiplies each input."""
    initial_scales: Floats
    """(scales,)."""
    groups: Ints | None = None
    """(rows,). Rows of one group never predict each other."""

    @property
    def is_classification(self) -> bool:
        """Whether the labels are classes."""
        return self.labels.ndim == 1

    def encode_targets(self, rows: Ints) -> Floats:
        """Return (rows, targets) in float32. Classes are one-hot encoded over those present in `rows`."""
        labels = self.labels[rows]
        if self.is_classification:
            return np.asarray(labels[:, None] == np.unique(labels), np.float32)
        return np.asarray(labels, np.float32)


class BaseLearner(NamedTuple):
    """One trained network of the ensemble, with its split of the rows and its learned input scales."""

    network: Network
    validation_rows: Ints
    training_rows: Ints
    scales: Floats


def _iter_batches(rows: Ints, data: NcaTrainingSet, max_batch_size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield batches indefinitely, as indices into `rows`."""
    n_rows = len(rows)
    size = min(int(np.clip(BATCH_SIZE_FACTOR * n_rows**0.5, BATCH_SIZES[0], max_batch_size)), n_rows)
    labels = data.labels[rows]
    class_sizes = np.bincount(labels)[labels] if data.is_classification else np.full(n_rows, n_rows)
    if class_sizes.min() * size >= MIN_ROWS_PER_CLASS * n_rows or n_rows == size:
        while True:
            order = rng.permutation(n_rows)
            yield from order[: n_rows // size * size].reshape(-1, size)

    # A row has no gradient without another of its class in the batch, so each anchor gets a partner.
    oversampling = np.clip(n_rows * TARGET_ROWS_PER_CLASS / size / class_sizes, 1, MAX_OVERSAMPLING)
    cumulative = np.cumsum(oversampling)
    by_class = np.argsort(labels, kind="stable")
    class_starts = np.searchsorted(labels[by_class], labels)
    while True:
        anchors = np.searchsorted(cumulative, rng.random(size // 2) * cumulative[-1])
        partners = by_class[class_starts[anchors] + rng.integers(class_sizes[anchors])]
        yield np.union1d(anchors, partners)


class _TrainingRun:
    """The training state of one network."""

    def __init__(
        self, data: NcaTrainingSet, is_held_out: Mask, variances: Floats, steps: int, rng: np.random.Generator
    ) -> None:
        self.data = data
        self.is_held_out = is_held_out
        self.rng = rng
        self.training_rows = np.flatnonzero(~is_held_out)
        self.validation_rows = rng.permutation(np.flatnonzero(is_held_out))[:MAX_VALIDATION_ROWS]

        scales = data.initial_scales * np.exp(INITIAL_SCALE_NOISE * rng.standard_normal(len(data.initial_scales)))
        scaled_variances = variances * data.initial_scales[data.scale_index] ** 2
        initial = Network.from_random(scaled_variances, HIDDEN_UNITS, GLU_UNITS, EMBEDDING_SIZE, rng)
        penalty = L1_PENALTY / len(self.training_rows) ** 0.5
        self.trainer = Trainer(initial, data.scale_index, scales, penalty, steps, rng)

        reference_rows = rng.permutation(self.training_rows)[:REFERENCE_ROWS]
        scoring_rows = np.append(self.validation_rows, reference_rows)
        self.scoring_inputs = data.compute_inputs(scoring_rows)
        self.scoring_targets = data.encode_targets(scoring_rows)

    def train(self, pool: Ints, pool_inputs: Floats, steps: int, max_batch_size: int, dropout: float) -> None:
        """Take `steps` gradient steps on the rows of `pool` that are not held out."""
        data = self.data
        usable = np.flatnonzero(~self.is_held_out[pool])
        self.trainer.set_dropout(dropout)
        for batch in islice(_iter_batches(pool[usable], data, max_batch_size, self.rng), steps):
            rows = pool[usable[batch]]
            groups = None if data.groups is None else data.groups[rows].astype(np.int32)
            gradient = partial(
                compute_nca_gradient,
                targets=data.encode_targets(rows),
                are_classes=data.is_classification,
                groups=groups,
            )
            self.trainer.step(pool_inputs.take(usable[batch], axis=0), gradient)

    def validate(self) -> tuple[BaseLearner, Floats]:
        """Return the current learner and its validation losses: one per temperature, then a constant predictor's."""
        network = self.trainer.get_averaged_network()
        split = [len(self.validation_rows)]
        queries, reference = np.split(network.forward(self.scoring_inputs).outputs, split)
        y_true, reference_targets = np.split(self.scoring_targets, split)
        distances = compute_pairwise_distances(queries, reference)
        predictions = [_compute_kernel_mean(factor * distances, reference_targets) for factor in INVERSE_TEMPERATURES]
        predictions.append(reference_targets.mean(axis=0))
        losses = np.array([((predicted - y_true) ** 2).sum() for predicted in predictions])
        return BaseLearner(network, self.validation_rows, self.training_rows, self.trainer.scales), losses


def fit_ensemble(data: NcaTrainingSet, hyperparameters: NcaHyperparameters, seed: int) -> list[BaseLearner]:
    """Fit the ensemble and return the networks of its best round. `data` must have at least two rows, or groups."""
    n_rows = len(data.labels)
    n_groups = n_rows if data.groups is None else len(np.unique(data.groups))
    n_folds = min(n_groups, max(MIN_FOLDS, hyperparameters.n_estimators, n_rows // MAX_VALIDATION_ROWS))
    fold = assign_folds(n_rows, n_folds, data.labels if data.is_classification else None, data.groups, seed)
    pool = sample_indices(n_rows, POOL_ROWS, seed)
    pool_inputs = data.compute_inputs(pool)
    variances = subsample_evenly(pool_inputs, VARIANCE_SAMPLE_ROWS).var(axis=0)
    steps_per_round = math.ceil(hyperparameters.steps / ROUNDS)
    dropout = MAX_DROPOUT / 2

    def start_run(index: int) -> _TrainingRun:
        rng = np.random.default_rng([seed, index])
        return _TrainingRun(data, fold == index, variances, steps_per_round * ROUNDS, rng)

    def train_until(steps: int, run: _TrainingRun) -> tuple[BaseLearner, Floats]:
        run.train(pool, pool_inputs, steps - run.trainer.step_count, hyperparameters.max_batch_size, dropout)
        return run.validate()

    run_indices = range(min(hyperparameters.n_estimators, n_folds))
    runs = parallel_map(start_run, run_indices[: hyperparameters.initial_estimators])
    rng = np.random.default_rng(seed)
    best: list[BaseLearner] = []
    lowest_loss = np.inf
    best_round = 0
    with track_progress(ROUNDS) as advance:
        for index in range(ROUNDS):
            if index and n_rows > POOL_ROWS:
                pool = np.sort(rng.choice(n_rows, POOL_ROWS, replace=False))
                pool_inputs = data.compute_inputs(pool)
            learners, losses = zip(
                *parallel_map(partial(train_until, (index + 1) * steps_per_round), runs), strict=True
            )
            *temperature_losses, constant_loss = np.sum(losses, axis=0)
            loss = min(temperature_losses)
            dropout = MAX_DROPOUT * min(1, loss / (constant_loss + 1e-12)) ** DROPOUT_EXPONENT
            if loss <= lowest_loss * LOSS_TOLERANCE:
                best = list(learners)
            if loss < lowest_loss * (1 - MIN_IMPROVEMENT):
                best_round = index
            lowest_loss = min(loss, lowest_loss)
            advance(1)
            if len(runs) < len(run_indices) and loss < STRONG_SIGNAL_RATIO * constant_loss:
                runs += parallel_map(start_run, run_indices[len(runs) :])
                lowest_loss = np.inf  # since the next loss is over more rows
            # Pure interactions can take long to learn, so training continues while no better than chance.
            may_stop = lowest_loss < BETTER_THAN_CHANCE_RATIO * constant_loss or index > ROUNDS // 2
            if may_stop and index - best_round >= EARLY_STOPPING_ROUNDS:
                break
    return best


def merge_ensemble(learners: Sequence[BaseLearner], inputs: Floats) -> Network:
    """Return one network whose squared distances are about the mean of the learners'.

    Its outputs are the leading principal components of all their outputs for a (rows, inputs) sample.
    """
    embedding = np.hstack([learner.network.forward(inputs).outputs for learner in learners]).astype(float)
    pca = Pca.fit([embedding - embedding.mean(axis=0)], min(MAX_COMPONENTS, *embedding.shape))
    n_components = max(1, np.count_nonzero(pca.variance_ratios > MIN_VARIANCE_RATIO))
    directions = pca.directions[:, :n_components] / np.sqrt(len(learners))
    parts = np.split(directions.astype(np.float32), len(learners))
    return Network.from_sum(
        [learner.network.project_outputs(part) for learner, part in zip(learners, parts, strict=True)]
    )
