"""Memory that keeps growing."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...logs.table import Array, number
from ...records import keys
from ..finding_types import MemoryGrowth, Recompiling, Retracing
from .evidence import Evidence

_RESIDENT = "memory_bytes"
_METRIC = re.compile(r"(?:children_|tf_gpu\d+_)?memory_bytes")
_FEWEST_SAMPLES = 5
_LEAST_BYTES, _LEAST_SHARE = 64 << 20, 0.05
#: A shuffle buffer is full from the first step on, but frees its elements in random order. That leaves gaps
#: in the heap, which go on adding to the process until the buffer has been turned over several times.
_SHUFFLE_SHARE, _SHUFFLE_STEPS = 1 / 3, 1000
#: The late part of the run, and the share of the mean growth that a leak keeps up in it.
_LATE_SHARE, _KEPT_GROWTH = 0.25, 0.5


def memory_growth(evidence: Evidence) -> Iterator[MemoryGrowth]:
    """One finding for each metric, on the rank that grows fastest."""
    job = evidence.job
    if any(isinstance(each, (Retracing, Recompiling)) for each in evidence.found):
        return  # each new graph is kept
    # A cache fills all through the first epoch.
    is_first_epoch = not job.steps.size or job.steps.periods[-1] == 0
    if is_first_epoch and "cache" in evidence.causes.features(True):
        return
    is_settling = len(job.rows) < _SHUFFLE_STEPS and "shuffle" in evidence.causes.features(True)
    growing: defaultdict[str, dict[int, tuple[float, float, int, int]]] = defaultdict(dict)
    for rank, owner in job.ranks.items():
        for name in filter(_METRIC.fullmatch, owner.table(keys.SYSTEM).keys):
            steps, times, sizes = evidence.samples(rank, name)
            if len(steps) < _FEWEST_SAMPLES:
                break
            known = np.isfinite(sizes) & (np.diff(steps, append=np.inf) > 0)
            steps, times, sizes = steps[known], times[known], sizes[known]
            share = _SHUFFLE_SHARE if is_settling and name == _RESIDENT else _LEAST_SHARE
            if (start := _start_of_growth(steps, sizes, share)) is not None:
                grown = sizes[-1] - sizes[start]
                rates = grown / (steps[-1] - steps[start]), grown / (times[-1] - times[start])
                growing[name][rank] = float(rates[0]), float(rates[1]), int(steps[start]), int(steps[-1])
    hosts = {each.rank: each.hostname for each in evidence.summary.ranks}
    for name, ranks in growing.items():
        rank = max(ranks, key=ranks.__getitem__)
        per_step, _, first, last = ranks[rank]
        # The ranks of a host share its memory.
        per_second = sum(each[1] for other, each in ranks.items() if hosts.get(other) == hosts.get(rank))
        free = None if name.startswith("tf_gpu") else _free_bytes(evidence, rank, hosts)
        yield MemoryGrowth(
            rank=None if len(ranks) == len(job.ranks) else rank,
            first_step=first,
            last_step=last,
            name=name,
            bytes_per_step=per_step,
            seconds_left=free / per_second if free is not None and 0 < per_second < np.inf else None,
        )


def _start_of_growth(steps: Array, sizes: Array, least_share: float) -> int | None:
    """The sample from which memory grows to the end. None if it levels off, or has only jumped."""
    if len(sizes) < _FEWEST_SAMPLES or not steps[-1] > steps[0]:
        return None
    # What is freed again later is no growth.
    floor = np.minimum.accumulate(sizes[::-1])[::-1]
    grown = floor[-1] - floor[0]
    if grown < max(_LEAST_BYTES, least_share * floor[0]):
        return None
    start = int(np.flatnonzero(floor <= floor[0] + grown / 100)[-1])
    steps, floor = steps[start:], floor[start:]
    if len(floor) < _FEWEST_SAMPLES or floor[-1] - sizes[: start + 1].max() < grown / 2:
        return None
    quarters = np.diff(np.interp(np.linspace(steps[0], steps[-1], round(1 / _LATE_SHARE) + 1), steps, floor))
    # A leak at each epoch's end pauses too, but no longer at the end than before.
    rises = steps[np.append(0, np.flatnonzero(np.diff(floor // (grown / 100))) + 1)]
    has_stopped = steps[-1] - rises[-1] > 1.5 * np.diff(rises).max(initial=0)
    is_steady = quarters[-1] >= _KEPT_GROWTH * quarters.mean() <= np.sort(quarters)[1]
    return start if is_steady and not has_stopped else None


def _free_bytes(evidence: Evidence, rank: int, hosts: dict[int, str | None]) -> float | None:
    """From the last heartbeat, and in a log without any from what the host's ranks take."""
    free = evidence.samples(rank, "memory_free")[2]
    if np.isfinite(free).any():
        return float(free[np.isfinite(free)][-1])
    header = evidence.job.ranks[rank].run_header
    info = header.hardware.get("mem_info") if header else None
    limit = number(info.get("usable_bytes")) if isinstance(info, dict) else None
    neighbours = [other for other in evidence.job.ranks if hosts.get(other) == hosts.get(rank)]
    used = sum(np.fmax.reduce(evidence.samples(other, _RESIDENT)[2], initial=0) for other in neighbours)
    return max(limit - float(used), 0.0) if limit else None
