"""What the rules find. docs/diagnosing.md describes each field under its JSON name."""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct

# The activities of `Overhead`, the sources of `Contention`, and the reasons for `Throttling`.
STARTUP, EVALUATION, TURNOVER = "startup", "evaluation", "turnover"
PROCESSES, STEAL, QUOTA = "processes", "steal", "quota"
HEAT, HARDWARE, POWER_LIMIT = "heat", "hardware", "power_limit"


class Finding(Struct, kw_only=True, tag_field="kind"):
    """What every kind has. A field is None where it does not apply, or where the log can't tell."""

    #: Whether it puts the run's result or its end at risk.
    invalidates: ClassVar[bool] = False

    #: None for the whole job.
    rank: int | None = None
    first_step: int | None = None
    last_step: int | None = None
    #: The wall time that it cost.
    seconds: float | None = None
    #: The training throughput without it, and the share of the whole run's wall time that this saves.
    best_throughput: float | None = None
    gain: float | None = None
    #: The part of the step.
    part: str | None = None
    #: The pipeline stage, op, callback, hook, function or metric.
    name: str | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def is_about_step_time(self) -> bool:
        """Whether it can be the diagnosis."""
        return not self.invalidates


class Bottleneck(Finding, kw_only=True, tag="bottleneck"):
    """A large part of the step, on all ranks alike."""

    share: float
    #: The second largest part and its share, where that is large too.
    runner_up: tuple[str, float] | None = None
    includes_communication: bool = False
    #: How many ranks were compared and found on time: 0 where there was nothing to compare.
    punctual_ranks: int = 0
    #: The one rank that waits for input, where the log can't tell whether the other pipelines are faster.
    waiting_rank: int | None = None
    #: The share of the step that the pipeline needs for a batch, where that is most and prefetching hides it.
    pipeline_share: float | None = None
    #: Of `records.causes.Features`: what is no use to advise, and what the log says nothing of.
    already_on: list[str] = []
    may_be_on: list[str] = []


class Straggler(Finding, kw_only=True, tag="straggler"):
    """A rank that the others wait for."""

    hostname: str | None
    #: In those steps: its seconds a step, and their share of the step.
    lateness: float
    share: float
    #: How many steps from the first to the last it was late in.
    steps: int
    also_late: list[int] = []


class Slowdown(Finding, kw_only=True, tag="slowdown"):
    """A stretch in which the steps of all ranks take longer than they did."""

    step_time_before: float
    step_time: float
    #: As for `Bottleneck`.
    waiting_rank: int | None = None


class Stalls(Finding, kw_only=True, tag="stalls"):
    """Single long steps with one cause."""

    count: int
    #: The steps from one to the next, where they are regular.
    every: int | None = None


class Overhead(Finding, kw_only=True, tag="overhead"):
    """Wall time that goes to no training."""

    activity: str
    count: int
    #: Of the wall time.
    share: float
    #: What `name` is, as a kind of `records.causes.Cost`.
    source: str | None = None

    @property
    def is_about_step_time(self) -> bool:
        return self.activity == TURNOVER


class Retracing(Finding, kw_only=True, tag="retracing"):
    count: int


class Recompiling(Finding, kw_only=True, tag="recompiling"):
    count: int


class MemoryGrowth(Finding, kw_only=True, tag="memory_growth"):
    invalidates: ClassVar[bool] = True

    bytes_per_step: float
    #: Until the memory that is left is used up.
    seconds_left: float | None


class NonFinite(Finding, kw_only=True, tag="non_finite"):
    invalidates: ClassVar[bool] = True

    count: int


class Contention(Finding, kw_only=True, tag="contention"):
    """The job waits for CPUs that something else has."""

    source: str
    #: What that takes, or for a quota the share of the time in which it stops the job.
    cores: float


class Throttling(Finding, kw_only=True, tag="throttling"):
    """A GPU's clocks are held down."""

    #: Of the samples.
    share: float
    reasons: list[str]
    #: Its clock in those samples, as a share of the highest that it has.
    clock: float
