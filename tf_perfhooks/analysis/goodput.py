"""Where the wall time went, over the launches that continue one training from its checkpoints."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..logs.log import EVALUATION, SUMMARY, TRAINING
from ..logs.run import RunLog
from ..logs.table import Array
from ..records import keys
from .figures.job import Job
from .figures.wall_time import wall_time

#: A launch that is killed may have saved steps that it did not get to log, for up to this many seconds.
_UNLOGGED = 10.0
#: How soon the next launch must follow one that left no checkpoint, to count as its second try.
_RETRY_WITHIN = 3600.0
#: Clocks that are further apart than this are not kept in time.
_SKEW = 5.0


class GoodputSeconds(Struct):
    """The others add up to `total`. It and `down` are None where the hosts' clocks can't be compared."""

    useful: float
    redone: float
    startup: float
    eval: float
    other: float
    down: float | None
    total: float | None


class LaunchFigures(Struct):
    run: int
    world_size: int
    first_step: int | None
    last_step: int | None
    #: Its steps that no later launch built on.
    lost_steps: int
    seconds: float
    down_before: float | None


class Goodput(Struct):
    launches: int
    steps: int
    redone_steps: int
    #: The useful steps' share of the wall time.
    share: float | None
    seconds: GoodputSeconds
    by_launch: list[LaunchFigures]


class _Launch:
    def __init__(self, run: RunLog) -> None:
        self.run, header = run, run.lead.run_header
        self.model = header and header.model_name
        self.setup = header and (header.model_name, header.command, repr(header.parameters))
        #: What to add to its step numbers, which start again at 1 if only the weights were restored.
        self.shift = 0.0

    @cached_property
    def job(self) -> Job:
        return Job(self.run)

    @property
    def numbers(self) -> Array:
        return self.job.numbers

    @property
    def has_resumed(self) -> bool:
        return bool(len(self.numbers) and (self.numbers[0] > 1 or self.job.steps.epochs[0] > 0))

    def checkpoint_for(self, later: _Launch) -> float | None:
        """The step of this launch from which a later one went on, if it is one of this launch's."""
        if not (len(self.numbers) and later.has_resumed and later.model == self.model):
            return None
        if later.numbers[0] == 1:
            before = self.numbers[self.job.steps.epochs == later.job.steps.epochs[0] - 1]
            return float(before[-1]) if len(before) else None
        step = float(later.numbers[0]) - 1
        unlogged = 0 if self.job.complete else 1 + _UNLOGGED / np.nanmedian(self.job.all_times)
        return step if self.numbers.min() <= step <= self.numbers.max() + unlogged else None

    @cached_property
    def span(self) -> tuple[float, float]:
        """From its start to its last work, by the first rank's clock. A hang after that is time down."""
        lead = self.run.lead
        starts = [lead.start, *(segment.span[0] for segment in lead.segments[:1])]
        # A process may hold several runs, as in a notebook, and then it was started for the first.
        if lead.process and lead.process.started and not any(map(self._shares_process, self.run.earlier)):
            starts.append(lead.process.started)
        levels = (TRAINING, EVALUATION, SUMMARY) if len(self.numbers) else (keys.SYSTEM, EVALUATION)
        ends = [float(np.fmax.reduce(lead.table(level).time, initial=lead.start)) for level in levels]
        return min(starts), max([*ends, *(segment.time for segment in lead.segments[:1])])

    def _shares_process(self, other: RunLog) -> bool:
        one, two = self.run.lead.process, other.lead.process
        return bool(one and two and (one.pid, one.identity) == (two.pid, two.identity))

    @cached_property
    def clocks(self) -> dict[object, float]:
        """How far each host's clock is ahead of the first rank's. Ranks end a step together."""
        lead = self.run.lead
        ranks = next((each.ranks for each in self.job.segments if lead.rank in each.ranks), {})
        ends = {each.owner: float(each.times[0]) for each in ranks.values() if len(each.times)}
        return {
            rank.run_header.hardware.get("hostname"): end - ends.get(lead, 0.0)
            for rank, end in reversed((ends if lead in ends else {lead: 0.0}).items())
            if rank.run_header
        }

    def seconds_until(self, later: _Launch) -> float | None:
        """On the clock of a host that took part in both, or of different hosts that seem to keep time."""
        seconds, shared = later.span[0] - self.span[1], [host for host in later.clocks if host in self.clocks]
        if shared:
            seconds += later.clocks[shared[-1]] - self.clocks[shared[-1]]
        elif max(map(abs, [*self.clocks.values(), *later.clocks.values()]), default=0) > _SKEW:
            return None
        return max(seconds, 0.0) if seconds > -_SKEW else None

    def is_retried_by(self, later: _Launch) -> bool:
        return (
            self.setup == later.setup
            and not self.job.complete
            and later.span[0] - self.span[1] < _RETRY_WITHIN
        )


def goodput_of(run: RunLog) -> Goodput | None:
    """None unless the run goes on from a checkpoint that an earlier run in its log has written."""
    if not (run.lead.run_header and run.earlier):
        return None
    with np.errstate(all="ignore"):
        launches = _training([_Launch(each) for each in (*run.earlier, run) if each.lead.run_header])
        return _figures(launches) if launches else None


def _training(launches: list[_Launch]) -> list[_Launch]:
    """Of a log's launches, those of the last one's training, or none if that never resumed."""
    found = [launches.pop()]
    while not len(found[0].numbers) and launches and launches[-1].is_retried_by(found[0]):
        found.insert(0, launches.pop())
    links: list[tuple[_Launch, _Launch, float]] = []
    while (index := _parent(launches, found[0])) is not None:
        parent, *between = launches[index:]
        del launches[index:]
        # In between are the launches that died before a checkpoint of their own, and other work.
        tries = [
            each
            for each in between
            if parent.checkpoint_for(each) is not None
            or (each.setup in (parent.setup, found[0].setup) and not (each.has_resumed or each.job.complete))
        ]
        steps = [(each, parent.checkpoint_for(each)) for each in (*tries, found[0])]
        links[:0] = [(parent, each, step) for each, step in steps if step is not None]
        found[:0] = [parent, *tries]
    if not links:
        return []
    for parent, launch, step in links:
        launch.shift = parent.shift + step + 1 - launch.numbers[0]
    # A launch that got beyond the first checkpoint would have been resumed, had this been its training.
    while launches and launches[-1].is_retried_by(found[0]):
        if launches[-1].numbers.max(initial=0) > links[0][2]:
            break
        found.insert(0, launches.pop())
    return found


def _parent(launches: list[_Launch], child: _Launch) -> int | None:
    """The latest launch that took the step that `child` went on from. One that is set up alike wins."""
    found = []
    for index in reversed(range(len(launches))) if child.has_resumed else ():
        launch = launches[index]
        if launch.checkpoint_for(child) is not None:
            found.append(index)
            if launch.setup == child.setup:
                return index
        elif launch.model == child.model and len(launch.numbers) and launch.job.complete:
            break  # a training that was finished, so `child` is another branch from an older checkpoint
    return found[0] if found else None


def _figures(launches: list[_Launch]) -> Goodput:
    positions = np.concatenate([each.numbers + each.shift for each in launches])
    # Of the times that a step was taken, the last one counts.
    is_useful = np.zeros(len(positions), bool)
    is_useful[len(positions) - 1 - np.unique(positions[::-1], return_index=True)[1]] = True
    is_useful &= positions <= positions[-1]
    seconds, rows = GoodputSeconds(0.0, 0.0, 0.0, 0.0, 0.0, None, None), []
    by_launch = np.split(is_useful, np.cumsum([len(each.numbers) for each in launches[:-1]]))
    for before, launch, useful in zip([None, *launches], launches, by_launch):
        length = _add_seconds(seconds, launch, useful)
        first, last = (
            (launch.numbers[[0, -1]] + launch.shift).astype(int).tolist() if len(useful) else [None] * 2
        )
        down = before.seconds_until(launch) if before else None
        size = launch.job.world_size if len(useful) else launch.run.lead.run_header.world_size  # type: ignore[union-attr]
        rows.append(LaunchFigures(launch.run.number, size, first, last, int((~useful).sum()), length, down))
    if None not in (downs := [row.down_before for row in rows[1:]]):
        seconds.down = math.fsum(filter(None, downs))
        seconds.total = seconds.down + sum(row.seconds for row in rows)
    share = seconds.useful / seconds.total if seconds.total else None
    steps = int(positions[-1] - positions[is_useful].min()) + 1
    return Goodput(len(launches), steps, int((~is_useful).sum()), share, seconds, rows)


def _add_seconds(seconds: GoodputSeconds, launch: _Launch, is_useful: Array) -> float:
    """Adds one launch's time, and returns its length."""
    job, length = launch.job, launch.span[1] - launch.span[0]
    if not len(is_useful):
        seconds.startup += length
        return length
    wall = wall_time(job)
    times = np.nan_to_num(job.all_times, nan=0, posinf=0, neginf=0)
    times[job.steps.starts] *= job.past_warmup[job.steps.starts]  # compiling is a part of the start-up
    before_profiler = sum(each.span[0] - launch.span[0] for each in launch.run.lead.segments[:1])
    length = max(length, wall.total + before_profiler)
    seconds.useful += float(times.sum(where=is_useful))
    seconds.redone += float(times.sum(where=~is_useful))
    seconds.startup += wall.startup + before_profiler
    seconds.eval += wall.eval + wall.predict
    seconds.other += length - before_profiler - wall.total + wall.paused
    return length
