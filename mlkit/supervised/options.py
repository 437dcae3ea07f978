"""Options of classify, regress and neighbors, and the options shared by supervised reports."""

from typing import Literal

from mlkit.errors import UsageError
from mlkit.options.base import StringList, declare_option
from mlkit.options.learning import DISTANCE_OPTIONS, ModelOptions, PredictOptions, TargetMode
from mlkit.options.shared import (
    ColumnOptions,
    FoldOptions,
    LeakageOptions,
    RecallOptions,
    RoundingOptions,
    SchedulerOptions,
    SearchOptions,
    is_sparse_set_metric,
)

TaskName = Literal["classification", "regression"]


class Classify(PredictOptions):
    """Predict a class for each row by a vote of its nearest labelled rows.

    Adds predicted and prob_<class>. Without --train, each row is predicted from the other rows.

      mlkit classify sample_data/penguins.csv -t species -k 7
    """

    command = "classify"
    python_docstring = (
        "Return the rows, with `predicted` and `prob_<class>`. Without `train`, each is predicted from the others."
    )
    model_class = "mlkit.supervised.predictor:ClassifierModel"
    runtime_options = SchedulerOptions

    balance: bool = declare_option(False, "Weight votes by inverse class frequency.")
    positive: str | None = declare_option(
        None, "The class that --threshold and the reasons are about.", metavar="CLASS"
    )
    threshold: float | None = declare_option(
        None, "Predict --positive above this probability.", metavar="T", low=0, high=1
    )
    min_confidence: float | None = declare_option(
        None, "Predict nothing below this probability.", metavar="P", low=0, high=1
    )

    @property
    def target_mode(self) -> TargetMode:
        return "classes"

    def validate(self) -> None:
        super().validate()
        self.reject_options("threshold", "without --positive CLASS", self.positive is None)
        self.reject_options(
            "positive", "without --threshold T or --explain", self.threshold is None and not self.explain
        )


class Regress(PredictOptions):
    """Predict a number for each row from its nearest labelled rows.

    Adds predicted. Without --train, each row is predicted from the other rows.

      mlkit regress sample_data/diabetes.csv -t progression -k 15 --interval 0.9
    """

    command = "regress"
    python_docstring = "Return the rows, with `predicted`. Without `train`, each is predicted from the others."
    model_class = "mlkit.supervised.regressor:RegressorModel"
    runtime_options = SchedulerOptions

    aggregate: Literal["mean", "median"] = declare_option(
        "mean", "Take the neighbours' 'mean' or 'median'.", metavar="RULE"
    )
    interval: float | None = declare_option(None, "Add bounds that hold this fraction of true values.", metavar="SHARE")

    @property
    def target_mode(self) -> TargetMode:
        return "numbers"

    def validate(self) -> None:
        super().validate()
        if self.interval is not None and not 0 < self.interval < 1:
            raise UsageError(
                f"--interval must lie between 0 and 1, not {self.interval}", "for 90%, write --interval 0.9"
            )


class ListNeighbors(ModelOptions, SearchOptions):
    """List each row's nearest rows, a line per pair.

    row and neighbor count rows from 1; an identifier, such as id, comes as id and neighbor_id. A share below 1
    means that rows tied at the k-th distance.

      mlkit neighbors sample_data/iris.csv -t species -k 3 --explain
    """

    command = "neighbors"
    python_docstring = "Return a line for each pair of a row and one of its neighbours. Rows count from 1."
    model_class = "mlkit.supervised.neighbors:NeighborsModel"
    runtime_options = SchedulerOptions
    panel = "Listing"

    auto: bool = declare_option(False, "Use the distance that --auto learns for the target.")
    show: StringList = declare_option(None, "Add these columns of both rows, side by side.", metavar="COLS")
    explain: bool = declare_option(False, "Add each column's part of the distance.")

    @property
    def target_mode(self) -> TargetMode:
        return "either" if self.auto else "text"

    @property
    def keeps_rows(self) -> bool:
        return False

    @property
    def has_known_columns(self) -> bool:
        return False

    @property
    def uses_free_text(self) -> bool:
        return self.auto

    def supports_sparse_sets(self, features: int) -> bool:
        return is_sparse_set_metric(self.metric, self.scale, features)

    def validate(self) -> None:
        super().validate()
        if self.auto:
            self.require_target()
            self.reject_options(f"{DISTANCE_OPTIONS} explain", "with --auto, which learns the distance")


class Supervised(LeakageOptions, ColumnOptions, FoldOptions, RoundingOptions, RecallOptions):
    """Options of a report on how well a target can be predicted."""

    panel = "Columns"

    task: TaskName | None = declare_option(
        None, "classification or regression. Default: by the target.", metavar="NAME"
    )

    def validate(self) -> None:
        super().validate()
        self.require_target()
