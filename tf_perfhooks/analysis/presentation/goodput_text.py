"""Goodput as a labelled line and tables."""

from __future__ import annotations

from ..goodput import Goodput
from .formatting import Grid, count, duration, percent

_SHOWN_LAUNCHES = 16


def headline(goodput: Goodput | None) -> list[tuple[str, str]]:
    if goodput is None:
        return []
    text = f"{goodput.launches:,} launches took {count(goodput.steps + goodput.redone_steps, 'step')}"
    text += f" to advance by {goodput.steps:,}." if goodput.redone_steps else ", none of them twice."
    if goodput.share is None:
        text += " The time between them is unknown, since they overlap or their hosts' clocks disagree."
    else:
        text = f"{goodput.share:.0%} of {duration(goodput.seconds.total)} went into useful steps. {text}"
    return [("Goodput", text)]


def grids(goodput: Goodput | None) -> list[Grid]:
    if goodput is None:
        return []
    seconds = goodput.seconds
    parts = {
        count(goodput.steps, "useful step"): seconds.useful,
        f"{count(goodput.redone_steps, 'step')} done again": seconds.redone,
        "start-up": seconds.startup,
        "evaluation": seconds.eval,
        "other": seconds.other,
        "down": seconds.down,
        "total": seconds.total,
    }
    times = [
        [label, duration(value), percent(value / seconds.total if seconds.total else None)]
        for label, value in parts.items()
        if value
    ]
    launches = [
        [
            *(each.run, each.world_size, each.first_step, each.last_step, each.lost_steps),
            *map(duration, (each.down_before, each.seconds)),
        ]
        for each in goodput.by_launch[-_SHOWN_LAUNCHES:]
    ]
    title = "Launches" + f" (the last {_SHOWN_LAUNCHES})" * (goodput.launches > _SHOWN_LAUNCHES)
    headers = ["run", "ranks", "first step", "last step", "steps lost", "down before", "ran for"]
    return [
        Grid(f"Wall time of {goodput.launches:,} launches", ["", "time", "share"], times),
        Grid(title, headers, launches),
    ]
