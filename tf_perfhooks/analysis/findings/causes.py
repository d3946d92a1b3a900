"""The names behind a part of the step, from the ranks' traces and named costs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...records import causes, keys
from ...records.causes import Features, Trace
from ..figures.job import Job
from ..figures.parts import COMPUTE, HOST, INPUT, Part
from ..summary_types import Cost, Pipeline

PYTHON = (causes.CALLBACK, causes.HOOK)
_NEAR = 2
#: A step that waits for input for this share of its time is held up by the pipeline.
WAITING_SHARE = 0.1


class Span(NamedTuple):
    """Training steps, by their numbers."""

    first: int
    last: int


class Causes:
    """Step numbers are the job's, also for a rank that counts from another."""

    def __init__(self, job: Job) -> None:
        self._ranks, self.offsets = job.ranks, dict.fromkeys(job.ranks, 0)
        #: The steps whose excess has been explained, so that a cost which peaks there explains nothing else.
        self.explained: set[int] = set()
        self._job = job
        self._traces = {rank: list(map(self._once_cached, each.traces)) for rank, each in job.ranks.items()}
        self._start = job.numbers[job.rows[:1]].sum()
        for segment in job.segments[-1:]:
            for rank, own in segment.ranks.items():
                if own.rows.stop > own.rows.start and segment.rows.stop > segment.rows.start:
                    offset = job.numbers[segment.rows.start] - own.first_step
                    self.offsets[rank] = 0 if own.lost_first_step else int(offset)

    def _once_cached(self, trace: Trace) -> Trace:
        """Without the stages that were filling a cache, unless most steps go on waiting for them."""
        place = max((n for n, stage in enumerate(trace.stages) if causes.is_cache(stage)), default=0)
        if not place or not trace.pipeline_time or not len(self._job.rows):
            return trace
        step_time, wait = self._usual_step
        if wait >= WAITING_SHARE * step_time and step_time >= trace.pipeline_time / 2:
            return trace
        stages = trace.stages[place:]
        seconds = min(sum(stage.seconds for stage in stages), trace.pipeline_time)
        return replace(trace, stages=stages, pipeline_time=seconds)

    @cached_property
    def _usual_step(self) -> tuple[float, float]:
        """Its time, and the longest that a rank waits for input in it."""
        job = self._job
        waits = [np.nan_to_num(job.column(rank, keys.PART_KEYS[0]), nan=np.inf) for rank in job.ranks]
        return float(np.median(job.times)), float(np.median(np.max(waits, axis=0)))

    def trace(self, rank: int, span: Span) -> Trace | None:
        """The one that shows how these steps began: the first in them, and else the last before them."""
        offset = self.offsets[rank]
        traces = [
            replace(each, first_step=each.first_step + offset, last_step=each.last_step + offset)
            for each in self._traces[rank]
            if each.first_step + offset <= span.last
        ]
        inside = [each for each in traces if each.first_step >= span.first and each.last_step <= span.last]
        before = [each for each in traces if each.first_step < span.first]
        # Where they are the first measured steps, a later trace was taken because something had changed.
        is_start = span.first <= self._start + _NEAR
        return next(iter((before[-1:] or inside) if is_start else (inside or before[-1:])), None)

    def costs(self, rank: int, kinds: Container[str]) -> Iterator[tuple[Span, causes.Cost]]:
        for window in self._ranks[rank].costs:
            offset = self.offsets[rank]
            for cost in window.costs:
                if cost.kind in kinds and 0 < cost.seconds < math.inf and cost.steps > 0:
                    step = cost.longest_step + offset
                    span = Span(window.first_step + offset, window.last_step + offset)
                    yield Span(step, step) if cost.steps == 1 else span, replace(cost, longest_step=step)

    def by_name(self, rank: int, part: Part, span: Span) -> dict[str, float]:
        """The seconds that each stage, op, callback or hook takes in a step."""
        found: defaultdict[str, float] = defaultdict(float)
        if part == HOST:
            for window, cost in self.costs(rank, PYTHON):
                if (steps := min(window.last, span.last) - max(window.first, span.first) + 1) > 0:
                    seconds = cost.seconds - cost.longest * (cost.longest_step in self.explained)
                    # It may have been slow in only a part of the window.
                    found[cost.name] += min(seconds, cost.longest * steps) / (span.last - span.first + 1)
        elif trace := self.trace(rank, span):
            for each in trace.stages if part == INPUT else trace.ops if part == COMPUTE else ():
                found[each.name] += each.seconds
        return found

    def features(self, value: bool | None) -> list[str]:
        """Those that have this value on any rank."""
        every = [owner.features for owner in self._ranks.values()]
        return [
            name for name in Features.__struct_fields__ if any(getattr(each, name) is value for each in every)
        ]

    def pipeline(self) -> Pipeline | None:
        """From the trace in which a pipeline was slowest."""
        traces = [(rank, each) for rank, own in self._traces.items() for each in own if each.stages]
        if not traces:
            return None
        rank, trace = max(traces, key=lambda pair: pair[1].pipeline_time or 0)
        total = sum(each.seconds for each in trace.stages) or 1
        stages = [Cost(each.name, each.seconds, each.seconds / total) for each in trace.stages]
        return Pipeline(max(stages, key=lambda each: each.seconds).name, stages, trace.pipeline_time, rank)

    def ops(self, late_rank: int | None) -> list[Cost]:
        """From the trace in which they took longest, of the late rank if that has any."""
        traces = [(rank, each) for rank, owner in self._ranks.items() for each in owner.traces if each.ops]
        if not traces:
            return []
        _, trace = max(traces, key=lambda pair: (pair[0] == late_rank, pair[1].op_time or 0))
        total = trace.op_time or sum(each.seconds for each in trace.ops) or 1
        ops = [Cost(each.name, each.seconds, each.seconds / total) for each in trace.ops]
        return sorted(ops, key=lambda each: -each.seconds)

    def why_no_ops(self) -> str | None:
        return next(
            (each.no_ops for owner in self._ranks.values() for each in owner.traces if each.no_ops), None
        )


def culprit(now: dict[str, float], usual: dict[str, float], seconds: float) -> str | None:
    """The name that grew most, if that explains half of these seconds."""
    growth = {name: value - usual.get(name, 0.0) for name, value in now.items()}
    return max((name for name in growth if growth[name] >= seconds / 2), key=growth.__getitem__, default=None)
