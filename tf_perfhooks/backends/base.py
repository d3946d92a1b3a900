"""The interface that every backend has: DLLogger's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import datetime
from typing import Any


class Verbosity:
    OFF = -1
    DEFAULT = 0
    VERBOSE = 1


class Backend(ABC):
    """Receives records. Only `log` has to be written; any object with these methods will do."""

    #: Whether a profiler may call this backend on the training thread. Others get a thread of their own,
    #: so that one that is slow or hangs can't hold training up.
    inline = False

    def __init__(self, verbosity: int = Verbosity.DEFAULT) -> None:
        self._verbosity = verbosity

    @property
    def verbosity(self) -> int:
        """The backend gets the records whose verbosity is at most this."""
        return self._verbosity

    @abstractmethod
    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        """Takes one record. `timestamp` is naive local time, and `elapsedtime` is in seconds."""

    def metadata(  # noqa: B027
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        """Takes a metric's unit and format."""

    def flush(self) -> None:  # noqa: B027
        """Hands on whatever is buffered. More records may follow."""

    def close(self) -> None:
        """Releases files and connections, when the profiler is closed or the process ends."""
        self.flush()


class Wrapper(Backend):
    """A backend around another, which may be NVIDIA's or any object with a `log` and a `verbosity`."""

    def __init__(self, backend: Any) -> None:
        if isinstance(backend, type) or not callable(getattr(backend, "log", None)):
            raise TypeError(f"a backend is an object with a `log` method, which {backend!r} is not")
        self.backend = backend

    @property
    def verbosity(self) -> int:
        return getattr(self.backend, "verbosity", Verbosity.DEFAULT)
