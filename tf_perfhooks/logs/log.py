"""What a reader finds in a file: each rank's records, and the lines that it could not read."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import Any, NamedTuple, Optional, Union

import numpy as np

from ..core.masking import mask, mask_text
from ..records import keys, kinds
from .masked import masked_block, masked_parameters
from .table import Block, Column, column_of, objects, scattered

# The kind of a step: the length of a list of numbers, a bare NUMBER, a LABEL, SYSTEM or HISTOGRAM.
Level = Union[int, str]
#: The `run_id` beside a record's `step` and `data`, if it has one.
Writer = Optional[str]
NUMBER, LABEL = "number", "label"
SUMMARY, EPOCH = kinds.SUMMARY_LENGTH, kinds.EPOCH_LENGTH
TRAINING, EVALUATION = kinds.TRAIN_LENGTH, kinds.EVAL_LENGTH
#: A record's position is its line's number, shifted by this, plus its place in the line.
LINE_BITS = 24

_EXACT = 2**53
_BATCH = 20_000
#: Where a batch has more shapes than this, those with fewer records than this share a block.
_MANY = 32


class ParameterRecord(NamedTuple):
    position: int
    time: float
    data: keys.Data
    writer: Writer
    #: What it was found to mean, since a follower asks at each refresh.
    meanings: dict[bool, object]


WriterRecords = tuple[list[ParameterRecord], list[tuple[Level, Block]]]


def level_of(step: Any) -> Level:
    if type(step) is list:
        return len(step) if all(map(_is_number, step)) else LABEL
    if step in (keys.SYSTEM, keys.HISTOGRAM):
        return str(step)
    return NUMBER if _is_number(step) else LABEL


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _EXACT


def block_of(level: Level, positions: Any, times: Any, steps: Any, columns: dict[str, Column]) -> Block:
    if level == NUMBER or isinstance(level, int):
        step = np.array(steps, np.float64).reshape(len(steps), level if isinstance(level, int) else 1)
    else:
        step = objects(steps)
    return Block(np.array(positions, np.int64), np.array(times), step, columns)


class RankRecords:
    """One rank's records in one file, with their secrets masked."""

    def __init__(self, is_partial: bool = False) -> None:
        self._is_partial = is_partial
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
            self.parameter_records.append(
                ParameterRecord(position, time, masked_parameters(data), writer, {})
            )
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
        rare: defaultdict[tuple[Writer, Level], list[tuple[Any, ...]]] = defaultdict(list)
        for (writer, level, names, types), records in self._waiting.items():
            if len(records) < _MANY < len(self._waiting) and not self._is_partial:
                rare[writer, level] += [(*each[:3], dict(zip(names, each[3:]))) for each in records]
                continue
            positions, times, steps, *values = zip(*records)
            block = block_of(level, positions, times, steps, dict(zip(names, map(column_of, types, values))))
            blocks.append((writer, level, masked_block(block)))
        for (writer, level), records in rare.items():
            positions, times, steps, data = zip(*sorted(records, key=lambda each: each[0]))
            blocks.append(
                (writer, level, masked_block(block_of(level, positions, times, steps, scattered(data))))
            )
        return blocks

    def flush(self) -> None:
        self.flushed, self._count = self.blocks(), 0
        self._waiting.clear()


class ParsedFile:
    """A file's records by the launcher's rank tag. Lines with no tag count as rank 0's."""

    def __init__(self, name: str, format: str, is_partial: bool = False) -> None:
        self.name = name
        self.format = format
        self.ranks: defaultdict[int, RankRecords] = defaultdict(lambda: RankRecords(is_partial))
        #: The numbers of the damaged lines, in order.
        self.damaged: list[int] = []
        #: The files that were read before the one of `name`, each with the number of its last line here.
        self.earlier_parts: dict[str, int] = {}
        self.unfinished_line: int | None = None
        #: Whether its old records are dropped. Then no block has scattered columns.
        self.is_partial = is_partial
        self._position = 0

    def position(self, line: int) -> int:
        """The position of a line's next record."""
        self._position = max(self._position + 1, line << LINE_BITS)
        return self._position

    def damaged_by_file(self) -> dict[str, list[int]]:
        found, before = {}, 0
        for name, last in {**self.earlier_parts, self.name: max(self.damaged, default=0)}.items():
            if lines := [line - before for line in self.damaged if before < line <= last]:
                found[name] = lines
            before = last
        return found

    def skip(self, line: int) -> None:
        index = bisect_left(self.damaged, line)
        if self.damaged[index : index + 1] != [line]:
            self.damaged.insert(index, line)
