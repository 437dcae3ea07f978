"""Measure how well outliers detects injected data-entry errors, against the residuals of gradient boosting.

python benchmarks/entry_errors.py

In up to 2,000 rows of each dataset, 2% of the rows get one corrupted cell. Each dataset is run with three seeds.
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from tables import create_booster, encode_for_booster, load_datasets, print_table

import mlkit


def select_continuous_columns(frame):
    return [name for name in frame.select_dtypes("number") if frame[name].nunique() >= 20]


def shift_decimal_point(column, row, rng):
    return column[row] * rng.choice([0.1, 10])


def sample_distant_value(column, row, rng):
    """Return another row's value that is at least two standard deviations away."""
    distant_values = column[(column - column[row]).abs() >= 2 * column.std()]
    return rng.choice(distant_values) if len(distant_values) else column[row]


def delete_letter(column, row, rng):
    word = str(column[row])
    letter_indices = [index for index, letter in enumerate(word) if letter.isalpha()]
    if len(letter_indices) < 4:
        return column[row]
    index = rng.choice(letter_indices)
    return word[:index] + word[index + 1 :]


ERROR_LABELS = {
    shift_decimal_point: "shifted decimal point",
    sample_distant_value: "distant value",
    delete_letter: "deleted letter",
}


def inject_errors(original, rng):
    """Return the corrupted frame, and each error's column and type by row. No-op corruptions are resampled."""
    numeric_columns, text_columns = select_continuous_columns(original), list(original.select_dtypes(exclude="number"))
    choices = [
        (shift_decimal_point, numeric_columns),
        (sample_distant_value, numeric_columns),
        (delete_letter, text_columns),
    ]
    frame, errors = original.astype(dict.fromkeys(numeric_columns, float)), {}
    while len(errors) < 0.02 * len(original):
        corrupt, names = choices[rng.integers(3)]
        row, name = rng.integers(len(original)), rng.choice(names)
        if row in errors or pd.isna(original[name][row]):
            continue
        if (value := corrupt(original[name], row, rng)) != original[name][row]:
            frame.loc[row, name] = value if isinstance(value, str) else round(value, 8)
            errors[row] = name, ERROR_LABELS[corrupt]
    return frame, pd.DataFrame.from_dict(errors, orient="index", columns=["column", "error_type"])


def compute_residual_scores(frame):
    """Score rows by the largest out-of-fold residual over its column's 95th percentile. Singletons rank first."""
    scaled_residuals = {}
    for name in select_continuous_columns(frame):
        observed = frame[frame[name].notna()]
        predictions = cross_val_predict(
            create_booster(False), encode_for_booster(observed.drop(columns=name)), observed[name], cv=3
        )
        residuals = (observed[name] - predictions).abs()
        scaled_residuals[name] = residuals / residuals.quantile(0.95)
    scores = pd.DataFrame(scaled_residuals).max(axis=1).reindex(frame.index, fill_value=0)
    is_singleton = frame.select_dtypes(exclude="number").apply(lambda column: ~column.duplicated(keep=False))
    return scores + scores.max() * is_singleton.any(axis=1)


def evaluate_dataset(original, seed, log_path):
    """Return the metrics for one `seed`, and the injected errors with whether each was detected and logged."""
    frame, errors = inject_errors(original, np.random.default_rng(seed))
    result, is_corrupted = mlkit.outliers(frame, log=log_path, threads=1), frame.index.isin(errors.index)
    logged_cells = {(cell.row - 1, cell.column) for cell in pd.read_csv(log_path).itertuples()}
    errors["detected"] = result.is_outlier
    errors["logged"] = [cell in logged_cells for cell in errors.column.items()]
    errors["logged_alone"] = errors.logged & errors.index.map(Counter(row for row, _ in logged_cells)).isin([1])
    return {
        "mlkit AP": average_precision_score(is_corrupted, result.outlier_score),
        "boosting AP": average_precision_score(is_corrupted, compute_residual_scores(frame)),
        "found %": 100 * errors.detected.mean(),
        "others flagged %": 100 * result.is_outlier[~is_corrupted].mean(),
    }, errors


def main(log_path):
    metrics, injected = {}, []
    for name, original, _ in load_datasets(2000):
        runs, errors = zip(*(evaluate_dataset(original, seed, log_path) for seed in range(3)), strict=True)
        metrics[name] = pd.DataFrame(runs).mean().to_dict()
        injected += errors
    print_table(metrics, 2)
    errors = pd.concat(injected)
    print("\n| error | planted | found | of those, cell named | and no other cell |\n|---|--:|--:|--:|--:|")
    for error_type, group in [*errors.groupby("error_type"), ("**all**", errors)]:
        fractions = [group.detected.mean(), *group[group.detected][["logged", "logged_alone"]].mean()]
        print(f"| {error_type} | {len(group):,} | " + " | ".join(f"{fraction:.0%}" for fraction in fractions) + " |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory) / "log.csv")
