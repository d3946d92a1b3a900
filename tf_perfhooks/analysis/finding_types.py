"""What the rules find. docs/diagnosing.md describes each field under its JSON name."""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct


class Finding(Struct, kw_only=True, tag_field="kind"):
    """What every kind has. A field is None where it does not apply, or where the log can't tell."""

    #: Whether it can be the diagnosis, and whether it puts the run's result or its end at risk.
    is_about_step_time: ClassVar[bool] = True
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


class Bottleneck(Finding, kw_only=True, tag="bottleneck"):
    """A large part of the step, on all ranks alike."""

    share: float
    #: The second largest part and its share, where that is large too.
    runner_up: tuple[str, float] | None = None
    includes_communication: bool = False
    #: How many ranks were compared and found on time: 0 where there was nothing to compare.
    punctual_ranks: int = 0


class Straggler(Finding, kw_only=True, tag="straggler"):
    """A rank that the others wait for."""

    hostname: str | None
    #: In those steps: its seconds a step, and their share of the step.
    lateness: float
    share: float
    also_late: list[int] = []


class Slowdown(Finding, kw_only=True, tag="slowdown"):
    """A stretch in which the steps of all ranks take longer than they did."""

    step_time_before: float
    step_time: float


class Stalls(Finding, kw_only=True, tag="stalls"):
    """Single long steps with one cause."""

    count: int
    #: The steps from one to the next, where they are regular.
    every: int | None = None


class Overhead(Finding, kw_only=True, tag="overhead"):
    """Wall time that goes to no training."""

    is_about_step_time: ClassVar[bool] = False

    #: "startup", "evaluation" or "turnover".
    activity: str
    count: int


class Retracing(Finding, kw_only=True, tag="retracing"):
    count: int


class Recompiling(Finding, kw_only=True, tag="recompiling"):
    count: int


class MemoryGrowth(Finding, kw_only=True, tag="memory_growth"):
    is_about_step_time: ClassVar[bool] = False
    invalidates: ClassVar[bool] = True

    bytes_per_step: float
    #: Until the memory that is left is used up.
    seconds_left: float | None


class NonFinite(Finding, kw_only=True, tag="non_finite"):
    is_about_step_time: ClassVar[bool] = False
    invalidates: ClassVar[bool] = True

    count: int


class Contention(Finding, kw_only=True, tag="contention"):
    """The job waits for CPUs that something else has."""

    #: "processes", "steal" or "quota", and the cores that it takes.
    source: str
    cores: float


class Throttling(Finding, kw_only=True, tag="throttling"):
    """A GPU's clocks are held down."""

    #: Of the samples.
    share: float
    reasons: list[str]
