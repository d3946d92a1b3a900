"""What is asked of a comparison, and its answer. docs/compare.md describes the fields."""

from __future__ import annotations

from msgspec import UNSET, Struct, UnsetType

#: The verdicts, worst first.
VERDICTS = FAILED, SLOWER, INCONCLUSIVE, FASTER, SAME = "failed", "slower", "inconclusive", "faster", "same"
THROUGHPUT = "throughput"


class Question(Struct):
    metric: str = THROUGHPUT
    direction: str | None = None
    threshold: float = 0.03
    warmup: int = 0


class Load(Struct):
    """Who had a rank's CPUs during its measured steps, in CPUs."""

    cpus: float
    #: The rank's process, and the whole job with it.
    own: float
    job: float
    others: float
    stolen: float
    throttled: float
    #: For how long the process's threads were ready and had no CPU, where that is known.
    waiting: float | None


class Side(Struct):
    value: float
    low: float | None
    high: float | None
    repeats: list[float]
    #: Where other load was notable: the worst rank's, and by what factor it can have slowed the side.
    load: Load | None = None
    load_slowdown: float | None = None


class MovedCost(Struct):
    """A stage's or an op's seconds a step. None is a side whose traces don't list it."""

    name: str
    base: float | None
    new: float | None
    change: float


class Comparison(Struct, kw_only=True):
    #: In a sweep, the variant's.
    name: str | UnsetType = UNSET
    verdict: str = INCONCLUSIVE
    #: Why the verdict is not the one that the interval gives.
    reason: str | None = None
    failures: list[str] = []
    metric: str
    unit: str | None = None
    direction: str | None = None
    threshold: float
    change: float | None = None
    low: float | None = None
    high: float | None = None
    noise: str | None = None
    base: Side | None = None
    new: Side | None = None
    #: By part of the step, its seconds as "base", "new" and "change".
    breakdown: dict[str, dict[str, float]] | None = None
    moved: str | None = None
    #: What explains the change of that part, if the traces can tell: the largest change first.
    moved_stages: list[MovedCost] = []
    moved_ops: list[MovedCost] = []
    #: By group and key, the values of "base" and "new".
    differences: dict[str, dict[str, dict[str, object]]] = {}
    notes: list[str] = []

    def fail(self) -> None:
        self.verdict, self.reason = FAILED, self.failures[0]


class SweepComparison(Struct):
    verdict: str
    threshold: float
    variants: list[Comparison]
    notes: list[str]
