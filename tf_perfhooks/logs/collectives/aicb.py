"""Reads the CSV file of Alibaba's AICB. Its bandwidth columns are in GiB/s, and are computed anew."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter

from ...core.bandwidth import INIT, TRAIN, collective_kind
from ...core.problems import InputError
from ..pieces import text_lines
from .traffic import Durations, Message, Traffic

NAME = "aicb"

_MESSAGE_COLUMNS = ("comm_type", "comm_group", "comm_group_size", "msg_size", "additional")
_TIME_COLUMN = "_elapsed_time"
_ABSENT = ("", "None")
_LARGEST = 1e18


def recognises(head: bytes) -> bool:
    return b"comm_type" in head.lower()


def read(pieces: Iterable[bytes], group_size: int | None = None) -> Traffic:
    """The first `epoch_end` row ends the init stage, and each later one an iteration."""
    lines = chain.from_iterable(map(io.StringIO, text_lines(pieces)))
    header = next((line for line in lines if "comm_type" in line.lower()), "")
    delimiter = max(",;\t", key=header.count)
    rows = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=True)
    try:
        return _Reader([name.strip().lower() for name in next(rows)], group_size).read(rows)
    except csv.Error as error:
        raise InputError(f"row {rows.line_num} is not CSV: {error}") from None


class _Reader:
    def __init__(self, columns: list[str], group_size: int | None) -> None:
        if missing := [name for name in (*_MESSAGE_COLUMNS, _TIME_COLUMN) if name not in columns]:
            raise InputError(f"an AICB file has the column {missing[0]}, and this one does not")
        self._cells = itemgetter(*map(columns.index, _MESSAGE_COLUMNS))
        self._time = columns.index(_TIME_COLUMN)
        # A row that ends in the time's cell may have been cut within it.
        self._fewest = min(self._time + 2, len(columns))
        self._most = len(columns)
        self._group_size = group_size
        self._traffic = Traffic(NAME)
        self._stage = INIT
        #: Where the times of each kind of row go, for the kinds that need no second look.
        self._timed: dict[tuple[str, ...], Durations] = {}

    def read(self, rows: Iterator[list[str]]) -> Traffic:
        cells, time, timed, width = self._cells, self._time, self._timed, self._most
        for row in rows:
            try:
                if len(row) == width and 0 < (milliseconds := float(row[time])) < _LARGEST:
                    timed[cells(row)].add(milliseconds / 1000)
                    continue
            except (ValueError, KeyError):
                pass
            self._take(row)
        return self._traffic

    def _take(self, row: list[str]) -> None:
        if not any(cell.strip() for cell in row) or "CommType.computation" in row:
            return
        try:
            if len(row) < self._fewest or any(row[self._most :]):
                raise ValueError("a cut or shifted row")
            kind, group, group_size, size, additional = (cell.strip() for cell in self._cells(row))
            kind, milliseconds = kind.removeprefix("CommType."), _number(row[self._time])
            seconds = milliseconds / 1000 if milliseconds else None
            ranks, count = _number(group_size), _number(size)
            if kind in _ABSENT:
                raise ValueError("a row of no kind")
        except (ValueError, IndexError):
            self._traffic.skipped += 1
            return
        if kind == "epoch_end":
            self._end_epoch(seconds)
            return
        message = Message(
            self._stage,
            collective_kind(kind),
            None if group in _ABSENT else group.removeprefix("CommGroup."),
            int(ranks) if ranks else self._group_size,
            None if count is None else round(count),
            additional == "overlap",
        )
        durations = self._traffic.messages[message]
        if seconds is None or message.overlapped:
            durations.untimed += 1
        else:
            durations.add(seconds)
            self._timed[self._cells(row)] = durations

    def _end_epoch(self, seconds: float | None) -> None:
        if self._stage == INIT:
            self._stage, self._traffic.init_time = TRAIN, seconds
            self._timed.clear()
        elif seconds is None:
            self._traffic.iterations.untimed += 1
        else:
            self._traffic.iterations.add(seconds)


def _number(cell: str) -> float | None:
    if cell.strip() in _ABSENT:
        return None
    number = float(cell)
    if not 0 <= number < _LARGEST:
        raise ValueError("neither a size nor a time")
    return number
