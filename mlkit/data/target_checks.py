"""Validation that rejects labels for which no prediction or score would be meaningful."""

from mlkit.core.arrays import Floats
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.roles import find_declared_types
from mlkit.data.select import NameResolver
from mlkit.data.sentinels import describe_sentinel, detect_sentinel
from mlkit.errors import Advice, DataError
from mlkit.log_messages import quote_text
from mlkit.options.base import Params


def check_missing_codes(target: Feature | None, labels: Floats | None, params: Params) -> None:
    """Raise DataError if numeric `labels` have a missing-value code such as -999, unless --numeric names `target`."""
    if target is None or labels is None or find_declared_types(NameResolver([target.name], "the input"), params):
        return
    if message := describe_sentinel(detect_sentinel(EncodedColumn(target, labels)).feature):
        raise DataError(f"the target {message.summary}", *message.advice)


def check_multiple_classes(target: Feature | None) -> None:
    """Raise DataError if `target` has a single class, for which every row would get probability 1."""
    if target and len(target.categories) == 1:
        raise DataError(
            f"every label in {target.name} is {quote_text(target.categories[0])}, and classification needs 2 classes",
            "add labelled rows of another class; an empty label counts as unknown, not as a class",
            Advice("check -t", requires="-t"),
        )
