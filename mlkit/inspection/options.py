"""Options of the `importance`, `drift` and `describe` commands."""

from pathlib import Path

from mlkit.errors import UsageError
from mlkit.options.base import StringList, TableSource, declare_option
from mlkit.options.shared import (
    ColumnOptions,
    Command,
    PlotOptions,
    RoundingOptions,
    TrainingOptions,
)
from mlkit.supervised.options import Supervised


class Importance(Supervised, PlotOptions, Command):
    """Rank the features by how much --auto's predictions depend on them.

    Each is shuffled in held-out rows. Its importance is the rise in squared loss, as a fraction of the baseline's loss.
    Near-duplicates of a column are shuffled together, and listed as one.

      mlkit importance sample_data/orders.csv -t returned
    """

    command = "importance"
    python_docstring = "Return the features, by how much the predictions of `auto` depend on them."
    analysis = "mlkit.inspection.importance:run_importance"

    @property
    def uses_free_text(self) -> bool:
        return True

    @property
    def learns_distance(self) -> bool:
        return True

    def supports_sparse_sets(self, features: int) -> bool:
        return True


class Drift(ColumnOptions, PlotOptions, RoundingOptions, TrainingOptions, Command):
    """Compare a batch with the training rows, feature by feature, and gate on the result.

    A shift runs from 0 to 1. A column has drifted if, beyond chance, its shift is over 0.1 or a small fraction of its
    rows has changed a lot. Its change is given in words.

      mlkit split sample_data/penguins.csv --out-dir weeks

      mlkit drift weeks/test.csv --train weeks/train.csv --max drifted=0
    """

    command = "drift"
    python_docstring = "Return how far each feature has shifted from the rows of `train`, or of the file `model`."
    analysis = "mlkit.inspection.drift:run_drift"
    panel = "Comparing"

    train: TableSource = declare_option(None, "The rows to compare with.", metavar="FILE")
    model: Path | None = declare_option(None, "Compare with this model's training rows instead.", metavar="MODEL")
    max: StringList = declare_option(
        None, "Exit 3 above drifted=0, shift=0.2 or shift:age=0.1. Repeatable.", metavar="NAME=X"
    )

    def supports_sparse_sets(self, features: int) -> bool:
        return True

    def validate(self) -> None:
        super().validate()
        if (self.train is None) == (self.model is None):
            raise UsageError(
                "drift needs one set of rows to compare with", "name it with --train FILE or --model MODEL"
            )
        self.reject_options(
            "columns exclude numeric categorical ordinal bits tags",
            "with --model, whose features are fixed",
            self.model,
        )


class Describe(ColumnOptions, RoundingOptions, Command):
    """Show each column's type, missing values and range, and whether it is a feature.

    Takes the same column options as the other commands, so it shows what they would see. Given a stored
    model, it shows its command, options, rows, features and format.

      mlkit describe sample_data/orders.csv -t returned
    """

    command = "describe"
    python_docstring = "Return how mlkit parses each column, or what a stored model holds."
    analysis = "mlkit.inspection.describe:run_describe"
