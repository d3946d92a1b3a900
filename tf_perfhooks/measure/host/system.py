"""Samples the CPUs, the memory and the GPUs, away from the training thread."""

from __future__ import annotations

import math
import threading
from collections import deque
from contextlib import ExitStack, suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from time import perf_counter, process_time
from typing import Callable

from .load import LoadMeter
from .memory import ChildMemory, tensorflow_memory
from .nvml import Gpus, open_gpus

KEPT_SAMPLES = 4096
_STOP_PATIENCE = 0.5
# Other threads' CPU time is booked at the kernel's ticks, so a share of less time than this would be noise.
_SHORTEST_CPU_SPAN = 0.05


class SystemSampler:
    """Every `interval` seconds, gives a flat dict of what it can read to `take`, or else to `samples`."""

    def __init__(
        self,
        interval: float,
        *,
        visible_device_list: str | None = None,
        take: Callable[[dict[str, float]], None] | None = None,
    ) -> None:
        if (
            isinstance(interval, bool)
            or not isinstance(interval, (int, float))
            or not 0 < interval < math.inf
        ):
            raise ValueError(f"the interval of system metrics must be seconds above 0, not {interval!r}")
        self.interval, self.visible_device_list = interval, visible_device_list
        self.samples: deque[dict[str, float]] = deque(maxlen=KEPT_SAMPLES)
        self._take = take or self.samples.append
        self._running: tuple[threading.Thread, SimpleQueue[bool]] | None = None

    def start(self) -> None:
        if self._running and self._running[0].is_alive():
            return
        stop: SimpleQueue[bool] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
        load = None
        import_module("psutil")  # a fork during another thread's import would leave the child its lock
        with suppress(Exception):  # only Linux has the counters
            load = LoadMeter()  # on this thread: beside busy Python code, each file would wait for the GIL
        thread = threading.Thread(
            target=self._run, args=(stop, load), name="tf_perfhooks system", daemon=True
        )
        with suppress(RuntimeError):  # no more threads
            thread.start()
            self._running = thread, stop

    def stop(self) -> None:
        """Takes a last sample, unless the GPU driver hangs."""
        running, self._running = self._running, None
        if running:
            thread, stop = running
            stop.put(True)
            thread.join(_STOP_PATIENCE)

    def _run(self, stop: SimpleQueue[bool], load: LoadMeter | None) -> None:
        since, cpu_before = perf_counter(), process_time()
        with suppress(Exception), ExitStack() as stack:
            gpus = None
            with suppress(Exception):
                gpus = stack.enter_context(open_gpus(self.visible_device_list))
            stopped, children = False, ChildMemory()
            while not stopped:
                with suppress(Empty):
                    stopped = stop.get(timeout=self.interval)
                sample = {}
                now, cpu = perf_counter(), process_time()
                if now - since >= _SHORTEST_CPU_SPAN:
                    sample["cpu_percent"] = 100 * (cpu - cpu_before) / (now - since)
                    since, cpu_before = now, cpu
                sample.update(_readings(load, gpus, children))
                with suppress(Exception):
                    self._take(sample)


def _readings(load: LoadMeter | None, gpus: Gpus | None, children: ChildMemory) -> dict[str, float]:
    readings: dict[str, float] = {}
    with suppress(Exception):
        import psutil

        readings["memory_bytes"] = psutil.Process().memory_info().rss
    with suppress(Exception):
        readings.update(tensorflow_memory())
    for source in (load, gpus, children):
        with suppress(Exception):
            readings.update(source.sample() if source else {})
    return readings
