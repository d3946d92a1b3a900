"""Follows a folder or a file, and says at any time how its current run is doing."""

from __future__ import annotations

import gc
import math
import os
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.process import process_state
from ...logs.formats import NotALog
from ...logs.rank import RankRun
from ...logs.reading import LogReader, default_run
from ...logs.run import RunLog
from ...records import keys
from ..figures.job import Job
from ..incidents import judge_job
from ..incidents.evidence import rank_states
from ..incidents.state import ALIVE, GONE, SUSPENDED, Condition, RankState
from .recent import Recent, recent_of

#: A job's ranks are compared, and its findings made, once in as many seconds as it has times this many ranks.
_RANKS_A_SECOND = 100


class LiveRank(NamedTuple):
    state: RankState
    #: Its last step as the job counts, which a rank that restored no checkpoint does not.
    step: int | None
    #: Seconds since that step. None after a clean end.
    age: float | None
    #: Its last sample of the system metrics.
    system: keys.Data


class Snapshot(NamedTuple):
    #: That of the first of its ranks to show up. It tells one run from the next.
    run_id: str | None
    condition: Condition
    recent: Recent
    ranks: list[LiveRank]
    #: Whether it was seen to write or to have a process. If not, it may be an earlier launch's.
    was_seen_alive: bool
    #: Whether a process of it is left. None where only another machine could tell.
    has_process: bool | None
    #: When any of its ranks last wrote, by the follower's clock.
    last_write: float


class _Writes(NamedTuple):
    """One rank's part of a run: its last record's position, and when it was first and last seen to grow."""

    position: int
    first: float = math.inf
    last: float = -math.inf


class Follower:
    """Each `refresh` reads only the new bytes. It compares no writer's clock with the caller's."""

    def __init__(self, path: str) -> None:
        if path == "-":
            raise InputError("watch follows a folder or a file, and can't follow stdin")
        #: Why the last refresh found no run.
        self.lack = ""
        self._reader = LogReader(path, recent=True)
        self._writes: dict[tuple[str, int, str | None], _Writes] | None = None
        self._grew: dict[str, float] = {}
        self._run_id: str | None = None
        self._was_seen_alive = False
        self._gone = 0
        #: The last refresh's run and ranks, and its result.
        self._recent_of: tuple[object, Recent | None] = None, None
        #: When the ranks were last compared.
        self._compared = 0.0
        self._is_loss_due = self._has_put_off = False
        #: What tells each rank's last heartbeat from its next.
        self._beats: list[object] = []

    def refresh(self, now: float) -> Snapshot | None:
        """`now` is in seconds, by any clock that never goes back."""
        # A look makes many objects in cycles, and drops them all. One collection is far cheaper than many.
        collects = gc.isenabled()
        gc.disable()
        try:
            return self._sure_look(now)
        finally:
            gc.collect(0)
            if collects:
                gc.enable()

    def _sure_look(self, now: float) -> Snapshot | None:
        snapshot = self._look(now)
        # A process that has just gone may have written its last records after its file was read.
        gone = sum(rank.state.process == GONE for rank in snapshot.ranks) if snapshot else 0
        gone += bool(snapshot and snapshot.has_process is False)
        is_stale, self._gone = gone > self._gone, gone
        return self._look(now) if is_stale else snapshot

    def _look(self, now: float) -> Snapshot | None:
        if not (runs := self._read()):
            self._writes = self._writes or {}
            return None
        writes = self._note_writes(runs, now)
        run = _current(runs, writes)
        last_write = max(writes[rank].last for rank in run.ranks)
        with np.errstate(all="ignore"):
            job = Job(run)
        ranks = self._ranks(job, now)
        states = [each.state for each in ranks]
        condition = judge_job(job, states)
        processes = {_process_of(job.ranks[each.rank]) if each.complete else each.process for each in states}
        has_process = True if processes & {ALIVE, SUSPENDED} else False if processes == {GONE} else None
        if self._run_id not in [rank.run_id for rank in run.ranks]:
            self._run_id, self._was_seen_alive = run.lead.run_id, False
        self._was_seen_alive |= bool(has_process) or last_write > -math.inf
        recent = self._recent(job, now, is_busy=self._puts_off(ranks))
        return Snapshot(self._run_id, condition, recent, ranks, self._was_seen_alive, has_process, last_write)

    def _puts_off(self, ranks: list[LiveRank]) -> bool:
        """Ranks send their heartbeats together. The refresh that reads them leaves the rest to the next."""
        earlier, self._beats = self._beats, [rank.system.get(keys.LAST_STEP) for rank in ranks]
        has_read_most = 2 * sum(old != new for old, new in zip(earlier, self._beats)) > len(ranks)
        self._has_put_off = has_read_most and not self._has_put_off
        return self._has_put_off

    def _recent(self, job: Job, now: float, *, is_busy: bool) -> Recent:
        what, period = (self._run_id, list(job.ranks)), len(job.ranks) // _RANKS_A_SECOND
        earlier = self._recent_of[1] if what == self._recent_of[0] and period > 1 else None
        compares = not earlier or (now - self._compared >= period and not is_busy)
        # The loss is pooled in the refresh after the comparison, so that no refresh takes long.
        pools = not earlier or (self._is_loss_due and not is_busy)
        recent = recent_of(
            job, None if compares else earlier, earlier.loss if earlier and not pools else None
        )
        self._recent_of, self._is_loss_due = (what, recent), compares or (self._is_loss_due and not pools)
        self._compared = now if compares else self._compared
        return recent

    def _read(self) -> list[RunLog]:
        self.lack = f"{self._reader.path} has no run of the profiler yet."
        try:
            return [run for run in self._reader.read() if run.lead.profiled and not run.lead.is_unused]
        except (InputError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, PermissionError) or not isinstance(cause, (NotALog, OSError)):
                raise
            if not os.path.exists(self._reader.path):
                self.lack = f"{self._reader.path} is not there yet."
            elif isinstance(cause, OSError):  # a file has just been deleted, or its server is away
                self.lack = f"{error}."
        return []

    def _note_writes(self, runs: list[RunLog], now: float) -> dict[RankRun, _Writes]:
        found, known = {}, {}
        for rank in (rank for run in runs for rank in run.ranks):
            key, position = (rank.contents.name, rank.tag, rank.run_id), _last_position(rank)
            writes = _Writes(position) if self._writes is None else self._writes.get(key, _Writes(-1))
            if writes.position != position:
                writes = _Writes(position, min(writes.first, now), now)
                self._grew[rank.contents.name] = now
            found[rank] = known[key] = writes
        self._writes = known
        return found

    def _ranks(self, job: Job, now: float) -> list[LiveRank]:
        found = []
        for state in rank_states(job.ranks, {path: now - time for path, time in self._grew.items()}):
            owner, age = job.ranks[state.rank], None
            if state.silence is not None:  # until a file grows, its date has told
                self._grew.setdefault(owner.contents.name, now - state.silence)
            if not state.complete:
                age = state.heard_for + (state.silence or 0.0)
            # The ranks' own counts of their steps differ by what the reader has dropped.
            rows = job.steps.logged(state.rank).nonzero()[0]
            state.progress = int(rows[-1]) + 1 if len(rows) else 0
            found.append(
                LiveRank(state, int(job.numbers[rows[-1]]) if len(rows) else None, age, _last_sample(owner))
            )
        return found


def _current(runs: list[RunLog], writes: dict[RankRun, _Writes]) -> RunLog:
    """The run that the summary would show, unless another has taken its place.

    A new launch has no steps yet, its ranks start in any order, and a larger job has left files behind.
    """
    run = default_run(runs)
    last = max(writes[rank].last for rank in run.ranks)

    def is_newer(other: RunLog) -> bool:
        if other.lead.rank < run.lead.rank:
            return max(writes[rank].last for rank in other.ranks) >= last
        return last < min(writes[rank].first for rank in other.ranks) < math.inf

    return default_run(list(filter(is_newer, runs)) or [run])


def _last_position(rank: RankRun) -> int:
    blocks = (int(block.position[-1]) for blocks in rank.blocks.values() for block in blocks)
    others = [record.position for _, record in rank.events] + [each.position for each in rank.segments]
    return max([int(rank.position), *blocks, *others])


def _last_sample(rank: RankRun) -> keys.Data:
    block = max(rank.blocks.get(keys.SYSTEM, ()), key=lambda block: block.position[-1], default=None)
    columns = block.columns if block else {}
    return {key: values.item(-1) for key, values in columns.items() if isinstance(values, np.ndarray)}


def _process_of(rank: RankRun) -> str | None:
    return process_state(rank.process.pid, rank.process.identity) if rank.process else None
