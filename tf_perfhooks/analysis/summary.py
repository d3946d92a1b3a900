"""What happened in a run: its figures and its diagnosis."""

from __future__ import annotations

import numpy as np

from ..core.stats import ThroughputStats
from ..logs.rows import levels
from ..logs.run import RunLog
from ..logs.table import number
from ..records import keys
from ..records.summary import ModeTotals, SummaryRecord
from .figures import breakdown, metrics, rates, usage
from .figures.gaps import gaps
from .figures.job import Job
from .figures.lateness import lateness
from .figures.wall_time import wall_time
from .findings import Evidence, find_all, why_none
from .goodput import goodput_of
from .incidents import condition_of
from .incidents.state import COMPLETE
from .presentation.incident_text import wait_note
from .summary_types import RankFigures, Summary

_LISTED_LINES = 100


def summary_of(run: RunLog) -> Summary:
    with np.errstate(all="ignore"):
        system, header = usage.SystemUse(run), run.lead.run_header
        summary = Summary(
            complete=run.lead.complete,
            format=run.lead.contents.format,
            run=run.number,
            runs=run.runs,
            model_name=header.model_name if header else None,
            skipped_lines=sum(map(len, run.skipped.values())),
            skipped={name: lines[:_LISTED_LINES] for name, lines in run.skipped.items()},
            summary=dict(run.lead.summary),
            parameters=run.parameters,
            settings={key: value for key, value in run.lead.settings.items() if key != "launch_token"},
            hardware=run.hardware,
            system=system.of_job(),
            unmeasured={key: why for rank in reversed(run.ranks) for key, why in rank.unmeasured.items()},
            notes=list(run.notes),
        )
        if run.lead.profiled:
            _add_job(summary, Job(run), system)
        else:
            _add_another_writers(summary, run)
    return summary


def _add_job(summary: Summary, job: Job, system: usage.SystemUse) -> None:
    """`record` is the summary record that one profiler would have written for the whole job."""
    record = SummaryRecord(job.unit, world_size=job.world_size, system=system.stats)
    summary.complete, summary.world_size = job.complete, job.world_size
    summary.missing_ranks, summary.gaps = job.missing_ranks, gaps(job)
    _add_rates(summary, job, record)
    late = lateness(job)
    summary.ranks = breakdown.by_rank(job, late.by_rank if late else {})
    for row in summary.ranks:
        row.system = system.of_rank(row.rank)
    summary.breakdown = breakdown.mean_parts([row.breakdown for row in summary.ranks])
    summary.sections, summary.wall_time = usage.sections(job, record), wall_time(job)
    _add_metrics(summary, job, record)
    _revise_logged_summary(summary, job, record)
    summary.goodput = goodput_of(job.run)
    condition = condition_of(job)
    summary.status, summary.incident = condition.status, condition.incident
    summary.notes += wait_note(condition)
    _add_findings(summary, Evidence(job, summary, late))


def _add_findings(summary: Summary, evidence: Evidence) -> None:
    summary.findings = find_all(evidence)
    late = next((each.rank for each in summary.findings if each.part == "compute"), None)
    summary.pipeline, summary.ops = evidence.causes.pipeline(), evidence.causes.ops(late)
    if not summary.ops and (why := evidence.causes.why_no_ops()):
        summary.unmeasured["ops"] = why
    if summary.incident and not summary.incident.was_sent_signal:
        summary.findings = [each for each in summary.findings if each.invalidates]
        summary.unmeasured["diagnosis"] = "Speed is beside the point until the incident is fixed."
    elif summary.measured_steps:
        summary.diagnosis = next((each for each in summary.findings if each.is_about_step_time), None)
        if not summary.diagnosis:
            summary.unmeasured["diagnosis"] = why_none(evidence)


def _add_rates(summary: Summary, job: Job, record: SummaryRecord) -> None:
    measured = ThroughputStats().add(job.times, job.samples)
    if job.segments:
        record.modes[keys.TRAIN] = ModeTotals(job.steps.size, measured)
    record.flops_per_sample = number(summary.settings.get("flops_per_sample"))
    record.peak_flops = number(summary.settings.get("peak_flops"))
    summary.steps, summary.measured_steps = job.steps.size, len(job.rows)
    summary.throughput = rates.throughput_of(job.times, job.samples, job.unit)
    summary.eval = rates.inference(job, keys.EVAL, record)
    summary.predict = rates.inference(job, keys.PREDICT, record)
    summary.flops, summary.segments = record.flops() or None, rates.segments(job)
    if summary.measured_steps:
        percentiles = {f"p{percent}": measured.percentiles.get(percent) for percent in keys.PERCENTILES}
        summary.step_time = {"mean": measured.times.mean, **percentiles, "max": measured.times.max}
    elif summary.steps:
        summary.unmeasured["throughput"] = "Every step was warm-up. Lower warmup_steps, or train for longer."
    if len({each.world_size for each in summary.segments}) > 1:
        summary.notes.append(f"The world size changed. Rates are those at the last size, {job.world_size}.")


def _add_metrics(summary: Summary, job: Job, record: SummaryRecord) -> None:
    found = list(metrics.of_job(job))
    summary.metrics = {each.key: each.job for each in found}
    for row in summary.ranks:
        row.metrics = {each.key: each.ranks[row.rank] for each in found if row.rank in each.ranks}
    summary.validation = metrics.validation(job, [each.key for each in found if each.mode == keys.EVAL])
    record.cumulative = {each.key for each in found if each.job.cumulative}
    if averaged := [each.key for each in found if each.job.cumulative and len(each.ranks) > 1]:
        summary.notes.append(f"For {', '.join(averaged)}, this is the mean of the ranks' own results.")
    for each in found:
        if each.mode and each.mode != keys.TRAIN and np.isfinite(last_pass := each.job.last_epoch or 0.0):
            each.stats.last = last_pass
            record.cumulative.add(each.key)
        if each.mode:
            record.modes[each.mode].metrics[each.key.removeprefix(keys.PREFIXES[each.mode])] = each.stats


def _revise_logged_summary(summary: Summary, job: Job, record: SummaryRecord) -> None:
    """A rank's summary record knows that rank alone, or is missing. The job's figures replace its own."""
    computed = record.to_data()
    for mode, found in ((keys.TRAIN, summary), (keys.EVAL, summary.eval), (keys.PREDICT, summary.predict)):
        if found and found.throughput and found.throughput.unit:
            unit = found.throughput.unit.removesuffix("/s")
            computed[keys.PREFIXES[mode] + keys.average_rate_key(unit)] = found.throughput.value
    if summary.complete and len(job.run.ranks) == 1:
        computed = {key: value for key, value in computed.items() if key in summary.summary}
    finished = next((owner for owner in job.ranks.values() if owner.complete), job.run.lead)
    summary.summary = {**summary.summary, **finished.summary, **computed}


def _add_another_writers(summary: Summary, run: RunLog) -> None:
    """Such a log says nothing of warm-up or samples, so its own rate stands for its throughput."""
    lead, size = run.lead, run.lead.parameters.get("world_size")
    summary.status = COMPLETE if summary.complete else None
    summary.world_size = size if type(size) is int else None
    summary.steps = max((len(lead.table(level)) for level in levels(lead, "steps")), default=0)
    summary.measured_steps = summary.steps
    summary.ranks = [RankFigures(rank.rank) for rank in run.ranks]
    summary.metrics = metrics.of_another_writer(run)
    summary.throughput = rates.logged_throughput(run, summary.metrics)
    if len(run.ranks) > 1:
        summary.notes.append(
            f"{len(run.ranks)} ranks wrote to this log. These are rank {lead.rank}'s records."
        )
