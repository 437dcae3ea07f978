"""impute --auto on categorical columns: the learned distance, missing predictors and group effects."""

import numpy as np
import pandas as pd
import pytest

import mlkit as api
from mlkit.imputation.auto.categorical import select_group_effects
from mlkit.imputation.auto.column_weights import (
    LOG_LOSS_FLOOR,
    _compute_loss_gradient,
    compute_kernel_weights,
    fit_column_weights,
)


def test_loss_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    squared_distances, classes, batch = rng.random((3, 8)), np.arange(8) % 3, np.arange(3)

    def compute_loss(squared_distances):
        votes = compute_kernel_weights(squared_distances) * (1 - np.eye(3, 8))
        probabilities = (votes * (classes[batch, None] == classes)).sum(axis=1) / votes.sum(axis=1)
        return -np.log(probabilities + LOG_LOSS_FLOOR).mean()

    perturbations = 1e-6 * np.eye(24).reshape(24, 3, 8)
    expected = [
        (compute_loss(squared_distances + perturbation) - compute_loss(squared_distances - perturbation)) / 2e-6
        for perturbation in perturbations
    ]
    assert _compute_loss_gradient(squared_distances.copy(), batch, classes).ravel() == pytest.approx(expected, abs=1e-6)


def test_informative_columns_get_largest_weights():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.normal(size=(600, 2)), rng.integers(3, size=(600, 2)), np.full(600, np.nan)])
    classes = (points[:, 0] > 0) ^ (points[:, 2] == 1)
    points[rng.random(points.shape) < 0.1] = np.nan
    weights = fit_column_weights(points, np.arange(5) >= 2, classes, np.ones(5))
    assert weights[[0, 2]].min() > 5 * weights[[1, 3]].max()


def test_group_effects_select_informative_column():
    rng = np.random.default_rng(0)
    points = rng.integers(100, size=(1000, 3)).astype(float)
    true_effects = rng.normal(size=100)
    residuals = true_effects[points[:, 1].astype(int), None] + 0.3 * rng.normal(size=(1000, 1))
    effects = select_group_effects(points, [0, 1, 2], residuals)
    queries = np.tile(np.append(np.arange(100), [np.nan, 2.5, 1000])[:, None], 3)
    assert np.abs(effects.predict(queries)[:100, 0] - true_effects).mean() < 0.15
    assert not effects.predict(queries)[100:].any()
    assert select_group_effects(np.arange(1000.0)[:, None], [0], residuals) is None


@pytest.mark.slow
def test_learns_checkerboard_among_noise_columns():
    """`square` is 0 or 1, because a binary numeric column is imputed as a categorical one."""
    rng = np.random.default_rng(0)
    complete = pd.DataFrame(rng.random((1000, 6)), columns=list("xyabcd"))
    complete["square"] = (complete.x // 0.25 + complete.y // 0.25) % 2
    imputed = api.impute(complete.assign(square=complete.square.mask(complete.index < 200)), auto=True)
    assert (imputed.square != complete.square)[:200].mean() < 0.15


@pytest.fixture(scope="module")
def plans_and_model():
    rng = np.random.default_rng(0)
    has_plan = rng.random(400) < 0.25
    complete = pd.DataFrame({"plan": np.where(has_plan, "yes", "no"), "messages": has_plan * rng.integers(5, 50, 400)})
    complete = complete.assign(age=rng.normal(size=400), town=rng.choice(list("abc"), 400))
    return complete, api.fit("impute", complete, auto=True)


@pytest.mark.slow
def test_missing_predictor_gives_majority_category(plans_and_model):
    """The mean of `messages` is above 0, so substituting it would wrongly imply plan = yes."""
    complete, model = plans_and_model
    imputed = model.apply(complete.assign(plan=None, messages=np.nan, age=complete.age + 0.01))
    assert (imputed.plan == "no").mean() > 0.9


def test_imputation_is_independent_of_batch(plans_and_model):
    complete, model = plans_and_model
    incomplete = complete.mask(np.random.default_rng(1).random(complete.shape) < 0.4)
    pd.testing.assert_frame_equal(model.apply(incomplete)[:30], model.apply(incomplete[:30]))
