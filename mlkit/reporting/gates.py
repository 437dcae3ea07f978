"""Quality gates: the --min and --max limits on metrics."""

import math
from dataclasses import dataclass

import numpy as np

from mlkit.core.arrays import TOLERANCE, Mask
from mlkit.data.select import NameResolver, find_class, suggest_name
from mlkit.errors import DataError, UsageError
from mlkit.log_messages import format_count, log_info, log_warning, quote_text
from mlkit.options.base import parse_assignment, parse_finite_number
from mlkit.options.shared import GateOptions

_DATASET_METRICS = ("n", "support", "baseline")


@dataclass(frozen=True)
class MetricSet:
    """Overall and per-class metrics that a gate can refer to."""

    overall: dict[str, float]
    by_class: dict[str, dict[str, float]]
    columns: NameResolver | None = None
    """Column name lookup, if `by_class` is keyed by column rather than by class."""

    def get_metric(self, name: str, option: str) -> float:
        """Return the metric `name`, such as `accuracy` or `recall:fraud`. Error messages cite `option`."""
        metric, colon, label = name.strip().partition(":")
        per_class = next(iter(self.by_class.values()), {})
        if colon and metric in per_class and self.columns:
            return self.by_class[self.columns.require(label, option)][metric]
        if colon and metric in per_class:
            classes = tuple(self.by_class)
            return self.by_class[classes[find_class(label, classes, f"--{option}")]][metric]
        if not colon and metric in self.overall:
            return self.overall[metric]
        if metric in per_class:
            raise UsageError(
                f"--{option}: {metric} is a per-class metric",
                f"write it like {metric}:{next(iter(self.by_class))}=0.8",
            )
        raise UsageError(
            f"--{option}: there is no metric {quote_text(name)} here", suggest_name(metric, [*self.overall, *per_class])
        )


def find_gate_failures(gates: GateOptions, metrics: MetricSet, baseline: MetricSet | None = None) -> str | None:
    """Return a description of the failed gates, or None if all pass. An undefined metric fails its gate."""
    failures = []
    for option, sign, relation in (("min", 1, "below"), ("max", -1, "above")):
        for text in getattr(gates, option) or ():
            parse_assignment(text, option, "accuracy=0.9" if option == "min" else "mae=3")
            name, _, limit_text = text.rpartition("=")
            limit = parse_finite_number(limit_text, option)
            value = metrics.get_metric(name, option)
            baseline_value = baseline.get_metric(name, option) if baseline else math.nan
            passes, baseline_passes = (
                sign * (score - limit) >= -TOLERANCE * abs(limit) for score in (value, baseline_value)
            )
            if not passes:
                failures.append(
                    f"{name} is undefined" if math.isnan(value) else f"{name} {value:.6g} is {relation} {limit:g}"
                )
            if baseline_passes and name.partition(":")[0] not in _DATASET_METRICS:
                log_warning(
                    f"the baseline, which ignores the features, passes --{option} {text} too ({baseline_value:.4g})"
                )
    return "; ".join(failures) or None


def check_labelled(gates: GateOptions, target: str, is_labelled: Mask) -> None:
    """Raise `DataError` if no row is labelled, or if unlabelled rows would bypass a gate. Otherwise log their count."""
    unlabelled_count = np.count_nonzero(~is_labelled)
    if not is_labelled.any():
        raise DataError(f"no row has a label in {target}", "check -t")
    if unlabelled_count and (gates.min or gates.max) and not gates.allow_unlabelled:
        raise DataError(
            f"{format_count(unlabelled_count, 'row')} without a label in {target} would bypass the gate",
            "skip them with --allow-unlabelled",
        )
    if unlabelled_count:
        log_info(f"skipped {format_count(unlabelled_count, 'row')} without a label")
