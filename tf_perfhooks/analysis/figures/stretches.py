"""Where a series of steps is unusual: in single steps, or for a stretch."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...logs.table import Array

#: Fewer slow steps in a row than this are stalls.
SHORTEST_STRETCH = 10
_STALL_FACTOR, _STALL_SECONDS = 2.0, 0.01
_MOST_STRETCHES = 50
_CHUNK = 1 << 16


def stalled_seconds(times: Array, communicates: Array) -> Array:
    """For each step that took over twice the median around it and 10 ms more, that excess. Else 0."""
    lost = np.zeros(len(times))
    # Under gradient accumulation the steps that communicate are longer, and are no stalls.
    for rows in filter(len, (np.flatnonzero(communicates), np.flatnonzero(~communicates))):
        own = times[rows]
        windows = sliding_window_view(own, min(2 * SHORTEST_STRETCH - 1, len(own)))
        suspects = np.flatnonzero(own > _STALL_FACTOR * np.quantile(own, 0.05))
        for some in np.split(suspects, range(_CHUNK, len(suspects), _CHUNK)):
            usual = np.median(windows[np.clip(some - SHORTEST_STRETCH + 1, 0, len(windows) - 1)], axis=1)
            excess = own[some] - usual
            lost[rows[some]] = excess * ((own[some] > _STALL_FACTOR * usual) & (excess >= _STALL_SECONDS))
    return lost


def above(excess: Array, least: float) -> Array:
    """A mask of the stretches in which the excess is usually at least so much, and beyond the noise."""
    # From step to step, so that neither shifts nor outliers count. It is about one standard deviation.
    noise = float(np.median(abs(np.diff(excess))))
    found = _mask(excess, limit := max(least / 2, noise), least)
    # The edges are sharpest halfway up.
    if found.any() and (half := float(np.median(excess[found])) / 2) > limit:
        return _mask(excess, half, least)
    return found


def _mask(excess: Array, limit: float, least: float) -> Array:
    """Beside a large stretch, a small one has another cause."""
    found = np.zeros(len(excess), bool)
    stretches = [each for each in _stretches(excess >= limit) if np.median(excess[each]) >= least]
    sizes = [float(excess[each].sum()) for each in stretches]
    for each, size in zip(stretches, sizes):
        found[each] = size >= max(sizes) / 4
    return found


def _stretches(flags: Array) -> list[slice]:
    """Takes the stretch in which flagged steps outnumber the others most, and goes on at both sides of it."""
    found = []
    fewest = max(SHORTEST_STRETCH, len(flags) // 1000)
    scores = np.append(0, np.where(flags, 1, -2).cumsum())
    left = [(0, len(flags))] if flags.sum() >= fewest else []
    for _ in range(2 * _MOST_STRETCHES):
        if not left:
            break
        low, high = left.pop(0)
        own = scores[low : high + 1]
        stop = low + int((own - np.minimum.accumulate(own)).argmax())
        start = low + int(scores[low : stop + 1].argmin())
        if scores[stop] - scores[start] >= fewest:
            found.append(slice(start, stop))
            left += [(low, start), (stop, high)]
    return found
