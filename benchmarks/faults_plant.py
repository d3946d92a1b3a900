"""The fault board's cases, and the code that plants one in a worker."""

from __future__ import annotations

import ctypes
import json
import os
import random
import signal
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

STEPS = 24
HANG_AFTER = 4.0
#: Where a worker asks whether its fault is due: its Python generator, its forward pass, and its callback.
SITES = ("generator", "op", "callback")
#: Each fault's `incident.kind`, and the sites that it can be planted at.
FAULTS = {
    "native_read": ("hang", ("read",)),
    "generator": ("hang", ("generator",)),
    "op": ("hang", ("op",)),
    "callback": ("hang", ("callback",)),
    "gil": ("hang", SITES),
    "sigstop": ("hang", SITES),
    "exception": ("exception", SITES),
    "sigkill": ("killed", SITES),
    "sigterm": ("signal", SITES),
    "uneven": ("early_exit", ("data",)),
}
#: Runs that must raise no alarm. The first three keep the other ranks waiting for twice `hang_after`.
HEALTHY = ("checkpoint", "evaluation", "late_end", "one_profiler")
#: A launcher and a way to train. Estimator is run under Horovod only.
SETUPS = [
    *((launcher, style) for launcher in ("gloo", "mpich") for style in ("estimator", "keras", "tape")),
    *(("multiworker", style) for style in ("keras", "tape")),
]


@dataclass
class Case:
    fault: str
    launcher: str = "gloo"
    style: str = "keras"
    ranks: int = 2
    rank: int = 1
    step: int = 10
    site: str = "callback"
    #: Whether the dataset repeats. If not, a strategy's workers ask each other for data before each step.
    repeats: bool = False
    #: None leaves the profiler's `hang_after` and `system_interval` at their defaults.
    hang_after: float | None = HANG_AFTER

    @property
    def kind(self) -> str | None:
        return FAULTS[self.fault][0] if self.fault in FAULTS else None

    @property
    def culprit(self) -> int | None:
        """SIGTERM goes to every rank, so none is at fault."""
        return self.rank if self.kind not in (None, "signal") else None

    def save(self, folder: Path) -> None:
        (folder / "case.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Case:
        return cls(**json.loads((folder / "case.json").read_text()))


def draw(seed: int, faults: int, healthy: int) -> list[Case]:
    """The faults take turns, and each meets the setups in an order of its own."""
    rng = random.Random(seed)
    names = [list(FAULTS)[index % len(FAULTS)] for index in range(faults)]
    names += [HEALTHY[index % len(HEALTHY)] for index in range(healthy)]
    orders = {name: rng.sample(SETUPS, len(SETUPS)) for name in (*FAULTS, *HEALTHY)}
    cases, turns = [], Counter()
    for name in names:
        launcher, style = orders[name][turns[name] % len(SETUPS)]
        turns[name] += 1
        ranks = rng.choices((2, 3, 4), (8, 1, 1))[0]
        site = rng.choice(FAULTS[name][1]) if name in FAULTS else "callback"
        rank, step = rng.randrange(ranks), rng.randint(4, STEPS - 4)
        cases.append(Case(name, launcher, style, ranks, rank, step, site, rng.random() < 0.5))
    return cases


class Planter:
    """One rank's part in a case. It leaves the file `planted` when the fault strikes."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.folder, self.case = folder, Case.load(folder)
        self.fault = self.case.fault if rank == self.case.rank else None
        self._visits: Counter[str] = Counter()
        #: A pipe that nobody writes to: opening it blocks in the kernel, as a dead mount does.
        self.pipe = str(folder / f"pipe{rank}")
        os.mkfifo(self.pipe)
        (folder / f"pid{rank}").write_text(str(os.getpid()))

    @property
    def steps(self) -> int:
        return self.case.step if self.fault == "uneven" else STEPS

    def is_due(self, site: str) -> bool:
        """Counts a step at `site`."""
        self._visits[site] += 1
        return (site, self._visits[site]) == (self.case.site, self.case.step)

    def file_to_read(self, site: str) -> str:
        """Strikes if the fault is due. Otherwise, or for a native hang, gives the file to read next."""
        if not (self.is_due(site) and self.fault in FAULTS):
            return os.devnull
        (self.folder / "planted").touch()
        if self.fault in ("native_read", "op"):
            return self.pipe
        if self.fault == "exception":
            raise ValueError("corrupt record")
        if self.fault == "sigterm":
            # As a scheduler does it. A multi-worker strategy catches SIGTERM, and would go on.
            for number in (signal.SIGTERM, signal.SIGKILL):
                pids = [int(path.read_text()) for path in self.folder.glob("pid*")]
                for pid in sorted(pids, key=os.getpid().__eq__):
                    os.kill(pid, number)
                time.sleep(1)
        if self.fault in ("sigstop", "sigkill"):
            os.kill(os.getpid(), getattr(signal, self.fault.upper()))
        # A function of a PyDLL keeps the GIL.
        sleep = ctypes.PyDLL(None).sleep if self.fault == "gil" else time.sleep
        for _ in range(10):
            sleep(60)
        return os.devnull

    def dawdle(self, share: float = 1.0) -> None:
        """A healthy delay, or a share of it."""
        time.sleep(2 * share * (self.case.hang_after or 60))
