"""A run's summary. docs/summary.md describes each field under its JSON name.

Times are in seconds. NaN stays NaN here, and becomes null in `presentation.document`.
"""

from __future__ import annotations

from msgspec import Struct

from ..records import Parts
from .figures.intervals import Estimate
from .figures.wall_time import WallTime
from .finding_types import Finding as Finding
from .finding_types import Straggler as Straggler
from .goodput import Goodput
from .incidents.state import Incident


class Throughput:
    """Not a Struct, since its JSON has the interval in place of the estimate."""

    def __init__(
        self, estimate: Estimate, unit: str | None, metric: str | None = None, source: str | None = None
    ) -> None:
        self.estimate, self.value, self.unit = estimate, estimate.value, unit
        self.interval: tuple[float | None, float | None] = estimate.log_interval
        #: In another writer's log: the key that stands for the throughput, and "harmonic mean" or "summary".
        self.metric, self.source = metric, source


class Inference(Struct):
    """A run's evaluation or prediction."""

    steps: int
    measured_steps: int
    ranks: int
    throughput: Throughput | None


class Metric(Struct, omit_defaults=True):
    count: int
    mean: float | None
    min: float | None
    max: float | None
    first: float | None
    last: float | None
    last_epoch: float | None
    non_finite: int
    first_non_finite_step: int | None = None
    #: None with one rank, or where all ranks failed at that step.
    first_non_finite_rank: int | str | None = None
    cumulative: bool = False
    harmonic_mean: float | None = None


class ValidationValue(Struct):
    value: float
    epoch: int
    step: int


class Validation(Struct):
    count: int
    direction: str | None
    final: ValidationValue
    best: ValidationValue | None


class Gap(Struct):
    """Training steps that the logs of `ranks` lack. `figures.gaps` has the kinds."""

    kind: str
    steps: int
    first_step: int | None
    last_step: int | None
    ranks: list[int]


class SegmentFigures(Struct):
    world_size: int
    first_step: int | None
    steps: int
    throughput: float | None


class Section(Struct, omit_defaults=True):
    count: int
    total: float
    mean: float | None
    share: float | None
    rank: int | str | None = None


class SystemMetric(Struct, omit_defaults=True):
    mean: float | None
    peak: float | None
    peak_rank: int | None = None


class RankFigures(Struct):
    rank: int
    hostname: str | None = None
    measured_steps: int | None = None
    step_time: float | None = None
    lateness: float | None = None
    #: Each part's share of the step, and its seconds a step.
    breakdown: Parts | None = None
    seconds: Parts | None = None
    complete: bool | None = None
    steps: int | None = None
    metrics: dict[str, Metric] = {}
    system: dict[str, SystemMetric] = {}


class Cost(Struct):
    """A pipeline's stage with its seconds for a batch, or an op with its seconds in a step."""

    name: str
    seconds: float
    #: Of all stages' time, or of all ops'.
    share: float


class Pipeline(Struct):
    """The input pipeline of one rank: the one whose pipeline is slowest."""

    #: The slowest stage's name.
    stage: str
    #: In the order of the data's flow.
    stages: list[Cost]
    #: The time that the pipeline itself needs for a batch.
    seconds: float | None
    rank: int


class Summary(Struct):
    complete: bool
    format: str
    run: int
    runs: int
    model_name: str | None
    status: str | None = None
    incident: Incident | None = None
    world_size: int | None = None
    steps: int = 0
    measured_steps: int = 0
    skipped_lines: int = 0
    skipped: dict[str, list[int]] = {}
    throughput: Throughput | None = None
    #: By "mean", "p50" and so on, and "max".
    step_time: dict[str, float | None] | None = None
    eval: Inference | None = None
    predict: Inference | None = None
    flops: dict[str, float | None] | None = None
    metrics: dict[str, Metric] = {}
    validation: dict[str, Validation] = {}
    #: The log's summary record, with the job's figures in place of one rank's.
    summary: dict[str, object] = {}
    parameters: dict[str, object] = {}
    settings: dict[str, object] = {}
    hardware: dict[str, object] = {}
    segments: list[SegmentFigures] = []
    sections: dict[str, Section] = {}
    system: dict[str, SystemMetric] = {}
    wall_time: WallTime | None = None
    goodput: Goodput | None = None
    breakdown: Parts | None = None
    ranks: list[RankFigures] = []
    missing_ranks: list[int] = []
    gaps: list[Gap] = []
    #: Worst first.
    findings: list[Finding] = []
    #: The costliest of the findings that are about step time.
    diagnosis: Finding | None = None
    pipeline: Pipeline | None = None
    #: Slowest first.
    ops: list[Cost] = []
    unmeasured: dict[str, str] = {}
    notes: list[str] = []
