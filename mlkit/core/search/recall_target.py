"""The context-local recall target that --recall sets for the searches of one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class RecallTarget:
    """The fraction of the true neighbours that a search must find."""

    recall: float
    measured_recalls: list[float] = field(default_factory=list)
    """The recall that each approximate search measured on its sample."""


_recall_target: ContextVar[RecallTarget | None] = ContextVar("recall_target", default=None)
get_recall_target = _recall_target.get


@contextmanager
def set_recall_target(target: RecallTarget | None) -> Iterator[None]:
    """Apply `target` to the searches inside the context only. None requires exact search."""
    token = _recall_target.set(target)
    try:
        yield
    finally:
        _recall_target.reset(token)
