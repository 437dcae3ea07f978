"""Analytic gradients against central differences."""

import numpy as np
import oracle
import pytest
from pytest import approx

from mlkit.core.learn.nca import LOG_LOSS_FLOOR, LOG_LOSS_WEIGHT, MSE_FLOOR, compute_nca_gradient
from mlkit.core.learn.network import Network
from mlkit.preprocessing.autoencoder import TanhNetwork


def test_autoencoder_gradients():
    rng = np.random.default_rng(0)
    parameters = TanhNetwork.initialize_parameters(rng.normal(size=(3, 2)), rng)
    parameters += rng.normal(size=len(parameters)) / 10
    inputs = rng.normal(size=(5, 3))
    targets = rng.normal(size=(5, 2))
    network = TanhNetwork(parameters, 3, 2)

    def compute_loss():
        return ((network.forward(inputs) - targets) ** 2).sum() / 2

    parameter_gradient, input_gradient = network.backward(network.forward(inputs) - targets)
    assert parameter_gradient == approx(oracle.compute_numeric_gradient(compute_loss, parameters), abs=1e-6)
    assert input_gradient == approx(oracle.compute_numeric_gradient(compute_loss, inputs), abs=1e-6)


def cast_to_float64(network):
    return Network(*(weights.astype(float) for weights in vars(network).values()))


def test_network_gradients():
    rng = np.random.default_rng(0)
    network = cast_to_float64(Network.from_random(np.ones(4), 6, 2, 3, rng))
    inputs, targets = np.split(rng.normal(size=(9, 7)), [4], axis=1)
    dropout_mask = (rng.random((9, 6)) > 0.3) / 0.7

    def compute_loss():
        return ((network.forward(inputs, dropout_mask).outputs - targets) ** 2).sum() / 2

    activations = network.forward(inputs, dropout_mask)
    gradients = network.backward(inputs, activations, activations.outputs - targets, dropout_mask)
    for name, weights in vars(network).items():
        assert getattr(gradients, name) == approx(oracle.compute_numeric_gradient(compute_loss, weights), abs=1e-6)


@pytest.mark.parametrize("is_classification", [True, False])
def test_nca_gradient(is_classification):
    rng = np.random.default_rng(0)
    groups = np.array([0, 0, *range(1, 11)])
    embedding = rng.normal(size=(12, 3))
    targets = np.eye(3)[np.arange(12) % 3] if is_classification else rng.normal(size=(12, 1))

    def compute_loss():
        weights = np.exp(-np.linalg.norm(embedding[:, None] - embedding, axis=2)) * (groups[:, None] != groups)
        predicted = weights @ targets / weights.sum(axis=1, keepdims=True)
        mean_squared_error = ((predicted - targets) ** 2).sum(axis=1).mean()
        if not is_classification:
            return np.sqrt(mean_squared_error + MSE_FLOOR)
        log_loss = -(targets * np.log(predicted + LOG_LOSS_FLOOR)).sum(axis=1).mean()
        return (1 - LOG_LOSS_WEIGHT) * mean_squared_error + LOG_LOSS_WEIGHT * log_loss

    assert compute_nca_gradient(embedding, targets, is_classification, groups) == approx(
        oracle.compute_numeric_gradient(compute_loss, embedding), abs=1e-6
    )
