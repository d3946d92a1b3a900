"""One step of a hand-written loop, from its start until it is recorded."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Callable

from ..records import keys
from ..records.keys import Data
from .segment import Segment
from .stopwatch import BLOCKED, LEFT, NO_TIMING, Progress, Timing

# The wall-clock time of each part's latest `tf_perfhooks.mark`, and for marks in a graph, how to read it.
eager_marks: dict[str, float] = {}
graph_marks: dict[str, Callable[[], float]] = {}


class Waits:
    """Python's waits for TensorFlow's datasets, once `profile_step` is in use."""

    input = 0.0
    is_reading = False


def blocked() -> float:
    """The seconds that this process has spent in collectives."""
    return float(Progress.values[BLOCKED])


def outside_waits() -> float:
    """A clock that stands still in collectives and in Python's waits for a dataset."""
    return time.perf_counter() - blocked() - Waits.input


@dataclass
class StepCall:
    """One call of a function that trains."""

    #: Equal for calls of the same function.
    source: object
    batch: Any
    has_new_batch: bool
    #: Whether it is an optimizer's update from the gradients of the call before.
    only_applies: bool = False
    #: On the clock `outside_waits`, and the part of that in which its graph waited for a batch.
    seconds: float = 0.0
    waited: float | None = None
    #: Above 1 for a loop inside the graph. The lengths of the batch's first and last tensors are then means.
    steps: int = 1
    counts: tuple[float | None, float | None] = (None, None)
    #: Each with the function that it came from.
    losses: list[tuple[object, float | None]] = field(default_factory=list)
    no_loss: str | None = None
    no_communication: str | None = None


class LoopStep:
    def __init__(self, segment: Segment, samples: float | None, input_time: float | None) -> None:
        self.segment, self.samples = segment, samples
        self.metrics: Data = {}
        #: Seconds of the parts that `Profiler.part` has timed.
        self.timed: dict[str, float] = {}
        self.calls: list[StepCall] = []
        self.logged_at: float | None = None
        self.left_at: float | None = None
        self.blocked_before = blocked()
        self._read_before = Waits.input
        self._input_time = input_time
        self._earlier = 0.0
        self._start = segment.now()
        self._wall_start = time.time()

    def take_earlier(self, timed: dict[str, float]) -> None:
        """Takes the parts that were timed between the last step and this one."""
        self.timed = timed
        self._earlier = sum(timed.values())

    def add_loss(self) -> None:
        """Takes the loss that `profile_step` has found, unless one was logged."""
        found = defaultdict(list)
        for source, loss in (each for call in self.calls for each in call.losses):
            found[source].append(loss)
        reason = next((call.no_loss for call in self.calls if call.no_loss), None)
        if len(found) > 1:
            reason = "Several functions of the step have a loss. Log them by name with Profiler.log."
        if "loss" in self.metrics:
            return
        if reason:
            self.segment.explain("loss", reason)
        elif found and None not in (losses := found.popitem()[1]):
            self.metrics["loss"] = sum(filter(None, losses)) / len(losses)

    def timing(self, end: float, has_communicated: bool, has_read: bool) -> Timing:
        """The flags say that collectives and reads are being timed, though this step may have had none."""
        segment, timed, calls = self.segment, self.timed, self.calls
        seconds = end - (segment.lap_start or 0.0)
        if eager_marks or graph_marks:
            self._add_marked(end - self._start, has_communicated)
        input_time, communication = self._input_time, timed.get("communication")
        in_graph = [call.waited for call in calls if call.waited is not None]
        read = max(Waits.input - self._read_before, timed.get("input", 0.0) - sum(in_graph)) + sum(in_graph)
        if read or in_graph or "input" in timed or has_read:
            input_time = (input_time or 0.0) + read
        if has_communicated:  # `blocked` goes on during a pause
            collectives = min(blocked() - self.blocked_before, max(seconds - (input_time or 0.0), 0.0))
            communication = max(communication or 0.0, collectives)
        if calls:
            compute = max(sum(call.seconds for call in calls) - sum(in_graph), timed.get("compute", 0.0))
        else:  # unmarked time is compute up to the last `log` of the step, and host after it
            body = (end if self.logged_at is None else self.logged_at) - self._start + self._earlier
            compute = timed.get("compute", body - read - (communication or 0.0) - timed.get("host", 0.0))
        if sum(timed.values()) + (self._input_time or 0.0) > seconds + 1e-6:
            segment.explain("host_time", "The parts of a step overlapped. Parts must not be nested.")
            return NO_TIMING
        waits = (input_time or 0.0) + (communication or 0.0)
        compute = max(min(compute, seconds - waits - timed.get("host", 0.0)), 0.0)
        if input_time is None:
            segment.explain("input_time", 'Use steps(dataset), or time the wait with part("input").')
        hidden = next((call.no_communication for call in calls if call.no_communication), None)
        if (hidden or communication is None) and segment.world_size > 1:
            unseen = "No collective was seen in the step." if calls else "Put profile_step on the step."
            segment.explain("communication_time", hidden or unseen)
            if "compute" not in timed:
                segment.explain("compute_time", "It can't be told from communication.")
                return input_time, None, None, waits + compute
        return input_time, compute, communication, waits + compute

    def has_left_a_collective(self) -> bool:
        return bool(Progress.values[LEFT] >= self._wall_start) or blocked() > self.blocked_before

    def _add_marked(self, seconds: float, has_communicated: bool) -> None:
        """A mark ends a part that began at the mark before it. What follows the last one is compute too."""
        marks = [*eager_marks.items(), *((part, read()) for part, read in graph_marks.items())]
        ends = sorted((at - self._wall_start, keys.PARTS.index(part), part) for part, at in marks)
        start = 0.0
        for end, _, part in ends:
            if 0 <= end <= seconds:  # else it is from an earlier step
                if part == "input" or (part == "communication" and not has_communicated):
                    self.timed[part] = self.timed.get(part, 0.0) + end - start
                start = end
