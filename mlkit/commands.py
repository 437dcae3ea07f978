"""Command registry, from which both the CLI and the Python functions are generated."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlkit.options.shared import Command

PANELS = {
    "Predict": {
        "classify": "mlkit.supervised.options:Classify",
        "regress": "mlkit.supervised.options:Regress",
        "neighbors": "mlkit.supervised.options:ListNeighbors",
        "pipeline": "mlkit.pipelines.options:Pipeline",
    },
    "Measure": {
        "evaluate": "mlkit.evaluation.options:Evaluate",
        "roc": "mlkit.evaluation.options:Roc",
        "tune": "mlkit.evaluation.options:Tune",
        "importance": "mlkit.inspection.options:Importance",
        "drift": "mlkit.inspection.options:Drift",
    },
    "Prepare": {
        "describe": "mlkit.inspection.options:Describe",
        "clean": "mlkit.cleaning.options:Clean",
        "match": "mlkit.linkage.options:Match",
        "impute": "mlkit.imputation.options:Impute",
        "outliers": "mlkit.anomaly.options:Outliers",
        "scale": "mlkit.preprocessing.options:Scale",
        "reduce": "mlkit.preprocessing.options:Reduce",
        "cluster": "mlkit.clustering.options:Cluster",
        "split": "mlkit.evaluation.options:Split",
    },
    "Stored models": {
        "apply": "mlkit.persistence.options:Apply",
        "update": "mlkit.persistence.options:Update",
    },
}
"""Import path of each command's class, by --help heading. Paths let a run import only the command it needs."""
COMMANDS = {name: import_path for panel in PANELS.values() for name, import_path in panel.items()}


def load_command(name: str) -> "type[Command]":
    """Import and return the class that declares the command `name`."""
    command: type[Command] = resolve_name(COMMANDS[name])
    return command
