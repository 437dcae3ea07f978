"""Base classes of the outlier detectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import Attribution, ReasonCells, build_reasons
from mlkit.core.arrays import Floats, Ints, Mask
from mlkit.core.lazy import lazy
from mlkit.core.tail import ExponentialTail
from mlkit.data.dataset import Dataset


def mask_cells(rows: Dataset, mask: Mask) -> Dataset:
    """Return `rows` with NaN where the (rows, columns) or (columns,) `mask` is true, so those cells are not scored."""
    return replace(rows, points=np.asfortranarray(np.where(mask, np.nan, rows.points)))


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    """A fitted outlier detector. Scores are higher for more anomalous rows, and NaN for all-missing rows."""

    params: Outliers
    rows: Dataset
    scores: Floats
    """(rows,) leave-one-out scores of the training rows."""

    @abstractmethod
    def score(self, queries: Dataset) -> Floats:
        """Return the scores of new rows, of shape (rows,)."""

    @lazy
    def cut_off(self) -> float:
        """The score above which a row is flagged by default."""
        return ExponentialTail.fit(self.scores).compute_cutoff()

    @abstractmethod
    def explain_rows(self, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask) -> ReasonCells:
        """Return the cells that make the `flagged` rows anomalous, relative to the training rows at indices `inliers`.

        `violates_constant` is (rows, features), and marks values that differ in a feature that is constant in training.
        """

    def log_settings(self) -> None:
        """Log the settings of the detector. The default logs nothing."""
        return


@dataclass(frozen=True, eq=False)
class OutlierMethod(Detector):
    """A detector that can be selected with --method."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        """Fit the detector to `rows` and score them."""


@dataclass(frozen=True, eq=False)
class AttributingDetector(OutlierMethod):
    """A detector whose score can be attributed to individual features."""

    @abstractmethod
    def compute_attribution(self, flagged: Dataset, inliers: Ints, cut_off: float) -> Attribution:
        """Return each feature's contribution to the scores of `flagged`, relative to the training rows `inliers`."""

    def explain_rows(self, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask) -> ReasonCells:
        attribution = self.compute_attribution(flagged, inliers, cut_off).restrict_features(violates_constant)
        return build_reasons(flagged, self.rows, inliers, attribution)
