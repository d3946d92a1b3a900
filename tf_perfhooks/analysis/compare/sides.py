"""Compares the repeats of one side with those of the other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...core.errors import InputError
from ..figures.direction import better_direction
from ..figures.intervals import Estimate
from ..figures.rates import is_rate
from ..presentation.formatting import cell, count
from ..summary import summary_of
from ..summary_types import Summary
from .change import Change, change_between, verdict_of
from .comparison_types import INCONCLUSIVE, SAME, Comparison, Load, Question, Side
from .differences import differences
from .failures import failures
from .machine import NOTABLE_SLOWDOWN, SideMachine
from .measurement import FEWEST_STEPS, Measurement, measure
from .moved import add_moved_costs, moved_parts
from .repeats import Repeat

WITHIN, BETWEEN = "within runs", "between runs"
_NAMES = ("base", "new")
_DURATION = re.compile(r"time|latency|took|elapsed|duration|seconds", re.IGNORECASE)


def compare_sides(base: Sequence[Repeat], new: Sequence[Repeat], question: Question) -> Comparison:
    found = Comparison(metric=question.metric, threshold=question.threshold)
    found.failures += (f"the new run in {each.no_log_in} left no log" for each in new if each.no_log_in)
    new = [each for each in new if not each.no_log_in]
    summaries = [[summary_of(each.run) for each in side if each.run] for side in (base, new)]
    found.differences = differences(*summaries)
    for run, summary in zip((each.run for each in new if each.run), summaries[1]):
        subject = "the new run" if len(new) == 1 else f"the new run in {run.path}"
        found.failures += (
            f"{subject} {how}" for how in failures(run, summary, summaries[0], question.metric)
        )
    # What a failed side did before it failed is still worth showing, where there is any.
    with suppress(*([InputError] if found.failures else [])):
        _add_change(found, (base, new), question)
        found.breakdown, moved = moved_parts(*summaries)
        found.moved = None if found.verdict == SAME else moved
    if found.failures:
        found.fail()
    elif _is_speed(base, question.metric):
        add_moved_costs(found, *summaries)
    found.notes += _notes_on_logs((base, new), summaries, question)
    return found


def _is_speed(base: Sequence[Repeat], metric: str) -> bool:
    return is_rate(base[0].run, metric) or bool(_DURATION.search(metric))


def _add_change(found: Comparison, sides: Sequence[Sequence[Repeat]], question: Question) -> None:
    (base, new), metric = sides, question.metric
    if not base or not new:
        raise InputError(f"no repeat of the {'new' if base else 'base'} side finished")
    is_speed = _is_speed(base, metric)
    measured = [[measure(each, metric, question.warmup, is_speed) for each in side] for side in sides]
    names = list(dict.fromkeys(each.key for side in measured for each in side))
    units = sorted({each.unit for side in measured for each in side if each.unit})
    if len(units) > 1 and all(each.run and each.run.lead.profiled for each in (*base, *new)):
        raise InputError(f"the runs count different things: {' and '.join(units)}")
    direction = question.direction or better_direction(base[0].run, metric)
    if direction is None:
        raise InputError(f"is a higher or a lower {metric} better? Say so with --direction higher or lower.")
    before, after, change = change_between(*([each.estimate for each in side] for side in measured))
    found.metric, found.unit, found.direction = names[0], units[0] if units else None, direction
    found.base, found.new = map(_side, (before, after), measured)
    found.change, found.low, found.high = change
    found.noise = WITHIN if len(base) == len(new) == 1 else BETWEEN
    found.verdict = verdict_of(change, direction, question.threshold)
    if change.low is None:
        found.notes.append(f"An interval takes repeats, or {FEWEST_STEPS} measured steps in each run.")
    elif found.noise == WITHIN:
        found.notes.append(
            "These are single runs, so the interval covers within-run noise only. Repeat each side."
        )
    if len(names) > 1 or len(units) > 1:
        found.notes.append(f"The logs name their rates differently: {', '.join([*names, *units])}.")
    if is_speed:
        _allow_for_machine(found, change, direction, *map(SideMachine, sides, measured))
        for name, side in zip(_NAMES, measured):
            found.notes += _notes_on_shifts(name, side)


def _side(value: Estimate, measured: Sequence[Measurement]) -> Side:
    low, high = value.log_interval
    return Side(value.value, low, high, [each.estimate.value for each in measured])


def _allow_for_machine(
    found: Comparison, change: Change, direction: str, base: SideMachine, new: SideMachine
) -> None:
    """Takes back a verdict that the machine can explain."""
    pairs = (base, new), (new, base)
    by_load = [side.load_slowdown(other) for side, other in pairs]
    busy = []
    for name, shown, (side, other), slowdown in zip(_NAMES, (found.base, found.new), pairs, by_load):
        if shown and slowdown >= NOTABLE_SLOWDOWN and (load := side.worst_load(other)):
            shown.load, shown.load_slowdown = load, slowdown
            busy.append(name)
            found.notes.append(
                f"The {name} side had other load: {_load_text(load)}. "
                f"That can make it up to {slowdown:.2f} times slower."
            )
    other_load = f"other load on the machine disturbed the {' and '.join(busy)} side{'s' * (len(busy) > 1)}"
    if found.verdict in (SAME, INCONCLUSIVE):
        if busy:
            found.verdict, found.reason = INCONCLUSIVE, other_load
        return
    spread = max(base.launch_spread, new.launch_spread) if found.noise == WITHIN else 0.0
    by_shifts = [side.shift_slowdown(other, direction) for side, other in pairs]
    allowances = {
        other_load if busy else "background load on the machine can explain the change": by_load,
        "the speed changed in mid-run, which the machine can explain": by_shifts,
        f"single launches of one program can differ by {spread:.0%} beyond their own noise": [1 + spread] * 2,
    }
    for reason, (base_factor, new_factor) in allowances.items():
        if (
            verdict_of(change.allowing(base_factor, new_factor, direction), direction, found.threshold)
            != found.verdict
        ):
            found.verdict, found.reason = INCONCLUSIVE, reason
            return


def _load_text(load: Load) -> str:
    texts = {
        f"other processes took {load.others:.1f} of its {load.cpus:g} CPUs": load.others,
        f"the hypervisor took {load.stolen:.0%} of a CPU as steal time": load.stolen,
        f"its CPU quota throttled it by {load.throttled:.0%} of a CPU": load.throttled,
    }
    return ", and ".join(text for text, cores in texts.items() if cores >= max(texts.values()) / 5)


def _notes_on_shifts(name: str, side: Sequence[Measurement]) -> Iterator[str]:
    shifts = [each.shift for each in side if each.shift]
    for shift in shifts[:1]:
        runs = f" in {len(shifts)} of {len(side)} runs, as in one with" if len(side) > 1 else ":"
        yield (
            f"The {name} side's speed changed in mid-run{runs} {cell(shift.inside)} in steps "
            f"{shift.first_step} to {shift.last_step}, against {cell(shift.outside)} in the others."
        )


def _notes_on_logs(
    sides: Sequence[Sequence[Repeat]], summaries: Sequence[Sequence[Summary]], question: Question
) -> Iterator[str]:
    runs = [[each.run for each in side if each.run] for side in sides]
    if not question.warmup and not all(run.lead.profiled for side in runs for run in side):
        yield "Another writer's log marks no warm-up. --warmup N leaves out the first N values."
    base, new = (
        {(run.lead.run_header.run_id, run.lead.start) for run in side if run.lead.run_header} for side in runs
    )
    if base & new:
        yield "One run is on both sides. If a new one was launched, it ended before the profiler began."
    for name, side, logs in zip(_NAMES, summaries, runs):
        cut = [log.lead.profiled for each, log in zip(side, logs) if not each.complete]
        if any(cut) and name == "base":
            yield f"The base side has {count(sum(cut), 'incomplete run')}."
        if not all(cut):
            steps = count(min(each.steps for each in side), "step")
            yield f"The {name} side has a log that ends after {steps} with no summary. It may be cut short."
        if skipped := sum(each.skipped_lines for each in side):
            yield f"The {name} side has {count(skipped, 'damaged line')}, which `summary` lists."
        if broken := sum(
            each.metrics[question.metric].non_finite for each in side if question.metric in each.metrics
        ):
            yield f"The {name} side has {count(broken, 'non-finite value')}, which the mean leaves out."
