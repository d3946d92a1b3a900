"""Tells a process from any other that has had its id, so that a reader on its machine can see if it lives."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

_START_TICKS = 19


def identity() -> str | None:
    """This process's machine and start time. None where there is no `/proc`."""
    with suppress(OSError):
        return f"{_machine()}-{_status('self')[_START_TICKS]}"
    return None


def start_time() -> float | None:
    """When this process began, on the wall clock. psutil's answer can be a second off."""
    if sys.platform == "linux":
        with suppress(OSError):
            since_boot = int(_status("self")[_START_TICKS]) / os.sysconf("SC_CLK_TCK")
            return time.time() - max(time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot, 0.0)
    return None


def process_state(pid: int, identity: str | None) -> Literal["alive", "stopped", "gone"] | None:
    """None where it can't be seen, as from another host or container."""
    machine, _, start = (identity or "").partition("-")
    with suppress(OSError):
        if machine == _machine() and pid > 0:
            try:
                os.kill(pid, 0)  # sends nothing, and sees the processes that `/proc` hides
            except (ProcessLookupError, OverflowError):
                return "gone"
            except PermissionError:
                pass
            status = _status(pid)
            if status[_START_TICKS] != start or status[0] in "ZX":
                return "gone"
            return "stopped" if status[0] in "Tt" else "alive"
    return None


@cache
def _machine() -> str:
    """The same for two processes that see the same process ids and start times."""
    spaces = [
        os.readlink(link) for name in ("pid", "time") if os.path.islink(link := f"/proc/self/ns/{name}")
    ]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{spaces}".encode()).hexdigest()[:12]


def _status(pid: int | str) -> list[str]:
    """The fields that follow the process's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")[2].split()
