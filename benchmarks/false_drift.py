"""Measure the false positive rate of drift on unchanged batches, and its detection rate on corrupted batches.

python benchmarks/false_drift.py

Each dataset is split into random halves 20 times. A batch of each size from one half is compared with the other half.
In the first split, each fault is also injected into every applicable column, and detection is scored per column.
"""

from collections import Counter, defaultdict

import numpy as np
from tables import load_datasets, print_table

import mlkit

BATCH_SIZES = (20, 200, 5000)
CORRUPTED_FRACTION = 0.08
RNG = np.random.default_rng(0)


def is_amount(column):
    return column.dtype.kind in "if" and column.nunique() > 20 and column.min() >= 0


def is_mostly_zero(column):
    return is_amount(column) and (column == 0).mean() > 0.5


def is_category(column):
    return column.dtype.kind == "O" and column.nunique() < len(column) / 10


def is_imbalanced_binary(column):
    return column.nunique() == 2 and 0.005 < column.value_counts(normalize=True).min() < 0.05


def replace_random_cells(batch, values, fraction=CORRUPTED_FRACTION):
    return batch.mask(RNG.random(len(batch)) < fraction, values)


def inflate_minority_level(batch, reference):
    fractions = reference.value_counts(normalize=True)
    return replace_random_cells(batch, fractions.idxmin(), 3 * fractions.min())


FAULTS = {
    "an amount that is mostly 0, times 100": (is_mostly_zero, lambda batch, _: batch * 100),
    "an amount that is mostly 0, zeroed": (is_mostly_zero, lambda batch, _: batch * 0),
    "8% of amounts times 1,000": (is_amount, lambda batch, _: replace_random_cells(batch, batch * 1000)),
    "8% of amounts set to 0": (
        lambda column: is_amount(column) and column.min() > 0,
        lambda batch, _: replace_random_cells(batch, 0),
    ),
    "a rare flag four times as often": (is_imbalanced_binary, inflate_minority_level),
    "a new level in 8%": (is_category, lambda batch, _: replace_random_cells(batch, "never seen")),
}
"""Maps each fault to a predicate for applicable columns and a function of (batch column, reference column)."""


def detect_faults(reference, batch):
    """Yield (fault, whether drift is reported) for each corrupted column."""
    for fault, (is_applicable, corrupt) in FAULTS.items():
        if names := [name for name in reference if is_applicable(reference[name])]:
            corrupted = batch.assign(**{name: corrupt(batch[name], reference[name]) for name in names})
            report = mlkit.drift(corrupted, train=reference, threads=1)
            yield from ((fault, column["drifted"]) for column in report["columns"] if column["column"] in names)


def main():
    batch_counts, alarm_counts = Counter(), Counter()
    detections = {fault: defaultdict(list) for fault in FAULTS}
    for _, frame, _ in load_datasets(12_000):
        for seed in range(20):
            shuffled = frame.sample(frac=1, random_state=seed)
            reference, current = shuffled[::2], shuffled[1::2]
            for size in BATCH_SIZES:
                batch_counts[size] += 1
                alarm_counts[size] += mlkit.drift(current[:size], train=reference, threads=1)["drifted"] > 0
                for fault, is_detected in detect_faults(reference, current[:size]) if seed == 0 else ():
                    detections[fault][f"up to {size:,} rows"].append(is_detected)
    print("| most rows in a batch | batches | alarms |\n|--:|--:|--:|")
    for size in BATCH_SIZES:
        print(f"| {size:,} | {batch_counts[size]} | {alarm_counts[size]} |")
    detection_rates = {
        fault: {size: np.mean(outcomes) for size, outcomes in by_size.items()} for fault, by_size in detections.items()
    }
    print_table(detection_rates, 2)


if __name__ == "__main__":
    main()
