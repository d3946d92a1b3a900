"""Reads from the stack what the user's loop is doing, where nothing else says."""

from __future__ import annotations

import dis
import inspect
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType


class LoopPosition:
    """Where a thread is now, to tell later whether it is still inside a loop around that place."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._places = list(_places(sys._getframe()))

    def has_been_left(self) -> bool:
        now = list(_places(sys._current_frames().get(self._thread)))
        for (code, before), (code_now, offset) in zip(reversed(self._places), reversed(now)):
            if code is not code_now:
                break
            if any(
                start <= min(before, offset) and max(before, offset) <= end for start, end in _loops(code)
            ):
                return False
        return True


def _places(frame: FrameType | None) -> Iterator[tuple[CodeType, int]]:
    while frame is not None:
        yield frame.f_code, frame.f_lasti
        frame = frame.f_back


def _loops(code: CodeType) -> Iterator[tuple[int, int]]:
    """The first and last offsets of each loop, which is what a backward jump makes."""
    for each in dis.get_instructions(code):
        if each.opcode in (*dis.hasjrel, *dis.hasjabs) and each.argval < each.offset:
            yield each.argval, each.offset


def left_without_error(frame: FrameType | None) -> bool | None:
    """Whether the loop in `frame` dropped its iterator by `break` or `return`, or None if that can't be told.

    A generator is closed in the same way by those and by an exception. Only the instruction that the loop's
    frame has stopped at differs.
    """
    while frame is not None and frame.f_code.co_flags & inspect.CO_GENERATOR:  # wrappers such as tqdm
        frame = frame.f_back
    if frame is None:
        return None
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if instruction.startswith(("POP_TOP", "POP_ITER", "FOR_ITER", "END_FOR")):
        return True
    return False if instruction == "RAISE_VARARGS" else None
