"""Traces by TensorFlow's profiler. A process can have only one open, so ours gives way to any other."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from time import perf_counter
from typing import Any, Callable

import tensorflow as tf

from . import private


class Recording:
    """It stays in memory. Its timer stops it at the time limit, also in a step that hangs or raises."""

    def __init__(self, session: Any, time_limit: float) -> None:
        self.is_over = False
        self.data = b""
        self._session, self._process, self._lock = session, os.getpid(), threading.RLock()
        self._start, self._end = perf_counter(), 0.0
        self._error: Exception | None = None
        self.timer = threading.Timer(time_limit, self.stop_quietly)
        self.timer.name, self.timer.daemon = "perfhooks-trace", True

    def elapsed(self) -> float:
        return (self._end or perf_counter()) - self._start

    def stop(self) -> int:
        self.stop_quietly()
        if self._error:
            raise self._error
        return len(self.data)

    def stop_quietly(self) -> None:
        """When it returns, the profiler is free."""
        if self._process != os.getpid():  # the lock may have been held at the fork
            return
        with self._lock:
            if self.is_over:
                return
            self.is_over, self._end = True, perf_counter()
            self.timer.cancel()
            try:
                self.data = self._session.stop()
            except Exception as error:
                self._error = error.with_traceback(None)
            self._session = None


class Recorder:
    def __init__(self) -> None:
        self.latest: Recording | None = None
        self._lock = threading.RLock()
        self._is_unavailable = False

    @cached_property
    def open_trace(self) -> Callable[[bool], Any]:
        """From its first use on, other profilers are watched."""
        return private.watch_other_profilers(self._make_way, self._leave_to_server)

    def start(self, with_devices: bool, time_limit: float) -> Recording | None:
        with self._lock:
            if self._is_unavailable or private.is_users_trace_open():
                return None
            self._make_way()  # for one that a failed run has left open
            try:
                self.latest = Recording(self.open_trace(with_devices), time_limit)
            except tf.errors.AlreadyExistsError:  # TensorBoard is capturing, or profiling is turned off
                self._is_unavailable = True
                return None
            try:
                self.latest.timer.start()
            except RuntimeError:
                self._make_way()
                raise
            return self.latest

    def _make_way(self) -> None:
        with self._lock:
            if self.latest:
                self.latest.stop_quietly()
            self.latest = None

    def _leave_to_server(self) -> None:
        """A profiler server starts its traces where Python can't see it."""
        self._is_unavailable = True
        self._make_way()


recorder = Recorder()
