"""How long each call of a pipeline's function took, without its wait for a thread that others were using."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from .events import DATA_CALL, PROCESS, Event, Events

_Spans = list[tuple[float, float]]


class Calls:
    """The functions of all stages share one pool of threads, so a cheap one may queue behind a slow one."""

    def __init__(self, events: Events) -> None:
        self._ends = events.ends
        self._running: defaultdict[str | None, _Spans] = defaultdict(list)
        calls = {
            x.args.get("id") for thread in events.threads for x in thread if x.name.startswith(DATA_CALL)
        }
        busy: _Spans = []
        #: How many threads have run such a call.
        self.threads = 0
        for thread in events.threads:
            spans = [(x.args.get("id"), (x.start, x.end)) for x in thread if x.name == PROCESS]
            if any(call in calls for call, _ in spans):
                self.threads += 1
                for call, span in spans:
                    self._running[call].append(span)
                    busy.append(span)
        busy = _joined(busy)
        # The times between those spans, when the whole pool was idle.
        self._idle = [(before[1], after[0]) for before, after in zip(busy, busy[1:])]
        self._idle_before = [0.0, *accumulate(end - start for start, end in self._idle)]

    def seconds(self, call: Event) -> float | None:
        """None for a call that outlasted the trace."""
        number = call.args.get("id")
        end = self._ends.get(number) if call.name.endswith("Async") else call.end
        if end is None:
            return None
        if number not in self._running:  # it ran on the caller's own thread
            return end - call.start
        running = sum(stop - start for start, stop in _joined(self._running[number]))
        # Handing a call from thread to thread is its own cost, and for a small function most of it.
        return running + self._idle_until(end) - self._idle_until(call.start)

    def _idle_until(self, time: float) -> float:
        count = bisect_right(self._idle, (time, time))
        return self._idle_before[count] - (max(self._idle[count - 1][1] - time, 0.0) if count else 0.0)


def _joined(spans: Iterable[tuple[float, float]]) -> _Spans:
    found: _Spans = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found
