"""Options of match."""

from pathlib import Path

from mlkit.options.base import Params, StringList, TableSource, declare_option
from mlkit.options.learning import ModelOptions


class JoinOptions(Params):
    """Options that specify the table which match joins to the input."""

    panel = "Matching"

    with_: TableSource = declare_option(
        None, "Match the input's rows with this file's. Default: find duplicates.", metavar="OTHER"
    )
    with_sheet: str | None = declare_option(None, "Sheet of the --with workbook. Default: as --sheet.", metavar="NAME")
    save: Path | None = declare_option(
        None, "Also store the other table and what was learned, for apply.", metavar="MODEL"
    )

    def validate(self) -> None:
        super().validate()
        self.reject_options("with_sheet save", "without --with", self.with_ is None)


class Match(ModelOptions):
    """Join two tables that share no key, or find the duplicates in one.

    With --with, adds match_row, match_probability and the matched row's columns. Without it, adds duplicate_group and
    duplicate_count. Needs no labels: it learns each column's match weight.

      mlkit match sample_data/order_lines.csv --with sample_data/catalogue.csv --on item=product
    """

    command = "match"
    python_docstring = (
        "Return the rows joined with their matches in `with_`; without that, with their groups of duplicates."
    )
    model_class = "mlkit.linkage.model:Matcher"
    source_options = JoinOptions
    log_report = "mlkit.linkage.report:MatchReport"
    panel = "Matching"

    on: StringList = declare_option(
        None, "Compare these: name=title,city. Default: columns of the same name.", metavar="COL[=COL]"
    )
    threshold: float = declare_option(0.5, "A match needs this probability.", metavar="P", low=0, high=1)
    one_to_one: bool = declare_option(False, "Match no two rows with the same row.")
    show: StringList = declare_option(None, "Add just these columns of the matched row.", metavar="COLS")
    explain: bool = declare_option(False, "Add how each column agrees, and the runner-up.")
    drop: bool = declare_option(
        False, "Without --with: keep just the most complete row of each group, with no added columns."
    )
    only: bool = declare_option(False, "Without --with: keep just the rows that have duplicates.")
    log: Path | None = declare_option(
        None, "List each row beside its best candidate in this file.", metavar="FILE", stored=False
    )

    @property
    def supports_chunking(self) -> bool:
        return not self.one_to_one

    def validate(self) -> None:
        super().validate()
        self.reject_options("numeric ordinal bits tags", "to match")
        self.reject_options("columns exclude", "with --on", self.on)
        self.reject_options("only explain prefix", "with --drop", self.drop)
