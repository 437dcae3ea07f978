"""Advice to run `clean` on a cell that cannot be parsed, given only if `clean` would repair it."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlkit.data.column import CellError, Column
from mlkit.errors import DataError
from mlkit.log_messages import capture_logs


def _is_repairable(column: Column, row: int) -> bool:
    from mlkit.cleaning.quantities.check import QuantityCheck  # imported lazily: only failing runs need it

    with capture_logs():
        check = QuantityCheck.fit(column)
        findings = check.findings(column) if check else []
    return any(row in finding.rows[finding.is_confident] for finding in findings)


@contextmanager
def advise_cleaning() -> Iterator[None]:
    """Add the advice to any `CellError` raised in the block."""
    try:
        yield
    except CellError as error:
        advice = "repair such cells with mlkit clean" if error.cell and _is_repairable(*error.cell) else ""
        raise DataError(error.cause, advice, *error.message.advice) from None
