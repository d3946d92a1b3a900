"""Adds a `ProfilerHook` to monitored sessions, which is also how Estimators run."""

from __future__ import annotations

from functools import partial, wraps
from types import ModuleType
from typing import Any

from ..frameworks import private
from .arguments import with_changed
from .profilers import Profilers


def attach_to_sessions(tf: ModuleType, profilers: Profilers) -> None:
    for kind in (tf.compat.v1.train.MonitoredSession, tf.compat.v1.train.SingularMonitoredSession):
        kind.__init__ = _profiled(kind.__init__, partial(_with_profiler, tf, profilers), profilers)


def _profiled(construct: Any, add: Any, profilers: Profilers) -> Any:
    @wraps(construct)
    def __init__(*arguments: Any, **keywords: Any) -> None:
        with profilers.attaching():
            arguments, keywords = with_changed(construct, "hooks", add, (arguments, keywords))
        construct(*arguments, **keywords)

    return __init__


def _with_profiler(tf: ModuleType, profilers: Profilers, hooks: Any) -> Any:
    from ..frameworks.session.hook import ProfilerHook
    from ..frameworks.session.training_ops import has_gradients, updates_model

    hooks = list(hooks or ())
    if any(isinstance(hook, ProfilerHook) for hook in hooks) or profilers.are_overruled():
        return hooks
    if call := private.estimator_call():
        method, _, maker = call
        # `InMemoryEvaluatorHook` evaluates from within `train`, whose hook leaves that time out.
        is_wanted = method != "train" or "train" in maker.f_code.co_name
    else:  # nothing says what a session that can't train is for
        graph = tf.compat.v1.get_default_graph()
        is_wanted = has_gradients(ops := set(graph.get_operations())) or updates_model(graph, ops)
    return [*hooks, profilers.new(ProfilerHook)] if is_wanted else hooks
