"""What a process says of its own state: that it lives, that it is stuck, that it goes on, and how it died."""

# msgspec evaluates these annotations, which on Python 3.9 rules out `X | None`.
from collections.abc import Mapping
from typing import Any, ClassVar, Optional

import msgspec

from . import keys
from .keys import Data

# What a process can be doing, beside `keys.TRAIN`, `keys.EVAL` and `keys.PREDICT`.
#: Everything up to the end of a segment's first step.
SETUP = "setup"
PAUSE, COMPILE, CHECKPOINT = "pause", "compile", "checkpoint"
#: The loop is over, but its profiler has not been closed.
IDLE = "idle"
#: The training thread is at work in the program's own code between two steps.
BUSY = "busy"

# The kinds of `Death`.
EXCEPTION, SIGNAL, EXIT = "exception", "signal", "exit"
#: The profiler was constructed and never used. That is no run, and readers leave it out.
UNUSED = "unused"

#: The fewest seconds without a step that count as a hang, unless `hang_after` is given.
LEAST_HANG_AFTER = 60.0
#: From this share of a core on, a process that is setting up is taken to be working, not waiting.
BUSY_PERCENT = 20.0


class Heartbeat(msgspec.Struct):
    """The keys of a SYSTEM record that are no metrics. Only the rank's own file gets them."""

    activity: str
    #: The part of the step that is running, or None where that can't be told.
    phase: Optional[str]
    #: Seconds since a step of any mode ended, or before the first since the profiler or the segment started.
    step_age: float
    #: The seconds without a step that count as a hang at this point of the run.
    hang_after: float
    #: In bytes, the limit of the control group or the host that is nearest, and what is left of it.
    memory_limit: Optional[int] = None
    memory_free: Optional[int] = None
    #: How many processes of its control group the kernel has killed for memory since the profiler started.
    oom_kills: Optional[int] = None

    def to_data(self) -> Data:
        return msgspec.structs.asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Optional["Heartbeat"]:
        """None for a SYSTEM record without one."""
        try:
            return msgspec.convert(data, cls, strict=False)
        except msgspec.ValidationError:
            return None

    def is_working(self, cpu_percent: Optional[float]) -> bool:
        """Whether the process is doing something that may rightly keep the other ranks waiting."""
        if self.activity == SETUP:
            return (cpu_percent or 0.0) >= BUSY_PERCENT
        return self.activity not in (keys.TRAIN, IDLE)


#: The keys of a SYSTEM record that are not to be averaged.
NOT_METRICS = frozenset({keys.LAST_STEP, *Heartbeat.__struct_fields__})


class _Event(msgspec.Struct):
    key: ClassVar[str]

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {self.key: msgspec.structs.asdict(self)}


class ProcessInfo(_Event):
    """Follows the run's first record. A log without it is from a release that had no heartbeat."""

    key: ClassVar[str] = keys.PROCESS
    pid: int
    #: When the operating system started the process, by the clock of the records' `timestamp`.
    started: Optional[float]
    #: Seconds between heartbeats, or None if there are none.
    interval: Optional[float]
    #: As the user gave it.
    hang_after: Optional[float]
    #: For `core.process.process_state`.
    identity: Optional[str] = None


class Stall(_Event):
    """No step has ended for a long time. One wait has at most two: a first look, and then the hang."""

    key: ClassVar[str] = keys.STALL
    #: Whether the process has reported it as a hang. If not, it may be a long checkpoint, for example.
    is_hang: bool
    #: The last finished training step.
    step: int
    activity: str
    phase: Optional[str]
    #: The `step_age` so far.
    seconds: float
    #: The training thread's stack, followed by the Python code that TensorFlow is running for it.
    stack: str
    #: The stacks of the other threads, by name.
    threads: dict[str, str] = {}


class Recovery(_Event):
    """The wait of the `Stall` before it is over."""

    key: ClassVar[str] = keys.RECOVERY
    #: The last training step before the wait.
    step: int
    seconds: float


class Death(_Event):
    """The run has ended without its summary. A later step or segment means that the program went on."""

    key: ClassVar[str] = keys.DEATH
    kind: str
    #: The last finished training step.
    step: int
    activity: str
    phase: Optional[str] = None
    #: The exception's class, or the signal's name.
    name: Optional[str] = None
    message: Optional[str] = None
    stack: Optional[str] = None
    #: The `step_age` at that time.
    seconds: Optional[float] = None


EVENTS: dict[str, Any] = {kind.key: kind for kind in (ProcessInfo, Stall, Recovery, Death)}
