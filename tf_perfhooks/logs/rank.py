"""One rank's part in one run."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from ..records import keys
from ..records.bookkeeping import RunHeader, SegmentInit, Span, Unmeasured
from ..records.causes import Costs, Features, Trace
from ..records.health import UNUSED, Death, ProcessInfo, Recovery, Stall
from .dlll import REFUSALS
from .log import EVALUATION, LINE_BITS, SUMMARY, TRAINING, Level, ParameterRecord, ParsedFile
from .masked import LAUNCH_TOKEN
from .table import Array, Block, Table


@dataclass(eq=False)
class LoggedSegment:
    """Consecutive training steps of one rank at one world size, or one evaluation or prediction."""

    owner: RankRun
    init: SegmentInit
    position: int
    time: float
    rows: slice = field(default_factory=lambda: slice(0, 0))

    @property
    def level(self) -> int:
        return TRAINING if self.init.mode == keys.TRAIN else EVALUATION

    @property
    def rank(self) -> int:
        return self.owner.rank if self.init.rank is None else self.init.rank

    @cached_property
    def times(self) -> Array:
        """When each step ended, by the wall clock of the rank's host."""
        times = self.owner.table(self.level).time[self.rows]
        return times[np.isfinite(times)]

    @cached_property
    def span(self) -> tuple[float, float]:
        """Wall-clock start, set-up included, and end."""
        start = np.fmin.reduce(self.times, initial=self.time - (self.init.setup_time or 0.0))
        return float(start), float(np.fmax.reduce(self.times, initial=self.time))

    @property
    def first_step(self) -> float:
        return float(self.owner.table(self.level).step[self.rows.start, 1])

    @property
    def lost_first_step(self) -> bool:
        """Whether a damaged line lies between the segment's start and its first readable step."""
        if not (damaged := self.owner.contents.damaged):
            return False
        first = self.owner.table(self.level).position[self.rows][:1]
        after = bisect_left(damaged, self.position >> LINE_BITS)
        return after < len(damaged) and bool((first >> LINE_BITS >= damaged[after]).any())


class RankRun:
    """One rank's records of one run. `tag` is the rank that a launcher put before its lines."""

    def __init__(self, contents: ParsedFile, tag: int, run_id: str | None) -> None:
        self.contents = contents
        self.tag = tag
        self.run_id = run_id
        #: The time of the profiler's first record, and that record's position.
        self.start, self.position = math.nan, math.inf
        self.metadata: dict[str, keys.Data] = {}
        #: The profiler's first record. None in anyone else's log.
        self.run_header: RunHeader | None = None
        self.parameters: dict[str, object] = {}
        self.blocks: defaultdict[Level, list[Block]] = defaultdict(list)
        self.spans: list[tuple[str, float]] = []
        self.unmeasured: dict[str, str] = {}
        #: None in a log of a release that wrote no heartbeats.
        self.process: ProcessInfo | None = None
        self.events: list[tuple[Stall | Recovery | Death, ParameterRecord]] = []
        self.traces: list[Trace] = []
        self.costs: list[Costs] = []
        self.features = Features()
        self._end: int | None = None
        self._segments: list[LoggedSegment] = []
        self._tables: dict[Level, Table] = {}

    @property
    def profiled(self) -> bool:
        """Whether the log has the profiler's segments, and so its definitions hold."""
        return bool(self._segments or self.run_header)

    @property
    def complete(self) -> bool:
        """Whether the summary follows `run_final`. In anyone else's log, either will do."""
        summaries = [block.position[-1] for block in self.blocks.get(SUMMARY, ())]
        if self.profiled:
            return self._end is not None and bool(max(summaries, default=0) > self._end)
        return self._end is not None or bool(summaries)

    @property
    def rank(self) -> int:
        if self._segments and (rank := self._segments[-1].init.rank) is not None:
            return rank
        return self.run_header.rank if self.run_header else self.tag

    @property
    def settings(self) -> dict[str, object]:
        return self.run_header.settings if self.run_header else {}

    @cached_property
    def launch_token(self) -> str | None:
        token = self.settings.get(LAUNCH_TOKEN)
        return None if token is None else str(token)

    def open_events(self) -> list[tuple[Stall | Death, float]]:
        """The stalls and deaths that the run has not gone on from, each with its time."""
        if not self.events:
            return []
        steps = (each.position[-1] for level in (TRAINING, EVALUATION) for each in self.blocks.get(level, ()))
        went_on = max([*steps, *(each.position for each in self._segments[-1:])], default=0)
        found: list[tuple[Stall | Death, float]] = []
        for event, record in self.events:
            if isinstance(event, Recovery):
                found = [each for each in found if isinstance(each[0], Death)]
            elif record.position > went_on:
                found.append((event, record.time))
        return found

    @property
    def is_in_trouble(self) -> bool:
        return any(isinstance(event, Death) or event.is_hang for event, _ in self.open_events())

    @property
    def is_unused(self) -> bool:
        """Whether its profiler was constructed, and the program ended without using it."""
        return any(isinstance(event, Death) and event.kind == UNUSED for event, _ in self.open_events())

    @property
    def is_setting_up(self) -> bool:
        """Whether it has heartbeats, and no segment yet."""
        return bool(self.process) and not self._segments and not self.complete

    def follows(self, other: RankRun) -> bool:
        """Whether this run begins after the other in one file."""
        return (self.contents, self.tag) == (other.contents, other.tag) and self.position > other.position

    def table(self, level: Level) -> Table:
        if level not in self._tables:
            self._tables[level] = Table(self.blocks.get(level, ()))
        return self._tables[level]

    @cached_property
    def segments(self) -> list[LoggedSegment]:
        self._restore_first_segment()
        for level in {each.level for each in self._segments}:
            segments, table = [each for each in self._segments if each.level == level], self.table(level)
            starts = table.position.searchsorted([each.position for each in segments]).tolist()
            for segment, start, stop in zip(segments, starts, [*starts[1:], len(table)]):
                segment.rows = slice(start, stop)
        return self._segments

    def _restore_first_segment(self) -> None:
        """Where the first `segment_init` is damaged, the run's first record has what the steps need."""
        opened = min((each.position for each in self._segments if each.level == TRAINING), default=math.inf)
        table = self.table(TRAINING)
        if self.run_header and len(table) and table.position[0] < opened:
            size = self.run_header.world_size
            known = {"world_size": size, "processes": size, "unit": self.settings.get("unit", "images")}
            with suppress(*REFUSALS):
                init = msgspec.convert(known, SegmentInit)
                self._segments.insert(0, LoggedSegment(self, init, int(table.position[0]), self.start))

    @cached_property
    def summary(self) -> dict[str, object]:
        table = self.table(SUMMARY)
        return {key: value for data in table.data(0, len(table)) for key, value in data.items()}

    def add(self, record: ParameterRecord, meaning: object) -> None:
        """Takes a PARAMETER record, and what `read_bookkeeping` made of it."""
        if not self.profiled and isinstance(meaning, (RunHeader, SegmentInit)):
            self.start = record.time
        self.position = min(self.position, record.position)
        if isinstance(meaning, RunHeader):
            self.run_header = meaning
            self.parameters.update(meaning.parameters)
        elif isinstance(meaning, SegmentInit):
            self._segments.append(LoggedSegment(self, meaning, record.position, record.time))
            self._end = None
        elif isinstance(meaning, Span):
            self.spans.append((meaning.kind, meaning.seconds))
        elif isinstance(meaning, Unmeasured):
            self.unmeasured.update(meaning.reasons)
        elif isinstance(meaning, ProcessInfo):
            self.process = meaning
        elif isinstance(meaning, (Stall, Recovery, Death)):
            self.events.append((meaning, record))
        elif isinstance(meaning, Trace):
            self.traces.append(meaning)
        elif isinstance(meaning, Costs):
            self.costs.append(meaning)
        elif isinstance(meaning, Features):
            self.features = meaning
        elif meaning is None:
            self.parameters.update(record.data)
        if keys.RUN_FINAL in record.data:
            self._end = record.position
