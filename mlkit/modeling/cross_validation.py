"""The shared fold splitter and cross-validation loop."""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from mlkit.core.arrays import Floats, Ints
from mlkit.core.folds import MIN_GROUPS, assign_folds, find_time_boundaries
from mlkit.core.grouping import merge_groups
from mlkit.core.parallel import get_execution_context, map_long_jobs, map_with_progress
from mlkit.core.search.recall_target import get_recall_target
from mlkit.data.dataset import Dataset
from mlkit.errors import Advice, DataError, Message, UsageError
from mlkit.log_messages import capture_logs, format_count, log_info, logger
from mlkit.options.shared import FoldOptions

Outcome = TypeVar("Outcome")
FoldTask = Callable[[Dataset, Dataset], Outcome]

DEFAULT_FOLDS = 5
"""The default of scikit-learn's cross-validation."""
MAX_GROUPED_FRACTION = 0.1
"""Leave-one-out is still used if an identifier repeats in at most this fraction of the rows. Heuristic."""
MAX_LEFT_OUT_GROUP_SIZE = 20
"""Maximum group size for leave-one-out, since every search must fetch that many extra neighbours. Heuristic."""
MAX_PARALLEL_FOLD_CELLS = 10_000_000
"""The folds of a larger table run sequentially, since each holds a copy of it. Heuristic."""

_is_scoring: ContextVar[bool] = ContextVar("is_scoring", default=False)


class Fold(NamedTuple):
    """One split of the rows into a training set and a test set."""

    train: Ints
    """The indices of the training rows."""
    test: Ints
    """The indices of the test rows."""


def select_labelled(rows: Dataset) -> Dataset:
    """Return the `rows` that have a label. Raise `DataError` if there are none."""
    assert rows.schema.target
    indices = np.flatnonzero(~np.isnan(rows.y_true))
    if not len(indices):
        raise DataError(
            f"no row has a label in {rows.schema.target.name}",
            Advice("check -t", requires="-t"),
            Advice("name labelled rows with --train", requires="--train"),
        )
    return rows.take(indices)


def encode_groups(groups: Floats | None) -> Ints | None:
    """Return each row's group as an integer. A row with a missing group forms a singleton group."""
    return None if groups is None else np.where(np.isnan(groups), -1 - np.arange(len(groups)), groups).astype(np.intp)


def compute_holdout_groups(rows: Dataset) -> Ints | None:
    """Return the groups to hold out together, merged with duplicates unless fewer than `MIN_GROUPS` would remain."""
    groups = encode_groups(rows.groups)
    if rows.duplicate_groups is None:
        return groups
    merged = rows.duplicate_groups if groups is None else merge_groups(groups, rows.duplicate_groups)
    return merged if len(np.unique(merged)) >= MIN_GROUPS else groups


def log_duplicates(rows: Dataset) -> None:
    """Log the number of duplicate rows, if they affect the holdout groups."""
    if rows.times is not None or rows.duplicate_groups is None or (groups := compute_holdout_groups(rows)) is None:
        return
    if np.array_equal(groups, groups[rows.duplicate_groups]):
        count = np.count_nonzero(rows.duplicate_groups != np.arange(len(rows)))
        message = f"rows are held out with their copies, of which there {'is' if count == 1 else 'are'} {count:,}"
        log_info(
            Message(message, Advice("--no-group disables this", requires="--no-group") if rows.groups is None else "")
        )


def needs_folds(rows: Dataset, params: FoldOptions) -> bool:
    """Return whether `params` request folds, or an identifier groups too many rows for leave-one-group-out."""
    if params.folds or params.group or params.time:
        return True
    if (groups := encode_groups(rows.groups)) is None:
        return False
    sizes = np.unique(groups, return_counts=True)[1]
    return bool(sizes[sizes > 1].sum() > MAX_GROUPED_FRACTION * len(rows) or sizes.max() > MAX_LEFT_OUT_GROUP_SIZE)


def _split_by_time(times: Floats, labelled_times: Floats, fold_count: int | None) -> list[Fold]:
    """Return each time period with the rows before it. Rows later than every label form one more period."""
    timestamp_count = len(np.unique(labelled_times))
    if timestamp_count <= (fold_count or 1):
        cause = (
            f"{format_count(fold_count or 1, 'fold')} by time need more than "
            f"{format_count(timestamp_count, 'distinct time')}"
        )
        raise UsageError(
            cause, Advice("use fewer --folds", requires="--folds"), Advice("check --time", requires="--time")
        )
    period_count = min((fold_count or DEFAULT_FOLDS) + 1, timestamp_count)  # the first period is never a test set
    starts = find_time_boundaries(labelled_times, np.full(period_count, 1 / period_count))
    period = np.searchsorted(starts, times, "right") + (times > labelled_times.max())
    return [
        Fold(np.flatnonzero(period < index), np.flatnonzero(period == index)) for index in range(period.max(), 0, -1)
    ]


def split_folds(rows: Dataset, fold_count: int | None, seed: int) -> list[Fold]:
    """Return stratified folds that never split groups or duplicates; or time periods, the latest first.

    Unlabelled rows are in every training set, for the unsupervised steps, and form the test set of one last fold.
    """
    labelled_rows = select_labelled(rows)
    if rows.times is not None and labelled_rows.times is not None:
        return _split_by_time(rows.times, labelled_rows.times, fold_count)
    groups = compute_holdout_groups(labelled_rows)
    unit_count = len(labelled_rows) if groups is None else len(np.unique(groups))
    if unit_count < (fold_count or 2):
        available = format_count(unit_count, "labelled row" if groups is None else "group")
        raise UsageError(
            f"{fold_count or 2} folds need more than {available}",
            Advice("use fewer --folds", requires="--folds"),
            Advice("use --train", requires="--train"),
        )
    fold_count = fold_count or min(DEFAULT_FOLDS, unit_count)
    strata = labelled_rows.y_true.astype(np.intp) if rows.schema.classes else None
    fold = np.full(len(rows), -1)
    fold[~np.isnan(rows.y_true)] = assign_folds(len(labelled_rows), fold_count, strata, groups, seed)
    splits = [Fold(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(fold_count)]
    return splits if labelled_rows is rows else [*splits, Fold(np.arange(len(rows)), np.flatnonzero(fold < 0))]


def is_scoring_fold() -> bool:
    """Return whether the current fit is for a cross-validation fold that has labelled test rows."""
    return _is_scoring.get()


def _run_fold(
    rows: Dataset, task: FoldTask[Outcome], learns: bool, fold: Fold
) -> tuple[Outcome, list[logging.LogRecord]]:
    """Return the result of `task` and its logged warnings. Safe on any thread or machine."""
    test = rows.take(fold.test)
    token = _is_scoring.set(learns and not np.isnan(test.y_true).all())
    try:
        with capture_logs() as records:
            result = task(rows.take(fold.train), test)
    finally:
        _is_scoring.reset(token)
    return result, [record for record in records if record.levelno >= logging.WARNING]


def map_folds(rows: Dataset, folds: Sequence[Fold], task: FoldTask[Outcome], learns: bool = False) -> list[Outcome]:
    """Return `task(training rows, test rows)` for each fold. Each distinct warning of the folds is logged once.

    A task that only searches runs one fold at a time, since the search itself uses all workers. A task that `learns`
    parallelises poorly, so its folds run concurrently, or on the cluster.
    """
    run = partial(_run_fold, rows, task, learns)
    cluster = get_execution_context().cluster
    # The --recall target and the measured recall are local to this process.
    if learns and cluster and not get_recall_target():
        outputs = map_with_progress(partial(cluster.run, run), folds, threads=len(folds))
    elif learns and rows.points.size <= MAX_PARALLEL_FOLD_CELLS:
        outputs = map_long_jobs(run, folds)
    else:
        outputs = map_with_progress(run, folds, threads=1)
    for record in {warning.getMessage(): warning for _, warnings in outputs for warning in warnings}.values():
        logger.handle(record)
    return [result for result, _ in outputs]
