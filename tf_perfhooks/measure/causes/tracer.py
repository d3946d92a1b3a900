"""What `measure` needs of TensorFlow for a trace. `frameworks/trace` provides it."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from ...records.causes import Features, Trace
from ..segment import Segment, Subject


class Recording(Protocol):
    #: Whether it has stopped, which it also does at its time limit, and for the user's own profiler.
    is_over: bool

    def stop(self) -> int:
        """Returns its size in bytes. It may be called again, and from any thread."""

    def elapsed(self) -> float:
        """Seconds since its start."""


class Reduced(NamedTuple):
    trace: Trace
    #: Whether all calls of a pipeline's stage outlasted the trace, which then has no stages.
    is_too_short: bool = False
    #: For `Features.prefetch`.
    reads_ahead: bool | None = None


class Tracer(Protocol):
    def watch(self, segment: Segment, will_record: bool) -> None:
        """From now on, notes in the segment what TensorFlow traces and compiles on this thread."""

    def features(self, subject: Subject) -> Features: ...

    def record(self, subject: Subject, with_devices: bool, time_limit: float) -> Recording | None:
        """Starts a trace. None if now is not the time."""

    def reduce(self, recording: Recording, seconds: float, empty: Trace, subject: Subject) -> Reduced:
        """Fills in the record, from the recording's first `seconds`."""


def find_tracer() -> Tracer | None:
    """It is loaded by name, and only beside TensorFlow, since `Profiler` has to work without."""
    if sys.modules.get("tensorflow") is None:
        return None
    return cast(Tracer, import_module("tf_perfhooks.frameworks.trace.tracer").TensorFlowTracer())
