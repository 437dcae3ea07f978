"""Opening of a command's inputs, which are files or data frames, with read hints from the environment."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from mlkit.errors import DataError, UsageError
from mlkit.options.shared import ReadOptions, TargetOptions, TrainingOptions

if TYPE_CHECKING:
    import pandas as pd

    from mlkit.data.table import Table
    from mlkit.io.csv.chunks import ChunkSizing

InputSource: TypeAlias = "Path | pd.DataFrame | Table | None"
"""None denotes stdin."""
TargetedT = TypeVar("TargetedT", bound=TargetOptions)

_HINT_OPTIONS = ("delimiter", "encoding", "decimal", "skip_rows", "no_header")
"""Options that are only hints if set in the environment, since later stages of a pipe read mlkit's own output."""


def require_rows(table: "Table") -> "Table":
    """Return `table`, or raise a `DataError` if it has no rows, as the file readers do."""
    if not len(table):
        raise DataError(f"{table.source} has no rows")
    return table


@dataclass(frozen=True)
class InputReader:
    """A reader of a command's inputs, configured by the read options and by hints from the environment."""

    read_options: ReadOptions
    hints: ReadOptions = field(default_factory=ReadOptions)
    is_target_optional: bool = False
    training: TrainingOptions = field(default_factory=TrainingOptions)

    @classmethod
    def from_options(cls, options: dict[str, object], from_environment: set[str]) -> "InputReader":
        """Build a reader from the read `options`. Invalid values of those in `from_environment` are ignored."""
        explicit = ReadOptions(**{name: value for name, value in options.items() if name not in from_environment})  # type: ignore[arg-type]
        groups = {False: explicit, True: ReadOptions()}
        for name in from_environment & options.keys():
            with suppress(UsageError):
                groups[name in _HINT_OPTIONS] = replace(groups[name in _HINT_OPTIONS], **{name: options[name]})  # type: ignore[arg-type]
        return cls(groups[False], groups[True], "target" in from_environment)

    def open(
        self, data: InputSource, sizing: "ChunkSizing | None" = None, role: str = "the input"
    ) -> "AbstractContextManager[Table | Iterator[Table]]":
        """Open `data` as a table or, with `sizing`, as chunks if it is a long CSV input. `role` names a data frame."""
        from mlkit.data.table import Table
        from mlkit.io.frames import read_frame
        from mlkit.io.tables import open_table

        if data is None or isinstance(data, Path):
            return open_table(data, self.read_options, self.hints, sizing)
        return nullcontext(data if isinstance(data, Table) else read_frame(data, role, self.read_options))

    def read(self, data: InputSource, role: str = "the input") -> "Table":
        """Read `data` as one table, which must have rows."""
        with self.open(data, role=role) as table:
            assert not isinstance(table, Iterator)
            return require_rows(table)

    def read_optional(self, data: InputSource, role: str = "the validation rows") -> "Table | None":
        """Read the table of an option such as --validation, or return None if `data` is None."""
        return None if data is None else self.read(data, role)

    def read_training(self) -> "Table | None":
        """Read the table of --train, or return None if it is not given."""
        reader = replace(self, read_options=self.training.derive_read_options(self.read_options))
        return reader.read_optional(self.training.train, "the training rows")

    def drop_absent_target(self, table: "Table", params: TargetedT) -> TargetedT:
        """Return `params` without the MLKIT_TARGET value, if `table` lacks that column and the command needs none."""
        if self.is_target_optional and params.target and not table.lookup.find(params.target):
            with suppress(UsageError):
                return replace(params, target=None)
        return params
