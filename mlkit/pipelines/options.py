"""The options of `pipeline`, and the parsing of the steps in its first argument."""

import argparse
import shlex
from collections.abc import Collection
from dataclasses import fields
from functools import cached_property
from itertools import groupby
from typing import Any, NoReturn, get_origin

from mlkit.anomaly.options import Outliers
from mlkit.cleaning.options import Clean
from mlkit.commands import COMMANDS, load_command
from mlkit.errors import StepError, UsageError
from mlkit.linkage.options import Match
from mlkit.options.base import declare_option, format_option, get_option_names, get_value_type, try_parse_number
from mlkit.options.learning import CountLimitOptions, InferenceOptions, ModelOptions, PredictOptions, TargetMode
from mlkit.options.shared import FoldOptions, ReadOptions, RowOutputOptions, SaveOptions, SchedulerOptions

STEPS = {
    name: command
    for name in COMMANDS
    if name != "pipeline"
    and issubclass(command := load_command(name), ModelOptions)
    and command.source_options is SaveOptions
}
"""The commands that can be a step: those that fit a model on one table."""
SHARED_STEP_OPTIONS = ("target", "group", "no_group", "time", "folds", "seed", "log", "max")
"""Pipeline options that are passed to each step that has them."""
LAST_STEP_OPTIONS = ("explain", "positive", "threshold", "allow_leakage")
_PIPELINE_ONLY_OPTIONS = ("target", "group", "no_group", "time", "folds", "log", "allow_leakage")
_NON_ROW_OUTPUT_OPTIONS = "check report plot inverse"
_FEATURE_TYPE_OPTIONS = ("numeric", "categorical", "ordinal", "bits", "tags", "text", "geo")
"""`clean` runs before the feature types are resolved, so it needs these options itself."""


def _get_gate_metric(gate: str) -> str:
    return gate.partition("=")[0].strip()


def filter_step_gates(options: dict[str, Any], step: type[ModelOptions]) -> dict[str, Any]:
    """Return `options` with only the --max values that refer to the metric of `step`."""
    if "max" not in options or not issubclass(step, CountLimitOptions):
        return options
    return options | {"max": [gate for gate in options["max"] if _get_gate_metric(gate) == step.gate_metric]}


class _StepParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StepError(f"in the step {self.prog}, {message}", f"see mlkit {self.prog} --help")


def _parse_step_options(command: str, tokens: list[str]) -> dict[str, Any]:
    """Parse the `tokens` of one step into its options, by name."""
    step_options = [option for option in fields(STEPS[command]) if option.name not in _PIPELINE_ONLY_OPTIONS]
    parser = _StepParser(command, add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for option in step_options:
        option_type = get_value_type(option)
        action = "store_true" if option_type is bool else "append" if get_origin(option_type) is Collection else "store"
        parser.add_argument(*get_option_names(option), dest=option.name, action=action)
    parsed, unknown = parser.parse_known_args(tokens)
    pipeline_options = {
        name
        for option_class in (Pipeline, SaveOptions, ReadOptions, RowOutputOptions, SchedulerOptions)
        for option in fields(option_class)
        for name in get_option_names(option)
        if option.name != "steps"
    }
    if unknown and unknown[0].partition("=")[0] in pipeline_options:
        raise UsageError(f"{unknown[0]} applies to all steps", "give it once, outside the quotes")
    if unknown:
        parser.error(f"there is no option {unknown[0]}")
    return {
        option.name: try_parse_number(getattr(parsed, option.name), get_value_type(option))
        for option in step_options
        if option.name in parsed
    }


def _split_steps(text: str) -> list[list[str]]:
    """Split `text` into the tokens of each step, using shell quoting rules."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars="|")
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        runs = [list(run) for _, run in groupby(lexer, lambda token: set(token) == {"|"})]
    except ValueError as error:
        raise UsageError(f"the steps cannot be read: {error}".lower()) from error
    if len(runs) % 2 == 0 or any(separators != ["|"] for separators in runs[1::2]) or runs[0][0].startswith("|"):
        raise UsageError("a step is empty", "write the steps like 'impute | classify -k 7'")
    return [step[step[0] == "mlkit" and len(step) > 1 :] for step in runs[::2]]


class Pipeline(ModelOptions, InferenceOptions, FoldOptions):
    """Run several steps as one model, which can be scored without leakage and stored.

    Without --train, a final prediction is made by 5 folds, and every step is refitted in each.

      mlkit pipeline 'impute | classify -k 7' sample_data/penguins.csv -t species | mlkit evaluate -t species
    """

    command = "pipeline"
    python_docstring = (
        'Return the rows after several steps, such as "impute | classify -k 7", which are learned as one model.'
    )
    model_class = "mlkit.pipelines.model:PipelineModel"
    runtime_options = SchedulerOptions

    steps: str = declare_option(
        "", "Commands with their own options, separated by bars, in quotes.", is_positional=True
    )

    @cached_property
    def step_params(self) -> tuple[ModelOptions, ...]:
        """The options of each step, merged with the pipeline options that apply to it. The step's take precedence."""
        steps = _split_steps(self.steps)
        if invalid := [command for command, *_ in steps if command not in STEPS]:
            cause = "learns from two tables" if invalid[0] == Match.command else "has no model"
            raise UsageError(
                f"{invalid[0]} cannot be a step, since it {cause}",
                f"a step is one of {', '.join(STEPS)}",
                "pipe the result into any other command",
            )
        predicts = issubclass(STEPS[steps[-1][0]], PredictOptions)
        step_params = []
        for number, (command, *tokens) in enumerate(steps, 1):
            inherited = {*SHARED_STEP_OPTIONS, *(LAST_STEP_OPTIONS if number == len(steps) else ())}
            if number == len(steps) or not predicts:
                inherited |= {"decimals"} if command == "scale" else {"decimals", "prefix"}
            inherited = (
                (inherited - {"decimals", "prefix"}) | set(_FEATURE_TYPE_OPTIONS)
                if command == Clean.command
                else inherited
            )
            inherited &= {option.name for option in fields(STEPS[command])}
            pipeline_options = {name: value for name, value in self.get_non_defaults().items() if name in inherited}
            step_params.append(
                STEPS[command](
                    **filter_step_gates(pipeline_options, STEPS[command]) | _parse_step_options(command, tokens)
                )
            )
        return tuple(step_params)

    @property
    def predictor(self) -> PredictOptions | None:
        return self.step_params[-1].predictor

    @property
    def keeps_rows(self) -> bool:
        return self.step_params[-1].keeps_rows

    @property
    def preserves_input(self) -> bool:
        return bool(self.predictor) or all(step.preserves_input for step in self.step_params)

    @property
    def has_known_columns(self) -> bool:
        return bool(self.predictor)

    @property
    def target_mode(self) -> TargetMode:
        return next((step.target_mode for step in self.step_params[::-1] if step.target_mode != "unread"), "unread")

    @property
    def requires_labels(self) -> bool:
        return any(step.requires_labels for step in self._inference_steps)

    @property
    def supports_chunking(self) -> bool:
        return all(step.supports_chunking for step in self._inference_steps)

    @property
    def has_log_or_gate(self) -> bool:
        return any(step.has_log_or_gate for step in self.step_params)

    @property
    def uses_free_text(self) -> bool:
        return any(step.uses_free_text for step in self.step_params)

    @property
    def infers_group(self) -> bool:
        return bool(self.predictor and self.predictor.infers_group)

    def supports_sparse_sets(self, features: int) -> bool:
        return True

    @property
    def _inference_steps(self) -> list[ModelOptions]:
        return [step for step in self.step_params if step.has_log_or_gate or not self.is_training_row_filter(step)]

    def is_training_row_filter(self, step: ModelOptions) -> bool:
        """Return whether `step` is `outliers --drop` before a predictor, which must predict every new row."""
        return bool(self.predictor and isinstance(step, Outliers) and step.drop)

    def validate(self) -> None:
        super().validate()
        *earlier, last = self.step_params
        for step in self.step_params:
            step.reject_options(_NON_ROW_OUTPUT_OPTIONS, "to a step, which must output rows")
        for step in earlier:
            if not step.keeps_rows:
                raise UsageError(f"{step.command} must be the last step, since it lists pairs rather than rows")
            step.reject_options("only", "before a prediction", self.predictor)
            if self.predictor and step.requires_labels and not self.is_training_row_filter(step):
                cause = "--method labels before a prediction would read the labels that are to be predicted"
                raise UsageError(cause, "add --drop to that step")
        for name in self.get_non_defaults().keys() & {*SHARED_STEP_OPTIONS, *LAST_STEP_OPTIONS}:
            if not any(hasattr(step, name) for step in (self.step_params if name in SHARED_STEP_OPTIONS else [last])):
                raise UsageError(f"{format_option(name)} does not apply to these steps")
        gate_metrics = [step.gate_metric for step in self.step_params if isinstance(step, CountLimitOptions)]
        for gate in (gate for gate in self.max or () if _get_gate_metric(gate) not in gate_metrics):
            raise UsageError(
                f"--max has no metric '{_get_gate_metric(gate)}'", f"write it like --max {gate_metrics[0]}=0"
            )
