"""Selection of the kernel and the vote corrections of --auto, on the validation rows of its networks."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, divide
from mlkit.core.learn.nca import BaseLearner, NcaTrainingSet
from mlkit.core.learn.scaling import compute_mean_and_std, scale_values
from mlkit.core.parallel import parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.options.learning import PredictOptions
from mlkit.supervised.additive import AdditiveModel
from mlkit.supervised.auto.exact_matches import ExactMatchIndex
from mlkit.supervised.auto.kernel_smoother import (
    Kernel,
    KernelSmoother,
    compute_squared_losses,
    list_candidate_kernels,
    select_prior_weight,
)
from mlkit.supervised.options import Classify
from mlkit.supervised.trend import fit_trend
from mlkit.supervised.vote import compute_class_weights

MAX_POOL_ROWS = 20_000
"""Maximum number of training rows that vote during kernel selection. Set by hand."""


class HeldOutResiduals(NamedTuple):
    """Errors, spreads and predicted values of held-out rows, each of shape (rows,), for interval calibration."""

    errors: Floats
    spreads: Floats
    values: Floats


class VoteCorrections(NamedTuple):
    """Corrections applied to the kernel estimate."""

    match_pseudo_count: float
    """Weight of the kernel estimate, in exact matches of the query."""
    trend: AdditiveModel | None = None
    trend_weight: float = 0.0
    """Fraction of the trend difference between a neighbour and the query that is added to the neighbour's label."""
    bias: float = 0.0
    """Offset added to a regression estimate, in spreads, so that predictions sum to the true total."""


class KernelCalibration(NamedTuple):
    """Everything that is selected on the validation rows."""

    kernel: Kernel
    held_out: HeldOutResiduals | None
    corrections: VoteCorrections


def resolve_class_weights(rows: Dataset, params: PredictOptions) -> Floats | None:
    """Return the class weights, of shape (classes,), or None for regression."""
    return compute_class_weights(rows, params.balance) if isinstance(params, Classify) else None


def compute_label_scaling(labels: Floats) -> tuple[float, float]:
    """Return the mean and standard deviation that standardise numeric `labels` for the smoother."""
    mean, deviation = compute_mean_and_std(labels)
    return mean, deviation or 1.0


def is_mean_aggregate(params: PredictOptions) -> bool:
    """Return whether labels are averaged, which holds unless --aggregate median is set."""
    return getattr(params, "aggregate", "mean") == "mean"


class _KernelValidation:
    """Estimates of each network on its own validation rows, under every candidate kernel."""

    def __init__(
        self, rows: Dataset, params: PredictOptions, data: NcaTrainingSet, learners: list[BaseLearner]
    ) -> None:
        self.training = rows
        self.params = params
        self.rows: Ints = np.concatenate([learner.validation_rows for learner in learners])
        self.kernels = list_candidate_kernels(params.k, params.weights, has_far_rows=is_mean_aggregate(params))
        self.pool = sample_indices(len(rows), MAX_POOL_ROWS, params.seed)
        self._data = data
        self._learners = learners

    def compute_estimates(self, labels: AnyArray, covariates: Floats | None = None) -> tuple[Floats, Floats]:
        """Return estimates of shape (kernels, validation rows, ...) and their prior, given the `labels` of the pool."""
        pool_inputs = self._data.compute_inputs(self.pool)
        weights = resolve_class_weights(self.training, self.params)

        def evaluate_kernels(learner: BaseLearner) -> tuple[Floats, Floats]:
            is_training = np.isin(self.pool, learner.training_rows)
            embedding = learner.network.forward(pool_inputs).outputs[is_training]
            queries = learner.network.forward(self._data.compute_inputs(learner.validation_rows)).outputs
            training_covariates = None if covariates is None else covariates[is_training]
            smoother = KernelSmoother(
                embedding,
                labels[is_training],
                weights,
                self.params.seed,
                self.params.ties == "first",
                training_covariates,
            )
            return smoother.evaluate_kernels(queries.astype(float), self.kernels), smoother.prior

        by_learner, priors = zip(*parallel_map(evaluate_kernels, self._learners), strict=True)
        return np.concatenate(by_learner, axis=1), np.mean(priors, axis=0)


def _calibrate_classification(validation: _KernelValidation) -> KernelCalibration:
    rows = validation.training
    labels = rows.y_true.astype(np.intp)
    y_true = labels[validation.rows]
    by_kernel, prior = validation.compute_estimates(labels[validation.pool])
    weights = resolve_class_weights(rows, validation.params)
    assert weights is not None
    best = int(
        np.argmin([compute_squared_losses(estimates, y_true, True) @ weights[y_true] for estimates in by_kernel])
    )
    prior_weight = select_prior_weight(by_kernel[best], y_true, prior, weights[y_true], len(rows), True)
    estimates = (1 - prior_weight) * by_kernel[best] + prior_weight * prior
    pseudo_count = ExactMatchIndex(rows.points, labels, weights).select_pseudo_count(validation.rows, estimates)
    return KernelCalibration(
        validation.kernels[best]._replace(prior_weight=prior_weight), None, VoteCorrections(pseudo_count)
    )


def _fit_trend_weight(errors: Floats, adjustments: Floats) -> float:
    """Return the coefficient of `adjustments`, clipped to [0, 1], that minimises the squared error."""
    return float(np.clip(divide(errors @ adjustments, adjustments @ adjustments, 0), 0, 1))


def _estimate_bias(errors: Floats, spreads: Floats, y_true: Floats) -> float:
    """Return the mean error in spreads, with `y_true`, whose population mean is 0, as a control variate."""
    centred = y_true - y_true.mean()
    mean_error = errors.mean() - divide(errors @ centred, centred @ centred, 0) * y_true.mean()
    return float(divide(mean_error, spreads.mean(), 0))


def _calibrate_regression(validation: _KernelValidation, relevance: Floats) -> KernelCalibration:
    rows = validation.training
    is_mean = is_mean_aggregate(validation.params)
    mean, deviation = compute_label_scaling(rows.y_true)
    labels = scale_values(rows.y_true[validation.pool], mean, deviation)
    y_true = scale_values(rows.y_true[validation.rows], mean, deviation)

    trend, loo_trend = fit_trend(rows, relevance, validation.rows, validation.params.seed)
    query_trend = scale_values(loo_trend, mean, deviation) if trend else loo_trend
    pool_trend = (
        scale_values(trend.predict(rows.points).in_range[validation.pool], mean, deviation) if trend else 0 * labels
    )
    by_kernel, prior = validation.compute_estimates(
        labels, np.column_stack([pool_trend, pool_trend * labels, pool_trend**2])
    )

    # The columns of an estimate are the means of y, y^2, t, t*y and t^2, for the labels y and the trend t.
    pairs = [(y_true - estimates[:, 0], query_trend - estimates[:, 2]) for estimates in by_kernel]
    weights = [_fit_trend_weight(errors, adjustments) * is_mean for errors, adjustments in pairs]
    losses = [((errors - weight * shifts) ** 2).sum() for (errors, shifts), weight in zip(pairs, weights, strict=True)]
    best = int(np.argmin(losses))
    kernel = validation.kernels[best]
    weight = weights[best]

    # Convert to moments of the residuals y - weight * t.
    to_residuals = np.array([[1, 0, -weight, 0, 0], [0, 1, 0, -2 * weight, weight**2]]).T
    moments = by_kernel[best] @ to_residuals
    prior = prior @ to_residuals
    if kernel.has_far_rows:
        prior_weight = select_prior_weight(
            moments, y_true - weight * query_trend, prior, np.ones(len(y_true)), len(rows), False
        )
        kernel = kernel._replace(prior_weight=prior_weight)
        moments += prior_weight * (prior - moments)
    spreads = compute_spreads(moments)
    values = moments[:, 0] + weight * query_trend
    bias = _estimate_bias(y_true - values, spreads, y_true) * is_mean
    values = (values + bias * spreads) * deviation + mean

    exact_matches = ExactMatchIndex(rows.points, rows.y_true, None)
    pseudo_count = exact_matches.select_pseudo_count(validation.rows, values[:, None]) if is_mean else np.inf
    held_out = HeldOutResiduals(rows.y_true[validation.rows] - values, spreads * deviation, values)
    return KernelCalibration(kernel, held_out, VoteCorrections(pseudo_count, trend, weight, bias))


def compute_spreads(moments: Floats) -> Floats:
    """Return standard deviations from `moments`: means and mean squares, of shape (rows, 2)."""
    return np.asarray(np.sqrt(np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)))


def calibrate_kernel(
    rows: Dataset, params: PredictOptions, data: NcaTrainingSet, learners: list[BaseLearner], relevance: Floats
) -> KernelCalibration:
    """Return the kernel and the corrections with the lowest loss on the validation rows of `learners`."""
    validation = _KernelValidation(rows, params, data, learners)
    return (
        _calibrate_classification(validation)
        if data.is_classification
        else _calibrate_regression(validation, relevance)
    )
