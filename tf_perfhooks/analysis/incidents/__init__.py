"""Whether a job is running, hung or dead, and which rank is at fault.

`evidence` makes a small `RankState` of each rank's log, and `rule` judges the job from those alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..figures.job import Job
from .evidence import rank_states
from .rule import judge
from .state import COMPLETE, Condition, RankState


def condition_of(job: Job, silences: Mapping[str, float] | None = None) -> Condition:
    """`silences` may have the seconds since a file last grew, by its path. Otherwise its date tells."""
    return judge_job(job, [] if job.complete else rank_states(job.ranks, silences or {}))


def judge_job(job: Job, states: Sequence[RankState]) -> Condition:
    if job.complete:
        return Condition(COMPLETE)
    lacks_logs = bool(job.missing_ranks) if job.segments else job.world_size > len(job.ranks)
    return judge(states, lacks_logs=lacks_logs)
