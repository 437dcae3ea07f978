"""The masked network's output heads and leave-one-column-out predictions."""

import numpy as np
import oracle
from pytest import approx
from scipy.special import log_softmax

from mlkit.core.learn.network import Network
from mlkit.modeling.masked_network import OutputHeads, mask_inputs, predict_masked_columns


def test_category_and_scale_gradients_match_likelihoods():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(6, 5)) / 3
    values = np.column_stack([rng.normal(size=6) / 2, np.arange(6) % 3])
    values[0, 0] = values[1, 1] = np.nan

    def compute_loss():
        laplace_loss = outputs[1:, 1] + np.abs(outputs[1:, 0] - values[1:, 0]) / np.exp(outputs[1:, 1])
        observed_rows = np.flatnonzero(~np.isnan(values[:, 1]))
        return (
            laplace_loss.sum() / 2 - log_softmax(outputs[:, 2:], axis=1)[observed_rows, observed_rows % 3].sum()
        ) / 6

    gradient, _ = OutputHeads(np.array([0, 3])).compute_gradient_and_errors(outputs, values, huber_delta=6.0)
    assert gradient[:, 1:] == approx(oracle.compute_numeric_gradient(compute_loss, outputs)[:, 1:], abs=1e-6)
    assert np.sign(gradient[:, 0]).tolist() == np.sign(np.nan_to_num(outputs[:, 0] - values[:, 0])).tolist()


def test_leave_one_column_out_equals_masking():
    rng = np.random.default_rng(0)
    input_columns = np.array([0, 0, 1, 2, 2])
    network = Network.from_random(np.ones(8), 12, 4, 6, rng)
    inputs = rng.normal(size=(20, 5)).astype(np.float32)
    is_masked = rng.random((20, 3)) < 0.2
    output_slices = {column: slice(2 * column, 2 * column + 2) for column in range(3)}
    for column, actual in enumerate(predict_masked_columns(network, inputs, input_columns, is_masked, output_slices)):
        masked_inputs = mask_inputs(inputs, input_columns, is_masked | (np.arange(3) == column))
        assert actual == approx(network.forward(masked_inputs).outputs[:, output_slices[column]], abs=2e-3)
