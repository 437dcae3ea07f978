"""The options of the `apply` and `update` commands."""

from mlkit.options.base import StringList, declare_option
from mlkit.options.learning import OverrideOptions
from mlkit.options.shared import Command, RowOutputOptions, SchedulerOptions, VerbosityOptions


class Apply(OverrideOptions, Command):
    """Run a stored model on new rows.

    Gives what the command that stored it gives with --train. Cells left out of --set are missing.

      mlkit classify sample_data/penguins.csv -t species --save penguins.mlkit

      mlkit apply penguins.mlkit --set bill_length_mm=49 --set island=Dream --explain

      mlkit apply penguins.mlkit --set bill_length_mm=49 --show species,bill_length_mm
    """

    command = "apply"
    takes_model_file = True
    output_options = RowOutputOptions
    runtime_options = SchedulerOptions

    set: StringList = declare_option(None, "Give one row by its cells: height=5.2. Repeatable.", metavar="COL=VALUE")
    ask: bool = declare_option(False, "Prompt for rows, one cell at a time.")

    def validate(self) -> None:
        super().validate()
        self.reject_options("ask", "with --set", self.set)


class Update(Command):
    """Add rows to a stored model.

    Afterwards it equals a model built from all the rows, with the same feature types and --auto distance.

      mlkit split sample_data/iris.csv -t species --out-dir halves

      mlkit classify halves/train.csv -t species --save iris.mlkit

      mlkit update iris.mlkit halves/test.csv
    """

    command = "update"
    takes_model_file = True
    output_options = VerbosityOptions
    panel = "Updating"

    force: bool = declare_option(False, "Add the rows even if the model was given them before.")
    upgrade: bool = declare_option(False, "Store the model in the current format; rows are optional.")
