"""What moved between two sides: the part of the step, and within it the pipeline's stages or the ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from ...records import Parts
from ..figures.breakdown import known_parts, mean_parts
from ..finding_types import Straggler
from ..summary_types import Cost, Summary
from .comparison_types import FASTER, SLOWER, Comparison, MovedCost

_MOVED_SHARE = 0.01
# A layer has one op in the forward pass, and two in the backward pass.
_MOST_NAMED = 3
# A trace is a few steps, so its times vary by about a fifth between launches.
_SMALLEST_FACTOR = 1.5
# What explains only a little of the change is that much more likely to be noise.
_MINOR_FACTOR = 2.0
# The share of the part's change that the names must explain together.
_JOINT_SHARE = 0.5
# A rest this small beside the total says nothing of the machine's speed.
_SMALL_REST = 0.05


def moved_parts(
    base: Sequence[Summary], new: Sequence[Summary]
) -> tuple[dict[str, dict[str, float]] | None, str | None]:
    """Each part's seconds a step on both sides, and the part that moved most the way that the step did."""
    before, after = (
        known_parts(mean_parts([_deciding_parts(each) for each in side])) for side in (base, new)
    )
    changes = {part: after[part] - before[part] for part in before if part in after}
    if not changes:
        return None, None
    sign = 1 if sum(changes.values()) >= 0 else -1
    most = max(changes, key=lambda part: sign * changes[part])
    has_moved = sign * changes[most] > _MOVED_SHARE * sum(before[part] for part in changes)
    parts = {part: {"base": before[part], "new": after[part], "change": changes[part]} for part in changes}
    return parts, most if has_moved else None


def _deciding_parts(summary: Summary) -> Parts | None:
    """The parts of the rank that the others wait for, since they only show their waiting."""
    late = summary.diagnosis.rank if isinstance(summary.diagnosis, Straggler) else None
    ranks = [each.seconds for each in summary.ranks if each.seconds and late in (None, each.rank)]
    waiting = [each for each in ranks if each.communication is not None]
    return min(waiting, key=lambda each: each.communication or 0) if waiting else mean_parts(ranks)


def add_moved_costs(found: Comparison, base: Sequence[Summary], new: Sequence[Summary]) -> None:
    """The part's change is measured over all steps, so a trace is only asked to explain it."""
    if not found.breakdown or found.moved not in ("input", "compute"):
        return
    change = found.breakdown[found.moved]["change"]
    if found.verdict != (SLOWER if change > 0 else FASTER) or _host_moved_too(found.breakdown, found.moved):
        return
    is_input = found.moved == "input"
    traces = [
        [each.pipeline.stages if each.pipeline else [] for each in side]
        if is_input
        else [each.ops for each in side]
        for side in (base, new)
    ]
    before, after = (_Traces([costs for costs in side if costs]) for side in traces)
    if not (before.runs and after.runs):
        return
    # Prefetching can have hidden up to a whole step of a stage's time.
    hidden = min(sum(part[side] for part in found.breakdown.values()) for side in ("base", "new")) * is_input
    fast, slow = (before, after) if change > 0 else (after, before)
    moved = [
        MovedCost(name, before.known(name), after.known(name), after.seconds(name) - before.seconds(name))
        for name in _risen(fast, slow, abs(change), hidden)
    ]
    found.moved_stages, found.moved_ops = (moved, []) if is_input else ([], moved)


def _host_moved_too(parts: dict[str, dict[str, float]], moved: str) -> bool:
    """Python between steps runs no stage or op. If it slowed about as much, the machine was slower."""
    if "host" not in parts:
        return False
    fast, sign = ("base", 1) if parts[moved]["change"] > 0 else ("new", -1)
    rise, host_rise = (sign * parts[part]["change"] for part in (moved, "host"))
    is_notable = host_rise > _MOVED_SHARE * sum(part[fast] for part in parts.values())
    return is_notable and 2 * host_rise * parts[moved][fast] > rise * parts["host"][fast]


class _Traces:
    """The stages or the ops of one side's runs. A time is the median of the runs'."""

    def __init__(self, runs: Sequence[Sequence[Cost]]) -> None:
        self.runs: list[dict[str, float]] = []
        self._totals: list[float] = []
        for costs in runs:
            seconds: defaultdict[str, float] = defaultdict(float)
            for cost in costs:
                seconds[cost.name] += cost.seconds
            if (share := sum(cost.share for cost in costs)) > 0:
                self.runs.append(dict(seconds))
                self._totals.append(sum(seconds.values()) / share)
        self.names = list(dict.fromkeys(name for run in self.runs for name in run))

    @property
    def total(self) -> float:
        return median(self._totals)

    def by_run(self, name: str) -> list[float]:
        """A trace lists only the slowest ops. Any other counts as the most that it can have taken."""
        return [
            run.get(name, max(min(*run.values(), total - sum(run.values())), 0))
            for run, total in zip(self.runs, self._totals)
        ]

    def seconds(self, name: str) -> float:
        return median(self.by_run(name))

    def known(self, name: str) -> float | None:
        return self.seconds(name) if name in self.names else None


def _risen(fast: _Traces, slow: _Traces, change: float, hidden: float) -> list[str]:
    """The few names that explain why a part takes `change` seconds longer on the slow side, if any do."""
    rises = {name: slow.seconds(name) - fast.seconds(name) for name in (*slow.names, *fast.names)}
    ranked = sorted(slow.names, key=lambda name: -rises[name])
    # What was only renamed, as layers are when one is put before them, falls as much as it rises.
    least = max(rises[ranked[0]] / _MOST_NAMED, -2 * min(rises.values()))
    factors = {name: _SMALLEST_FACTOR for name in ranked[:1] if rises[name] >= _JOINT_SHARE * change}
    for count in range(_MOST_NAMED, 0, -1):
        names = ranked[:count]
        fast_rest, slow_rest = (
            max(side.total - sum(map(side.seconds, names)), 0) + _SMALL_REST * fast.total
            for side in (fast, slow)
        )
        # Where everything else is slower too, a name has to stand out from that.
        scale = max(slow_rest / fast_rest, 1)
        stand_out = all(
            rises[name] >= least
            and slow.seconds(name) >= scale * factors.get(name, _MINOR_FACTOR) * fast.seconds(name)
            and min(slow.by_run(name)) > max(fast.by_run(name))
            for name in names
        )
        # A rise far beyond the part's own is a hiccup during the trace.
        if stand_out and _JOINT_SHARE * change <= sum(map(rises.__getitem__, names)) <= 3 * change + hidden:
            return names
    return []
