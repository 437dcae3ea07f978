"""Report of the tune command."""

from typing import Any

import numpy as np

from mlkit.data.result_table import ResultTable
from mlkit.evaluation.options import Tune
from mlkit.evaluation.tune import tune
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_count, format_for_display
from mlkit.modeling.base import AnalysisResult
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import (
    BarChart,
    Block,
    Cell,
    Chart,
    Copyable,
    Emphasis,
    LineChart,
    Paragraph,
    SplitLayout,
    TableBlock,
    Text,
)

_SETTING_KEYS = ("k", "radius", "weights", "metric", "scale")


class TuningReport(BaseReport):
    """Report of each candidate's score by k or radius, and the options of the best candidate."""

    def __init__(self, data: dict[str, Any], decimals: int | None, command: str) -> None:
        super().__init__(data, decimals)
        self.command = command

    def to_table(self) -> ResultTable:
        return self.tabulate_records(self.data["results"], self.data["results"][0])

    def _is_best(self, result: dict[str, Any]) -> bool:
        return all(self.data["best"].get(name) == result.get(name) for name in _SETTING_KEYS)

    def _format_score(self, result: dict[str, Any]) -> Text:
        emphasis: Emphasis = "good" if self._is_best(result) else "plain"
        return Text(f"{self.format_value(result['score'])} ± {self.format_value(result['standard_error'])}", emphasis)

    @property
    def _size_key(self) -> str:
        return "k" if self.data["best"]["k"] else "radius"

    def _group_results(self) -> dict[str, list[dict[str, Any]]]:
        """Group the results by the settings that vary, other than k and radius."""
        results = self.data["results"]
        varying = [name for name in ("metric", "scale", "weights") if len({result[name] for result in results}) > 1]
        series: dict[str, list[dict[str, Any]]] = {}
        for result in results:
            series.setdefault(" ".join(result[name] for name in varying or ["weights"]), []).append(result)
        return series

    def _list_sizes(self) -> list[float]:
        return [result[self._size_key] for result in next(iter(self._group_results().values()))]

    def _build_line_chart(self) -> LineChart:
        series = self._group_results()
        sizes = self._list_sizes()
        names = sorted(series, key=lambda name: not any(map(self._is_best, series[name])))
        lines = {name: (np.array(sizes), np.array([result["score"] for result in series[name]])) for name in names}
        scores = [result["score"] for result in self.data["results"]]
        y_range = np.nanmin(scores), np.nanmax(scores)
        return LineChart(lines, (sizes[0], sizes[-1]), y_range, (self._size_key, self.data["figure"]))

    @property
    def title(self) -> str:
        return "Which settings predict best"

    def summarize(self) -> list[str]:
        data = self.data
        best = data["best"]
        score_name = data["figure"].replace("_", " ")
        setting = format_count(best["k"], "neighbour") if best["k"] else f"the neighbours within {best['radius']:g}"
        return [
            f"The best setting uses {setting}: expect its {score_name} on new "
            f"rows to be about {format_for_display(best['score'])}.",
            f"An answer that ignores every column scores {format_for_display(data['baseline'])}.",
            f"Settings tried: {len(data['results']):,}, each on {format_count(data['n'], 'row')} that it had not seen.",
            f"The score's standard error is {self.format_value(best['standard_error'])}: "
            "smaller differences may be chance.",
        ]

    def build_charts(self) -> list[Chart]:
        if len(self._list_sizes()) > 1:
            return [self._build_line_chart()]
        bars = [(name, results[0]["score"]) for name, results in self._group_results().items()]
        return [BarChart(bars, self.data["figure"], ("baseline", self.data["baseline"]))]

    def build_blocks(self) -> list[Block]:
        data = self.data
        series = self._group_results()
        by_size = zip(self._list_sizes(), *series.values(), strict=True)
        rows: list[list[Cell]] = [[f"{value:g}", *map(self._format_score, results)] for value, *results in by_size]
        title = f"{data['figure']} by {data['scheme']}"
        blocks: list[Block] = [
            TableBlock(
                [self._size_key, *series], rows, left=(), title=title, fit=SplitLayout(reserved_width=8, padding=3)
            )
        ]
        if len(rows) > 1:
            blocks.append(self._build_line_chart())
        best = f"best {data['figure']} {self._format_score(data['best']).value} on {data['n']:,} rows"
        usage = Copyable(f"use with mlkit {self.command}: ", data["flags"])
        footer: list[str | Copyable] = [f"{best}; baseline {self.format_value(data['baseline'])}", usage]
        if (apparent := self.format_value(data["best"]["apparent_score"])) != self.format_value(data["best"]["score"]):
            footer.insert(0, f"the table's {apparent} was partly luck; this is what to expect of new rows:")
        return [*blocks, Paragraph(footer)]


def run_tune(data: InputSource, params: Tune, inputs: InputReader) -> AnalysisResult:
    """Run tune on `data`."""
    tuning = tune(inputs.read(data), inputs.read_optional(params.validation), params, inputs.read_options)
    return AnalysisResult(TuningReport(tuning.report, params.decimals, tuning.command))
