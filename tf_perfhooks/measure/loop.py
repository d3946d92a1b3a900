"""Turns the turns of a hand-written loop into steps, for `Profiler` and `profile_step`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from time import perf_counter, time
from typing import Any, Callable, TypeVar

from ..core.errors import WrongArgument
from ..core.lifecycle import at_exit, has_crashed, not_at_exit
from ..core.outbox import finish_writing
from ..core.values import to_builtin
from ..records import keys
from ..records.keys import Data
from .engine import Engine, close_segment
from .loop_frames import LoopPosition, left_without_error
from .loop_step import LoopStep, StepCall, Waits, blocked
from .ranks import strategy_layout
from .segment import Segment, SegmentSpec
from .stopwatch import NO_TIMING, Progress
from .sync import sync_devices

Batch = TypeVar("Batch")
#: For each thread, and under None for any other, the loop that was last made or used.
_active: dict[int | None, Loop | None] = {}


def active() -> Loop | None:
    """The loop that a call of a `profile_step` belongs to."""
    return _active.get(threading.get_ident()) or _active.get(None)


def has_been_used() -> bool:
    return bool(_active)


class Loop:
    def __init__(self, engine: Engine, sync: Callable[[], Any] | None) -> None:
        self.engine, self._sync = engine, sync
        # Nothing says which model a loop trains, so only a name can join two profilers in one run.
        self._model = engine.settings.model_name or object()
        self.segments: list[Segment] = []
        self._steps: list[LoopStep] = []
        #: What was logged, and what was timed, since the last step ended.
        self._next_metrics: Data = {}
        self._next_parts: dict[str, float] = {}
        #: Whether the user says where steps begin and end. Until then, each call of a `profile_step` is one.
        self._is_driven = False
        self._call_step: LoopStep | None = None
        self._leader: object = None
        self._last_source: object = None
        self._evaluating: Segment | None = None
        self.has_calls = self.is_in_with = False
        #: Training steps of earlier launches.
        self.earlier_steps: int | None = None
        # What the steps so far have shown.
        self._has_communicated = self._has_read = self._reads_in_graph = self._knows_compute = False
        self._part: str | None = None
        self._part_since = 0.0
        self.activate()

    def activate(self) -> None:
        _active[None] = _active[threading.get_ident()] = self

    def log(self, values: Data) -> None:
        if self._steps:
            step = self._steps[-1]
            step.metrics.update(values)
            step.logged_at = step.segment.now()
        else:
            self._next_metrics.update(values)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        if not self.engine.settings.breakdown or not self.segments:
            yield
            return
        segment = self.segments[-1]
        self.wait()
        start, outer = segment.now(), self._enter(name)
        try:
            yield
            self.wait()
        finally:
            self._enter(outer)
        timed = self._steps[-1].timed if self._steps else self._next_parts
        timed[name] = timed.get(name, 0.0) + segment.now() - start

    def begin_call(self, strategy: Any, started: float, blocked_before: float) -> None:
        """A function that trains is running, and has been since `started` on the `perf_counter`."""
        self.has_calls = True
        self.end_evaluation()
        if not self._is_driven and not (self._call_step and self._call_step.segment.is_open):
            segment = self.open_segment(keys.TRAIN, None, None, strategy)
            if not segment.steps:  # only tracing shows that a function trains
                segment.lap_start = segment.now() - (perf_counter() - started)
            self._call_step = LoopStep(segment, None, None)
            self._call_step.blocked_before = blocked_before
        for segment in self.segments[-1:]:
            segment.has_left_loop = None
        self._enter("compute")

    def end_call(self, call: StepCall, steps_so_far: Callable[[], int]) -> None:
        """`steps_so_far` gives the optimizer's count, which includes the training before a checkpoint."""
        self._enter(None)
        step = self._steps[-1] if self._steps else self._call_step
        if step is None or not step.segment.is_open:
            return
        step.calls.append(call)
        self._has_read |= call.has_new_batch
        if call.only_applies or (step is self._call_step and not self._is_new_step(call)):
            return
        if not step.segment.steps and step.segment.mode == keys.TRAIN and self.earlier_steps is None:
            self.engine.continue_from(max(steps_so_far() - call.steps, 0))
        if step.samples is None or step is self._call_step:
            step.samples = self._count_call(call, step.segment)
        if step is self._call_step:
            self._take_earlier(step)
            self._steps.append(step)
            self.record(step, maybe_last=False, count=call.steps)
            self._call_step = LoopStep(step.segment, None, None)
            self.note_position(step.segment)

    def note_position(self, segment: Segment) -> None:
        """Once the program has left the loop that made this step, a long wait for the next is no hang."""
        if not self.is_in_with:
            segment.has_left_loop = LoopPosition().has_been_left

    def abandon_call(self) -> None:
        self._enter(None)

    def begin_evaluation(self, since: float | None = None) -> bool:
        """Stops the clock between two calls that are steps, now or `since` a time on the `perf_counter`."""
        if self._evaluating or not (self._call_step and self._call_step.segment.is_open):
            return False
        self._evaluating = self._call_step.segment
        at = since and self.engine.clock() - (perf_counter() - since)
        self._evaluating.suspend(at and max(at, self._evaluating.last_step_end))
        return True

    def end_evaluation(self) -> None:
        segment, self._evaluating = self._evaluating, None
        if segment and segment.is_open:
            segment.resume(keys.EVAL)
            if self._call_step:
                self._call_step.blocked_before = blocked()

    def _is_new_step(self, call: StepCall) -> bool:
        """Of several functions that train on one batch, as a GAN's do, the first makes the step."""
        if self._leader is None or call.source == self._last_source:
            self._leader = call.source
        self._last_source = call.source
        return call.has_new_batch or call.source == self._leader

    def _count_call(self, call: StepCall, segment: Segment) -> float | None:
        if call.counts[0] is not None and not self.engine.settings.samples:
            return self.engine.counter.samples(*call.counts)
        if call.batch is None:
            return self.engine.counter.samples(None)
        return self._count(call.batch, segment)

    def _enter(self, part: str | None) -> str | None:
        outer, self._part, self._part_since = self._part, part, time()
        return outer

    def _phase(self) -> str | None:
        if Progress.is_in_collective(since=self._part_since):
            return "communication"
        if Waits.is_reading:
            return "input"
        step = self._steps[-1] if self._steps else self._call_step
        if self._part == "compute" and self.has_calls:
            if self._reads_in_graph and Progress.is_before_batch(since=self._part_since):
                return "input"
            is_alone = step is not None and step.segment.world_size == 1
            return "compute" if self._knows_compute or is_alone else None
        return self._part or ("host" if self.has_calls or not step or step.logged_at is not None else None)

    def _take_earlier(self, step: LoopStep) -> None:
        if self._next_metrics or self._next_parts:
            step.metrics, self._next_metrics = self._next_metrics, {}
            step.take_earlier(self._next_parts)
            self._next_parts = {}

    def iterate(self, batches: Iterable[Batch], mode: str, epoch: int | None) -> Iterator[Batch]:
        left = _length(batches)
        total = left if epoch is None or mode != keys.TRAIN else None  # nothing says how many epochs follow
        segment = self.open_segment(mode, epoch, total, getattr(batches, "_strategy", None), new_pass=True)
        now, count = segment.now, self._count
        asked, blocked_before = now(), blocked()
        self._enter("input")
        is_between_loops = False
        try:
            for batch in batches:
                if not segment.is_open:
                    segment = self.open_segment(mode, epoch)
                    asked = (now := segment.now)()
                self._part = None
                # Under a multi-worker strategy, a read asks the other workers whether they have data left.
                waited = max(now() - asked - (blocked() - blocked_before), 0.0)
                step = self.begin(segment, count(batch, segment), waited)
                step.blocked_before = blocked_before
                left = (left or 0) - 1
                try:
                    yield batch
                except GeneratorExit:
                    is_between_loops = self._leave(step, left_without_error(sys._getframe().f_back))
                    raise
                self.record(step, maybe_last=left <= 0)
                asked, blocked_before = now(), blocked()
                self._enter("input")
            is_between_loops, self._part = True, None
        finally:
            segment.is_between_loops, segment.is_idle = is_between_loops, not self.is_in_with
            if mode != keys.TRAIN and not any(step.segment is segment for step in self._steps):
                self._close_nested(segment, None)

    def open_segment(
        self,
        mode: str,
        epoch: int | None,
        total: int | None = None,
        strategy: Any = None,
        new_pass: bool = False,
    ) -> Segment:
        """The open segment of `mode`. An evaluation that other steps follow ended with its own last step."""
        engine = self.engine
        self.activate()
        self.end_evaluation()
        self.record_left_steps()
        if self._steps and self._steps[-1].segment.mode == mode:
            self.record(self._steps[-1], maybe_last=True, left=True)  # a `break` from an iterator still held
        self.segments = [segment for segment in self.segments if segment.is_open]
        top = self.segments[-1] if self.segments else None
        if top and top.mode != keys.TRAIN and (top.mode != mode or new_pass):
            self._close(top, top.last_step_end)
        if not self.segments or self.segments[-1].mode != mode:
            if self.segments:
                self.wait()
            workers, replicas = strategy_layout(strategy)
            shares = (1 / workers, replicas)
            spec = SegmentSpec(mode, self._model, None, None, total, workers, shares, is_warm=None)
            try:
                self.segments.append(engine.open_segment(spec))
            except WrongArgument as wrong:
                raise wrong.error from None
            self.segments[-1].phase = self._phase
            engine.continue_from(self.earlier_steps or 0)
            at_exit(self._end_at_exit)
        segment, run = self.segments[-1], engine.run
        if epoch is not None and run and (epoch != run.epoch or run.epoch_totals is None):
            engine.close_epoch(segment)
            engine.open_epoch(segment, int(epoch))
        engine.start_step(segment)
        return segment

    def begin(self, segment: Segment, samples: float | None, waited: float | None) -> LoopStep:
        step = LoopStep(segment, samples, waited)
        if not self._is_driven and segment.mode == keys.TRAIN:
            self._is_driven, self._call_step = True, None
        self._take_earlier(step)
        self._steps.append(step)
        segment.has_left_loop = None
        return step

    def _count(self, batch: Any, segment: Segment) -> float | None:
        engine, counter = self.engine, self.engine.counter
        try:
            if engine.settings.samples:
                return checked_count(counter.call_function(batch, segment.mode))
            return counter.of_batch(batch)
        except Exception as error:
            if engine.settings.samples and not segment.steps and not (engine.run and engine.run.step):
                raise ValueError(f"samples= failed on the first batch: {error!r}") from error
            engine.warnings.once("samples", f"counting a batch failed with {error!r}. Training goes on.")
            return counter.samples(None)

    def record(self, step: LoopStep, *, maybe_last: bool, left: bool = False, count: int = 1) -> None:
        """`left` says that the loop was left in this step, so that it ended at its last known moment.

        `count` is for a function that has run several steps in one call, which share its time.
        """
        if step not in self._steps:
            return
        while self._steps[-1] is not step:
            self.record(self._steps[-1], maybe_last=True, left=True)
        self._steps.pop()
        segment = step.segment
        if not segment.is_open:  # another profiler has taken the run over
            return
        if segment is not self.segments[-1]:  # the step evaluated with step(mode="eval")
            self._close_nested(self.segments[-1], self.segments[-1].last_step_end)
        end = step.left_at or step.logged_at if left else None
        if end is None:
            is_due = maybe_last or segment.steps + 1 == segment.warmup_steps
            if self._sync or (is_due and step.logged_at is None):
                self.wait()
                step.logged_at = None if self._sync else step.logged_at
            end = segment.now()
        has_parts = self.engine.settings.breakdown and segment.mode == keys.TRAIN
        timing = NO_TIMING
        if step.calls:
            step.add_loss()
            self._reads_in_graph = step.calls[0].waited is not None
        if has_parts and count > 1:
            for key in keys.PART_KEYS:
                segment.explain(key, "The steps of a loop inside a tf.function can't be told apart.")
        elif has_parts:
            self._has_communicated = self._has_communicated or step.has_left_a_collective()
            timing = step.timing(end, self._has_communicated, self._has_read)
            self._knows_compute = timing[1] is not None
        seconds = segment.lap(end) / count
        if segment.steps < segment.warmup_steps:
            segment.warmup_steps = max(segment.warmup_steps, segment.steps + count)
        for metrics in [*[{}] * (count - 1), step.metrics]:
            self.engine.record_step(segment, metrics, step.samples, seconds, timing)
        segment.is_between_loops = True

    def _leave(self, step: LoopStep, without_error: bool | None) -> bool:
        """The loop has been left in `step`. Returns whether that was surely by `break` or `return`."""
        if without_error:
            self.record(step, maybe_last=True)
        elif without_error is None and step.logged_at is not None:
            step.left_at = step.segment.now()  # it counts unless an exception ends the run next
        else:
            self.drop(step)
        return bool(without_error)

    def drop(self, step: LoopStep) -> None:
        step.segment.is_between_loops, step.segment.is_idle = False, not self.is_in_with
        if step in self._steps:
            self._steps.remove(step)

    def record_left_steps(self) -> None:
        while self._steps and self._steps[-1].left_at is not None:
            self.record(self._steps[-1], maybe_last=True, left=True)

    def wait(self) -> None:
        if self._sync in (None, sync_devices):
            sync_devices()
            return
        try:
            self._sync()
        except Exception as error:
            self.engine.warnings.once("sync", f"sync= failed with {error!r}. Training goes on.")

    def _close_nested(self, segment: Segment, at: float | None) -> None:
        """An outermost evaluation stays open, since it is not yet known whether the run ends cleanly."""
        if segment.is_open and self.engine.run and segment is not self.engine.run.segments[0]:
            self._close(segment, at)

    def _close(self, segment: Segment, at: float | None) -> None:
        self.segments.remove(segment)
        close_segment(segment, clean=True, at=at)

    def is_between_loops(self) -> bool:
        return all(segment.is_between_loops for segment in self.segments)

    def _end_at_exit(self) -> None:
        """A profiler that was never closed is complete if its last loop and the program both ended well."""
        self.end(clean=not has_crashed() and self.is_between_loops())

    def end(self, *, clean: bool) -> None:
        not_at_exit(self._end_at_exit)
        self.end_evaluation()
        self._is_driven, self._call_step = False, None
        _active.update({thread: None for thread, loop in _active.items() if loop is self})
        while clean and self._steps:
            self.record(self._steps[-1], maybe_last=True, left=True)
        self._steps.clear()
        if clean and self._next_metrics:  # no step is left to take them
            values, self._next_metrics = self._next_metrics, {}
            self.engine.log_results(values)
        if clean:
            self.engine.hand_over_results()
        while self.segments:
            segment = self.segments.pop()
            close_segment(segment, clean=clean, at=segment.last_step_end if self.segments else None)
        finish_writing()


def checked_count(samples: Any) -> float:
    count = to_builtin(samples)
    if type(count) not in (int, float) or not count >= 0:
        raise ValueError(f"a step's samples must be a number, 0 or more, not {count!r}")
    return count  # type: ignore[no-any-return]


def _length(batches: Iterable[Any]) -> int | None:
    try:
        return length_hint(batches) or None
    except Exception:  # an infinite or unknown length is an error in some libraries
        return None
