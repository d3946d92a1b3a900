"""The fast way through a JSON stream: lines go from msgspec to NumPy with no Python between.

A decoder made for a shape refuses every other line. Where shapes vary, one decoder has all the keys seen
so far, and another takes any keys. The caller reads what is left one by one.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import Annotated, Any, Callable, Literal, NamedTuple, Optional, Union

import msgspec
import numpy as np

from ...records.keys import RUN_ID
from ..dlll import PREFIX, REFUSALS, decode_lines
from ..log import LINE_BITS, NUMBER, SUMMARY, Level, ParsedFile, Writer, level_of
from ..table import Block, Column, floats, objects, scattered
from ..text import Chunk

# A run that has diverged logs a bare NaN on every line, which msgspec refuses. This number stands in for it.
_STAND_IN = -1.2468013579135792e21
_ABSENT = -1.3579246801357924e21
_NAN, _SPELLED_NAN = b'": NaN', b'": %r' % _STAND_IN
_FEWEST_LINES, _FEWEST_MIXED = 6, 32
_MOST_SHAPES = 4
_SAMPLED_LINES = 5
#: A decoder with more keys than this for each that a record has is slower than the one for any keys.
_MOST_ABSENT = 5
_CODES = {float: "d", int: "q", bool: "?"}
_KINDS = {*_CODES, str, type(None)}
_Scalars = dict[str, Union[float, int, bool, str, None]]
#: Integers pass through floats there.
_EXACT: Any = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]

#: For each level whose shapes vary, its keys with the types of their values.
KnownKeys = dict[Level, dict[str, type]]


class _Shape(NamedTuple):
    level: Level
    keys: tuple[str, ...]
    kinds: tuple[type, ...]
    #: Whether a record may lack any key, or have it null.
    is_loose: bool = False
    has_nan: bool = False


def _shape_of(line: bytes) -> _Shape | None:
    with suppress(*REFUSALS, LookupError, TypeError, AttributeError):
        record = msgspec.json.decode(line[len(PREFIX) :].replace(_NAN, _SPELLED_NAN))
        level, data = level_of(record["step"]), record["data"]
        shape = _Shape(level, tuple(data), tuple(map(type, data.values())), has_nan=_NAN in line)
        # In a summary, a whole number may be a secret too.
        is_step = level == NUMBER or (isinstance(level, int) and level != SUMMARY)
        if data and is_step and _KINDS.issuperset(shape.kinds):
            return shape if not shape.has_nan or _has_only_numbers(shape) else None
    return None


@lru_cache(maxsize=64)
def _decoder(shape: _Shape) -> Callable[[bytes], Any]:
    fields: list[Any] = [(f"_{index}", kind) for index, kind in enumerate(shape.kinds)]
    names = {field: key for (field, _), key in zip(fields, shape.keys)}
    if shape.is_loose:
        fields = [(field, Optional[_EXACT if kind is int else kind], _ABSENT) for field, kind in fields]
    data = msgspec.defstruct("Data", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return _record_decoder(shape.level, data)


@lru_cache(maxsize=64)
def _record_decoder(level: Level, data: Any) -> Callable[[bytes], Any]:
    step: Any = float if isinstance(level, str) else tuple[(float,) * level]  # type: ignore[misc]
    envelope = [("timestamp", str), ("type", Literal["LOG"]), ("step", step), ("data", data)]
    record = msgspec.defstruct("Record", [*envelope, (RUN_ID, Optional[str], None)], gc=False)
    return msgspec.json.Decoder(record).decode


def read_blocks(chunk: Chunk, contents: ParsedFile, known: KnownKeys) -> list[int]:
    """Takes the steps of a chunk, and returns the indices of the other lines."""
    batch, shapes = _Batch(chunk, contents), []
    for _ in range(_MOST_SHAPES):
        if len(lines := batch.lines) < _FEWEST_LINES:
            break
        # The sample is irregular, since shapes may take turns.
        count = _SAMPLED_LINES if len(lines) >= _FEWEST_MIXED else 1
        shapes = [_shape_of(lines[each**3 * 7919 % 1_000_003 % len(lines)]) for each in range(1, count + 1)]
        shape = max(shapes, key=lambda each: shapes.count(each) if each else 0)
        # A refusal costs as much as a record.
        if not (shape and 5 * shapes.count(shape) > 2 * count and batch.take_shape(shape)):
            break
    if contents.is_partial:
        return list(batch.left.tolist())
    for level, sample in {each.level: each for each in shapes if each}.items():
        kinds = known.setdefault(level, {})
        if len(batch.lines) >= _FEWEST_MIXED and 0 < len(kinds) < _MOST_ABSENT * len(sample.keys):
            loose = _Shape(level, tuple(kinds), tuple(kinds.values()), is_loose=True)
            has_nan = any(each and each.has_nan for each in shapes) and _has_only_numbers(loose)
            if kinds.keys() >= set(sample.keys):
                batch.take_shape(loose._replace(has_nan=has_nan))
        if len(batch.lines) >= _FEWEST_MIXED:
            for key, pieces in batch.take(level, _record_decoder(level, _Scalars), scattered).items():
                types = {type(values.item(0)) for _, values in pieces if values is not None}
                if len(types) <= 1 and types.issubset(_CODES):
                    kinds[key] = types.pop() if types else kinds.get(key, type(None))
                else:
                    kinds.pop(key, None)
    return list(batch.left.tolist())


class _Batch:
    """The lines of a chunk that no decoder has taken yet, and their indices."""

    def __init__(self, chunk: Chunk, contents: ParsedFile) -> None:
        self.lines, self.left = chunk.lines, np.arange(len(chunk.lines))
        self._first_line, self._contents = chunk.first_line, contents

    def take_shape(self, shape: _Shape) -> bool:
        try:
            decode = _decoder(shape)
        except (*REFUSALS, TypeError):  # a key that msgspec can't give a field
            return False
        columns_of = partial(_loose_columns if shape.is_loose else _columns, shape)
        return bool(self.take(shape.level, decode, columns_of, shape.has_nan))

    def take(
        self,
        level: Level,
        decode: Callable[[bytes], Any],
        columns_of: Callable[[list[Any]], dict[str, Column]],
        has_nan: bool = False,
    ) -> dict[str, Any]:
        """Adds the lines that `decode` accepts to the contents, and gives their columns."""
        lines = [line.replace(_NAN, _SPELLED_NAN) for line in self.lines] if has_nan else self.lines
        records, refused = decode_lines(decode, lines)
        if not records:
            return {}
        try:
            times = msgspec.convert([record.timestamp for record in records], list[float], strict=False)
            columns = columns_of([record.data for record in records])
        except (*REFUSALS, struct.error):  # a timestamp that is no number, or a huge integer
            return {}
        steps = [record.step for record in records]
        step = floats(steps if level == NUMBER else list(chain.from_iterable(steps)))
        taken = np.delete(self.left, refused) if refused else self.left
        block = Block(
            (self._first_line + taken) << LINE_BITS, floats(times), step.reshape(len(steps), -1), columns
        )
        for writer, part in _by_writer(block, [record.run_id for record in records]):
            self._contents.ranks[0].add_block(level, part, writer)
        self.lines, self.left = [self.lines[index] for index in refused], self.left[refused]
        return columns


def _by_writer(block: Block, writers: list[Writer]) -> list[tuple[Writer, Block]]:
    if writers.count(writers[0]) == len(writers):
        return [(writers[0], block)]
    numbers = {writer: number for number, writer in enumerate(dict.fromkeys(writers))}
    parts = block.split(np.array([numbers[writer] for writer in writers]))
    return [(writer, part) for writer, (_, part) in zip(numbers, parts)]


def _has_only_numbers(shape: _Shape) -> bool:
    """Whether every NaN of a line of this shape is a value, and not in a text or the step."""
    return str not in shape.kinds and shape.level != NUMBER and repr(_STAND_IN) not in "".join(shape.keys)


@lru_cache(maxsize=64)
def _packing(kinds: tuple[type, ...]) -> tuple[Callable[..., bytes], Any]:
    codes = [_CODES.get(kind, "?") for kind in kinds]
    return struct.Struct("=" + "".join(codes)).pack, np.dtype([("", code) for code in codes])


def _columns(shape: _Shape, data: list[Any]) -> dict[str, Column]:
    pack, dtype = _packing(shape.kinds)
    table = np.frombuffer(b"".join(starmap(pack, map(msgspec.structs.astuple, data))), dtype)
    columns: dict[str, Column] = {}
    for index, (key, kind, field) in enumerate(zip(shape.keys, shape.kinds, dtype.names)):
        if kind in _CODES:
            columns[key] = values = table[field].copy()
            if shape.has_nan and kind is float:
                values[values == _STAND_IN] = np.nan
        else:
            columns[key] = objects([getattr(each, f"_{index}") for each in data]) if kind is str else None
    return columns


def _loose_columns(shape: _Shape, data: list[Any]) -> dict[str, Column]:
    try:
        pack = _packing((float,) * len(shape.keys))[0]
        table = np.frombuffer(b"".join(starmap(pack, map(msgspec.structs.astuple, data))))
    except struct.error:  # NumPy is slower, but makes NaN of null, which no number in JSON is
        table = np.fromiter(chain.from_iterable(map(msgspec.structs.astuple, data)), np.float64)
    table = table.reshape(len(data), -1).T.copy()
    is_null = np.isnan(table)
    is_number, rows = ~is_null & (table != _ABSENT), np.arange(len(data), dtype=np.min_scalar_type(len(data)))
    table[table == _STAND_IN] = np.nan
    columns: dict[str, Column] = {}
    for key, kind, values, numbers, nulls in zip(shape.keys, shape.kinds, table, is_number, is_null):
        held, null = numbers.nonzero()[0], nulls.nonzero()[0]
        pieces = [
            (rows if len(held) == len(rows) else rows[held], values[held].astype(kind)),
            (rows[null], None),
        ]
        if pieces := [piece for piece in pieces if len(piece[0])]:
            columns[key] = pieces
    return columns
