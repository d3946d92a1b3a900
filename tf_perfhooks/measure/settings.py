"""The options that the profiler, the hook and the callback share, checked before the first step."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..core.masking import mask
from ..core.values import to_builtin
from ..records.keys import Data
from .rank_writer import Backends, Folder, checked_backends, writable_folder

_LOGGED = ("unit", "batch_size", "warmup_steps", "log_every", "breakdown", "flops_per_sample", "peak_flops")


@dataclass
class Settings:
    """docs/api.md describes each."""

    out_dir: Folder
    batch_size: int | None
    log_every: int
    warmup_steps: int
    backends: Backends | None
    model_name: str | None
    parameters: Data
    unit: str
    samples: Any
    world_size: int | None
    breakdown: bool
    flops_per_sample: float | None
    peak_flops: float | None
    system_interval: float | None
    hang_after: float | None
    trace: bool | str = True
    histograms_every: int | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], *, takes_tensor_names: bool = False) -> Settings:
        """`arguments` are a constructor's `locals()`."""
        _refuse_unknown(arguments["unknown"])
        if not (takes_tensor_names or arguments["samples"] is None or callable(arguments["samples"])):
            raise TypeError(
                "samples must be a function of the batch here: only ProfilerHook takes tensor names"
            )
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def __post_init__(self) -> None:
        self.log_every = whole_number("log_every", self.log_every, least=1)
        self.warmup_steps = whole_number("warmup_steps", self.warmup_steps, least=0)
        for name in ("batch_size", "world_size", "histograms_every"):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), least=1))
        for name in ("flops_per_sample", "peak_flops", "system_interval", "hang_after"):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 < float(value) < float("inf")
            ):
                raise ValueError(f"{name} must be a number above 0, or None, not {value!r}")
            setattr(self, name, to_builtin(value))
        if not (isinstance(self.trace, bool) or self.trace == "device"):
            raise ValueError(f"trace must be True, False or 'device', not {self.trace!r}")
        if self.peak_flops and not self.flops_per_sample:
            raise ValueError("peak_flops needs flops_per_sample too")
        if not (isinstance(self.unit, str) and self.unit.isidentifier()) or self.unit == "steps":
            raise ValueError(
                f"unit must be one word for a batch's items, such as 'tokens', not {self.unit!r}"
            )
        if self.unit == "tokens" and self.samples is None:
            raise ValueError(
                "unit='tokens' needs samples=, a function of the batch or a tensor name that counts its "
                "tokens, since a batch's leading dimension counts sequences"
            )
        self.parameters = masked_parameters(self.parameters)
        self.backends = checked_backends(self.backends)
        self.out_dir = writable_folder(self.out_dir)

    def logged(self) -> Data:
        return {name: to_builtin(getattr(self, name)) for name in _LOGGED}


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def _refuse_unknown(options: Mapping[str, object]) -> None:
    if "global_batch_size" in options:
        raise TypeError(
            "global_batch_size is not accepted: in NVIDIA's hook it really meant the batch of one rank. "
            "Pass batch_size=, the number that you batch by, not multiplied by the Horovod size."
        )
    if "histograms_every" in options and options["histograms_every"] is not None:
        raise TypeError("histograms_every is for ProfilerHook and ProfilerCallback, which know the weights")
    if unknown := options.keys() - {"histograms_every"}:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def masked_parameters(parameters: Any) -> Data:
    """The user's parameters as they are now, without their secrets."""
    values = {} if parameters is None else to_builtin(parameters)
    if not isinstance(values, dict):
        raise TypeError(
            "parameters must be a mapping, an argparse.Namespace or a dataclass, "
            f"not {type(parameters).__name__}"
        )
    return {str(key): value for key, value in mask(values).items()}
