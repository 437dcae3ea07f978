"""The split command: train, validation and test partitions, random or chronological."""

import os
from pathlib import Path

import numpy as np

from mlkit.core.arrays import Floats, Ints
from mlkit.core.folds import assign_parts, find_time_boundaries
from mlkit.data.column import Column
from mlkit.data.encoding import encode_times, fit_dataset, log_default_group
from mlkit.data.features.infer import is_continuous
from mlkit.data.result_table import ResultTable, build_result
from mlkit.data.roles import find_target
from mlkit.data.table import Table
from mlkit.errors import DataError, UsageError
from mlkit.evaluation.options import Split, SplitColumnOptions
from mlkit.io.csv.writer import serialize_csv
from mlkit.io.destination import open_transaction
from mlkit.io.guards import check_destinations, check_outside_input_directories
from mlkit.io.provenance import record_provenance
from mlkit.log_messages import capture_logs, format_count, format_list, log_info, log_warning
from mlkit.modeling.cross_validation import compute_holdout_groups, log_duplicates
from mlkit.options.learning import TargetMode


def get_split_fractions(params: Split) -> dict[str, float]:
    """Return the fraction of rows per partition name, omitting partitions with fraction 0."""
    fractions = {"train": 1 - params.test - params.validation, "validation": params.validation, "test": params.test}
    return {name: fraction for name, fraction in fractions.items() if fraction}


def _infer_target_use(table: Table, target: str | None) -> TargetMode:
    """Return how to read `target`: as numbers if it is continuous, otherwise as text with no class limit."""
    if target is None:
        return "unread"
    parsed = Column(table, target).plain_numbers
    if not (parsed and is_continuous(parsed[0])):
        return "text"
    return "unread" if np.isinf(parsed[0]).any() else "numbers"


def _split_randomly(table: Table, params: Split, fractions: Floats) -> Ints:
    target = find_target(table, params)
    target_use = _infer_target_use(table, target)
    with capture_logs():  # log messages about features are irrelevant to a split
        dataset = fit_dataset(table, params.convert_to(SplitColumnOptions), target_use, ignores_faults=True)
    strata = None
    if target_use == "text":
        strata = np.nan_to_num(dataset.y_true, nan=-1).astype(np.intp) + 1
        log_info(f"stratified by {target}")
    if dataset.schema.group and params.group is None:
        log_default_group(dataset.schema.group.name)
    log_duplicates(dataset)
    return assign_parts(len(table), fractions, strata, compute_holdout_groups(dataset), params.seed)


def _split_by_time(table: Table, name: str, fractions: Floats) -> Ints:
    feature, times = encode_times(table, table.lookup.require(name, "time"))
    if len(np.unique(times)) < len(fractions):
        raise DataError(f"{feature.name} has fewer distinct times than there are parts", "check --time")
    cut_points = find_time_boundaries(times, fractions)
    log_info(f"cut by {feature.name} at {format_list(feature.format_for_display(cut_points[:, None]).to_pylist())}")
    return np.searchsorted(cut_points, times, "right")


def split_table(table: Table, params: Split) -> dict[str, ResultTable]:
    """Return the rows of each partition by name. Raise `DataError` if a partition is empty."""
    fractions_by_name = get_split_fractions(params)
    fractions = np.array(list(fractions_by_name.values()))
    assignments = (
        _split_by_time(table, params.time, fractions) if params.time else _split_randomly(table, params, fractions)
    )
    rows = {name: np.flatnonzero(assignments == index) for index, name in enumerate(fractions_by_name)}
    if empty_names := [name for name, indices in rows.items() if not len(indices)]:
        raise DataError(
            f"{empty_names[0]}.csv would be empty, with too few {'rows' if params.group is None else 'groups'}",
            "give it a larger fraction with --test or --validation",
        )
    log_info(", ".join(f"{name}.csv has {format_count(len(indices), 'row')}" for name, indices in rows.items()))
    return {name: build_result(table).take(indices) for name, indices in rows.items()}


def _get_output_path(partition: str, params: Split) -> Path:
    return (params.out_dir or Path()) / f"{partition}.csv"


def check_split_paths(params: Split, input_paths: dict[str, Path | None]) -> None:
    """Raise an error if an output file exists without --force, or is one of `input_paths`."""
    paths = [_get_output_path(partition, params) for partition in get_split_fractions(params)]
    if not params.force and (existing := [path for path in paths if os.path.lexists(path)]):
        raise UsageError(f"{existing[0]} exists", "replace it with --force, or choose another --out-dir")
    if os.path.isdir(paths[0].parent):
        check_destinations({f"--out-dir ({path.name})": path for path in paths}, input_paths)
    else:
        check_outside_input_directories("--out-dir", paths[0].parent, input_paths)


def write_splits(partitions: dict[str, ResultTable], params: Split) -> None:
    """Write all partition files atomically, and warn about stale files from an earlier split."""
    try:
        (params.out_dir or Path()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot create the directory {params.out_dir}: {error.strerror}") from error
    with open_transaction() as outputs:
        for name, partition in partitions.items():
            outputs.write(
                _get_output_path(name, params), record_provenance(serialize_csv(partition), partition.provenance)
            )
    for name in ("validation", "test"):
        if name not in partitions and _get_output_path(name, params).exists():
            log_warning(
                f"{_get_output_path(name, params)} is from an earlier split, and may share rows with these files"
            )
