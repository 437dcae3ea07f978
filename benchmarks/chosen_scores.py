"""Measure selection bias: compare the scores that tune and roc report for their selection with those on new data.

python benchmarks/chosen_scores.py

Labels for tune are random, so the true score is 0.5. Scores for roc are Gaussian, so the precision has a closed form.
"""

import logging
from statistics import NormalDist

import numpy as np
import pandas as pd

import mlkit

TRIAL_COUNT = 100
ROC_CASES = ((300, 0.2, 1.0), (1000, 0.1, 1.0), (600, 0.2, 1.5), (3000, 0.05, 1.5))
"""(row count, positive fraction, difference between the mean scores of the classes)."""


def simulate_tune(rng, row_count):
    frame = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("v").assign(y=rng.choice(["p", "q"], row_count))
    best = mlkit.tune(frame, target="y")["best"]
    return best["apparent_score"], best["score"], 0.5


def simulate_roc(rng, row_count, positive_fraction, separation):
    y = rng.random(row_count) < positive_fraction
    frame = pd.DataFrame({"y": y * 1, "s": rng.normal(size=row_count) + separation * y})
    [curve] = mlkit.roc(frame, target="y", score="s", at="precision=0.6")["curves"]
    if not curve["at_best"]:
        return np.nan, np.nan, np.nan
    true_positives = positive_fraction * NormalDist().cdf(separation - curve["best_threshold"])
    false_positives = (1 - positive_fraction) * NormalDist().cdf(-curve["best_threshold"])
    return (
        curve["apparent"]["precision"],
        curve["at_best"]["precision"],
        true_positives / (true_positives + false_positives),
    )


def main():
    logging.getLogger("mlkit").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    cases = [(f"tune, {row_count} rows", simulate_tune, [row_count]) for row_count in (100, 400)]
    cases += [(f"roc --at precision=0.6, {case[0]} rows", simulate_roc, case) for case in ROC_CASES]
    print("| | apparent | reported | new rows |\n|---|--:|--:|--:|")
    for name, simulate, arguments in cases:
        means = np.nanmean([simulate(rng, *arguments) for _ in range(TRIAL_COUNT)], axis=0)
        print(f"| {name} | " + " | ".join(f"{mean:.3f}" for mean in means) + " |")


if __name__ == "__main__":
    main()
