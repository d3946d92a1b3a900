"""Adds up the named time in a segment's steps, such as a callback's, into a few `Costs` records."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from statistics import median

from ...records.causes import CALLBACK, HOOK, RECOMPILING, RETRACING, Cost, Costs
from ...records.step import Step
from ..segment import Segment

#: The key of the retracing that a callback's or a hook's time has too, and that is to count only once.
RETRACING_IN_CALL = (RETRACING, "")

_WINDOW_SECONDS = 10.0
# A step with this much of one cost ends a window, so that the record says which steps were slow.
_LONG = 0.25
_LEAST_SHARE, _LEAST_SECONDS = 0.01, 0.005
_MOST_COSTS, _MOST_SHAPES, _MOST_WAITING = 10, 100_000, 100


@dataclass
class _Window:
    first_step: int
    is_warmup: bool
    last_step: int = 0
    seconds: float = 0.0
    costs: dict[tuple[str, str], Cost] = field(default_factory=dict)
    #: For each execution that traced or compiled: which cost it is, its step, the seconds that are known to
    #: be that cost, and the seconds that the execution worked in all.
    compiling: list[tuple[tuple[str, str], int, float, float]] = field(default_factory=list)

    def add(self, key: tuple[str, str], seconds: float, step: int) -> None:
        cost = self.costs.get(key) or self.costs.setdefault(key, Cost(*key, 0.0, 0, 0.0, step))
        cost.seconds += seconds
        cost.steps += 1
        if seconds > cost.longest:
            cost.longest, cost.longest_step = seconds, step


class CostWindows:
    """A function that is traced again is also optimised again, and XLA tells Python nothing of compiling.

    So such a step's cost is what it takes beyond a usual step.
    """

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._window: _Window | None = None
        #: Windows that wait for a usual step to compare with.
        self._waiting: list[_Window] = []
        self._usual: deque[float] = deque(maxlen=51)
        self._shapes: set[object] = set()

    def add(self, step: Step, count: int, is_first: bool) -> None:
        """Takes the first of an execution's `count` steps."""
        segment, window = self._segment, self._window
        if window is None or window.is_warmup != step.is_warmup:
            self._end_window()
            window = self._window = _Window(step.number, step.is_warmup)
        work = seconds = step.seconds * count
        window.last_step = step.number + count - 1
        window.seconds += seconds
        if parts := step.parts:
            work -= ((parts.input or 0.0) + (parts.communication or 0.0)) * count
        if inside := segment.costs.pop(RETRACING_IN_CALL, 0.0):
            calls = [each for each in segment.costs if each[0] in (CALLBACK, HOOK)]
            if caller := max(calls, key=segment.costs.__getitem__, default=None):
                segment.costs[caller] = max(segment.costs[caller] - inside, 0.0)
        key, known, is_long = None, 0.0, False
        for each, cost in segment.costs.items():
            if each[0] == RETRACING:
                key, known = each if cost > known else key, known + cost
            else:  # a first validation takes the time before it off the clock
                cost = min(cost, seconds)
                window.add(each, cost, step.number)
                work, is_long = work - cost, is_long or cost >= _LONG
        segment.costs.clear()
        for shape in segment.shapes:
            if shape not in self._shapes and len(self._shapes) < _MOST_SHAPES:
                self._shapes.add(shape)
                key = key or (RECOMPILING, "XLA")
        segment.shapes.clear()
        if not is_first:
            if key:
                window.compiling.append((key, step.number, known, work))
            else:
                self._usual.append(work)
        if is_long or window.seconds >= _WINDOW_SECONDS:
            self._end_window()

    def close(self) -> None:
        self._end_window(is_last=True)

    def _end_window(self, *, is_last: bool = False) -> None:
        if self._window:
            self._waiting.append(self._window)
        self._window = None
        works = [work for window in self._waiting for *_, work in window.compiling]
        if works and not (self._usual or is_last or len(self._waiting) > _MOST_WAITING):
            return
        usual = median(self._usual) if self._usual else min(works, default=0.0)
        for window in self._waiting:
            for key, step, known, work in window.compiling:
                window.add(key, max(work - usual, known), step)
            least = max(window.seconds * _LEAST_SHARE, _LEAST_SECONDS)
            if costs := [cost for cost in window.costs.values() if cost.seconds >= least]:
                costs = sorted(costs, key=lambda cost: -cost.seconds)[:_MOST_COSTS]
                record = Costs(window.first_step, window.last_step, window.is_warmup, costs)
                self._segment.writer.log(*record.to_record())
        self._waiting = []
