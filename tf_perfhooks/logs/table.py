"""Records in columns. A block holds records of one shape, and a table the blocks of one kind of step."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..records.keys import Data

Array = NDArray[Any]


class Block(NamedTuple):
    """Records with the same keys and types, in the file's order. A column that is all null is None."""

    position: Array
    time: Array
    step: Array  # a row of numbers for each record, or one object where the step is a label
    columns: dict[str, Array | None]

    def split(self, owners: Array) -> Iterator[tuple[Any, Block]]:
        """Each owner's records, given the owner of each record."""
        if (owners == owners[0]).all():
            yield owners[0], self
            return
        order = owners.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            columns = {key: None if values is None else values[rows] for key, values in self.columns.items()}
            yield owners[rows[0]], Block(self.position[rows], self.time[rows], self.step[rows], columns)


def objects(values: Sequence[Any]) -> Array:
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return array


def number(value: Any) -> float | None:
    """A value as a number, also where it was logged as text such as "0.5"."""
    try:
        return None if type(value) is bool or (type(value) is str and "_" in value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _numbers(rows: Array, values: Array) -> tuple[Array, Array]:
    if values.dtype != object:
        return rows, values
    parsed = [number(value) if isinstance(value, (str, int)) else None for value in values]
    present = [index for index, value in enumerate(parsed) if value is not None]
    return rows[present], np.array([parsed[index] for index in present], np.float64)


def _joined(arrays: Sequence[Array], dtype: Any = None) -> Array:
    return np.concatenate(arrays, dtype=dtype) if arrays else np.empty(0, dtype)


def _ascending(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


class Table:
    """One row a step. Records that follow each other at one step with different keys share a row."""

    def __init__(self, blocks: Sequence[Block] = ()) -> None:
        self._blocks = sorted(blocks, key=lambda block: int(block.position[0]))
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, block in enumerate(self._blocks):
            for key in block.columns:
                self._holders[key].append(index)

        sizes = [len(block.position) for block in self._blocks]
        position = _joined([block.position for block in self._blocks], np.int64)
        self._first: Array | slice = slice(None) if _ascending(position) else position.argsort(kind="stable")
        step = np.concatenate([block.step for block in self._blocks]) if blocks else np.empty((0, 3))
        starts = self._row_starts(step[self._first], sizes)
        rows = np.arange(len(position), dtype=np.int32)
        if starts is not None or not isinstance(self._first, slice):
            rows[self._first] = rows.copy() if starts is None else starts.cumsum(dtype=np.int32) - 1
        if starts is not None:
            self._first = np.arange(len(position))[self._first][starts]
        self._rows = [rows[stop - size : stop] for size, stop in zip(sizes, accumulate(sizes))]
        self.position: Array = position[self._first]
        self.step: Array = step[self._first]

    def _row_starts(self, step: Array, sizes: list[int]) -> Array | None:
        """Which records start a row, or None if all do."""
        if len({frozenset(block.columns) for block in self._blocks}) < 2:
            return None
        starts = np.ones(len(step), bool)
        if step.dtype == object:
            repeats = np.array([repr(a) == repr(b) for a, b in zip(step[1:], step[:-1])], bool)
        else:
            repeats = np.ones(max(len(step) - 1, 0), bool)
            for part in step.T:
                repeats &= part[1:] == part[:-1]
        if repeats.any():
            owners = np.repeat(np.arange(len(sizes)), sizes)[self._first].tolist()
            seen: set[str] = set()
            merged = -1
            for record in (np.flatnonzero(repeats) + 1).tolist():
                if merged != record - 1:
                    seen = set(self._blocks[owners[record - 1]].columns)
                if seen.isdisjoint(keys := self._blocks[owners[record]].columns):
                    seen.update(keys)
                    starts[record], merged = False, record
        return None if starts.all() else starts

    def __len__(self) -> int:
        return len(self.position)

    @property
    def keys(self) -> list[str]:
        return list(self._holders)

    @cached_property
    def time(self) -> Array:
        """Seconds since 1970, or NaN where the log gives none."""
        return _joined([block.time for block in self._blocks], np.float64)[self._first]

    def pieces(self, key: str) -> Iterator[tuple[Array, Array]]:
        """A key's rows and values as they were logged, block by block. Nulls are left out."""
        for index in self._holders.get(key, ()):
            if (values := self._blocks[index].columns[key]) is not None:
                yield self._rows[index], values

    def series(self, key: str) -> tuple[Array, Array]:
        """The rows at which a key is a number, and those numbers."""
        found = [_numbers(*piece) for piece in self.pieces(key) if piece[1].dtype != bool]
        rows = _joined([rows for rows, _ in found], np.int32)
        values = _joined([values for _, values in found], np.float64)
        order = slice(None) if _ascending(rows) else rows.argsort(kind="stable")
        return rows[order], values[order]

    def has_numbers(self, key: str) -> bool:
        return any(len(_numbers(*piece)[0]) for piece in self.pieces(key) if piece[1].dtype != bool)

    def column(self, key: str) -> Array:
        """A number for every row: NaN where there is none, and 1 for true."""
        column = np.empty(len(self.position))
        column.fill(math.nan)
        for piece in self.pieces(key):
            rows, values = _numbers(*piece)
            column[rows] = values
        return column

    def data(self, start: int, stop: int) -> list[Data]:
        """The keys and values of a range of rows, as they were logged."""
        found: list[Data] = [{} for _ in range(start, stop)]
        first, last = self._bounds
        for index in np.flatnonzero((first < stop) & (last >= start)).tolist():
            rows, columns = self._rows[index], self._blocks[index].columns
            part = slice(*np.searchsorted(rows, [start, stop]))
            nulls = [None] * (part.stop - part.start)
            lists = [nulls if values is None else values[part].tolist() for values in columns.values()]
            for row, values in zip((rows[part] - start).tolist(), zip(*lists)):
                found[row].update(zip(columns, values))
        return found

    @cached_property
    def _bounds(self) -> Array:
        return np.array([(rows[0], rows[-1]) for rows in self._rows if len(rows)]).reshape(-1, 2).T
