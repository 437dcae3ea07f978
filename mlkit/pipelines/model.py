"""A sequence of fitted steps that acts as one model. Its messages and explanations refer to the raw rows."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from mlkit.cleaning.options import Clean
from mlkit.core.arrays import Floats, Ints
from mlkit.core.lazy import lazy
from mlkit.data.cell_log import merge_logs
from mlkit.data.dataset import Dataset
from mlkit.data.decoding import decode_column, decode_dataset
from mlkit.data.encoding import encode_like, fit_dataset, get_display_columns
from mlkit.data.features.base import Feature
from mlkit.data.features.text import TextFeature
from mlkit.data.result_table import build_result, check_new_names
from mlkit.data.roles import parse_declared_types
from mlkit.data.schema import Schema
from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.log_messages import capture_logs, logger, prefix_logs
from mlkit.modeling.base import AnyModel, Model, StepResult, check_labels, get_model_class, use_recall_target
from mlkit.modeling.cross_validation import select_labelled
from mlkit.options.learning import OverrideOptions
from mlkit.pipelines.fitting import fit_transform
from mlkit.pipelines.matrix_delta import MatrixDelta
from mlkit.pipelines.options import SHARED_STEP_OPTIONS, Pipeline, filter_step_gates
from mlkit.preprocessing.scaler import Scaler
from mlkit.supervised.associations import score_feature_associations
from mlkit.supervised.attributions import add_reasons
from mlkit.supervised.output import build_prediction_result, list_prediction_columns, log_method, resolve_shown_columns
from mlkit.supervised.prediction import Prediction
from mlkit.supervised.predictor import PredictorModel


class _StepResult(NamedTuple):
    """The result of one step, with the step's command."""

    command: str
    result: StepResult


def _merge_reports(last: StepResult, step_results: list[_StepResult]) -> StepResult:
    """Return `last` with the logs and the gate counts of all `step_results`."""
    logs = [(command, result.log) for command, result in step_results if result.log is not None]
    counts = tuple(count for _, result in step_results for count in result.violation_counts)
    review = next((result.review for _, result in step_results if result.review), None)
    return replace(last, log=merge_logs(logs) if logs else None, violation_counts=counts, review=review)


def _resolve_feature_types(table: Table, rows: Dataset, params: Pipeline) -> dict[str, Feature]:
    """Return the feature types that apply to every step. Each step decides whether free text is a feature."""
    declared = parse_declared_types(table.lookup, params)
    feature_types = {
        feature.name: feature
        for feature in rows.features
        if feature.type_name != TextFeature.type_name or feature.name in declared or params.columns
    }
    if rows.schema.target and (params.predictor or (rows.schema.classes and params.target_mode != "text")):
        feature_types[rows.schema.target.name] = rows.schema.target
    return feature_types


def _find_excluded_columns(table: Table, schema: Schema, params: Pipeline) -> tuple[str, ...]:
    requested = table.lookup.select(params.columns, "columns") if params.columns else dict.fromkeys(table.names, False)
    excluded = {*table.lookup.select(params.exclude, "exclude"), *(set(table.names) - set(requested))}
    named_group = (
        schema.group if params.group else None
    )  # each step must still treat an inferred group as an identifier
    excluded |= {feature.name for feature in (named_group, schema.time) if feature and not requested.get(feature.name)}
    return tuple(sorted(excluded))


@contextmanager
def _suppress_info_logs() -> Iterator[None]:
    with capture_logs() as records:
        yield
    for record in records:
        if record.levelno >= logging.WARNING:
            logger.handle(record)


@dataclass(frozen=True, eq=False)
class PipelineModel(Model[Pipeline]):
    """The model of `pipeline`: fitted steps, each of which takes the output of the previous one."""

    steps: tuple[AnyModel, ...]
    header: tuple[str, ...]
    """The column names of the training table, which the steps' options refer to."""
    excluded_columns: tuple[str, ...]
    """The columns that the pipeline's options exclude from the features."""
    fixed_type_columns: tuple[str, ...]
    """The columns whose feature type the pipeline fixed for all steps."""
    training_result: StepResult | None = field(default=None, compare=False)
    """The output of the steps for the training rows, computed during `fit`. It is not stored."""

    has_schema_before_fit = False

    @classmethod
    def list_added_columns(cls, params: Pipeline, classes: tuple[str, ...]) -> list[str]:
        return list_prediction_columns(params.predictor, classes) if params.predictor else []

    @classmethod
    def read_dataset(cls, table: Table, params: Pipeline) -> Dataset:
        """Return the dataset with its source table, whose feature types are fixed for every step and fold."""
        first_step = params.step_params[0]
        readable = table
        checks = corrections = None
        if isinstance(first_step, Clean):  # feature types are inferred from the repaired columns
            excluded = _find_excluded_columns(table, Schema((), table.notation), params)
            cleaned = get_model_class(first_step).read_dataset(replace(table, excluded_columns=excluded), first_step)
            checks, corrections = cleaned.schema.checks, cleaned.corrections
            readable = corrections.to_parsable_table() if corrections else table
        rows = fit_dataset(readable, params, params.target_mode, ignores_faults=True)  # a step may exclude a column
        if params.predictor:
            check_labels(rows, params)
        rows = replace(rows, schema=replace(rows.schema, checks=checks))
        unchanged = [
            index
            for index, feature in enumerate(rows.features)
            if readable.columns[feature.name] is table.columns[feature.name]
        ]
        source = replace(
            table,
            fixed_features=_resolve_feature_types(table, rows, params),
            encoded_values={rows.features[index].name: rows.get_feature_values(index) for index in unchanged},
            excluded_columns=_find_excluded_columns(table, rows.schema, params),
            identifiers=(*table.identifiers, *filter(None, [rows.schema.identifier])),
        )
        return replace(rows, source=source)

    @classmethod
    def fit(cls, rows: Dataset, params: Pipeline, only_for: Dataset | None = None) -> Self:
        """Fit each step on the previous step's output for its training rows."""
        raw = table = rows.get_source_rows()
        steps: list[AnyModel] = []
        datasets: list[Dataset] = []
        step_results: list[_StepResult] = []
        for step in params.step_params:
            model_class = get_model_class(step)
            with _suppress_info_logs():
                datasets.append(model_class.read_dataset(table, step))
            check_new_names(table, model_class.list_added_columns(step, datasets[-1].schema.classes), step.prefix)
            with use_recall_target(step):
                if step is params.predictor:
                    steps.append(model_class.fit(datasets[-1], step))
                    break
                with prefix_logs("" if only_for is rows else "training rows: "):
                    model, result = fit_transform(table, datasets[-1], step, wants_model=only_for is not rows)
            steps += filter(None, [model])
            step_results.append(_StepResult(step.command, result))
            if step is not params.step_params[-1]:
                table = result.table.to_table()
                if isinstance(step, Clean) and params.predictor and rows.schema.target and len(table) == len(rows):
                    # The class labels must be identical in every fold.
                    table = table.with_edited_columns(
                        {rows.schema.target.name: decode_column(rows.schema.target, rows.y_true[:, None])}
                    )
                if not len(table):
                    raise DataError(f"the step {step.command} left no rows for the following steps")
        training_result = _merge_reports(
            step_results[-1].result if step_results else StepResult(build_result(raw)), step_results
        )
        stored = build_raw_dataset(raw, rows, datasets)
        type_names = {
            feature.name: feature.type_name for feature in (*stored.features, *filter(None, [stored.schema.target]))
        }
        fixed_type_columns = tuple(
            name for name, feature in raw.fixed_features.items() if type_names.get(name) == feature.type_name
        )
        return cls(
            params, stored, tuple(steps), tuple(raw.names), raw.excluded_columns, fixed_type_columns, training_result
        )

    def refit(self, rows: Dataset) -> Self:
        """Refit every step on the raw `rows`."""
        features = (*rows.features, *filter(None, [rows.schema.target]))
        feature_types = {feature.name: feature for feature in features if feature.name in self.fixed_type_columns}
        source = replace(
            decode_dataset(rows, self.header, as_text=bool(rows.schema.checks)),
            fixed_features=feature_types,
            excluded_columns=self.excluded_columns,
        )
        return self.fit(replace(rows, source=source), self.params)

    def _encode_for_step(self, step: AnyModel, table: Table) -> Dataset:
        with capture_logs():  # messages about the raw rows were already logged
            return encode_like(table, step.rows, step.params.requires_labels)

    def _run_steps(self, steps: Sequence[AnyModel], table: Table, queries: Dataset) -> tuple[Table, list[_StepResult]]:
        """Return the output of `steps` for `table`, and each step's result. `queries` is the encoded raw table."""
        raw = table = replace(
            table, fixed_features={feature.name: feature for feature in queries.features}, encoded_values={}
        )
        step_results = []
        for step in steps:
            reads_raw_rows = (
                table is raw and step.rows.features == self.rows.features and not step.params.requires_labels
            )
            reads_raw_rows &= not step.rows.schema.checks
            if table is raw and queries.corrections and step.rows.schema.checks is queries.schema.checks:
                reads_raw_rows = len(queries.corrections.table) == len(table)
            with use_recall_target(step.params):
                result = step.transform(table, queries if reads_raw_rows else self._encode_for_step(step, table))
            step_results.append(_StepResult(step.params.command, result))
            if step is not self.steps[-1] and not self.params.is_training_row_filter(step.params):
                table = result.table.to_table()
        return table, step_results

    @property
    def _predictor(self) -> PredictorModel[Any]:
        return cast(PredictorModel[Any], self.steps[-1])

    @property
    def needs_row_names(self) -> bool:
        # `update` refits the steps on the raw rows, in which an identifier may determine other columns.
        checks = filter(None, (step.rows.schema.checks for step in self.steps))
        is_determinant = any(self.rows.schema.identifier in pair for check in checks for pair in check.dependencies)
        return is_determinant or self.steps[-1].needs_row_names

    @property
    def prediction_columns(self) -> list[str]:
        return self._predictor.prediction_columns if self.params.predictor else []

    def _preprocess(
        self, table: Table, queries: Dataset, collects_reports: bool = False
    ) -> tuple[Dataset, list[_StepResult]]:
        """Return the predictor's input for new rows. A step that drops training rows runs only to report."""
        steps = [
            step
            for step in self.steps[:-1]
            if not self.params.is_training_row_filter(step.params) or (collects_reports and step.params.has_log_or_gate)
        ]
        table, step_results = self._run_steps(steps, table, queries)
        return self._encode_for_step(self._predictor, table), step_results

    @lazy
    def _relevance(self) -> Floats:
        """The relevance of each raw feature: the predictor's if it uses the raw features, else label associations."""
        if self._predictor.rows.schema.lookup.names == self.rows.schema.lookup.names:
            return self._predictor.estimator.relevance
        return score_feature_associations(select_labelled(self.rows))

    def _add_explanations(self, prediction: Prediction, queries: Dataset) -> Prediction:
        """Return `prediction` with reasons that name raw cells, each perturbed before the first step."""
        assert prediction.evidence

        def predict_altered(altered: Dataset, indices: Ints) -> Prediction:
            altered = altered.take(indices)
            with capture_logs():
                prepared, _ = self._preprocess(decode_dataset(altered, self.header), altered)
                return self._predictor.estimator.predict_perturbed(prepared)

        is_raw = np.isin(prediction.evidence.feature_names, self.rows.schema.lookup.names)
        prediction = replace(
            prediction, evidence=replace(prediction.evidence, contributions=prediction.evidence.contributions * is_raw)
        )
        params = self._predictor.params
        return add_reasons(prediction, queries, select_labelled(self.rows), params, self._relevance, predict_altered)

    def _predict(self, table: Table, queries: Dataset, collects_reports: bool) -> tuple[Prediction, list[_StepResult]]:
        prepared, step_results = self._preprocess(table, queries, collects_reports)
        with use_recall_target(self._predictor.params):
            prediction = self._predictor.predict_without_reasons(prepared)
            return self._add_explanations(
                prediction, queries
            ) if self._predictor.params.explain else prediction, step_results

    def predict(self, queries: Dataset) -> Prediction:
        """Return the predictions for a fold's test rows, which must still have their source table."""
        table = queries.get_source_rows()
        is_encoded = queries.features == self.rows.features
        return self._predict(
            table, queries if is_encoded else self._encode_for_step(self, table), collects_reports=False
        )[0]

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        if not self.params.predictor:
            _, step_results = self._run_steps(self.steps, table, queries)
            return _merge_reports(step_results[-1].result, step_results)
        last = self._predictor
        prediction, step_results = self._predict(table, queries, collects_reports=True)
        log_method(last.params, last.rows, len(last.rows))
        return _merge_reports(
            build_prediction_result(table, prediction, self.rows, last.params, last.shown_columns), step_results
        )

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        """Return the steps' output for the training rows, excluding any final prediction, which needs folds."""
        assert self.training_result
        return self.training_result

    def with_overrides(self, overrides: OverrideOptions) -> Self:
        """Apply --log and --max to each step that has them, and the other `overrides` to the last step."""
        model = super().with_overrides(overrides)
        steps = []
        for step in self.steps:
            step_overrides = {
                name: value
                for name, value in overrides.get_non_defaults().items()
                if name not in ("recall", "show")
                and (hasattr(step.params, name) if name in SHARED_STEP_OPTIONS else step is self.steps[-1])
            }
            steps.append(step.with_overrides(OverrideOptions(**filter_step_gates(step_overrides, type(step.params)))))
        if overrides.show:  # --show displays cells of the raw rows
            steps[-1] = replace(
                cast(PredictorModel[Any], steps[-1]), shown_columns=resolve_shown_columns(self.rows, overrides.show)
            )
        return replace(model, steps=tuple(steps)) if overrides.get_non_defaults() else self

    def serialize_points(self, rows: Dataset, earlier: Sequence[Dataset]) -> object:
        scalings = {id(step.rows): step.scaling for step in self.steps if isinstance(step, Scaler)}
        sources = tuple(
            dataset
            for dataset in earlier
            if np.isin(rows.row_numbers, dataset.row_numbers).all() and (np.diff(dataset.row_numbers) > 0).all()
        )
        delta = MatrixDelta.from_dataset(rows, sources, [scalings.get(id(dataset)) for dataset in sources])
        # Each differing cell stores an index as well as a value.
        return delta if 2 * len(delta.flat_indices) < rows.points.size else rows.points


def build_raw_dataset(table: Table, rows: Dataset, step_datasets: Sequence[Dataset]) -> Dataset:
    """Return the rows of `table` with the features that the steps read, each as encoded by the first such step.

    `rows` is `table` as read with the pipeline's options, and supplies the labels, groups and times.
    """
    features_by_name = {feature.name: feature for step in step_datasets[::-1] for feature in step.features}
    features = tuple(features_by_name[name] for name in table.names if name in features_by_name)
    shown = get_display_columns(table, [name for name, _ in step_datasets[-1].display_columns if name in table.columns])
    # The checks apply to all later steps only if the first step is `clean`.
    checks = step_datasets[0].schema.checks if rows.schema.checks else None
    schema = replace(rows.schema, features=features, checks=checks)
    candidates = (rows,) if step_datasets[0].corrections else (step_datasets[0], rows)
    matrices = [dataset.points for dataset in candidates if dataset.features == features and len(dataset) == len(rows)]
    if not matrices:
        with capture_logs():  # the steps already logged messages about these cells
            matrices = [encode_like(table, Dataset.from_points(schema)).points]
    return replace(rows, schema=schema, points=matrices[0], display_columns=shown, source=None)
