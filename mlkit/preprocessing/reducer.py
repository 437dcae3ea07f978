"""The `reduce` command: dimensionality reduction by projection or by supervised feature selection."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlkit.core.arrays import Floats, Ints, iter_slices
from mlkit.core.learn.one_hot import OneHotEncoder, fill_with_mean
from mlkit.core.learn.pca import Pca
from mlkit.core.parallel import parallel_imap, parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.data.fields import NumberField
from mlkit.data.result_table import build_result
from mlkit.data.schema import resolve_feature_names
from mlkit.data.table import Table
from mlkit.errors import UsageError
from mlkit.log_messages import format_list, log_info, log_row_count
from mlkit.modeling.base import Model, StepResult
from mlkit.modeling.input_checks import is_training_input
from mlkit.modeling.search import fit_axes
from mlkit.preprocessing.autoencoder import Autoencoder
from mlkit.preprocessing.options import Reduce
from mlkit.preprocessing.selection import FeatureSelection

CELLS_PER_CHUNK = 1 << 19
"""Approximate number of one-hot values materialised at once. Set by hand, to bound the memory."""
AUTOENCODER_CELLS = 1 << 22
"""The autoencoder trains on a sample if the one-hot matrix exceeds both this size and the table's. Set by hand."""


@dataclass(frozen=True)
class ComponentProjection:
    """A fitted projection of one-hot coordinates, by PCA or by an autoencoder."""

    one_hot: OneHotEncoder
    pca: Pca
    autoencoder: Autoencoder | None

    @classmethod
    def fit(cls, rows: Dataset, params: Reduce) -> "ComponentProjection":
        """Fit a projection of `rows` onto --components columns."""
        one_hot = OneHotEncoder.fit(rows.points, fit_axes(rows, params))
        if params.components > (max_components := min(len(one_hot.column), len(rows))):
            message = f"--components {params.components} is more than these rows and features allow"
            raise UsageError(message, f"use {max_components} or fewer")
        width = len(one_hot.column)

        def encode_rows(indices: Ints | slice) -> Floats:
            return fill_with_mean(one_hot.transform(rows.points[indices]))

        pca = Pca.fit(
            parallel_imap(encode_rows, iter_slices(len(rows), max(width, CELLS_PER_CHUNK // width))), params.components
        )
        if params.method != "autoencoder":
            return cls(one_hot, pca, None)
        sample = sample_indices(len(rows), max(AUTOENCODER_CELLS, rows.points.size) // width, params.seed)
        return cls(one_hot, pca, Autoencoder.fit(encode_rows(sample), pca, params.seed))

    def transform(self, points: Floats) -> Floats:
        """Return the (rows, components) projection of (rows, columns) `points`, imputing missing values by the mean."""

        def transform_chunk(rows: slice) -> Floats:
            encoded = fill_with_mean(self.one_hot.transform(points[rows]))
            if self.autoencoder:
                return self.autoencoder.encode(encoded, len(self.pca.variance_ratios))
            return np.asarray(encoded @ self.pca.directions)

        chunks = iter_slices(len(points), CELLS_PER_CHUNK // len(self.one_hot.column))
        return np.vstack([np.empty((0, len(self.pca.variance_ratios))), *parallel_map(transform_chunk, chunks)])

    def log_explained_variance(self, scale: str) -> None:
        """Log the fraction of the variance that the components explain."""
        pca_ratio = self.pca.variance_ratios.sum()
        if self.autoencoder:
            log_info(
                f"the autoencoder reconstructs {self.autoencoder.explained_variance_ratio:.1%} "
                f"of the variance (PCA: {pca_ratio:.1%})"
            )
        else:
            ratios = format_list(f"{ratio:.1%}" for ratio in self.pca.variance_ratios)
            log_info(f"the components explain {pca_ratio:.1%} of the variance ({ratios}), scale {scale}")


@dataclass(frozen=True, eq=False)
class Reducer(Model[Reduce]):
    """The model of `reduce`, which projects onto components or selects features."""

    reduction: ComponentProjection | FeatureSelection

    @classmethod
    def fit(cls, rows: Dataset, params: Reduce, only_for: Dataset | None = None) -> Self:
        return cls(
            params, rows, (FeatureSelection if params.method == "select" else ComponentProjection).fit(rows, params)
        )

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        names = resolve_feature_names(table, self.rows.features)
        if isinstance(self.reduction, FeatureSelection):
            kept = [names[index] for index in self.reduction.selected_indices]
            log_info(f"kept {format_list(kept, 12)}")
            output = build_result(table, self.params, removed=set(names) - set(kept))
            schema = self.rows.schema
            if (
                schema.target
                and len(kept) < len(names)
                and is_training_input(self.rows, queries.drop_unseen_members(schema))
            ):
                log_info("these rows' labels chose the features, so scores on the same rows will be optimistic")
                output = output.with_provenance([schema.target.name])
            return StepResult(output)
        log_row_count(
            np.isnan(queries.points).sum(),
            "{} counted as the column's mean; impute first to do better",
            "missing value",
        )
        self.reduction.log_explained_variance(self.params.scale or "standard")
        components = self.reduction.transform(queries.drop_unseen_members(self.rows.schema))
        added = {f"component_{number}": NumberField(values) for number, values in enumerate(components.T, 1)}
        return StepResult(build_result(table, self.params, added, removed=names))
