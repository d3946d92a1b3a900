"""Steps that became slower on all ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...logs.table import Array
from ..figures.parts import INPUT, Part, StepParts
from ..figures.stretches import SHORTEST_STRETCH, above, jitter
from ..finding_types import Contention, Finding, Slowdown
from .causes import Span, culprit
from .evidence import PACING_SHARE, Evidence

_SLOWER_SHARE = 0.15
_BLOCKS = 20


def slowdown(evidence: Evidence) -> Iterator[Slowdown]:
    steps = evidence.steps
    if not evidence.has_steps or len(steps) < 2 * SHORTEST_STRETCH:
        return
    # Under gradient accumulation, a step is compared with those of its own kind.
    times = steps.times.copy()
    if steps.communicates.any() and not steps.communicates.all():
        first = steps.communicates[: 4 * SHORTEST_STRETCH]
        if first.any() and not first.all():
            early = times[: len(first)]
            times[steps.communicates] -= np.median(early[first]) - np.median(early[~first])
    blocks = np.array_split(times, min(_BLOCKS, len(times) // SHORTEST_STRETCH))
    best = np.repeat(
        np.minimum.accumulate([np.median(each) for each in blocks]), [len(each) for each in blocks]
    )
    slow = above(times - best, max(_SLOWER_SHARE * float(best.min()), 2 * float(jitter(times))))
    if not slow.any() or (start := int(slow.argmax())) < SHORTEST_STRETCH:
        return
    fast = np.zeros(len(steps), bool)
    fast[max(start - max(len(steps) // 3, SHORTEST_STRETCH), 0) : start] = True
    before, now = float(steps.times[fast].mean()), float(steps.times[slow].mean())
    seconds, span = (now - before) * int(slow.sum()), evidence.span(slow)
    samples = np.nan_to_num(evidence.job.all_samples[steps.rows], nan=1)
    more_work = max(samples[slow].mean() / samples[fast].mean(), 1)
    if now < (1 + _SLOWER_SHARE) * before * more_work or not evidence.is_notable(seconds):
        return
    growth = {part: _paced(steps, part, slow) - _paced(steps, part, fast) for part in steps.own}
    growth[steps.meeting] = now - before - sum(growth.values())
    part = max(growth, key=growth.__getitem__)
    earlier = evidence.span(fast)
    # A pipeline that was always this slow had filled its buffer during the warm-up.
    if part == INPUT and _first_pace(evidence) >= PACING_SHARE * now:
        return
    if not any(_has_caused(each, earlier, seconds) for each in evidence.found):
        found = Slowdown(
            first_step=span.first,
            last_step=span.last,
            seconds=seconds,
            part=part if growth[part] >= (now - before) / 2 else None,
            name=_name(evidence, part, span, earlier, now - before),
            step_time_before=before,
            step_time=now,
        )
        yield evidence.promise(found, seconds, slow)
    for values in (steps.times, steps.waits, *steps.own.values()):
        values[..., slow] = values[..., fast].mean(axis=-1, keepdims=True)


def _has_caused(found: Finding, earlier: Span, seconds: float) -> bool:
    """Whether it is other load that the faster steps did not have."""
    is_new = (found.first_step or 0) > (earlier.first + earlier.last) / 2
    return isinstance(found, Contention) and is_new and (found.seconds or 0) >= seconds / 2


def _paced(steps: StepParts, part: Part, some: Array) -> float:
    """A part's mean time on the rank that takes longest over it."""
    return float(steps.own[part][:, some].max(axis=0).mean())


def _first_pace(evidence: Evidence) -> float:
    traces = [evidence.causes.first_trace(rank) for rank in evidence.steps.ranks]
    return max((each.pipeline_time or 0 for each in traces if each and each.reason == "start"), default=0)


def _name(evidence: Evidence, part: Part, span: Span, earlier: Span, seconds: float) -> str | None:
    # A window of named costs may reach into the slow steps, so only the first fast ones are compared.
    earlier = Span(earlier.first, earlier.first + SHORTEST_STRETCH - 1)
    by_name = evidence.causes.by_name
    ranks = evidence.steps.ranks
    names = (culprit(by_name(rank, part, span), by_name(rank, part, earlier), seconds) for rank in ranks)
    return next(filter(None, names), None)
