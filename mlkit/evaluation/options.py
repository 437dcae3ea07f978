"""Options of tune, evaluate, roc and split."""

from pathlib import Path
from typing import Literal

from mlkit.errors import UsageError
from mlkit.options.base import (
    StringList,
    TableSource,
    declare_option,
    parse_assignment,
    parse_finite_number,
    split_option_items,
)
from mlkit.options.shared import (
    AddedColumnOptions,
    ColumnOptions,
    Command,
    FeatureWeightOptions,
    GateOptions,
    GroupOptions,
    LeakageOptions,
    MetricOptions,
    PlotOptions,
    SchedulerOptions,
    TargetOptions,
    VerbosityOptions,
    is_sparse_set_metric,
)
from mlkit.supervised.options import Supervised, TaskName


class Tune(Supervised, FeatureWeightOptions, MetricOptions, Command):
    """Compare k, weightings, metrics and scales, and print the options to use.

    Scores are those of classify or regress piped into evaluate. The best one's is corrected for selection bias.

      mlkit tune sample_data/breast_cancer.csv -t diagnosis -k 1:15 --metric euclidean,manhattan
    """

    command = "tune"
    python_docstring = "Return the score of every candidate setting, and the best one."
    analysis = "mlkit.evaluation.tune_report:run_tune"
    runtime_options = SchedulerOptions
    panel = "Candidates (lists take commas or repeats)"

    k: StringList = declare_option(None, "Numbers of neighbours: 1:25, 1:99:2 or 3,5,9. Default: 1:25.", metavar="LIST")
    radius: StringList = declare_option(
        None, "Radii, instead of k; with -k, one radius that limits each k.", metavar="LIST"
    )
    weights: StringList = declare_option(None, "Vote weightings. Default: uniform,distance.", metavar="LIST")
    metric: StringList = declare_option(None, "Distance metrics. Default: euclidean.", metavar="LIST")
    scale: StringList = declare_option(None, "Scalings. Default: each metric's own.", metavar="LIST")
    score: str | None = declare_option(
        None, "Any metric of evaluate: auc, f1:yes, mae. Default: accuracy or rmse.", metavar="NAME"
    )
    positive: str | None = declare_option(None, "The class that --score is about.", metavar="CLASS")
    validation: TableSource = declare_option(None, "Score on this file instead of leave-one-out.", metavar="FILE")
    balance: bool = declare_option(False, "Weight votes by inverse class frequency.")

    @property
    def infers_group(self) -> bool:
        return super().infers_group and self.validation is None

    def supports_sparse_sets(self, features: int) -> bool:
        scales = split_option_items(self.scale) or ["none"]
        return all(
            is_sparse_set_metric(name, scale, features) for name in split_option_items(self.metric) for scale in scales
        )

    def validate(self) -> None:
        super().validate()
        self.reject_options("ties", "with --radius but no -k", self.radius and not self.k)
        self.reject_options("folds group no_group time", "with --validation", self.validation is not None)


class ScoringOptions(LeakageOptions, AddedColumnOptions, GateOptions, PlotOptions):
    """Options shared by evaluate and roc."""

    def validate(self) -> None:
        super().validate()
        self.require_target()
        self.reject_options("allow_unlabelled", "without --min or --max", not (self.min or self.max))


class Evaluate(ScoringOptions, Command):
    """Score predictions against the true labels, and gate on the result.

    Works on the output of classify and regress, or of any other tool.

      mlkit classify sample_data/iris.csv -t species | mlkit evaluate -t species --min accuracy=0.9
    """

    command = "evaluate"
    python_docstring = "Return the metrics of the rows' predictions."
    analysis = "mlkit.evaluation.evaluate_report:run_evaluate"
    panel = "Columns"

    predicted: str | None = declare_option(None, "The column of predictions. Default: predicted.", metavar="COL")
    task: TaskName | None = declare_option(
        None, "classification or regression. Default: by the labels.", metavar="NAME"
    )
    numeric: StringList = declare_option(
        None, "Name the target to score even an extreme label such as -999.", metavar="COL"
    )
    positive: str | None = declare_option(None, "The class of --threshold and average_precision.", metavar="CLASS")
    threshold: float | None = declare_option(
        None, "Predict --positive above this probability.", metavar="T", low=0, high=1
    )
    by: str | None = declare_option(
        None, "Also score each value of this column: up to 60, or else ranges.", metavar="COL"
    )

    def validate(self) -> None:
        super().validate()
        self.reject_options("threshold", "without --positive CLASS", self.positive is None)


class Roc(ScoringOptions, Command):
    """Draw ROC, precision, calibration or lift curves, and choose a threshold.

    A row counts as positive if its score is strictly above the threshold.
    The metrics at the best threshold are those to expect of new rows.

      mlkit classify sample_data/breast_cancer.csv -t diagnosis | mlkit roc -t diagnosis

      mlkit classify sample_data/orders.csv -t returned | mlkit roc -t returned --cost fn=5
    """

    command = "roc"
    python_docstring = "Return ROC curves, with their AUC and best thresholds."
    analysis = "mlkit.evaluation.roc_report:run_roc"
    panel = "Columns"

    score: str | None = declare_option(None, "The column of scores. Default: prob_* or outlier_score.", metavar="COL")
    positive: str | None = declare_option(None, "The class that high scores stand for.", metavar="CLASS")
    thresholds: StringList = declare_option(None, "List just these points: 0.3,0.5.", metavar="LIST")
    cost: StringList = declare_option(None, "Pick the lowest-cost threshold: fn=5, against fp=1.", metavar="fn=X")
    at: StringList = declare_option(
        None, "Pick the threshold for recall=0.8, precision=0.9 or fpr=0.05.", metavar="NAME=X"
    )
    curve: Literal["roc", "pr", "calibration", "lift"] = declare_option(
        "roc", "roc, pr, calibration or lift.", metavar="NAME"
    )

    def _parse_assignments(self, name: str, keys: tuple[str, ...], example: str) -> dict[str, float]:
        pairs = dict(parse_assignment(item, name, example) for item in split_option_items(getattr(self, name)))
        if unknown := [key for key in pairs if key.strip() not in keys]:
            raise UsageError(f"--{name} has no '{unknown[0]}'", f"it takes {', '.join(keys)}, as in --{name} {example}")
        return {key.strip(): parse_finite_number(value, name) for key, value in pairs.items()}

    @property
    def costs(self) -> dict[str, float]:
        """Costs of a false negative (fn) and a false positive (fp); empty without --cost."""
        return {"fn": 1.0, "fp": 1.0} | self._parse_assignments("cost", ("fn", "fp"), "fn=5") if self.cost else {}

    @property
    def constraints(self) -> dict[str, float]:
        """The metric named by --at and its required value; empty without --at."""
        return self._parse_assignments("at", ("recall", "precision", "fpr"), "recall=0.8")

    def validate(self) -> None:
        super().validate()
        self.reject_options("cost", "with --at", self.at)
        if min(self.costs.values(), default=1) <= 0:
            raise UsageError("--cost must be above 0")
        if len(self.constraints) > 1 or not all(0 <= value <= 1 for value in self.constraints.values()):
            raise UsageError("--at takes one fraction between 0 and 1", "for 80%, write --at recall=0.8")


class SplitColumnOptions(ColumnOptions, GroupOptions):
    """Options with which split encodes the rows to find groups and duplicates."""

    def supports_sparse_sets(self, features: int) -> bool:
        return True


class Split(TargetOptions, GroupOptions, Command):
    """Split rows at random into train.csv, test.csv and validation.csv.

    With a class target, each part keeps the class proportions. With --time, the latest rows are the test.
    Otherwise duplicate rows stay together, and so do rows that share an id.

      mlkit split sample_data/penguins.csv -t species --test 0.3 --out-dir parts
    """

    command = "split"
    python_docstring = "Return the parts by name: train, test and any validation. With `out_dir`, they are written too."
    output_options = VerbosityOptions
    panel = "Splitting"

    test: float = declare_option(0.25, "Fraction of all rows for test.csv.", metavar="SHARE", low=0, high=1)
    validation: float = declare_option(0.0, "Fraction of all rows for validation.csv.", metavar="SHARE", low=0, high=1)
    out_dir: Path | None = declare_option(
        None, "Output directory; created if missing. Default: the current one.", metavar="DIR"
    )
    force: bool = declare_option(False, "Replace files that are already there.")

    def validate(self) -> None:
        super().validate()
        if not 0 < self.test + self.validation < 1:
            raise UsageError("--test and --validation must add up to more than 0 and less than 1")
