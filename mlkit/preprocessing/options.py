"""Options of the `scale` and `reduce` commands."""

from typing import Literal

from mlkit.errors import UsageError
from mlkit.options.base import declare_option
from mlkit.options.learning import ModelOptions, TargetMode
from mlkit.options.shared import ScalingOptions


class Scale(ModelOptions):
    """Put numeric features on a common scale.

    Missing values stay missing, and all other columns keep their text.

      mlkit scale sample_data/diabetes.csv -t progression --method minmax
    """

    command = "scale"
    python_docstring = "Return the rows, with their numeric features on a common scale."
    model_class = "mlkit.preprocessing.scaler:Scaler"
    panel = "Scaling"

    method: Literal["standard", "minmax", "robust", "maxabs"] = declare_option(
        "standard", "standard, minmax, robust or maxabs.", metavar="NAME"
    )
    inverse: bool = declare_option(False, "Undo the scaling learned from --train.", stored=False)

    def supports_sparse_sets(self, features: int) -> bool:
        return True

    def validate(self) -> None:
        super().validate()
        self.reject_options("prefix", "to scale, which adds no column")


class Reduce(ModelOptions, ScalingOptions):
    """Replace the features by a few components, or keep the best ones.

    pca and autoencoder add component_1, component_2, ... and remove the features.

      mlkit reduce sample_data/breast_cancer.csv -t diagnosis --components 3
    """

    command = "reduce"
    python_docstring = "Return the rows, with components in place of the features, or with only the best features."
    model_class = "mlkit.preprocessing.reducer:Reducer"
    panel = "Reducing"

    method: Literal["pca", "autoencoder", "select"] = declare_option(
        "pca", "pca, autoencoder or select.", metavar="NAME"
    )
    components: int = declare_option(2, "Columns to make, for pca and autoencoder.", metavar="N", low=1)
    keep: int | None = declare_option(None, "Features to keep, for select.", metavar="N", low=1)

    @property
    def target_mode(self) -> TargetMode:
        return "either" if self.method == "select" else "unread"

    @property
    def preserves_input(self) -> bool:
        return False

    @property
    def has_known_columns(self) -> bool:
        return self.method == "select"

    def validate(self) -> None:
        super().validate()
        context = f"to --method {self.method}"
        self.reject_options("keep", context, self.method != "select")
        self.reject_options("components scale feature_weights prefix", context, self.method == "select")
        if self.method == "select":
            self.require_target()
            if self.keep is None:
                raise UsageError("--method select needs a number of features", "give it with --keep N")
