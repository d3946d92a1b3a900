"""DLLogger's JSON stream: `DLLL {...}`, one record a line, written through."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cached_property
from operator import countOf
from typing import Any, TextIO

import msgspec

from ..core.values import plain
from .append_file import AppendFile
from .base import Backend

_SECOND = timedelta(seconds=1)
_SCALARS = frozenset({float, int, bool, str, type(None)})
_encode = msgspec.json.Encoder().encode
_spaced = msgspec.json.format


def exact_json(value: Any) -> bytes:
    return json.dumps(plain(value)).encode()


def _data(data: Any) -> bytes:
    """What `json.dumps` writes, several times as fast for a flat record.

    msgspec turns NaN into null and leaves text unescaped, so such records go the standard library's way.
    """
    try:
        values = data.values()
        if _SCALARS.issuperset(map(type, values)):
            text = _encode(data)
            if text.isascii() and (text.find(b"null") < 0 or text.count(b"null") == countOf(values, None)):
                return _spaced(text, indent=0)
    except Exception:
        pass
    return exact_json(data)


def _step(step: Any) -> bytes:
    if type(step) is tuple and len(step) == 2 and type(step[0]) is type(step[1]) is int:
        return b"[%d, %d]" % step
    return b"%d" % step if type(step) is int else exact_json(step)


class JSONStreamBackend(Backend):
    """Touches no file before its first record, so every rank may construct one for the same path."""

    inline = True

    def __init__(self, verbosity: int, filename: str | os.PathLike[str], append: bool = False) -> None:
        super().__init__(verbosity)
        self._filename = filename
        self._lines = AppendFile(filename, replace=not append)
        self._second = (datetime.max, datetime.min, b"")

    @cached_property
    def file(self) -> TextIO:
        """The open file, for subclasses that write lines of their own."""
        return open(os.dup(self._lines.fileno()), "a", buffering=1, encoding="utf-8")

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        start, end, template = self._second
        if timestamp.tzinfo or not start <= timestamp < end:
            template = self._new_second(timestamp)
        micro = b"%06d" % timestamp.microsecond
        self._lines.write(template % (micro, micro, elapsedtime, _step(step), _data(data)))

    def metadata(
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        record = {
            "timestamp": f"{timestamp.timestamp():.6f}",
            "elapsedtime": f"{elapsedtime:.6f}",
            "datetime": timestamp.astimezone().isoformat(" ", "microseconds"),
            "type": "METADATA",
            "metric": metric,
            "metadata": metadata,
        }
        self._lines.write(b"DLLL %b\n" % exact_json(record))

    def flush(self) -> None:
        self._lines.check()

    def close(self) -> None:
        self._lines.close()

    def _new_second(self, timestamp: datetime) -> bytes:
        """Formats the time once a second, which is also often enough to notice a deleted file."""
        start = timestamp.replace(microsecond=0)
        local = start.astimezone().isoformat(" ")
        template = (
            f'DLLL {{"timestamp": "{start.timestamp():.0f}.%b", "datetime": "{local[:19]}.%b{local[19:]}", '
            '"elapsedtime": "%.6f", "type": "LOG", "step": %b, "data": %b}\n'
        ).encode()
        if not start.tzinfo:
            self._second = (start, start + _SECOND, template)
        self._lines.check()
        return template
