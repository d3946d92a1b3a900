"""Single long steps, and whose they are. Those that start an epoch are its turnover."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from ...logs.table import Array
from ...records import causes
from ..figures.parts import HOST, INPUT, Part, StepParts
from ..figures.stretches import stalled_seconds
from ..finding_types import TURNOVER, Overhead, Stalls
from .causes import PYTHON
from .evidence import PACING_SHARE, Evidence

#: A delay in more of the steps than this is a steady one, unless it is so many times as long as a step.
_RARE_SHARE, _HUGE_FACTOR = 1 / 8, 5
#: A busy machine holds any step up for this long now and then.
_HICCUP = 0.25
_TURNOVER_SHARE = 0.1
_FEWEST_REGULAR = 3


def turnover(evidence: Evidence) -> Iterator[Overhead]:
    steps = evidence.steps
    starts = steps.starts_epoch
    if not evidence.has_steps or not starts.any() or starts.all():
        return
    lost = np.zeros(len(steps))
    lost[starts] = steps.times[starts] - np.median(steps.times[_around(starts)], axis=1)
    # One long step among the epochs' first is a stall like any other.
    typical = float(np.median(lost[starts]) * starts.sum())
    if not evidence.is_notable(typical) or not (owners := _owners(steps, lost)):
        return
    rank, part = max(owners, key=lambda owner: (len(owners[owner]), owner[0] is None))
    seconds, (first, last) = float(lost.sum()), evidence.span(starts)
    source, name, named = _named(evidence, rank, (*PYTHON, causes.DATA, causes.TURNOVER), starts, typical)
    if source in PYTHON and named < _seconds_of(evidence, rank, name) / 3:
        return  # it is slow at other steps too
    is_large = source in PYTHON or (starts.sum() > 1 and typical >= _TURNOVER_SHARE * evidence.training)
    if source != causes.DATA and (rank is not None or not is_large):
        return
    wall = evidence.summary.wall_time
    found = Overhead(
        rank=rank,
        first_step=first,
        last_step=last,
        seconds=seconds,
        part=part,
        name=None if source == causes.TURNOVER else name,
        activity=TURNOVER,
        count=int(starts.sum()),
        share=seconds / (wall.total if wall else evidence.training),
        source=source,
    )
    # Keras's own turnover stays, however long the epochs are made.
    yield evidence.promise(found, min(seconds, named)) if found.name else found
    evidence.explain(starts)


def stalls(evidence: Evidence) -> Iterator[Stalls]:
    if not evidence.has_steps:
        return
    steps = evidence.steps
    lost = stalled_seconds(steps.times, steps.communicates)
    rare, paces = lost > 0, evidence.pipeline_times(evidence.span())
    pace = max(paces.values(), default=0)
    for (rank, part), own in _owners(steps, lost).items():
        is_huge = np.median(lost[own]) >= max(_HICCUP, _HUGE_FACTOR * np.median(steps.times))
        is_steady = len(own) > _RARE_SHARE * len(steps) and not is_huge
        # A parallel pipeline that can't keep up delivers its batches in bursts.
        is_starved = part == INPUT and pace >= PACING_SHARE * steps.times.mean()
        if len(own) > _FEWEST_REGULAR and (is_steady or is_starved):
            rare[own] = False
            continue
        # Beside long stalls, the short ones have another cause.
        own = own[lost[own] >= np.average(lost[own], weights=lost[own]) / 4]
        hit = np.zeros(len(steps), bool)
        hit[own] = True
        seconds, gaps = float(lost[own].sum()), np.diff(steps.numbers[own])
        every = int(np.median(gaps)) if len(own) >= _FEWEST_REGULAR else 0
        every = every if every > 1 and (gaps == every).mean() >= 0.75 else 0
        name = _named(evidence, rank, PYTHON, hit, seconds)[1]
        if evidence.is_notable(seconds) and (every or seconds / len(own) >= _HICCUP):
            first, last = evidence.span(hit)
            found = Stalls(
                rank=rank,
                first_step=first,
                last_step=last,
                seconds=seconds,
                part=part,
                name=name,
                count=len(own),
                every=every or None,
            )
            yield evidence.promise(found, seconds)
    for _ in range(_reach(steps)):
        rare[:-1] |= rare[1:].copy()
    evidence.explain(rare)


def _seconds_of(evidence: Evidence, rank: int | None, name: str | None) -> float:
    """What a callback or hook takes in all measured steps."""
    steps = evidence.steps
    names = evidence.causes.by_name(steps.ranks[0] if rank is None else rank, HOST, evidence.span())
    return names.get(name or "", 0.0) * len(steps)


def _reach(steps: StepParts) -> int:
    """How many steps after a rank's delay the others may wait for it: at the next allreduce."""
    return (
        min(round(len(steps) / (steps.communicates.sum() or len(steps))), 16) if len(steps.ranks) > 1 else 0
    )


def _around(steps: Array) -> Array:
    """For each step of a mask, the nearest five that are not in it."""
    others = np.flatnonzero(~steps)
    first = np.clip(np.searchsorted(others, np.flatnonzero(steps)) - 3, 0, max(len(others) - 5, 0))
    nearest: Array = others[first[:, None] + np.arange(min(len(others), 5))]
    return nearest


def _owners(steps: StepParts, lost: Array) -> dict[tuple[int | None, Part], Array]:
    """The long steps by the rank and the part that explain half of each. The rank is None for most ranks."""
    long = np.flatnonzero(lost > 0)
    if not 0 < len(long) < len(steps):
        return {}
    window = np.maximum(long[:, None] - np.arange(_reach(steps) + 1), 0)
    nearby = _around(lost > 0)

    def growth(values: Array) -> Array:
        result: Array = values[:, window].max(axis=2) - np.median(values[:, nearby], axis=2)
        return result

    parts: list[Part] = [*steps.own, steps.meeting]
    # A wait that some rank did not share was for that rank's evaluation or pause.
    shared = np.broadcast_to(growth(steps.waits).min(axis=0), (len(steps.ranks), len(long)))
    grown = np.array([*map(growth, steps.own.values()), shared])
    places = grown.max(axis=1).argmax(axis=0)
    by_rank = grown[places, :, np.arange(len(long))]
    late = by_rank >= lost[long, None] / 2
    found: defaultdict[tuple[int | None, Part], list[int]] = defaultdict(list)
    for step, place, latest, count in zip(
        long.tolist(), places.tolist(), by_rank.argmax(axis=1).tolist(), late.sum(axis=1).tolist()
    ):
        if count:
            found[steps.ranks[latest] if 2 * count <= len(steps.ranks) else None, parts[place]].append(step)
    return {owner: np.array(each) for owner, each in found.items()}


def _named(
    evidence: Evidence, rank: int | None, kinds: Container[str], steps: Array, seconds: float
) -> tuple[str | None, str | None, float]:
    """The kind, name and seconds of the cost that peaks in these steps, if it explains half of their time."""
    numbers = evidence.steps.numbers[steps]
    near = {number + shift for number in numbers.tolist() for shift in (-1, 0)}
    totals: defaultdict[tuple[str | None, str | None], float] = defaultdict(float)
    for window, cost in evidence.causes.costs(evidence.steps.ranks[0] if rank is None else rank, kinds):
        if cost.longest_step in near:
            count = int(numbers.searchsorted(window.last + 2) - numbers.searchsorted(window.first))
            totals[cost.kind, cost.name] += min(
                cost.seconds, min(cost.longest, seconds / len(numbers)) * count
            )
    most = max(totals, key=totals.__getitem__, default=(None, None))
    return (*most, totals[most]) if totals[most] >= seconds / 2 else (None, None, 0.0)
