"""The profiler of hand-written loops."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from operator import length_hint
from typing import Any, Callable, TypeVar

import numpy as np

from ..core.errors import WrongArgument
from ..core.lifecycle import at_exit, has_crashed, not_at_exit
from ..core.masking import mask
from ..core.outbox import finish_writing
from ..core.values import to_builtin, to_metric
from ..records import keys
from ..records.keys import Data
from .attachment import Attachment
from .engine import Engine, close_segment
from .loop_step import LoopStep, left_without_error
from .rank_writer import Backends, Folder
from .ranks import strategy_layout
from .segment import Segment, SegmentSpec
from .settings import Settings, whole_number
from .stopwatch import NO_TIMING
from .sync import resolve_sync, sync_devices

Batch = TypeVar("Batch")


class Profiler(Attachment):
    """Measures a loop that you write. docs/attaching.md describes the options.

    with Profiler("out") as profiler:
        for batch in profiler.steps(dataset):
            profiler.log(loss=train_step(batch))
    """

    def __init__(
        self,
        out_dir: Folder,
        batch_size: int | None = None,
        log_every: int = 10,
        warmup_steps: int = 20,
        *,
        backends: Backends | None = None,
        model_name: str | None = None,
        parameters: Any = None,
        unit: str = "images",
        samples: Callable[[Any], Any] | None = None,
        world_size: int | None = None,
        breakdown: bool = True,
        flops_per_sample: float | None = None,
        peak_flops: float | None = None,
        system_interval: float | None = 5.0,
        hang_after: float | None = None,
        sync: bool | Callable[[], Any] = False,
        clock: Callable[[], float] | None = None,
        **unknown: object,
    ) -> None:
        self._start(Settings.from_arguments(locals()), resolve_sync(sync), clock)

    def _start(self, settings: Settings, *options: Any) -> None:
        self._arguments = (settings, *options)
        self._sync, clock = options
        self._engine = Engine(settings, clock)
        # Nothing says which model a loop trains, so only a name can join two profilers in one run.
        self._model = settings.model_name or object()
        self._segments: list[Segment] = []
        self._steps: list[LoopStep] = []
        #: What was logged, and what was timed, since the last step ended.
        self._next_metrics: Data = {}
        self._next_parts: dict[str, float] = {}

    def __enter__(self) -> Profiler:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        self._end(clean=error_type is None)

    def close(self) -> None:
        """Ends the run as leaving a `with` block does, and closes the backends."""
        self._end(clean=True)
        super().close()

    def summary(self) -> Data:
        self._record_left_steps()
        return super().summary()

    def steps(
        self, batches: Iterable[Batch], *, mode: str = keys.TRAIN, epoch: int | None = None
    ) -> Iterator[Batch]:
        """Yields each batch as one step. The time spent getting it is the step's input time."""
        _check(mode, epoch)
        return self._iterate(batches, mode, epoch)

    @contextmanager
    def step(
        self, samples: Any = None, *, mode: str = keys.TRAIN, epoch: int | None = None
    ) -> Iterator[None]:
        """Makes the block one step of `samples` samples, or of `batch_size` if that is left out."""
        _check(mode, epoch)
        segment = self._segment(mode, epoch)
        count = self._engine.counter.samples(None) if samples is None else _as_count(samples)
        step = self._begin(segment, count, None)
        try:
            yield
        except BaseException:
            self._drop(step)
            raise
        self._record(step, maybe_last=True)

    def log(self, **values: Any) -> None:
        """Adds values to the current step, or between steps to the next. Tensors are copied to the host."""
        for name, value in values.items():
            if type(value) is not float:
                values[name] = self._metric(name, value)
        if self._steps:
            step = self._steps[-1]
            step.metrics.update(values)
            step.logged_at = step.segment.now()
        else:
            self._next_metrics.update(values)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Counts the block as input, compute, communication or host. Waits for the device on both sides."""
        if name not in keys.PARTS:
            raise ValueError(f"a part is one of {', '.join(keys.PARTS)}, not {name!r}: try section({name!r})")
        if not self._engine.settings.breakdown or not self._segments:
            yield
            return
        segment = self._segments[-1]
        self._wait()
        start = segment.now()
        yield
        self._wait()
        timed = self._steps[-1].timed if self._steps else self._next_parts
        timed[name] = timed.get(name, 0.0) + segment.now() - start

    def paused(self) -> AbstractContextManager[None]:
        self._record_left_steps()
        self._wait()
        return super().paused()

    def _metric(self, name: str, given: Any) -> Any:
        value, problem = to_metric(given), None
        if (
            name == "loss" and type(value) is list and value and hasattr(given, "shape")
        ):  # one for each sample
            with suppress(TypeError, ValueError):
                value = float(np.mean(value))
        if type(value) is int and value.bit_length() > 1023:  # beyond any float
            value = math.inf if value > 0 else -math.inf
        if type(value) is float:
            return value
        if type(given).__name__ == "PerReplica":
            value, problem = None, "has a value for each replica: log the result of strategy.reduce"
        elif type(value) is str and hasattr(given, "dtype") and hasattr(given, "graph"):
            value, problem = None, "needs a value: call it outside tf.function"
        elif name == "loss" and type(value) is list:
            problem = "has several numbers, so the summary has no loss: log their mean or their sum"
        if problem:
            self._engine.warnings.once(name, f"log({name}=) {problem}.")
            for segment in self._segments[-1:]:
                segment.explain(name, f"It {problem}.")
        return next(iter(mask({name: value}).values()))

    def _iterate(self, batches: Iterable[Batch], mode: str, epoch: int | None) -> Iterator[Batch]:
        left = _length(batches)
        total = left if epoch is None or mode != keys.TRAIN else None  # nothing says how many epochs follow
        segment = self._segment(mode, epoch, total, getattr(batches, "_strategy", None), new_pass=True)
        now, count = segment.now, self._count
        asked = now()
        is_between_loops = False
        try:
            for batch in batches:
                if not segment.is_open:
                    segment = self._segment(mode, epoch)
                    asked = (now := segment.now)()
                waited = now() - asked
                step = self._begin(segment, count(batch, segment), waited)
                left = (left or 0) - 1
                try:
                    yield batch
                except GeneratorExit:
                    is_between_loops = self._leave(step, left_without_error(sys._getframe().f_back))
                    raise
                self._record(step, maybe_last=left <= 0)
                asked = now()
            is_between_loops = True
        finally:
            segment.is_between_loops = is_between_loops
            if mode != keys.TRAIN and not any(step.segment is segment for step in self._steps):
                self._close_nested(segment, None)

    def _segment(
        self,
        mode: str,
        epoch: int | None,
        total: int | None = None,
        strategy: Any = None,
        new_pass: bool = False,
    ) -> Segment:
        """The open segment of `mode`. An evaluation that other steps follow ended with its own last step."""
        engine = self._engine
        self._record_left_steps()
        if self._steps and self._steps[-1].segment.mode == mode:
            self._record(self._steps[-1], maybe_last=True, left=True)  # a `break` from an iterator still held
        self._segments = [segment for segment in self._segments if segment.is_open]
        top = self._segments[-1] if self._segments else None
        if top and top.mode != keys.TRAIN and (top.mode != mode or new_pass):
            self._close(top, top.last_step_end)
        if not self._segments or self._segments[-1].mode != mode:
            if self._segments:
                self._wait()
            workers, replicas = strategy_layout(strategy)
            shares = (1 / workers, replicas)
            spec = SegmentSpec(mode, self._model, None, None, total, workers, shares, is_warm=None)
            try:
                self._segments.append(engine.open_segment(spec))
            except WrongArgument as wrong:
                raise wrong.error from None
            at_exit(self._end_at_exit)
        segment, run = self._segments[-1], engine.run
        if epoch is not None and run and (epoch != run.epoch or run.epoch_totals is None):
            engine.close_epoch(segment)
            engine.open_epoch(segment, int(epoch))
        engine.start_step(segment)
        return segment

    def _begin(self, segment: Segment, samples: float | None, waited: float | None) -> LoopStep:
        step = LoopStep(segment, samples, waited)
        if self._next_metrics or self._next_parts:
            step.metrics, self._next_metrics = self._next_metrics, {}
            step.take_earlier(self._next_parts)
            self._next_parts = {}
        self._steps.append(step)
        return step

    def _count(self, batch: Any, segment: Segment) -> float | None:
        engine, counter = self._engine, self._engine.counter
        try:
            if engine.settings.samples:
                return _as_count(counter.call_function(batch, segment.mode))
            return counter.of_batch(batch)
        except Exception as error:
            if engine.settings.samples and not segment.steps and not (engine.run and engine.run.step):
                raise ValueError(f"samples= failed on the first batch: {error!r}") from error
            engine.warnings.once("samples", f"counting a batch failed with {error!r}. Training goes on.")
            return counter.samples(None)

    def _record(self, step: LoopStep, *, maybe_last: bool, left: bool = False) -> None:
        """`left` says that the loop was left in this step, so that it ended at its last known moment."""
        if step not in self._steps:
            return
        while self._steps[-1] is not step:
            self._record(self._steps[-1], maybe_last=True, left=True)
        self._steps.pop()
        segment = step.segment
        if not segment.is_open:  # another profiler has taken the run over
            return
        if segment is not self._segments[-1]:  # the step evaluated with step(mode="eval")
            self._close_nested(self._segments[-1], self._segments[-1].last_step_end)
        end = step.left_at or step.logged_at if left else None
        if end is None:
            is_due = maybe_last or segment.steps + 1 == segment.warmup_steps
            if self._sync or (is_due and step.logged_at is None):
                self._wait()
                step.logged_at = None if self._sync else step.logged_at
            end = segment.now()
        has_parts = self._engine.settings.breakdown and segment.mode == keys.TRAIN
        timing = step.timing(end) if has_parts else NO_TIMING
        self._engine.record_step(segment, step.metrics, step.samples, segment.lap(end), timing)
        segment.is_between_loops = True

    def _leave(self, step: LoopStep, without_error: bool | None) -> bool:
        """The loop has been left in `step`. Returns whether that was surely by `break` or `return`."""
        if without_error:
            self._record(step, maybe_last=True)
        elif without_error is None and step.logged_at is not None:
            step.left_at = step.segment.now()  # it counts unless an exception ends the run next
        else:
            self._drop(step)
        return bool(without_error)

    def _drop(self, step: LoopStep) -> None:
        step.segment.is_between_loops = False
        if step in self._steps:
            self._steps.remove(step)

    def _record_left_steps(self) -> None:
        while self._steps and self._steps[-1].left_at is not None:
            self._record(self._steps[-1], maybe_last=True, left=True)

    def _wait(self) -> None:
        if self._sync in (None, sync_devices):
            sync_devices()
            return
        try:
            self._sync()
        except Exception as error:
            self._engine.warnings.once("sync", f"sync= failed with {error!r}. Training goes on.")

    def _close_nested(self, segment: Segment, at: float | None) -> None:
        """An outermost evaluation stays open, since it is not yet known whether the run ends cleanly."""
        if segment.is_open and self._engine.run and segment is not self._engine.run.segments[0]:
            self._close(segment, at)

    def _close(self, segment: Segment, at: float | None) -> None:
        self._segments.remove(segment)
        close_segment(segment, clean=True, at=at)

    def _end_at_exit(self) -> None:
        """A profiler that was never closed is complete if its last loop and the program both ended well."""
        self._end(clean=not has_crashed() and all(segment.is_between_loops for segment in self._segments))

    def _end(self, *, clean: bool) -> None:
        not_at_exit(self._end_at_exit)
        while clean and self._steps:
            self._record(self._steps[-1], maybe_last=True, left=True)
        self._steps.clear()
        if clean and self._next_metrics:  # no step is left to take them
            values, self._next_metrics = self._next_metrics, {}
            self._engine.log_results(values)
        if clean:
            self._engine.hand_over_results()
        while self._segments:
            segment = self._segments.pop()
            close_segment(segment, clean=clean, at=segment.last_step_end if self._segments else None)
        finish_writing()


def _check(mode: str, epoch: int | None) -> None:
    if mode not in keys.PREFIXES:
        raise ValueError(f"mode is one of {', '.join(keys.PREFIXES)}, not {mode!r}")
    if epoch is not None:
        whole_number("epoch", epoch, least=0)


def _as_count(samples: Any) -> float:
    count = to_builtin(samples)
    if type(count) not in (int, float) or not count >= 0:
        raise ValueError(f"a step's samples must be a number, 0 or more, not {count!r}")
    return count  # type: ignore[no-any-return]


def _length(batches: Iterable[Any]) -> int | None:
    try:
        return length_hint(batches) or None
    except Exception:  # an infinite or unknown length is an error in some libraries
        return None
