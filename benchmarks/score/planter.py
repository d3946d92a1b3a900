"""One rank's part in a case: it plants the troubles, and keeps the board's own clock."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from .cases import Case

#: The seconds of a step of a healthy validation.
_SHORT_EVAL_STEP = 0.002


class Clock(Struct):
    """What one rank saw, measured without the profiler. The ranks share a host, and so the time of day."""

    start: float
    end: float = 0.0
    #: By step: when it ended, when its gradients were ready, the memory after it, the evaluation before it.
    ends: list[float] = []
    arrivals: dict[int, float] = {}
    memory: list[int] = []
    evaluations: dict[int, float] = {}
    #: CPU seconds since the first step: this process's, and the whole host's.
    own_cpu: float = 0.0
    host_cpu: float = 0.0

    @staticmethod
    def path(folder: Path, rank: int) -> Path:
        return folder / f"clock{rank}.json"


def _host_cpu() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.steal


def _resident(size: int) -> mmap.mmap:
    """Mapped memory goes back to the system when the case ends, which malloc's may not."""
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(block)), 1, size)  # without the GIL
    return block


class Planter:
    def __init__(self, folder: Path, rank: int) -> None:
        self.folder, self.rank, self.case = folder, rank, Case.load(folder)
        self.clock = Clock(time.time())
        self._process, self._leaked = psutil.Process(), []
        #: Page faults take time, which on the training thread would make a leaking rank a late one too.
        self._leaker = ThreadPoolExecutor(1)
        evaluation = self.case.trouble("evaluation", "lone_evaluation")
        self.evaluates = self.case.validates or bool(evaluation and evaluation.rank in (None, rank))
        self._eval_step = evaluation.seconds if evaluation else _SHORT_EVAL_STEP

    @property
    def next_step(self) -> int:
        return len(self.clock.ends) + 1

    def is_due(self, kind: str, step: int) -> bool:
        return any(each.kind == kind and each.strikes(self.rank, step) for each in self.case.troubles)

    def wait(self, step: int, site: str, name: str | None = None, share: float = 1.0) -> None:
        """Spends a site's time. Evaluation's batches have step 0."""
        seconds = share * self.case.delay(self.rank, step, site, name) if step else self._eval_step
        if self.case.scenario == "load":  # other load costs a sleeping job nothing
            block, until = bytes(2**18), time.thread_time() + seconds / 2
            while time.thread_time() < until:
                hashlib.sha256(block)
        elif seconds:
            time.sleep(seconds)
        if site == "backward":
            self.clock.arrivals[self.next_step] = time.time()

    def count_retraces(self) -> int:
        """A Python number that changes at each step that is to be traced anew."""
        trouble = self.case.trouble("retracing")
        return sum(step <= self.next_step for step in trouble.steps) if trouble else 0

    def end_step(self) -> None:
        clock = self.clock
        clock.ends.append(time.time())
        clock.memory.append(self._process.memory_info().rss)
        if len(clock.ends) == 1:
            clock.own_cpu, clock.host_cpu = -time.process_time(), -_host_cpu()
        if self.is_due("leak", self.next_step):
            self._leaked.append(self._leaker.submit(_resident, self.case.trouble("leak").leaked_bytes))
        if self.is_due("load", self.next_step):
            (self.folder / "load").write_text("spin")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        start = time.time()
        yield
        self.clock.evaluations[self.next_step] = time.time() - start

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Goes around the job, from the profiler's construction on."""
        flag = self.folder / "load"
        try:
            if self.case.trouble("load"):
                flag.touch()
                subprocess.run([sys.executable, Path(__file__).with_name("load.py"), flag], check=True)
            self.clock.start = time.time()
            yield
        finally:
            flag.unlink(missing_ok=True)
            self._leaker.shutdown()
            self._leaked.clear()
        self.clock.end = time.time()
        self.clock.own_cpu += time.process_time()
        self.clock.host_cpu += _host_cpu()
        Clock.path(self.folder, self.rank).write_bytes(msgspec.json.encode(self.clock))
