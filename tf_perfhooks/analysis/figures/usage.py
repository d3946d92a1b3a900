"""What the ranks used: the time in named sections, and the system metrics."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ...core.stats import RunningStats, rate
from ...logs.run import RunLog
from ...records import keys
from ...records.health import NOT_METRICS
from ...records.summary import SummaryRecord
from ..summary_types import Section, SystemMetric
from .job import Job
from .series import rank_series


def sections(job: Job, record: SummaryRecord) -> dict[str, Section]:
    """Each section on the rank that spent most in it, since the others wait. Adds the totals to `record`."""
    found = {}
    for mode, source in job.modes.items():
        for key in source.keys:
            name = key.removeprefix(source.prefix + keys.SECTION_PREFIX)
            if name != key and (ranks := dict(rank_series(source, key))):
                by_rank = {rank: RunningStats().add(series.values) for rank, series in ranks.items()}
                rank, stats = max(by_rank.items(), key=lambda pair: pair[1].total)
                section = found[source.prefix + name] = Section(stats.count, stats.total, stats.mean, None)
                if mode == keys.TRAIN:  # over the measured steps that this rank's log has
                    rows = job.rows[source.logged(rank)[job.rows]]
                    seconds = float(np.nansum(source.column(rank, key)[rows]))
                    section.share = rate(seconds, float(job.all_times[rows].sum()))
                section.rank = rank if len(job.run.ranks) > 1 else None
                record.sections[name] += stats.total
    return found


class SystemUse:
    """The system metrics of each rank, and over all ranks' samples."""

    def __init__(self, run: RunLog) -> None:
        self.stats: defaultdict[str, RunningStats] = defaultdict(RunningStats)
        self._ranks: dict[int, defaultdict[str, RunningStats]] = {}
        for owner in run.ranks if run.lead.profiled else [run.lead]:
            table = owner.table(keys.SYSTEM)
            own = self._ranks.setdefault(owner.rank, defaultdict(RunningStats))
            for key in table.keys:
                if key not in NOT_METRICS and len(values := table.series(key)[1]):
                    self.stats[key].add(values)
                    own[key].add(values)

    def of_rank(self, rank: int) -> dict[str, SystemMetric]:
        return {key: SystemMetric(stats.mean, stats.max) for key, stats in self._ranks.get(rank, {}).items()}

    def of_job(self) -> dict[str, SystemMetric]:
        found = {}
        for key, stats in self.stats.items():
            highest = [rank for rank, own in self._ranks.items() if key in own and own[key].max == stats.max]
            found[key] = SystemMetric(stats.mean, stats.max, highest[0] if len(self._ranks) > 1 else None)
        return found
