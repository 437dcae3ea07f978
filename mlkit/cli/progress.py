"""A progress bar for long runs at a terminal, and a logged time estimate for very long runs."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlkit.errors import Advice, Message
from mlkit.log_messages import log_info

if TYPE_CHECKING:
    from rich.progress import Progress

BAR_DELAY_SECONDS = 1.0
"""Delay before the bar appears, so that short runs do not flicker. Chosen heuristically."""
MIN_MEASURED_SECONDS = 3.0
"""Minimum time over which the rate is measured before it is extrapolated. Chosen heuristically."""
MIN_LOGGED_ESTIMATE_SECONDS = 60.0
"""Minimum estimated duration for which the estimate is logged. Chosen heuristically."""


@dataclass
class _ProgressLevel:
    total: int
    done: int = 0
    first_update: tuple[float, int] | None = None

    def estimate_seconds(self, now: float) -> float:
        """Estimate the total duration from the rate since the first update, or return 0 if it is too early."""
        start_time, start_count = self.first_update = self.first_update or (now, self.done)
        is_reliable = now - start_time > MIN_MEASURED_SECONDS and self.done > start_count
        return (now - start_time) * self.total / (self.done - start_count) if is_reliable else 0


class ProgressDisplay:
    """A progress display. A nested task, such as a search within a fold, counts as a fraction of its parent's step."""

    def __init__(self, shows_bar: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._shows_bar = shows_bar and sys.stderr is not None and sys.stderr.isatty()
        self._clock = clock
        self._levels: list[_ProgressLevel] = []
        self._bar: Progress | None = None
        self._start_time = 0.0
        self._has_estimated = False

    @contextmanager
    def __call__(self, total: int) -> Iterator[Callable[[int], None]]:
        if not self._levels:
            self._start_time = self._clock()
        level = _ProgressLevel(max(total, 1))
        self._levels.append(level)

        def advance(count: int) -> None:
            level.done += count
            self._log_estimate()
            self._draw_bar()

        try:
            yield advance
        finally:
            self._levels.pop()
            if self._bar and not self._levels:
                self._bar.stop()
                self._bar = None

    def _log_estimate(self) -> None:
        *outer, inner = self._levels
        seconds = inner.estimate_seconds(self._clock()) * math.prod(level.total for level in outer)
        if seconds > MIN_LOGGED_ESTIMATE_SECONDS and not self._has_estimated:
            from mlkit.core.search.recall_target import get_recall_target

            self._has_estimated = True
            advice = Advice("--recall 0.99 may be far quicker, and misses 1 neighbour in 100", requires="--recall")
            log_info(Message(f"this will take about {seconds / 60:,.0f} min", "" if get_recall_target() else advice))

    def _draw_bar(self) -> None:
        if self._shows_bar and self._clock() - self._start_time > BAR_DELAY_SECONDS:
            fraction = 0.0
            for level in reversed(self._levels):
                fraction = (level.done + fraction) / level.total
            self._bar = self._bar or _start_bar()
            self._bar.update(self._bar.task_ids[0], completed=fraction)


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("searching", total=1)
    bar.start()
    bar.console.show_cursor()  # Ctrl-C terminates the process before the cursor could be restored
    return bar
