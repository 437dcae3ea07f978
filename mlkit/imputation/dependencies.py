"""Imputation by functional dependency, such as a state from its zip code, which needs no neighbours."""

from dataclasses import replace
from typing import get_args

from mlkit.cleaning.checks import Checks, in_passing, scope_of
from mlkit.cleaning.coded import are_finely_measured
from mlkit.cleaning.findings import CellFindings, CheckScope, ProblemType
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_like
from mlkit.data.table import Table
from mlkit.imputation.fills import find_incomplete_features
from mlkit.imputation.options import Impute
from mlkit.imputation.structural import find_missingness_rules
from mlkit.log_messages import capture_logs


def impute_from_dependencies(rows: Dataset, table: Table, params: Impute) -> Dataset:
    """Return `rows` with the determined values filled, and with the checks that fill them in later queries.

    An identifier is not a feature but can be a determinant. The target and columns excluded by options cannot.
    """
    if params.method != "knn":
        return rows
    scope = scope_of(table, params)
    continuous_names = {
        feature.name
        for index, feature in enumerate(rows.features)
        if are_finely_measured(rows.get_feature_values(index)[:, 0])
    }
    names = tuple(name for name in scope.changeable if name != scope.target and name not in continuous_names)
    if len(names) < 2:
        return rows
    structural_indices = (
        set()
        if params.fill_all
        else {rule.feature_index for rule in find_missingness_rules(rows, find_incomplete_features(rows))}
    )
    features = tuple(
        feature.name
        for index, feature in enumerate(rows.features)
        if feature.name in names and index not in structural_indices
    )
    ignored = tuple(problem for problem in get_args(ProblemType) if problem != "gap")
    scope = CheckScope(names, features, (), None, ignored=ignored, fills_all_missing=True)
    checks, corrections = Checks.fit(table, in_passing(scope, table), ())
    if not any(dependent in features for _, dependent in checks.dependencies):
        return rows
    if corrections.changes:
        with capture_logs():  # these cells were already logged
            rows = replace(rows, points=encode_like(corrections.table, rows).points)
    return replace(rows, schema=replace(rows.schema, checks=checks.for_features(())), corrections=corrections)


def group_dependency_fills(rows: Dataset) -> dict[str, list[CellFindings]]:
    """Return the dependency fills applied while `rows` were read, keyed by the column name in their table."""
    fills_by_column: dict[str, list[CellFindings]] = {}
    for fills in rows.corrections.changes if rows.corrections else ():
        fills_by_column.setdefault(fills.column, []).append(fills)
    return fills_by_column
