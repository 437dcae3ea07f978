"""Measure the error of impute --auto as a ratio to that of chained gradient boosting. Lower is better.

python benchmarks/fills.py

In up to 2,000 rows of each dataset, 15% of the cells are masked. The error is the RMSE in standard deviations for
numeric columns and the misclassification rate for categorical ones, each averaged over columns. Binary numeric
columns count as categorical.
"""

import numpy as np
import pandas as pd
from tables import create_booster, encode_for_booster, load_datasets, print_table

import mlkit


def impute_with_boosting(frame, categorical_columns):
    """Run two rounds of LightGBM, predicting each column from the others."""
    imputed = frame.copy()
    for name in [*frame, *frame]:
        features, is_missing = encode_for_booster(imputed.drop(columns=name)), frame[name].isna()
        model = create_booster(name in categorical_columns).set_params(n_estimators=60, num_leaves=15, reg_lambda=1)
        imputed.loc[is_missing, name] = model.fit(features[~is_missing], frame[name][~is_missing]).predict(
            features[is_missing]
        )
    return imputed


def compute_errors(imputed, original, is_masked, categorical_columns):
    errors = {"numbers": [], "categories": []}
    for name in original:
        actual, expected = imputed[name][is_masked[name]], original[name][is_masked[name]]
        assert actual.notna().all(), name
        if name in categorical_columns:
            errors["categories"].append(np.mean(actual != expected))
        else:
            errors["numbers"].append(np.sqrt(np.mean((actual - expected) ** 2)) / original[name].std())
    return pd.Series({feature_type: np.mean(values) for feature_type, values in errors.items()})


def compute_error_ratios(original):
    numeric = original.select_dtypes("number")
    categorical_columns = [name for name in original if name not in numeric or original[name].nunique() <= 2]
    is_masked = original.notna() & (np.random.default_rng(0).random(original.shape) < 0.15)
    frame = original.mask(is_masked)
    mlkit_errors = compute_errors(mlkit.impute(frame, auto=True, threads=1), original, is_masked, categorical_columns)
    return (
        mlkit_errors
        / compute_errors(impute_with_boosting(frame, categorical_columns), original, is_masked, categorical_columns)
    ).to_dict()


if __name__ == "__main__":
    print_table({name: compute_error_ratios(frame) for name, frame, _ in load_datasets(2000)})
