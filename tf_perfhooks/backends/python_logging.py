"""Records as lines of Python's `logging`, or of a text file such as `log.txt`."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from ..records.kinds import RecordKind, record_kind
from .append_file import AppendFile, FileOutbox
from .base import Verbosity, local_path
from .stdout import StdOutBackend, default_prefix_format


class LoggingBackend(StdOutBackend):
    """Sends a line for each record to a logger, a handler or a file, by default the logger "tf_perfhooks".

    Each `LogRecord` also has the record's `step` and `data`, for filters and structured formatters.
    """

    _OPEN_STATE = (*StdOutBackend._OPEN_STATE, "_file", "_logger")
    _KEPT = ""

    def __init__(
        self,
        target: logging.Logger | logging.Handler | str | os.PathLike[str] | None = None,
        verbosity: int = Verbosity.VERBOSE,
        *,
        level: int = logging.INFO,
    ) -> None:
        if not isinstance(level, int):
            raise TypeError(f"level must be a number such as logging.INFO, not {level!r}")
        self._level = level
        # A handler may send mail or post to a server, so only a file is written on the training thread.
        self.inline = not (target is None or isinstance(target, (logging.Logger, logging.Handler)))
        self._target: Any = target
        if isinstance(target, logging.Handler):
            self._target = _SharedHandler(target)
        elif self.inline:
            self._target = local_path(cast(str, target))
        super().__init__(verbosity, prefix_format=default_prefix_format if self.inline else _no_prefix)

    def _reset(self) -> None:
        super()._reset()
        self._file = FileOutbox(AppendFile(self._target)) if self.inline else None
        if isinstance(self._target, _SharedHandler):
            self._logger = logging.Logger("tf_perfhooks")
            self._logger.addHandler(self._target.handler)
        elif not self._file:
            self._logger = self._target or logging.getLogger("tf_perfhooks")

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        if record_kind(step, data) in (RecordKind.BOOKKEEPING, RecordKind.HISTOGRAM):
            return
        if self._file:
            self._file.put(
                f"{self.format(timestamp, step, data)}\n".encode(errors="backslashreplace"), step, data
            )
        elif self._logger.isEnabledFor(self._level):
            line, extra = self.format(timestamp, step, data).rstrip(), {"step": step, "data": dict(data)}
            record = self._logger.makeRecord(
                self._logger.name, self._level, "", 0, line, (), None, extra=extra
            )
            record.created, record.msecs = timestamp.timestamp(), timestamp.microsecond // 1000
            self._logger.handle(record)

    def flush(self) -> None:
        if self._file:
            self._file.close()
        else:
            for handler in self._logger.handlers:
                handler.flush()


def _no_prefix(timestamp: datetime) -> str:
    return ""


class _SharedHandler:
    """A handler holds a lock and a stream, so a copy shares it, and another process makes its like."""

    def __init__(self, handler: logging.Handler) -> None:
        self.handler = handler

    def __deepcopy__(self, memo: object) -> _SharedHandler:
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        handler = self.handler
        if isinstance(handler, logging.FileHandler):
            return handler.baseFilename, handler.level, handler.formatter
        if isinstance(handler, logging.StreamHandler):
            return "stdout" if handler.stream is sys.stdout else "stderr", handler.level, handler.formatter
        raise TypeError(f"{handler!r} can't be pickled: give LoggingBackend a logger that has this handler")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        target, level, formatter = state
        if os.path.isabs(target):
            self.handler = logging.FileHandler(target, delay=True)
        else:
            self.handler = logging.StreamHandler(getattr(sys, target))
        self.handler.level, self.handler.formatter = level, formatter
