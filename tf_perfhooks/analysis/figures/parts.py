"""Every rank's parts of every step, as matrices of ranks by steps."""

from __future__ import annotations

from typing import Optional

import numpy as np

from ...logs.table import Array
from ...records import keys
from .job import Job

FEWEST_STEPS = 10
INPUT, COMPUTE, COMMUNICATION, HOST = keys.PARTS
#: None stands for the parts that could not be told apart.
Part = Optional[str]


class StepParts:
    """It covers the ranks that logged most of the job's measured steps, and the steps that they all have."""

    def __init__(self, job: Job) -> None:
        times = job.matrix(keys.STEP_TIME)
        logged = np.isfinite(times).sum(axis=1)
        kept = logged >= max(min(FEWEST_STEPS, logged.max()), logged.max() // 2)
        self.ranks = [rank for rank, keep in zip(job.ranks, kept) if keep]
        steps = np.isfinite(times[kept]).all(axis=0)
        #: The job's rows and step numbers, and the step times without the profiler's own time.
        self.rows: Array = job.rows[steps]
        self.numbers: Array = job.numbers[self.rows]
        #: Which steps are the first of an epoch.
        self.starts_epoch: Array = np.diff(job.steps.epochs, prepend=np.inf)[self.rows] > 0
        ours = np.nan_to_num(job.steps.first_column(keys.PROFILER_TIME)[self.rows])
        self.times: Array = np.maximum(job.times[steps] - ours, 0)

        rest, known = times[np.ix_(kept, steps)], {}
        for part, key in zip((*keys.PARTS, None), (*keys.PART_KEYS, keys.PROFILER_TIME)):
            if key in job.steps.keys:
                values = job.matrix(key, self.ranks)[:, steps]
                is_known = np.isfinite(values)
                np.copyto(values, 0, where=~is_known)
                if part and (2 * is_known.sum(axis=1) > len(self.rows)).all():
                    known[part] = values
                if part in known or not part:
                    rest -= values
        #: The time that a rank takes by itself.
        self.own: dict[Part, Array] = {part: known[part] for part in (INPUT, HOST) if part in known}
        #: The part in which the ranks wait for each other, and its time.
        self.meeting: Part = COMMUNICATION
        self.waits: Array = known.get(COMMUNICATION, np.zeros(rest.shape))
        computing = COMPUTE if COMPUTE in known else None
        rest += known.get(COMPUTE, 0)
        if COMMUNICATION in known or job.world_size == 1:
            self.own[computing] = rest
        else:  # a late batch or a slow host still shows
            self.meeting, self.waits = computing, rest
        self.communicates: Array = (self.waits != 0).any(axis=0)
        if len(self.ranks) > 1 and any(owner.spans for owner in job.ranks.values()):
            starts = np.flatnonzero(self.starts_epoch)
            beyond = times[np.ix_(kept, np.flatnonzero(steps)[starts])] - job.times[steps][starts]
            self._leave_out_waits(starts, np.maximum(beyond - self.waits[:, starts], 0))

    def _leave_out_waits(self, starts: Array, seconds: Array) -> None:
        """A rank that ends its validation early waits for the others as it starts the next epoch's data."""
        for values in (self.own[part] for part in (HOST, INPUT) if part in self.own):
            waited = np.minimum(values[:, starts], seconds)
            values[:, starts] -= waited
            seconds = seconds - waited

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def busy(self) -> Array:
        return sum(self.own.values(), np.zeros(self.waits.shape))

    def saved_without(self, seconds: Array) -> Array:
        """How much shorter each step gets if the ranks take so much less. The slowest sets the pace."""
        busy = self.busy
        saved: Array = busy.max(axis=0) - (busy - seconds).max(axis=0)
        return saved

    def take_out(self, part: Part, seconds: Array) -> None:
        saved = self.saved_without(seconds)
        self.times -= saved
        self.own[part] -= seconds

    def make_usual(self, steps: Array) -> None:
        """Gives the steps of a mask the times of a step nearby."""
        if len(others := np.flatnonzero(~steps)):
            nearby = others[np.maximum(np.searchsorted(others, np.flatnonzero(steps)) - 1, 0)]
            for values in (self.times, self.communicates, self.waits, *self.own.values()):
                values[..., steps] = values[..., nearby]
