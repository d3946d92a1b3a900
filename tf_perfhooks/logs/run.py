"""One run, whatever the format of its log."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..records import keys
from . import rows
from .grouping.pairing import JobSegment
from .log import EPOCH, LABEL, NUMBER, SUMMARY, Level
from .rank import RankRun
from .table import Array, Table


@dataclass(eq=False, repr=False)
class RunLog:
    """What `read_run` returns. Where a method takes no `rank`, it is the first: rank 0 if that is there."""

    path: str
    number: int
    runs: int
    ranks: list[RankRun]
    #: Each segment of the job in order, as each rank's own. A cut file lacks the later ones.
    job_segments: list[JobSegment]
    evaluators: list[RankRun]
    notes: list[str]
    #: Every file that was opened, whether or not it is of this run. Empty for stdin.
    files: list[Path]
    #: The run that began before this one in the same log.
    previous: RunLog | None = None

    def __repr__(self) -> str:
        return f"<Run {self.number} of {self.runs} in {self.path}>"

    @property
    def lead(self) -> RankRun:
        return self.ranks[0]

    @property
    def earlier(self) -> list[RunLog]:
        """The runs before this one, from the first."""
        found = [self]
        while run := found[-1].previous:
            found.append(run)
        return found[:0:-1]

    @property
    def parameters(self) -> keys.Data:
        return {key: value for key, value in self.lead.parameters.items() if key not in self.hardware}

    @property
    def hardware(self) -> keys.Data:
        found = self.lead.run_header.hardware if self.lead.run_header else self.lead.parameters
        return {key: found[key] for key in keys.HARDWARE if key in found}

    @property
    def metadata(self) -> dict[str, keys.Data]:
        """Each metric's unit and format, where the log gives them."""
        return self.lead.metadata

    @property
    def skipped(self) -> dict[str, list[int]]:
        """The numbers of the damaged lines in each file."""
        files = [rank.contents for rank in (*self.ranks, *self.evaluators)]
        return {name: lines for file in files for name, lines in file.damaged_by_file().items()}

    def names(self, rank: int | None = None) -> list[str]:
        """The keys that have a series."""
        tables = [table for _, table in self.tables(rank)]
        return list(dict.fromkeys(key for table in tables for key in table.keys if table.has_numbers(key)))

    def series(self, key: str, rank: int | None = None) -> Array:
        """A key's values in the finest records that have it. Nulls and text are left out, and NaN stays."""
        return self.find(key, rank)[2]

    def steps(self, key: str, rank: int | None = None) -> Array:
        """The step of each value of `series`. Where a log's steps don't rise, it counts from 1 instead."""
        table, found, _ = self.find(key, rank)
        numbers: Array
        if table.step.dtype == object:
            numbers = table.column(keys.LAST_STEP)[found]
        elif self.lead.profiled and table.step.shape[1] > 1:
            numbers = table.step[found, 1]
        else:
            rising = [part for part in table.step[found].T if (np.diff(part) >= 0).all()]
            varied = [part for part in rising if len(np.unique(part)) * 2 > len(part)]
            numbers = varied[-1] if varied else np.full(len(found), np.nan)
        return np.arange(1.0, len(found) + 1) if np.isnan(numbers).any() else numbers

    def records(self, kind: str = "steps", rank: int | None = None) -> Iterator[rows.Record]:
        """Records in the file's order, with their values as logged. `kind` is one of `rows.KINDS`."""
        ranks = self.members(rank)
        return (record for each in ranks for _, record in rows.with_levels(each, rows.levels(each, kind)))

    def to_pandas(self, kind: str = "steps", rank: int | None = None) -> Any:
        """The table that `perfhooks export` writes, as a DataFrame."""
        return rows.data_frame(self.members(rank), kind)

    def members(self, rank: int | None = None) -> list[RankRun]:
        """A rank's part of the run. An evaluator's steps go with the first rank's."""
        if rank is None or rank == self.lead.rank:
            return [self.lead, *self.evaluators]
        if found := [each for each in self.ranks if each.rank == rank]:
            return found
        raise InputError(f"{self.path} has no log of rank {rank} for this run")

    def tables(self, rank: int | None = None) -> list[tuple[Level, Table]]:
        """A rank's tables, from the finest records to the summaries."""
        found = [(level, each.table(level)) for each in self.members(rank) for level in each.blocks]
        return sorted(found, key=lambda pair: -_fineness(pair[0]))

    def find(self, key: str, rank: int | None = None) -> tuple[Table, Array, Array]:
        """The finest table in which a key is a number, its rows there and its values."""
        for _, table in self.tables(rank):
            found, values = table.series(key)
            if found.size:
                return table, found, values
        known = self.names(rank)
        near = difflib.get_close_matches(key, known, 5) or known[:20]
        raise NoSuchSeries(f"{self.path} has no numbers for {key!r}. It has: {', '.join(near) or 'none'}")


class NoSuchSeries(InputError, KeyError):
    __str__ = InputError.__str__


def _fineness(level: Level) -> float:
    if isinstance(level, int):
        return level
    return {NUMBER: EPOCH + 0.5, keys.SYSTEM: EPOCH + 0.25, LABEL: SUMMARY + 0.5}.get(level, -1)
