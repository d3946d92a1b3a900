"""How late each rank is. The allreduce evens out step times, so only the parts can tell."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...logs.table import Array
from .job import Job
from .parts import FEWEST_STEPS, StepParts

_TENTHS = 10


class Lateness(NamedTuple):
    by_rank: dict[int, float]
    steps: StepParts


def lateness(job: Job) -> Lateness | None:
    """None where fewer than two ranks measured their time outside communication over enough steps."""
    if len(job.ranks) < 2 or len(job.rows) < FEWEST_STEPS:
        return None
    steps = StepParts(job)
    if len(steps.ranks) < 2 or len(steps) < FEWEST_STEPS or not steps.own:
        return None
    late = np.median(by_tenth(beyond_others(steps.busy)), axis=1)
    return Lateness(dict(zip(steps.ranks, late.tolist())), steps)


def beyond_others(matrix: Array) -> Array:
    """Each rank's value less the median of the other ranks', at each step."""
    count, ordered = len(matrix), np.sort(matrix, axis=0)
    # With a rank left out, the middle places of the others move up by one if that rank was at or below them.
    low, high = (
        np.where(matrix <= ordered[place], ordered[place + 1], ordered[place])
        for place in ((count - 2) // 2, (count - 1) // 2)
    )
    result: Array = matrix - (low + high) / 2
    return result


def by_tenth(matrix: Array) -> Array:
    """The mean in each tenth of the run.

    Means see a delay that comes every few steps, and the median of them overlooks a single stall.
    """
    steps = matrix.shape[-1]
    starts = np.arange(_TENTHS) * steps // _TENTHS
    result: Array = np.add.reduceat(matrix, starts, axis=-1) / np.diff(starts, append=steps)
    return result
