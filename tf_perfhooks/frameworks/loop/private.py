"""The private names that only hand-written steps need, and what happens without each."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from functools import wraps
from importlib import import_module
from typing import Any, Callable

import tensorflow as tf

from ..private import KERAS_MODULES, fenced

_NO_STEPS = "the parts of a hand-written step are not found"
#: Takes the wrapped function, and then its arguments.
Around = Callable[..., Any]


def wrap(owner: Any, name: str, around: Around) -> None:
    if isinstance(owner, type):
        owner = next(kind for kind in owner.__mro__ if name in vars(kind))
    function = getattr(owner, name)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return around(function, *arguments, **keywords)

    leave_unconverted(call)
    setattr(owner, name, call)


def leave_unconverted(function: Any) -> None:
    """Unlike `do_not_convert`, it doesn't turn AutoGraph off for what the function calls."""
    function.autograph_info__ = None


@fenced(_NO_STEPS, None)
def wrap_function_calls(around: Around, around_tracing: Around | None = None) -> None:
    wrap(tf.__internal__.function.Function, "__call__", around)
    if around_tracing:
        wrap(tf.__internal__.function.Function, "_get_concrete_function_garbage_collected", around_tracing)
        wrap(import_module("tensorflow.python.eager.function").ConcreteFunction, "__call__", around)


@fenced(_NO_STEPS, None)
def before_traces_end(listener: Callable[[Any], None]) -> None:
    """`listener` gets the graph of each function, branch and loop body, while ops can still be added."""

    def end(function: Any, manager: Any, error_type: Any, *rest: Any) -> Any:
        if error_type is None and not tf.executing_eagerly() and tf.inside_function():
            graph = tf.compat.v1.get_default_graph()
            listener(graph)
            # The function's inputs are listed by now, and those that it gets at each call have to stay last.
            deferred = {id(x) for x in graph.deferred_internal_captures}
            graph.inputs.sort(key=lambda x: id(x) in deferred)
        return function(manager, error_type, *rest)

    module = import_module("tensorflow.python.framework.auto_control_deps")
    wrap(module.AutomaticControlDependencies, "__exit__", end)


@fenced("a tf.function under profile_step is not measured: put profile_step inside it", None)
def with_python_function(function: Any, python_function: Any) -> Any:
    """A `tf.function` with the same options."""
    return function._clone(python_function)


@fenced("a collective that runs eagerly counts as compute", None)
def wrap_strategy_collectives(around: Around) -> None:
    module = import_module("tensorflow.python.distribute.cross_device_ops")
    for name in ("reduce", "batch_reduce", "_gather", "_all_reduce"):
        wrap(module.CrossDeviceOps, name, around)
    for name in vars(module.CollectiveAllReduce).keys() & {"_all_reduce", "_all_reduce_per_replica_values"}:
        wrap(module.CollectiveAllReduce, name, around)


@fenced("a collective that runs eagerly counts as compute", None)
def wrap_horovod_collectives(module: Any, around: Around) -> None:
    for name in vars(module.MPI_LIB):
        if name.startswith("horovod_") and any(x in name for x in ("_all", "reducescatter", "broadcast")):
            wrap(module.MPI_LIB, name, around)


@fenced("a wait for a dataset counts as host time, except in Profiler.steps", None)
def wrap_reads(around: Around) -> None:
    for kind in (
        import_module("tensorflow.python.data.ops.iterator_ops").OwnedIterator,
        import_module("tensorflow.python.distribute.input_lib").DistributedIteratorBase,
    ):
        for name in ("__next__", "get_next", "get_next_as_optional"):
            wrap(kind, name, around)


def is_replica_thread() -> bool:
    return type(threading.current_thread()).__name__ == "_MirroredReplicaThread"


def keras_classes() -> Iterator[type]:
    """Those of whichever Keras is loaded. Its optimizers have another home in nearly every version."""
    for name, module in list(sys.modules.items()):
        if name.startswith(KERAS_MODULES):
            classes = (x for x in list(vars(module).values()) if issubclass(type(x), type))
            yield from (kind for kind in classes if kind.__module__ == name)


def strategy_of(iterator: Any) -> Any:
    """None for an ordinary dataset's. Without it, the strategy is taken from `strategy.run`."""
    return getattr(iterator, "_strategy", None)
