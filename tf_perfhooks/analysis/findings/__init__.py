"""Rules that say what holds a run back.

To add one: give its finding a type in `finding_types`, write the rule, list it in `RULES`, and word the
finding in `presentation/finding_text.py`.
"""

from __future__ import annotations

from ..figures.parts import FEWEST_STEPS
from ..finding_types import Finding
from .bottleneck import bottleneck
from .compiling import compiling
from .evidence import Evidence as Evidence
from .machine import contention, throttling
from .memory import memory_growth
from .non_finite import non_finite
from .overhead import evaluation, startup
from .slowdown import slowdown
from .stalls import stalls, turnover
from .straggler import straggler

#: A cause comes before what it would look like to a later rule.
RULES = (
    *(non_finite, startup, evaluation, compiling, memory_growth, throttling, contention),
    *(turnover, stalls, straggler, slowdown, bottleneck),
)


def find_all(evidence: Evidence) -> list[Finding]:
    """Worst first: what invalidates the run, and then by the wall time that each costs."""
    for rule in RULES:
        evidence.found += list(rule(evidence))
    return sorted(evidence.found, key=lambda each: (not each.invalidates, -(each.seconds or 0)))


def why_none(evidence: Evidence) -> str:
    if (steps := len(evidence.job.rows)) < FEWEST_STEPS:
        return f"It takes {FEWEST_STEPS} measured steps, and this run has {steps}."
    if evidence.summary.breakdown is None:
        return "The steps have no breakdown."
    return "Most of the step is in parts that could not be told apart."
