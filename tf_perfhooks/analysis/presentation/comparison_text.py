"""A comparison as labelled lines and tables, and those as Markdown."""

from __future__ import annotations

import re

from ...core.terminal import printable
from ..compare.comparison_types import Comparison, MovedCost, Side, SweepComparison
from .formatting import Grid, cell, duration, shortened

_MEANINGS = {
    "faster": "the whole interval is beyond",
    "slower": "the whole interval is beyond",
    "same": "the whole interval is within",
    "inconclusive": "the data can't tell against",
}
_LONGEST_VALUE = 120
_MARKUP = re.compile(r"[\\`*\[\]<>|&~@#$!]|(?<![^\W_])_|_(?![^\W_])|://|www\.")


def _change(found: Comparison, interval_name: str = "") -> str:
    if found.change is None:
        return "-"
    interval = "" if found.low is None else f" ({interval_name}{found.low:+.1%} to {found.high:+.1%})"
    return f"{found.change:+.1%}{interval}"


def _values(found: Comparison) -> list[float | None]:
    return [side.value if side else None for side in (found.base, found.new)]


def _side(side: Side, unit: str | None) -> str:
    text = f"{cell(side.value)} {unit or ''}".rstrip()
    return f"{text}, the mean of {len(side.repeats)} runs" if len(side.repeats) > 1 else text


def lines(found: Comparison | SweepComparison) -> list[tuple[str, str]]:
    verdict, notes = found.verdict, list(found.notes)
    variants = found.variants if isinstance(found, SweepComparison) else [found]
    measured = [each for each in variants if each.direction]
    shown = [("Metric", f"{each.metric}, {each.direction} is better") for each in measured[:1]]
    if isinstance(found, SweepComparison):
        meaning = f"{sum(each.verdict == verdict for each in variants)} of {len(variants)} variants"
        remarks = {
            str(each.name): [*map(_sentence, each.failures or filter(None, [each.reason])), *each.notes]
            for each in variants
        }
        for note in dict.fromkeys(note for own in remarks.values() for note in own):
            names = [name for name, own in remarks.items() if note in own]
            notes.append(note if len(names) == len(variants) else f"{', '.join(names)}: {note}")
    else:
        notes[:0] = map(_sentence, found.failures[1:])
        meaning = found.reason or f"{_MEANINGS[verdict]} the threshold of {100 * found.threshold:g}%"
        if found.base and found.new:
            shown += [("Base", _side(found.base, found.unit)), ("New", _side(found.new, found.unit))]
            shown.append(("Change", _change(found, "95% interval ")))
        if found.moved and found.breakdown:
            shown.append(
                ("Moved", f"{found.moved}, by {_signed(found.breakdown[found.moved]['change'])} a step")
            )
        shown += [("Stage", _moved_cost(each)) for each in found.moved_stages]
        shown += [("Op", _moved_cost(each)) for each in found.moved_ops]
    return [("Verdict", f"{verdict}: {meaning}"), *shown, *(("Note", note) for note in notes)]


def _moved_cost(cost: MovedCost) -> str:
    name = shortened(cost.name, _LONGEST_VALUE)
    if cost.base is None or cost.new is None:
        side, seconds = ("new", cost.new) if cost.base is None else ("base", cost.base)
        return f"{name}, {duration(seconds)} a step, listed in the {side} side's trace only"
    return f"{name}, from {duration(cost.base)} to {duration(cost.new)} a step"


def _moved(found: Comparison) -> str | None:
    costs = [*found.moved_stages, *found.moved_ops]
    return f"{found.moved}: {_short(costs[0].name)}" if costs else found.moved


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _signed(seconds: float) -> str:
    return "+" * (seconds > 0) + duration(seconds)


def grids(found: Comparison | SweepComparison) -> list[Grid]:
    variants = found.variants if isinstance(found, SweepComparison) else [found]
    breakdown = found.breakdown if isinstance(found, Comparison) else None
    rows = [
        [each.name, each.verdict, *_values(each), _change(each), _moved(each)]
        for each in variants
        if each.name
    ]
    parts = [
        [part, duration(each["base"]), duration(each["new"]), _signed(each["change"])]
        for part, each in (breakdown or {}).items()
    ]
    differing = {
        (group, key, _short(values["base"]), _short(values["new"])): None
        for each in variants
        for group, differences in each.differences.items()
        for key, values in differences.items()
    }
    tables = [
        Grid("Variants", ["variant", "verdict", "base", "new", "change (95% interval)", "moved"], rows, 2),
        Grid("Time a step", ["part", "base", "new", "change"], parts),
        Grid("What differs", ["in", "key", "base", "new"], list(map(list, differing)), 4),
    ]
    return [table for table in tables if table.rows]


def _short(value: object) -> str:
    return "-" if value is None else shortened(str(value), _LONGEST_VALUE)


def markdown(comparison: Comparison | SweepComparison) -> str:
    """For a pull-request comment."""
    (_, headline), *others = lines(comparison)
    verdict, _, meaning = headline.partition(": ")
    blocks = [
        f"### {verdict.capitalize()}: {_inert(printable(meaning))}",
        "\n".join(f"- **{label}:** {_inert(printable(text))}" for label, text in others),
    ]
    for grid in grids(comparison):
        rule = ["---" if index < grid.labels else "---:" for index in range(len(grid.headers))]
        rows = [grid.headers, rule, *([_inert(cell(value)) for value in row] for row in grid.rows)]
        blocks += [f"**{grid.title}**", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(filter(None, blocks))


def _inert(text: str) -> str:
    """Text with markup in it becomes code, where it can't link, mention anyone or break a table."""
    if not _MARKUP.search(text):
        return text
    return "<code>{}</code>".format(re.sub(r"[^\w ,/=+%()-]|_", lambda match: f"&#{ord(match[0])};", text))
