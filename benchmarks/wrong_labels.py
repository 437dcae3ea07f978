"""Measure the average precision of outliers --method labels on injected label noise, against gradient boosting.

python benchmarks/wrong_labels.py

In up to 3,000 rows of each dataset, 3% of the labels are changed to another class. The peer ranks rows by LightGBM's
out-of-fold probability of their label, from 5-fold cross-validation.
"""

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from tables import create_booster, encode_for_booster, load_classification_datasets, print_table

import mlkit


def compute_average_precisions(frame, target):
    rng = np.random.default_rng(0)
    classes, codes = np.unique(frame[target], return_inverse=True)
    is_mislabeled = rng.permutation(len(frame)) < 0.03 * len(frame)
    codes = (codes + is_mislabeled * rng.integers(1, len(classes), len(frame))) % len(classes)
    result = mlkit.outliers(frame.assign(**{target: classes[codes]}), method="labels", target=target, threads=1)
    probabilities = cross_val_predict(
        create_booster(True), encode_for_booster(frame.drop(columns=target)), codes, method="predict_proba"
    )
    return {
        "mlkit": average_precision_score(is_mislabeled, result.outlier_score),
        "boosting": average_precision_score(is_mislabeled, -probabilities[np.arange(len(frame)), codes]),
    }


if __name__ == "__main__":
    print_table(
        {name: compute_average_precisions(frame, target) for name, frame, target in load_classification_datasets(3000)}
    )
