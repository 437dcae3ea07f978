"""The `scale` command: scaling of numeric features, and its inverse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from mlkit.core.learn.scaling import Scaling, fit_scaling, scale_values, unscale_values
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.fields import NumberField
from mlkit.data.result_table import build_result
from mlkit.data.schema import resolve_feature_names
from mlkit.data.table import Table
from mlkit.log_messages import format_count, format_list, log_info
from mlkit.modeling.base import Model, StepResult
from mlkit.preprocessing.options import Scale


def find_numeric_indices(features: Sequence[Feature]) -> list[int]:
    """Return the indices of the numeric `features`, and log the names of the others."""
    if skipped_names := [feature.name for feature in features if not isinstance(feature, NumericFeature)]:
        log_info(f"not numbers, so left as they are: {format_list(skipped_names)}")
    return [index for index, feature in enumerate(features) if isinstance(feature, NumericFeature)]


@dataclass(frozen=True, eq=False)
class Scaler(Model[Scale]):
    """The model of `scale`: a shift and a spread for each numeric feature."""

    scaling: Scaling

    needs_features = False

    @classmethod
    def read_dataset(cls, table: Table, params: Scale) -> Dataset:
        rows = super().read_dataset(table, params)
        return rows.select_features(find_numeric_indices(rows.features))

    @classmethod
    def fit(cls, rows: Dataset, params: Scale, only_for: Dataset | None = None) -> Self:
        return cls(params, rows, fit_scaling(rows.points, params.method))

    def check_queries(self, queries: Dataset) -> None:
        if not self.params.inverse:
            super().check_queries(queries)

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        params = self.params
        names = resolve_feature_names(table, self.rows.features)
        log_info(f"{'undid ' if params.inverse else ''}{params.method} scaling of {format_count(len(names), 'column')}")
        changed = {
            name: NumberField(
                values, partial(unscale_values if params.inverse else scale_values, shift=shift, spread=spread)
            )
            for name, values, shift, spread in zip(names, queries.points.T, *self.scaling, strict=True)
        }
        return StepResult(build_result(table, params, changed=changed))
