"""When a wait for the next step counts as a hang, and how the process words it."""

from __future__ import annotations

import math
import os
import platform
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec

from ...records import RecordKind, keys, record_kind
from ...records.bookkeeping import read_bookkeeping
from ...records.health import BUSY_PERCENT, LEAST_HANG_AFTER, SETUP, Heartbeat, Stall

#: How many times its longest gap between steps a run may wait, unless `hang_after` is given.
_GAPS = 5
#: A stack is logged this early, since Gloo ends a hung job after 30 s.
_FIRST_LOOK = 10.0
#: How many times the limit a first step may take by default, and a step of an evaluation within training.
_FIRST_STEP, _NESTED = 5, 10
#: CPU time is counted in ticks of 10 ms, so a share of fewer seconds than this would be noise.
_CPU_SPAN = 0.5
#: The training thread is at work if it uses this share of a core over so many seconds. A loop that feeds a
#: GPU takes little. After the longest wait, it is taken to be going round in circles.
_OWN_SHARE, _OWN_SPAN, _LONGEST_OWN_WORK = 0.002, 5.0, 3600.0
_TAIL_BYTES = 1 << 18
_DOING = {
    "input": "It is waiting for input",
    "compute": "It is computing",
    "communication": "It is waiting for other ranks, so the cause may be on one of them",
    "host": "It is in Python code outside the model's step",
}


class HangRule:
    """Is told how time passes, and keeps no clock of its own."""

    def __init__(self, hang_after: float | None) -> None:
        self._given = hang_after
        #: Seconds between two looks at the run.
        self.tick = min(max(self.limit_for(0.0) / 8, 0.01), 1.0)
        self._waited = self._longest = self._first_step = 0.0

    def limit_for(self, gap: float) -> float:
        return self._given or max(LEAST_HANG_AFTER, _GAPS * gap)

    @property
    def limit(self) -> float:
        """The first step counts, since XLA may take as long again for a batch of a new shape."""
        return self.limit_for(max(self._longest, self._first_step))

    @property
    def first_look(self) -> float:
        return min(self.limit / 2, max(_FIRST_LOOK, 2 * self._longest))

    def restart(self) -> None:
        """A step has ended, or the wait so far has had a good reason."""
        self._longest, self._waited = max(self._longest, self._waited), 0.0

    def is_hang(self, seconds: float, activity: str, modes: list[str], *, is_busy: bool) -> bool:
        """Adds `seconds` without a step. `modes` are those of the running segments, outermost first."""
        seconds = min(seconds, 2 * self.tick)  # a longer gap means that the whole process was suspended
        limit, patience = self.limit, math.inf
        if activity == SETUP and is_busy:
            self._first_step += seconds * bool(modes)
        elif activity == SETUP:
            patience = self._given or (_FIRST_STEP * limit if modes else math.inf)
        elif [activity] == modes[-1:]:
            patience = limit if len(modes) == 1 else _NESTED * limit
        self._waited = self._waited + seconds if patience < math.inf else 0.0
        return self._waited >= patience


class CpuUse:
    """Tells a process that works from one that waits. Children that have ended count, as a compiler's."""

    def __init__(self, now: float) -> None:
        self._since, self._used, self._is_busy = now, sum(os.times()[:4]), True

    def is_busy(self, now: float) -> bool:
        if now - self._since >= _CPU_SPAN:
            used = sum(os.times()[:4])
            self._is_busy = 100 * (used - self._used) >= BUSY_PERCENT * (now - self._since)
            self._since, self._used = now, used
        return self._is_busy


class OwnWork:
    """Tells whether the thread that made it is at work between two steps, as on an evaluation of its own."""

    def __init__(self) -> None:
        self.is_going_on = False
        self._clock: int | None = None
        self._since = self._used = 0.0
        with suppress(AttributeError, OSError):  # not every system has it
            self._clock = time.pthread_getcpuclockid(threading.get_ident())

    def look(self, age: float) -> None:
        """`age` is the seconds since the last step."""
        is_new_wait, span = age < _OWN_SPAN / 2, age - self._since
        if self._clock is None or not (is_new_wait or abs(span) >= _OWN_SPAN):
            return
        self.is_going_on = False
        with suppress(OSError):  # the thread has ended
            used = time.clock_gettime(self._clock)
            if not is_new_wait and age < _LONGEST_OWN_WORK:
                self.is_going_on = used - self._used >= _OWN_SHARE * span
            self._since, self._used = age, used


def hang_message(stall: Stall, rank: int) -> str:
    since = f"since step {stall.step}" if stall.step else "and is still before its first"
    lines = [
        f"tf_perfhooks: rank {rank} on {platform.node()} seems to hang. It has finished no step for "
        f"{stall.seconds:.0f} s, {since}. {_DOING.get(stall.phase or '', 'Its stack shows where it is')}. "
        "The job is left running. If such a wait is normal, raise hang_after or put it in paused()."
    ]
    others = {name: stack for name, stack in stall.threads.items() if stack not in stall.stack}
    for name, stack in {"Training": stall.stack, **others}.items():
        lines += [f"{name} (most recent call last):", *(f"  {line}" for line in stack.splitlines())]
    return "\n".join(lines)


def last_record(path: str) -> dict[str, Any]:
    """The last whole line of a log, or nothing."""
    with suppress(OSError, IndexError, msgspec.DecodeError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        return msgspec.json.decode(file.read().split(b"\n")[-2][len("DLLL ") :], type=dict)
    return {}


def is_chief_working(own_log: str, interval: float | None) -> bool:
    """Whether rank 0's log shows it evaluating, saving or the like, for which the other ranks must wait."""
    path = os.path.join(os.path.dirname(own_log), keys.log_file_name(0))
    record = last_record(path)
    if "data" not in record or (
        interval and os.path.getmtime(own_log) - os.path.getmtime(path) > 3 * interval + 2
    ):
        return False
    data = record["data"]
    kind = record_kind(record["step"], data)
    if kind is RecordKind.SYSTEM and (beat := Heartbeat.from_data(data)):
        return beat.is_working(data.get("cpu_percent"))
    if kind is RecordKind.BOOKKEEPING and isinstance(stall := read_bookkeeping(data), Stall):
        return not stall.is_hang and stall.activity != keys.TRAIN
    return kind in (RecordKind.EVAL, RecordKind.PREDICT)
