"""The embedding network."""

import numpy as np
from pytest import approx

from mlkit.core.learn.network import Network


def test_network_sum_is_additive_and_batch_invariant():
    rng = np.random.default_rng(0)
    networks = [
        Network.from_random(np.ones(50), 20, 6, 4, rng).project_outputs(rng.normal(size=(4, 3))) for _ in range(3)
    ]
    summed_network = Network.from_sum(networks)
    inputs = rng.normal(size=(301, 50))
    outputs = summed_network.forward_exact(inputs)
    assert outputs == approx(sum(network.forward(inputs).outputs for network in networks), abs=2e-3)
    assert all((summed_network.forward_exact(inputs[start:]) == outputs[start:]).all() for start in (1, 7, 300))
