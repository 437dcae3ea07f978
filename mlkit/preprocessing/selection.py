"""reduce --method select: forward selection, by permutation importance on the residuals of the selected features."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlkit.core.arrays import Floats, Ints
from mlkit.core.learn.nca import BaseLearner, NcaHyperparameters, NcaTrainingSet, compute_soft_vote, fit_ensemble
from mlkit.core.learn.one_hot import fill_with_mean
from mlkit.core.learn.scaling import fit_scaling, scale_values
from mlkit.core.learn.target_encoding import encode_label_vectors
from mlkit.core.parallel import parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.errors import UsageError
from mlkit.log_messages import format_count
from mlkit.modeling.cross_validation import select_labelled
from mlkit.modeling.input_checks import warn_on_leakage
from mlkit.preprocessing.options import Reduce
from mlkit.supervised.auto.learned_space import preprocess_rows

MAX_SAMPLE_ROWS = 6000
"""Maximum rows used for selection. Set by hand."""
FIRST_ROUND = NcaHyperparameters(n_estimators=2, steps=180)
"""Hyperparameters of the first round, which ranks all features against the labels. Set by hand."""
LATER_ROUNDS = NcaHyperparameters(n_estimators=1, steps=90)
"""Hyperparameters of later rounds: shorter training than --auto, but enough to rank features. Set by hand."""
MAX_ROUNDS = 10
"""Maximum rounds. If more features are requested, each round adds several. Set by hand."""
RESIDUAL_REFERENCE_ROWS = 1024
"""Maximum reference rows in the vote that gives the residuals. Set by hand."""
IMPORTANCE_REFERENCE_ROWS = 512
"""Approximate maximum of reference rows in the vote with a permuted feature. Set by hand."""
CANDIDATES_PER_PICK = 3
"""Top-ranked candidates considered per feature that a round adds. Set by hand."""
REDUNDANT_CORRELATION = 0.95
"""Absolute correlation with a higher-ranked candidate above which a candidate is skipped. Set by hand."""


def _compute_residuals(data: NcaTrainingSet, inputs: Floats, targets: Floats, seed: int) -> Floats:
    """Return the (rows, targets) residuals of a soft vote on `inputs`, in which each half predicts the other."""
    [learner] = fit_ensemble(replace(data, compute_inputs=lambda indices: inputs[indices]), LATER_ROUNDS, seed)
    embedding = learner.network.forward(inputs).outputs
    first, second = np.array_split(np.random.default_rng(seed).permutation(len(inputs)), 2)
    residuals = targets.copy()
    for queries, others in ((first, second), (second, first)):
        reference = others[:RESIDUAL_REFERENCE_ROWS]
        residuals[queries] -= compute_soft_vote(embedding[queries], embedding[reference], targets[reference])
    return residuals


def _compute_permuted_losses(
    learner: BaseLearner, inputs: Floats, input_features: Ints, targets: Floats, feature_indices: list[int]
) -> list[float]:
    """Return the squared validation loss of `learner` with each of `feature_indices` permuted in turn."""
    network = learner.network
    reference_rows = learner.training_rows[:: 1 + len(learner.training_rows) // IMPORTANCE_REFERENCE_ROWS]
    reference = network.forward(inputs[reference_rows]).outputs
    queries = inputs[learner.validation_rows]
    y_true = targets[learner.validation_rows]
    preactivations = queries @ network.input_weights

    def compute_loss(feature_index: int) -> float:
        is_permuted = input_features == feature_index
        change = (np.roll(queries[:, is_permuted], 1, axis=0) - queries[:, is_permuted]) @ network.input_weights[
            is_permuted
        ]
        predicted = compute_soft_vote(
            network.activate(preactivations + change).outputs, reference, targets[reference_rows]
        )
        return float(((predicted - y_true) ** 2).sum())

    return parallel_map(compute_loss, feature_indices)


def _compute_importances(
    learners: list[BaseLearner], inputs: Floats, input_features: Ints, targets: Floats
) -> dict[int, float]:
    """Return each feature's increase in validation loss when permuted. `input_features` maps inputs to features."""
    importances: dict[int, float] = dict.fromkeys(input_features.tolist(), 0.0)
    feature_indices = list(importances)
    for learner in learners:
        # No feature has index -1, so that entry is the unpermuted loss.
        baseline_loss, *permuted_losses = _compute_permuted_losses(
            learner, inputs, input_features, targets, [-1, *feature_indices]
        )
        for feature_index, loss in zip(feature_indices, permuted_losses, strict=True):
            importances[feature_index] = importances[feature_index] + loss - baseline_loss
    return importances


def _select_non_redundant(ranked: list[int], rows: Dataset, count: int) -> list[int]:
    """Return the first `count` features of `ranked`, placing last any that is highly correlated with an earlier one."""
    columns = rows.points[:, rows.schema.starts[ranked[: CANDIDATES_PER_PICK * count]]]
    standardised = fill_with_mean(scale_values(columns, *fit_scaling(columns, "standard")))
    are_correlated = np.abs(standardised.T @ standardised) > REDUNDANT_CORRELATION * len(rows)
    is_redundant = np.triu(are_correlated, 1).any(axis=0)
    return [ranked[index] for index in np.argsort(is_redundant, kind="stable")[:count]]


@dataclass(frozen=True)
class FeatureSelection:
    """The features chosen by forward selection."""

    selected_indices: Ints
    """Feature indices, in order of selection."""

    @classmethod
    def fit(cls, rows: Dataset, params: Reduce) -> "FeatureSelection":
        """Select the --keep features that jointly predict the labels best."""
        requested_count = params.keep or 1
        seed = params.seed
        rows = select_labelled(rows)
        if requested_count > len(rows.features):
            raise UsageError(f"--keep {requested_count} is more than the {format_count(len(rows.features), 'feature')}")
        warn_on_leakage(rows)
        rows = rows.take(sample_indices(len(rows), MAX_SAMPLE_ROWS, seed))
        _, data, scale_features = preprocess_rows(rows, seed)
        inputs = data.compute_inputs(np.arange(len(rows)))
        data = replace(data, compute_inputs=lambda indices: inputs[indices])
        input_features = scale_features[data.scale_index]
        targets = encode_label_vectors(data.labels, seed).astype(np.float32)

        importances = _compute_importances(fit_ensemble(data, FIRST_ROUND, seed), inputs, input_features, targets)
        per_round = math.ceil(requested_count / MAX_ROUNDS)
        selected: list[int] = []
        while True:
            candidates = set(range(len(rows.features))) - set(selected)
            ranked = sorted(candidates, key=lambda index: (-importances.get(index, -np.inf), index))
            selected += _select_non_redundant(ranked, rows, min(per_round, requested_count - len(selected)))
            if len(selected) == requested_count:
                return cls(np.array(selected))
            residuals = _compute_residuals(data, inputs * np.isin(input_features, selected), targets, seed)
            residuals /= residuals.std() or 1
            learners = fit_ensemble(replace(data, labels=residuals), LATER_ROUNDS, seed)
            importances = _compute_importances(learners, inputs, input_features, residuals)
