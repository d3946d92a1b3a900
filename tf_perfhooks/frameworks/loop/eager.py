"""Times the collectives that Python runs by itself, outside any function of the user's."""

from __future__ import annotations

from functools import cache
from time import time
from typing import Any

import tensorflow as tf

from ...core.import_hooks import after_import
from ...measure.stopwatch import BLOCKED, ENTERED, LEFT, Progress
from ...measure.sync import sync_devices
from . import private


@cache
def watch_collectives() -> None:
    """From now on, their time is added to `Progress.values`."""
    private.wrap_strategy_collectives(_timed)
    private.wrap_function_calls(_timed_if_horovods)
    after_import(
        ["horovod.tensorflow.mpi_ops"], lambda module: private.wrap_horovod_collectives(module, _timed)
    )


def is_horovods(function: Any) -> bool:
    """Horovod's tape and optimizer put their allreduces into a `tf.function` when they are made eagerly."""
    return str(getattr(getattr(function, "python_function", None), "__module__", "")).startswith("horovod.")


def _timed_if_horovods(call: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if is_horovods(function):
        return _timed(call, function, *arguments, **keywords)
    return call(function, *arguments, **keywords)


class _Collective:
    is_running = False


def _timed(call: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _Collective.is_running or not tf.executing_eagerly():
        return call(*arguments, **keywords)
    sync_devices()  # a GPU may still be computing what goes in
    Progress.values[ENTERED] = start = time()
    _Collective.is_running = True
    try:
        result = call(*arguments, **keywords)
    finally:
        _Collective.is_running = False
    Progress.values[LEFT] = end = time()
    Progress.values[BLOCKED] += max(end - start, 0.0)
    return result
