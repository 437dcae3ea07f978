"""Static signatures of the functions that `build_function` creates, for keyword completion in editors.

Only type checkers read this module. A command works without an entry here.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from mlkit.anomaly.options import Outliers
from mlkit.api.call_context import DataSource
from mlkit.api.commands import build_function
from mlkit.api.keywords import WriteOptions
from mlkit.api.reports import Report
from mlkit.cleaning.options import Clean
from mlkit.clustering.options import Cluster
from mlkit.evaluation.options import Evaluate, Roc, Split, Tune
from mlkit.imputation.options import Impute
from mlkit.inspection.options import Describe, Drift, Importance
from mlkit.linkage.options import JoinOptions, Match
from mlkit.options.shared import Command, ReadOptions, RuntimeOptions, SaveOptions, SchedulerOptions
from mlkit.preprocessing.options import Reduce, Scale
from mlkit.supervised.options import Classify, ListNeighbors, Regress

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


def _declare_function(
    keyword_class: Callable[Keywords, Command], result_type: type[Result]
) -> Callable[Concatenate[DataSource, Keywords], Result]:
    return build_function(keyword_class.command)  # type: ignore[attr-defined]


class ClassifyKeywords(Classify, SaveOptions, WriteOptions, ReadOptions, SchedulerOptions): ...


class RegressKeywords(Regress, SaveOptions, WriteOptions, ReadOptions, SchedulerOptions): ...


class ListNeighborsKeywords(ListNeighbors, SaveOptions, WriteOptions, ReadOptions, SchedulerOptions): ...


class EvaluateKeywords(Evaluate, ReadOptions, RuntimeOptions): ...


class RocKeywords(Roc, ReadOptions, RuntimeOptions): ...


class TuneKeywords(Tune, ReadOptions, SchedulerOptions): ...


class ImportanceKeywords(Importance, ReadOptions, RuntimeOptions): ...


class DriftKeywords(Drift, ReadOptions, RuntimeOptions): ...


class DescribeKeywords(Describe, ReadOptions, RuntimeOptions): ...


class CleanKeywords(Clean, SaveOptions, WriteOptions, ReadOptions, RuntimeOptions): ...


class MatchKeywords(Match, JoinOptions, WriteOptions, ReadOptions, RuntimeOptions): ...


class ImputeKeywords(Impute, SaveOptions, WriteOptions, ReadOptions, SchedulerOptions): ...


class OutliersKeywords(Outliers, SaveOptions, WriteOptions, ReadOptions, SchedulerOptions): ...


class ScaleKeywords(Scale, SaveOptions, WriteOptions, ReadOptions, RuntimeOptions): ...


class ReduceKeywords(Reduce, SaveOptions, WriteOptions, ReadOptions, RuntimeOptions): ...


class ClusterKeywords(Cluster, SaveOptions, WriteOptions, ReadOptions, RuntimeOptions): ...


class SplitKeywords(Split, ReadOptions, RuntimeOptions): ...


classify = _declare_function(ClassifyKeywords, pd.DataFrame)
regress = _declare_function(RegressKeywords, pd.DataFrame)
neighbors = _declare_function(ListNeighborsKeywords, pd.DataFrame)
evaluate = _declare_function(EvaluateKeywords, Report)
roc = _declare_function(RocKeywords, Report)
tune = _declare_function(TuneKeywords, Report)
importance = _declare_function(ImportanceKeywords, Report)
drift = _declare_function(DriftKeywords, Report)
describe = _declare_function(DescribeKeywords, Report)
clean = _declare_function(CleanKeywords, pd.DataFrame)
match = _declare_function(MatchKeywords, pd.DataFrame)
impute = _declare_function(ImputeKeywords, Any)
outliers = _declare_function(OutliersKeywords, pd.DataFrame)
scale = _declare_function(ScaleKeywords, pd.DataFrame)
reduce = _declare_function(ReduceKeywords, pd.DataFrame)
cluster = _declare_function(ClusterKeywords, Any)
split = _declare_function(SplitKeywords, dict[str, pd.DataFrame])
pipeline = build_function("pipeline")
