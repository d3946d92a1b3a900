"""A whole job: its steps, their times and all ranks' samples, whichever logs hold them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...logs.log import TRAINING
from ...logs.rank import LoggedSegment, RankRun
from ...logs.run import RunLog
from ...logs.table import Array, number
from ...records import keys
from ...records.step import job_samples
from .aligned import AlignedSteps, epoch_records, inference_steps, training_steps


def is_measured(times: Array, warmup: Array) -> Array:
    """Which steps have a step time and are past the warm-up."""
    result: Array = np.isfinite(times) & (times >= 0) & (warmup != 1)
    return result


def steps_taken(owner: RankRun) -> float:
    """The training steps that a rank counted at its clean end, which its log may not all hold."""
    return (number(owner.summary.get("steps")) or 0) if owner.complete else 0


class JobSegment(NamedTuple):
    ranks: dict[int, LoggedSegment]
    rows: slice
    world_size: int
    processes: int


class Job:
    """Rates of different world sizes are never pooled: `rows`, `times` and `samples` cover the last."""

    def __init__(self, run: RunLog) -> None:
        self.run = run
        segments = [each for each in run.job_segments if next(iter(each.values())).level == TRAINING]
        self.inits = [each.init for owner in (*run.ranks, *run.evaluators) for each in owner.segments]
        self.steps = training_steps(segments)
        self.numbers = self.steps.numbers
        inits = [next(iter(ranks.values())).init for ranks in segments]
        self.segments = [
            JobSegment(ranks, rows, init.world_size, init.processes)
            for ranks, rows, init in zip(segments, self.steps.groups, inits)
        ]
        stepped = [init for init, each in zip(inits, self.segments) if each.rows.stop > each.rows.start]
        last = (stepped or inits or [each.init for each in run.lead.segments])[-1:]
        header = run.lead.run_header if run.lead.is_setting_up else None
        self.world_size = last[0].world_size if last else max(header.world_size, 1) if header else 1
        self.unit = last[0].unit if last else "images"
        self._last_segments = [each for each in self.segments if each.world_size == self.world_size]

        self.all_times = self.steps.first_column(keys.STEP_TIME)
        self.past_warmup = is_measured(self.all_times, self.steps.first_column(keys.WARMUP))
        self.all_samples = np.full(self.steps.size, np.nan)
        for sizes in {(each.world_size, each.processes) for each in self.segments}:
            self._count([each for each in self.segments if (each.world_size, each.processes) == sizes])
        #: The steps that count in their segment's rate.
        self.measured = self.past_warmup.copy()
        for segment in self.segments:
            self._leave_out_uneven_end(segment)
        self.rows = np.flatnonzero(self.measured & self.mask(self._last_segments))
        self.times: Array = self.all_times[self.rows]
        self.samples: Array = self.all_samples[self.rows]

    def mask(self, segments: list[JobSegment]) -> Array:
        mask = np.zeros(self.steps.size, bool)
        for segment in segments:
            mask[segment.rows] = True
        return mask

    def _count(self, segments: list[JobSegment]) -> None:
        """Adds up the ranks' samples in segments of one size.

        Where a rank's log lacks a step, the rank is taken to keep its usual share of the batch. A rank
        with no log at all is taken to be like the others' mean.
        """
        rows, size = self.mask(segments), segments[0].world_size
        first = self.steps.first_column(keys.SAMPLES)[rows]
        if segments[0].processes != size or size == 1:  # then a rank file is not one worker
            self.all_samples[rows] = job_samples(first, keys.TRAIN, size)
            return
        ranks = sorted({rank for segment in segments for rank in segment.ranks})
        own = self.steps.matrix(ranks, keys.SAMPLES).compress(rows, 1)
        known = np.isfinite(own)
        both = known & np.isfinite(first)
        with np.errstate(all="ignore"):
            references = np.broadcast_to(first, own.shape).sum(1, where=both)
            shares = np.where(references != 0, own.sum(1, where=both) / references, 1.0)
            known_shares = np.broadcast_to(shares[:, None], own.shape).sum(0, where=known)
            shares = shares[known.any(1)]
            total = own.sum(0, where=known) * (sum(shares.tolist()) / known_shares)
            self.all_samples[rows] = (
                total if len(shares) == size else job_samples(total, keys.TRAIN, size) / len(shares)
            )

    def _leave_out_uneven_end(self, segment: JobSegment) -> None:
        """Once a rank has really stopped, the others are a smaller job, whose rate is another."""
        end = min(self.ends(segment).values(), default=segment.rows.stop)
        if self.measured[segment.rows.start : end].any():
            self.measured[end : segment.rows.stop] = False

    def ends(self, segment: JobSegment) -> dict[int, int]:
        """The ranks that left a segment before the others, and the first row without each."""
        found = {}
        for rank, own in segment.ranks.items():
            if own.rows.stop - own.rows.start == segment.rows.stop - segment.rows.start:
                continue
            held = len(own.owner.table(TRAINING))
            if (own.owner.complete or own.rows.stop < held) and steps_taken(own.owner) <= held:
                logged = np.flatnonzero(self.steps.logged(rank)[segment.rows])
                found[rank] = segment.rows.start + int(logged.max(initial=-1)) + 1
        return found

    @cached_property
    def ranks(self) -> dict[int, RankRun]:
        """The ranks at the last world size, each with its latest log."""
        stepping = {rank: own.owner for each in self._last_segments for rank, own in each.ranks.items()}
        processes = max((each.processes for each in self._last_segments), default=math.inf)
        found = {owner.rank: owner for owner in self.run.ranks if owner.rank < processes} | stepping
        return dict(sorted(found.items()))

    @property
    def complete(self) -> bool:
        """A rank that an elastic job went on without does not count."""
        last = self.segments[-1].ranks if self.segments else {}
        if self.segments and self.segments[-1].world_size != self.world_size:
            return all(own.owner.complete for own in last.values())
        return all(owner.complete for owner in self.ranks.values())

    @property
    def missing_ranks(self) -> list[int]:
        processes = max((each.processes for each in self._last_segments), default=1)
        return [rank for rank in range(processes) if rank not in self.ranks] if processes > 1 else []

    @cached_property
    def modes(self) -> dict[str, AlignedSteps]:
        inference = {mode: inference_steps(self.run, mode) for mode in (keys.EVAL, keys.PREDICT)}
        return {keys.TRAIN: self.steps, **inference}

    @cached_property
    def epochs(self) -> AlignedSteps:
        return epoch_records(self.run)

    def column(self, rank: int, key: str) -> Array:
        """A rank's value at each of the job's measured steps, and NaN where it has none."""
        return self.steps.column(rank, key)[self.rows]

    def matrix(self, key: str, ranks: list[int] | None = None) -> Array:
        """The columns of these ranks, or of all, as rows."""
        return self.steps.matrix(self.ranks if ranks is None else ranks, key).take(self.rows, 1)
