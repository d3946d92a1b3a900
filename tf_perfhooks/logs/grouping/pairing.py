"""Finds which segments of different ranks' files are the same segment of one job.

Launch tokens rule out other launches. Among the rest, one file's sequence of segments is slid along the
other's until it fits best, so the hosts' clocks need not agree.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import accumulate

import numpy as np

from ...records import keys
from ..rank import LoggedSegment, RankRun
from ..table import Array

#: How far hosts' clocks may be apart, unless both the token and the steps' rhythm prove the launch.
MOST_SKEW = 3600.0
# A segment of one step has next to no span.
_SLACK = 0.01
_SAME_TIME = 0.25
_NEAREST_OFFSETS = 32
_TIMER_NOISE = 1e-4

#: One segment of a job: each rank's own, in the order of the files.
JobSegment = dict[int, LoggedSegment]
_Pair = tuple[LoggedSegment, LoggedSegment]


def may_share_launch(one: RankRun, other: RankRun) -> bool:
    return one.launch_token is None or other.launch_token in (None, one.launch_token)


def shares_launch(one: RankRun, other: RankRun) -> bool:
    token = one.launch_token
    return (
        token is not None and token == other.launch_token and not token.startswith(keys.ADDRESS_TOKEN_PREFIX)
    )


def job_segments(files: Sequence[Sequence[RankRun]]) -> dict[LoggedSegment, JobSegment]:
    """For each segment of each file's runs, the job's segment that it is a part of."""
    found: dict[LoggedSegment, JobSegment] = {}
    firsts: defaultdict[str | None, list[LoggedSegment]] = defaultdict(list)  # by launch token
    for runs in files:
        own: defaultdict[str | None, list[LoggedSegment]] = defaultdict(list)
        for run in runs:
            for segment in run.segments:
                found[segment] = {segment.rank: segment}
                if len(files) > 1 and segment.init.processes > 1 and not math.isnan(segment.span[0]):
                    own[run.launch_token].append(segment)
        taken: set[LoggedSegment] = set()
        offsets: dict[str | None, float] = {}
        for token in sorted(own, key=lambda token: token is None):
            tokens = list(firsts) if token is None else [token, None]
            ours = [each for key in tokens for each in firsts.get(key, ()) if each not in taken]
            for first, segment, offset in _pair(ours, own[token]):
                offsets.setdefault(token, offset)
                if found[first].setdefault(segment.rank, segment) is segment:
                    found[segment] = found[first]
                    taken.update((first, segment))
        for token, segments in own.items():
            for segment in (each for each in segments if each not in taken):
                firsts[token].append(_moved(segment, -offsets.get(token, 0.0)))
                found[firsts[token][-1]] = found[segment]
    return found


def _moved(segment: LoggedSegment, seconds: float) -> LoggedSegment:
    """A copy on the clock of the earlier files, for the later ones to be paired with."""
    moved = copy(segment)
    moved.span = segment.span[0] + seconds, segment.span[1] + seconds
    moved.times = segment.times + seconds if seconds else segment.times
    return moved


def _pair(
    ours: list[LoggedSegment], theirs: list[LoggedSegment]
) -> Iterable[tuple[LoggedSegment, LoggedSegment, float]]:
    """Pairs, with the offset of their clocks. What one offset leaves gets another: a clock may be set."""
    # Ranks train in step, but evaluate as they like.
    trains = all(any(each.init.mode == keys.TRAIN for each in side) for side in (ours, theirs))

    def guides(side: list[LoggedSegment]) -> list[LoggedSegment]:
        return sorted((each for each in side if each.init.mode == keys.TRAIN or not trains), key=_first_time)

    while (our_guides := guides(ours)) and (their_guides := guides(theirs)):
        if theirs[0].owner.contents.is_partial:
            # Of a log that is being followed, ranks keep different segments, but all keep their run's first.
            offset, pairs = 0.0, _overlapping(our_guides, their_guides, 0.0)
            if not any(abs(_offset(*pair)) < _SAME_TIME for pair in pairs):
                offset = _clock_offset(our_guides[:1], their_guides[:1])
            if offset or len(our_guides) + len(their_guides) < len(ours) + len(theirs):
                pairs = _overlapping(ours, theirs, offset)
            yield from ((*pair, offset) for pair in pairs)
            return
        offset = _clock_offset(our_guides, their_guides)
        if not (pairs := _overlapping(ours, theirs, offset)):
            return
        yield from ((*pair, offset) for pair in pairs)
        taken = {each for pair in pairs for each in pair}
        ours, theirs = ([each for each in side if each not in taken] for side in (ours, theirs))


def _clock_offset(ours: list[LoggedSegment], theirs: list[LoggedSegment]) -> float:
    """How far their clock is ahead of ours: the least offset under which the two fit best."""
    anchors = [*((each, theirs[0]) for each in ours), *((ours[0], each) for each in theirs)]
    offsets = sorted({_offset(*pair) for pair in anchors if _kind(pair[0]) == _kind(pair[1])}, key=abs)
    in_order = [_offset(ours[0], theirs[0]), _offset(ours[-1], theirs[-1])]
    likeliest = in_order[:1] if len(ours) == len(theirs) else []
    best, best_fit, most = 0.0, (0, 0), min(len(ours), len(theirs))
    for offset in dict.fromkeys([0.0, *likeliest, *offsets[:_NEAREST_OFFSETS], *in_order]):
        pairs = _overlapping(ours, theirs, offset)
        fit = len(pairs), sum(_agreements(*pair, offset) for pair in pairs)
        if fit > best_fit and (not offset or any(_proves_skew(*pair, offset) for pair in pairs)):
            best, best_fit = offset, fit
        if best_fit == (most, 2 * most):
            break
    return best


def _agreements(one: LoggedSegment, other: LoggedSegment, offset: float) -> int:
    """One if their steps end together, and one if they start at the same step number."""
    count = min(len(one.times), len(other.times))
    if not count:
        return 2 if len(one.times) == len(other.times) else 0
    step_time = max((one.times[count - 1] - one.times[0]) / count, _SLACK)
    is_in_step = all(abs(other.times[at] - one.times[at] - offset) <= step_time for at in (0, count - 1))
    # A rank that restored no checkpoint counts from 1 in each launch, so numbers only count within one.
    is_numbered_alike = not shares_launch(one.owner, other.owner) or one.first_step == other.first_step
    return is_in_step + is_numbered_alike


def _proves_skew(one: LoggedSegment, other: LoggedSegment, offset: float) -> bool:
    """Whether the two are of one launch, although their clocks say otherwise."""
    has_token = shares_launch(one.owner, other.owner)
    if has_token and abs(offset) <= MOST_SKEW:
        return True
    count = min(len(one.times), len(other.times))
    if count < 3:
        return False
    # Ranks that wait for each other keep their distance. Those of two launches drift apart.
    ours, theirs = one.times[:count], other.times[:count]
    drift, jitter = _spread(theirs - ours), max(_spread(np.diff(ours)), _spread(np.diff(theirs)))
    if abs(offset) > MOST_SKEW:
        return has_token and drift + _TIMER_NOISE < 2 * jitter
    return drift <= 2 * jitter + _TIMER_NOISE


def _overlapping(ours: list[LoggedSegment], theirs: list[LoggedSegment], offset: float) -> list[_Pair]:
    """Pairs overlapping segments of one kind one to one, those with the nearest ends first."""
    theirs = sorted(theirs, key=lambda segment: segment.span[0])
    starts = [segment.span[0] for segment in theirs]
    latest_ends = list(accumulate((segment.span[1] for segment in theirs), max))
    candidates = []
    for segment in ours:
        start, end = segment.span[0] + offset, segment.span[1] + offset
        for other in theirs[bisect_left(latest_ends, start - _SLACK) : bisect_right(starts, end + _SLACK)]:
            gap = max(start, other.span[0]) - min(end, other.span[1])
            if gap <= _SLACK and _kind(segment) == _kind(other):
                distance = abs(start - other.span[0]) + abs(end - other.span[1])
                candidates.append(((gap > 0, distance), segment, other))
    pairs = []
    taken: set[LoggedSegment] = set()
    for _, segment, other in sorted(candidates, key=lambda candidate: candidate[0]):
        if segment not in taken and other not in taken:
            pairs.append((segment, other))
            taken.update((segment, other))
    return pairs


def _kind(segment: LoggedSegment) -> tuple[str, int]:
    return segment.init.mode, segment.init.world_size


def _first_time(segment: LoggedSegment) -> float:
    """Ranks start up at their own pace, but end their first step together."""
    return float(segment.times[0]) if len(segment.times) else segment.span[1]


def _offset(one: LoggedSegment, other: LoggedSegment) -> float:
    return _first_time(other) - _first_time(one)


def _spread(values: Array) -> float:
    return float(np.median(abs(values - np.median(values))))
