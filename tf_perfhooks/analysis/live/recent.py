"""A job's progress, and the summary's figures and findings over its last steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...logs.table import Array
from ...records import keys
from ...records.step import is_measurement
from ..figures import breakdown, rates
from ..figures.job import Job
from ..figures.lateness import lateness
from ..figures.series import pooled, rank_series
from ..findings import Evidence, find_all
from ..summary_types import Finding, Summary

#: The recent steps are those of this many seconds, and at least this many.
RECENT_SECONDS, FEWEST_RECENT = 30.0, 40


class Curve(NamedTuple):
    """A value for each step, and its weight in a mean."""

    name: str
    values: Array
    weights: Array


class Recent(NamedTuple):
    #: With the throughput, the step time, the breakdown and the ranks, and no other figure.
    summary: Summary
    findings: list[Finding]
    step: int | None
    #: The step at which the running `fit` or `train` will end, and the seconds until then.
    last_step: int | None
    time_left: float | None
    throughput: Curve
    loss: Curve | None


def recent_of(job: Job, earlier: Recent | None = None, loss: Curve | None = None) -> Recent:
    """Narrows the job's steps to the recent ones. It keeps `loss`, and `earlier`'s ranks and findings."""
    with np.errstate(all="ignore"):
        run = job.run
        # Before the last jump in the step numbers, the reader has dropped steps.
        start = int(np.flatnonzero(np.diff(job.numbers, prepend=np.nan) > 1).max(initial=0))
        rows = job.rows[job.rows >= start]
        work, _ = rates.work_of(job.all_samples[rows], job.unit)
        throughput = Curve("Throughput", work / job.all_times[rows], job.all_times[rows])
        count = np.searchsorted(job.all_times[rows][::-1].cumsum(), RECENT_SECONDS)
        job.rows = rows[-max(int(count), FEWEST_RECENT) :]
        job.times, job.samples = job.all_times[job.rows], job.all_samples[job.rows]

        header = run.lead.run_header
        summary = Summary(job.complete, run.lead.contents.format, 1, 1, header.model_name if header else None)
        summary.world_size, summary.missing_ranks = job.world_size, job.missing_ranks
        summary.throughput = rates.throughput_of(job.times, job.samples, job.unit)
        step_time = float(job.times.mean()) if len(job.rows) else None
        summary.step_time = {"mean": step_time}
        if earlier and step_time:
            summary.ranks, summary.breakdown = earlier.summary.ranks, earlier.summary.breakdown
            findings = earlier.findings
        else:
            late = lateness(job)
            summary.ranks = breakdown.by_rank(job, late.by_rank if late else {})
            summary.breakdown = breakdown.mean_parts([row.breakdown for row in summary.ranks])
            findings = find_all(Evidence(job, summary, late))

        step, last_step = int(job.numbers[-1]) if job.steps.size else None, _last_step(job)
        left = (last_step - step) * step_time if step and last_step and step_time else None
        return Recent(summary, findings, step, last_step, left, throughput, loss or _loss(job, start))


def _last_step(job: Job) -> int | None:
    for segment in job.segments[-1:]:
        numbers, total = job.numbers[segment.rows], segment.ranks[min(segment.ranks)].init.total_steps
        if len(numbers) and total and numbers[-1] < numbers[0] + total:
            return int(numbers[0]) + total - 1
    return None


def _loss(job: Job, start: int) -> Curve | None:
    """The metric `loss`, else one with that word in its name, else the first."""
    names = [key for key in job.steps.keys if not is_measurement(key, job.unit) and key != keys.LEARNING_RATE]
    for name in sorted(names, key=lambda name: (name != "loss", "loss" not in name.lower())):
        if ranks := [series for _, series in rank_series(job.steps, name)]:
            series = pooled(ranks)
            if (kept := series.rows >= start).any():
                return Curve(name, series.values[kept], series.weights[kept])
    return None
