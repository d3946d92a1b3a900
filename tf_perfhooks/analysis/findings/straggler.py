"""The rank that the others wait for."""

from __future__ import annotations

from collections.abc import Iterator

from ..summary_types import Straggler
from .evidence import Evidence


def straggler(evidence: Evidence) -> Iterator[Straggler]:
    job, summary, lateness = evidence
    if lateness and lateness.stragglers:
        (rank, seconds, cause), *others = lateness.stragglers
        share = seconds / float(job.times.mean())
        hostname = next(each.hostname for each in summary.ranks if each.rank == rank)
        also_late = [other.rank for other in others]
        yield Straggler(
            rank=rank,
            hostname=hostname,
            part=cause,
            lateness=seconds,
            share=share,
            also_late=also_late,
            best_throughput=evidence.throughput_without(share),
        )
