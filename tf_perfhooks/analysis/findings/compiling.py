"""Functions that TensorFlow keeps tracing, and steps that XLA keeps compiling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...records.causes import RECOMPILING, RETRACING
from ..figures.parts import COMPUTE
from ..finding_types import Recompiling, Retracing
from .evidence import Evidence

#: Once or twice is usual, as for a short last batch.
_FEWEST_TIMES = 3
_FEWEST_PLAIN_STEPS = 5


def compiling(evidence: Evidence) -> Iterator[Retracing | Recompiling]:
    if evidence.has_steps:
        yield from _found(evidence, RETRACING, Retracing)
        yield from _found(evidence, RECOMPILING, Recompiling)


def _found(
    evidence: Evidence, kind: str, make: type[Retracing | Recompiling]
) -> Iterator[Retracing | Recompiling]:
    steps, measured = evidence.steps, evidence.span()
    hit, names = np.zeros(len(steps), bool), Counter[str]()
    counts, logged = Counter[int](), dict.fromkeys(steps.ranks, 0.0)
    for index, rank in enumerate(steps.ranks):
        own = None
        for window, cost in evidence.causes.costs(rank, [kind]):
            if window.last >= measured.first and window.first <= measured.last:
                if own is None:
                    own = (
                        sum(each[index] for each in steps.own.values())
                        if COMPUTE in steps.own
                        else steps.times
                    )
                # The log says how many steps of a window it struck. Those are its longest.
                inside = np.arange(*steps.numbers.searchsorted([window.first, window.last + 1]))
                share = min(len(inside) / max(window.last - window.first + 1, 1), 1)
                count = round(cost.steps * share)
                hit[inside[np.argsort(-np.asarray(own)[inside])[:count]]] = True
                counts[rank] += count
                names[cost.name] += count
                logged[rank] += cost.seconds * share
    if max(counts.values(), default=0) < _FEWEST_TIMES:
        return
    # Optimizing each new graph costs more than the tracing that is logged, which only plain steps can show.
    can_tell = (~hit).sum() >= _FEWEST_PLAIN_STEPS
    seconds = float((steps.times[hit] - steps.times[~hit].mean()).sum()) if can_tell else max(logged.values())
    if not evidence.is_notable(seconds):
        return
    first, last = evidence.span(hit)
    rank_at_fault = next(iter(counts)) if len(counts) == 1 < len(steps.ranks) else None
    name, count = names.most_common(1)[0][0], max(counts.values())
    found = make(
        rank=rank_at_fault, first_step=first, last_step=last, seconds=seconds, name=name, count=count
    )
    yield evidence.promise(found, seconds) if can_tell else found
    evidence.explain(hit)
    evidence.has_steps = bool(can_tell)
