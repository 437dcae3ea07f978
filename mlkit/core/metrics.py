"""Classification and regression metrics. An undefined metric is NaN."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide, dot_rows, is_above

Z_95 = 1.959963984540054
"""The 97.5th percentile of the standard Gaussian."""
MIN_PROBABILITY = 1e-15
"""Lower bound that keeps the log loss finite. Heuristic."""


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else float("nan")


def compute_confusion_matrix(y_true: Ints, y_pred: Ints, class_count: int) -> Ints:
    """Return (classes, classes + 1) counts. Rows are true classes; the last column counts missing predictions."""
    return np.bincount(y_true * (class_count + 1) + y_pred, minlength=class_count * (class_count + 1)).reshape(
        class_count, -1
    )


def compute_class_metrics(confusion: Ints) -> dict[str, Floats]:
    """Return the one-vs-rest counts and rates by name, each of shape (classes,)."""
    tp = np.diag(confusion)
    support = confusion.sum(axis=1)
    predicted_counts = confusion[:, :-1].sum(axis=0)
    fp = predicted_counts - tp
    fn = support - tp
    tn = support.sum() - tp - fp - fn
    recall = divide(tp, support)
    return {
        "tp": tp, "fn": fn, "fp": fp, "tn": tn,
        "precision": divide(tp, predicted_counts), "recall": recall, "f1": divide(2 * tp, support + predicted_counts),
        "tpr": recall, "fpr": divide(fp, fp + tn), "support": support,
    }  # fmt: skip


def compute_wilson_interval(correct_count: float, row_count: float) -> list[float]:
    """Return the bounds of the 95% Wilson interval for the proportion `correct_count / row_count`."""
    center = (correct_count + Z_95**2 / 2) / (row_count + Z_95**2)
    half_width = (
        Z_95 * np.sqrt(correct_count * (row_count - correct_count) / row_count + Z_95**2 / 4) / (row_count + Z_95**2)
    )
    return [max(0.0, float(center - half_width)), min(1.0, float(center + half_width))]


def compute_classification_metrics(confusion: Ints) -> dict[str, float]:
    """Return the overall metrics of a confusion matrix, by name."""
    class_metrics = compute_class_metrics(confusion)
    support = class_metrics["support"].astype(float)
    predicted_counts = confusion.sum(axis=0).astype(float)
    row_count = support.sum()
    correct_count = float(class_metrics["tp"].sum())
    chance_agreement = support @ predicted_counts[:-1]
    true_variance = row_count**2 - support @ support
    predicted_variance = row_count**2 - predicted_counts @ predicted_counts
    return {
        "accuracy": correct_count / row_count,
        "error": (row_count - correct_count) / row_count,
        "baseline": support.max() / row_count,
        "balanced_accuracy": float(np.nanmean(class_metrics["recall"])),
        "macro_f1": float(np.nanmean(class_metrics["f1"])),
        "weighted_f1": float(np.nansum(class_metrics["f1"] * support) / row_count),
        "kappa": _divide_or_nan(correct_count * row_count - chance_agreement, row_count**2 - chance_agreement),
        "mcc": _divide_or_nan(
            correct_count * row_count - chance_agreement, np.sqrt(true_variance * predicted_variance)
        ),
    }


def compute_log_loss(y_true: Ints, probabilities: Floats) -> float:
    """Return the mean cross-entropy of (rows, classes) probabilities."""
    true_class_probabilities = probabilities[np.arange(len(y_true)), y_true]
    return float(-np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)).mean())


def compute_brier_losses(y_true: Ints, probabilities: Floats) -> Floats:
    """Return each row's squared error summed over classes, of shape (rows,). Their mean is the Brier score."""
    errors = probabilities.copy()
    errors[np.arange(len(y_true)), y_true] -= 1
    return dot_rows(errors, errors)


def compute_rmse(errors: Floats) -> float:
    """Return the root mean square of `errors`."""
    return float(np.sqrt(np.mean(errors**2)))


def compute_regression_metrics(y_true: Floats, y_pred: Floats) -> dict[str, float]:
    """Return the regression metrics of the (rows,) predictions `y_pred`, by name."""
    errors = np.abs(y_pred - y_true)
    baseline = compute_rmse(y_true - y_true.mean()) if y_true.min() < y_true.max() else 0.0
    mse = float(np.mean(errors**2))
    return {
        "mse": mse,
        "rmse": mse**0.5,
        "mae": float(errors.mean()),
        "median_ae": float(np.median(errors)),
        "max_error": float(errors.max()),
        "r2": 1 - _divide_or_nan(mse, baseline**2),
        "mape": float(divide(errors, np.abs(y_true)).mean()),
        "bias": float(np.mean(y_pred - y_true)),
        "baseline": baseline,
    }


def compute_interval_metrics(y_true: Floats, lows: Floats, highs: Floats) -> dict[str, float]:
    """Return the coverage and the mean width of (rows,) prediction intervals, by name."""
    is_covered = ~is_above(lows, y_true) & ~is_above(y_true, highs)
    return {"coverage": float(is_covered.mean()), "interval_width": float(np.mean(highs - lows))}


def _compute_mean_and_error(losses: Floats) -> tuple[float, float]:
    deviation = np.minimum(losses, 1e150).std()  # larger losses would overflow when squared
    return float(losses.mean()), float(deviation / np.sqrt(max(len(losses) - 1, 1)))


def compute_accuracy_and_error(y_true: Ints, y_pred: Ints) -> tuple[float, float]:
    """Return the accuracy and its standard error."""
    return _compute_mean_and_error((y_true == y_pred).astype(float))


def compute_rmse_and_error(y_true: Floats, y_pred: Floats) -> tuple[float, float]:
    """Return the RMSE and its standard error, by the delta method."""
    mse, error = _compute_mean_and_error((y_true - y_pred) ** 2)
    root = mse**0.5
    root_error = error / (2 * root) if mse else 0.0
    return root, root_error
