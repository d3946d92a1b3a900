"""One launch's training of one model, which several profilers of a process may add to."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import deque
from typing import Callable

from ..core import process
from ..core.masking import mask, mask_arguments
from ..core.stats import ThroughputStats
from ..records import keys
from ..records.bookkeeping import RunHeader
from ..records.health import ProcessInfo
from ..records.keys import Data
from ..records.step import Step, SystemSample, job_samples
from ..records.summary import ModeTotals, SummaryRecord
from .causes.listener import Causes
from .host.hardware import describe_hardware
from .host.system import KEPT_SAMPLES
from .ranks import RankInfo, launch_token
from .segment import Segment, SegmentSpec
from .settings import Settings

_STEPS_AT_ONCE = 256


class LiveRun:
    """Keeps the totals of the run and of its epoch, in memory that does not grow with the steps."""

    def __init__(self, home: object, model: object, settings: Settings) -> None:
        self.id = os.urandom(6).hex()
        self.home, self.model, self.parameters = home, model, settings.parameters
        self.process, self.thread = os.getpid(), threading.current_thread()
        #: The files that have this run's header.
        self.files: set[str] = set()
        #: The open segments, outermost first. Only the last one's clock runs.
        self.segments: list[Segment] = []
        self.step = self.epoch = 0
        #: When a step of any mode last ended, by `time.monotonic`.
        self.last_step_at = 0.0
        #: What the next step has to call, once a stall has been logged.
        self.after_stall: Callable[[], None] | None = None
        #: The system samples that the file has, and the totals and the user's backends don't.
        self.samples: deque[SystemSample] = deque(maxlen=KEPT_SAMPLES)
        self.causes = Causes()
        self.world_size = 1
        self.totals = SummaryRecord(
            settings.unit, flops_per_sample=settings.flops_per_sample, peak_flops=settings.peak_flops
        )
        self.epoch_totals: SummaryRecord | None = None
        self._steps_when_cold = 0
        self._uncounted: list[Step] = []

    def header(self, rank: RankInfo, settings: Settings, spec: SegmentSpec) -> RunHeader:
        return RunHeader(
            self.id,
            rank.rank,
            self.world_size,
            mask(settings.model_name or spec.model_name),
            describe_hardware(visible_device_list=spec.visible_gpus),
            mask_arguments(sys.argv),
            {**settings.logged(), "launch_token": launch_token()},
            settings.parameters,
        )

    def add(self, step: Step) -> None:
        self._uncounted.append(step)
        if len(self._uncounted) >= _STEPS_AT_ONCE:
            self._count()

    def steps(self, mode: str) -> int:
        self._count()
        return self.totals.modes[mode].steps if mode in self.totals.modes else 0

    def summary(self) -> Data:
        self._count()
        self.totals.world_size = self.world_size
        return self.totals.to_data()

    def open_epoch(self, epoch: int) -> None:
        self._count()
        self.epoch, self.epoch_totals = (
            epoch,
            SummaryRecord(self.totals.unit, cumulative=self.totals.cumulative),
        )

    def close_epoch(self) -> Data:
        """The summary of the steps since the epoch began, which is empty if there is no epoch."""
        self._count()
        totals, self.epoch_totals = self.epoch_totals, None
        return totals.to_data() if totals else {}

    def start_segment(self, spec: SegmentSpec, world_size: int, warmup_steps: int) -> int:
        """Sets the run's step, epoch and size, and returns how many steps the segment has to warm up for."""
        trained = self.steps(keys.TRAIN)
        is_resized = world_size != self.world_size
        if spec.mode == keys.TRAIN or not trained:
            self.world_size = world_size
        if spec.mode == keys.TRAIN:
            self.epoch, self.step = 0, self.step if spec.global_step is None else spec.global_step
            if is_resized and trained:  # rates of different world sizes are never pooled
                self.totals.modes[keys.TRAIN].measured = ThroughputStats()
            is_warming_up = trained - self._steps_when_cold <= warmup_steps
            if is_resized or not (is_warming_up if spec.is_warm is None else spec.is_warm):
                self._steps_when_cold = trained
            done = trained - self._steps_when_cold
            left = warmup_steps - done
        else:
            done = self.steps(spec.mode)
            for totals in filter(None, (self.totals, self.epoch_totals)):
                if spec.mode in totals.modes:  # a test set's result is not to be averaged with validations
                    totals.modes[spec.mode].metrics.clear()
            left = 0 if trained else warmup_steps - done
            if spec.total_steps and spec.total_steps <= left:
                left = spec.total_steps // 2
        # The first step has a new iterator to start, and perhaps a new graph.
        return max(left, 0 if done and spec.total_steps == 1 else min(warmup_steps, 1))

    def is_training(self) -> bool:
        return (
            bool(self.segments) and self.segments[0].mode == keys.TRAIN and not is_abandoned(self.segments[0])
        )

    def is_busy_elsewhere(self) -> bool:
        """Whether another thread is running its steps, as in folds that train side by side."""
        is_elsewhere = self.thread is not threading.current_thread() and self.thread.is_alive()
        return is_elsewhere and any(not is_abandoned(segment) for segment in self.segments[:1])

    def _count(self) -> None:
        """Takes steps in bulk, which costs far less than one at a time."""
        steps, self._uncounted = self._uncounted, []
        for mode in {step.mode for step in steps}:
            for totals in filter(None, (self.totals, self.epoch_totals)):
                of_mode = [step for step in steps if step.mode == mode]
                _add_steps(totals.modes.setdefault(mode, ModeTotals()), of_mode, self.world_size)


def _add_steps(totals: ModeTotals, steps: list[Step], world_size: int) -> None:
    totals.steps += len(steps)
    measured = [step for step in steps if not step.is_warmup]
    samples = [
        math.nan if s.samples is None else job_samples(s.samples, s.mode, world_size) for s in measured
    ]
    totals.measured.add([step.seconds for step in measured], samples)
    for name in {name: None for step in steps for name in step.metrics}:
        found = [step for step in steps if type(step.metrics.get(name)) in (float, int)]
        values = [step.metrics[name] for step in found]
        if rounded := [step for step in steps if step.rounded and name in step.rounded]:
            found, values = rounded + found, [step.rounded[name] for step in rounded if step.rounded] + values
        if found:
            weights = [s.weights.get(name, s.samples) if s.weights else s.samples for s in found]
            totals.metrics[name].add(values, [step.batch or step.number for step in found], weights)  # type: ignore[arg-type]


def process_info(settings: Settings) -> ProcessInfo:
    interval, hang_after = settings.system_interval, settings.hang_after
    return ProcessInfo(os.getpid(), process.start_time(), interval, hang_after, process.identity())


def is_abandoned(segment: Segment) -> bool:
    """Whether an exception has ended the call that opened the segment."""
    return segment.spec.is_running is not None and not segment.spec.is_running()


_recent: deque[LiveRun] = deque(maxlen=64)


def has_runs() -> bool:
    """Whether any profiler of this process has started a run."""
    return bool(_recent)


def runs_in(home: object) -> list[LiveRun]:
    """The runs in a folder that this thread may add to: its own first, and the latest first."""
    runs = [run for run in reversed(list(_recent)) if run.home == home and run.process == os.getpid()]
    free = [run for run in runs if not run.is_busy_elsewhere()]
    return sorted(free, key=lambda run: run.thread is not threading.current_thread())


def find_run(home: object, spec: SegmentSpec, settings: Settings) -> LiveRun:
    """The run of the segment's model in the folder `home`, or a new one.

    An evaluation belongs to a run that is training, else to its model's, else to the latest.
    """
    model, runs = (spec.model, settings.model_name), runs_in(home)
    run = next((run for run in runs if run.model == model), None)
    if spec.mode != keys.TRAIN:
        run = next((each for each in runs if each.is_training()), run) or next(iter(runs), None)
    elif run:
        has_new_parameters = settings.parameters and repr(settings.parameters) != repr(run.parameters)
        if has_new_parameters or run.totals.unit != settings.unit or (spec.is_restart and run.step):
            run = None
    if run is None:
        run = LiveRun(home, model, settings)
    else:
        _recent.remove(run)
    _recent.append(run)
    run.thread = threading.current_thread()
    return run
