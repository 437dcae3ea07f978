"""Synthetic person records, and duplicates of them with data-entry errors. No record describes a real person."""

import numpy as np
import pandas as pd

SYLLABLES = [
    onset + vowel + coda for onset in "bdfghjklmnprstvw" for vowel in "aeiou" for coda in ("", "n", "r", "l", "s")
]
TYPO_RATE, MISSING_RATE, REPLACEMENT_RATE = 0.12, 0.05, 0.03
"""Probabilities that a cell of a duplicate has a typo, is missing, or has another record's value."""


def _generate_names(rng, distinct_count, row_count, skew):
    """Sample `row_count` synthetic words with Zipf-like frequencies, as real names have."""
    words = np.array(["".join(rng.choice(SYLLABLES, rng.integers(2, 4))) for _ in range(distinct_count)], object)
    weights = 1 / (np.arange(distinct_count) + 10.0) ** skew
    return words[rng.choice(distinct_count, row_count, p=weights / weights.sum())]


def _generate_people(rng, row_count):
    towns, postcodes = _generate_names(rng, 3000, 8000, 1.0), rng.integers(0, 8000, row_count)
    birth_dates = pd.Timestamp("1935-01-01") + pd.to_timedelta(rng.integers(0, 25_000, row_count), "D")
    street = _generate_names(rng, 15_000, row_count, 0.9) + rng.choice(
        [" street", " road", " lane", " avenue"], row_count
    ).astype(object)
    columns = {
        "given_name": _generate_names(rng, 3000, row_count, 1.2),
        "surname": _generate_names(rng, 40_000, row_count, 0.9),
        "born": birth_dates.strftime("%Y-%m-%d"),
        "address": rng.geometric(0.02, row_count).astype(str).astype(object) + " " + street,
        "town": towns[postcodes],
        "postcode": (10_000 + 11 * postcodes).astype(str),
    }
    return pd.DataFrame(columns, dtype=object)


def _add_typo(text, rng):
    index = rng.integers(len(text) - 1)
    if text[index].isdigit():
        return text[:index] + str(rng.integers(10)) + text[index + 1 :]
    variants = (
        text[index + 1 :],
        text[index + 1] + text[index] + text[index + 2 :],
        rng.choice(list("aeinrst")) + text[index + 1 :],
    )
    return text[:index] + variants[rng.integers(3)]


def generate_linked_tables(row_count, match_fraction=0.6, seed=0):
    """Return two tables of `row_count` rows, and the true matches as pairs of row indices."""
    rng = np.random.default_rng(seed)
    match_count = int(row_count * match_fraction)
    population = _generate_people(rng, 2 * row_count - match_count)
    left, right = population[:row_count].copy(), population[row_count - match_count :].reset_index(drop=True)
    for name in left:
        uniform, cells = rng.random(row_count), left[name].to_numpy(copy=True)
        cells[uniform < TYPO_RATE] = [_add_typo(text, rng) for text in cells[uniform < TYPO_RATE]]
        cells[uniform > 1 - REPLACEMENT_RATE - MISSING_RATE] = rng.choice(
            cells, (uniform > 1 - REPLACEMENT_RATE - MISSING_RATE).sum()
        )
        cells[uniform > 1 - MISSING_RATE] = ""
        left[name] = cells
    permutations = rng.permutation(row_count), rng.permutation(row_count)
    inverse_permutations = [np.argsort(permutation) for permutation in permutations]
    true_pairs = set(
        zip(
            inverse_permutations[0][row_count - match_count :].tolist(),
            inverse_permutations[1][:match_count].tolist(),
            strict=True,
        )
    )
    return left.iloc[permutations[0]], right.iloc[permutations[1]], true_pairs
