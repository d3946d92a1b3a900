"""Splits the time of one call into a framework, with the help of stamps taken inside it."""

from __future__ import annotations

import time
from typing import Any, Callable

from .segment import Parts


def stamped_parts(
    busy: float, input_time: float | None, communication: float | None, *, hides_more: bool
) -> Parts:
    """Splits the seconds that a framework's call took, given what stamps inside it have measured.

    `hides_more` says that the rest is not compute alone, but has unmeasured input or communication in it.
    """
    compute = None if hides_more else max(busy - (input_time or 0.0) - (communication or 0.0), 0.0)
    return input_time, compute, communication, busy


class Stopwatch:
    """Times one call into a framework. Stamps in a graph are wall-clock times, so it notes that clock too."""

    _SLACK = 1e-3

    def __init__(self) -> None:
        self.wall_start = 0.0
        self._busy: float | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.wall_start, start = time.time(), time.perf_counter()
        result = function(*arguments)
        self._busy = time.perf_counter() - start
        return result

    def take(self) -> float | None:
        """The seconds that the last call took, once."""
        busy, self._busy = self._busy, None
        return busy

    def between(self, earlier: float, later: float, busy: float) -> float | None:
        """Seconds between two stamps. None if one is NaN or outside the call, as after a clock's jump."""
        if (
            self.wall_start - self._SLACK
            <= earlier
            <= later + self._SLACK
            <= self.wall_start + busy + 2 * self._SLACK
        ):
            return min(max(later - earlier, 0.0), busy)
        return None
