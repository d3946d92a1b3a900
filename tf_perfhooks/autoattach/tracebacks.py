"""Keeps the profiler's wrappers out of the traceback of an exception that ends the program or a thread."""

from __future__ import annotations

import sys
import threading
from functools import cache
from types import TracebackType
from typing import Any


@cache
def hide_our_frames() -> None:
    """Wraps Python's two hooks, once."""
    show, show_for_thread = sys.excepthook, threading.excepthook

    def show_without(kind: Any, error: BaseException, traceback: TracebackType | None) -> None:
        _strip(error, set())
        show(kind, error, _without_ours(traceback))

    def show_for_thread_without(failure: Any) -> None:
        _strip(failure.exc_value, set())
        show_for_thread(failure)

    sys.excepthook, threading.excepthook = show_without, show_for_thread_without


def _strip(error: BaseException | None, seen: set[int]) -> None:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        error.with_traceback(_without_ours(error.__traceback__))
        _strip(error.__cause__, seen)
        _strip(error.__context__, seen)


def _without_ours(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if not str(traceback.tb_frame.f_globals.get("__name__")).startswith("tf_perfhooks."):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback
