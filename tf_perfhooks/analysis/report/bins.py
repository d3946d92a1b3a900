"""Each rank's steps, averaged over bins of consecutive steps so that a run of any length fits a chart."""

from __future__ import annotations

import numpy as np

from ...logs.table import Array
from ...records import keys
from ..figures.job import Job

MOST_BINS = 200


class StepBins:
    """The steps past the warm-up. Each array is ranks by bins, in seconds a step, and NaN where unknown."""

    def __init__(self, job: Job) -> None:
        rows = np.flatnonzero(job.past_warmup)
        self.width = -(-len(rows) // MOST_BINS)
        self._starts = np.arange(len(rows) // self.width) * self.width
        self.ranks = sorted(rank for rank in job.steps.ranks if isinstance(rank, int))
        #: Whether `edges` are step numbers. Numbers that start again in mid-run give way to a count.
        self.is_numbered = bool((np.diff(job.numbers[rows]) > 0).all())
        numbers = job.numbers[rows] if self.is_numbered else rows + 1.0
        self.edges: Array = np.append(numbers[self._starts] - 0.5, numbers[-1] + 0.5)

        found = []
        for rank in self.ranks:
            step, *parts = (job.steps.column(rank, key)[rows] for key in (keys.STEP_TIME, *keys.PART_KEYS))
            input, _, communication, host = parts
            # A part counts as 0 in a step that lacks it, so that the parts never exceed the step.
            stacked = (np.where(np.isfinite(part), part, 0 * step) for part in parts)
            found.append([self._means(each) for each in (step, step - communication, input + host, *stacked)])
        self.step, outside_communication, outside_graph, *means = np.array(found).swapaxes(0, 1)
        self.parts = dict(zip(keys.PARTS, means))
        #: Without it the waiting hides in compute, but a late batch or a slow host still shows.
        self.knows_communication = np.isfinite(outside_communication).any(axis=1).sum() > 1
        #: The time that a rank did not spend waiting for the others.
        self.busy: Array = outside_communication if self.knows_communication else outside_graph

    def _means(self, values: Array) -> Array:
        known = np.isfinite(values)
        sums: Array = np.add.reduceat(np.where(known, values, 0), self._starts)
        return sums / np.add.reduceat(known, self._starts, dtype=float)

    def lateness(self) -> Array:
        """How much longer each rank was busy than the middle one. Of two ranks, that is the earlier."""
        known = np.isfinite(self.busy).sum(axis=0)
        middle = np.sort(self.busy, axis=0)[(known - 1) // 2, np.arange(len(known))]
        return np.where(known > 1, self.busy - middle, np.nan)

    def latest(self) -> Array:
        """For each bin, the index of the rank that was busy longest, or else of one that logged the steps."""
        unknown = np.where(np.isfinite(self.step), -1, -2)
        indices: Array = np.where(np.isfinite(self.busy), self.busy, unknown).argmax(axis=0)
        return indices
