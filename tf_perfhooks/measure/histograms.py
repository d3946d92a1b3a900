"""A weight's values as the bins of a HISTOGRAM record."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

BINS = 30
_CHUNK = 1 << 16  # values widened to float64 at a time, so that a large weight is not doubled in memory


def histogram(array: Any) -> dict[str, Any]:
    """Equal bins from the least finite value to the greatest, with one more edge than counts.

    A constant weight has one bin, and one with no finite value has none. NaN and infinities are left out,
    and counted in `non_finite` if there are any.
    """
    values = np.asarray(array).ravel()
    finite = np.isfinite(values)
    left_out = values.size - int(np.count_nonzero(finite))
    if left_out:
        values = values[finite]
    edges = _edges(float(values.min()), float(values.max())) if values.size else []
    counts = np.zeros(len(edges[1:]), np.int64)
    total = squares = 0.0
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK].astype(np.float64)
        counts += np.histogram(chunk, BINS, (edges[0], edges[-1]))[0] if counts.size > 1 else chunk.size
        with np.errstate(all="ignore"):
            total += float(chunk.sum())
            squares += float(np.square(chunk).sum())
    record = {"edges": edges, "counts": counts.tolist(), "sum": total, "sum_squares": squares}
    return {**record, "non_finite": left_out} if left_out else record


def _edges(low: float, high: float) -> list[float]:
    rounding = max(math.ulp(low), math.ulp(high), 1e-300)
    if not 4 * BINS * rounding < high - low < math.inf:  # no room for distinct edges
        return [low, high]
    edges: list[float] = np.linspace(low, high, BINS + 1).tolist()
    return edges
