"""The ranks that the others wait for, all the time or for a while."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...logs.table import Array
from ..figures.lateness import beyond_others, by_tenth
from ..figures.parts import COMPUTE, INPUT, Part
from ..figures.stretches import SHORTEST_STRETCH, above
from ..finding_types import Straggler
from .causes import culprit
from .evidence import NOTABLE_SHARE, PACING_SHARE, Evidence

#: Of the step: for a rank that is late all through the run, and for one that is late for a while.
_STEADY_SHARE, _PASSING_SHARE = 0.05, 0.15
_STEADY_TENTHS = 8
#: From so many ranks on, a straggler must stand out from their spread, by so many standard deviations.
_MANY_RANKS, _SPREADS = 8, 3.5
_MAD_TO_SIGMA = 1.4826
#: Taking a prefetched batch is quicker than this, in seconds and as a share of the step.
_REAL_WAIT, _REAL_WAIT_SHARE = 0.0015, 0.015


class _Late(NamedTuple):
    place: int
    part: Part
    steps: Array
    #: Its lateness in each of those steps.
    seconds: Array


def straggler(evidence: Evidence) -> Iterator[Straggler]:
    steps = evidence.steps
    if not evidence.has_steps or len(steps.ranks) < 2:
        return
    every = [each for part in steps.own for each in _late_in(evidence, part)]
    every = [each for each in every if each.part != INPUT or _has_the_slow_pipeline(evidence, each)]
    # A small delay beside a large one of the same rank is more likely its side effect.
    worst = {each.place: each.seconds.sum() for each in sorted(every, key=lambda each: each.seconds.sum())}
    every = [each for each in every if each.seconds.sum() >= worst[each.place] / 4]
    every.sort(key=lambda each: -each.seconds.sum())
    for late in every:
        if late.part == INPUT:
            evidence.slow_until[steps.ranks[late.place]] = evidence.span(late.steps).last
    busy = steps.busy
    second, first = np.partition(busy, -2, axis=0)[-2:]
    for late in every:
        rank, span, lateness = steps.ranks[late.place], evidence.span(late.steps), float(late.seconds.mean())
        others = [each.place for each in every if each.place != late.place and each.steps[late.steps].any()]
        punctual = steps.ranks[int(steps.own[late.part][:, late.steps].sum(axis=1).argmin())]
        names = [evidence.causes.by_name(each, late.part, span) for each in (rank, punctual)]
        found = Straggler(
            rank=rank,
            first_step=span.first,
            last_step=span.last,
            seconds=float(late.seconds.sum()),
            part=late.part,
            name=culprit(names[0], names[1], lateness) if names[1] or late.part != COMPUTE else None,
            hostname=next((each.hostname for each in evidence.summary.ranks if each.rank == rank), None),
            lateness=lateness,
            share=lateness / float(steps.times[late.steps].mean()),
            steps=len(late.seconds),
            also_late=[steps.ranks[each] for each in dict.fromkeys(others)],
        )
        # The step gets shorter only where this rank is the last, and only until the next one is.
        lead = np.where(busy[late.place] == first, first - second, 0)[late.steps]
        yield evidence.promise(found, float(np.minimum(lead, late.seconds).sum()), late.steps)
    for part in {each.part for each in every}:
        seconds = np.zeros(busy.shape)
        for late in every:
            if late.part == part:
                seconds[late.place, late.steps] = late.seconds
        steps.take_out(part, seconds)


def _late_in(evidence: Evidence, part: Part) -> Iterator[_Late]:
    times, late = evidence.steps.times, beyond_others(evidence.steps.own[part])
    tenths = by_tenth(late)
    usual, limit = np.median(tenths, axis=1), _STEADY_SHARE * times.mean()
    is_steady = (usual >= limit) & ((tenths >= limit / 2).sum(axis=1) >= _STEADY_TENTHS)
    passing = _PASSING_SHARE * float(np.quantile(times, 0.1))
    may_be_late = late.sum(axis=1, where=late >= passing) >= NOTABLE_SHARE * evidence.training
    for index in np.flatnonzero(is_steady | may_be_late).tolist():
        steps = above(late[index], passing)
        inside, outside = late[index, steps], late[index, ~steps]
        # Where the other steps are nearly as late, the stretches are only noise on a steady delay.
        if is_steady[index] and (not len(inside) or outside.sum() >= len(outside) * inside.mean() / 2):
            steps = np.ones(len(times), bool)
        if not evidence.is_notable(seconds := float(late[index, steps].sum())):
            continue
        if seconds < _PASSING_SHARE * times[steps].sum() and evidence.may_be_load(late[index, steps], steps):
            continue
        if len(late) >= _MANY_RANKS:
            means = late[:, steps].mean(axis=1)
            middle = np.median(means)
            if seconds / steps.sum() - middle < _SPREADS * _MAD_TO_SIGMA * np.median(abs(means - middle)):
                continue
        yield _Late(index, part, steps, late[index, steps])


def _has_the_slow_pipeline(evidence: Evidence, late: _Late) -> bool:
    """Whether the other ranks' pipelines are known to be faster.

    Where all prefetch equally slowly, the one that is a little ahead never waits, and only looks fast.
    """
    steps, span = evidence.steps, evidence.span(late.steps)
    waits = steps.own[INPUT][:, late.steps]
    step_time = float(steps.times[late.steps].mean())
    traces = {rank: evidence.causes.trace(rank, span) for rank in steps.ranks}
    own = traces.pop(steps.ranks[late.place])
    if own and own.pipeline_time:
        # A trace from before this pipeline became slow says nothing of whether the others did too.
        others = [
            each.pipeline_time
            for each in traces.values()
            if each and each.pipeline_time and (each.last_step >= span.first or own.last_step < span.first)
        ]
        if own.pipeline_time >= late.seconds.mean() / 2:
            if others:
                return bool(np.median(others) < own.pipeline_time - late.seconds.mean() / 2)
        elif (first := int(late.steps.argmax())) >= SHORTEST_STRETCH:
            # It was fast when it was traced. A rank that waited until then would still, were it still slow.
            before = steps.own[INPUT][:, first - SHORTEST_STRETCH : first].mean(axis=1)
            paces = evidence.pipeline_times(span)
            if before.max() >= late.seconds.mean() / 4 and max(paces.values()) >= PACING_SHARE * before.max():
                return True
    # Had all of many pipelines slowed down at once, more than one buffer would have run empty.
    is_rare = np.quantile(waits.mean(axis=1), 0.75) < late.seconds.mean() / 10
    if len(waits) >= _MANY_RANKS and late.steps.argmax() >= SHORTEST_STRETCH and is_rare:
        return True
    if evidence.job.ranks[steps.ranks[late.place]].features.prefetch is False:
        return True
    # Without prefetching, each rank waits for its own pipeline's time at every step.
    low, high = np.quantile(np.delete(waits, late.place, axis=0), [0.1, 0.75])
    return bool(low >= max(_REAL_WAIT, _REAL_WAIT_SHARE * step_time, 0.7 * high))
