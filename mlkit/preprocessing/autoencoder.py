"""An autoencoder that is initialised with the principal components."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats
from mlkit.core.learn.network import Adam
from mlkit.core.learn.pca import Pca

# Set by hand.
HIDDEN_UNITS = 48
STEPS = 3000
BATCH_SIZE = 128
LEARNING_RATE = 0.004
FINAL_RATE_FRACTION = 0.02
"""Approximate fraction of `LEARNING_RATE` reached by linear decay over the second half of the steps."""
MAX_SCORED_ROWS = 50_000


class TanhNetwork:
    """A linear map plus two tanh layers, whose weights are views of one flat vector of parameters."""

    def __init__(self, parameters: Floats, input_count: int, output_count: int) -> None:
        shapes = self._get_layer_shapes(input_count, output_count)
        parts = np.split(parameters, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        self.layers = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    @staticmethod
    def _get_layer_shapes(input_count: int, output_count: int) -> list[tuple[int, int]]:
        hidden = HIDDEN_UNITS
        return [
            (input_count, output_count),
            (input_count, hidden),
            (1, hidden),
            (hidden, hidden),
            (1, hidden),
            (hidden, output_count),
        ]

    @classmethod
    def initialize_parameters(cls, linear: Floats, rng: np.random.Generator) -> Floats:
        """Return flat parameters for which the network equals the (inputs, outputs) map `linear`."""
        _, *inner, last = cls._get_layer_shapes(*linear.shape)
        random_weights = [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in inner]
        return np.concatenate([part.ravel() for part in (linear, *random_weights, np.zeros(last))])

    def forward(self, rows: Floats) -> Floats:
        """Return the (rows, outputs) matrix, and cache the activations for `backward`."""
        linear, first, first_bias, second, second_bias, last = self.layers
        hidden_1 = np.tanh(rows @ first + first_bias)
        hidden_2 = np.tanh(hidden_1 @ second + second_bias)
        self._activations = rows, hidden_1, hidden_2
        return np.asarray(rows @ linear + hidden_2 @ last)

    def backward(self, output_gradient: Floats) -> tuple[Floats, Floats]:
        """Return the gradients with respect to the flat parameters and to the (rows, inputs) of the last `forward`."""
        linear, first, _, second, _, last = self.layers
        rows, hidden_1, hidden_2 = self._activations
        gradient_2 = output_gradient @ last.T * (1 - hidden_2**2)
        gradient_1 = gradient_2 @ second.T * (1 - hidden_1**2)
        layer_gradients = [
            rows.T @ output_gradient,
            rows.T @ gradient_1,
            gradient_1.sum(axis=0),
            hidden_1.T @ gradient_2,
            gradient_2.sum(axis=0),
            hidden_2.T @ output_gradient,
        ]
        input_gradient = output_gradient @ linear.T + gradient_1 @ first.T
        return np.concatenate([part.ravel() for part in layer_gradients]), input_gradient


class Autoencoder(NamedTuple):
    """The encoder of a trained autoencoder."""

    encoder: Floats
    """The flat parameters of a `TanhNetwork`."""
    input_scale: float
    """Divisor applied to the inputs."""
    explained_variance_ratio: float
    """Fraction of the training variance that is reconstructed."""

    @classmethod
    def fit(cls, centred: Floats, pca: Pca, seed: int) -> "Autoencoder":
        """Train on `centred` (rows, coordinates). The `pca` solution is kept unless training improves on it."""
        rng = np.random.default_rng(seed)
        width, component_count = pca.directions.shape
        input_scale = float(np.sqrt(np.mean(centred**2))) or 1.0
        rows = np.ascontiguousarray(centred / input_scale, np.float32)
        initial_encoder = TanhNetwork.initialize_parameters(pca.directions, rng)
        initial_decoder = TanhNetwork.initialize_parameters(pca.directions.T, rng)
        adam = Adam(np.append(initial_encoder, initial_decoder).astype(np.float32))
        encoder_parameters, decoder_parameters = np.split(adam.parameters, [len(initial_encoder)])
        encoder = TanhNetwork(encoder_parameters, width, component_count)
        decoder = TanhNetwork(decoder_parameters, component_count, width)
        for step in range(1, STEPS + 1):
            batch = rows.take(rng.integers(len(rows), size=BATCH_SIZE), axis=0)
            errors = decoder.forward(encoder.forward(batch)) - batch
            decoder_gradient, code_gradient = decoder.backward(errors / BATCH_SIZE)
            encoder_gradient, _ = encoder.backward(code_gradient)
            schedule = min(1, 2 + FINAL_RATE_FRACTION - 2 * step / STEPS)
            adam.step(np.append(encoder_gradient, decoder_gradient), LEARNING_RATE * schedule)
        sample = rows[:: 1 + len(rows) // MAX_SCORED_ROWS]
        mse = np.mean((decoder.forward(encoder.forward(sample)) - sample) ** 2)
        variance_ratio = 1 - float(mse / (np.mean(sample**2) or 1))
        if variance_ratio <= pca.variance_ratios.sum():
            return cls(initial_encoder, input_scale, float(pca.variance_ratios.sum()))
        return cls(encoder_parameters.astype(float), input_scale, variance_ratio)

    def encode(self, centred: Floats, component_count: int) -> Floats:
        """Return the (rows, components) codes of `centred` (rows, coordinates)."""
        return (
            TanhNetwork(self.encoder, centred.shape[1], component_count).forward(centred / self.input_scale)
            * self.input_scale
        )
