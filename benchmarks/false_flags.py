"""Measure the false positive rate of outliers, in percent, on uncontaminated random samples.

python benchmarks/false_flags.py

Each rate covers 2,000 rows: 40 samples of 50 rows, 10 of 200, or one of 2,000. The columns are independent.
"""

import numpy as np
import pandas as pd
from tables import print_table

import mlkit

DISTRIBUTIONS = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "Poisson": lambda rng, shape: rng.poisson(3, shape),
    "zero-inflated": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.5),
}


def measure_flagged_percentage(sampler, shape):
    rng = np.random.default_rng(shape)
    samples = (pd.DataFrame(sampler(rng, shape)).add_prefix("x") for _ in range(2000 // shape[0]))
    return 100 * np.mean([mlkit.outliers(sample, threads=1).is_outlier.mean() for sample in samples])


if __name__ == "__main__":
    print_table(
        {
            f"{row_count:,} x {column_count}": {
                name: measure_flagged_percentage(sampler, (row_count, column_count))
                for name, sampler in DISTRIBUTIONS.items()
            }
            for row_count in (50, 200, 2000)
            for column_count in (1, 5, 50)
        },
        decimals=2,
    )
