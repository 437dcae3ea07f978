"""Options of the impute command."""

from pathlib import Path
from typing import Literal

from mlkit import limits
from mlkit.errors import UsageError
from mlkit.options.base import declare_option
from mlkit.options.learning import SEARCH_OPTIONS, ModelOptions
from mlkit.options.shared import SchedulerOptions, VotingOptions


class Impute(ModelOptions, VotingOptions):
    """Fill missing cells from the nearest rows that have them.

    Numbers are averaged and categories voted. All other cells keep their text. A value that is always missing
    for a category stays missing.

      mlkit impute sample_data/orders.csv -t returned --round --indicator
    """

    command = "impute"
    python_docstring = (
        "Return the rows, with missing values imputed; with `check`, a report of the error on masked cells."
    )
    model_class = "mlkit.imputation.model:ImputerModel"
    analysis = "mlkit.imputation.validation:run_imputation_check"
    runtime_options = SchedulerOptions
    panel = "Imputing"

    method: Literal["knn", "cluster", "mean", "median", "mode", "constant"] = declare_option(
        "knn", "knn, cluster, mean, median, mode or constant.", metavar="NAME"
    )
    auto: bool = declare_option(False, "Learn, for each column, what predicts it.")
    value: str | None = declare_option(None, "The value for --method constant.", metavar="V")
    clusters: int | None = declare_option(
        None, "For --method cluster. Default: 8.", metavar="N", low=1, high=limits.MAX_CLUSTERS
    )
    donors: Literal["any", "complete"] = declare_option(
        "any", "'any' row that has the cell, or 'complete' rows.", metavar="RULE"
    )
    draw: bool = declare_option(False, "Take one near donor's value at random, which keeps each column's spread.")
    fill_all: bool = declare_option(False, "Also fill values that are always missing for a category.")
    round: bool = declare_option(False, "Fill at each column's own precision.")
    indicator: bool = declare_option(False, "Add <column>_imputed: 1 where a cell was filled.")
    log: Path | None = declare_option(
        None, "List each filled cell, with its donors, in this file.", metavar="FILE", stored=False
    )
    check: bool = declare_option(False, "Mask observed cells and report the error instead of filling.", stored=False)

    @property
    def report_option(self) -> str | None:
        return "--check" if self.check else None

    @property
    def has_known_columns(self) -> bool:
        return not self.indicator

    def validate(self) -> None:
        super().validate()
        context = f"to --method {self.method}"
        self.reject_options(f"{SEARCH_OPTIONS} weights auto draw", context, self.method != "knn")
        self.reject_options("recall", context, self.method != "knn")
        self.reject_options("scale feature_weights", context, self.method not in ("knn", "cluster"))
        self.reject_options("clusters", context, self.method != "cluster")
        self.reject_options("value", context, self.method != "constant")
        self.reject_options("donors", context, self.method == "constant")
        self.reject_options(
            f"{SEARCH_OPTIONS} weights scale feature_weights", "with --auto, which learns the distance", self.auto
        )
        self.reject_options(
            "log indicator fill_all round value prefix", "with --check, which writes no rows", self.check
        )
        if self.method == "constant" and not self.value:
            raise UsageError("--method constant needs a value", "give it with --value V")
