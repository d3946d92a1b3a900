"""The profiler of hand-written loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Callable, TypeVar

import numpy as np

from ..core.masking import mask
from ..core.values import to_builtin, to_metric
from ..records import keys
from ..records.keys import Data
from .attachment import Attachment
from .engine import Engine
from .loop import Loop, checked_count
from .rank_writer import Backends, Folder
from .settings import Settings, whole_number
from .sync import resolve_sync

Batch = TypeVar("Batch")


class Profiler(Attachment):
    """Measures a loop that you write. docs/api.md describes the options.

    with Profiler("out") as profiler:
        for batch in profiler.steps(dataset):
            profiler.log(loss=train_step(batch))
    """

    def __init__(
        self,
        out_dir: Folder,
        batch_size: int | None = None,
        log_every: int = 10,
        warmup_steps: int = 20,
        *,
        backends: Backends | None = None,
        model_name: str | None = None,
        parameters: Any = None,
        unit: str = "images",
        samples: Callable[[Any], Any] | None = None,
        world_size: int | None = None,
        breakdown: bool = True,
        flops_per_sample: float | None = None,
        peak_flops: float | None = None,
        system_interval: float | None = 5.0,
        hang_after: float | None = None,
        trace: bool | str = True,
        sync: bool | Callable[[], Any] = False,
        clock: Callable[[], float] | None = None,
        **unknown: object,
    ) -> None:
        self._start(Settings.from_arguments(locals()), resolve_sync(sync), clock)

    def _start(self, settings: Settings, *options: Any) -> None:
        self._arguments = (settings, *options)
        sync, clock = options
        self._engine = Engine(settings, clock)
        self._loop = Loop(self._engine, sync)

    def __enter__(self) -> Profiler:
        self._loop.activate()
        self._loop.is_in_with = True
        return self

    def __exit__(self, error_type: Any, error: BaseException | None, *_: Any) -> None:
        self._loop.is_in_with = False
        if isinstance(error, SystemExit) and not error.code and self._loop.is_between_loops():
            error = None
        if error is not None:
            self._engine.record_failure(error)
        self._loop.end(clean=error is None)

    def close(self) -> None:
        """Ends the run as leaving a `with` block does, and closes the backends."""
        self._loop.end(clean=True)
        super().close()

    def summary(self) -> Data:
        self._loop.record_left_steps()
        return super().summary()

    def continue_from(self, step: Any) -> None:
        """Says, before the first step, how many steps a restored checkpoint has been trained for."""
        self._loop.earlier_steps = whole_number("step", to_builtin(step), least=0)
        self._engine.continue_from(self._loop.earlier_steps)

    def steps(
        self, batches: Iterable[Batch], *, mode: str = keys.TRAIN, epoch: int | None = None
    ) -> Iterator[Batch]:
        """Yields each batch as one step. The time spent getting it is the step's input time."""
        _check(mode, epoch)
        return self._loop.iterate(batches, mode, epoch)

    @contextmanager
    def step(
        self, samples: Any = None, *, mode: str = keys.TRAIN, epoch: int | None = None
    ) -> Iterator[None]:
        """Makes the block one step of `samples` samples, or of `batch_size` if that is left out."""
        _check(mode, epoch)
        segment = self._loop.open_segment(mode, epoch)
        count = self._engine.counter.samples(None) if samples is None else checked_count(samples)
        step = self._loop.begin(segment, count, None)
        try:
            yield
        except BaseException:
            self._loop.drop(step)
            raise
        self._loop.record(step, maybe_last=True)
        self._loop.note_position(segment)

    def log(self, **values: Any) -> None:
        """Adds values to the current step, or between steps to the next. Tensors are copied to the host."""
        for name, value in values.items():
            if type(value) is not float:
                values[name] = self._metric(name, value)
        self._loop.log(values)

    def part(self, name: str) -> AbstractContextManager[None]:
        """Counts the block as input, compute, communication or host. Waits for the device on both sides."""
        if name not in keys.PARTS:
            raise ValueError(f"a part is one of {', '.join(keys.PARTS)}, not {name!r}: try section({name!r})")
        return self._loop.part(name)

    def paused(self) -> AbstractContextManager[None]:
        self._loop.record_left_steps()
        self._loop.wait()
        return super().paused()

    def _metric(self, name: str, given: Any) -> Any:
        value, problem = to_metric(given), None
        if (
            name == "loss" and type(value) is list and value and hasattr(given, "shape")
        ):  # one for each sample
            with suppress(TypeError, ValueError):
                value = float(np.mean(value))
        if type(value) is int and value.bit_length() > 1023:  # beyond any float
            value = math.inf if value > 0 else -math.inf
        if type(value) is float:
            return value
        if type(given).__name__ == "PerReplica":
            value, problem = None, "has a value for each replica: log the result of strategy.reduce"
        elif type(value) is str and hasattr(given, "dtype") and hasattr(given, "graph"):
            value, problem = None, "needs a value: call it outside tf.function"
        elif name == "loss" and type(value) is list:
            problem = "has several numbers, so the summary has no loss: log their mean or their sum"
        if problem:
            self._engine.warnings.once(name, f"log({name}=) {problem}.")
            for segment in self._loop.segments[-1:]:
                segment.explain(name, f"It {problem}.")
        return next(iter(mask({name: value}).values()))


def _check(mode: str, epoch: int | None) -> None:
    if mode not in keys.PREFIXES:
        raise ValueError(f"mode is one of {', '.join(keys.PREFIXES)}, not {mode!r}")
    if epoch is not None:
        whole_number("epoch", epoch, least=0)
