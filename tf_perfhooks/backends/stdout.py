"""DLLogger's stdout lines: `DLL time - step name : value unit`."""

from __future__ import annotations

import io
import os
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Callable

from ..core.errors import warn
from ..core.outbox import Sink
from ..core.shortening import LINE_LIMIT, Shortener
from ..core.terminal import printable, wait_for_room
from ..core.values import SCALAR_TYPES, to_builtin
from .append_file import is_on_network
from .base import Backend, CopiedAsSettings, RecordOutbox
from .line_templates import Filler, filler_for

#: A pipe takes this many bytes in one piece, and without blocking once it has room.
_PIPE_BYTES = 4096
_NUMBER_TYPES = frozenset({float, int, type(None)})
_MOST_FILLERS = 100
_SECOND = timedelta(seconds=1)


def default_step_format(step: Any) -> str:
    return str(step)


def default_metric_format(metric: str, metadata: Mapping[str, Any], value: Any) -> str:
    if not metadata and type(value) in SCALAR_TYPES:
        return f"{metric} : {value} "
    if hasattr(value, "shape"):
        value = to_builtin(value)
    try:
        text = ("{" + metadata.get("format", "") + "}").format(value)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        text = str(value)  # the format is not for this value
    return f"{metric} : {text} {metadata.get('unit', '')}"


def default_prefix_format(timestamp: datetime) -> str:
    return f"DLL {timestamp} - "


class _Stdout(Sink[tuple[Any, bytes]]):
    """Takes lines, each with the object that was `sys.stdout` when it was logged."""

    name = "stdout"

    def take(self, waiting: deque[tuple[Any, bytes]]) -> int:
        count = left = len(waiting)
        if count == 1 and self.is_local:
            _write(*waiting.popleft())
            return 1
        while left:
            out = waiting[0][0]
            if not self.is_local:
                wait_for_room(out, 1)
            data, left = waiting.popleft()[1], left - 1
            while left and waiting[0][0] is out and len(data) + len(waiting[0][1]) <= _PIPE_BYTES:
                data, left = data + waiting.popleft()[1], left - 1
            _write(out, data)
        return count


@lru_cache(maxsize=1)
def _is_local_file(out: io.TextIOWrapper) -> bool:
    if out.closed or not out.seekable():
        return False
    with suppress(OSError):  # it wraps a buffer in memory
        return not is_on_network(os.fstat(out.fileno()).st_dev)
    return True


def _encoding(out: Any) -> str:
    return getattr(out, "encoding", None) or "utf-8"


def _write(out: Any, data: bytes) -> None:
    is_replaced = out is not sys.__stdout__ or "write" in vars(out)  # by a notebook, a test or a tee
    try:
        if is_replaced:
            out.write(data.decode(_encoding(out)))
            out.flush()
            return
        # Past Python's buffer, which a signal handler can't enter and a forked child would print again.
        try:  # noqa: SIM105  `suppress` is slower than the write
            out.flush()
        except RuntimeError:
            pass
        while data:
            try:
                data = data[os.write(out.fileno(), data) :]
            except BlockingIOError:  # the launcher has made the pipe non-blocking
                wait_for_room(out, 1)
    except BrokenPipeError:
        # Unwritten text would fail again at exit, and turn a finished run into exit status 120.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), out.fileno())
        warn("stdout's pipe has closed. Training and the other backends go on.")


STDOUT = RecordOutbox(_Stdout())


def print_line(line: str, step: Any = None, data: Mapping[str, Any] | None = None) -> None:
    """Prints in one write, so that a launcher's pipe neither delays nor splits the line."""
    if (out := sys.stdout) is not None:
        STDOUT.sink.is_local = (
            type(out) is io.TextIOWrapper and "write" not in vars(out) and _is_local_file(out)
        )
        STDOUT.put((out, f"{line}\n".encode(_encoding(out), "backslashreplace")), step, data)


def _as_text(value: Any, keep: str = "") -> Any:
    """The value itself, unless it would print as control characters."""
    text = str(to_builtin(value) if hasattr(value, "shape") else value)
    return value if text.isprintable() else printable(text, keep)


class StdOutBackend(CopiedAsSettings, Backend):
    inline = True
    _OPEN_STATE: tuple[str, ...] = ("_shortener", "_fillers", "_second")
    #: The control characters that a value may keep. DLLogger prints a text of several lines as such.
    _KEPT = "\n\t"

    def __init__(
        self,
        verbosity: int,
        step_format: Callable[[Any], str] = default_step_format,
        metric_format: Callable[[str, Mapping[str, Any], Any], str] = default_metric_format,
        prefix_format: Callable[[datetime], str] = default_prefix_format,
    ) -> None:
        super().__init__(verbosity)
        self.step_format = step_format
        self.metric_format = metric_format
        self.prefix_format = prefix_format
        self._metadata: defaultdict[str, dict[str, object]] = defaultdict(dict)
        self._reset()

    def _reset(self) -> None:
        self._shortener = Shortener("text")
        self._fillers: dict[tuple[str, ...], Filler] = {}
        #: The last record's second, its end, and the template of its prefix.
        self._second = (datetime.max, datetime.min, "")

    def metadata(
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        self._metadata[metric].update(metadata)
        if "unit" in metadata:
            self._metadata[metric]["unit"] = _as_text(metadata["unit"])
        self._fillers = {}

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        print_line(self.format(timestamp, step, data), step, data)

    def flush(self) -> None:
        STDOUT.flush()

    def format(self, timestamp: datetime, step: Any, data: Mapping[str, Any]) -> str:
        """Control characters in the record are spelled out. Colours that the formats add are left alone."""
        start, end, second = self._second
        if self.prefix_format is not default_prefix_format or timestamp.tzinfo or not timestamp.microsecond:
            prefix = self.prefix_format(timestamp)
        else:
            if not start <= timestamp < end:
                start = timestamp.replace(microsecond=0)
                self._second = (start, start + _SECOND, second := f"DLL {start}.%06d - ")
            prefix = second % timestamp.microsecond
        step_text = self.step_format(printable(step) if type(step) is str else step)
        values, metrics = tuple(data.values()), ""
        if self.metric_format is default_metric_format and _NUMBER_TYPES.issuperset(map(type, values)):
            try:
                metrics = (self._fillers.get(names := tuple(data)) or self._new_filler(names))(values)
            except (TypeError, ValueError, OverflowError):  # a format is not for its value
                metrics = ""
        return f"{prefix}{step_text} {metrics or self._metrics(data)}"

    def _new_filler(self, names: tuple[str, ...]) -> Filler:
        if len(self._fillers) >= _MOST_FILLERS:
            self._fillers = {}
        if type(self).metadata is not StdOutBackend.metadata:  # a subclass may change a unit unnoticed
            return lambda values: ""
        fillers = self._fillers  # `metadata` may replace them meanwhile
        fillers[names] = filler = filler_for(names, [self._metadata[name] for name in names])
        return filler

    def _metrics(self, data: Mapping[str, Any]) -> str:
        metadata, show = self._metadata, self.metric_format
        metrics = " ".join([show(key, metadata[key], value) for key, value in data.items()])
        if len(metrics) > LINE_LIMIT or not metrics.isprintable():
            data = self._shortener.fit(data) if len(metrics) > LINE_LIMIT else data
            pairs = data.items()
            metrics = " ".join([show(_as_text(k), metadata[k], _as_text(v, self._KEPT)) for k, v in pairs])
        return metrics
