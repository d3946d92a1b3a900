"""The two ways to have a hand-written step measured: a decorator, or no edit at all."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, Callable, TypeVar, cast

from ...core.errors import Warnings
from ...measure import loop
from ...measure.engine import busy_engines
from ...measure.profiler import Profiler
from ..guard import guarded
from ..versions import check_versions
from . import private, tracing
from .stack import StepBody
from .watcher import watcher

Function = TypeVar("Function", bound=Callable[..., Any])


def profile_step(function: Function) -> Function:
    """Gives the open `Profiler` the loss, input, compute and communication of a hand-written step.

    It goes on either side of `tf.function`, on a function for `strategy.run`, or on one that runs eagerly.
    """
    if not callable(function):
        raise TypeError(f"profile_step decorates a function, not {function!r}: options go to Profiler")
    check_versions()
    watcher()
    if hasattr(function, "python_function"):
        inside = private.with_python_function(function, profile_step(function.python_function))
        return cast(Function, inside or function)
    source = getattr(function, "__code__", None) or profile_step.__code__

    @wraps(function)
    def step(*arguments: Any, **keywords: Any) -> Any:  # AutoGraph converts this, and through it `function`
        with _body(source, (arguments, keywords)) as body:
            body.results = function(*arguments, **keywords)
        return body.results

    return cast(Function, step)


def _body(source: object, arguments: Any) -> AbstractContextManager[StepBody]:
    return watcher().body(source, arguments)


private.leave_unconverted(_body)


class UneditedLoop:
    """Makes a profiler at the program's first step, unless the program has one of its own."""

    def __init__(self, make_profiler: Callable[[], Profiler]) -> None:
        self._warnings = Warnings()
        self._make_profiler = make_profiler
        self._loop: loop.Loop | None = None

    @guarded
    def __call__(self) -> loop.Loop | None:
        if not loop.has_been_used() and not busy_engines():
            self._make_profiler()
            self._loop = loop.active()
            return self._loop
        return None

    @guarded
    def close(self, clean: bool) -> None:
        if self._loop:
            self._loop.end(clean=clean)


def watch_loops(make_profiler: Callable[[], Profiler]) -> UneditedLoop:
    """From now on, a call that differentiates with respect to variables is a step."""
    watcher().unedited_loop = unedited = UneditedLoop(make_profiler)
    tracing.watch_traces().finds_steps = True
    return unedited
