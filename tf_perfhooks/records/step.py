"""A training, evaluation or prediction step, and a sample of system metrics."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from . import keys
from .keys import Data
from .kinds import STEP_KINDS, record_kind

Samples = TypeVar("Samples")


class Parts(msgspec.Struct):
    """Where a training step's seconds went. A part that could not be measured is None."""

    input: float | None = None
    compute: float | None = None
    communication: float | None = None
    host: float | None = None


class Step(msgspec.Struct):
    mode: str
    epoch: int
    #: The training step, or for an evaluation or prediction the training step before it.
    number: int
    #: Which step of an evaluation or prediction this is, from 1. None in training.
    batch: int | None
    metrics: Data
    #: This rank's samples.
    samples: float | None
    seconds: float
    is_warmup: bool = False
    parts: Parts | None = None
    #: A metric's weight in its mean, where that is not `samples`.
    weights: dict[str, float] | None = None
    paused: float = 0.0
    #: Seconds in each named section since the step before.
    sections: dict[str, float] | None = None
    #: For a metric that is null because rounding has spoilt it, the spoilt value. It still counts in means.
    rounded: dict[str, float] | None = None
    #: Seconds of the step that the profiler itself took, where that is enough to notice. They are in no part.
    profiler_time: float = 0.0

    def to_record(self, unit: str, world_size: int) -> tuple[tuple[int, ...], Data]:
        """The `step` and `data` of the DLLogger record."""
        samples, seconds = self.samples, self.seconds
        data = {**self.metrics, "samples": samples, "step_time": seconds}
        if not self.is_warmup:
            amount = 1 if samples is None else job_samples(samples, self.mode, world_size)
            data[keys.rate_key("steps" if samples is None else unit)] = (
                float(f"{amount / seconds:.7g}") if seconds > 0 else None
            )
        if parts := self.parts:
            data["input_time"], data["compute_time"] = parts.input, parts.compute
            data["communication_time"], data["host_time"] = parts.communication, parts.host
        if self.weights:
            data.update({keys.WEIGHT_PREFIX + name: weight for name, weight in self.weights.items()})
        if self.rounded:
            data.update({keys.ROUNDED_PREFIX + name: value for name, value in self.rounded.items()})
        if self.profiler_time:
            data[keys.PROFILER_TIME] = self.profiler_time
        if self.paused:
            data[keys.PAUSED_TIME] = self.paused
        if self.sections:
            data.update({keys.SECTION_PREFIX + name: time for name, time in self.sections.items()})
        step: tuple[int, ...] = (self.epoch, self.number)
        if self.batch is not None:
            step, prefix = (*step, self.batch), keys.PREFIXES[self.mode]
            data = {prefix + key: value for key, value in data.items()}
        if self.is_warmup:
            data[keys.WARMUP] = True
        return step, data

    @classmethod
    def from_record(cls, step: Any, data: Mapping[str, Any]) -> Step | None:
        """The step that the profiler logged as this record, or None for any other record."""
        kind = record_kind(step, data)
        if kind not in STEP_KINDS or not isinstance(step, (tuple, list)):
            return None
        prefix = keys.PREFIXES[kind.value]
        own = {key.removeprefix(prefix): value for key, value in data.items()}
        if keys.STEP_TIME not in own or keys.SAMPLES not in own:
            return None
        # The metrics come first, and the measurements start with the samples.
        names = list(own)
        metrics = {name: own[name] for name in names[: names.index(keys.SAMPLES)]}
        return cls(
            kind.value,
            step[0],
            step[1],
            step[2] if prefix else None,
            metrics,
            own[keys.SAMPLES],
            own[keys.STEP_TIME],
            keys.WARMUP in own,
            Parts(*map(own.get, keys.PART_KEYS)) if keys.PART_KEYS[0] in own else None,
            _under(keys.WEIGHT_PREFIX, own),
            own.get(keys.PAUSED_TIME, 0.0),
            _under(keys.SECTION_PREFIX, own),
            _under(keys.ROUNDED_PREFIX, own),
            own.get(keys.PROFILER_TIME, 0.0),
        )


def _under(prefix: str, data: Data) -> dict[str, float] | None:
    return {key[len(prefix) :]: value for key, value in data.items() if key.startswith(prefix)} or None


def job_samples(samples: Samples, mode: str, world_size: int) -> Samples:
    """The whole job's samples, from one rank's: a number or an array.

    Evaluation and prediction often run on rank 0 alone, so only training is scaled.
    """
    return samples * world_size if mode == keys.TRAIN else samples  # type: ignore[operator, return-value]


@lru_cache(maxsize=4096)
def is_measurement(key: str, unit: str) -> bool:
    """Whether a step's key, without its mode's prefix, is the profiler's own and not a user's metric."""
    return (
        key in keys.MEASUREMENTS
        or key in (keys.rate_key(unit), keys.rate_key("steps"))
        or key.startswith((keys.SECTION_PREFIX, keys.WEIGHT_PREFIX, keys.ROUNDED_PREFIX))
    )


class SystemSample(msgspec.Struct):
    #: The last finished training step.
    step: int
    values: dict[str, float]

    def to_record(self) -> tuple[str, Data]:
        return keys.SYSTEM, {keys.LAST_STEP: self.step, **self.values}
