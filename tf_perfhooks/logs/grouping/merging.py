"""Gathers the runs of a folder's rank files into jobs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..log import EVALUATION, TRAINING
from ..rank import LoggedSegment, RankRun
from .pairing import MOST_SKEW, JobSegment, job_segments, may_share_launch, shares_launch

# How far apart the ranks of a launch may start, where no token says that they are of one.
_START_UP = 60.0


@dataclass(eq=False)
class MergedRanks:
    """The ranks' parts in one run, in the order of their files."""

    ranks: list[RankRun]
    segments: list[JobSegment] = field(default_factory=list)


def merge(files: Sequence[Sequence[RankRun]]) -> list[MergedRanks]:
    """The first file's runs in their order, and among them those that only other files hold."""
    segments = job_segments(files)
    place = {run: index for index, runs in enumerate(files) for run in runs}
    left = dict.fromkeys(run for runs in files[1:] for run in runs if run.profiled)
    jobs: list[MergedRanks] = []
    for index, runs in enumerate(files):
        led = [MergedRanks([run]) for run in runs if not index or run in left]
        for job in led:
            _gather(job, segments, left)
        for run in list(left) if led else ():
            if run in left and (started := _started_with(run, led, place)):
                started.ranks.append(run)
                _gather(started, segments, left)
        for job in led:
            job.ranks.sort(key=place.__getitem__)
            jobs.insert(_place_among(jobs, job) if index else len(jobs), job)
    return jobs


def _gather(job: MergedRanks, segments: dict[LoggedSegment, JobSegment], left: dict[RankRun, None]) -> None:
    """Adds the ranks that share a segment with the job's, and the segments that lower ranks' files lack."""
    members = dict.fromkeys(job.ranks)
    order: dict[LoggedSegment, tuple[int, ...]] = {}
    for run in job.ranks:
        left.pop(run, None)
        before: tuple[int, ...] = (-1,)
        for segment in run.segments:
            first = next(iter(segments[segment].values()))
            if first is segment:
                order[first] = (len(order),) if run is job.ranks[0] else (*before[:1], len(order))
                owners = [each.owner for each in segments[first].values() if each.owner not in members]
                members.update(dict.fromkeys(owners))
                job.ranks += owners
            before = order.get(first, before)
    job.segments = [segments[first] for first in sorted(order, key=order.__getitem__)]


def _started_with(run: RankRun, jobs: list[MergedRanks], place: dict[RankRun, int]) -> MergedRanks | None:
    """Where a rank has no step to be paired by, its first record tells which job it is of."""
    if not run.run_header or run.run_header.world_size == 1:
        return None
    fitting = [
        job
        for job in jobs
        if (header := (lead := job.ranks[0]).run_header)
        and header.world_size == run.run_header.world_size
        and not (_has_steps(lead) and _has_steps(run))
        and may_share_launch(lead, run)
        and abs(lead.start - run.start) <= (MOST_SKEW if _may_be_skewed(lead, run) else _START_UP)
        and all(place[each] != place[run] for each in job.ranks)
    ]
    return min(fitting, key=lambda job: abs(job.ranks[0].start - run.start), default=None)


def _may_be_skewed(one: RankRun, other: RankRun) -> bool:
    """Launches may share a token made of addresses, so on one host the clock has to tell them apart."""
    hosts = {each.run_header.hardware.get("hostname") for each in (one, other) if each.run_header}
    has_same_token = one.launch_token is not None and one.launch_token == other.launch_token
    return shares_launch(one, other) or (has_same_token and len(hosts) > 1)


def _has_steps(run: RankRun) -> bool:
    return TRAINING in run.blocks or EVALUATION in run.blocks


def _end(run: RankRun) -> float:
    return max((segment.span[1] for segment in run.segments), default=run.start)


def _place_among(jobs: list[MergedRanks], new: MergedRanks) -> int:
    """After the jobs that began before its end, or that are before it in its own file."""
    lead, end = new.ranks[0], _end(new.ranks[0])
    for index in range(len(jobs), 0, -1):
        if not jobs[index - 1].ranks[0].start > end or any(map(lead.follows, jobs[index - 1].ranks)):
            return index
    return 0


def continued_runs(jobs: Sequence[MergedRanks]) -> dict[RankRun, RankRun]:
    """Maps a file's run to an earlier one of that file that it continues.

    When an elastic job loses a rank, the process above it takes over its file, under its own run id.
    """
    seen: dict[tuple[str | None, str | None], tuple[RankRun, MergedRanks]] = {}
    firsts: defaultdict[MergedRanks, dict[object, RankRun]] = defaultdict(dict)
    continued: dict[RankRun, RankRun] = {}
    for job in jobs:
        processes = {(run.run_id, run.launch_token): run for run in job.ranks if run.run_id}
        moved = (seen[key][1] for key, run in processes.items() if key in seen and seen[key][0] is not run)
        whole = next(moved, job)
        seen.update({key: (run, whole) for key, run in processes.items()})
        for run in job.ranks:
            first = firsts[whole].setdefault((run.contents, run.tag), run)
            if first is not run and first.run_id and run.run_id:
                continued[run] = continued.get(first, first)
    return continued


def evaluators_by_lead(
    leads: Sequence[RankRun], evaluators: Sequence[RankRun]
) -> dict[RankRun, list[RankRun]]:
    """An evaluator starts beside its job or after it, and belongs to the last launch before its end."""
    found: dict[RankRun, list[RankRun]] = {lead: [] for lead in leads}
    for evaluator in evaluators:
        launches = [run for run in leads if run.profiled and may_share_launch(run, evaluator)]
        launches = [run for run in launches if TRAINING in run.blocks] or launches
        peers = [run for run in evaluators if run.launch_token == evaluator.launch_token]
        begun = [run for run in launches if run.start <= _end(evaluator)]
        lead = begun[-1] if begun else None
        if len(peers) == len(launches):  # one for each launch, so the order tells, whatever the clocks say
            in_order = launches[peers.index(evaluator)]
            if evaluator.launch_token and abs(in_order.start - evaluator.start) <= MOST_SKEW:
                lead = in_order
        if lead:
            found[lead].append(evaluator)
    return found
