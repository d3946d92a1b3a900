"""Figures as people read them, for the terminal, Markdown and the report alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.terminal import printable


class Grid(NamedTuple):
    """A table whose first `labels` columns are words and whose others are numbers."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    labels: int = 1


def figure(value: float) -> str:
    return f"{value:,.1f}" if 100 <= abs(value) < 1e15 else f"{value:.4g}"


def cell(value: Any) -> str:
    return "-" if value is None else figure(value) if isinstance(value, float) else printable(str(value))


def size(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value / 2**30:,.2f} GiB" if value >= 2**30 else f"{value / 2**20:.1f} MiB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for limit, scale, unit in ((1e-3, 1e-6, "us"), (1, 1e-3, "ms"), (120, 1, "s"), (7200, 60, "min")):
        if 0 < abs(seconds) < limit * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 3600:,.1f} h" if seconds else "0"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[Any], total: int | None = None, most: int = 10) -> str:
    rest = (len(items) if total is None else total) - len(items[:most])
    return ", ".join(map(str, items[:most])) + (f" and {rest:,} more" if rest > 0 else "")


def ranks_text(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {listed(ranks)}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
