"""Checks that compare mlkit's output (`actual`) with a peer's (`expected`). Each returns (passed, summary)."""

import json
import re

import numpy as np
import polars as pl


def _read_columns(name, actual, expected):
    return (pl.read_csv(path, columns=[name], infer_schema_length=None)[name].to_numpy() for path in (actual, expected))


def make_column_check(name, min_fraction=0.999):
    """Check column `name` for equality. Lower `min_fraction` if the peer breaks ties by row order or uses float32."""

    def check_outputs(actual, expected):
        equal_fraction = np.isclose(*_read_columns(name, actual, expected), rtol=1e-6, atol=1e-9).mean()
        return equal_fraction >= min_fraction, f"{equal_fraction:.1%} equal"

    return check_outputs


def _make_file_check(name, suffix, read_file):
    """Like `make_column_check`, for the files next to the outputs that have the same stem and the given `suffix`."""

    def check_outputs(actual, expected):
        actual, expected = (read_file(path.with_suffix(suffix))[name].to_numpy() for path in (actual, expected))
        equal_fraction = np.isclose(actual, expected, rtol=1e-6, atol=1e-9, equal_nan=True).mean()
        return equal_fraction >= 0.999, f"{equal_fraction:.1%} equal"

    return check_outputs


def make_parquet_check(name):
    return _make_file_check(name, ".parquet", pl.read_parquet)


def make_workbook_check(name):
    return _make_file_check(name, ".xlsx", pl.read_excel)


def check_accuracy(actual, expected):
    """Compare accuracy, for peers whose predictions differ because of ties or missing values."""
    actual, expected = ((frame["y"] == frame["predicted"]).mean() for frame in map(pl.read_csv, (actual, expected)))
    return actual > expected - 0.01, f"accuracy {actual:.3f}, {expected:.3f}"


def _compute_squared_loss(path):
    frame = pl.read_csv(path, infer_schema=False)
    if classes := [name.removeprefix("prob_") for name in frame.columns if name.startswith("prob_")]:
        return sum(((frame[f"prob_{name}"].cast(float) - (frame["y"] == name)) ** 2).mean() for name in classes)
    return ((frame["predicted"].cast(float) - frame["y"].cast(float)) ** 2).mean()


def check_loss(actual, expected):
    """Compare the RMSE, or the square root of the Brier score, as a ratio to the peer's."""
    ratio = (_compute_squared_loss(actual) / _compute_squared_loss(expected)) ** 0.5
    return ratio < 1.1, f"error x{ratio:.3f}"


def check_recall(actual, expected):
    """Compare the recall of two approximate searches, relative to the 5 nearest neighbours in their union."""
    neighbor_tables = [pl.read_csv(path, columns=["row", "neighbor", "distance"]) for path in (actual, expected)]
    nearest = (
        pl.concat(neighbor_tables)
        .unique(["row", "neighbor"])
        .filter(pl.col("distance").rank("ordinal").over("row") <= 5)
    )
    actual, expected = (
        len(nearest.join(neighbor_table, ["row", "neighbor"])) / len(nearest) for neighbor_table in neighbor_tables
    )
    return actual >= 0.99, f"recall at most {actual:.3f}, {expected:.3f}"


def check_imputed_values(actual, expected):
    """Compare the imputed values of x0. The first two columns are correlated, so accurate imputations agree."""
    actual, expected = _read_columns("x0", actual, expected)
    is_imputed = ~np.isclose(actual, expected, atol=1e-9)
    correlation = np.corrcoef(actual[is_imputed], expected[is_imputed])[0, 1] if is_imputed.sum() > 2 else 1
    return correlation > 0.8, f"fills correlate {correlation:.2f}"


def check_rank_correlation(actual, expected):
    ranks = (np.argsort(np.argsort(scores)) for scores in _read_columns("outlier_score", actual, expected))
    correlation = np.corrcoef(*ranks)[0, 1]
    return correlation > 0.8, f"ranks correlate {correlation:.2f}"


def check_inertia(actual, expected):
    actual, expected = (np.sum(distances**2) for distances in _read_columns("cluster_distance", actual, expected))
    return actual < 1.02 * expected, f"inertia x{actual / expected:.3f}"


def check_column_names(actual, expected):
    actual, expected = (pl.read_csv(path, n_rows=1).columns for path in (actual, expected))
    return actual == expected, "same columns"


def make_metric_check(*keys, tolerance=1e-9):
    def check_outputs(actual, expected):
        metrics = [json.loads(path.read_text()) for path in (actual, expected)]
        for key in keys:
            metrics = [metric[key] for metric in metrics]
        return abs(metrics[0] - metrics[1]) <= tolerance, f"{keys[-1]} {metrics[0]:.4f}, {metrics[1]:.4f}"

    return check_outputs


def check_printed_auc(actual, expected):
    auc = f"{json.loads(expected.read_text())['auc']:.4f}"
    return bool(re.search(rf"\nb +{auc}", actual.read_text())), f"auc {auc}"
