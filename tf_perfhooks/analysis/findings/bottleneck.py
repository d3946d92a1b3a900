"""The largest part of the step, where no rank holds the others up."""

from __future__ import annotations

from collections.abc import Iterator

from ..figures.breakdown import known_parts
from ..summary_types import Bottleneck
from .evidence import Evidence

_LARGE_SHARE = 0.15


def bottleneck(evidence: Evidence) -> Iterator[Bottleneck]:
    job, summary, lateness = evidence
    shares = known_parts(summary.breakdown)
    if not shares or (lateness and lateness.stragglers):
        return
    (part, share), *others = sorted(shares.items(), key=lambda pair: -pair[1])
    if share >= 1 - sum(shares.values()):  # or the unmeasured rest is larger
        yield Bottleneck(
            part=part,
            share=share,
            runner_up=others[0] if others and others[0][1] >= _LARGE_SHARE else None,
            includes_communication=part == "compute" and job.world_size > 1 and "communication" not in shares,
            punctual_ranks=len(lateness.by_rank) if lateness else 0,
            # Compute is the work itself, so its removal is no goal.
            best_throughput=None if part == "compute" else evidence.throughput_without(share),
        )
