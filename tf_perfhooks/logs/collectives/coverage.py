"""The time that a stream of spans covers."""

from __future__ import annotations

from array import array

import numpy as np

# A span is merged with this many earlier stretches; one that reaches further back counts those again.
_REMEMBERED = 20_000


class Coverage:
    """The length of the union of spans that arrive roughly in order, in bounded memory."""

    def __init__(self) -> None:
        self._latest = array("d")  # the start and the end of each span, in turn
        self._stretches = np.empty((0, 2))
        self._forgotten = 0.0

    def add(self, start: float, end: float) -> None:
        latest = self._latest
        if latest and start <= latest[-1] and latest[-2] <= end:  # most spans overlap the one before
            if start < latest[-2]:
                latest[-2] = start
            if end > latest[-1]:
                latest[-1] = end
            return
        latest.append(start)
        latest.append(end)
        if len(latest) > _REMEMBERED:
            self._merge()

    def total(self) -> float:
        self._merge()
        return self._forgotten + float(np.diff(self._stretches).sum())

    def _merge(self) -> None:
        if not self._latest:
            return
        spans = np.concatenate([self._stretches, np.array(self._latest).reshape(-1, 2)])
        del self._latest[:]
        starts, ends = spans[spans[:, 0].argsort(kind="stable")].T
        reach = np.maximum.accumulate(ends)
        after_gap = np.flatnonzero(starts[1:] > reach[:-1]) + 1
        merged = np.column_stack([starts[np.r_[0, after_gap]], reach[np.r_[after_gap - 1, -1]]])
        self._forgotten += float(np.diff(merged[:-_REMEMBERED]).sum())
        self._stretches = merged[-_REMEMBERED:]
