"""A network that predicts each cell from the rest of its row.

It learns all columns at once, from rows with some cells masked: a denoising autoencoder (Vincent and others, 2008).
For a number it gives a location and a scale, and for a category a probability per level.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, compute_offsets, dot_rows
from mlkit.core.learn.nca import MIN_EXPONENT
from mlkit.core.learn.network import ACTIVATION_STEP, Network, Trainer, quantise

# Chosen by the error on hidden cells of six public tables. Masking regularises, so little dropout is needed.
MASK_RATE = 0.28
MAX_DROPOUT = 0.1
LEARNING_RATE = 0.025

# Heuristic values.
HIDDEN_UNITS = 96
GLU_UNITS = 48
BATCH_SIZE = 256
ROUNDS = 10
"""The number of validation loss evaluations."""
EARLY_STOPPING_ROUNDS = 3
"""Training stops after this many rounds without a lower validation loss."""
FULL_DROPOUT_ROWS = 100
"""With more rows, the dropout rate scales with the inverse square root of the row count."""
VALIDATION_ROWS = 500
VALIDATION_MASKS = 4
"""Minimum number of random masks per validation row."""
LOG_SCALE_RANGE = (-3.5, 1.5)
"""The limits on the log of the predicted scale of a standardised number."""
SCALE_LOSS_WEIGHT = 0.5
MAX_SCALED_RESIDUAL = 4
"""The scaled residual at which the gradient of the scale is clipped."""


class OutputHeads(NamedTuple):
    """The layout of the network's outputs. A number has two, its location and log scale; a category one per level."""

    n_levels: Ints
    """(columns,), with 0 for a number."""

    @property
    def widths(self) -> Ints:
        """The number of outputs of each column, of shape (columns,)."""
        return np.where(self.n_levels > 0, self.n_levels, 2)

    @property
    def starts(self) -> Ints:
        """The first output of each column, of shape (columns,)."""
        return compute_offsets(self.widths)

    def compute_gradient_and_errors(self, outputs: Floats, values: Floats, huber_delta: float) -> tuple[Floats, Floats]:
        """Return the loss's (rows, outputs) gradient, and the (rows, columns) squared errors.

        Cells that are NaN in `values` do not count. A category learns from the cross-entropy, and a scale from the
        Laplace likelihood. A location learns from Huber's loss of its residual over that scale, which is held fixed.
        """
        gradient = np.zeros_like(outputs)
        squared_errors = np.zeros_like(values)
        starts = self.starts
        is_number = self.n_levels == 0
        is_scored = ~np.isnan(values)

        locations = starts[is_number]
        residuals = np.nan_to_num(outputs[:, locations] - values[:, is_number])
        log_scales = outputs[:, locations + 1]
        scaled_residuals = residuals / np.exp(np.clip(log_scales, *LOG_SCALE_RANGE))
        gradient[:, locations] = np.clip(scaled_residuals, -huber_delta, huber_delta)
        scale_gradient = 1 - np.minimum(np.abs(scaled_residuals), MAX_SCALED_RESIDUAL)
        scale_gradient[(log_scales < LOG_SCALE_RANGE[0]) & (scale_gradient > 0)] = 0
        gradient[:, locations + 1] = SCALE_LOSS_WEIGHT * scale_gradient * is_scored[:, is_number]
        squared_errors[:, is_number] = np.minimum(np.abs(residuals), huber_delta) ** 2

        for column in np.flatnonzero(~is_number):
            rows = np.flatnonzero(is_scored[:, column])
            span = slice(starts[column], starts[column] + self.n_levels[column])
            errors = softmax(outputs[rows, span])
            errors[np.arange(len(rows)), values[rows, column].astype(np.intp)] -= 1
            gradient[rows, span] = errors
            squared_errors[rows, column] = dot_rows(errors, errors)
        return gradient / len(outputs), squared_errors


def softmax(logits: Floats) -> Floats:
    """Return (rows, levels) probabilities from logits of that shape."""
    weights = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), MIN_EXPONENT))
    return np.asarray(weights / np.einsum("ij->i", weights)[:, None])


def mask_inputs(inputs: Floats, input_columns: Ints, is_masked: Mask) -> Floats:
    """Return (rows, inputs + columns): `inputs` with zeros for the masked cells, followed by the mask itself.

    `input_columns` holds each input's column, and `is_masked` is (rows, columns).
    """
    return np.hstack([inputs * ~is_masked[:, input_columns], is_masked], dtype=np.float32)


def fit_masked_network(
    inputs: Floats,
    input_columns: Ints,
    values: Floats,
    heads: OutputHeads,
    is_held_out: Mask,
    steps: int,
    huber_delta: float,
    seed: int,
) -> Network:
    """Train the network, and return the checkpoint with the lowest loss on the held-out rows.

    `inputs` is (rows, inputs), and `input_columns` holds each input's column. `values` is the (rows, columns) targets:
    standardised numbers, level codes, and NaN.
    """
    rng = np.random.default_rng(seed)
    values = values.astype(np.float32)
    n_columns = values.shape[1]
    variances = np.append(inputs.var(axis=0), np.full(n_columns, MASK_RATE))
    initial = Network.from_random(variances, HIDDEN_UNITS, GLU_UNITS, heads.widths.sum(), rng)
    # The network starts as a constant predictor.
    initial.input_weights[:, initial.linear_start :] = 0
    initial.output_weights[:] = 0
    # Each column has a learned scale, and the whole mask has one more.
    scale_index = np.append(input_columns, np.full(n_columns, n_columns))
    steps_per_round = math.ceil(steps / ROUNDS)
    trainer = Trainer(initial, scale_index, np.ones(n_columns + 1), 0, steps_per_round * ROUNDS, rng, LEARNING_RATE)

    def mask_at_random(rows: Ints) -> tuple[Floats, Floats]:
        """Return the rows' inputs with at least one cell of each masked, and the values of just those cells."""
        is_masked = rng.random((len(rows), n_columns), np.float32) < MASK_RATE - 1 / n_columns
        is_masked[np.arange(len(rows)), rng.integers(n_columns, size=len(rows))] = True
        row_values = values[rows]
        return mask_inputs(inputs[rows], input_columns, is_masked | np.isnan(row_values)), np.where(
            is_masked, row_values, np.nan
        )

    training_rows = np.flatnonzero(~is_held_out)
    validation_rows = np.flatnonzero(is_held_out)[:VALIDATION_ROWS]
    validation_inputs, validation_values = mask_at_random(
        np.resize(validation_rows, VALIDATION_MASKS * VALIDATION_ROWS)
    )

    def compute_gradient(targets: Floats, outputs: Floats) -> Floats:
        return heads.compute_gradient_and_errors(outputs, targets, huber_delta)[0]

    def compute_losses(network: Network) -> Floats:
        outputs = network.forward(validation_inputs).outputs
        _, squared_errors = heads.compute_gradient_and_errors(outputs, validation_values, huber_delta)
        return np.asarray(squared_errors.sum(axis=0) + 1e-3)

    constant_losses = compute_losses(initial)
    best = trainer.get_averaged_network()
    lowest_loss = 1.0
    best_round = -1
    trainer.set_dropout(MAX_DROPOUT * min(1, (FULL_DROPOUT_ROWS / len(training_rows)) ** 0.5))
    for round_index in range(ROUNDS):
        for _ in range(steps_per_round):
            batch, targets = mask_at_random(training_rows[rng.integers(len(training_rows), size=BATCH_SIZE)])
            trainer.step(batch, partial(compute_gradient, targets))
        network = trainer.get_averaged_network()
        # The square root keeps noisy columns from dominating those that can be predicted accurately.
        loss = float(np.mean(np.sqrt(compute_losses(network) / constant_losses)))
        if loss < lowest_loss or round_index == 0:
            best = network
            lowest_loss = loss
            best_round = round_index
        if round_index - best_round >= EARLY_STOPPING_ROUNDS:
            break
    return best


def predict_masked_columns(
    network: Network, inputs: Floats, input_columns: Ints, is_masked: Mask, outputs: dict[int, slice]
) -> list[Floats]:
    """Return, for each column in `outputs`, its (rows, column outputs) when that column is masked too.

    The arithmetic is in fixed point, so no row's result depends on the other rows.
    """
    masked = quantise(mask_inputs(inputs, input_columns, is_masked).astype(float), ACTIVATION_STEP)
    sums = masked @ network.quantised.input_weights
    linear_start = network.linear_start
    predictions = []
    for column, span in outputs.items():
        # Masking one more column changes only its inputs and its entry in the mask, so the sums are just corrected.
        changed = np.append(np.flatnonzero(input_columns == column), len(input_columns) + column)
        change = -masked[:, changed]
        change[:, -1] += 1
        head = network.get_head(span.start, span.stop)
        head_sums = change @ head.input_weights[changed]
        head_sums[:, :linear_start] += sums[:, :linear_start]
        head_sums[:, linear_start:] += sums[:, linear_start:][:, span]
        predictions.append(head.activate(head_sums, is_exact=True).outputs)
    return predictions
