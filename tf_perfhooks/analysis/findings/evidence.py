"""What a rule is given."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from ...logs.table import Array
from ...records import keys
from ..figures.job import Job
from ..figures.lateness import Lateness
from ..figures.parts import FEWEST_STEPS, INPUT, StepParts
from ..finding_types import Finding, Recompiling, Stalls
from ..summary_types import Summary
from .causes import WAITING_SHARE, Causes, Span

#: What costs less of the training time than this is not worth a finding, or a promise.
NOTABLE_SHARE = 0.04
#: A trace covers a few steps. A pipeline that takes this share of the step there may be what sets the pace.
PACING_SHARE = 0.8

_EVEN_SHARE = 0.6

AnyFinding = TypeVar("AnyFinding", bound=Finding)


class Evidence:
    """A job, with the figures that were computed from it.

    A rule takes the time that it explains out of `steps`, so that no later rule blames it on something else.
    """

    def __init__(self, job: Job, summary: Summary, lateness: Lateness | None) -> None:
        self.job, self.summary, self.causes = job, summary, Causes(job)
        self.steps = lateness.steps if lateness else StepParts(job)
        self.training = float(job.times.sum())
        #: Whether the steps are enough to judge their time by, and have any left to explain.
        self.has_steps = len(self.steps) >= FEWEST_STEPS and 0 < self.training < np.inf
        #: What the rules so far have found.
        self.found: list[Finding] = []
        #: For each rank whose pipeline was slow for a while, the last step of that.
        self.slow_until: dict[int, int] = {}
        #: For each rank, the step of each system sample, and the samples of the measured steps.
        self._sampled: dict[int, tuple[Array, Array]] = {}

    def span(self, steps: Array | slice = slice(None)) -> Span:
        numbers = self.steps.numbers[steps]
        return Span(int(numbers[0]), int(numbers[-1]))

    def explain(self, steps: Array) -> None:
        """Takes the excess of the steps of a mask out."""
        self.steps.make_usual(steps)
        self.causes.explained.update(self.steps.numbers[steps].tolist())

    def is_notable(self, seconds: float) -> bool:
        return seconds >= NOTABLE_SHARE * self.training

    def may_be_load(self, excess: Array, steps: Array | slice = slice(None)) -> bool:
        """Whether other processes, which delay steps unevenly, can account for an excess in these."""
        is_even = np.quantile(excess, 0.2) >= _EVEN_SHARE * excess.mean()
        return not is_even and self.waits_for_cpus(excess.sum() / self.steps.times[steps].sum())

    def waits_for_cpus(self, share: float) -> bool:
        """Whether some rank's threads waited for other processes for this share of the time, added up."""
        for rank in self.steps.ranks:
            waiting, others = self.samples(rank, "cpu_wait_percent", "other_cpu_percent")[2:]
            if len(waiting) and np.minimum(waiting, others).mean() >= 100 * share:
                return True
        return False

    def pipeline_times(self, span: Span) -> dict[int, float]:
        """The time that each rank's pipeline needs for a batch, where a trace tells."""
        traces = {rank: self.causes.trace(rank, span) for rank in self.steps.ranks}
        return {
            rank: each.pipeline_time
            for rank, each in traces.items()
            if each
            and each.pipeline_time
            and not each.first_step <= self.slow_until.get(rank, -1) < sum(span) / 2
        }

    def waiting_rank(self, steps: Array | slice = slice(None)) -> int | None:
        """The one rank that waits for input in these steps, unless a trace shows another to be slow too."""
        waits = self.steps.own[INPUT][:, steps].mean(axis=1)
        rank = self.steps.ranks[int(waits.argmax())]
        others = [pace for other, pace in self.pipeline_times(self.span(steps)).items() if other != rank]
        return rank if len(waits) > 1 and max(np.sort(waits)[-2], 0, *others) < waits.max() / 2 else None

    def promise(self, finding: AnyFinding, saved: float, steps: Array | slice = slice(None)) -> AnyFinding:
        """Adds the gain of saving so many seconds in these steps, as far as the pipelines can keep up."""
        paces, times = self.pipeline_times(self.span(steps)), self.steps.times[steps]
        if finding.part == INPUT:  # what is fixed sets no limit
            paces = {rank: pace for rank, pace in paces.items() if finding.rank not in (None, rank)}
        elif not paces and "prefetch" in self.causes.features(True) and INPUT in self.steps.own:
            # A pipeline that reads ahead and is waited for all the same sets the pace.
            waits = self.steps.own[INPUT][:, steps].max(axis=0)
            if np.median(waits) >= WAITING_SHARE * np.median(times):
                return finding
        if (least := max(paces.values(), default=0.0) * len(times)) > times.sum() - saved:
            saved = float(times.sum()) - least if least < PACING_SHARE * times.sum() else 0.0
        if self.summary.throughput and self.is_notable(saved) and saved < self.training:
            finding.best_throughput = self.summary.throughput.value / (1 - saved / self.training)
            if wall := self.summary.wall_time:
                # What has lasted since the first measured step has slowed the warm-up as much.
                is_lasting = not isinstance(finding, (Stalls, Recompiling))
                if is_lasting and (finding.first_step or 0) < self.span().first + FEWEST_STEPS / 2:
                    saved += wall.warmup * saved / float(self.job.all_times[self.steps.rows[steps]].sum())
                finding.gain = saved / wall.total
        return finding

    def samples(self, rank: int, *names: str) -> list[Array]:
        """A rank's system samples of the measured steps: each one's step and time, and these metrics."""
        table = self.job.ranks[rank].table(keys.SYSTEM)
        if rank not in self._sampled:
            first, last = self.job.numbers[self.job.rows[[0, -1]]] if len(self.job.rows) else (0, 0)
            steps = table.column(keys.LAST_STEP) + self.causes.offsets[rank]
            self._sampled[rank] = steps, ((steps >= first) & (steps < last)).nonzero()[0]
        steps, inside = self._sampled[rank]
        return [each[inside] for each in (steps, table.time, *map(table.column, names))]
