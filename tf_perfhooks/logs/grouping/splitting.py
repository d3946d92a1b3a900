"""Divides one rank's records in a file into runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...records import keys
from ...records.bookkeeping import RunHeader, SegmentInit, read_bookkeeping
from ..dlll import REFUSALS
from ..log import LINE_BITS, TRAINING, ParameterRecord, ParsedFile, Writer
from ..rank import RankRun
from ..table import Block


class _Turn(NamedTuple):
    """From `position` on, a writer's records are of `run`, and its training steps of `trainer`."""

    position: int
    run: RankRun
    trainer: RankRun


def split_runs(contents: ParsedFile, tag: int, continues: Mapping[str | None, str | None]) -> list[RankRun]:
    """The runs in the order in which they began. `continues` maps a run's id to that of its earlier part.

    A record with a `run_id` goes to that run. Any other goes to the run that last began a segment.
    """
    splitter, records = _Splitter(contents, tag, continues), contents.ranks[tag]
    for record in records.parameter_records:
        try:
            splitter.add(record)
        except InputError:
            raise
        except REFUSALS:
            contents.skip(record.position >> LINE_BITS)
    starts = {writer: [turn.position for turn in turns] for writer, turns in splitter.turns.items()}
    for writer, level, block in sorted(records.blocks(), key=lambda each: each[2].position[0]):
        turns, own = splitter.turns_of(writer), starts.get(writer, [0])
        parts: Iterable[tuple[int, Block]] = [(-1, block)]
        if block.position[0] < own[-1]:
            parts = block.split(np.searchsorted(own, block.position, "right") - 1)
        for index, part in parts:
            owner = turns[index].trainer if level == TRAINING else turns[index].run
            owner.blocks[level].append(part)
            owner.position = min(owner.position, int(part.position[0]))
    described = [splitter.turns_of(writer)[-1].run for writer in records.metadata]
    for writer in filter(None, records.metadata):
        for run in {turn.run for turn in splitter.turns[writer]}:
            run.metadata.update(records.metadata[writer])
    for run in splitter.runs.values():
        run.metadata = run.metadata or dict(records.metadata.get(None, {}))
    runs = [run for run in splitter.runs.values() if run.profiled or run.blocks or run.parameters]
    runs = [run for run in runs if not _is_bystander(run, runs)] or runs
    return sorted(runs, key=lambda run: run.position) or described[:1]


def _is_bystander(run: RankRun, runs: list[RankRun]) -> bool:
    """Whether it is of a profiler that got no step, such as that of a process that only started workers."""
    if not run.is_setting_up or run.is_in_trouble:
        return run.is_unused
    last = max((int(block.position[-1]) for block in run.blocks.get(keys.SYSTEM, ())), default=0)
    return any(other.position < last and _steps_after(other, run.position) for other in runs)


def _steps_after(run: RankRun, position: float) -> bool:
    return any(block.position[-1] > position for block in run.blocks.get(TRAINING, ()))


class _Splitter:
    def __init__(self, contents: ParsedFile, tag: int, continues: Mapping[str | None, str | None]) -> None:
        self._contents, self._tag, self._continues = contents, tag, continues
        self._introduced: set[str] = set()
        self.runs: dict[str | None, RankRun] = {}
        self.turns: dict[Writer, list[_Turn]] = {}

    def turns_of(self, writer: Writer) -> list[_Turn]:
        if writer not in self.turns:
            self.turns[writer] = [_Turn(0, self._run(writer), self._run(writer))]
        return self.turns[writer]

    def add(self, record: ParameterRecord) -> None:
        run, data = self.turns_of(record.writer)[-1].run, record.data
        is_ours = run.profiled or keys.SEGMENT_INIT in data  # another writer may have a parameter `span`
        if is_ours not in record.meanings:
            record.meanings[is_ours] = read_bookkeeping(data) if is_ours else RunHeader.from_data(data)
        meaning = record.meanings[is_ours]
        if isinstance(meaning, RunHeader):
            if meaning.log_version > keys.LOG_VERSION:
                name, version = self._contents.name, meaning.log_version
                raise InputError(f"{name} has log_version {version}. Upgrade tf_perfhooks to read it.")
            run_id = f"at {record.position}" if data.get(keys.RUN_ID) is None else meaning.run_id
            # Each profiler tells its own backends. A header from before the first segment knew less.
            if run_id in self._introduced and not self._run(run_id).is_setting_up:
                return
            self._introduced.add(run_id)
            run = self._take_turn(record, self._run(run_id), trains=True)
        elif isinstance(meaning, SegmentInit):
            run = run if meaning.run_id is None else self._run(str(meaning.run_id))
            self._take_turn(record, run, trains=meaning.mode == keys.TRAIN)
        run.add(record, meaning)

    def _run(self, run_id: str | None) -> RankRun:
        run_id = self._continues.get(run_id, run_id)
        if run_id not in self.runs:
            self.runs[run_id] = RankRun(self._contents, self._tag, run_id)
        return self.runs[run_id]

    def _take_turn(self, record: ParameterRecord, run: RankRun, *, trains: bool) -> RankRun:
        for turns in map(self.turns_of, {record.writer, None}):
            turn = _Turn(record.position, run, run if trains else turns[-1].trainer)
            if turn[1:] != turns[-1][1:]:
                turns.append(turn)
        return run
