"""What really happened in a run, from what was planted and from the board's own clock."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from .cases import PARTS, STEPS, WARMUP, Case, Trouble
from .planter import Clock

#: Arrays have an entry for each step. This picks the measured ones.
MEASURED = slice(WARMUP, None)
#: A delay can reach this many steps further, until a prefetch buffer is full again.
_AFTERMATH = 2
#: Other work only ever adds time, and comes in bursts, so it is taken to have spared this share of the steps.
_CALM_SHARE = 0.1


class Saving(NamedTuple):
    seconds: float
    throughput_gain: float


class Truth:
    def __init__(self, folder: Path) -> None:
        self.case = case = Case.load(folder)
        ranks, steps = range(case.ranks), range(1, STEPS + 1)
        self.clocks = [msgspec.json.decode(Clock.path(folder, r).read_bytes(), type=Clock) for r in ranks]
        lead = self.clocks[0]
        self.times = np.diff([lead.start, *lead.ends])
        self.wall = self.times.sum() + max(clock.evaluations.get(STEPS + 1, 0) for clock in self.clocks)
        #: What was planted, by rank and step.
        self.sites = {
            site: np.array([[case.delay(rank, step, site) for step in steps] for rank in ranks])
            for site in (*PARTS, "tracing", "epoch")
        }
        pauses = np.array([[clock.evaluations.get(step, 0) for step in steps] for clock in self.clocks])
        self.training, self._pauses = self.times - pauses[0], pauses.max(axis=0)
        reading = self.sites["input"]
        rest = sum(seconds for site, seconds in self.sites.items() if site != "input") + pauses
        if case.prefetch:
            self.sites["input"] = np.maximum(reading - rest, 0)
        planned = self.sites["input"] + rest
        #: Each step's time beyond the plan: the frameworks' own, and what a busy machine has added.
        self.extra = self.times - planned.max(axis=0)
        arrivals = np.array([[clock.arrivals.get(step, 0) for step in steps] for clock in self.clocks])
        #: By rank and step, how much later than planned its gradients were ready, against the others'.
        self.lateness = _against_the_others(arrivals) - _against_the_others(planned)

    def saving(self, trouble: Trouble, rerun: Truth, *, is_raw: bool = False) -> Saving:
        """What a rerun saved in the steps that the trouble touches. The others differ by noise alone.

        `is_raw` keeps the time that other work on the machine has added to those steps.
        """
        struck = trouble.steps or [step for clock in self.clocks for step in clock.evaluations]
        touched = np.isin(np.arange(1, STEPS + 1), np.add.outer(struck, range(_AFTERMATH + 1)))
        touched[0] = trouble.kind == "startup"  # a first step is too noisy to compare otherwise
        # In these a delay is a sleep of known length, in known steps. Elsewhere noise can't be told from it.
        is_known = trouble.site == "epoch" or (trouble.site in PARTS and len(trouble.steps) >= STEPS / 4)
        if is_known and not is_raw:
            # Against a run that is taken as it is, the other keeps its usual jitter.
            share = 0.5 if self._is_paced(touched) else _CALM_SHARE
            saved = (self._calm_times(touched, share) - rerun._calm_times(touched, share)) * touched
            seconds = saved.sum()
        else:
            saved = (self.training - rerun.training) * touched
            seconds = self.wall - rerun.wall - (self.times - rerun.times)[~touched].sum()
        return Saving(seconds, self.training[MEASURED].sum() / (self.training - saved)[MEASURED].sum() - 1)

    def _is_paced(self, steps: np.ndarray) -> bool:
        """Whether a pipeline that reads ahead sets the pace. It makes up for a late step in the next."""
        return bool(self.case.prefetch and np.median(self.sites["input"].max(axis=0)[steps]) > 0)

    def _calm_times(self, steps: np.ndarray, share: float) -> np.ndarray:
        """Without evaluation, and without what other work has added, going by the calmest of these steps."""
        noise = np.maximum(self.extra - np.quantile(self.extra[steps], share), 0)
        return self.times - self._pauses - noise * (not self._is_paced(steps))

    def is_true(self, finding: dict) -> bool:
        """Whether a finding holds although it names nothing that was planted."""
        check = getattr(self, f"_has_{finding['kind']}", None)
        return bool(check and check(finding))

    def unplanned_stalls(self) -> np.ndarray:
        """The seconds lost in each step that ran over by half the usual step or more, and else 0."""
        lost = self.extra - np.median(self.extra[MEASURED])
        return np.where(lost >= np.median(self.times) / 2, lost, 0)

    def _has_bottleneck(self, finding: dict) -> bool:
        """Whether the clock leaves room for that share. Waiting for a planted delay is no communication."""
        part = finding["part"]
        planned = [self.sites[site][:, MEASURED].mean(axis=1).min() for site in PARTS if PARTS[site] == part]
        room = (sum(planned) + self.extra[MEASURED].mean()) / self.times[MEASURED].mean()
        is_large = room >= max(0.8 * finding["share"], 0.1)
        if part == "compute" and not self.case.xla:  # the answer for a healthy run, if it promises nothing
            is_large = is_large or finding["seconds"] is None
        # A name that belongs to no planted trouble must at least be that of a function that takes time.
        names = self.case.slow_names(part)
        is_named_well = (
            part == "compute" or not finding.get("name") or any(n in finding["name"] for n in names)
        )
        return is_large and is_named_well and (finding["rank"] is None or self.case.ranks == 1)

    def _has_straggler(self, finding: dict) -> bool:
        # Behind a prefetch, the ranks of a starved job arrive at different times though none is slower.
        if finding["rank"] is None or (self.case.prefetch and self.case.trouble("starved")):
            return False
        steps = _steps_of(finding)
        late = self.lateness[finding["rank"], steps].mean()
        return late >= max(0.05 * self.times[steps].mean(), finding["lateness"] / 2)

    def _has_slowdown(self, finding: dict) -> bool:
        steps = _steps_of(finding)
        before = self.extra[1 : steps.start]
        claimed = finding["step_time"] - finding["step_time_before"]
        return len(before) > 0 and self.extra[steps].mean() - np.median(before) >= claimed / 2

    def _has_stalls(self, finding: dict) -> bool:
        steps = _steps_of(finding, margin=1)
        lost = self.unplanned_stalls()[steps]
        if finding["rank"] is not None and self.case.ranks > 1:
            lost = np.minimum(lost, np.maximum(self.lateness[finding["rank"], steps], 0))
        return lost.sum() >= finding["seconds"] / 2

    def _has_overhead(self, finding: dict) -> bool:
        evaluations = [clock.evaluations for clock in self.clocks]
        seconds = {
            "startup": self.times[0],
            "evaluation": max(sum(each.values()) for each in evaluations),
            "turnover": self.extra[[n - 1 for n in evaluations[0] if n <= STEPS]].sum(),
        }[finding["activity"]]
        return finding["rank"] is None and seconds >= max(self.wall / 20, finding["seconds"] / 2)

    def _has_memory_growth(self, finding: dict) -> bool:
        """Tracing and compiling do leak. Memory that has levelled off does not grow in the last third."""
        last = [np.array(clock.memory[-STEPS // 3 :]) for clock in self.clocks]
        growth = [(memory[-1] - memory[0]) / len(memory) for memory in last]
        rate = min(growth) if finding["rank"] is None else growth[finding["rank"]]
        return not self.case.buffer and rate >= finding["bytes_per_step"] / 2

    def _has_contention(self, finding: dict) -> bool:
        """Whether other processes and the hypervisor took half a core or more."""
        lead = self.clocks[0]
        others = lead.host_cpu - sum(clock.own_cpu for clock in self.clocks)
        return others / (lead.end - lead.ends[0]) >= 0.5


def _against_the_others(values: np.ndarray) -> np.ndarray:
    if len(values) == 1:
        return np.zeros_like(values)
    return np.array([row - np.median(np.delete(values, rank, 0), axis=0) for rank, row in enumerate(values)])


def _steps_of(finding: dict, margin: int = 0) -> slice:
    return slice(
        max((finding["first_step"] or WARMUP + 1) - 1 - margin, 1), (finding["last_step"] or STEPS) + margin
    )
