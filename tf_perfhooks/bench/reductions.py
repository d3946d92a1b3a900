"""The ways to turn a metric's matches into one number."""

from __future__ import annotations

import re
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

Reduction = Callable[[NDArray[np.float64]], Any]


def _harmonic_mean(values: NDArray[np.float64]) -> Any:
    if values.min() < 0:
        raise ValueError("a harmonic mean can't take a negative value")
    return len(values) / (1 / values).sum() if values.all() else 0.0


_REDUCTIONS: dict[str, Reduction] = {
    "mean": np.mean,
    "final": lambda values: values[-1],
    "min": np.min,
    "value": lambda values: values[0],
    "max": np.max,
    "median": np.median,
    "harmonic_mean": _harmonic_mean,
}
_PERCENTILE = re.compile(r"p(100|[0-9]{1,2}(?:\.[0-9]+)?)")


def reduction_named(name: str) -> Reduction:
    if percentile := _PERCENTILE.fullmatch(name):
        return lambda values: np.percentile(values, float(percentile[1]))
    if name not in _REDUCTIONS:
        raise ValueError(
            f"unknown reduction {name!r}; use {', '.join(_REDUCTIONS)} or a percentile such as p90"
        )
    return _REDUCTIONS[name]
