"""Options of the `cluster` command."""

from mlkit import limits
from mlkit.errors import UsageError
from mlkit.options.base import declare_option
from mlkit.options.learning import ModelOptions
from mlkit.options.shared import PlotOptions, RecallOptions, ScalingOptions


class Cluster(ModelOptions, ScalingOptions, RecallOptions, PlotOptions):
    """Group rows by k-means, or link near-duplicates.

    Adds cluster, from 1 for the largest, and cluster_distance; with --radius, cluster_size.

      mlkit cluster sample_data/iris.csv -t species --clusters 3

      mlkit cluster sample_data/penguins.csv -c bill_length_mm:body_mass_g --clusters 2:6 --report
    """

    command = "cluster"
    python_docstring = (
        "Return the rows, with `cluster` and `cluster_distance`; with `report`, each cluster's size, centre and traits."
    )
    model_class = "mlkit.clustering.model:ClusterModel"
    analysis = "mlkit.clustering.report:run_cluster"
    panel = "Clustering"

    clusters: str | int | None = declare_option(
        None, "A number, or a range such as 2:10 to pick from. Default: 8.", metavar="N"
    )
    radius: float | None = declare_option(None, "Instead, use single linkage up to this distance.", metavar="R", low=0)
    report: bool = declare_option(
        False, "Print each cluster's size, centre and traits instead of the rows.", stored=False
    )

    @property
    def report_option(self) -> str | None:
        return "--report" if self.report else None

    @property
    def runs_analysis(self) -> bool:
        return self.report or self.plot is not None

    def supports_sparse_sets(self, features: int) -> bool:
        return self.radius is not None

    @property
    def cluster_counts(self) -> range:
        """The candidate cluster counts; empty without --clusters."""
        if self.clusters is None:
            return range(0)
        endpoints = [
            int(endpoint) if endpoint.isdecimal() and len(endpoint) < 10 else 0
            for endpoint in str(self.clusters).split(":")
        ]
        if len(endpoints) > 2 or not len(endpoints) <= endpoints[0] <= endpoints[-1] <= limits.MAX_CLUSTERS:
            hint = f"give a number up to {limits.MAX_CLUSTERS:,}, or a range such as 2:10 to pick the best from"
            raise UsageError(f"--clusters cannot be '{self.clusters}'", hint)
        if endpoints[-1] - endpoints[0] >= limits.MAX_CLUSTER_COUNTS:
            raise UsageError(
                f"--clusters '{self.clusters}' spans more than {limits.MAX_CLUSTER_COUNTS} numbers", "narrow the range"
            )
        return range(endpoints[0], endpoints[-1] + 1)

    def validate(self) -> None:
        super().validate()
        self.reject_options("clusters report plot", "with --radius", self.radius is not None)
        self.reject_options("recall", "without --radius", self.radius is None)
        self.reject_options("prefix", "with --report, which writes no rows", self.report)
        if len(self.cluster_counts) == 1:
            object.__setattr__(self, "clusters", self.cluster_counts[0])
