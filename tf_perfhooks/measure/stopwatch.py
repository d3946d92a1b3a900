"""Splits the time of one call into a framework, with the help of stamps taken inside it."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter, time
from typing import Any, Callable

from .segment import NO_PARTS, Parts

_SLACK = 1e-3  # neighbouring stamps may swap by some microseconds


class Stopwatch:
    """Times one call into a framework. Stamps in a graph are wall-clock times, so it notes that clock too."""

    def __init__(self, *, is_distributed: bool) -> None:
        self._is_distributed = is_distributed
        self._started = 0.0
        self._busy: float | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # In this order, a pause between the two reads can't leave the call's last stamps beyond its end.
        start, self._started = perf_counter(), time()
        result = function(*arguments)
        self._busy = perf_counter() - start
        return result

    def parts(self, stamps: Sequence[float], waited: float | None = None, reads_input: bool = True) -> Parts:
        """The parts of the last call, once. `waited` is the input time, where Python could time it.

        The stamps are from before the batch was read, after it, after the last local gradient, and after the
        allreduce. One that is NaN, or outside the call as after a jump of the clock, leaves its part unknown.
        """
        busy, self._busy = self._busy, None
        if busy is None:
            return NO_PARTS
        asked, arrived, ready, reduced = stamps
        start = self._started
        end = start + busy
        first, last = start - _SLACK, end + _SLACK
        # Each stamp is held between its neighbours, so that one that ran late can't make two parts overlap.
        exchanged = None
        if first <= ready <= last and first <= reduced <= last:
            reduced = min(max(reduced, start), end)
            end = min(max(ready, start), reduced)
            exchanged = reduced - end
        if waited is None and first <= arrived <= last:
            if start <= asked <= end:  # Python on its way into the graph is host time
                busy, start = busy - (asked - start), asked
            waited = (end if arrived > end else arrived) - start if arrived > start else 0.0
        if (waited is None and reads_input) or (exchanged is None and self._is_distributed):
            return waited, None, exchanged, busy
        compute = busy - (waited or 0.0) - (exchanged or 0.0)
        return waited, compute if compute > 0 else 0.0, exchanged, busy
