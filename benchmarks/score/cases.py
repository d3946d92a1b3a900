"""The scoreboard's jobs, and the troubles that are planted in them."""

import random
from pathlib import Path
from typing import Optional

import msgspec
from msgspec import Struct

STEPS, WARMUP, EPOCHS, EVAL_STEPS, SHORT_EPOCH = 100, 10, 4, 10, 2
#: The pipeline's functions, and the callbacks or hooks. Every job has them all, and a trouble slows one.
STAGES = ("load_record", "decode", "augment")
CALLBACKS = ("Checkpointer", "ImageLogger", "Uploader")
SEQUENCE = "ShuffledBatches"
#: Where a delay can be planted, and the part of the step that this is.
PARTS = {"input": "input", "forward": "compute", "backward": "compute", "host": "host"}

#: A launcher and a way to train. "current" is one process on Keras 3, and the others have Keras 2.
HOROVOD = [("horovod", "estimator"), ("horovod", "keras"), ("horovod", "tape")]
SEVERAL = [*HOROVOD, ("multiworker", "keras"), ("multiworker", "tape")]
SINGLE = [("current", "keras"), ("current", "tape"), ("single", "keras")]
ALL = [*SEVERAL, *SINGLE[:2]]
FIT = [("horovod", "keras"), ("current", "keras")]

#: What a job can have, and where. A plus joins two troubles.
SCENARIOS = {
    "steady": SEVERAL,
    "starved": ALL,
    "healthy": ALL,
    "late": SEVERAL,
    "slowdown": ALL,
    "callback": ALL,
    "stalls": ALL,
    "leak": ALL,
    "nan": ALL[1:],  # an Estimator ends at a NaN
    "ending": SEVERAL,
    "moving": SEVERAL,
    "checkpoint": SEVERAL,
    "evaluation": ALL,
    "lone_evaluation": HOROVOD,
    "healthy_cache": ALL,
    "retracing": [*FIT, ("current", "tape"), ("horovod", "tape")],
    "recompiling": SINGLE,
    "sequence": FIT,
    "short_epochs": FIT,
    "startup": ALL,
    "healthy_shuffle": ALL,
    "healthy_validation": ALL,
    "healthy_lengths": SINGLE,
    "load": SINGLE[:2],
    "steady+stalls": SEVERAL,
    "steady+slowdown": SEVERAL,
    "starved+evaluation": ALL,
    "starved+steady": SEVERAL,
    "late+leak": SEVERAL,
    "callback+nan": ALL[1:],
}


class Trouble(Struct, omit_defaults=True):
    kind: str
    #: None for every rank.
    rank: Optional[int] = None
    steps: list[int] = []
    #: Its delay in each of those steps, the site of that, and the function or callback there.
    seconds: float = 0.0
    site: Optional[str] = None
    name: Optional[str] = None
    leaked_bytes: int = 0

    @property
    def costs_time(self) -> bool:
        return self.kind not in ("leak", "nan")

    def strikes(self, rank: int, step: int) -> bool:
        return self.rank in (None, rank) and step in self.steps


class Case(Struct):
    scenario: str
    launcher: str
    style: str
    ranks: int = 1
    #: The seconds of work in a healthy step.
    work: float = 0.04
    prefetch: bool = False
    #: Whether the dataset repeats. If not, a strategy's workers ask each other for data before each step.
    repeats: bool = False
    #: The profiler's place among the callbacks.
    position: int = 0
    #: "cache" or "shuffle": a stage that holds much memory, and levels off.
    buffer: Optional[str] = None
    #: A short validation after each epoch.
    validates: bool = False
    #: XLA can't compile a sleep, so under it the step's work is in the first callback.
    xla: bool = False
    #: The steps at which a sequence length first appears.
    new_lengths: list[int] = []
    troubles: list[Trouble] = []

    def trouble(self, *kinds: str) -> Optional[Trouble]:
        return next((each for each in self.troubles if each.kind in kinds), None)

    def without(self, index: int) -> "Case":
        return msgspec.structs.replace(self, troubles=self.troubles[:index] + self.troubles[index + 1 :])

    def delay(self, rank: int, step: int, site: str, name: Optional[str] = None) -> float:
        """The seconds that a site takes in a step, or that one function of it takes."""
        healthy = {"host": self.work} if self.xla else {"forward": self.work / 2, "backward": self.work / 2}
        seconds = healthy.get(site, 0.0) if name in (None, CALLBACKS[0]) else 0.0
        here = [each for each in self.troubles if each.site == site and name in (None, each.name)]
        return seconds + sum(each.seconds for each in here if each.strikes(rank, step))

    def slow_names(self, part: str) -> list[str]:
        """The functions or callbacks that take time in a part of the step."""
        names = [each.name for each in self.troubles if each.name and PARTS.get(each.site) == part]
        return names + [CALLBACKS[0]] * (self.xla and part == "host")

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "case.json").write_bytes(msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Path) -> "Case":
        return msgspec.json.decode((folder / "case.json").read_bytes(), type=cls)


def draw(seed: int, count: int) -> list[Case]:
    """The scenarios take turns, and each meets its setups in an order of its own."""
    rng = random.Random(seed)
    orders = {name: rng.sample(setups, len(setups)) for name, setups in SCENARIOS.items()}
    turns = (divmod(number, len(SCENARIOS)) for number in range(count))
    names = list(SCENARIOS)
    return [new_case(rng, names[n], *orders[names[n]][turn % len(orders[names[n]])]) for turn, n in turns]


def new_case(
    rng: random.Random, scenario: str, launcher: str, style: str, ranks: Optional[int] = None
) -> Case:
    ranks = ranks or {"horovod": rng.choices((2, 3), (5, 1))[0], "multiworker": 2}.get(launcher, 1)
    case = Case(scenario, launcher, style, ranks, work=round(rng.uniform(0.05, 0.06), 4))
    case.prefetch, case.repeats = rng.random() < 0.5, rng.random() < 0.5
    case.position = rng.randint(0, len(CALLBACKS))
    case.buffer = {"healthy_cache": "cache", "healthy_shuffle": "shuffle"}.get(scenario)
    case.validates = scenario == "healthy_validation"
    case.xla = scenario == "recompiling"
    if scenario == "healthy_lengths":
        case.new_lengths = _some_steps(rng, 20)
    if scenario == "short_epochs":
        case.work /= 4
    if scenario in ("steady+slowdown", "starved+steady"):  # prefetching would hide one behind the other
        case.prefetch = False
    free_sites = rng.sample(list(PARTS), len(PARTS))
    for name in scenario.split("+"):
        taken = {PARTS.get(each.site) for each in case.troubles}
        site = next(site for site in free_sites if PARTS[site] not in taken)
        case.troubles += [] if name.startswith("healthy") else _troubles(rng, case, name, site)
    return case


def _some_steps(rng: random.Random, count: int) -> list[int]:
    return sorted(rng.sample(range(WARMUP + 3, STEPS - 1), count))


def _troubles(rng: random.Random, case: Case, name: str, site: str) -> list[Trouble]:
    every, turn = list(range(1, STEPS + 1)), rng.randint(35, 65)
    before, after, rank = every[:turn], every[turn:], rng.randrange(case.ranks)
    epoch_starts = every[STEPS // EPOCHS :: STEPS // EPOCHS]

    def delay(kind: str, rank: Optional[int], steps: list[int], seconds: float, site: str = site) -> Trouble:
        names = {"input": STAGES, "host": CALLBACKS}.get(site, (None,))
        # A prefetch hides a step's worth of reading, and a step is its work and the framework's own time.
        hidden = 1.2 * case.work if site == "input" and case.prefetch else 0.0
        return Trouble(kind, rank, steps, round(seconds + hidden, 4), site, rng.choice(names))

    def straggler(rank: int, steps: list[int]) -> Trouble:
        return delay("straggler", rank, steps, case.work * rng.uniform(0.4, 1.5))

    def evaluation(rank: Optional[int], low: float, high: float) -> Trouble:
        """It takes from `low` to `high` times as long as healthy training."""
        return Trouble(name, rank, seconds=case.work * STEPS * rng.uniform(low, high) / EPOCHS / EVAL_STEPS)

    large, long, period = case.work * rng.uniform(1.2, 2), rng.uniform(0.5, 1), rng.randint(18, 30)
    choices = {
        "steady": lambda: [straggler(rank, every)],
        "late": lambda: [straggler(rank, after)],
        "ending": lambda: [straggler(rank, before)],
        "moving": lambda: [straggler(rank, before), straggler((rank + 1) % case.ranks, after)],
        "starved": lambda: [delay(name, None, every, large, "input")],
        "callback": lambda: [delay(name, None, every, large, "host")],
        "slowdown": lambda: [delay(name, None, after, case.work * rng.uniform(0.5, 1.2))],
        "stalls": lambda: [delay(name, rank, _some_steps(rng, rng.randint(3, 5)), long)],
        "checkpoint": lambda: [Trouble(name, rank, every[period::period], long, "host", CALLBACKS[0])],
        "leak": lambda: [Trouble(name, rank, every, leaked_bytes=rng.randint(2, 6) * 2**20)],
        "nan": lambda: [Trouble(name, rank, [rng.randint(2, STEPS - 2)])],
        "evaluation": lambda: [evaluation(None, 1, 3)],
        "lone_evaluation": lambda: [evaluation(rank, 0.5, 1.2)],
        "retracing": lambda: [Trouble(name, None, every[:: rng.randint(2, 4)], 2 * large, "tracing")],
        "recompiling": lambda: [Trouble(name, None, _some_steps(rng, rng.randint(15, 25)))],
        "sequence": lambda: [Trouble(name, None, epoch_starts, long, "epoch", SEQUENCE)],
        "short_epochs": lambda: [Trouble(name, None, every[SHORT_EPOCH::SHORT_EPOCH], name="Keras")],
        "startup": lambda: [delay(name, None, [1], rng.uniform(31, 36), rng.choice(("input", "forward")))],
        "load": lambda: [Trouble(name, None, rng.choice((every, after)))],
    }
    return choices[name]()
