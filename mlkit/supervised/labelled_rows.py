"""Training data for reports that accept both classification and regression targets."""

from mlkit.data.dataset import Dataset
from mlkit.data.encoding import fit_dataset, require_features
from mlkit.data.table import Table
from mlkit.data.target_checks import check_missing_codes, check_multiple_classes
from mlkit.errors import Message
from mlkit.log_messages import log_info
from mlkit.modeling.cross_validation import select_labelled
from mlkit.modeling.input_checks import warn_on_leakage
from mlkit.options.learning import TargetMode
from mlkit.supervised.options import Supervised

_TARGET_USE_BY_TASK: dict[str | None, TargetMode] = {
    "classification": "classes",
    "regression": "numbers",
    None: "either",
}


def read_labelled_rows(table: Table, params: Supervised) -> Dataset:
    """Return the labelled rows of `table`. The target type comes from --task, or is inferred from its values."""
    rows = select_labelled(fit_dataset(table, params, _TARGET_USE_BY_TASK[params.task]))
    check_missing_codes(rows.schema.target, rows.labels, params)
    check_multiple_classes(rows.schema.target)
    require_features(rows, table)
    if not params.task:
        target_type = "classes" if rows.schema.classes else "numbers"
        log_info(Message(f"{params.target} is read as {target_type}", "--task overrides that"))
    warn_on_leakage(rows)
    return rows
