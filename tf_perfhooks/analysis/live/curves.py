"""A curve as a few rows of block characters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .recent import Curve

BLOCKS, ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ..::++##"
#: The rows span at least this share of the highest value, so that noise looks flat.
_LEAST_SPAN = 0.2


class Drawing(NamedTuple):
    #: From the top. A stretch with a value that is not finite is a `!`.
    rows: list[str]
    #: The least and greatest finite value of any step, which the columns' means may not reach.
    low: float
    high: float


def drawn(curve: Curve, width: int, height: int, blocks: str = BLOCKS) -> Drawing | None:
    """Each column is the weighted mean of a stretch of steps. None if no value is finite."""
    columns, levels = min(max(width, 1), len(curve.values)), len(blocks) - 1
    if not columns:
        return None
    starts = np.arange(columns) * len(curve.values) // columns
    with np.errstate(all="ignore"):
        weighted = np.where(curve.weights == 0, 0, curve.values * curve.weights)
        means = np.add.reduceat(weighted, starts) / np.add.reduceat(curve.weights, starts)
        if not (is_finite := np.isfinite(means)).any():
            return None
        low, high = float(means[is_finite].min()), float(means[is_finite].max())
        span = max(high - low, _LEAST_SPAN * abs(high)) or 1.0
        shares = np.nan_to_num((means - (high + low) / 2) / span + 0.5).clip(0, 1)
    heights = 1 + np.rint(shares * (height * levels - 1)).astype(int)
    rows = [
        "".join(blocks[level] if known else "!" for level, known in zip(filled, is_finite))
        for filled in ((heights - row * levels).clip(0, levels) for row in reversed(range(height)))
    ]
    finite = curve.values[np.isfinite(curve.values)]
    return Drawing(rows, float(finite.min()), float(finite.max()))
