"""Splits the time of one call into a framework, with the help of timestamps taken inside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter, time
from typing import Any, Callable, Optional

#: Seconds of input, compute and communication, and the seconds that were not host time. None is unknown.
Timing = tuple[Optional[float], Optional[float], Optional[float], Optional[float]]
NO_TIMING: Timing = (None, None, None, None)

_SLACK = 1e-3  # neighbouring timestamps may swap by some microseconds


#: The places in `Progress.values`. The first three are the latest wall-clock times at which a batch arrived,
#: a collective began and one ended. The last adds up the seconds in collectives that no step's row covers.
ARRIVED, ENTERED, LEFT, BLOCKED = range(4)


def is_end_of_data(error: BaseException) -> bool:
    """After any other error, the step's phase stays the one that failed."""
    return type(error).__name__ in ("StopIteration", "OutOfRangeError")


class Progress:
    """How far the running step has got. Graphs and eager collectives write it, and any thread may read it."""

    values: Any = [0.0] * 4  # becomes an array that TensorFlow's functions share

    @classmethod
    def is_in_collective(cls, since: float) -> bool:
        return bool(cls.values[ENTERED] > max(cls.values[LEFT], since))

    @classmethod
    def is_before_batch(cls, since: float) -> bool:
        return bool(max(cls.values[ARRIVED], cls.values[LEFT]) < since)


class Stopwatch:
    """A graph's timestamps are wall-clock times, so it notes that clock beside the monotonic one."""

    def __init__(self, *, is_distributed: bool) -> None:
        #: Gives the times of `Progress.values`. A session has its own.
        self.latest: Callable[[], Sequence[float]] = lambda: Progress.values
        self._is_distributed = is_distributed
        self._started = self._blocked = 0.0
        self._busy: float | None = None
        self._is_in_call = self._is_reading = False
        # What the last step has shown.
        self._reads_in_graph = self._knows_compute = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._blocked = Progress.values[BLOCKED]
        # In this order, a pause between the two reads can't leave the call's last timestamps beyond its end.
        start, self._started = perf_counter(), time()
        self._is_in_call, self._is_reading = True, False
        try:
            result = function(*arguments)
        except Exception as error:
            self._is_in_call = not is_end_of_data(error)
            raise
        self._busy, self._is_in_call = perf_counter() - start, False
        return result

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Says that Python is waiting for a batch."""
        self._is_reading = True
        try:
            yield
        except Exception as error:
            self._is_reading = not is_end_of_data(error)
            raise
        self._is_reading = False

    def phase(self) -> str | None:
        """The part that is running, or that the last call failed in. None where that can't be told."""
        if not (self._is_in_call or self._is_reading):
            return "host"
        latest, started = self.latest(), self._started
        if latest[ENTERED] > max(latest[LEFT], started):
            return "communication"
        if self._is_reading or (self._reads_in_graph and max(latest[ARRIVED], latest[LEFT]) < started):
            return "input"
        return "compute" if self._knows_compute else None

    def timing(
        self, timestamps: Sequence[float], waited: float | None = None, reads_input: bool = True
    ) -> Timing:
        """Splits the last call, once. `waited` is the input time, where Python could time it.

        The timestamps are from before the batch was read, after it, before the collectives and after
        them. One that is NaN, or outside the call as when the clock jumps, leaves its part unknown.
        """
        busy, self._busy = self._busy, None
        if busy is None:
            return NO_TIMING
        asked, arrived, ready, reduced = timestamps
        start = self._started
        end = start + busy
        first, last = start - _SLACK, end + _SLACK
        # Each one is held between its neighbours, so that one that ran late can't make two parts overlap.
        exchanged = None
        if first <= ready <= last and first <= reduced <= last:
            reduced = min(max(reduced, start), end)
            end = min(max(ready, start), reduced)
            exchanged = reduced - end
        elif Progress.values[LEFT] >= start:  # they ran eagerly, or inside another function
            exchanged = 0.0
        self._reads_in_graph = first <= arrived <= last
        if waited is None and self._reads_in_graph:
            if start <= asked <= end:  # Python on its way into the graph is host time
                busy, start = busy - (asked - start), asked
            waited = (end if arrived > end else arrived) - start if arrived > start else 0.0
        rest = max(busy - (waited or 0.0) - (exchanged or 0.0), 0.0)
        if exchanged is not None and (
            elsewhere := min(float(Progress.values[BLOCKED] - self._blocked), rest)
        ):
            exchanged, rest = exchanged + elsewhere, rest - elsewhere
        self._knows_compute = not (
            (waited is None and reads_input) or (exchanged is None and self._is_distributed)
        )
        return waited, rest if self._knows_compute else None, exchanged, busy
