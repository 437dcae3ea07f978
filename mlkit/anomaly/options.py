"""Options of the `outliers` command."""

from pathlib import Path
from typing import Literal

from mlkit import limits
from mlkit.errors import UsageError
from mlkit.options.base import StringList, declare_option, parse_row_count
from mlkit.options.learning import CountLimitOptions, TargetMode
from mlkit.options.shared import SchedulerOptions, SearchOptions, is_sparse_set_metric


class Outliers(CountLimitOptions, SearchOptions):
    """Score how anomalous each row is, and flag outliers with a reason.

    Adds outlier_score, is_outlier and outlier_reason. Clean data gets few flags, or none. With -t, a row is scored
    within its class.

      mlkit outliers sample_data/orders.csv -t returned --only
    """

    command = "outliers"
    python_docstring = "Return the rows, with `outlier_score`, `is_outlier` and `outlier_reason`."
    model_class = "mlkit.anomaly.model:OutlierModel"
    runtime_options = SchedulerOptions
    gate_metric = "outliers"
    panel = "Outliers"

    method: Literal["auto", "knn", "lof", "radius", "cluster", "zscore", "iqr", "range", "labels"] = declare_option(
        "auto", "auto, knn, lof (k = 20), radius, cluster, zscore, iqr, range or labels.", metavar="NAME"
    )
    min_neighbors: int = declare_option(
        1, "For --method radius: fewer than this is an outlier.", metavar="N", low=1, high=limits.MAX_NEIGHBORS
    )
    clusters: int | None = declare_option(
        None, "For --method cluster. Default: 8.", metavar="N", low=1, high=limits.MAX_CLUSTERS
    )
    bounds: StringList = declare_option(
        None, "For --method range: age=0:120. Repeatable.", metavar="COL=LO:HI", joiner=":"
    )
    threshold: float | None = declare_option(None, "Flag scores above this. Default: from their spread.", metavar="S")
    top: str | None = declare_option(None, "Flag the highest scores: 10, or 2%.", metavar="N")
    drop: bool = declare_option(False, "Write only the other rows, with no added columns.")
    only: bool = declare_option(False, "Write only the flagged rows.")
    blank: bool = declare_option(False, "Empty the cells that the reasons name, and add no column.")
    log: Path | None = declare_option(
        None, "List those cells, with their expected values, in this file.", metavar="FILE", stored=False
    )
    max: StringList = declare_option(
        None, "Exit 3 above a count or percentage: outliers=0, outliers=1%.", metavar="outliers=N"
    )

    @property
    def target_mode(self) -> TargetMode:
        return "either" if self.requires_labels or self.scores_by_class else "unread"

    @property
    def scores_by_class(self) -> bool:
        """Whether the method learns the normal range from the rows, and so can be fitted per class."""
        return self.method not in ("radius", "range", "labels")

    @property
    def requires_labels(self) -> bool:
        return self.method == "labels"

    @property
    def supports_chunking(self) -> bool:
        return self.top is None

    def supports_sparse_sets(self, features: int) -> bool:
        return self.method in ("auto", "knn", "lof", "radius", "labels") and is_sparse_set_metric(
            self.metric, self.scale, features
        )

    def validate(self) -> None:
        super().validate()
        method = self.method
        context = f"to --method {self.method}"
        self.reject_options("k ties", context, method not in ("auto", "knn", "lof"))
        self.reject_options("metric p rank", context, method not in ("auto", "knn", "lof", "radius"))
        self.reject_options("scale feature_weights", context, method in ("zscore", "iqr", "range", "labels"))
        self.reject_options("recall", context, method in ("cluster", "zscore", "iqr", "range"))
        self.reject_options("radius min_neighbors", context, method != "radius")
        self.reject_options("clusters", context, method != "cluster")
        self.reject_options("bounds", context, method != "range")
        self.reject_options("top", "with --threshold", self.threshold is not None)
        self.reject_options("only prefix blank", "with --drop", self.drop)
        self.reject_options("only prefix", "with --blank", self.blank)
        if method == "labels":
            self.require_target()
        if method == "radius" and self.radius is None:
            raise UsageError("--method radius needs a radius", "give it with --radius R")
        if method == "range" and not self.bounds:
            raise UsageError("--method range needs bounds", "give them like --bounds age=0:120")
        parse_row_count(self.top or "0", 1, "top")
