"""Class-conditional scoring with -t, for classes that differ from the others.

The global detector is kept, since it is fitted on the most rows. A class that is separated from others in some columns
gets a detector for those columns. A class that is anomalous to the global detector gets one for all columns, and the
global detector scores its rows with the class-specific columns masked.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.anomaly.automatic import AutoDetector
from mlkit.anomaly.detector import Detector, OutlierMethod, mask_cells
from mlkit.anomaly.reasons import ReasonCells
from mlkit.core.arrays import Floats, Ints, Mask, count_codes, drop_nan, is_above, subsample_evenly
from mlkit.core.lazy import lazy
from mlkit.core.statistics import compute_enrichment_p_values
from mlkit.data.dataset import Dataset
from mlkit.data.schema import Schema
from mlkit.data.text import join_strings
from mlkit.log_messages import capture_logs, format_list, log_info

SIGNIFICANCE_LEVEL = 0.01
"""Family-wise probability that some class is found anomalous by chance. The conventional level."""
MIN_MARKED_ROWS = 2
"""Minimum marked rows in a class, since a single row is no evidence about its class."""
MIN_FLAGGED_FRACTION = 0.05
"""Flagged fraction that makes a class anomalous, as it exceeds the assumed error rate. Set by hand."""
TOP_FRACTION = 0.1
"""A class is also anomalous if most of its rows score in this top fraction. Set by hand."""
NORMAL_QUANTILES = (0.025, 0.975)
"""Quantiles that bound the normal range of the other rows: the conventional 95%."""
MIN_OUTSIDE_FRACTION = 0.25
"""Fraction of an anomalous class outside that range that makes a column class-specific: five times the base rate."""
CENTRAL_QUANTILES = (0.05, 0.95)
"""Quantiles that bound the central range of a class in a column. Set by hand."""
MIN_CLASS_ROWS = 10
"""Minimum values for a class to have a central range and to detect gross errors itself. Set by hand."""
GROSS_ERROR_FACTOR = 10
"""In a smaller class, a gross error is this many times as far from the class median as the global median is.

Set by hand.
"""
MAX_SEPARATED_CLASSES = 32
"""Maximum separated classes that get a detector, largest first. Set by hand, to bound the time."""
MAX_SAMPLE_ROWS = 5000
"""Maximum rows used to estimate quantiles. Set by hand."""
GLOBAL_SCORER = -1
"""Scorer index of a row that only the global detector has scored, with no feature masked."""


def _mask_features(rows: Dataset, feature_mask: Mask) -> Dataset:
    return mask_cells(rows, feature_mask[rows.schema.feature_indices]) if feature_mask.any() else rows


def _find_numeric_columns(schema: Schema, feature_mask: Mask) -> Ints:
    return np.flatnonzero(
        feature_mask[schema.feature_indices] & ~schema.map_to_columns(lambda feature: feature.is_nominal)
    )


class RowScores(NamedTuple):
    """Row scores and their sources. Each field is (rows,)."""

    scores: Floats
    scorer_indices: Ints
    """Index of the row's `ClassScorer`, or `GLOBAL_SCORER`."""
    is_by_class: Mask
    """Whether the reason comes from the class's detector rather than the global one."""

    def set_rows(self, rows: Ints, scores: Floats, scorer_index: int, is_by_class: Mask) -> None:
        """Overwrite the entries at the indices `rows`."""
        self.scores[rows] = scores
        self.scorer_indices[rows] = scorer_index
        self.is_by_class[rows] = is_by_class


@dataclass(frozen=True, eq=False)
class ClassScorer:
    """The scorer for the rows of one class."""

    code: int
    members: Ints
    """Indices of the training rows of the class."""
    detector: Detector | None
    """Detector fitted on the class alone, or None if the class is too small for the options."""
    is_ignored: Mask
    """(features,) mask of the features hidden from `detector`, since the global detector suffices for them."""
    is_class_specific: Mask
    """(features,) mask of the features hidden from the global detector. All false unless the class is anomalous."""

    def score_rows(
        self, global_detector: Detector, rows: Dataset, global_scores: Floats, is_training: bool = False
    ) -> tuple[Floats, Mask]:
        """Return the scores of `rows` as members of this class, and a mask of those explained by its detector."""
        if self.is_class_specific.any():
            global_scores = np.minimum(
                global_scores, global_detector.score(_mask_features(rows, self.is_class_specific))
            )
        if not self.detector:
            return global_scores, np.zeros(len(rows), bool)
        scores = self.detector.scores if is_training else self.detector.score(_mask_features(rows, self.is_ignored))
        if self.detector.cut_off and global_detector.cut_off:
            scores = scores * (global_detector.cut_off / self.detector.cut_off)
        is_by_class = ~is_above(global_scores, global_detector.cut_off) & ~(global_scores >= scores)
        return np.fmax(scores, global_scores), is_by_class

    def is_in_range(self, training: Dataset, rows: Dataset) -> Mask:
        """Return a mask of the `rows` within the class's range, padded by its width, in all class-specific columns."""
        schema = training.schema
        columns = _find_numeric_columns(schema, self.is_class_specific)
        members = training.points[np.ix_(self.members, columns)]
        low = np.fmin.reduce(members)
        high = np.fmax.reduce(members)
        values = rows.drop_unseen_members(schema)[:, columns]
        return np.asarray(~((values < 2 * low - high) | (values > 2 * high - low)).any(axis=1))


def _find_enriched_classes(labels: Floats, is_marked: Mask, min_fraction: float) -> Mask:
    """Return a (classes,) mask of significant enrichment in marked rows, with at least `min_fraction` marked."""
    sizes = count_codes(labels)
    marked_counts = count_codes(labels[is_marked], len(sizes))
    p_values = compute_enrichment_p_values(marked_counts, sizes, int(is_marked.sum()), len(labels))
    return np.asarray(
        (marked_counts >= np.maximum(MIN_MARKED_ROWS, min_fraction * sizes))
        & (p_values * len(sizes) < SIGNIFICANCE_LEVEL)
    )


def _find_distinctive_features(rows: Dataset, is_member: Mask) -> Mask:
    """Return a (features,) mask of the features in which many member rows have values that are rare in other rows."""
    members = rows.take(subsample_evenly(np.flatnonzero(is_member), MAX_SAMPLE_ROWS))
    others = rows.take(subsample_evenly(np.flatnonzero(~is_member), MAX_SAMPLE_ROWS))

    def is_distinctive(column: int) -> bool:
        member_values = drop_nan(members.points[:, column])
        reference_values = drop_nan(others.points[:, column])
        feature = rows.features[rows.schema.feature_indices[column]]
        if not len(reference_values):
            return False
        if feature.is_nominal:
            counts = count_codes(reference_values, len(feature.categories))
            is_outside = counts[member_values.astype(np.intp)] < NORMAL_QUANTILES[0] * counts.max()
        else:
            low, high = np.quantile(reference_values, NORMAL_QUANTILES)
            is_outside = (member_values < low) | (member_values > high)
        return bool(is_outside.sum() >= max(MIN_MARKED_ROWS, MIN_OUTSIDE_FRACTION * len(member_values)))

    column_flags = np.array([is_distinctive(column) for column in range(rows.points.shape[1])], float)
    return np.asarray(rows.schema.sum_by_feature(column_flags) > 0)


def _find_anomalous_classes(global_detector: Detector) -> dict[int, Mask]:
    """Return the mask of class-specific features for each class that is anomalous to `global_detector`."""
    rows = global_detector.rows
    is_flagged = is_above(global_detector.scores, global_detector.cut_off)
    scores = np.nan_to_num(global_detector.scores)
    is_often_flagged = _find_enriched_classes(rows.y_true, is_flagged, MIN_FLAGGED_FRACTION)
    is_top_ranked = _find_enriched_classes(rows.y_true, scores > np.quantile(scores, 1 - TOP_FRACTION), 0.5)
    features_by_class = {}
    for code in np.flatnonzero(is_often_flagged | is_top_ranked).tolist():
        is_member = rows.y_true == code
        is_class_specific = _find_distinctive_features(rows, is_member)
        if is_often_flagged[code]:
            flagged = np.flatnonzero(is_member & is_flagged)
            masked_rows = _mask_features(rows.take(flagged), is_class_specific)
            is_still_flagged = is_flagged.copy()
            is_still_flagged[flagged] = is_above(global_detector.score(masked_rows), global_detector.cut_off)
            if _find_enriched_classes(rows.y_true, is_still_flagged, MIN_FLAGGED_FRACTION)[code]:
                # The class differs in the joint distribution of its numeric features, or in their tails.
                is_class_specific = is_class_specific | [not feature.is_nominal for feature in rows.features]
        if is_class_specific.any():
            features_by_class[code] = is_class_specific
    return features_by_class


def _find_separated_classes(rows: Dataset) -> dict[int, Mask]:
    """Return, by class, the features in which its central range is more than its width away from another class's."""
    sizes = count_codes(rows.y_true)
    codes = np.argsort(-sizes, kind="stable")[:MAX_SEPARATED_CLASSES]
    codes = codes[sizes[codes] >= MIN_CLASS_ROWS]
    is_quantity = np.array([feature.is_quantity for feature in rows.features])
    if len(codes) < 2:
        return {}

    def compute_central_range(code: int) -> Floats:
        members = subsample_evenly(np.flatnonzero(rows.y_true == code), MAX_SAMPLE_ROWS)
        sorted_values = np.sort(rows.points[np.ix_(members, rows.schema.starts)], axis=0)
        counts = np.count_nonzero(~np.isnan(sorted_values), axis=0)
        ranks = np.rint(np.outer(CENTRAL_QUANTILES, counts - 1)).astype(np.intp)
        endpoints = np.take_along_axis(sorted_values, np.clip(ranks, 1, counts - 2), axis=0)  # excludes min and max
        return np.where(is_quantity & (counts >= MIN_CLASS_ROWS), endpoints, np.nan)

    low, high = np.stack([compute_central_range(code) for code in codes], axis=1)
    distances = np.fmax(low - np.fmin.reduce(high), np.fmax.reduce(low) - high)
    is_separated = (distances > high - low) & (high > low)
    return {code: features for code, features in zip(codes.tolist(), is_separated, strict=True) if features.any()}


def _select_members(rows: Dataset, code: int, is_class_specific: Mask) -> Ints:
    """Return the row indices of class `code`. In a small class, gross errors are left to the global detector."""
    members = np.flatnonzero(rows.y_true == code)
    if len(members) >= MIN_CLASS_ROWS:
        return members
    is_gross = np.zeros(len(members), bool)
    for column in _find_numeric_columns(rows.schema, is_class_specific):
        values = rows.points[members, column]
        if len(member_values := drop_nan(values)):
            median = np.median(member_values)
            reference_values = drop_nan(rows.points[:, column])
            distance = max(
                abs(median - np.median(reference_values)), np.ptp(np.quantile(reference_values, NORMAL_QUANTILES))
            )
            is_gross |= np.abs(values - median) > GROSS_ERROR_FACTOR * distance
    return members if is_gross.all() else members[~is_gross]


def _fit_class_scorer(
    global_detector: OutlierMethod, code: int, is_ignored: Mask, is_class_specific: Mask
) -> ClassScorer:
    params = global_detector.params
    members = _select_members(global_detector.rows, code, is_class_specific)
    rows = _mask_features(global_detector.rows.take(members), is_ignored)
    if len(rows) <= (params.k or 1) or len(rows) < (params.clusters or 0) or np.isnan(rows.points).all():
        return ClassScorer(code, members, None, is_ignored, is_class_specific)
    with capture_logs():  # suppress messages already logged by the global detector
        is_multivariate = bool(is_class_specific.any())
        detector = (
            global_detector.fit_subset(rows, is_multivariate)
            if isinstance(global_detector, AutoDetector)
            else global_detector.fit(rows, params)
        )
    return ClassScorer(code, members, detector, is_ignored, is_class_specific)


@dataclass(frozen=True, eq=False)
class PerClassDetector(Detector):
    """A detector that scores training rows within their class, and new rows without reading their labels."""

    global_detector: Detector
    class_scorers: tuple[ClassScorer, ...]
    scorer_indices: Ints
    is_by_class: Mask
    """With `scorer_indices` and `scores`, the `RowScores` of the training rows."""

    @classmethod
    def from_global(cls, global_detector: OutlierMethod) -> Detector:
        """Return a class-conditional wrapper of `global_detector`, or that detector itself if no class differs."""
        rows = global_detector.rows
        if rows.labels is None or np.isnan(rows.labels).all():
            return global_detector
        no_features = np.zeros(len(rows.features), bool)
        masks = {code: (~features, no_features) for code, features in _find_separated_classes(rows).items()}
        masks |= {code: (no_features, features) for code, features in _find_anomalous_classes(global_detector).items()}
        if not masks:
            return global_detector
        scorers = tuple(_fit_class_scorer(global_detector, code, *masks[code]) for code in sorted(masks))
        row_scores = _wrap_global_scores(global_detector.scores)
        fitted = cls(
            global_detector.params,
            rows,
            row_scores.scores,
            global_detector,
            scorers,
            row_scores.scorer_indices,
            row_scores.is_by_class,
        )
        for index, scorer in enumerate(scorers):
            members = scorer.members
            scores, is_by_class = scorer.score_rows(
                global_detector, rows.take(members), global_detector.scores[members], is_training=True
            )
            row_scores.set_rows(members, scores, index, is_by_class)
        fitted._score_unlabelled(rows, np.isnan(rows.y_true), row_scores)
        return fitted

    def _score_unlabelled(self, rows: Dataset, is_unlabelled: Mask, row_scores: RowScores) -> None:
        """Update `row_scores` with each unlabelled row's lowest score over the anomalous classes it is in range of."""
        global_scores = row_scores.scores.copy()
        for index, scorer in enumerate(self.class_scorers):
            if not scorer.is_class_specific.any():
                continue
            indices = np.flatnonzero(is_unlabelled & scorer.is_in_range(self.rows, rows))
            if not len(indices):
                continue
            scores, is_by_class = scorer.score_rows(self.global_detector, rows.take(indices), global_scores[indices])
            # If both flag a row, prefer the class's reason, which omits values that are normal for the class.
            is_globally_flagged = (row_scores.scorer_indices[indices] == GLOBAL_SCORER) & is_above(
                global_scores[indices], self.cut_off
            )
            is_reassigned = is_globally_flagged | (scores < row_scores.scores[indices])
            row_scores.set_rows(indices[is_reassigned], scores[is_reassigned], index, is_by_class[is_reassigned])

    def _score_rows(self, rows: Dataset) -> RowScores:
        """Look up the scores of labelled (training) `rows`, or compute those of unlabelled (new) ones."""
        if rows.labels is not None:
            order = np.argsort(self.rows.row_numbers)
            indices = order[np.searchsorted(self.rows.row_numbers, rows.row_numbers, sorter=order)]
            return RowScores(self.scores[indices], self.scorer_indices[indices], self.is_by_class[indices])
        row_scores = _wrap_global_scores(self.global_detector.score(rows))
        self._score_unlabelled(rows, np.ones(len(rows), bool), row_scores)
        return row_scores

    def score(self, queries: Dataset) -> Floats:
        return self._score_rows(replace(queries, labels=None)).scores

    @lazy
    def cut_off(self) -> float:
        """The cut-off of the global detector, to which the class scores are rescaled."""
        return self.global_detector.cut_off

    def explain_rows(self, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask) -> ReasonCells:
        _, scorer_indices, is_by_class = self._score_rows(flagged)
        scorer_indices = np.where(violates_constant.any(axis=1), GLOBAL_SCORER, scorer_indices)
        is_by_class = is_by_class & (scorer_indices != GLOBAL_SCORER)
        parts = []
        for index, uses_class_detector in np.unique(np.column_stack([scorer_indices, is_by_class]), axis=0).tolist():
            indices = np.flatnonzero((scorer_indices == index) & (is_by_class == uses_class_detector))
            rows = flagged.take(indices)
            if uses_class_detector:
                reasons = self._explain_within_class(
                    self.class_scorers[index], rows, inliers, cut_off, violates_constant[indices]
                )
            else:
                rows = (
                    rows
                    if index == GLOBAL_SCORER
                    else _mask_features(rows, self.class_scorers[index].is_class_specific)
                )
                reasons = self.global_detector.explain_rows(rows, inliers, cut_off, violates_constant[indices])
            parts.append(reasons._replace(rows=indices[reasons.rows]))
        return ReasonCells.from_parts(parts)

    def _explain_within_class(
        self, scorer: ClassScorer, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask
    ) -> ReasonCells:
        """Return the reasons from the detector of `scorer`, with the class named in each phrase."""
        detector = scorer.detector
        target = self.rows.schema.target
        assert detector and target
        is_inlier = np.isin(scorer.members, inliers)
        class_inliers = np.flatnonzero(is_inlier | ~is_inlier.any())
        flagged = _mask_features(flagged, scorer.is_ignored)
        reasons = detector.explain_rows(
            flagged, class_inliers, cut_off * detector.cut_off / (self.cut_off or 1), violates_constant
        )
        open_phrases = pc.replace_substring_regex(reasons.phrases, r"\)$", "")
        return reasons._replace(
            phrases=join_strings(open_phrases, f" where {target.name} is {target.categories[scorer.code]})")
        )

    def log_settings(self) -> None:
        """Log the settings of the global detector and the classes that are scored separately."""
        self.global_detector.log_settings()
        names = format_list(self.rows.schema.classes[scorer.code] for scorer in self.class_scorers)
        log_info(f"these classes differ from the others, so each is scored against its own rows: {names}")


def _wrap_global_scores(scores: Floats) -> RowScores:
    return RowScores(scores.copy(), np.full(len(scores), GLOBAL_SCORER), np.zeros(len(scores), bool))
