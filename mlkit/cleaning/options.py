"""Options of clean."""

from pathlib import Path

from mlkit.options.base import StringList, declare_option
from mlkit.options.learning import CountLimitOptions


class Clean(CountLimitOptions):
    """Repair misspelt, contradicted and unreadable cells, and list the changes.

    Needs no rules: the evidence is each column's other cells, and the rows that agree with this one elsewhere. A cell
    that is merely unusual is left as it is. -c and -C choose the columns to change.

      mlkit clean sample_data/deliveries.csv --log changes.csv
    """

    command = "clean"
    python_docstring = "Return the rows, with their wrong cells repaired. `log` names a file for the list of changes."
    model_class = "mlkit.cleaning.model:Cleaner"
    log_report = "mlkit.cleaning.report:CleaningReport"
    gate_metric = "changes"
    panel = "Cleaning"

    log: Path | None = declare_option(
        None, "List each changed or flagged cell, with the reason, in this file.", metavar="FILE", stored=False
    )
    max: StringList = declare_option(
        None, "Exit 3 above a count or percentage of cells: changes=0, changes=2%.", metavar="changes=N", stored=False
    )

    def validate(self) -> None:
        super().validate()
        self.reject_options("prefix decimals", "to clean, which computes no number and adds no column")
