"""Runs a backend on a thread of its own, so that one that is slow or hangs can't hold training up."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Callable

from ..core.errors import Warnings
from ..core.lifecycle import exit_first
from ..core.outbox import Sink
from .base import CopiedAsSettings, RecordOutbox, Wrapper, call_if_present, failure

#: A backend's method and its arguments.
Call = tuple[str, tuple[Any, ...]]


class Background(CopiedAsSettings, Wrapper):
    """Keeps records in order. While `capacity` wait, step records are dropped and counted in `dropped`.

    `flush` and `close` wait for the backend, until it has spent `patience` seconds on one call.
    """

    inline = True
    _OPEN_STATE: tuple[str, ...] = ("_outbox",)
    #: The topic of the warning for a call that raises. A call that hangs has the topic "slow".
    _FAILURE_TOPIC = "failure"

    def __init__(self, backend: Any, capacity: int = 50_000, patience: float = 10.0) -> None:
        if not capacity >= 1 or not patience > 0:
            raise ValueError(f"capacity and patience must be above 0, not {capacity!r} and {patience!r}")
        super().__init__(backend)
        self._capacity, self._patience = capacity, patience
        self._reset()

    def _reset(self) -> None:
        warnings = Warnings()
        calls = _Calls(self.backend, partial(warnings.once, self._FAILURE_TOPIC))
        self._outbox = outbox = RecordOutbox(calls, warnings)
        outbox.capacity, outbox.patience, outbox.writes_through = self._capacity, self._patience, False
        outbox.idle_seconds = 60  # long enough for a client that keeps its connection in a thread-local
        exit_first()

    @property
    def dropped(self) -> int:
        return self._outbox.dropped

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        # Copies, since the caller may refill its list and dict for the next step.
        record = (timestamp, elapsedtime, step[:] if type(step) is list else step, dict(data))
        self._outbox.put(("log", record), step, data)

    def metadata(
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        self._outbox.put(("metadata", (timestamp, elapsedtime, metric, dict(metadata))))

    def flush(self) -> None:
        self._outbox.flush()

    def close(self) -> None:
        self._outbox.close()


class RunBackend(Background):
    """Writes to a run of an experiment tracker, which has to be finished before the process ends."""

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        _unfinished.add(self)
        super().log(timestamp, elapsedtime, step, data)

    def close(self) -> None:
        super().close()
        _unfinished.discard(self)


#: Kept until they are closed, so that exit finishes their runs.
_unfinished: set[RunBackend] = set()


def _flush_unfinished() -> None:
    for backend in list(_unfinished):
        backend.flush()


# A short program can end while the run is still starting. This hook comes before all of `atexit`'s,
# of which the client's would shut it down halfway.
with suppress(RuntimeError):  # the process is exiting already
    threading._register_atexit(_flush_unfinished)  # type: ignore[attr-defined]


class _Calls(Sink[Call]):
    """A call that raises is not tried again."""

    def __init__(self, backend: Any, warn_once: Callable[[str], None]) -> None:
        self._backend, self._warn_once = backend, warn_once
        while isinstance(backend, Wrapper):
            backend = backend.backend
        self.name = type(backend).__name__

    def take(self, waiting: deque[Call]) -> int:
        self._call(*waiting.popleft())
        return 1

    def flush(self) -> None:
        self._call("flush", ())

    def close(self) -> None:
        self._call("close" if hasattr(self._backend, "close") else "flush", ())

    def _call(self, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            call_if_present(self._backend, method, *arguments)
        except BaseException as error:
            self._warn_once(failure(self.name, error))
