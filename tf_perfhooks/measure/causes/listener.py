"""Listens to a run's training steps, and writes its traces, named costs and features."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Callable

from msgspec.structs import replace

from ...core.errors import Warnings
from ...records import keys
from ...records.causes import Features, Trace
from ...records.step import Step
from ..segment import Segment
from ..settings import Settings
from .costs import CostWindows
from .schedule import Schedule
from .tracer import Recording, Tracer, find_tracer

# A trace takes about twelve times its size in memory, and a tenth of a second for each megabyte.
_MOST_BYTES = 5e6
# In seconds. The first trace of a run is cut short here, since nothing says yet how fast it grows.
_FIRST_LIMIT, _MOST_LIMIT = 0.6, 600.0
_MOST_ATTEMPTS, _MOST_STRETCH = 3, 9
_WAITING = 0.25
_TOO_DENSE = "One step has too many ops to trace within the profiler's bounds on time and memory."


@dataclass
class _OpenTrace:
    recording: Recording
    length: int
    first_step: int
    # The executions that it has covered whole so far.
    executions: int = 0
    steps: int = 0
    step_seconds: float = 0.0
    #: Their seconds of input and communication.
    waits: float = 0.0
    seconds: float = 0.0


class Causes:
    """One for each run. A fault ends the tracing with one warning."""

    def __init__(self) -> None:
        self._warnings = Warnings()
        self._schedule = Schedule()
        self._segment: Segment | None = None
        self._costs: CostWindows | None = None
        self._tracer: Tracer | None = None
        self._open: _OpenTrace | None = None
        self._features = Features()
        self._reads_ahead: bool | None = None
        self._setting: bool | str = False
        self._has_failed = False
        self._attempts, self._stretch, self._time_limit = 0, 1, _FIRST_LIMIT
        self._lap_start = 0.0

    def prepare(self, segment: Segment, settings: Settings) -> None:
        """Loads the tracer's modules. In the first step, Keras would warn of a slow callback."""
        if segment.mode == keys.TRAIN and (settings.breakdown or settings.trace):
            with suppress(Exception):  # `begin` gets the same error
                find_tracer()

    def begin(self, segment: Segment, settings: Settings) -> None:
        """The segment's first step is starting."""
        if segment.mode != keys.TRAIN:
            return
        self._segment, self._setting, self._lap_start = segment, settings.trace, segment.lap_start or 0.0
        self._costs = CostWindows(segment) if settings.breakdown else None
        segment.on_suspend = self._stop
        if settings.breakdown or settings.trace:
            self._run(segment, self._find_tracer)

    def add(self, segment: Segment, step: Step) -> float:
        """Returns the seconds that this has taken, and that are left on the next step's clock."""
        lap_start = segment.lap_start or 0.0
        if segment is not self._segment or lap_start == self._lap_start:  # an execution's steps share a lap
            return 0.0
        seconds, self._lap_start = lap_start - self._lap_start, lap_start
        count = max(round(seconds / step.seconds), 1) if step.seconds > 0 else 1
        if self._costs:
            self._costs.add(step, count, segment.steps == 1)
        if self._tracer is None:
            return 0.0
        if segment.steps == 1:
            self._run(segment, self._write_features)
        else:
            self._schedule.add(seconds, is_measured=not step.is_warmup)
        taken = 0.0
        if trace := self._open:
            if not trace.recording.is_over:
                trace.executions += 1
                trace.steps += count
                trace.step_seconds += seconds
                trace.waits += (
                    ((step.parts.input or 0.0) + (step.parts.communication or 0.0)) * count
                    if step.parts
                    else 0.0
                )
                trace.seconds = trace.recording.elapsed()
            if trace.recording.is_over or trace.executions >= trace.length:
                # What a run waits for goes on meanwhile. Leaving the time out would make it look faster.
                taken = self._run(segment, self._finish, on_clock=trace.waits > trace.step_seconds * _WAITING)
        if self._schedule.reason and self._setting and not self._open:
            warmup_left = max(segment.warmup_steps - segment.steps - count + 1, 0) // count
            if length := self._schedule.length_due(warmup_left, self._time_limit):
                self._run(segment, lambda each: self._start(each, length, step.number + count))
        return taken

    def end(self, segment: Segment) -> None:
        if segment is self._segment:
            if self._costs:
                self._costs.close()
            if self._open:
                self._attempts += 1  # a next segment may be as short
                self._run(segment, self._finish)
            self._segment = self._costs = None

    def _run(self, segment: Segment, action: Callable[[Segment], None], *, on_clock: bool = False) -> float:
        """Returns the seconds that stay on the clock."""
        start = perf_counter()
        try:
            if not self._has_failed:
                action(segment)
        except Exception as error:
            self._stop()
            self._has_failed, self._open, self._tracer = True, None, None
            self._warnings.once(
                "trace", f"tracing failed with {error!r}. Training goes on, and no more traces are taken."
            )
        if not segment.has_real_clock:
            return 0.0
        if on_clock:
            return perf_counter() - start
        segment.leave_out(perf_counter() - start)
        return 0.0

    def _find_tracer(self, segment: Segment) -> None:
        self._tracer = find_tracer()
        if self._tracer:
            self._tracer.watch(segment, bool(self._setting))

    def _write_features(self, segment: Segment) -> None:
        if self._tracer:
            self._note_features(segment, self._tracer.features(segment.subject))

    def _note_features(self, segment: Segment, features: Features) -> None:
        if features.prefetch is None:
            features = replace(features, prefetch=self._reads_ahead)
        if features != self._features:
            self._features = features
            segment.writer.log(*features.to_record())

    def _start(self, segment: Segment, length: int, first_step: int) -> None:
        with_devices = self._setting == "device"
        if self._tracer and (
            recording := self._tracer.record(segment.subject, with_devices, self._time_limit)
        ):
            self._open = _OpenTrace(recording, length * self._stretch, first_step)

    def _stop(self) -> None:
        """An evaluation or a pause is no part of a trace."""
        if self._open:
            with suppress(Exception):  # `_finish` gets the same error
                self._open.recording.stop()

    def _finish(self, segment: Segment) -> None:
        trace, self._open = self._open, None
        if trace is None or self._tracer is None:
            return
        size, pace = trace.recording.stop(), self._schedule.pace or 0.0
        affordable = trace.recording.elapsed() * _MOST_BYTES / max(size, 1)
        was_limited = trace.recording.elapsed() >= self._time_limit
        self._time_limit = min(affordable, _MOST_LIMIT)
        self._attempts += 1
        is_longest = was_limited and affordable < pace * (trace.executions + 1)
        is_last = self._attempts >= _MOST_ATTEMPTS or is_longest
        if trace.executions >= (1 if is_last else 2):
            last_step, step_time = trace.first_step + trace.steps - 1, trace.step_seconds / trace.steps
            empty = Trace(self._schedule.reason or "", trace.first_step, last_step, step_time)
            reduced = self._tracer.reduce(trace.recording, trace.seconds, empty, segment.subject)
            record, is_too_short, self._reads_ahead = reduced
            self._note_features(segment, self._features)
            if is_too_short and self._stretch < _MOST_STRETCH and not is_longest and segment.is_open:
                self._attempts, self._stretch = 0, self._stretch * 3
                return
            if record.stages or record.ops or record.no_ops:
                segment.writer.log(*record.to_record())
        elif not is_last:
            return
        elif was_limited:
            segment.explain("trace", _TOO_DENSE)
        self._attempts = 0
        self._schedule.note_traced()
