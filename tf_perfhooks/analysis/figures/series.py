"""A metric's values with their weights: on one rank, for the job, and for each epoch or evaluation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...logs.run import RunLog
from ...logs.table import Array
from ...records import keys
from .aligned import AlignedSteps, Rank
from .job import Job


class Series(NamedTuple):
    source: AlignedSteps
    rows: Array
    values: Array
    weights: Array
    #: The rows whose value rounding has spoilt. It is null in the log, and still right within a mean.
    rounded: Array = np.empty(0, int)

    @property
    def exact(self) -> Series:
        kept = ~np.isin(self.rows, self.rounded)
        return Series(self.source, self.rows[kept], self.values[kept], self.weights[kept])

    @property
    def steps(self) -> Array:
        """The training step of each value, or the last one before it."""
        return self.source.numbers[self.rows]

    @property
    def is_warmup(self) -> Array:
        result: Array = self.source.first_column(keys.WARMUP)[self.rows] == 1
        return result


def is_cumulative(run: RunLog, key: str) -> bool:
    """Whether a metric's value covers the epoch so far, and not one step."""
    return any(each.metadata.get(key, {}).get("cumulative") is True for each in (*run.ranks, *run.evaluators))


def rank_series(source: AlignedSteps, key: str) -> Iterator[tuple[Rank, Series]]:
    """A value's weight is its own where the step has one, else the step's samples, else 1."""
    name = key.removeprefix(source.prefix)
    weight_key, rounded_key = (
        source.prefix + kind + name for kind in (keys.WEIGHT_PREFIX, keys.ROUNDED_PREFIX)
    )
    for rank in source.ranks:
        values, present = source.column(rank, key), source.has_number(rank, key)
        rounded = (source.has_number(rank, rounded_key) & ~present).nonzero()[0]
        if len(rounded):
            values[rounded], present[rounded] = source.column(rank, rounded_key)[rounded], True
        if len(rows := present.nonzero()[0]):
            weights = np.ones(len(rows))
            for each in (source.prefix + keys.SAMPLES, weight_key):
                if each in source.keys:
                    logged = source.column(rank, each)[rows]
                    weights = np.where(np.isfinite(logged), logged, weights)
            yield rank, Series(source, rows, values[rows], weights, rounded)


def pooled(ranks: Iterable[Series]) -> Series:
    """At each row, the weighted mean over the ranks that have it. Equal values stay exactly what they are."""
    job, *others = ranks
    if not others:
        return job
    size = job.source.size
    values, weights, seen = np.zeros(size), np.zeros(size), np.zeros(size, bool)
    for _, rows, own, weight, _ in (job, *others):
        before, mean = weights[rows], values[rows]
        with np.errstate(all="ignore"):
            moved = np.where(own == mean, mean, mean + (own - mean) * weight / (before + weight))
        values[rows] = np.where(before == 0, own, np.where(weight == 0, mean, moved))
        weights[rows], seen[rows] = before + weight, True
    rounded = np.concatenate([each.rounded for each in (job, *others)])
    return Series(job.source, np.flatnonzero(seen), values[seen], weights[seen], rounded)


def by_period(series: Series, last_value: bool) -> Series:
    """One value for each epoch or pass, at its last row: the weighted mean, or the last value.

    As in Keras's History, one NaN makes the mean NaN.
    """
    source, rows, values, weights, _ = series
    periods = source.periods[rows]
    starts = np.flatnonzero(np.diff(periods, prepend=-1))
    totals = np.add.reduceat(weights, starts)
    if last_value:
        results = values[np.append(starts[1:], len(rows)) - 1]
    else:
        with np.errstate(all="ignore"):
            results = np.add.reduceat(np.where(weights == 0, 0, values * weights), starts) / totals
    return Series(source, np.searchsorted(source.periods, periods[starts], "right") - 1, results, totals)


def _ranks(job: Job, key: str) -> list[Series]:
    """From the finest records that have the key."""
    for source in (*job.modes.values(), job.epochs):
        if key in source.keys and (found := [series for _, series in rank_series(source, key)]):
            return found
    return []


def job_series(job: Job, key: str) -> Series | None:
    """The job's value at each step."""
    return pooled(ranks) if (ranks := _ranks(job, key)) else None


def period_series(job: Job, key: str) -> Series | None:
    """The job's value for each epoch, or for each pass of evaluation."""
    last_value = is_cumulative(job.run, key)
    return pooled(by_period(each, last_value) for each in ranks) if (ranks := _ranks(job, key)) else None
