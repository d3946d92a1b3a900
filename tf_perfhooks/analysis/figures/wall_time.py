"""Where the wall time went, from the start of training to its last step."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from msgspec import Struct

from ...logs.log import EVALUATION
from ...logs.table import Array
from ...records import health, keys
from .job import Job
from .stretches import stalled_seconds

#: The cause of a stall that is mostly the profiler's own time.
PROFILER = "profiler"
_LISTED_STALLS = 100


class Stall(Struct, omit_defaults=True):
    step: int
    seconds: float
    cause: str | None
    #: Where a rank recorded its stack during the stall: the rank that the others waited for, and that stack.
    rank: int | None = None
    stack: str | None = None


class Stalls(Struct):
    count: int
    seconds: float
    cause: str | None
    steps: list[Stall]


class WallTime(Struct, omit_defaults=True):
    total: float
    startup: float
    warmup: float
    training: float
    eval: float
    predict: float
    paused: float
    stalls: Stalls
    rank: int | None = None


def wall_time(job: Job) -> WallTime:
    """Seconds by activity. Stalls are a part of training, and the others add up to the total."""
    times = np.nan_to_num(job.all_times, nan=0, posinf=0, neginf=0)
    # Tracing and compiling happen in a segment's first step.
    compiling = float(times[job.steps.starts].sum(where=~job.past_warmup[job.steps.starts]))
    # The rank whose log goes furthest, which is also the one that the job's step times are from.
    rank = next((rank for rank in job.steps.ranks if rank in job.ranks), min(job.ranks))
    lead = job.ranks[int(rank)]
    inits = [each.ranks.get(int(rank), each.ranks[min(each.ranks)]).init for each in job.segments]
    evaluation = lead.table(EVALUATION)
    seconds = {
        "startup": sum(init.setup_time or 0.0 for init in inits) + compiling,
        "warmup": max(float(times.sum(where=~job.past_warmup)) - compiling, 0.0),
        "training": float(times.sum(where=job.past_warmup)),
    }
    paused = float(np.nansum(job.steps.first_column(keys.PAUSED_TIME)))
    for mode in (keys.EVAL, keys.PREDICT):
        spans = sum(length for kind, length in lead.spans if kind == mode)
        steps = float(np.nansum(evaluation.series(keys.PREFIXES[mode] + keys.STEP_TIME)[1]))
        pauses = float(np.nansum(evaluation.series(keys.PREFIXES[mode] + keys.PAUSED_TIME)[1]))
        seconds[mode] = max(spans - pauses, steps)  # a span includes the pauses inside it
        paused += pauses
    seconds["paused"] = paused
    named = int(rank) if job.world_size > 1 else None
    return WallTime(sum(seconds.values()), stalls=stalls(job), rank=named, **seconds)


def stalls(job: Job) -> Stalls:
    """`seconds` is their time beyond the usual."""
    lost = stalled_seconds(job.times, job.steps.first_column(keys.PART_KEYS[2])[job.rows] != 0)
    found = np.flatnonzero(lost)
    causes = _causes(job, found)
    steps = job.numbers[job.rows[found]]
    worst = np.sort(np.argsort(-lost[found], kind="stable")[:_LISTED_STALLS]).tolist()
    causes[job.steps.first_column(keys.PROFILER_TIME)[job.rows[found]] > lost[found] / 2] = PROFILER
    recorded = _recorded_waits(job)
    waits = {index: recorded[step] for index, step in enumerate(steps.tolist()) if step in recorded}
    for index, (_, wait) in waits.items():
        causes[index] = wait.phase or causes[index]
    named = [cause for cause in (*keys.PARTS, PROFILER) if cause in causes]
    by_cause = {cause: float(lost[found][causes == cause].sum()) for cause in named}
    listed = [Stall(int(steps[index]), float(job.times[found[index]]), causes[index]) for index in worst]
    for index, stall in zip(worst, listed):
        if index in waits and waits[index][1].seconds <= stall.seconds:
            stall.rank, stall.stack = waits[index][0], waits[index][1].stack
    main_cause = max(by_cause, key=by_cause.__getitem__, default=None)
    return Stalls(len(found), float(lost[found].sum()), main_cause, listed)


def _recorded_waits(job: Job) -> dict[int, tuple[int, health.Stall]]:
    """By step, the one rank that was stuck outside a collective, with the stack that it recorded."""
    found: defaultdict[int, dict[int, health.Stall]] = defaultdict(dict)
    for rank, owner in job.ranks.items():
        for event, _ in owner.events:
            if isinstance(event, health.Stall) and event.phase != "communication":
                found[event.step + 1][rank] = event
    return {step: next(iter(ranks.items())) for step, ranks in found.items() if len(ranks) == 1}


def _causes(job: Job, found: Array) -> Array:
    """The part that grew most in each stall, or None."""
    causes, most = np.full(len(found), None), np.zeros(len(found))
    for part, key in zip(keys.PARTS, keys.PART_KEYS) if len(found) else ():
        values = job.steps.first_column(key)[job.rows]
        if (known := np.isfinite(values)).any():
            growth = values[found] - np.median(values[known])
            causes[growth > most] = part
            most = np.fmax(most, growth)
    return causes
