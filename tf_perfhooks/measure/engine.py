"""Turns what a hook, a callback or a loop has seen into runs, segments and records."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Callable

from ..backends.progress import ProgressBackend
from ..core.errors import Warnings
from ..core.masking import mask, mask_name
from ..core.outbox import finish_writing
from ..core.values import to_builtin, to_metric
from ..records import health, keys
from ..records.bookkeeping import RunFinal, SegmentInit, Span
from ..records.keys import Data
from ..records.step import Parts, Step, is_measurement
from ..records.summary import ModeTotals
from .health.monitor import Monitor, monitors
from .health.startup import end_startup, watch_startup
from .histograms import histogram
from .live_run import LiveRun, find_run, is_abandoned, process_info, runs_in
from .rank_writer import Outputs, RankWriter
from .ranks import current_rank
from .samples import SampleCounter
from .segment import Segment, SegmentSpec
from .settings import Settings
from .stopwatch import NO_TIMING, Timing

_SECONDS = {"unit": "s", "format": ":.4g"}
# From this many seconds on, the profiler's own time is logged as such, and not as the user's host time.
_NOTICEABLE = 0.005
# Profilers share runs, so one may have to close a segment that another has opened.
_opened_by: dict[Segment, tuple[Engine, LiveRun]] = {}
_opening = threading.RLock()


class Engine:
    """`Profiler`, `ProfilerHook` and `ProfilerCallback` each own one, and tell it what happened."""

    clock: Callable[[], float] = staticmethod(time.perf_counter)

    def __init__(self, settings: Settings, clock: Callable[[], float] | None = None) -> None:
        if clock is not None:
            self.clock = clock
        self.settings = settings
        self.warnings = Warnings()
        self.counter = SampleCounter(settings, self.warnings)
        self.run: LiveRun | None = None
        self._outputs = Outputs(settings.out_dir, settings.backends, ProgressBackend(settings.log_every))
        self._home = settings.out_dir or object()
        self._introduced: RankWriter | None = None
        self._early_results: Data = {}
        self._sections: dict[str, float] = {}
        self._sections_lock = threading.RLock()
        self._own_time = 0.0
        self._setup_start: float | None = self.clock()
        watch_startup(self, settings)

    def note_setup(self) -> None:
        """Starts the next segment's set-up time, unless it has been running since construction."""
        if self._setup_start is None:
            self._setup_start = self.clock()

    def open_segment(self, spec: SegmentSpec) -> Segment:
        rank, settings = current_rank(), self.settings
        with _opening:
            run = find_run(self._home, spec, settings)
            earlier = end_startup(run)
            writer = self._outputs.writer(rank, run.id)
            writer.count_time_from(earlier or writer)
            self._close_leftovers(run, spec.mode)
            size = settings.world_size or rank.size or spec.workers
            warmup_steps = run.start_segment(spec, size, settings.warmup_steps)
            for outer in run.segments[-1:]:
                outer.suspend()
                outer.is_stepping = False
            segment = Segment(spec, writer, self.clock, warmup_steps, size)
            run.segments.append(segment)
        self.run, _opened_by[segment] = run, (self, run)
        run.totals.results.update(self._early_results)
        self._early_results = {}
        self.counter.expect(spec.batch_shares)
        run.causes.prepare(segment, settings)
        if self._introduced is not writer:
            self._introduced = writer
            self._write_header(run, segment)
        if len(run.segments) == 1:
            Monitor(run, writer, settings, spec.visible_gpus).start()
        return segment

    def start_step(self, segment: Segment) -> None:
        """A segment's first step counts from here, and each later one from the end of the one before."""
        segment.is_idle = False
        if segment.is_stepping:
            return
        run = _opened_by[segment][1]
        while (inner := run.segments[-1]) is not segment:  # sessions that are open together take turns
            close_segment(inner, clean=True, at=inner.last_step_end)
        if segment.lap_start is None:
            for monitor in _monitors_of(run):
                monitor.before_first_step()
            self._write_segment_init(run, segment)
            self._own_time, segment.lap_start = 0.0, segment.now()
            run.causes.begin(segment, self.settings)
        segment.is_stepping = True

    def record_step(
        self,
        segment: Segment,
        metrics: Data,
        samples: float | None,
        seconds: float,
        timing: Timing = NO_TIMING,
        weights: dict[str, float] | None = None,
        rounded: dict[str, float] | None = None,
    ) -> None:
        """Everything that listens to steps is called from here. `metrics` are built-in values, masked."""
        started, run = self.clock(), _opened_by[segment][1]
        if recover := run.after_stall:
            recover()
        run.last_step_at, segment.is_idle = time.monotonic(), False
        if keys.SHAPE in metrics:
            segment.shapes.add(metrics.pop(keys.SHAPE))
        if not segment.metric_names.issuperset(metrics):
            metrics = self._describe_metrics(run, segment, metrics)
        if samples is None:
            segment.explain(keys.SAMPLES, self.counter.why_unknown)
        segment.steps += 1
        is_warmup = segment.steps <= segment.warmup_steps
        # The clock counts nanoseconds, and further digits are noise.
        seconds = (seconds * 1e9 + 0.5) // 1 / 1e9
        step = Step(segment.mode, run.epoch, run.step, None, metrics, samples, seconds, is_warmup)
        waited, compute, communication, busy = timing
        if self._own_time:
            step.profiler_time, self._own_time = max(min(self._own_time, seconds - (busy or 0.0)), 0.0), 0.0
        if segment.prefix:
            step.batch = segment.steps
            if segment.spec.global_step is not None:
                step.number = segment.spec.global_step
        else:
            run.step = step.number = run.step + 1
            if self.settings.breakdown:
                host = None if busy is None else max(seconds - busy - step.profiler_time, 0.0)
                # TensorFlow's clock counts microseconds. `round` would take several times as long.
                step.parts = Parts(
                    waited and (waited * 1e6 + 0.5) // 1 / 1e6,
                    compute and (compute * 1e6 + 0.5) // 1 / 1e6,
                    communication and (communication * 1e6 + 0.5) // 1 / 1e6,
                    host and (host * 1e6 + 0.5) // 1 / 1e6,
                )
        if weights:
            step.weights = {name: weight for name, weight in weights.items() if weight != samples}
        step.rounded = rounded
        if segment.paused:
            step.paused, segment.paused = segment.paused, 0.0
        if self._sections:
            step.sections = self._take_sections(run, segment)

        segment.writer.log(*step.to_record(self.settings.unit, segment.world_size))
        run.add(step)
        if run.samples:
            self._write_system_samples(run, segment.writer)
        self._note_own_time(started)
        self._own_time += run.causes.add(segment, step)

    def record_failure(self, error: BaseException) -> None:
        """Logs an exception that is ending the run, for a framework that will not close its segment."""
        for monitor in monitors[:]:
            if monitor.run is self.run or (self.run is None and monitor.run.home == self._home):
                monitor.record_death(error)

    def continue_from(self, step: int) -> None:
        """For a count of earlier training steps that is less reliable than the run's own."""
        if self.run and not self.run.step:
            self.run.step = step

    def mark_cumulative(self, segment: Segment, names: Iterable[str]) -> None:
        """Says that these metrics cover the epoch so far, and not one step."""
        known = _opened_by[segment][1].totals.cumulative
        for name in names:
            if (key := segment.prefix + name) not in known:
                known.add(key)
                if name in segment.metric_names:
                    segment.writer.metadata(key, {"cumulative": True})

    def open_epoch(self, segment: Segment, epoch: int) -> None:
        _opened_by[segment][1].open_epoch(epoch)

    def close_epoch(self, segment: Segment, extra: Data | None = None) -> None:
        """Writes the epoch's summary, with those of the `extra` values that it lacks."""
        started, run = self.clock(), _opened_by[segment][1]
        if summary := run.close_epoch():
            added = {key: to_metric(value) for key, value in (extra or {}).items() if key not in summary}
            segment.writer.log((run.epoch,), {**summary, **mask(to_builtin(added))})
        self._note_own_time(started)

    def log_histograms(self, segment: Segment, steps: int, weights: Callable[[], Iterable[Any]]) -> None:
        """Logs `weights()`, names with arrays, if one of the last `steps` steps was due."""
        started, every, step = self.clock(), self.settings.histograms_every, _opened_by[segment][1].step
        if every and step % every < steps and segment.mode == keys.TRAIN and segment.writer.rank.is_chief:
            histograms = {name: histogram(values) for name, values in weights()}
            segment.writer.log(keys.HISTOGRAM, {keys.LAST_STEP: step, "histograms": histograms})
            self._note_own_time(started)

    def add_section(self, name: str, seconds: float) -> None:
        """May be called from any thread."""
        with self._sections_lock:
            self._sections[name] = self._sections.get(name, 0.0) + seconds

    @contextmanager
    def left_out(self, cause: str) -> Iterator[None]:
        """Stops the clock of the running segment. `cause` is PAUSE, or the mode of what runs in the block."""
        segments = self.run.segments[-1:] if self.run else []
        for segment in segments:
            segment.suspend(cause=cause)
        try:
            yield
        finally:
            for segment in segments:
                segment.resume(cause)

    def summary(self) -> Data:
        return dict(self._early_results) if self.run is None else self.run.summary()

    def log_results(self, values: Data) -> None:
        """Adds the user's own results to the summary, before or after the run's end."""
        run = self.run
        (self._early_results if run is None else run.totals.results).update(mask(to_builtin(values)))
        if run is not None:
            writer = self._outputs.writer(current_rank(), run.id)
            # During a run, the file gets them now in case of a crash, and the backends at the end.
            with writer.only(file=True, others=not run.segments):
                writer.log((), run.summary())
            if not run.segments:
                writer.release_files()

    def hand_over_results(self) -> None:
        """Gives the results of a profiler that has seen no step to the latest run in its folder."""
        end_startup(owner=self)
        if results := self._early_results:
            self.run = next(iter(runs_in(self._home)), None)
            if self.run is None:
                self.warnings.once("results", f"no step was logged, so there is no summary for {[*results]}.")
            else:
                self._early_results = {}
                self.log_results(results)

    def close(self) -> None:
        end_startup(owner=self)
        self._outputs.close()

    def _close_leftovers(self, run: LiveRun, mode: str) -> None:
        """Closes what an exception, or a profiler that was never closed, has left open in the folder.

        New training also closes its own run's segments, and the evaluations of runs that are not training.
        """
        for each in runs_in(self._home):
            is_over = mode == keys.TRAIN and (each is run or not each.is_training())
            for segment in reversed(each.segments[:]):
                if is_over or is_abandoned(segment):
                    close_segment(segment, clean=segment.is_between_loops)

    def _close(self, run: LiveRun, segment: Segment, clean: bool, at: float | None) -> None:
        for monitor in _monitors_of(run) if segment is run.segments[0] else ():
            if not clean:
                monitor.record_death(
                    sys.exc_info()[1], health.EXCEPTION if is_abandoned(segment) else health.EXIT
                )
            monitor.stop()
        while (inner := run.segments[-1]) is not segment:
            close_segment(inner, clean=False)
        segment.is_open = segment.is_stepping = False
        run.segments.pop()
        try:
            run.causes.end(segment)
            if run.segments:
                run.segments[-1].resume(segment.mode, at)
                return
            if segment.mode != keys.TRAIN:
                segment.writer.log(*Span(segment.mode, self.clock() - segment.opened).to_record())
            self._write_system_samples(run, segment.writer)
            if clean:
                self._write_summary(run, segment)
            run.close_epoch()
            segment.writer.release_files()
            if segment.mode == keys.TRAIN:
                finish_writing()
        finally:
            del _opened_by[segment]

    def _write_header(self, run: LiveRun, segment: Segment) -> None:
        """Gives the run's first record to this profiler's backends, and to a file that is new to the run."""
        writer, path = segment.writer, segment.writer.path or ""
        is_new = path not in run.files or not os.path.exists(path)
        with writer.only(file=is_new, others=True):
            writer.log(*run.header(writer.rank, self.settings, segment.spec).to_record())
        if is_new:
            writer.log_to_file(*process_info(self.settings).to_record())
        run.files.add(path)

    def _write_segment_init(self, run: LiveRun, segment: Segment) -> None:
        spec, writer, unit, prefix = segment.spec, segment.writer, self.settings.unit, segment.prefix
        for name in (unit, "steps"):
            for key in (keys.rate_key(name), keys.average_rate_key(name)):
                writer.describe(prefix + key, {"unit": f"{name}/s", "format": ":.2f"})
        writer.describe(prefix + keys.SAMPLES, {"unit": unit, "format": ""})
        for key in (keys.STEP_TIME, *(keys.PART_KEYS if spec.mode == keys.TRAIN else ())):
            writer.describe(prefix + key, _SECONDS)
        start, self._setup_start = self._setup_start, None
        if start is None or run.segments[0] is not segment:
            start = segment.opened
        processes = writer.rank.size or (spec.workers if spec.workers > 1 else segment.world_size)
        init = SegmentInit(
            run.id,
            spec.mode,  # type: ignore[arg-type]
            writer.rank.rank,
            segment.world_size,
            processes,
            unit,
            segment.warmup_steps,
            self.clock() - start,
            spec.total_steps,
            spec.progress_bar,
        )
        writer.log(*init.to_record())

    def _describe_metrics(self, run: LiveRun, segment: Segment, metrics: Data) -> Data:
        """Returns them under masked names, with `user_` before one that would pass for the profiler's."""
        metrics = {mask_name(str(name)): value for name, value in metrics.items()}
        reserved = [name for name in metrics if is_measurement(name, self.settings.unit)]
        metrics = keys.with_user_keys({}, metrics, reserved)
        for name, value in metrics.items():
            if name not in segment.metric_names:
                segment.metric_names.add(name)
                metadata: Data = {"unit": "", "format": ":.5g" if type(value) is float else ""}
                if (key := f"{segment.prefix}{name}") in run.totals.cumulative:
                    metadata["cumulative"] = True
                segment.writer.describe(key, metadata)
        return metrics

    def _take_sections(self, run: LiveRun, segment: Segment) -> dict[str, float]:
        with self._sections_lock:
            sections, self._sections = self._sections, {}
        for name, seconds in sections.items():
            segment.writer.describe(keys.SECTION_PREFIX + name, _SECONDS)
            run.totals.sections[name] += seconds
        return sections

    def _write_system_samples(self, run: LiveRun, writer: RankWriter) -> None:
        """The file has had each as it was taken."""
        with writer.only(file=False, others=True):
            while run.samples:
                sample = run.samples.popleft()
                for name, value in sample.values.items():
                    run.totals.system[name].add([value])
                writer.log(*sample.to_record())

    def _note_own_time(self, started: float) -> None:
        if (seconds := self.clock() - started) >= _NOTICEABLE:
            self._own_time += seconds

    def _write_summary(self, run: LiveRun, segment: Segment) -> None:
        self._take_sections(run, segment)
        self.close_epoch(segment)
        self.counter.warn_if_never_trusted()
        mode = segment.mode
        if not run.totals.modes.setdefault(mode, ModeTotals()).measured.times.count:
            ran = f"{segment.steps} {mode} step{'s' * (segment.steps != 1)}"
            reason = (
                f"warmup_steps is {self.settings.warmup_steps} but only {ran} ran, "
                "so none was measured. Lower warmup_steps or run longer."
                if segment.steps
                else f"no {mode} step was seen, so none was measured."
            )
            segment.explain(keys.average_rate_key(self.settings.unit), reason)
            if segment.writer.rank.rank == 0:
                self.warnings.once(f"{mode} warm-up", reason)
        segment.writer.log(*RunFinal().to_record())
        segment.writer.log((), run.summary())


def _monitors_of(run: LiveRun) -> list[Monitor]:
    return [monitor for monitor in monitors[:] if monitor.run is run]


def busy_engines() -> list[Engine]:
    """Those that have a segment open, which no exception has ended."""
    return [engine for segment, (engine, _) in list(_opened_by.items()) if not is_abandoned(segment)]


def close_segment(segment: Segment, *, clean: bool, at: float | None = None) -> None:
    """Ends a segment, now or `at` an earlier time. A clean end of the outermost writes the summary."""
    if segment.is_open:
        engine, run = _opened_by[segment]
        if run.process == os.getpid():  # a forked child leaves its parent's run alone
            engine._close(run, segment, clean, at)
