"""DLLogger's JSON stream: `DLLL {...}`, one record a line, written through."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cached_property
from math import fsum, isfinite
from operator import countOf
from typing import Any, TextIO

import msgspec

from ..core.errors import Warnings
from ..core.shortening import LINE_LIMIT, Shortener
from ..core.values import number_type, to_builtin
from ..records import RecordKind, keys, record_kind
from .append_file import AppendFile, FileOutbox, file_version
from .base import Backend, CopiedAsSettings

#: A large model's histograms are many short lists, none of which can be spared.
_HISTOGRAM_LIMIT = 8 * LINE_LIMIT
_INT = frozenset({int})
_SECOND = timedelta(seconds=1)
_DIGITS = [b"%03d" % number for number in range(1000)]
# A profiler has a backend for each run, and a failing file is worth one warning in all.
_warnings_by_path: defaultdict[str, Warnings] = defaultdict(Warnings)


def _as_number(value: Any) -> Any:
    """Takes NumPy's scalars, and raises TypeError for the other types that msgspec doesn't know."""
    return number_type(type(value))(value)  # type: ignore[arg-type, misc]


_encode = msgspec.json.Encoder(enc_hook=_as_number, decimal_format="number").encode


def _flat_json(data: Any) -> bytes | None:
    """What `json.dumps` writes for a typical step, several times as fast. None for other records.

    msgspec writes NaN as null, escapes no text and puts no spaces.
    """
    try:
        text = _encode(data)  # refuses tensors, so the sum sees none
        has_no_nan = isfinite(fsum(filter(None, data.values())))
    except Exception:
        try:
            data = {key: to_builtin(value) for key, value in data.items()}
            text = _encode(data)
            has_no_nan = text.find(b"null") < 0 or text.count(b"null") == countOf(data.values(), None)
        except Exception:
            return None
    if has_no_nan and text.isascii():
        spaced = text.replace(b":", b": ").replace(b",", b", ")
        # With more colons or commas, some are in a text or a list.
        if len(spaced) - len(text) == 2 * len(data) - 1 and len(spaced) <= LINE_LIMIT:
            return spaced
    return None


class JSONStreamBackend(CopiedAsSettings, Backend):
    """Touches no file before its first record, so every rank may construct one for the same path."""

    inline = True
    _OPEN_STATE = ("_file", "_outbox", "_second", "_shortener", "file")

    def __init__(
        self,
        verbosity: int,
        filename: str | os.PathLike[str],
        append: bool = False,
        *,
        run_id: str | None = None,
    ) -> None:
        """`run_id` goes into every line, so that a reader can tell apart writers that share the file."""
        super().__init__(verbosity)
        self._run = {} if run_id is None else {keys.RUN_ID: run_id}
        self._filename = filename  # as in DLLogger, for its subclasses
        self._path = os.path.abspath(filename)
        # A copy shares this version, so it never empties what the original has written.
        self._replaces = None if append else file_version(filename)
        self._reset()

    def _reset(self) -> None:
        self._file = AppendFile(self._path, self._replaces)
        self._outbox = FileOutbox(self._file, _warnings_by_path[self._path] if self._run else None)
        self._shortener = Shortener(self._path)
        self._second = (datetime.max, datetime.min, b"")

    @cached_property
    def file(self) -> TextIO:
        """The open file, for subclasses that write lines of their own."""
        return open(os.dup(self._file.fileno()), "a", buffering=1, encoding="utf-8")

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        start, end, template = self._second
        if timestamp.tzinfo or not start <= timestamp < end:
            template = self._new_second(timestamp)
        if type(step) is tuple and len(step) == 2 and type(step[0]) is type(step[1]) is int:
            step_text = b"[%d, %d]" % step  # only a quicker spelling of the next branch
        elif type(step) is tuple and _INT.issuperset(map(type, step)):
            step_text = _encode(step).replace(b",", b", ")
        else:
            step_text = b"%d" % step if type(step) is int else self._shortener.to_json(step, 4096)
        count = timestamp.microsecond
        micro = _DIGITS[count // 1000] + _DIGITS[count % 1000]
        if (text := _flat_json(data)) is None:
            is_histogram = record_kind(step, data) is RecordKind.HISTOGRAM
            text = self._shortener.to_json(data, _HISTOGRAM_LIMIT if is_histogram else LINE_LIMIT)
        line = template % (micro, micro, _encode(int(elapsedtime * 1e6) / 1e6), step_text, text)
        self._outbox.put(line, step, data)

    def metadata(
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        record = {
            "timestamp": f"{timestamp.timestamp():.6f}",
            "elapsedtime": f"{elapsedtime:.6f}",
            "datetime": timestamp.astimezone().isoformat(" ", "microseconds"),
            **self._run,
            "type": "METADATA",
            "metric": metric,
            "metadata": metadata,
        }
        self._outbox.put(b"DLLL %b\n" % self._shortener.to_json(record))

    def flush(self) -> None:
        self._outbox.flush()

    def close(self) -> None:
        self._outbox.close()

    def _new_second(self, timestamp: datetime) -> bytes:
        """Formats the time once a second, which is also often enough to notice a deleted file."""
        start = timestamp.replace(microsecond=0)
        local = start.astimezone().isoformat(" ")
        run = f"{json.dumps(self._run)[1:-1]}, ".replace("%", "%%") if self._run else ""
        template = (
            f'DLLL {{"timestamp": "{start.timestamp():.0f}.%b", "datetime": "{local[:19]}.%b{local[19:]}", '
            f'"elapsedtime": "%b", {run}"type": "LOG", "step": %b, "data": %b}}\n'
        ).encode()
        if not start.tzinfo:
            self._second = (start, start + _SECOND, template)
        self._file.is_check_due = True
        return template
