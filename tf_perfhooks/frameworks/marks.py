"""Marks the parts of a hand-written step from inside a `tf.function`."""

from __future__ import annotations

import time
from typing import Any

import tensorflow as tf

from ..core.errors import Warnings
from ..measure import loop_step
from ..measure.sync import sync_devices
from . import private
from .graph.clock import timestamp_when_ready
from .graph.ops import ancestors
from .graph.vectors import HOST, SCOPE, HostVector, our_ops
from .guard import guarded
from .loop import eager, tracing

_PARTS = ("input", "compute", "communication")


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def mark(part: str, tensors: Any) -> None:
    """Says that `part` of the step ends when `tensors` are ready. It began at the mark before.

    Where the step has collectives of Horovod's or tf.distribute's, those are its communication instead.
    It delays no op, and does nothing in a function that is traced for XLA, a SavedModel or a dataset.
    """
    if part not in _PARTS:
        raise ValueError(f"a mark ends one of {', '.join(_PARTS)}, not {part!r}")
    if tf.executing_eagerly():
        eager.watch_collectives()
        sync_devices()
        loop_step.eager_marks[part] = time.time()
    elif tf.inside_function():
        _marks.trace(part, tensors)


class _GraphMarks:
    def __init__(self) -> None:
        self._warnings = Warnings()
        self._vectors: dict[str, HostVector] = {}

    @guarded
    def trace(self, part: str, tensors: Any) -> None:
        graph = tf.compat.v1.get_default_graph()
        if graph.name.startswith("Dataset_") or private.in_xla() or private.is_saving():
            return
        ready = [x for x in tf.nest.flatten(tensors, expand_composites=True) if tf.is_tensor(x)]
        if not ready:
            self._warnings.once(part, f"mark({part!r}, ...) got no tensor, so the part is not timed.")
            return
        tracing.marked.add(graph)
        if part == "input" and any(map(_is_past_the_input, ancestors(x for x in ready if _is_in(graph, x)))):
            self._warnings.once(part, "mark('input', ...) got a tensor of the model's, and is ignored.")
            return
        if part not in self._vectors:
            vector = self._vectors[part] = HostVector(1)
            loop_step.graph_marks[part] = lambda: vector.read()[1]
        # Marks on the same tensors must not swap, or the later part would get the earlier one's time.
        earlier = [op for op in graph.get_operations() if op.type == "Pack" and f"{SCOPE}_mark" in op.name]
        with our_ops():
            now = timestamp_when_ready([tf.convert_to_tensor(x) for x in ready], earlier[-1:])
            with tf.device(HOST):
                self._vectors[part].append(tf.raw_ops.Pack(values=[now], name=f"{SCOPE}_mark"))


def _is_in(graph: Any, x: Any) -> bool:
    return isinstance(x, tf.Tensor) and getattr(x, "graph", None) is graph


def _is_past_the_input(op: Any) -> bool:
    return any(x.op.type == "ReadVariableOp" and x.dtype.is_floating for x in op.inputs)


_marks = _GraphMarks()
tracing.watch_traces()
