"""Adds a `ProfilerCallback` to Keras's `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping
from functools import partial, wraps
from types import ModuleType
from typing import Any

from ..frameworks import private
from ..frameworks.guard import Unmeasurable
from ..frameworks.versions import check_versions
from .arguments import with_changed
from .profilers import Profilers

_wrapped_classes: set[type] = set()
#: The method that each thread is in.
_running: dict[int, str] = {}
#: A callback follows one call at a time, so each thread has its own.
_own = threading.local()


def attach_to_models(module: ModuleType, profilers: Profilers) -> None:
    """Wraps the methods where Keras defines them, which a subclass's own have to call."""
    for kind in set(module.Model.__mro__) - _wrapped_classes:
        _wrapped_classes.add(kind)
        for name in vars(kind).keys() & {"fit", "evaluate", "predict"}:
            setattr(kind, name, _profiled(vars(kind)[name], name, profilers))


def _profiled(method: Any, name: str, profilers: Profilers) -> Any:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        thread = threading.get_ident()
        # What a callback or a data generator runs on the side is no run of its own.
        if thread in _running or (name != "fit" and "fit" in list(_running.values())):
            return method(*arguments, **keywords)
        with profilers.attaching():
            add = partial(_with_profiler, arguments[0], profilers)
            arguments, keywords = with_changed(method, "callbacks", add, (arguments, keywords))
        _running[thread] = name
        try:
            return method(*arguments, **keywords)
        finally:
            del _running[thread]
            if hasattr(_own, "callback"):
                _own.callback.set_model(None)  # the program may want its memory back

    return call


def _with_profiler(model: Any, profilers: Profilers, given: Any) -> Any:
    from ..frameworks.keras.callback import ProfilerCallback

    is_ready_made = any(kind.__name__ == "CallbackList" for kind in type(given).__mro__)
    callbacks = _flat(given.callbacks if is_ready_made else given or [])
    if any(isinstance(each, ProfilerCallback) for each in callbacks) or profilers.are_overruled():
        return given
    check_versions(model)
    if type(getattr(model, "distribute_strategy", None)).__name__ == "ParameterServerStrategyV2":
        raise Unmeasurable("Keras lets no callback see the steps under ParameterServerStrategy.")
    if not hasattr(_own, "callback"):
        _own.callback = profilers.new(ProfilerCallback)
    ours = _own.callback
    if not is_ready_made:
        return [*callbacks, ours]
    ours.set_model(model)
    ours.set_params(getattr(given, "params", None) or {})
    extended = copy.copy(given)
    extended.callbacks = [*callbacks, ours]
    private.call_batch_hooks(extended)
    return extended


def _flat(callbacks: Any) -> list[Any]:
    """Keras takes one callback or any nest of them, and a mapping's in the order of its keys."""
    if isinstance(callbacks, Mapping):
        callbacks = [callbacks[key] for key in sorted(callbacks)]
    if isinstance(callbacks, (list, tuple)):
        return [each for item in callbacks for each in _flat(item)]
    return [callbacks]
