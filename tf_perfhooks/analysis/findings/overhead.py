"""Wall time outside the training steps."""

from __future__ import annotations

from collections.abc import Iterator

from ...records import keys
from ..finding_types import EVALUATION, STARTUP, Overhead
from .evidence import Evidence

_LARGE_SHARE = 0.25
#: Where the other ranks stand idle meanwhile, less is worth saying.
_IDLE_SHARE = 0.1
_SHORTEST_STARTUP, _SHORTEST_EVALUATION = 30.0, 1.0


def startup(evidence: Evidence) -> Iterator[Overhead]:
    wall = evidence.summary.wall_time
    if wall and wall.startup >= max(_SHORTEST_STARTUP, _LARGE_SHARE * wall.total):
        count, share = len(evidence.job.segments), wall.startup / wall.total
        yield Overhead(activity=STARTUP, seconds=wall.startup, count=count, share=share)


def evaluation(evidence: Evidence) -> Iterator[Overhead]:
    job, wall = evidence.job, evidence.summary.wall_time
    if not wall or not wall.training:
        return
    passes = {
        rank: [seconds for kind, seconds in owner.spans if kind == keys.EVAL]
        for rank, owner in job.ranks.items()
    }
    ranks = [rank for rank, each in passes.items() if each]
    rank = ranks[0] if len(ranks) == 1 < len(passes) and not job.missing_ranks else None
    # The wall time is one rank's, which may have spent the evaluation waiting in a step.
    seconds = wall.eval or max(map(sum, passes.values()))
    if max(_SHORTEST_EVALUATION, (_LARGE_SHARE if rank is None else _IDLE_SHARE) * wall.total) <= seconds:
        count, share = max(map(len, passes.values())) or 1, min(seconds / wall.total, 1.0)
        yield Overhead(activity=EVALUATION, rank=rank, seconds=seconds, count=count, share=share)
