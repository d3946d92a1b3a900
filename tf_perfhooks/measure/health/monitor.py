"""Writes a run's heartbeats, stalls and death to the rank's file, whatever its training thread is doing."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from ...core.lifecycle import at_exit, not_at_exit, watch_forks
from ...core.outbox import finish_writing
from ...core.terminal import print_to_stderr, printable
from ...records import health, keys
from ...records.health import Death, Heartbeat, Recovery, Stall
from ...records.stacks import FROZEN, TERMINATED, activity_in
from ...records.step import SystemSample
from ..host.memory import MemoryMeter
from ..host.system import SystemSampler
from ..live_run import LiveRun, is_abandoned
from ..rank_writer import RankWriter
from ..settings import Settings
from .dumps import IS_SUPPORTED, Dumps
from .hangs import CpuUse, HangRule, OwnWork, hang_message, is_chief_working
from .threads import exception_message, exception_stack, thread_activity, thread_stacks

#: Seconds that training waits for the monitor's thread, which a hung disk may hold.
_PATIENCE = 1.0
#: Seconds after which a process that still trains has got over a SIGTERM.
_SIGTERM_MEMORY = 600.0
#: The CPU seconds that the monitor's thread may use on a wait, and on a look, before it counts as frozen.
#: Waiting for the GIL takes 1 or 2 ms a second.
_CPU_FOR_WAIT, _CPU_FOR_LOOK = 0.008, 0.1

#: The running ones, oldest first.
monitors: list[Monitor] = []
#: The thread that has made stack files, until it has removed them.
_file_owners: list[threading.Thread] = []


class Monitor:
    """Lives as long as a run's outermost segment. A step only has to set the run's `last_step_at`."""

    def __init__(
        self, run: LiveRun, writer: RankWriter, settings: Settings, visible_gpus: str | None = None
    ) -> None:
        self.run, self.writer, self._interval = run, writer, settings.system_interval
        self._rule, self._memory = HangRule(settings.hang_after), MemoryMeter()
        self._training, self._process = threading.current_thread(), os.getpid()
        self._earlier_error = id(_uncaught_error())
        self._sampler = None
        if self._interval:
            self._sampler = SystemSampler(self._interval, visible_device_list=visible_gpus, take=self._beat)
        self._dumps: Dumps | None = None
        self._writing = threading.RLock()
        self._stop: SimpleQueue[bool] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
        self._ready: SimpleQueue[bool] = SimpleQueue()
        self._thread = threading.Thread(target=self._watch, name="tf_perfhooks monitor", daemon=True)
        self._is_stopped = self._is_dead = self._was_abandoned = self._has_traced = False
        #: The latest stall of this wait, and the run's `last_step_at` when the wait began.
        self._stall: Stall | None = None
        self._since = run.last_step_at = monotonic()
        self._step_before_wait = run.step
        self._terminated_at: float | None = None
        self._own_work = None if settings.hang_after else OwnWork()

    def start(self) -> None:
        """Comes after the run's first record."""
        with suppress(Exception):  # a process has one set of signal handlers
            if IS_SUPPORTED and self.writer.path and not any(each.is_alive() for each in _file_owners):
                self._dumps, _file_owners[:] = Dumps(), [self._thread]
        monitors.append(self)
        watch_forks(self)
        at_exit(self._at_exit, last=True)  # a profiler may yet end its run cleanly
        if self._sampler:
            self._sampler.start()
        with suppress(RuntimeError, Empty):  # no more threads, or a slow disk
            self._thread.start()
            self._ready.get(timeout=_PATIENCE)

    def before_first_step(self) -> None:
        """By now the program has set its own handlers."""
        if self._dumps:
            self._dumps.catch_sigterm()

    def stop(self) -> None:
        """Takes a last sample, and writes nothing afterwards."""
        if self._is_stopped:
            return
        if self._sampler:
            self._sampler.stop()
        self._stop.put(True)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE)
        self._recover()
        if self._writing.acquire(timeout=_PATIENCE):
            self._is_stopped = True
            self._writing.release()
        self._leave()

    def after_fork(self) -> None:
        """What happens to the child says nothing of its parent's run."""
        self._leave(is_forked=True)

    def record_death(self, error: BaseException | None = None, otherwise: str = health.EXIT) -> None:
        """Once, unless steps follow. `otherwise` is the kind if no exception or signal is known."""
        if self._is_stopped or (self._is_dead and self._since == self.run.last_step_at):
            return
        with suppress(Exception):
            if self._since != self.run.last_step_at:
                self._end_wait()
            if error is None and id(_uncaught_error()) != self._earlier_error:
                error = _uncaught_error()
            death = Death(otherwise, self.run.step, self._stage(), self._phase(), seconds=self._age())
            if error is not None:
                death.kind = health.EXIT if isinstance(error, SystemExit) else health.EXCEPTION
                death.name, death.message = type(error).__name__, exception_message(error)
                death.stack = exception_stack(error)
            if isinstance(error, KeyboardInterrupt):
                death.kind, death.name = health.SIGNAL, "SIGINT"
            elif self._dumps and (dump := self._dumps.take(TERMINATED)):
                death.kind, death.name, death.stack = health.SIGNAL, dump.signal, dump.stack or death.stack
            if self._sampler:
                self._sampler.stop()
            self._write(*death.to_record())
            self._is_dead, self._stall = True, None

    def _at_exit(self) -> None:
        if self._process == os.getpid():
            self.record_death(sys.exc_info()[1])
            self.stop()
            finish_writing()

    def _leave(self, *, is_forked: bool = False) -> None:
        self._is_stopped = True
        not_at_exit(self._at_exit)
        with suppress(ValueError):
            monitors.remove(self)
        dumps, self._dumps = self._dumps, None
        if dumps:
            with suppress(OSError):
                dumps.release(is_forked=is_forked)

    def _write(self, step: str, data: keys.Data) -> None:
        with self._writing:
            if not self._is_stopped:
                self.writer.log_to_file(step, data)

    def _beat(self, values: dict[str, float]) -> None:
        """Users' backends are not thread-safe, so they get the sample with the next step."""
        sample, limit = SystemSample(self.run.step, values), self._rule.limit
        activity = self._activity() if self._age() > self._rule.tick else self._stage()
        beat = Heartbeat(activity, self._phase(), self._age(), limit, *self._memory.read())
        step, data = sample.to_record()
        self._write(step, data | beat.to_data())
        self.run.samples.append(sample)

    def _watch(self) -> None:
        dumps, tick = self._dumps, self._rule.tick
        self._open_dumps()
        self._ready.put(True)
        before = monotonic()
        cpu = CpuUse(before)
        while not self._is_stopped:
            if dumps:
                dumps.postpone(_CPU_FOR_WAIT)
            with suppress(Empty):
                if self._stop.get(timeout=tick):
                    break
            if dumps:
                dumps.postpone(_CPU_FOR_LOOK)
            now = monotonic()
            with suppress(Exception):
                self._look(now - before, is_busy=cpu.is_busy(now))
            before = now
        if dumps:
            dumps.postpone(0)
            dumps.remove_files()

    def _open_dumps(self) -> None:
        with suppress(Exception):
            if self._dumps and self.writer.path:
                self._dumps.open(self.writer.path, self.run.id)

    def _look(self, seconds: float, *, is_busy: bool) -> None:
        if self._own_work:
            self._own_work.look(self._age())
        self._read_dumps(seconds)
        if self._since != self.run.last_step_at:
            self._end_wait()
            return
        if any(map(is_abandoned, self.run.segments[:1])):
            if self._was_abandoned:  # by now, an exception that nothing catches has reached the top
                self.record_death(otherwise=health.EXCEPTION)
                self.stop()
                self.writer.release_file()
            self._was_abandoned = True
            return
        self._step_before_wait = self.run.step  # a restored model's count comes after the segment's start
        if self._is_dead or (self._stall and self._stall.is_hang):
            return
        activity, segments = self._activity(), self.run.segments[:]
        self._has_traced |= activity == health.COMPILE
        if self._has_traced and is_busy and activity == keys.TRAIN:  # Grappler and XLA come after tracing
            activity = health.COMPILE
        modes = [each.mode if not each.left_out_for or each is not segments[-1] else "" for each in segments]
        is_hang = self._rule.is_hang(seconds, activity, modes, is_busy=is_busy)
        if is_hang and self._waits_for_chief():
            self._rule.restart()
        elif is_hang or (not self._stall and self._age() >= self._rule.first_look):
            self._write_stall(is_hang, activity, *thread_stacks(self._training))

    def _read_dumps(self, seconds: float) -> None:
        """Python runs, `seconds` after the look before, so the process has got over whatever they hold."""
        if not (dumps := self._dumps):
            return
        if (dump := dumps.take(FROZEN)) and seconds > self._rule.tick + 1:
            frozen_for = min(seconds, self._age())
            if frozen_for > seconds / 2 and self._since != self.run.last_step_at:
                self._end_wait()  # steps ended between the look before and the freeze
            # The signal that ends a hung job may let Python run for only this moment.
            activity = activity_in(dump.stack) or self._activity()
            is_hang = activity == keys.TRAIN and frozen_for > self._rule.limit
            if not self._stall or is_hang > self._stall.is_hang:
                self._write_stall(is_hang, activity, dump.stack, dump.threads)
        if dumps.has(TERMINATED):
            self._terminated_at = self._terminated_at or monotonic()
            if self.run.last_step_at - self._terminated_at > _SIGTERM_MEMORY:
                self._terminated_at = None
                dumps.take(TERMINATED)

    def _write_stall(self, is_hang: bool, activity: str, stack: str, threads: dict[str, str]) -> None:
        age = monotonic() - self._since
        stall = Stall(is_hang, self._step_before_wait, activity, self._phase(), age, stack, threads)
        self._stall, self.run.after_stall = stall, self._after_stall
        self._write(*stall.to_record())
        if is_hang:
            print_to_stderr(printable(hang_message(stall, self.writer.rank.rank), keep="\n"))

    def _after_stall(self) -> None:
        self.run.last_step_at = monotonic()  # first, or a look during the write would report the wait again
        self._recover()

    def _recover(self) -> None:
        since, stall, self._stall, self.run.after_stall = self._since, self._stall, None, None
        if stall:
            self._write(*Recovery(stall.step, monotonic() - since).to_record())

    def _end_wait(self) -> None:
        self._recover()
        if self._is_dead and self._sampler:
            self._sampler.start()
        self._since, self._step_before_wait = self.run.last_step_at, self.run.step
        self._is_dead = self._has_traced = False
        self._rule.restart()

    def _waits_for_chief(self) -> bool:
        path, is_waiting = self.writer.path, self._phase() in ("communication", None)
        return bool(path and self.writer.rank.rank and is_waiting and is_chief_working(path, self._interval))

    def _age(self) -> float:
        return monotonic() - self.run.last_step_at

    def _activity(self) -> str:
        stage = self._stage()
        activity = stage if stage == health.PAUSE else thread_activity(self._training, stage)
        is_busy = self._own_work and self._own_work.is_going_on and self._phase() == "host"
        return health.BUSY if is_busy and activity == keys.TRAIN else activity

    def _stage(self) -> str:
        """The activity as far as the segments tell it."""
        segments = self.run.segments[:]
        if not segments:
            return health.SETUP
        others = [each.run for each in monitors[:] if each._training is self._training]
        if any(run.last_step_at > self.run.last_step_at + self._rule.tick for run in others):
            return health.PAUSE  # the thread has gone on to the steps of another run
        top = segments[-1]
        if top.left_out_for or top.is_idle or ((has_left := top.has_left_loop) and has_left()):
            return top.left_out_for or health.IDLE
        return top.mode if top.steps or len(segments) > 1 else health.SETUP

    def _phase(self) -> str | None:
        with suppress(Exception):
            top = self.run.segments[-1]
            return None if top.left_out_for else top.phase()
        return None


def _uncaught_error() -> Any:
    return getattr(sys, "last_value", None)
