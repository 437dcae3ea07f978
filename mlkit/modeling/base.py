"""The interface of every step: `fit` returns a frozen model, which transforms one table into another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from mlkit.core.search.recall_target import RecallTarget, get_recall_target, set_recall_target
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_like, encode_queries, fit_dataset, require_features
from mlkit.data.result_table import ResultTable
from mlkit.data.schema import resolve_feature_names
from mlkit.data.table import Table
from mlkit.data.target_checks import check_missing_codes, check_multiple_classes
from mlkit.errors import DataError
from mlkit.log_messages import format_list, log_info, log_warning
from mlkit.modeling.cross_validation import select_labelled
from mlkit.modeling.input_checks import warn_on_mismatch
from mlkit.options.base import Params
from mlkit.options.learning import CountLimitOptions, ModelOptions, OverrideOptions
from mlkit.options.shared import RecallOptions

if TYPE_CHECKING:
    from mlkit.reporting.base import BaseReport
    from mlkit.reporting.plots import DrawFunction
    from mlkit.supervised.explanations import Explanations

AnyLearning = TypeVar("AnyLearning", bound=ModelOptions)


@contextmanager
def use_recall_target(params: Params | None) -> Iterator[None]:
    """Run the block under the --recall of `params`, if any, and then log the measured recall."""
    if not isinstance(params, RecallOptions) or params.recall in (None, 1) or get_recall_target():
        yield
        return
    goal = RecallTarget(params.recall or 1)
    with set_recall_target(goal):
        yield
    if goal.measured_recalls:
        log_info(f"recall {min(goal.measured_recalls):.4f} against the exact search, on a sample")
    else:
        log_info("the search was exact, so recall is 1: --recall would not have been quicker here")


class ViolationCount(NamedTuple):
    """The counts that one step's --max is checked against. They are summed over the chunks of a long input."""

    params: CountLimitOptions
    violations: int
    total: int
    """The number of rows or cells checked."""


class ReviewLog(NamedTuple):
    """The actions of `clean` or `match`, recorded with or without --log. A terminal shows a summary of them."""

    command: str
    log: ResultTable
    statistics: dict[str, Any]


class NeighborColumns(NamedTuple):
    """The names of the result columns that describe one neighbour."""

    row: str
    distance: str
    cells: list[str]


class PairedColumns(NamedTuple):
    """The result columns that hold a query row's cells, and those that hold the same cells of its neighbours."""

    labels: list[str]
    row: str | None
    """In a listing of pairs, the column with the query's row number."""
    query_columns: list[Any]
    """The name of the query row's column for each label, or None where there is none."""
    neighbors: list[NeighborColumns]


@dataclass(frozen=True)
class StepResult:
    """A step's output. Its result table, converted to a `Table`, is the next step's input."""

    table: ResultTable
    log: ResultTable | None = None
    violation_counts: tuple[ViolationCount, ...] = ()
    explanations: "Explanations | None" = None
    review: ReviewLog | None = None
    pairing: PairedColumns | None = None
    sorted_by: tuple[Any, ...] = ()
    """The names of the sort key columns, which a narrow terminal therefore keeps."""


def check_labels(rows: Dataset, params: ModelOptions) -> None:
    """Reject training labels that contain a missing-value code, or that have only one class under `classify`."""
    check_missing_codes(rows.schema.target, rows.labels, params)
    if params.target_mode == "classes":
        check_multiple_classes(rows.schema.target)


@dataclass(frozen=True, eq=False)
class Model(ABC, Generic[AnyLearning]):
    """A fitted step. A subclass's fields are its entire learned state, and `persistence/format.py` lists them."""

    params: AnyLearning
    rows: Dataset
    """The training rows."""

    needs_features: ClassVar[bool] = True
    has_schema_before_fit: ClassVar[bool] = True
    """Whether query rows can be read and validated before fitting."""

    @classmethod
    def list_added_columns(cls, params: AnyLearning, classes: tuple[str, ...]) -> list[str]:
        """Return the names of the added columns that are known before fitting, without the prefix."""
        return []

    @classmethod
    def read_dataset(cls, table: Table, params: AnyLearning) -> Dataset:
        """Return `table` as a training dataset, with each column's role and feature type inferred."""
        rows = fit_dataset(table, params, params.target_mode)
        if (
            rows.schema.target and rows.schema.target.name not in table.fixed_features
        ):  # else the pipeline has checked it
            check_labels(rows, params)
        if cls.needs_features:
            require_features(rows, table)
        return rows

    @classmethod
    @abstractmethod
    def fit(cls, rows: Dataset, params: AnyLearning, only_for: Dataset | None = None) -> Self:
        """Fit a model to `rows`. If `only_for` is given, work that those queries do not need may be skipped."""

    @property
    def input_names(self) -> list[str]:
        """The columns to prompt for when a row is entered interactively."""
        return self.rows.schema.lookup.names

    @property
    def needs_row_names(self) -> bool:
        """Whether an output can cite the training rows' identifiers. If not, a model file does not hold them."""
        return False

    @property
    def prediction_columns(self) -> list[str]:
        """The names of the columns that a predictive model adds, with their prefix."""
        return []

    def refit(self, rows: Dataset) -> Self:
        """Fit a model to the extended `rows`. Choices that were expensive to learn may be reused."""
        return self.fit(rows, self.params)

    @abstractmethod
    def transform(self, table: Table, queries: Dataset) -> StepResult:
        """Return the output for the query rows of `table`, which `queries` holds in encoded form."""

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        """Return the output for the training `table`. Where it matters, each row is left out of its own result."""
        return self.transform(table, rows)

    def check_queries(self, queries: Dataset) -> None:
        """Warn if `queries` are the training rows themselves, or are distributed differently."""
        warn_on_mismatch(self.rows, queries)

    def apply(self, table: Table) -> StepResult:
        """Return the output for a table of new rows."""
        table, queries = encode_queries(table, self.rows, self.params.requires_labels)
        self.check_queries(queries)
        return self.transform(table, queries)

    def serialize_points(self, rows: Dataset, earlier: Sequence[Dataset]) -> object:
        """Return the stored form of `rows.points`, given the `earlier` datasets already in the model file."""
        return rows.points

    def with_overrides(self, overrides: OverrideOptions) -> Self:
        """Return a copy of the model with `overrides`, the options that `apply` may change."""
        overrides.reject_options("show", "to a model that predicts nothing", not self.params.predictor)
        changes = {name: value for name, value in overrides.get_non_defaults().items() if name != "show"}
        unsupported = (name for name in changes if not hasattr(self.params, name))
        overrides.reject_options(" ".join(unsupported), f"to a model of {self.params.command}")
        return replace(self, params=replace(self.params, **changes)) if changes else self

    def refit_with(self, table: Table, force: bool = False) -> Self:
        """Refit on the training rows plus those of `table`. A batch seen before is rejected unless `force` is set."""
        if self.rows.schema.group and getattr(self.params, "group", None):
            resolve_feature_names(table, [self.rows.schema.group])  # only a group that the user named is required
        rows = self.rows
        if rows.schema.checks:
            rows = replace(rows, schema=replace(rows.schema, checks=rows.schema.checks.refit(rows, table)))
        batch = encode_like(table, rows, with_labels=True)
        if not self.needs_row_names:  # a stored model has none to compare these with
            rows, batch = replace(rows, row_names=None), replace(batch, row_names=None)
        combined = replace(rows.concat(batch), ignores_duplicates=getattr(self.params, "no_group", False))
        if not force and (select_labelled(combined) if self.params.predictor else combined).has_duplicate_batch():
            raise DataError(f"the model was given the rows of {table.source} before", "add them again with --force")
        if self.params.predictor:
            check_missing_codes(combined.schema.target, combined.labels, self.params)
        warn_on_mismatch(self.rows, batch, is_update=True)
        old_classes = self.rows.schema.classes
        new_classes = batch.schema.classes[len(old_classes) :]
        if new_classes and self.params.target_mode != "text":
            log_warning(f"{format_list(new_classes)} is a new class; the model had {format_list(old_classes)}")
        with use_recall_target(self.params):
            return self.refit(combined)


AnyModel = Model[Any]


def get_model_class(params: ModelOptions) -> type[AnyModel]:
    """Return the model class of the command that `params` are for."""
    model_class: type[AnyModel] = resolve_name(params.model_class)
    return model_class


class AnalysisResult(NamedTuple):
    """The result of a command that writes a report."""

    report: "BaseReport"
    draw_plot: "DrawFunction | None" = None
    """The function that draws the image for --plot."""
    model: AnyModel | None = None
    """The model for --save."""
    result: StepResult | None = None
    """Rows that are written instead of the report, as under `cluster --plot`."""
