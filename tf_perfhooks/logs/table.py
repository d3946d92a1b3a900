"""Records in columns. A table holds the blocks of one kind of step."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, count
from typing import Any, NamedTuple, Optional, Union

import numpy as np
from numpy.typing import NDArray

from ..records.keys import Data

Array = NDArray[Any]
#: A key that only some of a block's records have. For each type: those records, and their values or None.
Scattered = list[tuple[Array, Optional[Array]]]
#: A column that is all null is None.
Column = Union[Array, Scattered, None]

_DTYPES: dict[type, Any] = {float: np.float64, int: np.int64, bool: np.bool_}


class Block(NamedTuple):
    """Records in the file's order. They have the same keys and types, unless the columns are scattered."""

    position: Array
    time: Array
    step: Array  # a row of numbers for each record, or one object where the step is a label
    columns: dict[str, Column]

    def split(self, owners: Array) -> Iterator[tuple[Any, Block]]:
        """Each owner's records, given the owner of each record."""
        if (owners == owners[0]).all():
            yield owners[0], self
            return
        order = owners.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            columns: dict[str, Column] = {}
            for key, values in self.columns.items():
                if not isinstance(values, list):
                    columns[key] = None if values is None else values[rows]
                elif pieces := [
                    (rows.searchsorted(held[own]), None if each is None else each[own])
                    for held, each in values
                    if (own := owners[held] == owners[rows[0]]).any()
                ]:
                    columns[key] = pieces
            yield owners[rows[0]], Block(self.position[rows], self.time[rows], self.step[rows], columns)

    @property
    def is_scattered(self) -> bool:
        return isinstance(next(iter(self.columns.values()), None), list)

    def data(self, start: int, stop: int) -> Iterator[Data]:
        """The keys and values of a range of its records."""
        nulls = [None] * (stop - start)
        if not self.is_scattered:
            columns: Any = self.columns.values()
            lists = [nulls if values is None else values[start:stop].tolist() for values in columns]
            return (
                dict(zip(self.columns, values)) for values in (zip(*lists) if lists else [()] * len(nulls))
            )
        found: list[Data] = [{} for _ in nulls]
        for key, pieces in self.columns.items():
            for held, values in pieces if isinstance(pieces, list) else ():
                part = slice(*held.searchsorted([start, stop]))
                for row, value in zip(
                    held[part].tolist(), nulls if values is None else values[part].tolist()
                ):
                    found[row - start][key] = value
        return iter(found)


def objects(values: Sequence[Any]) -> Array:
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return array


def floats(values: list[float]) -> Array:
    """`struct` packs Python's numbers about twice as fast as NumPy takes them."""
    return np.frombuffer(struct.pack(f"{len(values)}d", *values))


def column_of(kind: type, values: Any) -> Array | None:
    """Values that are all of one type."""
    if kind is type(None):
        return None
    try:
        return np.array(values, _DTYPES[kind])
    except (KeyError, OverflowError):
        return objects(values)


def scattered(records: Sequence[Data]) -> dict[str, Column]:
    """The columns of records whose keys or types vary. No Python runs for a single value."""
    values = list(chain.from_iterable(map(dict.values, records)))
    keys: defaultdict[str, int] = defaultdict(count().__next__)
    kinds: defaultdict[type, int] = defaultdict(count().__next__)
    groups = np.fromiter(map(keys.__getitem__, chain.from_iterable(records)), np.int64, len(values))
    types = np.frombuffer(bytes(map(kinds.__getitem__, map(type, values))), np.uint8)
    groups = (groups * len(kinds) + types).astype(np.min_scalar_type(len(keys) * len(kinds)))
    order = groups.argsort(kind="stable")
    rows = np.arange(len(records), dtype=np.min_scalar_type(len(records))).repeat(list(map(len, records)))[
        order
    ]
    cells = np.empty(len(values), object)
    cells[:] = objects(values) if list in kinds else values
    cells = cells[order]
    columns: dict[str, Any] = {key: [] for key in keys}
    sizes, names, all_kinds = np.bincount(groups).tolist(), list(keys), list(kinds)
    for group, (size, stop) in enumerate(zip(sizes, accumulate(sizes))):
        if size:
            key, kind = divmod(group, len(kinds))
            part = slice(stop - size, stop)
            columns[names[key]].append((rows[part], column_of(all_kinds[kind], cells[part])))
    return columns


def number(value: Any) -> float | None:
    """A value as a number, also where it was logged as text such as "0.5"."""
    try:
        return None if type(value) is bool or (type(value) is str and "_" in value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _numbers(rows: Array, values: Array) -> tuple[Array, Array]:
    if not values.dtype.hasobject:
        return rows, values
    parsed = [number(value) if isinstance(value, (str, int)) else None for value in values]
    present = [index for index, value in enumerate(parsed) if value is not None]
    return rows[present], np.array([parsed[index] for index in present], np.float64)


def _joined(arrays: Sequence[Array], dtype: Any = None) -> Array:
    return np.concatenate(arrays, dtype=dtype) if arrays else np.empty(0, dtype)


def _ascending(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _key_sets(block: Block) -> list[frozenset[str]]:
    if not block.is_scattered:
        return [frozenset(block.columns)] * len(block.position)
    known: dict[frozenset[str], frozenset[str]] = {}
    return [known.setdefault(keys, keys) for keys in map(frozenset, block.data(0, len(block.position)))]


class Table:
    """One row a step. Records that follow each other at one step with different keys share a row."""

    def __init__(self, blocks: Sequence[Block] = ()) -> None:
        self._blocks = sorted(blocks, key=lambda block: int(block.position[0]))
        self._first: Array | slice = slice(None)
        if len(blocks) < 2 and not (blocks and blocks[0].is_scattered):  # a follower makes thousands of these
            self.position: Array = blocks[0].position if blocks else np.empty(0, np.int64)
            self.step: Array = blocks[0].step if blocks else np.empty((0, 3))
            self._rows: list[Array] = [np.arange(len(self.position), dtype=np.int32)] * len(blocks)
            return
        sizes = [len(block.position) for block in self._blocks]
        position = _joined([block.position for block in self._blocks], np.int64)
        self._first = slice(None) if _ascending(position) else position.argsort(kind="stable")
        step = np.concatenate([block.step for block in self._blocks])
        starts = self._row_starts(step[self._first])
        rows = np.arange(len(position), dtype=np.int32)
        if starts is not None or not isinstance(self._first, slice):
            rows[self._first] = rows.copy() if starts is None else starts.cumsum(dtype=np.int32) - 1
        if starts is not None:
            self._first = np.arange(len(position))[self._first][starts]
        self._rows = [rows[stop - size : stop] for size, stop in zip(sizes, accumulate(sizes))]
        self.position = position[self._first]
        self.step = step[self._first]

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        """The blocks that have each key. The keys are in the order in which they were first logged."""
        found: dict[str, list[int]] = {}
        first: dict[str, int] = {}
        for index, block in enumerate(self._blocks):
            for key, values in block.columns.items():
                found.setdefault(key, []).append(index)
                if key not in first or block.position[0] < first[key]:
                    row = min(held[0] for held, _ in values) if isinstance(values, list) else 0
                    first[key] = min(block.position[row], first.get(key, block.position[row]))
        return {key: found[key] for key in sorted(first, key=first.__getitem__)}

    def _holding(self, key: str) -> list[tuple[Array, Column]]:
        if len(self._blocks) == 1:
            return [(self._rows[0], self._blocks[0].columns.get(key))]
        return [(self._rows[index], self._blocks[index].columns[key]) for index in self._holders.get(key, ())]

    def _row_starts(self, step: Array) -> Array | None:
        """Which records start a row, or None if all do."""
        shapes = {frozenset(block.columns) for block in self._blocks}
        if len(shapes) < 2 and not any(block.is_scattered for block in self._blocks):
            return None
        if step.dtype == object:
            repeats = np.array([repr(a) == repr(b) for a, b in zip(step[1:], step[:-1])], bool)
        else:
            repeats = np.ones(max(len(step) - 1, 0), bool)
            for part in step.T:
                repeats &= part[1:] == part[:-1]
        if not repeats.any():
            return None
        starts = np.append(True, ~repeats)
        steps = np.empty(len(step), np.int32)  # for each record, in the order of the blocks
        steps[self._first] = starts.cumsum(dtype=np.int32) - 1
        has_key_twice = self._has_key_twice(steps)
        if has_key_twice.any():
            order = np.arange(len(step))[self._first].tolist()
            keys = list(chain.from_iterable(map(_key_sets, self._blocks)))
            seen: frozenset[str] = frozenset()
            for record in np.flatnonzero(has_key_twice[steps[self._first]]).tolist():
                own = keys[order[record]]
                starts[record] = is_start = starts[record] or not seen.isdisjoint(own)
                seen = own if is_start else seen | own
        return None if starts.all() else starts

    def _has_key_twice(self, steps: Array) -> Array:
        """For each step, given the step of each record."""
        found = np.zeros(steps.max() + 1, bool)
        by_block = np.split(steps, list(accumulate(len(block.position) for block in self._blocks)))
        for key, holders in self._holders.items():
            own = []
            for index in holders:
                values, all_rows = self._blocks[index].columns[key], by_block[index]
                own += [all_rows[held] for held, _ in values] if isinstance(values, list) else [all_rows]
            found |= np.bincount(np.concatenate(own), minlength=len(found)) > 1
        return found

    def __len__(self) -> int:
        return len(self.position)

    @property
    def keys(self) -> list[str]:
        return list(self._blocks[0].columns if len(self._blocks) == 1 else self._holders)

    @cached_property
    def time(self) -> Array:
        """Seconds since 1970, or NaN where the log gives none."""
        if len(self._blocks) == 1:
            return self._blocks[0].time[self._first]
        return _joined([block.time for block in self._blocks], np.float64)[self._first]

    def pieces(self, key: str) -> Iterator[tuple[Array, Array]]:
        """A key's rows and values as they were logged, block by block. Nulls are left out."""
        for rows, values in self._holding(key):
            if isinstance(values, list):
                for held, each in values:
                    if each is not None:
                        yield rows if len(held) == len(rows) else rows.take(held), each
            elif values is not None:
                yield rows, values

    def series(self, key: str) -> tuple[Array, Array]:
        """The rows at which a key is a number, and those numbers."""
        found = [_numbers(*piece) for piece in self.pieces(key) if piece[1].dtype != bool]
        if len(found) == 1:
            return found[0][0], found[0][1].astype(np.float64)
        rows = _joined([rows for rows, _ in found], np.int32)
        values = _joined([values for _, values in found], np.float64)
        order = slice(None) if _ascending(rows) else rows.argsort(kind="stable")
        return rows[order], values[order]

    def is_number(self, key: str) -> Array:
        """Whether a key is a number, for every row."""
        found = np.zeros(len(self.position), bool)
        for piece in self.pieces(key):
            if piece[1].dtype != bool:
                found.put(_numbers(*piece)[0], True)
        return found

    def has_numbers(self, key: str) -> bool:
        return any(len(_numbers(*piece)[0]) for piece in self.pieces(key) if piece[1].dtype != bool)

    def column(self, key: str) -> Array:
        """A number for every row: NaN where there is none, and 1 for true."""
        if len(self._blocks) == 1 and isinstance(self._first, slice):
            whole = self._blocks[0].columns.get(key)
            if isinstance(whole, np.ndarray) and not whole.dtype.hasobject:
                return whole.astype(np.float64)
            if whole is None:
                return np.array(math.nan).repeat(len(self.position))
        found = [_numbers(*piece) for piece in self.pieces(key)]
        is_whole = len(found) == len(self._blocks) and sum(len(rows) for rows, _ in found) == len(self)
        if is_whole and isinstance(self._first, slice):
            return _joined([values for _, values in found], np.float64)
        column = np.empty(len(self.position))
        column.fill(math.nan)
        for rows, values in found:
            column.put(rows, values)
        return column

    def data(self, start: int, stop: int) -> list[Data]:
        """The keys and values of a range of rows, as they were logged."""
        found: list[Data] = [{} for _ in range(start, stop)]
        holders = [0]
        if len(self._blocks) != 1:
            holders = np.flatnonzero((self._bounds[0] < stop) & (self._bounds[1] >= start)).tolist()
        for index in holders:
            first, last = self._rows[index].searchsorted([start, stop]).tolist()
            for row, data in zip(
                self._rows[index][first:last].tolist(), self._blocks[index].data(first, last)
            ):
                found[row - start].update(data)
        return found

    @cached_property
    def _bounds(self) -> Array:
        return np.array([(rows[0], rows[-1]) for rows in self._rows if len(rows)]).reshape(-1, 2).T
