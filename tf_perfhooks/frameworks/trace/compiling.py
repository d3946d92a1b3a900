"""Notes in a thread's training segment when TensorFlow traces a function again, and what XLA is given."""

from __future__ import annotations

import inspect
import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

import tensorflow as tf

from ...core.masking import mask_text
from ...measure.causes.costs import RETRACING_IN_CALL
from ...measure.segment import Segment
from ...records.causes import RETRACING
from ..loop.private import wrap_function_calls
from ..private import is_saving
from . import private

_segments: weakref.WeakKeyDictionary[threading.Thread, weakref.ref[Segment]] = weakref.WeakKeyDictionary()
_traced_names: set[str] = set()
_traced_in_calls: weakref.WeakSet[Any] = weakref.WeakSet()
_MOST_NAMES = 10_000


class Seen:
    """What this process has done since its first training segment began."""

    #: The graph of the function that was last traced in a step.
    graph: weakref.ref[Any] | None = None
    has_called_xla = False


def watch(segment: Segment) -> None:
    _segments[threading.current_thread()] = weakref.ref(segment)
    _watch_tracing()
    if segment.subject.model is None and segment.subject.session is None:  # their probes see the shapes
        _watch_calls()


def is_training_elsewhere() -> bool:
    """Whether another thread trains too, as in folds side by side. A trace would mix their ops."""
    others = (each for each in list(_segments) if each is not threading.current_thread() and each.is_alive())
    return any(map(_segment_of, others))


def _segment_of(thread: threading.Thread) -> Segment | None:
    segment = known() if (known := _segments.get(thread)) else None
    return segment if segment and segment.is_open else None


@cache
def _watch_tracing() -> None:
    private.wrap_graph_building(_build_graph)


@cache
def _watch_calls() -> None:
    wrap_function_calls(_call)


def _build_graph(build: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if tf.inside_function() or not (segment := _segment_of(threading.current_thread())):
        return build(*arguments, **keywords)
    start = segment.now()
    graph = build(*arguments, **keywords)
    if segment.left_out_for or is_saving():
        return graph
    name, seconds = str(getattr(graph, "name", "tf.function")), segment.now() - start
    if not segment.is_in_named_call:
        Seen.graph = weakref.ref(graph)
        if name in _traced_names:
            segment.add_cost((RETRACING, mask_text(name)), seconds)
        elif len(_traced_names) < _MOST_NAMES:
            _traced_names.add(name)
    elif _was_traced(keywords.get("python_func") or arguments[1]):
        segment.add_cost((RETRACING, mask_text(name)), seconds)
        segment.add_cost(RETRACING_IN_CALL, seconds)
    return graph


def _was_traced(function: Any) -> bool:
    """Tracing a new function, as each `predict` does for its data, is the cost of the callback itself."""
    with suppress(TypeError, ValueError):
        function = inspect.unwrap(function)
        if (function := getattr(function, "__func__", function)) in _traced_in_calls:
            return True
        _traced_in_calls.add(function)
    return False


def _call(call: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if private.is_compiled(function):
        with suppress(Exception):
            _note_shapes(function, (arguments, keywords))
    return call(function, *arguments, **keywords)


def _note_shapes(function: Any, arguments: Any) -> None:
    segment = _segment_of(threading.current_thread())
    if segment and segment.left_out_for is None:
        Seen.has_called_xla = True
        if tf.executing_eagerly():
            shapes = [tuple(x.shape) for x in tf.nest.flatten(arguments) if hasattr(x, "shape")]
            segment.shapes.add(hash((id(function), *shapes)))
