"""Options shared by the commands that fit a model."""

import math
from pathlib import Path
from typing import ClassVar, Literal

from mlkit.commands import load_command
from mlkit.errors import UsageError
from mlkit.options.base import Params, StringList, declare_option, parse_assignment, parse_row_count
from mlkit.options.shared import (
    ALLOW_LEAKAGE_HELP,
    AddedColumnOptions,
    ColumnOptions,
    Command,
    FoldOptions,
    LeakageOptions,
    RecallOptions,
    RowOutputOptions,
    SaveOptions,
    SeedOptions,
    VotingOptions,
    is_sparse_set_metric,
)

TargetMode = Literal["classes", "numbers", "either", "text", "unread"]
"""How the training target is parsed. With "either", classes or numbers are inferred from its values."""

DISTANCE_OPTIONS = "radius metric p rank scale feature_weights"
SEARCH_OPTIONS = "k radius metric p rank ties"


class ModelOptions(ColumnOptions, AddedColumnOptions, SeedOptions, Command):
    """Options of a command that fits a model, with the properties that the runner derives from them."""

    model_class: ClassVar[str]
    """Import path of the command's `Model`."""
    log_report: ClassVar[str]
    """Import path of the `Report` that summarises the log, for a model that returns a `ReviewLog`."""
    source_options: ClassVar[type[Params]] = SaveOptions
    output_options = RowOutputOptions

    @property
    def runs_analysis(self) -> bool:
        return self.report_option is not None

    @property
    def target_mode(self) -> TargetMode:
        """How the training target is parsed."""
        return "unread"

    @property
    def requires_labels(self) -> bool:
        """Whether query rows must also have labels."""
        return False

    @property
    def predictor(self) -> "PredictOptions | None":
        """The options of the final prediction step, or None if there is none."""
        return None

    @property
    def keeps_rows(self) -> bool:
        """Whether the output rows are rows of the input."""
        return True

    @property
    def preserves_input(self) -> bool:
        """Whether the output contains all of the input, except what --drop or --blank removes."""
        return self.keeps_rows and not getattr(self, "only", False)

    @property
    def supports_chunking(self) -> bool:
        """Whether each query row is transformed independently, so that the input can be processed in chunks."""
        return True

    @property
    def has_known_columns(self) -> bool:
        """Whether the names of all added columns are known before fitting."""
        return True

    @property
    def has_log_or_gate(self) -> bool:
        """Whether --log or --max is set."""
        return bool(self.get_non_defaults().keys() & {"log", "max"})


class PredictOptions(LeakageOptions, ModelOptions, VotingOptions, FoldOptions):
    """Options shared by `classify` and `regress`."""

    panel = "Prediction"

    auto: bool = declare_option(
        False, "Learn the distance, and calibrate the vote. Without --train, implies --folds 5."
    )
    explain: bool = declare_option(False, "Add the rows that voted, and the cells that drove each prediction.")

    @property
    def learns_distance(self) -> bool:
        return self.auto

    @property
    def predictor(self) -> "PredictOptions":
        return self

    @property
    def uses_free_text(self) -> bool:
        return self.auto

    def supports_sparse_sets(self, feature_count: int) -> bool:
        return is_sparse_set_metric(self.metric, self.scale, feature_count)

    def validate(self) -> None:
        super().validate()
        self.require_target()
        self.reject_options(DISTANCE_OPTIONS, "with --auto, which learns the distance", self.auto)


class CountLimitOptions(ModelOptions):
    """Options of a command that flags or changes cells or rows, with --max as a limit on their count."""

    gate_metric: ClassVar[str]
    """Name of the count in --max."""

    def validate(self) -> None:
        super().validate()
        self.get_max_count(1)

    def get_max_count(self, total: int) -> float:
        """Return the maximum count that --max allows. Percentages are relative to `total`."""
        limit = math.inf
        for text in self.get_non_defaults().get("max") or ():
            name, value = parse_assignment(text, "max", f"{self.gate_metric}=0")
            if name.strip() != self.gate_metric:
                raise UsageError(f"--max has no metric '{name}'", f"write it like --max {self.gate_metric}=0")
            limit = min(limit, parse_row_count(value, total, "max"))
        return limit


class InferenceOptions(AddedColumnOptions, RecallOptions):
    """Options that affect a model's output but not its fit."""

    panel = "Inference"

    explain: bool = declare_option(False, "Add the rows that voted, and the cells that drove each prediction.")
    positive: str | None = declare_option(
        None, "The class that --threshold and the reasons are about.", metavar="CLASS"
    )
    threshold: float | None = declare_option(None, "Predict --positive, or flag an outlier, above this.", metavar="T")
    log: Path | None = declare_option(
        None, "List the changed or flagged cells in this file.", metavar="FILE", stored=False
    )
    max: StringList = declare_option(
        None, "Exit 3 above a count or percentage: outliers=0, changes=1%.", metavar="NAME=N"
    )
    allow_leakage: bool = declare_option(False, ALLOW_LEAKAGE_HELP, stored=False)


class OverrideOptions(InferenceOptions):
    """Options that can be overridden when a model is applied."""

    panel = "Inference"

    inverse: bool = declare_option(False, "Undo a stored scaling.")
    show: StringList = declare_option(
        None, "Add these columns of the nearest training rows to each prediction.", metavar="COLS"
    )


def get_options_class(name: str) -> type[ModelOptions]:
    """Return the option class of the command `name`. Raise `KeyError` if that command fits no model."""
    command = load_command(name)
    if not issubclass(command, ModelOptions):
        raise KeyError(name)
    return command
