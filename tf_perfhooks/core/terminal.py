"""What stdout and stderr need: text that can't steer a terminal, and writes that can't block training."""

from __future__ import annotations

import re
import select
import sys
from collections import deque
from contextlib import suppress
from typing import Any, Callable

from .outbox import Outbox, Sink

# Control characters, line separators, and the marks that reorder the text around them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, keep: str = "") -> str:
    r"""`text` with each control character that is not in `keep` spelled out, such as `\x1b`."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def wait_for_room(stream: Any, fallback: int) -> None:
    """Blocks until the stream's descriptor takes text. A tee has none, and is taken to write to `fallback`.

    A thread that blocked inside the stream would hold its lock, and Python aborts if that is held at exit.
    """
    try:
        descriptor = stream.fileno()
    except Exception:
        descriptor = fallback
    with suppress(OSError, ValueError, TypeError):  # it is closed, or `select` can't watch it
        select.select([], [descriptor], [])


class _Stderr(Sink[Callable[[], None]]):
    name = "stderr"

    def take(self, waiting: deque[Callable[[], None]]) -> int:
        if not waiting:
            return 0
        wait_for_room(sys.stderr, 2)
        waiting.popleft()()
        return 1


class _StderrOutbox(Outbox[Callable[[], None]]):
    idle_seconds = 0.0  # warnings are too rare to keep a thread for


_stderr = _StderrOutbox(_Stderr(), lambda topic, message: None)  # there is nowhere left to warn


def when_stderr_is_free(write: Callable[[], None]) -> None:
    """Calls `write` now or, if stderr is blocked, once it takes text again."""
    _stderr.put(write)


def print_to_stderr(text: str) -> None:
    """Prints in one write, without raising or blocking."""

    def write() -> None:
        with suppress(Exception):
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()

    when_stderr_is_free(write)
