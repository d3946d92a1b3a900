"""The ranks' records side by side: one row for each step of the job, whichever ranks logged it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Callable, NamedTuple, Union

import numpy as np

from ...logs.log import EPOCH, EVALUATION, TRAINING
from ...logs.rank import LoggedSegment, RankRun
from ...logs.run import RunLog
from ...logs.table import Array, Table
from ...records import keys

Rank = Union[int, str]
_Rows = Union[Array, slice]
EVALUATOR = "evaluator"


class Stretch(NamedTuple):
    """One rank's rows of a training segment, of an evaluation pass, or of an epoch's record."""

    rank: Rank
    owner: RankRun
    rows: Array
    #: For each row: a count that is equal on all ranks, and the number of the last training step.
    counts: Array
    numbers: Array


class AlignedSteps:
    """Each group holds the stretches that the ranks went through together."""

    def __init__(self, level: int, prefix: str, groups: Sequence[Sequence[Stretch]]) -> None:
        self.level, self.prefix = level, prefix
        #: Each group's rows.
        self.groups: list[slice] = []
        self.size = 0
        placed: list[tuple[Stretch, Array]] = []
        for group in groups:
            places = _places([stretch.counts for stretch in group])
            placed += [(stretch, rows + self.size) for stretch, rows in zip(group, places)]
            start = self.size
            self.size += max((int(rows[-1]) + 1 for rows in places if len(rows)), default=0)
            self.groups.append(slice(start, self.size))

        #: The first row of each group that has any.
        self.starts = [rows.start for rows in self.groups if rows.stop > rows.start]
        self.numbers: Array = np.zeros(self.size)
        for stretch, rows in reversed(placed):
            self.numbers[rows] = stretch.numbers
        pieces: defaultdict[tuple[Rank, RankRun], list[tuple[Array, Array]]] = defaultdict(list)
        for stretch, rows in placed:
            pieces[stretch.rank, stretch.owner].append((rows, stretch.rows))
        # For each rank and each file that holds its steps: the job's rows, and the file's own.
        self._rows: dict[Rank, list[tuple[Table, _Rows, _Rows]]] = {}
        #: How many steps each rank logged.
        self.counts: Counter[Rank] = Counter()
        for (rank, owner), pairs in pieces.items():
            ours, theirs = (np.concatenate(each, dtype=np.int32) for each in zip(*pairs))
            self._rows.setdefault(rank, []).append((owner.table(level), _sliced(ours), _sliced(theirs)))
            self.counts[rank] += len(ours)
        #: The ranks, from the one that logged most steps.
        self.ranks = sorted(self._rows, key=lambda rank: -self.counts[rank])

    @cached_property
    def keys(self) -> list[str]:
        tables = [table for pieces in self._rows.values() for table, _, _ in pieces]
        return list(
            dict.fromkeys(key for table in tables for key in table.keys if key.startswith(self.prefix))
        )

    def logged(self, rank: Rank) -> Array:
        """Which of the job's steps a rank's log has."""
        return self._gather([rank], lambda table: np.ones(len(table), bool), False)

    def column(self, rank: Rank, key: str) -> Array:
        """A rank's value at each of the job's steps, and NaN where it has none."""
        return self._gather([rank], lambda table: table.column(key))

    def matrix(self, ranks: Collection[Rank], key: str) -> Array:
        """The columns of these ranks, as rows."""
        matrix = np.full((len(ranks), self.size), np.nan)
        for index, rank in enumerate(ranks):
            for table, ours, theirs in self._rows.get(rank, ()):
                matrix[index, ours] = table.column(key)[theirs]
        return matrix

    def has_number(self, rank: Rank, key: str) -> Array:
        """Tells a NaN that a rank logged from a value that it left out."""
        return self._gather([rank] if key in self.keys else [], lambda table: table.is_number(key), False)

    def first_column(self, key: str) -> Array:
        """At each step, the value of the first of `ranks` that logged the step."""
        return self._gather(self._enough_ranks, lambda table: table.column(key))

    @cached_property
    def epochs(self) -> Array:
        return self._gather(self._enough_ranks, lambda table: table.step[:, 0])

    @cached_property
    def periods(self) -> Array:
        """Counts the epochs or passes from 0. A new segment starts a new one, as it resets the metrics."""
        starts = np.diff(self.epochs, prepend=np.nan) != 0
        starts[self.starts] = True
        periods: Array = starts.cumsum() - 1
        return periods

    @cached_property
    def _enough_ranks(self) -> list[Rank]:
        covered = np.zeros(self.size, bool)
        for count, rank in enumerate(self.ranks, 1):
            covered |= self.logged(rank)
            if covered.all():
                return self.ranks[:count]
        return self.ranks

    def _gather(self, ranks: Sequence[Rank], read: Callable[[Table], Array], fill: float = np.nan) -> Array:
        values = np.empty(self.size, type(fill))
        values.fill(fill)
        for rank in reversed(ranks):
            for table, ours, theirs in self._rows.get(rank, ()):
                values[ours] = read(table)[theirs]
        return values


def _sliced(rows: Array) -> _Rows:
    """Consecutive rows as a slice, which indexes many times as fast."""
    is_consecutive = len(rows) and not np.count_nonzero(rows[1:] - rows[:-1] != 1)
    return slice(rows.item(0), rows.item(-1) + 1) if is_consecutive else rows


def _places(counts: Sequence[Array]) -> list[Array]:
    """Each rank's rows among the steps that any rank has. Counts that don't rise go by position."""
    if all(np.array_equal(each, counts[0]) for each in counts) or any(
        np.count_nonzero(each[1:] <= each[:-1]) for each in counts
    ):
        return [np.arange(len(each), dtype=np.int32) for each in counts]
    every = np.unique(np.concatenate(counts))
    return [every.searchsorted(each).astype(np.int32) for each in counts]


def training_steps(segments: Sequence[dict[int, LoggedSegment]]) -> AlignedSteps:
    timed: dict[RankRun, Array] = {}
    return AlignedSteps(TRAINING, "", [list(_training_stretches(ranks, timed)) for ranks in segments])


def _training_stretches(ranks: dict[int, LoggedSegment], timed: dict[RankRun, Array]) -> Iterator[Stretch]:
    """Ranks step together, but one that restored no checkpoint may count from another number."""
    first = None
    for rank, segment in ranks.items():
        table = segment.owner.table(TRAINING)
        if segment.owner not in timed:  # a program may log records of its own between the steps
            timed[segment.owner] = table.series(keys.STEP_TIME)[0]
        rows = timed[segment.owner]
        rows = rows[rows.searchsorted(segment.rows.start) : rows.searchsorted(segment.rows.stop)]
        numbers = table.step[:, 1].take(rows)
        if len(numbers) and not segment.lost_first_step:
            first = numbers[0] if first is None else first
            numbers = numbers if numbers[0] == first else numbers + (first - numbers[0])
        yield Stretch(rank, segment.owner, rows, numbers, numbers)


def inference_steps(run: RunLog, mode: str) -> AlignedSteps:
    """The passes of evaluation or prediction."""
    prefix = keys.PREFIXES[mode]

    def passes(rank: Rank, owner: RankRun) -> list[Stretch]:
        table = owner.table(EVALUATION)
        rows = table.series(prefix + keys.STEP_TIME)[0]
        numbers, batches = table.step[rows, 1], table.step[rows, 2]
        starts = np.flatnonzero((np.diff(batches) <= 0) | (np.diff(numbers) != 0)) + 1
        pieces = zip(*(np.split(each, starts) for each in (rows, batches, numbers)))
        return [Stretch(rank, owner, *piece) for piece in pieces] if len(rows) else []

    groups = _together([passes(owner.rank, owner) for owner in run.ranks])
    apart = [[stretch] for owner in run.evaluators for stretch in passes(EVALUATOR, owner)]
    return AlignedSteps(EVALUATION, prefix, groups + apart)


def epoch_records(run: RunLog) -> AlignedSteps:
    def epochs(owner: RankRun) -> list[Stretch]:
        table, training = owner.table(EPOCH), owner.table(TRAINING)
        numbers = np.append(0, training.step[:, 1])[np.searchsorted(training.position, table.position)]
        rows = np.arange(len(table))[:, None]
        return [Stretch(owner.rank, owner, row, np.zeros(1), numbers[row]) for row in rows]

    return AlignedSteps(EPOCH, "", _together([epochs(owner) for owner in run.ranks]))


def _together(by_rank: list[list[Stretch]]) -> list[list[Stretch]]:
    """Groups stretches by their order where all ranks have as many, and else by the step before them."""
    by_rank = sorted(filter(None, by_rank), key=len, reverse=True)
    if len(set(map(len, by_rank))) <= 1 and len({each[0].rank for each in by_rank}) == len(by_rank):
        return [list(group) for group in zip(*by_rank)]
    groups: defaultdict[tuple[float, int], list[Stretch]] = defaultdict(list)
    for stretches in by_rank:
        seen: Counter[float] = Counter()
        for stretch in stretches:
            number = stretch.numbers[0]
            seen[number] += 1
            groups[number, seen[number]].append(stretch)
    return [groups[key] for key in (groups if len(groups) == len(by_rank[0]) else sorted(groups))]
