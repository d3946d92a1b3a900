"""The private names that only traces need. Where one is missing, the run goes without traces, or names."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any, Callable

import tensorflow as tf

from ..loop.private import Around, wrap
from ..private import fenced

_PROFILER = "tensorflow.python.profiler.internal._pywrap_profiler"
_NO_NAMES = "the stages of a pipeline go without their functions' names"


class _Level:
    """Recent versions turn an `int` into a `bool` and then ignore it, which would start the GPU's tracer."""

    def __init__(self, level: int) -> None:
        self._level = level

    def __index__(self) -> int:
        return self._level

    __int__ = __index__


def watch_other_profilers(make_way: Callable[[], None], on_server: Callable[[], None]) -> Callable[..., Any]:
    """Calls `make_way` before anyone else opens a trace. Returns the function that opens ours."""
    module, sessions = import_module(_PROFILER), import_module("tensorflow.python.client.pywrap_tf_session")
    start = module.ProfilerSession.start

    def after(listener: Callable[[], None]) -> Around:
        def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
            listener()
            return function(*arguments, **keywords)

        return call

    def run(function: Any, session: Any, options: Any, *rest: Any) -> Any:
        """A session's own trace, as in `tf.estimator.ProfilerHook`, uses the profiler too."""
        wanted = options is not None and sessions.TF_GetBuffer(options)
        if wanted and tf.compat.v1.RunOptions.FromString(wanted).trace_level:
            make_way()
        return function(session, options, *rest)

    def run_callable(function: Any, session: Any, handle: Any, feeds: Any, metadata: Any) -> Any:
        if metadata is not None:
            make_way()
        return function(session, handle, feeds, metadata)

    def open_trace(with_devices: bool) -> Any:
        # Below host level 2 there are no events of iterators.
        levels = {"host": 2, "python": 0, "device": int(with_devices)}
        session = module.ProfilerSession()
        start(session, "", {f"{name}_tracer_level": _Level(level) for name, level in levels.items()})
        return session

    wrap(module.ProfilerSession, "start", after(make_way))
    wrap(module, "start_server", after(on_server))
    wrap(sessions, "TF_SessionRun_wrapper", run)
    wrap(sessions, "TF_SessionRunCallable", run_callable)
    return open_trace


def is_users_trace_open() -> bool:
    homes = ("tensorflow.python.profiler.profiler_v2", "tensorflow.python.eager.profiler")
    return any(getattr(sys.modules.get(home), "_profiler", None) is not None for home in homes)


def parse_trace(data: bytes) -> Any:
    try:
        module = import_module("tensorflow.tsl.profiler.protobuf.trace_events_pb2")
    except ImportError:
        module = import_module("tensorflow.core.profiler.protobuf.trace_events_pb2")
    return module.Trace.FromString(data)


def eager_device_types() -> set[str]:
    """Empty until the program has started the runtime, which the public calls would do themselves."""
    context = import_module("tensorflow.python.eager.context").context_safe()
    is_started = context is not None and context._initialized
    return {device.device_type for device in context.list_logical_devices()} if is_started else set()


@fenced("the time for tracing a function again is not logged", None)
def wrap_graph_building(around: Around) -> None:
    wrap(import_module("tensorflow.python.framework.func_graph"), "func_graph_from_py_func", around)


def is_compiled(function: Any) -> bool:
    return bool(getattr(function, "_jit_compile", False))


def horovod_accumulates(optimizer: Any) -> bool:
    return getattr(optimizer, "_agg_helper", None) is not None


@fenced(_NO_NAMES, ())
def datasets_in(data: Any) -> list[Any]:
    """The user's dataset behind a strategy's, or the dataset itself."""
    if isinstance(data, tf.data.Dataset):
        return [data]
    found = [getattr(data, "_original_dataset", None), *(getattr(data, "_datasets", None) or ())[:1]]
    return [each for each in found if isinstance(each, tf.data.Dataset)]


@fenced(_NO_NAMES, ((), ()))
def live_datasets() -> tuple[list[Any], list[Any]]:
    """Those that have an iterator, and those that no other reads from. TensorFlow keeps no list of either."""
    module = import_module("tensorflow.python.data.ops.dataset_ops")
    iterators, kinds = set(_subclasses(tf.data.Iterator)), set(_subclasses(module.DatasetV2))
    kinds |= iterators
    found = [each for each in gc.get_objects() if type(each) in kinds]
    iterated = [vars(each).get("_dataset") for each in found if type(each) in iterators]
    datasets = [each for each in found if "_variant_tensor_attr" in vars(each)]
    inner = {id(x) for each in datasets for x in (*each._inputs(), _wrapped(each))}
    return [each for each in iterated if each is not None], [x for x in datasets if id(x) not in inner]


def _subclasses(kind: type) -> Iterator[type]:
    each: type
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _wrapped(dataset: Any) -> Any:
    """Some datasets, such as the readers of files, only stand for another."""
    return vars(dataset).get("_dataset" if type(dataset).__name__ == "DatasetV1Adapter" else "_impl")


@fenced(_NO_NAMES)
def dataset_parts(dataset: Any) -> tuple[str, str, list[tuple[Any, Any]], list[Any]]:
    """Its class, its `name=`, each of its Python functions with its graph, and the datasets that it reads."""
    name = getattr(dataset, "_name", None)
    while (inner := _wrapped(dataset)) is not None:
        dataset, name = inner, name or getattr(inner, "_name", None)
    name = name or getattr(getattr(dataset, "_metadata", None), "name", b"").decode()
    wrappers = (x for x in vars(dataset).values() if type(x).__name__ == "StructuredFunctionWrapper")
    return type(dataset).__name__, name, [(x._func, x.function.graph) for x in wrappers], dataset._inputs()


@fenced(_NO_NAMES, "")
def name_in(metadata: bytes) -> str:
    module = import_module("tensorflow.core.framework.dataset_metadata_pb2")
    return str(module.Metadata.FromString(metadata).name.decode())


@fenced(_NO_NAMES, None)
def python_function(token: str) -> Any:
    """What a `PyFunc` op calls."""
    return import_module("tensorflow.python.ops.script_ops")._py_funcs._funcs.get(token)


def generator_of(state: Any) -> Any:
    """The function that `from_generator` was given, if `state` is its bookkeeping."""
    return state._generator if type(state).__name__ == "_GeneratorState" else None


@fenced("an op's layer may have a number added to its name", ())
def all_layers(model: Any) -> list[Any]:
    return list(model._flatten_layers())
