"""Consecutive steps of one mode: a call of `fit` or `train`, an evaluation or a prediction."""

from __future__ import annotations

from collections.abc import Collection
from time import perf_counter
from typing import Any, Callable, NamedTuple

from ..records import keys
from ..records.bookkeeping import Span, Unmeasured
from ..records.health import PAUSE as PAUSE
from .rank_writer import RankWriter


class SegmentSpec(NamedTuple):
    """What a framework knows about the steps to come."""

    mode: str
    #: Equal for two segments that train the same model.
    model: object = None
    model_name: str | None = None
    #: The framework's own count of finished training steps.
    global_step: int | None = None
    total_steps: int | None = None
    #: The processes of a `tf.distribute` strategy.
    workers: int = 1
    #: The multiples of `batch_size` that a step may give this process, likeliest first.
    batch_shares: tuple[float, ...] = (1,)
    progress_bar: bool = False
    #: Whether it runs the same traced function as the segment before. None where that can't be told.
    is_warm: bool | None = False
    #: Whether training starts from scratch, whatever has been trained under the same `model`.
    is_restart: bool = False
    #: Whether the call that opened the segment is still running. Keras reports no exception.
    is_running: Callable[[], bool] | None = None
    #: A session's `visible_device_list`.
    visible_gpus: str | None = None


class Subject(NamedTuple):
    """The framework's objects, in which a trace finds its names. A hand-written loop has none."""

    #: A Keras model, and the dataset that it is fitted on.
    model: Any = None
    data: Any = None
    #: Whether Keras's own workers make that data's batches ahead of the steps.
    has_workers: bool = False
    #: A session, the ops of its step, and the types of its devices if they are in this process.
    session: Any = None
    ops: Collection[Any] = ()
    devices: Collection[str] = ()


class Segment:
    """Counts and times the steps. Its clock stands still during pauses and nested evaluations."""

    def __init__(
        self, spec: SegmentSpec, writer: RankWriter, clock: Callable[[], float], warmup_steps: int, size: int
    ) -> None:
        self.spec, self.mode, self.writer = spec, spec.mode, writer
        self.warmup_steps, self.world_size = warmup_steps, size
        self.prefix = keys.PREFIXES[spec.mode]
        self.steps = 0
        self.opened = clock()
        self.is_open = True
        #: Whether its first step has started, and no segment has since been opened inside it.
        self.is_stepping = False
        #: Whether it counts as complete if its profiler is never closed.
        self.is_between_loops = False
        #: Whether its loop is over and nothing says that another will follow, so that a wait is no hang.
        self.is_idle = False
        #: Finds out the same, for a loop that doesn't say when it ends. Any thread may ask.
        self.has_left_loop: Callable[[], bool] | None = None
        #: While its clock stands still: PAUSE, or the mode of what is running.
        self.left_out_for: str | None = None
        #: When the last step ended, on this segment's clock.
        self.lap_start: float | None = None
        self.paused = 0.0
        self.metric_names: set[str] = set()
        #: The part of the step that is running now, or None where that can't be told. Any thread may ask.
        self.phase: Callable[[], str | None] = lambda: None
        self.subject = Subject()
        #: Since the last step: the seconds by a `Cost`'s kind and name, and the shapes that XLA was given.
        self.costs: dict[tuple[str, str], float] = {}
        self.shapes: set[object] = set()
        #: Whether a callback or a hook is running, whose cost includes whatever it has TensorFlow trace.
        self.is_in_named_call = False
        self.on_suspend: Callable[[], None] = lambda: None
        self._clock, self.has_real_clock = clock, clock is perf_counter
        self._explained: set[str] = set()
        self._left_out = self._suspended_at = 0.0
        self._suspensions = 0

    def now(self) -> float:
        return (self._suspended_at if self._suspensions else self._clock()) - self._left_out

    def lap(self, end: float | None = None) -> float:
        """The seconds since the last lap."""
        if end is None:
            end = self.now()
        seconds, self.lap_start = end - (self.lap_start or 0.0), end
        return seconds

    @property
    def last_step_end(self) -> float:
        """On the engine's clock."""
        return self.opened if self.lap_start is None else self.lap_start + self._left_out

    def suspend(self, at: float | None = None, cause: str = keys.EVAL) -> None:
        if not self._suspensions:
            self.left_out_for = cause
            self._suspended_at = self._clock() if at is None else at
            self.on_suspend()
        self._suspensions += 1

    def resume(self, cause: str, at: float | None = None) -> None:
        """`cause` is PAUSE, or the mode of what ran meanwhile. Of nested causes, the outermost counts."""
        self._suspensions -= 1
        if not self._suspensions:
            seconds = (self._clock() if at is None else at) - self._suspended_at
            self._left_out += seconds
            self.left_out_for = None
            if cause != PAUSE:
                self.writer.log(*Span(cause, seconds).to_record())
            elif self.lap_start is not None:
                self.paused += seconds

    def leave_out(self, seconds: float) -> None:
        """For the profiler's work on a trace, which a run without it would not have."""
        if not self._suspensions:
            self._left_out += seconds

    def add_cost(self, key: tuple[str, str], seconds: float) -> None:
        if self.lap_start is not None:
            self.costs[key] = self.costs.get(key, 0.0) + seconds

    def explain(self, key: str, reason: str) -> None:
        """Says once in the log why `key` is null."""
        if key not in self._explained:
            self._explained.add(key)
            self.writer.log(*Unmeasured({self.prefix + key: reason}).to_record())
