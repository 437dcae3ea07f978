"""Option groups shared by several commands. A class's `panel` is its heading in --help."""

import codecs
from pathlib import Path
from typing import ClassVar, Literal, get_args

from mlkit import limits
from mlkit.errors import UsageError
from mlkit.options.base import Params, StringList, TableSource, declare_option

MetricName = Literal[
    "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "kmedian",
    "gower", "cosine", "hamming", "smc", "jaccard",
]  # fmt: skip
ScaleName = Literal["standard", "minmax", "robust", "maxabs", "none"]
Weighting = Literal["uniform", "distance"]

DEFAULT_K = 5
"""The default of scikit-learn's KNeighborsClassifier."""
ALLOW_LEAKAGE_HELP = "Accept an input whose cells an earlier command computed from the target."
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


class ReadOptions(Params):
    """Options for parsing an input file."""

    panel = "Reading (also from MLKIT_DELIMITER, MLKIT_ENCODING, ...)"

    delimiter: str | None = declare_option(
        None, "Cell separator, 'tab' or 'space'. Default: detected.", "-d", metavar="CHAR", env=True
    )
    encoding: str | None = declare_option(
        None, "Text encoding, such as cp1252. Default: UTF-8.", metavar="NAME", env=True
    )
    na: StringList = declare_option(
        None, "Also read this as missing; COL=TEXT for one column. Repeatable.", metavar="TEXT", env=True
    )
    no_default_na: bool = declare_option(False, "Read NA, null, ? and the like as values.", env=True)
    decimal: Literal[".", ","] | None = declare_option(
        None, "Decimal mark, . or , Default: detected.", metavar="MARK", env=True
    )
    date_format: str | None = declare_option(None, "Date format, such as %d/%m/%Y.", metavar="FORMAT", env=True)
    skip_rows: int | None = declare_option(
        None, "Lines above the header. Default: detected.", metavar="N", env=True, low=0
    )
    no_header: bool = declare_option(False, "The first line is data; name the columns c1, c2, ...", env=True)
    header_rows: int | None = declare_option(None, "Rows of the header; the first has the names.", metavar="N", low=1)
    sheet: str | None = declare_option(None, "Sheet of a workbook. Default: the first visible one.", metavar="NAME")
    keep_case: bool = declare_option(False, "Keep categories apart that differ in letter case.", env=True)
    units_row: bool = declare_option(False, "Skip the row under the header.")
    skip_footer: int | None = declare_option(
        None, "Rows to skip at the end, such as totals or notes.", metavar="N", low=0
    )

    @property
    def separator(self) -> str | None:
        """The --delimiter as a single character, or None if it is unset or invalid for CSV."""
        text = DELIMITER_NAMES.get(self.delimiter or "", self.delimiter or "")
        return text if len(text) == 1 and text.isascii() and not text.isalnum() and text not in '"\r\n.+-' else None

    @property
    def codec(self) -> str | None:
        """Python's codec name for --encoding, or None if it is unset or not a text encoding."""
        try:
            b"?".decode(self.encoding or "", "ignore")
        except (LookupError, ValueError):
            return None
        return codecs.lookup(self.encoding or "utf-8").name

    def validate(self) -> None:
        super().validate()
        if self.delimiter is not None and not self.separator:
            raise UsageError(f"--delimiter cannot be '{self.delimiter}'", "give one punctuation mark, or 'tab'")
        if self.encoding is not None and not self.codec:
            raise UsageError(f"--encoding '{self.encoding}' is unknown", "common ones are cp1252, latin-1 and utf-16")
        if self.date_format is not None and "%" not in self.date_format:
            raise UsageError(f"--date-format cannot read '{self.date_format}'", "write it like %d/%m/%Y")


class VerbosityOptions(Params):
    """Option that suppresses informational log messages."""

    panel = "Running"

    quiet: bool = declare_option(False, "Log only warnings and errors.", "-q")


class OutputOptions(VerbosityOptions):
    """Options for the output destination and format."""

    panel = "Output"

    output: Path | None = declare_option(
        None,
        "Output file; the extension sets the format: .csv, .json, .parquet, .xlsx, .html, .md; .gz compresses.",
        "-o",
        metavar="FILE",
    )
    format: Literal["table", "csv", "json", "html", "markdown"] | None = declare_option(
        None,
        "table, csv or json; for reports also html or markdown. Default: a table, but csv for rows in a pipe or file.",
        metavar="NAME",
    )


class SelectionOptions(Params):
    """Options that sort and select the rows and columns of the result."""

    panel = "Output"

    sort: StringList = declare_option(
        None, "Sort the rows: price, or price:desc,name. Missing values come last.", metavar="COL[:desc]"
    )
    head: int | None = declare_option(None, "Write just the first N rows, after --sort.", metavar="N", low=1)
    select: StringList = declare_option(
        None, "Write just these columns, in this order: a,b or a:f or 'x_*'.", metavar="COLS"
    )

    @property
    def keeps_all(self) -> bool:
        """Whether every row and column is written, so that the output may overwrite the input."""
        return not (self.head or self.select)


class RowOutputOptions(SelectionOptions, OutputOptions):
    """Selection, destination and format options of a command that writes rows."""


class RuntimeOptions(Params):
    """Option that limits the thread count."""

    panel = "Running"

    threads: int | None = declare_option(
        None, "Most threads to use. Default: all cores, up to 16.", metavar="N", low=1, high=1024
    )


class SchedulerOptions(RuntimeOptions):
    """Option that runs searches and folds on a dask cluster."""

    scheduler: str | None = declare_option(
        None, "Run searches and folds on this dask.distributed cluster.", metavar="ADDRESS"
    )


class TrainingOptions(Params):
    """Options that name a training table separate from the input."""

    panel = "Learning"

    train: TableSource = declare_option(None, "Learn from this file, and apply to the input.", metavar="FILE")
    train_sheet: str | None = declare_option(
        None, "Sheet of the --train workbook. Default: as --sheet.", metavar="NAME"
    )

    def derive_read_options(self, read_options: ReadOptions) -> ReadOptions:
        """Derive the read options of the training file from `read_options`, those of the input."""
        return read_options.convert_to(ReadOptions, sheet=self.train_sheet or read_options.sheet)

    def validate(self) -> None:
        super().validate()
        self.reject_options("train_sheet", "without --train", self.train is None)


class SaveOptions(TrainingOptions):
    """Option that saves the fitted model."""

    save: Path | None = declare_option(None, "Also store what was learned, for apply and update.", metavar="MODEL")


class SeedOptions(Params):
    """Option that sets the random seed."""

    panel = "Running"

    seed: int = declare_option(0, "Seed for every random choice.", metavar="N", low=0)


class RoundingOptions(Params):
    """Option that rounds computed numbers."""

    panel = "Output"

    decimals: int | None = declare_option(
        None, "Round computed numbers to N decimal places.", metavar="N", low=0, high=15
    )


class AddedColumnOptions(RoundingOptions):
    """Options for naming and rounding the columns that mlkit adds."""

    prefix: str = declare_option("", "Prefix for the columns that mlkit adds.", metavar="TEXT")


class TargetOptions(Params):
    """Option that names the target column."""

    panel = "Columns"

    target: str | None = declare_option(
        None, "The label; never a feature. Also from MLKIT_TARGET.", "-t", metavar="COL", env=True
    )

    def require_target(self) -> None:
        """Raise `UsageError` if --target is not set."""
        if not self.target:
            raise UsageError("no target column is named", "name it with -t COL, or set MLKIT_TARGET")


class LeakageOptions(TargetOptions):
    """Option that disables the leakage check of commands that predict or score a target."""

    panel = "Learning"

    allow_leakage: bool = declare_option(False, ALLOW_LEAKAGE_HELP, stored=False)


class ColumnOptions(TargetOptions):
    """Options that select the features and declare their types."""

    columns: StringList = declare_option(None, "Use only these features: a,b or a:f or 'x_*'.", "-c", metavar="COLS")
    exclude: StringList = declare_option(None, "Leave these out of the features.", "-C", metavar="COLS")
    numeric: StringList = declare_option(None, "Read as numbers, even an extreme one such as -999.", metavar="COLS")
    categorical: StringList = declare_option(None, "Read as categories.", metavar="COLS")
    ordinal: StringList = declare_option(None, "Ordered levels: size=S,M,L. Repeatable.", metavar="COL=LEVELS")
    bits: StringList = declare_option(None, "Strings of bits, such as 10010.", metavar="COLS")
    tags: StringList = declare_option(None, "Sets, such as jazz|rock.", metavar="COLS")
    text: StringList = declare_option(None, "Names or prose, compared by their spelling and words.", metavar="COLS")
    geo: StringList = declare_option(None, "Coordinates, compared by great-circle distance.", metavar="LAT,LON")

    @property
    def uses_free_text(self) -> bool:
        """Whether free-text columns are features by default. Only a learned distance can weight them properly."""
        return False

    @property
    def learns_distance(self) -> bool:
        """Whether the distance is learned, and so can use the --time column and codes such as shop_id."""
        return False

    @property
    def infers_group(self) -> bool:
        """Whether --group defaults to an identifier column with repeated values."""
        return isinstance(self, GroupOptions) and not self.no_group

    def supports_sparse_sets(self, feature_count: int) -> bool:
        """Return whether the method supports sets without one column per tag, given `feature_count` features."""
        return False


def is_sparse_set_metric(metric: str, scale: str | None, feature_count: int) -> bool:
    """Return whether `metric` supports sets without one column per member.

    An additive metric has one term for the whole set. An angular metric does not, unless the set is the only feature.
    """
    if metric in ("jaccard", "cosine"):
        return feature_count == 1 and scale in (None, "none")
    return metric not in ("chebyshev", "minkowski", "kmedian")


class FeatureWeightOptions(Params):
    """Option that weights the features in a distance."""

    panel = "Distance"

    feature_weights: StringList = declare_option(None, "Multiply a column's difference: age=2.", metavar="COL=W")


class ScalingOptions(FeatureWeightOptions):
    """Options that scale and weight the features in a distance."""

    scale: ScaleName | None = declare_option(
        None, "standard, minmax, robust, maxabs or none. Default: by metric, mostly standard.", metavar="NAME"
    )


class MetricOptions(Params):
    """Options for the metric's parameters and for tie-breaking."""

    panel = "Distance"

    p: float | None = declare_option(None, "The power for minkowski. Default: 2.", metavar="P", low=0.1, high=1000)
    rank: int | None = declare_option(
        None, "Which smallest difference kmedian takes. Default: middle.", metavar="R", low=1
    )
    ties: Literal["share", "first"] = declare_option(
        "share", "Rows tied at the k-th distance 'share' the weight, or the 'first' win.", metavar="RULE"
    )

    def check_metric_params(self, metrics: list[str]) -> None:
        """Raise `UsageError` if -p or --rank is set and none of `metrics` uses it."""
        self.reject_options("p", "without --metric minkowski", "minkowski" not in metrics)
        self.reject_options("rank", "without --metric kmedian", "kmedian" not in metrics)


class RecallOptions(Params):
    """Option that enables approximate search."""

    panel = "Distance"

    recall: float | None = declare_option(
        None, "Find only this fraction of the true neighbours, for speed: 0.99.", metavar="SHARE", low=0.1, high=1
    )


class SearchOptions(ScalingOptions, MetricOptions, RecallOptions):
    """Options of the neighbour search."""

    k: int | None = declare_option(
        None, f"Number of neighbours. Default: {DEFAULT_K}.", metavar="K", low=1, high=limits.MAX_NEIGHBORS
    )
    radius: float | None = declare_option(
        None, "Take all rows within this distance; with -k, the K nearest of them.", metavar="R", low=0
    )
    metric: MetricName = declare_option("euclidean", ", ".join(get_args(MetricName)) + ".", metavar="NAME")

    def validate(self) -> None:
        super().validate()
        self.check_metric_params([self.metric])
        self.reject_options("ties", "with --radius but no -k", self.radius is not None and not self.k)
        self.reject_options(
            "scale", f"to {self.metric}", self.metric in ("hamming", "smc", "jaccard") and self.scale != "none"
        )


class VotingOptions(SearchOptions):
    """Options of the neighbour search and of neighbour weighting."""

    weights: Weighting | None = declare_option(
        None, "Neighbours count equally ('uniform') or by 1/'distance'. Default: uniform.", metavar="RULE"
    )


class GroupOptions(SeedOptions):
    """Options for group-aware or time-based hold-out."""

    panel = "Learning"

    group: str | None = declare_option(
        None, "Keep rows that share this column's value together. Default: an id that repeats.", metavar="COL"
    )
    no_group: bool = declare_option(False, "Hold a row out without its duplicates, or the rows that share its id.")
    time: str | None = declare_option(None, "Test only on rows that are later in this column.", metavar="COL")

    def validate(self) -> None:
        super().validate()
        self.reject_options("group", "with --time", self.time)
        self.reject_options("no_group", "with --group", self.group)


class FoldOptions(GroupOptions):
    """Options for cross-validation splits."""

    folds: int | None = declare_option(None, "Predict each of N folds from the others.", metavar="N", low=2)


class GateOptions(Params):
    """Options that set quality gates on metrics."""

    panel = "Gates (exit 3 on failure)"

    min: StringList = declare_option(None, "Minimum for a metric: accuracy=0.9, recall:fraud=0.8.", metavar="NAME=X")
    max: StringList = declare_option(None, "Maximum for a metric: mae=3. Both are repeatable.", metavar="NAME=X")
    allow_unlabelled: bool = declare_option(False, "Let a gate skip rows that have no label.")


class PlotOptions(Params):
    """Option that requests a plot."""

    panel = "Output"

    plot: Path | None = declare_option(None, "Also write a plot: .svg or .png.", metavar="FILE", stored=False)

    def validate(self) -> None:
        super().validate()
        if self.plot and self.plot.suffix.lower() not in (".svg", ".png"):
            raise UsageError(f"--plot cannot write '{self.plot.name}'", "end the name with .svg or .png")


class Command(Params):
    """Declaration of a command. A subclass's docstring is its --help text, in which indented lines are examples."""

    command: ClassVar[str]
    python_docstring: ClassVar[str]
    """The docstring of the Python function."""
    analysis: ClassVar[str] = ""
    """Import path of the function `(data, options, inputs) -> Analysis` that builds the report, if any."""
    source_options: ClassVar[type[Params]] = Params
    """The option group that names a second table and a model file."""
    output_options: ClassVar[type[VerbosityOptions]] = OutputOptions
    runtime_options: ClassVar[type[RuntimeOptions]] = RuntimeOptions
    takes_model_file: ClassVar[bool] = False
    """Whether the first argument is a stored model."""

    @property
    def runs_analysis(self) -> bool:
        """Whether these options select `analysis`."""
        return bool(self.analysis)

    @property
    def report_option(self) -> str | None:
        """The option, such as --check, under which a command that usually writes rows writes a report instead."""
        return None
