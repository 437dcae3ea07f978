"""Formatting of numbers and phrases for report sentences."""

from collections.abc import Sequence

from mlkit.log_messages import format_for_display, quote_text

MAX_BARS = 12
"""Maximum number of bars in a page's chart. Heuristic, to fit a phone's screen."""
MAX_SENTENCES = 5
"""Maximum number of columns or clusters that get their own sentence. Heuristic."""
MAX_VALUE_LENGTH = 20
"""Maximum length of a category in a table. Heuristic."""


def format_percent(fraction: float, decimals: int = 0) -> str:
    """Format `fraction` as a percentage, adding decimals where it would wrongly round to 0% or 100%."""
    while 0 < fraction < 1 and round(100 * fraction, decimals) in (0, 100) and decimals < 6:
        decimals += 1
    return f"{fraction:.{decimals}%}"


def join_names(names: Sequence[str], max_names: int = 3) -> str:
    """Join `names` as in prose, such as "a, b and c" or "a, b, c and 4 more"."""
    *leading, last = names if len(names) <= max_names + 1 else [*names[:max_names], f"{len(names) - max_names:,} more"]
    return f"{', '.join(leading)} and {last}" if leading else last


def truncate_text(value: str, max_length: int = MAX_VALUE_LENGTH) -> str:
    """Truncate `value` to `max_length` characters, including an ellipsis."""
    return value if len(value) <= max_length else value[: max_length - 1] + "…"


def describe_outcome(target: str, positive: str | None) -> str:
    """Describe the outcome: the mean of a numeric `target`, or the fraction of class `positive`."""
    return f"average {target}" if positive is None else f"share of rows with {target} {quote_text(positive)}"


def format_outcome(outcome: float, positive: str | None) -> str:
    """Format `outcome` as a number, or as a percentage if it is the fraction of class `positive`."""
    return format_for_display(outcome) if positive is None else format_percent(outcome)


def describe_auc(auc: float, positive: str | None) -> str:
    """Return a sentence that explains `auc`: that of class `positive`, or the macro average if it is None."""
    pair = "a row of some class and a row of another"
    if positive is not None:
        pair = f"a row with {quote_text(positive)} and a row without"
    return f"Given {pair}, the scores tell which is which {format_percent(auc)} of the time; guessing manages 50%."
