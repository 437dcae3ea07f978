"""The properties of each metric, which spaces and filters read instead of its name, and great-circle geometry."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlkit.core.arrays import Floats

EARTH_RADIUS_KM = 6371.0088
"""The mean radius, as defined by the International Union of Geodesy and Geophysics."""


@dataclass(frozen=True)
class Metric:
    """The rule that combines per-column differences into one distance."""

    combine: Literal["sum", "mean", "max", "rank", "cosine", "jaccard"]
    power: float = 1.0
    """The exponent that turns a column's difference into its term."""
    takes_root: bool = False
    """Whether the sum of terms is raised to 1 / `power`."""
    is_matching: bool = False
    """Whether numbers are compared only for equality, like categories."""
    rank: int | None = None
    default_scale: str = "standard"
    has_similarity: bool = False

    @property
    def is_angular(self) -> bool:
        """Whether the metric compares a product of the rows, rather than their differences."""
        return self.combine in ("cosine", "jaccard")

    @property
    def norm(self) -> float | None:
        """The p of the p-norm that orders rows as this metric does, or None if there is none."""
        if self.combine == "max":
            return float("inf")
        return self.power if self.combine in ("sum", "mean") and self.power >= 1 else None


METRICS = {
    "euclidean": Metric("sum", power=2, takes_root=True),
    "sqeuclidean": Metric("sum", power=2),
    "manhattan": Metric("sum"),
    "chebyshev": Metric("max"),
    "minkowski": Metric("sum", power=2, takes_root=True),
    "kmedian": Metric("rank"),
    "gower": Metric("mean", default_scale="minmax", has_similarity=True),
    "cosine": Metric("cosine", default_scale="none", has_similarity=True),
    "hamming": Metric("sum", is_matching=True, default_scale="none"),
    "smc": Metric("mean", is_matching=True, default_scale="none", has_similarity=True),
    "jaccard": Metric("jaccard", default_scale="none", has_similarity=True),
}
"""The metrics as defined in docs/distances.md. The default scales are heuristic."""


def get_metric(name: str, power: float | None = None, rank: int | None = None) -> Metric:
    """Return the metric `name`, with `power` if it is minkowski and `rank` if it is kmedian."""
    metric = METRICS[name]
    if name == "minkowski" and power:
        return replace(metric, power=power)
    return replace(metric, rank=rank) if metric.combine == "rank" else metric


def to_cartesian(degrees: Floats) -> Floats:
    """Convert (rows, 2) latitudes and longitudes to (rows, 3) geocentric coordinates in kilometres."""
    latitude, longitude = np.radians(degrees).T
    cos_latitude = np.cos(latitude)
    directions = np.column_stack([cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)])
    return np.asarray(EARTH_RADIUS_KM * directions)


def compute_great_circles(first: Floats, second: Floats) -> Floats:
    """Return the (pairs,) great-circle distances in kilometres between two (pairs, 2) arrays of coordinates.

    They are derived from the chords, so that rounding never makes an arc shorter than its chord.
    """
    chords = np.linalg.norm(to_cartesian(first) - to_cartesian(second), axis=1)
    return np.asarray(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / (2 * EARTH_RADIUS_KM), 1)))


def compute_geo_moments(degrees: Floats) -> tuple[Floats, float]:
    """Return the (3,) Cartesian mean of the non-missing coordinates, and their RMS distance from it."""
    cartesian = to_cartesian(degrees[~np.isnan(degrees).any(axis=1)])
    return (
        (cartesian.mean(axis=0), float(np.sqrt(cartesian.var(axis=0).sum()))) if len(cartesian) else (np.zeros(3), 0.0)
    )
