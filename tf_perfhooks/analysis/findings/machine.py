"""What the machine withholds: CPUs that others have, and a GPU's clock."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from ...records import keys
from ..figures.parts import COMPUTE
from ..finding_types import HARDWARE, HEAT, POWER_LIMIT, PROCESSES, QUOTA, STEAL, Contention, Throttling
from .evidence import Evidence

_FEWEST_SAMPLES = 3
#: Waiting for a CPU for less of the time than this is the background of any busy machine.
_LOST_SHARE = 0.3
_LOAD = ("cpu", "cpu_wait", "job_cpu", "other_cpu", "steal", "quota_throttled")
_MOST_STRETCH = 2
_USE = re.compile(r"gpu\d+_utilization")
_CLOCK = re.compile(r"gpu(\d+)_clock_mhz")
_GPU = (
    *("utilization", "clock_mhz", "max_clock_mhz", "heat_slowdown", "hardware_slowdown"),
    *("throttled", "power_limit_watts", "default_power_limit_watts"),
)
_BUSY_PERCENT, _THROTTLED_SHARE, _LOWERED = 50, 0.2, 0.9


def contention(evidence: Evidence) -> Iterator[Contention]:
    """On the rank that lost most. It names no rank where all did, or where all had the same load."""
    ranks = evidence.steps.ranks if evidence.has_steps else []
    found = [each for rank in ranks if (each := _contention(evidence, rank))]
    if found:
        worst = max(found, key=lambda each: each.seconds or 0)
        loads = [np.nansum(evidence.samples(rank, "other_cpu_percent")[2]) for rank in ranks]
        if len(found) == len(ranks) or (worst.source == PROCESSES and min(loads) >= max(loads) / 2):
            worst.rank = None
        yield worst


def _contention(evidence: Evidence, rank: int) -> Contention | None:
    steps, _, *percents = evidence.samples(rank, *(f"{name}_percent" for name in _LOAD))
    if len(steps) <= _FEWEST_SAMPLES:
        return None
    # A sample covers the time since the one before.
    own, waiting, job, others, stolen, stopped = (np.nan_to_num(each[1:]) / 100 for each in percents)
    cores = {PROCESSES: others, STEAL: stolen, QUOTA: stopped}
    # A thread waits for other processes and for the rest of its job, but not for itself.
    rivals = others + np.maximum(job - np.minimum(own, 1), 0)
    delays = {
        PROCESSES: np.minimum(waiting, others) * others / np.maximum(rivals, 0.01),
        STEAL: stolen * own / np.maximum(job + others, 0.01),
        QUOTA: stopped,
    }
    source = max(delays, key=lambda name: delays[name].sum())
    # The wait is added up over all threads, and most are only woken to sleep again. So it counts only as far
    # as the process has work to do, and only for the time in which its GPU has none.
    delay = np.minimum(delays[source], _MOST_STRETCH * own if source == PROCESSES else 1)
    gpus = [key for key in evidence.job.ranks[rank].table(keys.SYSTEM).keys if _USE.fullmatch(key)]
    idle = 1 - np.fmax.reduce([0 * steps, *evidence.samples(rank, *gpus)[2:]])[1:] / 100
    lost = np.minimum(delay / np.maximum(own + delay, 1), idle)
    hit = np.flatnonzero(lost >= _LOST_SHARE)
    if len(hit) < _FEWEST_SAMPLES:
        return None
    ends = np.append(0, evidence.steps.times.cumsum())[
        np.searchsorted(evidence.steps.numbers, steps, "right")
    ]
    seconds = float((lost * np.diff(ends))[hit].sum())
    if seconds < _LOST_SHARE / 2 * evidence.training:
        return None
    return Contention(
        rank=rank,
        first_step=int(steps[hit[0]]) + 1,
        last_step=int(steps[hit[-1] + 1]),
        seconds=seconds,
        source=source,
        cores=float(cores[source][hit].mean()),
    )


def throttling(evidence: Evidence) -> Iterator[Throttling]:
    """A healthy card under load sits at its power cap with a lowered clock, so that alone is no finding."""
    for rank, owner in evidence.job.ranks.items():
        for gpu in (found[1] for key in owner.table(keys.SYSTEM).keys if (found := _CLOCK.fullmatch(key))):
            steps, _, use, clock, highest, heat, brake, capped, limit, default = evidence.samples(
                rank, *(f"gpu{gpu}_{name}" for name in _GPU)
            )
            busy = use >= _BUSY_PERCENT
            flags = {
                HEAT: heat == 1,
                HARDWARE: brake == 1,
                POWER_LIMIT: (capped == 1) & (limit < _LOWERED * default),
            }
            hit = busy & (clock < _LOWERED * highest) & np.any(list(flags.values()), axis=0)
            if hit.sum() >= max(_FEWEST_SAMPLES, _THROTTLED_SHARE * busy.sum()):
                yield Throttling(
                    rank=rank if evidence.job.world_size > 1 else None,
                    first_step=int(steps[hit][0]),
                    last_step=int(steps[hit][-1]),
                    part=COMPUTE,
                    name=f"GPU {gpu}",
                    share=float(hit.sum() / busy.sum()),
                    reasons=[name for name, flag in flags.items() if flag[hit].mean() >= _THROTTLED_SHARE],
                    clock=float(np.median(clock[hit] / highest[hit])),
                )
