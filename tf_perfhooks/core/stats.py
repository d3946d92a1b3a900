"""The statistics of a run. The live summary feeds them in pieces, and the reader all at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from . import keys

Numbers = Union[Sequence[float], NDArray[Any]]


def rate(amount: float | None, seconds: float) -> float | None:
    """A total over a total, which a mean of per-step rates is not."""
    return amount / seconds if amount is not None and seconds > 0 else None


class Tally:
    """Count, mean and extremes of a metric. Non-finite values are counted and otherwise left out."""

    def __init__(self) -> None:
        self.count = 0
        self.non_finite = 0
        self.first_non_finite_step: int | None = None
        self.total = 0.0
        self.min: float | None = None
        self.max: float | None = None
        self.first: float | None = None
        self.last: float | None = None

    def add(self, values: Numbers, steps: Numbers | None = None) -> Tally:
        array = np.asarray(values, dtype=np.float64)
        if not array.size:
            return self
        if not self.count:
            self.first = float(array[0])
        self.last = float(array[-1])
        self.count += array.size
        finite = np.isfinite(array)
        if not finite.all():
            if steps is not None and not self.non_finite:
                self.first_non_finite_step = int(steps[int(finite.argmin())])
            self.non_finite += int(array.size - finite.sum())
            array = array[finite]
        if array.size:
            with np.errstate(over="ignore", invalid="ignore"):
                self.total += float(array.sum())
            low, high = float(array.min()), float(array.max())
            self.min = low if self.min is None else min(self.min, low)
            self.max = high if self.max is None else max(self.max, high)
        return self

    @property
    def mean(self) -> float | None:
        finite = self.count - self.non_finite
        return self.total / finite if finite else None


class Percentiles:
    """Percentiles of durations in bounded memory: exact for a short run, and within 0.25% for a long one."""

    EXACT = 4096
    _WIDTH = math.log(1.005)
    _FLOOR = 1e-9

    def __init__(self) -> None:
        self._count = 0
        self._exact: list[float] = []
        self._buckets: Counter[int] = Counter()

    def add(self, values: Numbers) -> Percentiles:
        array = np.asarray(values, dtype=np.float64)
        self._count += array.size
        self._exact = [*self._exact, *array.tolist()] if self._count <= self.EXACT else []
        buckets = np.rint(np.log(np.maximum(array, self._FLOOR)) / self._WIDTH).astype(np.int32)
        found, counts = np.unique(buckets, return_counts=True)
        self._buckets.update(dict(zip(found.tolist(), counts.tolist())))
        return self

    def get(self, percent: float) -> float | None:
        """Interpolates between the two nearest values, as `numpy.percentile` does."""
        if not self._count:
            return None
        position = (self._count - 1) * percent / 100
        nearest = [math.floor(position), math.ceil(position)]
        if self._exact:
            low, high = np.sort(self._exact)[nearest]
        else:
            buckets, counts = np.array(sorted(self._buckets.items())).T
            low, high = np.exp(buckets[np.searchsorted(counts.cumsum(), nearest, "right")] * self._WIDTH)
        return float(low + (high - low) * (position - nearest[0]))


class Pace:
    """Throughput and step times over measured steps."""

    def __init__(self) -> None:
        self.times = Tally()
        self._percentiles = Percentiles()
        self._samples = 0.0
        self._counted_seconds = 0.0

    def add(self, step_times: Numbers, samples: Numbers) -> Pace:
        """`samples` are the whole job's at each step, and NaN where they are unknown."""
        times, counts = np.asarray(step_times, dtype=np.float64), np.asarray(samples, dtype=np.float64)
        self.times.add(times)
        self._percentiles.add(times)
        counted = np.isfinite(counts)
        self._samples += float(counts.sum(where=counted))
        self._counted_seconds += float(times.sum(where=counted))
        return self

    @property
    def throughput(self) -> float | None:
        return rate(self._samples, self._counted_seconds)

    def summary(self, unit: str) -> dict[str, Any]:
        """The keys that a summary record has for one mode, without the mode's prefix."""
        return {
            f"average_{keys.rate_key(unit)}": self.throughput,
            f"average_{keys.rate_key('steps')}": rate(self.times.count, self.times.total),
            "measured_steps": self.times.count,
            "step_time_mean": self.times.mean,
            **{f"step_time_p{percent}": self._percentiles.get(percent) for percent in keys.PERCENTILES},
        }


def metric_summary(name: str, tally: Tally, cumulative: bool = False) -> dict[str, Any]:
    """The keys that a summary record has for one metric. A cumulative one is summed up by its last value."""
    summary: dict[str, Any] = {name: tally.last if cumulative else tally.mean}
    if tally.non_finite:
        summary[f"{name}_non_finite"] = tally.non_finite
        summary[f"{name}_first_non_finite_step"] = tally.first_non_finite_step
    return summary


def flops_summary(throughput: float | None, world_size: int, settings: dict[str, Any]) -> dict[str, Any]:
    """FLOP/s of the job and its share of the workers' peak, where the profiler's settings allow."""
    per_sample, peak = settings.get("flops_per_sample"), settings.get("peak_flops")
    if not per_sample:
        return {}
    flops = None if throughput is None else throughput * per_sample
    if not peak:
        return {"flops_per_second": flops}
    return {"flops_per_second": flops, "flops_utilization": flops and flops / (peak * world_size)}
