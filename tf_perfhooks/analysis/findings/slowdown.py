"""Steps that became slower on all ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...logs.table import Array
from ..figures.parts import HOST, INPUT, Part, StepParts
from ..figures.stretches import SHORTEST_STRETCH, above, jitter
from ..finding_types import Contention, Finding, Slowdown
from .causes import Span, culprit
from .evidence import PACING_SHARE, Evidence

_SLOWER_SHARE = 0.15
_MOST = 0.7
_BLOCKS = 20


def slowdown(evidence: Evidence) -> Iterator[Slowdown]:
    steps = evidence.steps
    if not evidence.has_steps or not (slow := _slow_steps(steps)).any():
        return
    start = int(slow.argmax())
    fast = slice(max(start - max(len(steps) // 3, SHORTEST_STRETCH), 0), start)
    before, now = float(steps.times[fast].mean()), float(steps.times[slow].mean())
    samples = np.nan_to_num(evidence.job.all_samples[steps.rows], nan=1)
    if now < (1 + _SLOWER_SHARE) * before * max(samples[slow].mean() / samples[fast].mean(), 1):
        return
    growth = {part: _paced(own[:, slow]) - _paced(own[:, fast]) for part, own in steps.own.items()}
    growth[steps.meeting] = (
        now - before - sum(value for part, value in growth.items() if part != steps.meeting)
    )
    part = max(
        (part for part in growth if growth[part] >= (now - before) / 2), key=growth.__getitem__, default=None
    )
    lost = growth[part] if part else now - before
    seconds, span, earlier = lost * int(slow.sum()), evidence.span(slow), evidence.span(fast)
    # A pipeline that was always this slow had filled its buffer during the warm-up.
    was_slow = max(evidence.pipeline_times(evidence.span()).values(), default=0) >= PACING_SHARE * now
    if (part == INPUT and was_slow) or not evidence.is_notable(seconds):
        return
    # Other load slows every part a little, and most of all the ranks' meeting.
    is_spread = part not in steps.own or growth[part] < _MOST * (now - before)
    is_load = is_spread and evidence.may_be_load(1 - before / now)
    if not is_load and not any(_has_caused(each, earlier, seconds) for each in evidence.found):
        found = Slowdown(
            first_step=span.first,
            last_step=span.last,
            seconds=seconds,
            part=part,
            name=_name(evidence, part, span, fast, lost),
            step_time_before=before,
            step_time=now,
            waiting_rank=evidence.waiting_rank(slow) if part == INPUT else None,
        )
        # Where it crept in, the steps before it were slowed too, and are no measure of a healthy one.
        early, late = (np.median(each) - before for each in np.array_split(steps.times[slow], 2))
        yield evidence.promise(found, seconds, slow) if early >= _MOST * late else found
    for values in (steps.times, steps.waits, *steps.own.values()):
        values[..., slow] = np.resize(values[..., fast].T, values[..., slow].T.shape).T


def _slow_steps(steps: StepParts) -> Array:
    """Those that are slower than the fastest part of the run before them."""
    times = steps.times.copy()
    # Under gradient accumulation, a step is compared with those of its own kind.
    if (first := steps.communicates[: 4 * SHORTEST_STRETCH]).any() and not first.all():
        early = times[: len(first)]
        times[steps.communicates] -= np.median(early[first]) - np.median(early[~first])
    blocks = np.array_split(times, min(_BLOCKS, len(times) // SHORTEST_STRETCH))
    best = np.repeat(np.minimum.accumulate([np.median(each) for each in blocks]), list(map(len, blocks)))
    slow = above(times - best, max(_SLOWER_SHARE * float(best.min()), 2 * float(jitter(times))))
    return slow if slow.argmax() >= SHORTEST_STRETCH else np.zeros(len(times), bool)


def _has_caused(found: Finding, earlier: Span, seconds: float) -> bool:
    """Whether it is other load that the faster steps did not have."""
    is_new = (found.first_step or 0) > sum(earlier) / 2
    return isinstance(found, Contention) and is_new and (found.seconds or 0) >= seconds / 2


def _paced(seconds: Array) -> float:
    """A part's mean time on the rank that takes longest over it at each step."""
    return float(seconds.max(axis=0).mean())


def _name(evidence: Evidence, part: Part, span: Span, fast: slice, seconds: float) -> str | None:
    for place, rank in enumerate(evidence.steps.ranks if part in evidence.steps.own else ()):
        usual = evidence.causes.by_name(rank, part, evidence.span(fast))
        if part == HOST:  # a window of named costs may cover both, but none was longer than the whole part
            most = float(evidence.steps.own[HOST][place, fast].mean())
            usual = {name: min(value, most) for name, value in usual.items()}
        if name := culprit(evidence.causes.by_name(rank, part, span), usual, seconds):
            return name
    return None
