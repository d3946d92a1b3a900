"""Each rank's step time by part."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict

from ...records import Parts, keys
from ..summary_types import RankFigures
from .job import Job


def by_rank(job: Job, lateness: dict[int, float]) -> list[RankFigures]:
    """For each rank, the mean seconds of a step and of its parts, and each part's share."""
    times, sums = job.matrix(keys.STEP_TIME), {}
    logged = np.isfinite(times)
    for part, key in zip(keys.PARTS, keys.PART_KEYS):
        values = job.matrix(key)
        known = np.isfinite(values) & logged
        sums[part] = np.array(
            [values.sum(1, where=known), known.sum(1), times.sum(1, where=known)]
        ).T.tolist()
    found, counts, totals = [], logged.sum(1).tolist(), times.sum(1, where=logged).tolist()
    for index, (rank, owner) in enumerate(job.ranks.items()):
        step_time = totals[index] / counts[index] if counts[index] else None
        hostname = owner.run_header.hardware.get("hostname") if owner.run_header else None
        row = RankFigures(rank, hostname, counts[index], step_time, lateness.get(rank))
        row.complete, row.steps = owner.complete, job.steps.counts[rank]
        if parts := {part: each[index] for part, each in sums.items() if each[index][2] > 0}:
            row.breakdown = Parts(**{part: total / whole for part, (total, _, whole) in parts.items()})
            row.seconds = Parts(**{part: total / count for part, (total, count, _) in parts.items()})
        found.append(row)
    return found


def known_parts(parts: Parts | None) -> dict[str, float]:
    """The parts that were measured, by name."""
    return {part: value for part, value in asdict(parts or Parts()).items() if value is not None}


def mean_parts(rows: Sequence[Parts | None]) -> Parts | None:
    """Each part's mean over the rows that measured it."""
    known = [known_parts(row) for row in rows]
    values = {part: [row[part] for row in known if part in row] for part in keys.PARTS}
    means = {part: sum(found) / len(found) for part, found in values.items() if found}
    return Parts(**means) if means else None
