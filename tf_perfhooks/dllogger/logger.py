"""The logger, which hands each record to its backends and outlives their failures."""

from __future__ import annotations

import atexit
from collections.abc import Mapping
from datetime import datetime
from time import perf_counter
from typing import Any

from ..backends.base import Backend, Verbosity
from ..backends.json_stream import JSONStreamBackend
from ..backends.stdout import StdOutBackend, default_metric_format, default_prefix_format, default_step_format
from ..core.problems import warn

__all__ = [
    "Backend",
    "JSONStreamBackend",
    "Logger",
    "StdOutBackend",
    "Verbosity",
    "default_metric_format",
    "default_prefix_format",
    "default_step_format",
]

_now = datetime.now


class Logger:
    """A backend that raises gets one warning, and keeps getting records in case it recovers."""

    def __init__(self, backends: list[Any]) -> None:
        self.backends = backends
        self.starttime = _now()
        self._start = perf_counter()
        self._failed: set[int] = set()
        atexit.register(self.close)

    def log(self, step: Any, data: Mapping[str, Any], verbosity: int = Verbosity.VERBOSE) -> None:
        timestamp, elapsedtime = _now(), perf_counter() - self._start
        for backend in self.backends:
            try:
                if backend.verbosity >= verbosity:
                    backend.log(timestamp, elapsedtime, step, data)
            except Exception as error:
                self._report(backend, error)

    def metadata(self, metric: str, metadata: Mapping[str, Any]) -> None:
        self._tell_all("metadata", _now(), perf_counter() - self._start, metric, metadata)

    def flush(self) -> None:
        self._tell_all("flush")

    def close(self) -> None:
        """Flushes the backends and closes those that have a `close`. Runs at exit unless called before."""
        atexit.unregister(self.close)
        self.flush()
        self._tell_all("close")

    def _tell_all(self, method: str, *arguments: Any) -> None:
        for backend in self.backends:
            try:
                if hasattr(backend, method):
                    getattr(backend, method)(*arguments)
            except Exception as error:
                self._report(backend, error)

    def _report(self, backend: Any, error: Exception) -> None:
        if id(backend) not in self._failed:
            self._failed.add(id(backend))
            warn(f"{type(backend).__name__} failed with {error!r}. Training and the other backends go on.")
