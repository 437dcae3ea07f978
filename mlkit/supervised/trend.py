"""Fitting of the additive trend model, and detection of queries outside the training range."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, take_rows
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.data.features.date import DateFeature
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info
from mlkit.supervised.additive import AdditiveModel, AdditiveTerm, TermType, select_calendar_terms

MAX_TREND_FEATURES = 30
"""Maximum number of features that get a term; the most relevant are kept. Set by hand."""
SAMPLE_ROWS = 10_000
"""Sample size for the fit, enough to estimate a few hundred coefficients. Set by hand."""


def _build_terms(rows: Dataset, relevance: Floats) -> list[AdditiveTerm]:
    candidates = [index for index, feature in enumerate(rows.features) if not feature.is_multi_column]
    terms = []
    for feature_index in sorted(sorted(candidates, key=lambda index: -relevance[index])[:MAX_TREND_FEATURES]):
        feature = rows.features[feature_index]
        column = int(rows.schema.starts[feature_index])
        shapes = [TermType.CURVE if feature.is_quantity and not feature.period else TermType.BOUNDED_CURVE]
        if feature.is_nominal:
            shapes = [TermType.LEVEL]
        elif isinstance(feature, DateFeature):
            shapes += select_calendar_terms(rows.points[:, column])
        terms += [AdditiveTerm.from_column(rows.points, column, shape) for shape in shapes]
    return [term for term in terms if len(term.knots) > 1]


def fit_trend(rows: Dataset, relevance: Floats, row_indices: Ints, seed: int) -> tuple[AdditiveModel | None, Floats]:
    """Return the trend model (None if no feature varies) and its leave-one-out predictions for `row_indices`."""
    terms = _build_terms(rows, relevance)
    if not terms:
        return None, np.zeros(len(row_indices))
    sample = np.union1d(sample_indices(len(rows), SAMPLE_ROWS, seed), row_indices)
    model, loo_predictions = AdditiveModel.fit(take_rows(rows.points, sample), rows.y_true[sample], terms)
    return model, loo_predictions[np.searchsorted(sample, row_indices)]


def _format_out_of_range(row_count: int, names: list[str]) -> str:
    return f"{format_count(row_count, 'row')} lay beyond the training range of {format_list(sorted(names))}"


class TrainingRanges:
    """Minimum and maximum training value of each numeric and date feature."""

    def __init__(self, rows: Dataset) -> None:
        self._feature_indices = [
            index for index, feature in enumerate(rows.features) if feature.is_quantity and not feature.period
        ]
        self._bounds = [
            (np.fmin.reduce(values), np.fmax.reduce(values))
            for values in map(rows.get_feature_values, self._feature_indices)
        ]

    def log_out_of_range(self, queries: Dataset) -> None:
        """Log the number of `queries` outside the training ranges, and the affected columns."""
        is_out_of_range = np.zeros((len(queries), 1), bool)
        names = []
        for feature_index, (low, high) in zip(self._feature_indices, self._bounds, strict=True):
            values = queries.get_feature_values(feature_index)
            if (is_outside := (values < low) | (values > high)).any():
                is_out_of_range |= is_outside
                names.append(queries.features[feature_index].name)
        if names:
            log_info(RowCountMessage(_format_out_of_range, int(is_out_of_range.sum()), names))
