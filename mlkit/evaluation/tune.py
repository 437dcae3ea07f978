"""The tune command: grid search with one neighbour search per metric, scale and fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from mlkit import limits
from mlkit.core.arrays import Floats, Ints, iter_slices
from mlkit.core.distance.metrics import METRICS
from mlkit.core.parallel import parallel_map, track_progress
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_like
from mlkit.data.provenance import check_leakage
from mlkit.data.select import suggest_name
from mlkit.data.table import Table
from mlkit.data.target_checks import check_missing_codes
from mlkit.errors import DataError, Message, UsageError
from mlkit.evaluation.options import Tune
from mlkit.evaluation.scorer import Scorer, estimate_corrected_score, find_best_candidate, make_repeated_folds
from mlkit.log_messages import format_count, log_warning, quote_text
from mlkit.modeling.cross_validation import (
    compute_holdout_groups,
    log_duplicates,
    map_folds,
    needs_folds,
    select_labelled,
    split_folds,
)
from mlkit.modeling.input_checks import warn_on_mismatch
from mlkit.options.base import StringList, format_shell_options, parse_finite_number, split_option_items
from mlkit.options.shared import MetricName, ReadOptions, ScaleName, Weighting
from mlkit.supervised.estimator import KNeighborsEstimator
from mlkit.supervised.labelled_rows import read_labelled_rows
from mlkit.supervised.options import Classify, Regress

DEFAULT_KS = range(1, 26)
"""Values of k tried without -k. Heuristic."""
_NON_FORWARDED_OPTIONS = ("target", "k", "radius", "weights", "metric", "scale", "p", "rank", "positive", "decimals")

MAX_PREDICTION_BYTES = 400 << 20
"""Memory limit for the candidates' predictions; above it, they are split over several searches. Heuristic."""
IMBALANCE_THRESHOLD = 0.7
"""Majority-class fraction above which tune suggests --balance. Heuristic."""


def _parse_choices(texts: StringList, option: str, allowed: Any) -> list[str]:
    for item in split_option_items(texts):
        if item not in get_args(allowed):
            raise UsageError(f"--{option} cannot be {quote_text(item)}", suggest_name(item, get_args(allowed)))
    return split_option_items(texts)


def _parse_k_values(texts: StringList) -> list[int]:
    k_values: set[int] = set()
    for item in split_option_items(texts):
        numbers = [int(part) if part.isdecimal() and len(part) < 10 else 0 for part in item.split(":")]
        if (
            not 0 < min(numbers) <= max(numbers) <= limits.MAX_NEIGHBORS
            or len(numbers) > 3
            or numbers[:2] != sorted(numbers[:2])
        ):
            raise UsageError(
                f"-k cannot read {quote_text(item)}",
                f"write it like 1:25, 1:99:2 or 3,5,9, up to {limits.MAX_NEIGHBORS:,}",
            )
        k_values.update(range(numbers[0], numbers[:2][-1] + 1, *numbers[2:]))
    return sorted(k_values)


def list_neighborhoods(params: Tune, max_k: int) -> list[Neighborhood]:
    """Return the candidate neighbourhoods, widest first, since each is a truncation of the previous one."""
    radii = sorted({parse_finite_number(item, "radius") for item in split_option_items(params.radius)}, reverse=True)
    if radii and radii[-1] < 0:
        raise UsageError(f"--radius cannot be negative; got {radii[-1]:g}")
    if radii and not params.k:
        return [Neighborhood(radius=radius) for radius in radii]
    if len(radii) > 1:
        raise UsageError("with -k, --radius takes one value", "tune the radius without -k first")
    if max_k < 1:
        raise DataError("too few labelled rows: tune requires at least 1 training row per held-out row")
    k_values = _parse_k_values(params.k) or list(DEFAULT_KS[:max_k])
    if k_values[-1] > max_k:
        raise UsageError(
            f"-k {k_values[-1]} is more than the {format_count(max_k, 'row')} to choose from",
            f"end the list at {max_k}",
        )
    return [
        Neighborhood(k, max(radii, default=None), breaks_ties_by_order=params.ties == "first")
        for k in reversed(k_values)
    ]


def list_weightings(params: Tune) -> list[str]:
    """Return the candidate vote weightings, by default all."""
    return _parse_choices(params.weights, "weights", Weighting) or list(get_args(Weighting))


def list_spaces(params: Tune) -> list[tuple[str, str]]:
    """Return the candidate (metric, scale) pairs: each metric with each applicable scale."""
    metrics = _parse_choices(params.metric, "metric", MetricName) or ["euclidean"]
    scales = _parse_choices(params.scale, "scale", ScaleName)
    params.check_metric_params(metrics)
    is_scaled = {name: bool(scales) and not (METRICS[name].is_matching or name == "jaccard") for name in metrics}
    return [
        (name, scale) for name in metrics for scale in (scales if is_scaled[name] else [METRICS[name].default_scale])
    ]


def _select_metric_params(params: Tune, metric: str) -> dict[str, Any]:
    """Return the options `p` and `rank`, each None unless `metric` uses it."""
    return {"p": params.p if metric == "minkowski" else None, "rank": params.rank if metric == "kmedian" else None}


def format_best_options(best: dict[str, Any], params: Tune, read_options: ReadOptions) -> str:
    """Format the options of the `best` setting, plus any other given options that classify and regress accept."""
    metric = best["metric"]
    selected = {
        "k": best["k"],
        "radius": best.get("radius"),
        "weights": best["weights"],
        "metric": metric if metric != "euclidean" else None,
        **_select_metric_params(params, metric),
        "scale": best["scale"] if best["scale"] != METRICS[metric].default_scale else None,
    }
    forwarded = {field.name for field in fields(Classify)}.difference(_NON_FORWARDED_OPTIONS)
    given = {name: value for name, value in params.get_non_defaults().items() if name in forwarded}
    return format_shell_options(
        {name: value for name, value in selected.items() if value is not None} | given | read_options.get_non_defaults()
    )


@dataclass(frozen=True)
class TuningResult:
    """Scores of all candidates, the best candidate, and the command and options that reproduce it."""

    results: list[dict[str, Any]]
    best: dict[str, Any]
    score_name: str
    baseline: float
    scheme: str
    row_count: int
    option_string: str
    command: str

    @property
    def report(self) -> dict[str, Any]:
        """The report in its JSON structure."""
        metadata = {"figure": self.score_name, "scheme": self.scheme, "n": self.row_count, "baseline": self.baseline}
        return metadata | {"flags": self.option_string, "best": self.best, "results": self.results}


class _ValidationScheme(NamedTuple):
    """Validation scheme: leave-one-out, k-fold, time-ordered folds or a validation file."""

    name: str
    max_k: int
    """Minimum number of training rows available to a query."""
    run: Callable[[Callable[[Dataset, Dataset | None], Any]], list[Any]]
    """Calls a function on each (training, test) split; `test` is None for leave-one-out."""
    y_true: Floats
    """Labels of the test rows, in the order of those calls."""
    classes: tuple[str, ...]
    groups: Ints | None
    """Group index of each test row; duplicates share a group."""


class _CandidateResult(NamedTuple):
    """Scores of one candidate setting."""

    result: dict[str, Any]
    """The setting and its score, as listed in the report."""
    fold_scores: Floats
    """Scores on subsets of the held-out rows, of shape (repeats, folds)."""


def _build_scheme(params: Tune, dataset: Dataset, validation: Table | None) -> _ValidationScheme:
    if validation is not None:
        test = encode_like(validation, dataset, with_labels=True)
        check_missing_codes(test.schema.target, np.append(dataset.y_true, test.y_true), params)
        warn_on_mismatch(dataset, test)
        test = select_labelled(test)
        labels = test.y_true, test.schema.classes, compute_holdout_groups(test)
        return _ValidationScheme(
            Path(validation.source).name, len(dataset), lambda function: [function(dataset, test)], *labels
        )
    log_duplicates(dataset)
    classes = dataset.schema.classes
    groups = compute_holdout_groups(dataset)
    if not needs_folds(dataset, params):
        return _ValidationScheme(
            "leave-one-out",
            len(dataset) - 1,
            lambda function: [function(dataset, None)],
            dataset.y_true,
            classes,
            groups,
        )
    folds = split_folds(dataset, params.folds, params.seed)
    name = f"{len(folds)} stretches of {params.time}" if params.time else f"{len(folds)} folds"
    test_indices = np.concatenate([fold.test for fold in folds])
    max_k = min(len(fold.train) for fold in folds)
    groups = None if groups is None else groups[test_indices]
    return _ValidationScheme(
        name, max_k, partial(map_folds, dataset, folds), dataset.y_true[test_indices], classes, groups
    )


def _fit_estimator(params: Tune, dataset: Dataset, metric: str, scale: str) -> KNeighborsEstimator:
    overrides: dict[str, Any] = {"k": None, "radius": None, "weights": None, "metric": metric, "scale": scale}
    overrides |= _select_metric_params(params, metric)
    if dataset.schema.classes:
        return KNeighborsEstimator.fit(dataset, params.convert_to(Classify, positive=None, **overrides))
    return KNeighborsEstimator.fit(dataset, params.convert_to(Regress, **overrides))


def _predict_candidates(
    params: Tune,
    space: tuple[str, str],
    neighborhoods: list[Neighborhood],
    scorer: Scorer,
    training: Dataset,
    test: Dataset | None,
) -> Floats:
    """Return (neighbourhoods, weightings, rows, ...) predictions, using the same code as classify and regress."""
    estimator = _fit_estimator(params, training, *space)
    estimator = estimator.leave_out_estimator if test is None else estimator
    search = estimator.search
    vote = estimator.aggregator
    weightings = list_weightings(params)
    predictions = np.empty((len(neighborhoods), len(weightings), len(test or training), *scorer.shape), scorer.dtype)
    predictions[:] = scorer.extract_predictions(vote.predict_prior(1))

    def predict_batch(neighbors: Neighbors) -> None:
        for neighborhood_index, neighborhood in enumerate(neighborhoods):
            neighbors = neighbors.truncate(neighborhood)
            neighbors = (
                neighbors if neighbors.pairs.lengths.all() else neighbors.select(neighbors.count_neighbors() > 0)
            )
            for weighting_index, weighting in enumerate(weightings if len(neighbors.rows) else ()):
                weights = neighbors.pairs.compute_weights(weighting == "distance")
                if scorer.needs_probabilities:
                    predictions[neighborhood_index, weighting_index, neighbors.rows] = scorer.extract_predictions(
                        vote.aggregate(neighbors, weights)[0]
                    )
                else:
                    predictions[neighborhood_index, weighting_index, neighbors.rows] = vote.predict_values(
                        neighbors, weights
                    )

    (search.prepare_leave_one_out() if test is None else search.prepare_queries(test)).search(
        neighborhoods[0], predict_batch
    )
    return predictions


def _score_candidates(
    params: Tune, scheme: _ValidationScheme, scorer: Scorer, partitions: list[list[Ints]], metric: str, scale: str
) -> list[_CandidateResult]:
    """Return each candidate's setting and scores, sorted by weighting and then by neighbourhood size."""
    weightings = list_weightings(params)
    neighborhoods = list_neighborhoods(params, scheme.max_k)

    def score_candidate(by_fold: tuple[Floats, ...]) -> tuple[float, float, Floats]:
        predictions = np.concatenate(by_fold)
        return *scorer.score_with_error(predictions), np.array(
            [scorer.score_subsets(predictions, folds) for folds in partitions]
        )

    candidates = []
    shape = len(weightings), len(scheme.y_true), *scorer.shape
    for batch in iter_slices(len(neighborhoods), MAX_PREDICTION_BYTES // (math.prod(shape) * scorer.dtype.itemsize)):
        by_fold = scheme.run(partial(_predict_candidates, params, (metric, scale), neighborhoods[batch], scorer))
        by_candidate = zip(*(predictions.reshape(-1, *predictions.shape[2:]) for predictions in by_fold), strict=True)
        scores = parallel_map(score_candidate, list(by_candidate))
        for (neighborhood, weighting), (value, error, fold_scores) in zip(
            product(neighborhoods[batch], weightings), scores, strict=True
        ):
            size = (
                {"k": neighborhood.k}
                if neighborhood.radius is None
                else {"k": neighborhood.k or None, "radius": neighborhood.radius}
            )
            setting = size | {"weights": weighting, "metric": metric, "scale": scale}
            candidates.append(_CandidateResult(setting | {"score": value, "standard_error": error}, fold_scores))
    return sorted(
        candidates,
        key=lambda candidate: (weightings.index(candidate.result["weights"]), _get_neighborhood_size(candidate.result)),
    )


def _get_neighborhood_size(result: dict[str, Any]) -> float:
    return float(result["k"] or result["radius"])


def _select_best(candidates: list[_CandidateResult], scorer: Scorer) -> dict[str, Any]:
    """Return the best candidate with its optimism-corrected `score`, and the uncorrected `apparent_score`."""
    values = np.array([candidate.result["score"] for candidate in candidates], float)
    if np.isnan(values).all():
        raise DataError(f"{scorer.name} is undefined for every candidate", "choose another --score")
    sizes = np.array([_get_neighborhood_size(candidate.result) for candidate in candidates])
    best = candidates[int(find_best_candidate(scorer, values, sizes))].result
    expected = estimate_corrected_score(
        scorer, values, np.array([candidate.fold_scores for candidate in candidates]), sizes
    )
    return best | {"score": expected, "apparent_score": best["score"]}


def _score_baseline(params: Tune, scheme: _ValidationScheme, dataset: Dataset, scorer: Scorer) -> float:
    """Return the score of a constant prediction. Under --time, it too is fitted on past rows only."""

    def predict_prior(training_rows: Dataset, row_count: int) -> Floats:
        return scorer.extract_predictions(
            _fit_estimator(params, training_rows, *list_spaces(params)[0]).aggregator.predict_prior(1)
        ).repeat(row_count, axis=0)

    if params.time and not params.validation:
        return scorer(np.concatenate(scheme.run(lambda training, test: predict_prior(training, len(test or training)))))
    return scorer(predict_prior(dataset, len(scheme.y_true)))


def tune(table: Table, validation: Table | None, params: Tune, read_options: ReadOptions) -> TuningResult:
    """Score every candidate on held-out rows and select the best. Ties go to the widest neighbourhood."""
    spaces = list_spaces(params)
    list_weightings(params)  # validate --weights early
    check_leakage(table if validation is None else validation, params)  # training-only rows may depend on their labels
    dataset = read_labelled_rows(table, params)
    params.reject_options("balance positive", "to a numeric target", not dataset.schema.classes)
    scheme = _build_scheme(params, dataset, validation)
    scorer = Scorer.from_options(params, scheme.y_true, scheme.classes)
    baseline = _score_baseline(params, scheme, dataset, scorer)
    partitions = make_repeated_folds(scorer, scheme.groups, params.seed)
    candidates = []
    with track_progress(len(spaces)) as advance:
        for metric, scale in spaces:
            candidates += _score_candidates(params, scheme, scorer, partitions, metric, scale)
            advance(1)
    best = _select_best(candidates, scorer)
    improvement = scorer.to_utility(best["score"]) - scorer.to_utility(baseline)
    if scorer.can_beat_baseline and improvement <= np.nan_to_num(best["standard_error"]):
        is_imbalanced = scorer.name == "accuracy" and baseline > IMBALANCE_THRESHOLD
        advice = "for a rare class, try --balance --score balanced_accuracy" if is_imbalanced else ""
        message = f"the best {scorer.name} does not beat the baseline's {baseline:.4g} by more than its error"
        log_warning(Message(message, advice))
    command = "classify" if dataset.schema.classes else "regress"
    option_string = format_best_options(best, params, read_options)
    results = [candidate.result for candidate in candidates]
    return TuningResult(results, best, scorer.name, baseline, scheme.name, len(scheme.y_true), option_string, command)
