"""One CSV file that any number of writers append to, and that is widened when a new column turns up."""

from __future__ import annotations

import csv
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import isfinite
from time import monotonic
from typing import Any

import msgspec

from ..core.errors import Warnings
from ..core.outbox import Sink
from ..core.replace_file import replace_file
from ..core.spreadsheet import text_cell
from ..core.values import to_builtin, to_json
from .append_file import AppendFile, lock_file

#: The names of a record's columns, and its cells.
Row = tuple[tuple[str, ...], list[bytes]]

_RETRY_SECONDS = 10
_MAX_REOPENINGS = 1000
_NUMBER_TYPES = frozenset({int, float, type(None)})
_encode = msgspec.json.Encoder().encode


def cells(values: list[Any]) -> list[bytes]:
    try:
        if _NUMBER_TYPES.issuperset(map(type, values)) and isfinite(sum(filter(None, values))):
            return _encode(values)[1:-1].replace(b"null", b"").split(b",")
    except OverflowError:  # an integer beyond any float
        pass
    return list(map(_cell, values))


def _cell(value: Any) -> bytes:
    kind = type(value)
    if kind is int or (kind is float and value - value == 0):
        return _encode(value)
    if value is None or (value := to_builtin(value)) is None:
        return b""
    if isinstance(value, (bool, int, float)):
        return repr(value).encode()
    text = text_cell(value) if isinstance(value, str) else to_json(value).decode()
    data: bytes = text.encode(errors="backslashreplace")
    return b'"%b"' % data.replace(b'"', b'""') if any(mark in data for mark in b'",;\r\n') else data


def _whole_rows(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Joins the lines of a quoted cell, and leaves out a last row that was cut short."""
    row = b""
    for line in lines:
        row += line
        if row.endswith(b"\n") and not row.count(b'"') % 2:
            yield row
            row = b""


class CsvTable(Sink[Row]):
    """New columns go on the right, so that no cell ever moves.

    Writers take turns by a lock on the file, since one that widens it replaces it under the others.
    """

    def __init__(self, path: str, warnings: Warnings) -> None:
        self.name, self._warnings = path, warnings
        self._file = AppendFile(path, is_log=False)
        #: The position of each header cell. Those beyond `_header_width` are not in the file's header yet.
        self._columns: dict[bytes, int] = {}
        self._header_width = 0
        #: The names of the last row, and their positions unless those are simply all, in order.
        self._layout: tuple[tuple[str, ...], list[int] | None] = ((), None)
        #: The open file's, once its header has been read.
        self._inode: int | None = None
        #: The file's size after this writer's last row. If it still has that, nobody has touched it.
        self._size = -1
        self._has_resumed = False
        self._retry_at = 0.0

    def take(self, waiting: deque[Row]) -> int:
        file = self._file
        try:
            self._lock_current_file()
            lines = [self._line(*waiting.popleft())] if waiting else []
            if waiting:  # one row is the rule, and is quicker without the loop
                lines += [self._line(*waiting.popleft()) for _ in range(len(waiting))]
            if len(self._columns) == self._header_width or not self._widen(lines):
                file.write(text := b"".join(lines))
                self._size += len(text)
            return len(lines)
        finally:
            if file.fd is not None:
                lock_file(file.fd, False)

    def close(self) -> None:
        try:
            if len(self._columns) > self._header_width:
                self._retry_at = 0.0
                self.take(deque())
        finally:
            self._file.close()

    def _lock_current_file(self) -> None:
        file = self._file
        for _ in range(_MAX_REOPENINGS):
            if file.fd is None:
                self._inode = None
            lock_file(fd := file.fileno())
            if file.unwritten:
                file.write(b"")
            size = os.lseek(fd, 0, os.SEEK_END) if file.is_file else -1
            is_untouched, self._size = size == self._size, size
            if is_untouched and self._inode is not None:
                return
            try:
                inode = os.stat(self.name).st_ino
            except FileNotFoundError:  # closing brings a deleted file back
                inode = -1
            if inode == self._inode:
                return
            if inode == os.fstat(fd).st_ino:
                self._read_header()
                self._inode, self.is_local = inode, file.is_local
                return
            file.close()
        raise OSError("it keeps being replaced")

    def _read_header(self) -> None:
        """Also removes a last row that a crash has cut: half a number is a wrong one."""
        header = b""
        if self._file.is_file:
            with open(self.name, "r+b") as file:
                rows = _whole_rows(file)
                header = next(rows, b"")
                if header and not re.search(rb"\b(?:timestamp|step|epoch)\b", header):
                    raise ValueError("it is another program's table: move it, or choose another folder")
                if not self._has_resumed and (end := len(header) + sum(map(len, rows))) < file.tell():
                    file.truncate(end)
        elif self._has_resumed:
            return
        names = list(map(_cell, next(csv.reader([header.decode("utf-8-sig")]))))
        if len(set(names)) < len(names):
            raise ValueError("it has two columns of one name: move it, or rename one")
        if not names or names != list(self._columns)[: len(names)]:
            self._columns = {name: index for index, name in enumerate(names)}
        self._header_width, self._layout, self._has_resumed = len(names), ((), None), True

    def _line(self, names: tuple[str, ...], cells: list[bytes]) -> bytes:
        columns = self._columns
        if names != self._layout[0]:
            found = [columns.setdefault(_cell(str(name)), len(columns)) for name in names]
            self._layout = names, None if found == list(range(len(columns))) else found
        if positions := self._layout[1]:
            given, cells = cells, [b""] * len(columns)
            for position, cell in zip(positions, given):
                cells[position] = cell
        return b",".join(cells) + b"\n"

    def _widen(self, lines: list[bytes]) -> bool:
        """Writes the header with its new columns, and `lines`. False if that has to wait."""
        names = list(self._columns)
        if not self._header_width:
            self._header_width = len(names)
            self._file.write(b"".join(_table(names, lines)))
            return True
        if monotonic() < self._retry_at:
            return False
        try:
            with open(self.name, "rb") as old:
                next(_whole_rows(old), None)
                replace_file(self.name, _table(names, old, lines))
        except OSError as error:
            message = (
                f"can't add a column to {self.name}: {error}. Its values are kept, and its name comes later."
            )
            self._warnings.once("failure", message)
            self._retry_at = monotonic() + _RETRY_SECONDS
            return False
        self._header_width = len(names)
        with suppress(OSError):
            os.write(self._file.fileno(), b"\n")  # the old file's size tells the other writers to look again
        self._file.close()
        return True


def _table(names: list[bytes], *parts: Iterable[bytes]) -> Iterator[bytes]:
    """The header, and each row with as many cells."""
    yield b",".join(names) + b"\n"
    for lines in parts:
        for row in _whole_rows(lines):
            commas = b"".join(row.split(b'"')[::2]).count(b",")
            yield row.rstrip(b"\r\n") + b"," * (len(names) - 1 - commas) + b"\n"
