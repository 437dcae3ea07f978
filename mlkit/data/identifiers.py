"""Detection of columns that are not features: identifiers, row counters and columns that mlkit added."""

import re
from dataclasses import replace

import numpy as np

from mlkit.core.arrays import Floats, Mask, has_fractions
from mlkit.data.column import Column
from mlkit.data.text import StringArray, match_regex

MIN_IDENTIFIER_ROWS = 20
"""Minimum row count to infer an identifier from cells; in fewer rows a real feature may be all distinct. Heuristic."""
MIN_ROWS_PER_ENTITY = 100
"""Minimum rows per identifier value for its effect to be learnable. Heuristic."""
MIN_PROSE_WORDS = 4
"""Minimum word count of a prose cell. Heuristic: most personal names are shorter."""
MIN_SERIAL_ROWS = 8
"""Minimum row count to infer a counter with a name such as order_no. Heuristic: the name is evidence too."""
MIN_EXPECTED_REPEATS = 7
"""With this many expected repeats, the probability of none is below 1 in 1,000 (Poisson: exp(-7))."""
MAX_COUNTER_STEP = 50
"""Mean step of a counter with 2% of its rows left. Heuristic: a sparser one is treated as a measurement."""

_IDENTIFIER = re.compile(r"(?i:(.*[_ .-])?(id|uuid|guid)|unnamed: \d+(\.\d+)?|\.\.\.\d+)|.*[a-z0-9](Id|ID)", re.DOTALL)
_COUNTER_NAME = re.compile(r"X(\.\d+)?|(?i:index|idx|row|rownames?|row\.names|no\.?|#)")
_SERIAL_NAME = re.compile(r"(?i:.*[_ .-](no|nr|num|number|key)\.?|.*#|serial)|.*[a-z](No|Nr|Number)", re.DOTALL)
_OUTPUT_PATTERNS = {
    "predicted": r"predicted(_low|_high)?|prob_.*|n_neighbors|explanation|reasons",
    "outlier_score": "outlier_score|is_outlier|outlier_reason",
    "cluster_distance": "cluster|cluster_distance",
    "cluster_size": "cluster|cluster_size",
}
"""For each column name that indicates mlkit output, the pattern of the columns that are written with it."""


def is_identifier_name(name: str) -> bool:
    """Return whether `name` is like id, user_id or Unnamed: 0."""
    return bool(_IDENTIFIER.fullmatch(name))


def has_many_rows_per_value(column: Column) -> bool:
    """Return whether an identifier `column` denotes entities with many rows each, such as shops or sites."""
    counts = column.counts[column.is_present()]
    return len(counts) > 1 and bool(np.median(counts) >= MIN_ROWS_PER_ENTITY)


def is_unnamed(name: str) -> bool:
    """Return whether `name` is a pandas or R placeholder for an unnamed column, which is usually a row index."""
    return name.startswith(("Unnamed: ", "...", "__index_level_")) or name == "X"


def find_added_columns(names: list[str]) -> set[str]:
    """Return the `names` that mlkit added, under any prefix. A lone `cluster` or `prob_rain` is a user's column."""
    present = set(names)
    stems = {name: name.removesuffix("_imputed") for name in names if name.endswith("_imputed")}
    added = {name for name, stem in stems.items() if any(stem[start:] in present for start in range(len(stem)))}
    for indicator, pattern in _OUTPUT_PATTERNS.items():
        for prefix in (name.removesuffix(indicator) for name in names if name.endswith(indicator)):
            matching = set(filter(re.compile(f"{re.escape(prefix)}({pattern})", re.DOTALL).fullmatch, names))
            added |= matching if len(matching) > 1 or indicator != "cluster_size" else set()
    return added


def _estimate_repeats(sorted_values: Floats) -> float:
    """Return the expected number of equal pairs among independent integers with the density of `sorted_values`."""
    window = 10
    return float(np.sum(window / (sorted_values[window:] - sorted_values[:-window])) / 2)


def is_row_counter(name: str, values: Floats) -> bool:
    """Return whether `values` are distinct integers that count up from any start, possibly with rows dropped."""
    has_serial_name = bool(_SERIAL_NAME.fullmatch(name))
    head = values[:MIN_IDENTIFIER_ROWS]
    if len(values) < (MIN_SERIAL_ROWS if has_serial_name else MIN_IDENTIFIER_ROWS):
        return False
    if has_fractions(head) or len(set(head)) < len(head):
        return False
    ordered = np.sort(values)
    steps = np.diff(ordered)
    if not (steps >= 1).all() or has_fractions(steps) or ordered[0] < 0:
        return False
    if has_serial_name:
        return True
    if ordered[0] >= 1800 and ordered[-1] <= 2100:  # a run of years is a measurement
        return False
    is_increasing = np.array_equal(values, ordered)
    if is_increasing and _COUNTER_NAME.fullmatch(name):
        return True
    if ordered[-1] > 2**53 or np.gcd.reduce(ordered.astype(np.int64)) > 1:  # doses of 10, 20, 30 are on a scale
        return False
    if steps.mean() <= 1 / 0.9 or _estimate_repeats(ordered) >= MIN_EXPECTED_REPEATS:
        return True
    # Too sparse for the repeat test. A counter is still increasing and uniform (Kolmogorov-Smirnov at 0.1%).
    ks_statistic = np.abs((ordered - ordered[0]) / steps.sum() - np.linspace(0, 1, len(ordered))).max()
    return bool(is_increasing and steps.mean() <= MAX_COUNTER_STEP and ks_statistic < 1.95 / np.sqrt(len(ordered)))


def is_mostly_distinct(column: Column) -> bool:
    """Return whether `column` has enough rows, and over half as many distinct values as non-missing cells."""
    counts = column.counts[column.is_present()]
    return len(column) >= MIN_IDENTIFIER_ROWS and len(counts) > max(counts.sum() / 2, 1)


def is_sentence_like(texts: StringArray) -> Mask:
    """Return a mask of the `texts` that have at least `MIN_PROSE_WORDS` words."""
    return match_regex(texts, rf"(\S+\s+){{{MIN_PROSE_WORDS - 1}}}\S")


def is_prose(column: Column) -> bool:
    """Return whether most cells of `column` have at least `MIN_PROSE_WORDS` words."""
    return column.compute_fraction(is_sentence_like(column.distinct_texts)) > 0.5


def is_row_counter_ignoring_na(column: Column) -> bool:
    """Return whether `column` is a row counter when --na is ignored: row 9 is still row 9 under --na 9."""
    if not column.table.notation.na:
        return False
    parsed = Column(replace(column.table, notation=replace(column.notation, na=())), column.name).plain_numbers
    return parsed is not None and is_row_counter(column.name, parsed[0])
