"""Keeps a log that is being followed small: its old records are dropped, and a huge file's are never read."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from ..records import keys
from .dlll import PREFIX
from .log import TRAINING, Level, ParameterRecord, ParsedFile, RankRecords, Writer, WriterRecords
from .source import CHUNK
from .table import Block

_RUN_ID = re.compile(rb'^DLLL \{[^{]*"run_id": "(\w+)", "type"', re.MULTILINE)
_TRAINING_START = re.compile(rb'\{"segment_init": ?\{[^{}\n]*"mode": ?"train"')
_BYTES_A_STEP = 600
_PAGE = 1 << 16
#: How many heartbeats are kept, and how many records of each other kind but the training steps.
_HEARTBEATS, _FEW = 12, 2
#: How many of a segment's first steps are kept.
_FIRST_STEPS = 16
_DAMAGED_LINES = 100


class Window(NamedTuple):
    """How much of one file is kept."""

    #: Of training steps.
    rows: int
    #: How many bytes may be searched for the start of the last training segment.
    search: int

    @classmethod
    def for_one_of(cls, files: int) -> Window:
        """The more files there are, the less of each."""
        return cls(min(max(32_768 // files, 64), 2048), (1 << 28) // files)

    def skim(self, file: IO[bytes]) -> bytes:
        """Moves to the last steps of a large file of the profiler's, and gives the lines that they need.

        Those are the start of their run, and the start of their segment.
        """
        tail = os.fstat(file.fileno()).st_size - max(self.rows * _BYTES_A_STEP, _PAGE)
        found = b""
        if tail > 2 * _PAGE and file.read(len(PREFIX)) == PREFIX.encode() and (run := _run_at(file, tail)):
            low, high = 0, tail if _run_at(file, 0) != run else 0
            while high - low > _PAGE // 16:
                middle = (low + high) // 2
                low, high = (low, middle) if _run_at(file, middle) == run else (middle, high)
            found = _lines(file, low, tail)
            done = file.tell()
            if segment := _last_training_start(file, max(done, tail - self.search), tail):
                found += _lines(file, max(segment - 1024, done - 1), tail)
                done = file.tell()
            _go_to_line(file, max(tail, done) - 1)
        else:
            file.seek(0)
        return found


def _go_to_line(file: IO[bytes], offset: int) -> None:
    """To the first line that starts after `offset`, or to the file's start for 0."""
    file.seek(offset)
    if offset:
        file.readline()


def _lines(file: IO[bytes], start: int, stop: int) -> bytes:
    _go_to_line(file, start)
    return file.read(max(min(_PAGE, stop - file.tell()), 0)) + file.readline()


def _run_at(file: IO[bytes], offset: int) -> bytes | None:
    _go_to_line(file, offset)
    return next((found[1] for _ in range(4) if (found := _RUN_ID.match(file.readline()))), None)


def _last_training_start(file: IO[bytes], start: int, stop: int) -> int | None:
    for end in range(stop, start, -CHUNK):
        offset = file.seek(max(end - CHUNK, start))
        if found := list(_TRAINING_START.finditer(file.read(end - offset + 1024))):
            return offset + found[-1].start()
    return None


def continues_a_run(start: bytes) -> bool:
    """Whether a file that starts like this has the profiler's records, and lacks their run's first."""
    found = _RUN_ID.match(start)
    return bool(found and keys.RUN_INIT.encode() not in start.partition(b"\n")[0])


def forget(contents: ParsedFile, window: Window) -> None:
    """Keeps the runs that have written since the last one began, with the last records of each kind."""
    del contents.damaged[:-_DAMAGED_LINES]
    for records in contents.ranks.values():
        records.flush()
        _forget(records, window.rows)


def _forget(records: RankRecords, rows: int) -> None:
    begin = max(
        (each.position for each in records.parameter_records if keys.RUN_INIT in each.data), default=0
    )
    by_writer: defaultdict[Writer, WriterRecords] = defaultdict(lambda: ([], []))
    for record in records.parameter_records:
        by_writer[record.writer][0].append(record)
    for writer, level, block in records.flushed:
        by_writer[writer][1].append((level, block))
    records.parameter_records, records.flushed = [], []
    for writer, (parameters, blocks) in by_writer.items():
        last = max([each.position for each in parameters] + [block.position[-1] for _, block in blocks])
        earlier = records.set_aside.pop(writer, ([], []))
        # Where lines don't name their run, each run ends where the next begins.
        kept = _recent(earlier[0] + parameters, earlier[1] + blocks, rows, since=0 if writer else begin)
        if last < begin:
            records.set_aside[writer] = kept
        else:
            records.parameter_records += kept[0]
            records.flushed += [(writer, level, block) for level, block in kept[1]]
    records.parameter_records.sort(key=lambda each: each.position)
    for writer in list(records.set_aside)[:-_FEW]:
        del records.set_aside[writer]
        records.metadata.pop(writer, None)


def _recent(
    parameters: list[ParameterRecord], blocks: list[tuple[Level, Block]], rows: int, since: int
) -> WriterRecords:
    by_kind: defaultdict[object, list[ParameterRecord]] = defaultdict(list)
    for record in parameters:
        kind, value = next(iter(record.data.items()), (None, None))
        if record.position >= since:
            is_training = (
                kind == keys.SEGMENT_INIT and isinstance(value, dict) and value.get("mode") == keys.TRAIN
            )
            by_kind[None if is_training else (kind,)].append(record)
    segments = by_kind.pop(None, [])
    starts = [each.position for each in segments]
    del segments[1:-_FEW]
    by_level: defaultdict[Level, list[Block]] = defaultdict(list)
    for level, block in blocks:
        by_level[level].append(block)
    kept = []
    for level, found in by_level.items():
        count = rows if level == TRAINING else _HEARTBEATS if level == keys.SYSTEM else _FEW
        kept += [
            (level, each) for each in _last_rows(found, count, starts if level == TRAINING else [], since)
        ]
    others = [each for found in by_kind.values() for each in found[-_FEW:]]
    return sorted(segments + others, key=lambda each: each.position), kept


def _last_rows(blocks: list[Block], count: int, starts: Sequence[int], since: int) -> list[Block]:
    """One block for each shape. Segments' first steps stay too, since ranks are paired by them."""
    if len(blocks) == 1 and len(blocks[0].position) <= count and not since and len(starts) < _FEW:
        return blocks
    positions = np.concatenate([block.position for block in blocks])
    positions.sort()
    oldest = max(int(positions[-count:][0]), since, *starts[-_FEW:][:1])
    firsts, spans = [], list(zip(starts, [*starts[1:], math.inf]))
    del spans[1:-_FEW]
    for start, stop in spans:
        head = positions[positions.searchsorted(start) :][:_FIRST_STEPS].tolist()
        firsts += [(start, each) for each in head if each < stop][-1:]
    by_shape: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for block in sorted(blocks, key=lambda block: int(block.position[0])):
        types = [getattr(values, "dtype", "null") for values in block.columns.values()]
        by_shape[(*block.columns, *types)].append(block)
    found = []
    for alike in by_shape.values():
        position = np.concatenate([block.position for block in alike])
        is_kept = position >= oldest
        for start, last in firsts:
            is_kept |= (position >= start) & (position <= last)
        rows = is_kept.nonzero()[0]
        if len(alike) == 1 and len(rows) == len(position):
            found += alike
        elif len(rows):
            rows = rows[position[rows].argsort()]
            time = np.concatenate([block.time for block in alike])[rows]
            step = np.concatenate([block.step for block in alike]).take(rows, 0)
            by_key = zip(*[block.columns.values() for block in alike])
            columns = [None if each[0] is None else np.concatenate(each)[rows] for each in by_key]
            found.append(Block(position[rows], time, step, dict(zip(alike[0].columns, columns))))
    return found
