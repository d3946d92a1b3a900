"""Running totals of a run or an epoch, in memory that does not grow with the steps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container
from typing import Any, Optional

from ..core import keys
from ..core.stats import Pace, Tally, metric_summary

#: A step's number, its metrics, this rank's samples, its seconds, and whether it was warm-up.
Row = tuple[int, dict[str, Any], Optional[float], float, bool]


class _ModeTotals:
    def __init__(self) -> None:
        self.steps = 0
        self.scale = 1
        self.pace = Pace()
        self.metrics: defaultdict[str, Tally] = defaultdict(Tally)


class Totals:
    def __init__(self) -> None:
        self._modes: defaultdict[str, _ModeTotals] = defaultdict(_ModeTotals)

    def __bool__(self) -> bool:
        return bool(self._modes)

    def steps(self, mode: str) -> int:
        return self._modes[mode].steps if mode in self._modes else 0

    def add(self, mode: str, rows: list[Row], scale: int) -> None:
        """Takes steps in bulk, which costs far less than one at a time."""
        totals = self._modes[mode]
        if scale != totals.scale:  # rates of different world sizes are never pooled
            totals.scale, totals.pace = scale, Pace()
        totals.steps += len(rows)
        measured = [row for row in rows if not row[4]]
        samples = [math.nan if row[2] is None else row[2] * scale for row in measured]
        totals.pace.add([row[3] for row in measured], samples)
        for name in {name: None for row in rows for name in row[1]}:
            if found := [row for row in rows if type(row[1].get(name)) in (float, int)]:
                totals.metrics[name].add([row[1][name] for row in found], [row[0] for row in found])

    def summary(self, unit: str, cumulative: Container[str]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        for mode, prefix in keys.PREFIXES.items():
            if totals := self._modes.get(mode):
                values = {**totals.pace.summary(unit), "steps": totals.steps}
                for name, tally in totals.metrics.items():
                    for key, value in metric_summary(name, tally, prefix + name in cumulative).items():
                        values.setdefault(key, value)
                summary.update({prefix + key: value for key, value in values.items()})
        return summary
