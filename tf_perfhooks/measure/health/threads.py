"""Where the process's threads are, and where an exception came from."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from traceback import walk_stack, walk_tb
from types import FrameType

from ...core.masking import mask_text
from ...records.health import IDLE
from ...records.keys import PREDICT
from ...records.stacks import Frame, activity_in, is_own_thread, stack_text, with_python_ops

_MOST_THREADS = 32
_MOST_CHARACTERS = 4000


def thread_activity(thread: threading.Thread, stage: str) -> str:
    """What the training thread's stack adds to the `stage` that its segments tell."""
    calls = _calls(sys._current_frames().get(thread.ident or 0))
    is_at_prompt = hasattr(sys, "ps1") and not any(
        frame.f_globals is vars(sys.modules["__main__"]) for frame, _ in calls
    )
    stack = stack_text(_frames(calls))
    # An Estimator predicts in a generator, which the program may keep for later.
    is_put_aside = stage == PREDICT and not re.search(r"/(?:tensorflow|(?:tf_)?keras)/", stack)
    return IDLE if is_at_prompt or is_put_aside or not thread.is_alive() else activity_in(stack) or stage


def thread_stacks(training: threading.Thread) -> tuple[str, dict[str, str]]:
    """The training thread's stack, and the others' by name. Of threads at the same place, one is given."""
    found = {ident: _frames(_calls(frame)) for ident, frame in sys._current_frames().items()}
    stack = stack_text(found.pop(training.ident or 0, []))
    names = {thread.ident: mask_text(thread.name) for thread in threading.enumerate()}
    by_stack = {stack_text(frames): ident for ident, frames in found.items() if not is_own_thread(frames)}
    others = {
        f"{names.get(ident, 'Thread')} {ident:#x}": text
        for text, ident in [*by_stack.items()][:_MOST_THREADS]
    }
    return with_python_ops(stack, by_stack), others


def exception_stack(error: BaseException) -> str:
    """From the program's start, also for an exception that has not yet come up that far."""
    traceback = error.__traceback__
    outer = _calls(traceback.tb_frame.f_back) if traceback else []
    return stack_text(_frames([*outer, *walk_tb(traceback)]))


def exception_message(error: BaseException) -> str | None:
    """A long one keeps both ends, since TensorFlow puts the cause last."""
    with suppress(Exception):
        text, half = mask_text(_without_source_lines(str(error))), _MOST_CHARACTERS // 2
        return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}\n...\n{text[-half:]}"
    return None


def _without_source_lines(message: str) -> str:
    """TensorFlow's messages quote tracebacks, in which a source line is indented under its `File` line."""
    kept, depth = [], None
    for line in message.splitlines():
        text = line.lstrip()
        indent = len(line) - len(text)
        if text.startswith('File "'):
            depth = indent
        elif depth is not None and indent > depth:
            continue
        elif text:
            depth = None
        if text:
            kept.append(line)
    return "\n".join(kept)


def _calls(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    return [*walk_stack(innermost)][::-1] if innermost else []


def _frames(calls: Iterable[tuple[FrameType, int]]) -> list[Frame]:
    return [Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in calls]
