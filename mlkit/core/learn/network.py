"""Small neural networks and their optimisers.

The network is a linear map plus one hidden layer of ReLUs. The first few hidden units are gated linear units (GLUs):
each is multiplied by a linear function of the inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, dot_rows
from mlkit.core.lazy import lazy

BETA_1 = 0.9
EPSILON = 1e-8
"""Both are the defaults of Kingma and Ba (2015)."""
BETA_2 = 0.99
"""Heuristic."""
MEAN_UPDATE = 0.1
SQUARE_UPDATE = 0.01
"""1 - BETA_1 and 1 - BETA_2, as literals because the subtraction would round."""
MOMENTUM_UPDATE = 0.2
"""The weight of the newest gradient in Muon's momentum. Heuristic."""
_NEWTON_SCHULZ = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (2.88, -3.14, 1.2))
"""Three odd quintics whose composition maps singular values above about 0.02 to near 1."""

ACTIVATION_STEP = 2.0**-13
WEIGHT_STEP = 2.0**-16
MAX_ACTIVATION = 2.0**10
"""With these three, every product and sum is exact in float64, so no result depends on the BLAS summation order."""

# Heuristic values.
INPUT_LEARNING_RATE = 0.006
OUTPUT_LEARNING_RATE = 0.004
SCALE_LEARNING_RATE = 0.07
INITIAL_GAIN = 0.3
"""The factor on all initial weights but those that feed the ReLUs."""
MIN_LOG_SCALE = -4.6
"""A scale of 0.01 effectively removes an input, but can still recover."""
WARM_UP_STEPS = 10
AVERAGED_STEPS = 10
"""The approximate window of the moving average of the weights, in steps."""
_DROPOUT_BUFFER_SIZE = 1 << 18


class Adam:
    """The Adam optimizer (Kingma and Ba, 2015)."""

    def __init__(self, parameters: Floats) -> None:
        self.parameters = parameters
        self._mean = np.zeros_like(parameters)
        self._square = np.zeros_like(parameters)
        self._steps = 0

    def step(self, gradient: Floats, learning_rate: float) -> None:
        """Update the parameters from a gradient of their shape."""
        self._steps += 1
        self._mean += MEAN_UPDATE * (gradient - self._mean)
        self._square += SQUARE_UPDATE * (gradient**2 - self._square)
        step_size = learning_rate / (1 - BETA_1**self._steps)
        unbiased_square = self._square / (1 - BETA_2**self._steps)
        self.parameters -= step_size * self._mean / (np.sqrt(unbiased_square) + EPSILON)


class Muon:
    """The Muon optimizer for a matrix: momentum with all singular values brought near 1 (Jordan and others, 2024).

    Overlapping inputs leave some directions with tiny gradients, which Adam would take thousands of steps to follow.
    """

    def __init__(self, parameters: Floats) -> None:
        self.parameters = parameters
        self._momentum = np.zeros_like(parameters)

    def step(self, gradient: Floats, learning_rate: float) -> None:
        """Update the parameters from a gradient of their shape."""
        self._momentum += MOMENTUM_UPDATE * (gradient - self._momentum)
        is_tall = gradient.shape[0] > gradient.shape[1]
        direction = self._momentum if is_tall else self._momentum.T
        direction = direction / (np.linalg.norm(direction) + 1e-12)
        # Each iteration multiplies the direction by a polynomial of its Gram matrix, so only the last needs its size.
        gram = direction.T @ direction
        polynomials: list[Floats] = []
        for linear, cubic, quintic in _NEWTON_SCHULZ:
            gram = polynomials[-1] @ gram @ polynomials[-1] if polynomials else gram
            polynomials.append(quintic * (gram @ gram) + cubic * gram)
            polynomials[-1].flat[:: len(gram) + 1] += linear
        direction = direction @ reduce(np.matmul, polynomials)
        # An entry then moves by about the learning rate, as under Adam.
        direction *= learning_rate * max(gradient.shape) ** 0.5
        self.parameters -= direction if is_tall else direction.T


def quantise(values: Floats, step: float) -> Floats:
    """Round float64 values in place to multiples of `step`, a power of two, and return them."""
    # Adding a large offset rounds away the low-order bits.
    offset = 1.5 * 2.0**52 * step
    values += offset
    values -= offset
    return values


class Activations(NamedTuple):
    """The result of a forward pass, with what the backward pass needs of it."""

    outputs: Floats
    """(rows, outputs)."""
    hidden: Floats
    """(rows, hidden units)."""
    glu_values: Floats
    glu_multipliers: Floats
    """Both (rows, GLUs): the two factors of each GLU."""


@dataclass(frozen=True)
class Network:
    """The weights of a network."""

    input_weights: Floats
    """(inputs, hidden units + GLUs + outputs): to the ReLUs, to the GLUs' multipliers, and directly to the outputs."""
    bias: Floats
    """(hidden units,)."""
    output_weights: Floats
    """(hidden units, outputs)."""

    @classmethod
    def from_random(
        cls, variances: Floats, n_hidden: int, n_glu: int, n_outputs: int, rng: np.random.Generator
    ) -> "Network":
        """Return a float32 network with random weights, scaled for inputs with these (inputs,) variances."""
        input_weights = rng.standard_normal((len(variances), n_hidden + n_glu + n_outputs))
        input_weights /= np.sqrt(variances.sum() + 1e-3)
        input_weights[:, n_hidden:] *= INITIAL_GAIN
        output_weights = INITIAL_GAIN * rng.standard_normal((n_hidden, n_outputs)) / np.sqrt(n_hidden)
        bias = INITIAL_GAIN * rng.standard_normal(n_hidden)
        return cls(input_weights.astype(np.float32), bias.astype(np.float32), output_weights.astype(np.float32))

    @property
    def parameters(self) -> tuple[Floats, Floats, Floats]:
        """The three arrays of weights, in the order of the fields."""
        return self.input_weights, self.bias, self.output_weights

    @property
    def n_hidden(self) -> int:
        """The number of hidden units, GLUs included."""
        return len(self.bias)

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return int(self.output_weights.shape[1])

    @property
    def linear_start(self) -> int:
        """The first column of `input_weights` that connects directly to an output."""
        return int(self.input_weights.shape[1]) - self.n_outputs

    def activate(self, sums: Floats, dropout_mask: Floats | None = None, is_exact: bool = False) -> Activations:
        """Return the activations, given `sums = inputs @ input_weights`.

        `dropout_mask` is (rows, hidden units), and multiplies those units. `is_exact` quantises them.
        """
        n_hidden = self.n_hidden
        linear_start = self.linear_start
        n_glu = linear_start - n_hidden
        hidden = sums[:, :n_hidden] + self.bias
        np.clip(hidden, 0, MAX_ACTIVATION, out=hidden)
        if dropout_mask is not None:
            hidden *= dropout_mask
        glu_values = hidden[:, :n_glu].copy()
        glu_multipliers = sums[:, n_hidden:linear_start] + 1
        hidden[:, :n_glu] *= glu_multipliers
        if is_exact:
            quantise(hidden, ACTIVATION_STEP)
        outputs = hidden @ self.output_weights
        outputs += sums[:, linear_start:]
        return Activations(outputs, hidden, glu_values, glu_multipliers)

    def forward(self, inputs: Floats, dropout_mask: Floats | None = None) -> Activations:
        """Return the activations for a (rows, inputs) matrix."""
        return self.activate(inputs @ self.input_weights, dropout_mask)

    def forward_exact(self, inputs: Floats) -> Floats:
        """Return (rows, outputs) in fixed point, so that equal rows get equal outputs in any batch."""
        sums = quantise(inputs.astype(float), ACTIVATION_STEP) @ self.quantised.input_weights
        outputs = self.quantised.activate(sums, is_exact=True).outputs
        return quantise(np.clip(outputs, -MAX_ACTIVATION, MAX_ACTIVATION), ACTIVATION_STEP)

    def backward(
        self, inputs: Floats, activations: Activations, output_gradient: Floats, dropout_mask: Floats | None = None
    ) -> "Network":
        """Return the loss's gradient at every weight, as a network, given its (rows, outputs) gradient."""
        n_hidden = self.n_hidden
        linear_start = self.linear_start
        n_glu = linear_start - n_hidden
        hidden_gradient = output_gradient @ self.output_weights.T
        sums_gradient = np.empty((len(inputs), self.input_weights.shape[1]), inputs.dtype)
        sums_gradient[:, n_hidden:linear_start] = hidden_gradient[:, :n_glu] * activations.glu_values
        sums_gradient[:, linear_start:] = output_gradient
        hidden_gradient[:, :n_glu] *= activations.glu_multipliers
        hidden_gradient *= activations.hidden != 0
        sums_gradient[:, :n_hidden] = hidden_gradient if dropout_mask is None else hidden_gradient * dropout_mask
        return Network(
            input_weights=inputs.T @ sums_gradient,
            bias=sums_gradient[:, :n_hidden].sum(axis=0),
            output_weights=activations.hidden.T @ output_gradient,
        )

    def project_outputs(self, matrix: Floats) -> "Network":
        """Return the network whose outputs are this one's times the (outputs, new outputs) `matrix`."""
        to_hidden = self.input_weights[:, : self.linear_start]
        to_outputs = self.input_weights[:, self.linear_start :] @ matrix
        return Network(np.hstack([to_hidden, to_outputs]), self.bias, self.output_weights @ matrix)

    @classmethod
    def from_sum(cls, networks: Sequence["Network"]) -> "Network":
        """Return one network whose outputs are the sum of those of `networks`, which must have the same shape."""
        n_hidden = networks[0].n_hidden
        linear_start = networks[0].linear_start
        n_glu = linear_start - n_hidden
        # The GLUs of all networks must come before any plain unit.
        unit_slices = [(network, slice(n_glu)) for network in networks]
        unit_slices += [(network, slice(n_glu, n_hidden)) for network in networks]
        to_hidden = [network.input_weights[:, units] for network, units in unit_slices]
        to_multipliers = [network.input_weights[:, n_hidden:linear_start] for network in networks]
        to_outputs = np.sum([network.input_weights[:, linear_start:] for network in networks], axis=0)
        return cls(
            input_weights=np.hstack([*to_hidden, *to_multipliers, to_outputs]),
            bias=np.concatenate([network.bias[units] for network, units in unit_slices]),
            output_weights=np.vstack([network.output_weights[units] for network, units in unit_slices]),
        )

    @lazy
    def quantised(self) -> "Network":
        """The network in float64, with its weights rounded to multiples of `WEIGHT_STEP`."""
        return Network(*(quantise(weights.astype(float), WEIGHT_STEP) for weights in self.parameters))

    @lazy
    def _heads(self) -> dict[int, "Network"]:
        return {}

    def get_head(self, start: int, stop: int) -> "Network":
        """Return the quantised network with only the outputs from `start` up to `stop`."""
        if start not in self._heads:
            self._heads[start] = self.quantised.project_outputs(np.eye(self.n_outputs)[:, start:stop])
        return self._heads[start]


class Trainer:
    """A trainer that learns a network's weights and a scale for each input, and keeps a moving average of both.

    Input i is multiplied by `scales[scale_index[i]]`. An L1 penalty on the scales removes inputs that do not help.
    """

    def __init__(
        self,
        initial: Network,
        scale_index: Ints,
        initial_scales: Floats,
        l1_penalty: float,
        steps: int,
        rng: np.random.Generator,
        learning_rate: float = INPUT_LEARNING_RATE,
    ) -> None:
        self._scale_index = scale_index
        self._l1_penalty = l1_penalty
        self._steps = steps
        self._rng = rng
        self._learning_rate = learning_rate
        self._input_weights = Muon(initial.input_weights)
        self._bias = Adam(initial.bias)
        self._output_weights = Adam(initial.output_weights)
        self._log_scales = Adam(np.log(initial_scales).astype(np.float32))
        self.step_count = 0
        self._dropout_noise = rng.random(_DROPOUT_BUFFER_SIZE, np.float32)
        self.set_dropout(0)
        self._average = [weights.copy() for weights in self._build_network().parameters]

    def set_dropout(self, rate: float) -> None:
        """Set the fraction of hidden units dropped in subsequent steps."""
        self._dropout_masks = ((self._dropout_noise >= rate) / (1 - rate)).astype(np.float32)

    @property
    def scales(self) -> Floats:
        """The current input scales, of shape (scales,)."""
        return np.asarray(np.exp(self._log_scales.parameters))

    def _build_network(self) -> Network:
        input_weights = self._input_weights.parameters * self.scales[self._scale_index, None]
        return Network(input_weights, self._bias.parameters, self._output_weights.parameters)

    def get_averaged_network(self) -> Network:
        """Return a copy of the moving average of the network, with the scales folded into its weights."""
        return Network(*(weights.copy() for weights in self._average))

    def step(self, inputs: Floats, loss_gradient: Callable[[Floats], Floats]) -> None:
        """Take one step on a (rows, inputs) batch. `loss_gradient` maps the outputs to the gradient at them."""
        network = self._build_network()
        # A random window into a precomputed buffer is as good as fresh random numbers, and free.
        size = len(inputs) * network.n_hidden
        start = self._rng.integers(len(self._dropout_masks) - size)
        dropout_mask = self._dropout_masks[start : start + size].reshape(len(inputs), -1)
        activations = network.forward(inputs, dropout_mask)
        gradient = network.backward(inputs, activations, loss_gradient(activations.outputs), dropout_mask)

        self.step_count += 1
        # Early updates have a larger weight, so that the random initialisation decays quickly.
        update_weight = max(1 / AVERAGED_STEPS, 4 / (self.step_count + 3))
        for average, weights in zip(self._average, network.parameters, strict=True):
            average += update_weight * (weights - average)

        warm_up = min(1, self.step_count / WARM_UP_STEPS)
        schedule = warm_up * (1 - self.step_count / (self._steps + 1))
        scales = self.scales
        per_input = dot_rows(gradient.input_weights, network.input_weights)
        scale_gradient = np.bincount(self._scale_index, per_input) / scales + self._l1_penalty
        self._log_scales.step(scale_gradient.astype(np.float32), SCALE_LEARNING_RATE * schedule)
        np.maximum(self._log_scales.parameters, MIN_LOG_SCALE, out=self._log_scales.parameters)
        input_gradient = gradient.input_weights * scales[self._scale_index, None]
        self._input_weights.step(input_gradient, self._learning_rate * schedule)
        self._bias.step(gradient.bias, OUTPUT_LEARNING_RATE * schedule)
        self._output_weights.step(gradient.output_weights, OUTPUT_LEARNING_RATE * schedule)
