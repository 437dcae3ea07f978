"""Tracking of the columns from which computed cells were derived, to detect target leakage."""

from collections.abc import Iterable

import xxhash

from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.options.shared import LeakageOptions

PROVENANCE_ATTRIBUTE = "mlkit_provenance"
"""The key of `Table.provenance` in `DataFrame.attrs`, which pandas carries through most operations."""


def hash_column_names(names: Iterable[str]) -> frozenset[str]:
    """Return a hash of each name that ignores letter case, as the lookup of -t does."""
    return frozenset(xxhash.xxh3_64_hexdigest(name.casefold().encode(errors="replace")) for name in names)


def check_leakage(table: Table, params: LeakageOptions) -> None:
    """Raise DataError if mlkit computed any cell of `table`, which is to be predicted or scored, from the target."""
    if params.allow_leakage or not table.provenance or not params.target:
        return
    target = table.lookup.find(params.target) or params.target
    if hash_column_names([target]) <= table.provenance:
        raise DataError(
            f"an earlier command prepared {table.source} from the target {target}, so labels would leak into scores",
            "name the target with -t on impute or clean",
            "or run the steps in mlkit pipeline, which is the only remedy for outliers and reduce",
            "--allow-leakage accepts the input anyway",
        )
