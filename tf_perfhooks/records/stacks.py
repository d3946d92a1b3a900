"""Stacks as the log has them, and the files in which `faulthandler` leaves them when Python can't run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.masking import mask_text
from .health import CHECKPOINT, COMPILE, IDLE, PAUSE

#: Why `faulthandler` wrote: SIGTERM, a fatal signal such as SIGSEGV, or no Python thread could run.
TERMINATED, CRASHED, FROZEN = CAUSES = ("terminated", "crashed", "frozen")
DUMP_SUFFIX = ".stacks"

_MOST_FRAMES = 60
_MOST_BYTES = 1 << 20
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)$', re.MULTILINE)
_DUMPED_THREAD = re.compile(r"^(?=(?:Current thread|Thread|Stack) .*most recent call first)", re.MULTILINE)
_FATAL_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}
# Matched against a stack's text. Tracing comes last, since saving a model traces too.
_ACTIVITIES = {
    PAUSE: r'/(?:bdb|pydevd)\.py"',
    CHECKPOINT: r'/(?:tensorflow/python/(?:checkpoint|saved_model)|(?:tf_)?keras/(?:src/)?saving|orbax)/.*"'
    r'|/tensorflow/python/training/(?:saver|checkpoint_management|tracking/util)\.py"'
    r"|, in _?save(?:_\w+)?$",
    COMPILE: r", in (?:func_graph_from_py_func|backend_compile\w*)$",
    IDLE: r", in (?:on_train_end|_close_internal\n.*, in end)$",
}


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Dump(NamedTuple):
    """What one of a run's stack files holds."""

    cause: str
    #: The signal's name. None for FROZEN.
    signal: str | None
    stack: str
    threads: dict[str, str]
    #: When it was written, by the file system's clock.
    time: float


def stack_text(frames: Sequence[Frame]) -> str:
    """Like a traceback, with the innermost call last, but without source lines, which may hold secrets."""
    lines = [f'File "{file}", line {line}, in {function}' for file, line, function in frames]
    if len(lines) > _MOST_FRAMES:
        lines[_MOST_FRAMES // 3 : -2 * _MOST_FRAMES // 3] = [f"... {len(lines) - _MOST_FRAMES} more calls"]
    return mask_text("\n".join(lines))


def is_own_thread(frames: Sequence[Frame]) -> bool:
    """Whether the profiler has started the thread. Its stack tells a user nothing."""
    first = next((frame.file for frame in frames if not frame.file.endswith("threading.py")), "")
    return frames[0].file.endswith("threading.py") and "/tf_perfhooks/" in first


def with_python_ops(stack: str, others: Iterable[str]) -> str:
    """Adds the generators and `py_function`s that TensorFlow is running on its own threads."""
    return "\n".join([stack, *dict.fromkeys(each for each in others if "/ops/script_ops.py" in each)])


def activity_in(stack: str) -> str | None:
    """What the stack shows that may rightly take long: a checkpoint, tracing, a debugger, the end."""
    return next((name for name, sign in _ACTIVITIES.items() if re.search(sign, stack, re.MULTILINE)), None)


def dump_path(log: str | Path, run_id: str, cause: str) -> Path:
    return Path(_dump_name(log, run_id, cause))


def _dump_name(log: str | Path, run_id: str, cause: str) -> str:
    """A live view asks for thousands at each refresh, and `Path` is slow."""
    return f"{os.path.splitext(log)[0]}.{run_id}.{cause}{DUMP_SUFFIX}"


def read_dump(log: str | Path, run_id: str, cause: str) -> Dump | None:
    """None where the file beside the `log` is missing or empty, as it is while all is well."""
    try:
        if not (status := os.stat(path := _dump_name(log, run_id, cause))).st_size:
            return None
        with open(path, errors="replace") as file:
            text = file.read(_MOST_BYTES)
    except (OSError, ValueError):
        return None
    return parse_dump(text, cause, status.st_mtime)


def parse_dump(text: str, cause: str, time: float) -> Dump:
    head, *blocks = _DUMPED_THREAD.split(text)
    threads = {}
    for block in blocks:  # the main thread comes last
        found = _DUMPED_FRAME.findall(block)[::-1]
        frames = [Frame(file, int(line) if line.isdecimal() else 0, name) for file, line, name in found]
        if frames and not is_own_thread(frames):
            threads[block.partition(" (")[0].removeprefix("Current ").capitalize()] = stack_text(frames)
    stack = threads.popitem()[1] if threads else ""
    fatal = next((name for words, name in _FATAL_SIGNALS.items() if words in head), None)
    signal = "SIGTERM" if cause == TERMINATED else fatal
    return Dump(cause, signal, with_python_ops(stack, threads.values()), threads, time)
