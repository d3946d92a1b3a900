"""Has `faulthandler` write the stacks where no Python code can run, and leaves the program's signals alone.

A Python handler would keep SIGTERM from ending a process that is blocked in TensorFlow. `faulthandler`
writes from C, and then passes the signal on to whatever would have had it.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

from ...records.stacks import CAUSES, CRASHED, FROZEN, TERMINATED, Dump, dump_path, read_dump

_DEFAULT, _IGNORE = 0, 1
_CLOCK_THREAD_CPUTIME_ID, _SIGEV_THREAD_ID = 3, 4
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t)(
    ("PyOS_setsig", ctypes.pythonapi)
)
#: Elsewhere there are no such timers, and a hang with the GIL held or a signal leaves no stack.
IS_SUPPORTED = sys.platform == "linux"


class _Target:
    """A descriptor that only `faulthandler` holds. If it is gone, the program has given it another file."""

    def __init__(self) -> None:
        self.descriptor = os.open(os.devnull, os.O_WRONLY)
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def fileno(self) -> int:
        return self.descriptor

    def point_at(self, path: str | os.PathLike[str]) -> None:
        opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(opened, self.descriptor, inheritable=False)
        os.close(opened)


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_char * 64),
    )


@cache
def _timers() -> Any:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1")


def _fatal_handlers() -> list[int]:
    return [_get_handler(signal.Signals[f"SIG{name}"]) for name in ("SEGV", "ABRT", "BUS", "ILL", "FPE")]


class Dumps:
    """The handlers and files of one run. Only `open`, `take` and `remove_files` touch the disk.

    A hang with the GIL held is caught by a timer that signals the watching thread alone, so that it
    interrupts none of the program's calls. `dump_traceback_later` would cancel the program's own timeout.
    The timer counts that thread's CPU time, which it spends on polling for the GIL. One on the wall clock
    would also fire after a suspension or a slow write, and reading running threads' stacks can crash.
    """

    def __init__(self) -> None:
        self._targets: weakref.WeakValueDictionary[str, _Target] = weakref.WeakValueDictionary()
        self._log: tuple[str, str] | None = None
        self._timers: list[ctypes.c_void_p] = []
        self._alarm, self._handler, self._fatal = signal.SIGRTMAX - 3, -1, _fatal_handlers()
        if _get_handler(self._alarm) != _DEFAULT:
            return
        faulthandler.register(self._alarm, self._target(FROZEN))
        self._handler = _get_handler(self._alarm)
        # A runtime with a handler of its own, such as Java's, may recover from SIGSEGV.
        if not faulthandler.is_enabled() and self._fatal[0] == _DEFAULT:
            faulthandler.enable(self._target(CRASHED))
            self._fatal = _fatal_handlers()
        self.catch_sigterm()

    def catch_sigterm(self) -> None:
        """Goes in front of whatever handles SIGTERM now, unless native code has replaced our handler."""
        handler = _get_handler(signal.SIGTERM)
        if FROZEN not in self._targets or handler == self._handler:
            return
        target = self._targets.get(TERMINATED)
        if handler != _IGNORE and self._release_sigterm():
            # Reading the stacks of running threads can crash, so only a dying process gives them all.
            target = target or self._target(TERMINATED)
            faulthandler.register(signal.SIGTERM, target, all_threads=handler == _DEFAULT, chain=True)
            if callable(signal.getsignal(signal.SIGTERM)):  # or it would wait for a blocked read to end
                signal.siginterrupt(signal.SIGTERM, True)

    def open(self, log: str, run_id: str) -> None:
        """For the thread that will call `postpone`."""
        self._log = log, run_id
        event, timer = (
            _SignalEvent(None, self._alarm, _SIGEV_THREAD_ID, threading.get_native_id()),
            ctypes.c_void_p(),
        )
        if FROZEN in self._targets and not _timers().timer_create(
            _CLOCK_THREAD_CPUTIME_ID, ctypes.byref(event), ctypes.byref(timer)
        ):
            self._timers.append(timer)
        for cause, target in list(self._targets.items()):
            target.point_at(dump_path(log, run_id, cause))

    def postpone(self, seconds: float) -> None:
        """The stacks are written unless this is called again within `seconds` of the thread's CPU time."""
        for timer in self._timers[:]:
            when = (ctypes.c_long * 4)(0, 0, int(seconds), int(seconds % 1 * 1e9))
            _timers().timer_settime(timer, 0, when, None)

    def has(self, cause: str) -> bool:
        target = self._targets.get(cause)
        return target is not None and os.fstat(target.descriptor).st_size > 0

    def take(self, cause: str) -> Dump | None:
        """Reads a file and empties it."""
        if not (self._log and (target := self._targets.get(cause)) and self.has(cause)):
            return None
        dump = read_dump(*self._log, cause)
        os.ftruncate(target.descriptor, 0)
        return dump

    def release(self, *, is_forked: bool = False) -> None:
        """Gives the signals back. A handler that another has been put in front of stays, and says nothing."""
        while self._timers and not is_forked:  # a child inherits no timer
            _timers().timer_delete(self._timers.pop())
        for target in list(self._targets.values()):
            target.point_at(os.devnull)
        self._release_sigterm()
        if CRASHED in self._targets and _fatal_handlers() == self._fatal:
            faulthandler.disable()
        if FROZEN in self._targets:
            faulthandler.unregister(self._alarm)
        self._targets.clear()

    def remove_files(self) -> None:
        for cause in CAUSES:
            with suppress(OSError):
                if self._log:
                    os.unlink(dump_path(*self._log, cause))

    def _target(self, cause: str) -> Any:
        target = self._targets[cause] = _Target()
        if self._log:
            with suppress(OSError):
                target.point_at(dump_path(*self._log, cause))
        return target

    def _release_sigterm(self) -> bool:
        """`unregister` brings back the handler from before ours, so a later one has to be put back."""
        if TERMINATED not in self._targets:
            return True
        handler = _get_handler(signal.SIGTERM)
        if handler not in (self._handler, _DEFAULT, _IGNORE, _get_handler(signal.SIGINT)):
            return False  # native code's, which may call ours
        faulthandler.unregister(signal.SIGTERM)
        if handler != self._handler:
            _set_handler(signal.SIGTERM, handler)
        return True
