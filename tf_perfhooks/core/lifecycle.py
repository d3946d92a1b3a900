"""What has to happen in a forked child, and at the process's exit."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections import OrderedDict
from importlib import import_module
from typing import Callable, Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replaces the locks that another thread may have held, and forgets what the parent will write."""


_forkables: weakref.WeakSet[Forkable] = weakref.WeakSet()
#: Each function, and the process that registered it.
_at_exit: OrderedDict[Callable[[], None], int] = OrderedDict()
_finalized_children: set[int] = set()


def watch_forks(forkable: Forkable) -> None:
    _forkables.add(forkable)


def at_exit(function: Callable[[], None], *, last: bool = False) -> None:
    """Like `atexit.register`, but once for each function, and `exit_first` can move it.

    With `last` it also runs after those that were registered before it.
    """
    if function not in _at_exit:
        _at_exit[function] = os.getpid()
        if last:
            _at_exit.move_to_end(function, last=False)
        exit_first()


def not_at_exit(function: Callable[[], None]) -> None:
    _at_exit.pop(function, None)


def exit_first() -> None:
    """Puts our exit functions before all others so far, which may close a backend's file or client."""
    atexit.unregister(_exit)
    atexit.register(_exit)
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process() and os.getpid() not in _finalized_children:
        _finalized_children.add(os.getpid())  # a child of `multiprocessing` skips `atexit`
        import_module("multiprocessing.util").Finalize(None, _exit, [os.getpid()], exitpriority=1)


def has_crashed() -> bool:
    """At exit: whether an exception has ended the program."""
    if (error := sys.exc_info()[1]) is not None:  # only a child of `multiprocessing` is still handling it
        return not isinstance(error, SystemExit) or bool(error.code)
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def _exit(only_of: int | None = None) -> None:
    """A child of `multiprocessing` runs only the functions that it has registered itself."""
    while due := [each for each, process in list(_at_exit.items()) if only_of in (None, process)]:
        not_at_exit(due[-1])
        due[-1]()


def _after_fork() -> None:
    for forkable in list(_forkables):
        forkable.after_fork()


exit_first()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
