"""Steps that became slower on all ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...logs.table import Array
from ..figures.parts import HOST, INPUT, Part, StepParts
from ..figures.stretches import SHORTEST_STRETCH, above
from ..finding_types import Contention, Finding, Slowdown
from .causes import Span, culprit
from .evidence import PACING_SHARE, Evidence

_SLOWER_SHARE = 0.15
_MOST = 0.7
_BLOCKS = 20


def slowdown(evidence: Evidence) -> Iterator[Slowdown]:
    """Each part is looked at by itself, since it is far steadier than the whole step."""
    steps = evidence.steps
    if not evidence.has_steps:
        return
    for part, values in steps.own.items():
        yield from _slower(evidence, part, values, values.max(axis=0))
    yield from _slower(evidence, steps.meeting, steps.waits, steps.waits.min(axis=0))


def _slower(evidence: Evidence, part: Part, values: Array, paced: Array) -> Iterator[Slowdown]:
    """`values` are every rank's times of a part, and `paced` is what that adds to each step."""
    steps = evidence.steps
    slow = _slow_steps(steps, paced)
    if (start := int(slow.argmax())) < SHORTEST_STRETCH:
        return
    fast = slice(max(start - max(len(steps) // 3, SHORTEST_STRETCH), 0), start)
    before, now = float(steps.times[fast].mean()), float(steps.times[slow].mean())
    lost = float(paced[slow].mean() - paced[fast].mean())
    seconds, span = lost * int(slow.sum()), evidence.span(slow)
    samples = np.nan_to_num(evidence.job.all_samples[steps.rows], nan=1)
    is_slower = now >= (1 + _SLOWER_SHARE) * before * max(samples[slow].mean() / samples[fast].mean(), 1)
    # A pipeline that was always this slow had filled its buffer during the warm-up.
    was_slow = max(evidence.pipeline_times(evidence.span()).values(), default=0) >= PACING_SHARE * now
    if not (is_slower and evidence.is_notable(seconds)) or (part == INPUT and was_slow):
        return
    is_load = evidence.may_be_load(paced[slow] - paced[fast].mean(), slow)
    name = _name(evidence, part, span, fast, lost)
    if not is_load and (name or not any(_may_have_caused(each, span, seconds) for each in evidence.found)):
        logged = evidence.job.all_times[steps.rows]
        found = Slowdown(
            first_step=span.first,
            last_step=span.last,
            seconds=seconds,
            part=part,
            name=name,
            step_time_before=float(np.median(logged[fast])),
            step_time=float(np.median(logged[slow])),
            waiting_rank=evidence.waiting_rank(slow) if part == INPUT else None,
        )
        # Where it crept in, the steps before it were slowed too, and are no measure of a healthy one.
        early, late = (each.mean() - paced[fast].mean() for each in np.array_split(paced[slow], 2))
        saved = min(lost, now - before) * int(slow.sum())
        yield evidence.promise(found, saved, slow) if early >= _MOST * late else found
    values[:, slow] = values[:, fast][:, np.arange(slow.sum()) % (fast.stop - fast.start)]
    steps.times[slow] -= min(lost, now - before)


def _slow_steps(steps: StepParts, seconds: Array) -> Array:
    """Those in which a part takes longer than in the fastest stretch of the run before them."""
    # Under gradient accumulation, a step is compared with those of its own kind.
    if (first := steps.communicates[: 4 * SHORTEST_STRETCH]).any() and not first.all():
        early = seconds[: len(first)]
        seconds = seconds - steps.communicates * (np.median(early[first]) - np.median(early[~first]))
    blocks = np.array_split(seconds, min(_BLOCKS, len(seconds) // SHORTEST_STRETCH))
    best = np.repeat(np.minimum.accumulate([np.median(each) for each in blocks]), list(map(len, blocks)))
    return above(seconds - best, _SLOWER_SHARE * float(np.quantile(steps.times, 0.1)))


def _may_have_caused(found: Finding, span: Span, seconds: float) -> bool:
    """Whether it is other load in these steps. A job that waits for CPUs slows down whenever that grows."""
    overlaps = (found.first_step or 0) <= span.last and span.first <= (found.last_step or 0)
    return isinstance(found, Contention) and overlaps and (found.seconds or 0) >= seconds / 2


def _name(evidence: Evidence, part: Part, span: Span, fast: slice, seconds: float) -> str | None:
    for place, rank in enumerate(evidence.steps.ranks if part in evidence.steps.own else ()):
        usual = evidence.causes.by_name(rank, part, evidence.span(fast))
        if part == HOST:  # a window of named costs may cover both, but none was longer than the whole part
            most = float(evidence.steps.own[HOST][place, fast].mean())
            usual = {name: min(value, most) for name, value in usual.items()}
        if name := culprit(evidence.causes.by_name(rank, part, span), usual, seconds):
            return name
    return None
