"""Lazy import of pandas, which takes a third of the start-up time and which most text-to-text runs do not need."""

import sys
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

__all__ = ["keep_pandas_unloaded", "pd"]


class _PandasImportBlocker:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pandas_unloaded() -> None:
    """Prevent Arrow's one-time import of pandas, which only serves to check whether a value is a Series.

    Only for the command line, where every pandas object comes from `pd` or from Arrow's `to_pandas`.
    """
    blocker = _PandasImportBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(blocker)


@cache
def _load_pandas() -> ModuleType:
    """Import pandas and initialise Arrow's support for its types."""
    import pandas

    pa.array([]).to_pandas()
    return pandas


class _LazyPandas:
    def __getattr__(self, name: str) -> Any:
        return getattr(_load_pandas(), name)


if TYPE_CHECKING:
    import pandas as pd
else:
    pd = _LazyPandas()
