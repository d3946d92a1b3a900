"""A Keras optimizer's count of steps and its learning rate, read without changing it."""

from __future__ import annotations

from typing import Any, Callable

from ...core.values import to_builtin
from .. import private
from .schedules import is_safe_to_call


def is_v1(model: Any) -> bool:
    """Whether it runs under `disable_v2_behavior()`."""
    return "training_v1" in type(model).fit.__module__


def iterations(model: Any) -> Any:
    """The variable that counts the optimizer's steps, or None."""
    if is_v1(model):  # its variables can only be read through a session
        return None
    return private.optimizer_iterations(_optimizer(model))


def current_value(model: Any, variable: Any) -> Any:
    """A variable's value as a Python number."""
    value = private.jax_value(model, variable)
    return to_builtin(variable if value is None else value)


class LearningRate:
    """For one `fit`. It examines a schedule's code once."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._schedule: Any = None
        self._is_safe = False

    def of_step(self, last_step: Callable[[], Any], as_float: Callable[[Any], Any]) -> Any:
        """The rate of the step that has just run, or None. It works in a graph, given functions that do."""
        rate, decay = private.learning_rate_and_decay(_optimizer(self._model))
        if callable(rate) and rate is not self._schedule:
            self._schedule, self._is_safe = rate, is_safe_to_call(rate)
        if callable(rate) and not self._is_safe:
            return None
        if any(kind.__name__ == "LearningRateSchedule" for kind in type(rate).__mro__):
            rate = rate(last_step() if decay is None else as_float(last_step()))
        elif callable(rate):
            rate = rate()
        if rate is None:
            return None
        return as_float(rate) / (1 + decay * as_float(last_step())) if decay else as_float(rate)

    def read(self) -> float | None:
        """None also for an optimizer that has never stepped, such as a GAN's unused default one."""
        model = self._model
        counter = iterations(model)
        if counter is None or not (steps := current_value(model, counter)):
            return None
        rate: float | None = self.of_step(lambda: steps - 1, lambda x: float(current_value(model, x)))
        return rate


def _optimizer(model: Any) -> Any:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)  # inside a LossScaleOptimizer
