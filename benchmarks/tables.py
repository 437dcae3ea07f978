"""Shared by the quality benchmarks: the datasets of accuracy.py, a LightGBM baseline, and Markdown output."""

import logging

import pandas as pd
from accuracy import DEVELOPMENT_DATASETS, UNSEEN_DATASETS, load_dataset
from lightgbm import LGBMClassifier, LGBMRegressor

logging.getLogger("mlkit").setLevel(logging.ERROR)


def load_datasets(max_rows, specs=UNSEEN_DATASETS):
    """Yield (name, random sample of at most `max_rows` rows, target) for each line of `specs`."""
    for spec in specs.strip().split("\n"):
        name, _, target, *dropped_columns = spec.split()
        yield name, load_dataset(name, dropped_columns)[:max_rows], target


def load_classification_datasets(max_rows):
    return load_datasets(
        max_rows,
        "\n".join(spec for spec in (UNSEEN_DATASETS + DEVELOPMENT_DATASETS).split("\n") if " classify " in spec),
    )


def create_booster(is_classification):
    return (LGBMClassifier if is_classification else LGBMRegressor)(verbose=-1, n_jobs=1, random_state=0)


def encode_for_booster(frame):
    """Cast non-numeric columns to category, and use integer column names, which LightGBM accepts."""
    typed = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    return typed.set_axis(range(frame.shape[1]), axis=1)


def print_table(metrics, decimals=3):
    """Print `metrics`, given as {row: {column: value}}, as a Markdown table with the mean of each column."""
    frame = pd.DataFrame.from_dict(metrics, orient="index")
    frame.loc["**mean**"] = frame.mean()
    print("\n| | " + " | ".join(frame) + " |\n|---|" + "--:|" * frame.shape[1])
    for name, row in frame.iterrows():
        print(f"| {name} | " + " | ".join("-" if pd.isna(value) else f"{value:.{decimals}f}" for value in row) + " |")
