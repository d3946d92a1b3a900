"""What has to happen in a forked child, and at the process's exit."""

from __future__ import annotations

import atexit
import os
import weakref
from typing import Callable, Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replaces the locks that another thread may have held, and forgets what the parent will write."""


_forkables: weakref.WeakSet[Forkable] = weakref.WeakSet()
_at_exit: dict[Callable[[], None], None] = {}


def watch_forks(forkable: Forkable) -> None:
    _forkables.add(forkable)


def at_exit(function: Callable[[], None]) -> None:
    """Like `atexit.register`, but once for each function, and `exit_first` can move it."""
    if function not in _at_exit:
        _at_exit[function] = None
        exit_first()


def not_at_exit(function: Callable[[], None]) -> None:
    _at_exit.pop(function, None)


def exit_first() -> None:
    """Puts our exit functions before all others so far, which may close a backend's file or client."""
    atexit.register(_exit)


def _exit() -> None:
    while _at_exit:
        _at_exit.popitem()[0]()


def _after_fork() -> None:
    for forkable in list(_forkables):
        forkable.after_fork()


exit_first()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
