"""What a reader finds in a file: each rank's records, and the lines that it could not read."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import Any, NamedTuple, Optional, Union

import numpy as np

from ..core.masking import mask, mask_text
from ..records import keys, kinds
from .masked import masked_block, masked_parameters
from .table import Array, Block, objects

# The kind of a step: the length of a list of numbers, a bare NUMBER, a LABEL, SYSTEM or HISTOGRAM.
Level = Union[int, str]
#: The `run_id` beside a record's `step` and `data`, if it has one.
Writer = Optional[str]
NUMBER, LABEL = "number", "label"
SUMMARY, EPOCH = kinds.SUMMARY_LENGTH, kinds.EPOCH_LENGTH
TRAINING, EVALUATION = kinds.TRAIN_LENGTH, kinds.EVAL_LENGTH
#: A record's position is its line's number, shifted by this, plus its place in the line.
LINE_BITS = 24

_DTYPES: dict[type, Any] = {float: np.float64, int: np.int64, bool: np.bool_}
_EXACT = 2**53
_BATCH = 20_000


class ParameterRecord(NamedTuple):
    position: int
    time: float
    data: keys.Data
    writer: Writer


WriterRecords = tuple[list[ParameterRecord], list[tuple[Level, Block]]]


def level_of(step: Any) -> Level:
    if type(step) is list:
        return len(step) if all(map(_is_number, step)) else LABEL
    if step in (keys.SYSTEM, keys.HISTOGRAM):
        return str(step)
    return NUMBER if _is_number(step) else LABEL


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _EXACT


def _column(kind: type, values: tuple[Any, ...]) -> Array | None:
    if kind is type(None):
        return None
    try:
        return np.array(values, _DTYPES[kind])
    except (KeyError, OverflowError):
        return objects(values)


class RankRecords:
    """One rank's records in one file, with their secrets masked."""

    def __init__(self) -> None:
        self.parameter_records: list[ParameterRecord] = []
        #: What a follower keeps of the last runs that seem to be over, in case they write again.
        self.set_aside: dict[Writer, WriterRecords] = {}
        self.metadata: defaultdict[Writer, dict[str, keys.Data]] = defaultdict(dict)
        self.flushed: list[tuple[Writer, Level, Block]] = []
        self._waiting: defaultdict[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
        self._count = 0

    def __bool__(self) -> bool:
        return bool(self.parameter_records or self.flushed or self._waiting or self.metadata)

    def describe(self, metric: str, metadata: keys.Data, writer: Writer = None) -> None:
        """A metric's name says nothing of its unit or format, so they are masked apart from it."""
        self.metadata[writer].setdefault(mask_text(metric), {}).update(mask(metadata))

    def add(self, position: int, time: float, step: Any, data: keys.Data, writer: Writer = None) -> None:
        if step == keys.PARAMETER:
            self.parameter_records.append(ParameterRecord(position, time, masked_parameters(data), writer))
            return
        if step == []:  # in a summary, a whole number may be a secret too
            data = mask(data)
        shape = (writer, level_of(step), tuple(data), tuple(map(type, data.values())))
        self._waiting[shape].append((position, time, step, *data.values()))
        self._count += 1
        if self._count == _BATCH:
            self.flush()

    def add_block(self, level: Level, block: Block, writer: Writer) -> None:
        self.flushed.append((writer, level, masked_block(block)))

    def blocks(self) -> list[tuple[Writer, Level, Block]]:
        """All but the PARAMETER records. Those that wait for a full batch go on waiting."""
        blocks = self.flushed[:]
        for (writer, level, names, types), records in self._waiting.items():
            positions, times, steps, *values = zip(*records)
            if level == NUMBER or isinstance(level, int):
                step = np.array(steps, np.float64).reshape(len(steps), 1 if level == NUMBER else level)
            else:
                step = objects(steps)
            columns = dict(zip(names, map(_column, types, values)))
            block = Block(np.array(positions, np.int64), np.array(times), step, columns)
            blocks.append((writer, level, masked_block(block)))
        return blocks

    def flush(self) -> None:
        self.flushed, self._count = self.blocks(), 0
        self._waiting.clear()


class ParsedFile:
    """A file's records by the launcher's rank tag. Lines with no tag count as rank 0's."""

    def __init__(self, name: str, format: str) -> None:
        self.name = name
        self.format = format
        self.ranks: defaultdict[int, RankRecords] = defaultdict(RankRecords)
        #: The numbers of the damaged lines, in order.
        self.damaged: list[int] = []
        self.unfinished_line: int | None = None
        #: Whether its old records are dropped.
        self.is_partial = False
        self._position = 0

    def position(self, line: int) -> int:
        """The position of a line's next record."""
        self._position = max(self._position + 1, line << LINE_BITS)
        return self._position

    def skip(self, line: int) -> None:
        index = bisect_left(self.damaged, line)
        if self.damaged[index : index + 1] != [line]:
            self.damaged.insert(index, line)
