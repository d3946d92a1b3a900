"""Times the reads of a `tf.data` iterator that Keras's train function makes, without tracing it again.

A read in Python is timed there. One that is being traced gets a timestamp on each side, outside what XLA
compiles. A function that was traced without those is handed a relay: an iterator of the same type, which has
no buffer, and reads the real one between timestamps.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from functools import cache
from time import time
from typing import Any, Callable

import tensorflow as tf

from ....core.errors import Warnings
from ....core.values import to_builtin
from ....measure.ranks import strategy_layout
from ....measure.stopwatch import Stopwatch, Timing
from ... import private
from ...graph import clock
from ...graph.ops import BATCH_SOURCES, op_types
from ...graph.vectors import HOST, our_ops
from ...guard import guarded
from ...loop.private import wrap
from ..probe import Rows, held_until
from ..train_function import traced_graphs
from .waits import Read, input_time


class _Timestamps:
    """When the last reads of a graph were asked for, and when they arrived."""

    def __init__(self, steps: int, replicas: int) -> None:
        depth = 1 if steps == replicas == 1 else (steps + 1) * replicas  # one more may find the data's end
        with tf.init_scope(), tf.device(HOST):
            self._asked, self._arrived = (Rows(1, depth, on_host=depth == 1) for _ in range(2))

    def trace_around(self, read: Any) -> Any:
        """Returns the time of the arrival."""
        with tf.device(HOST):
            asked = clock.timestamp()
            private.run_after(read, [asked.op])
            arrived = clock.timestamp([read])
            self._asked.vector.append(tf.reshape(asked, [1]))
            self._arrived.vector.append(tf.reshape(arrived, [1]))
        return arrived

    def take(self) -> list[Read]:
        return [(asked, arrived) for (asked,), (arrived,) in zip(self._asked.new(), self._arrived.new())]

    def is_waiting(self) -> bool:
        return self._asked.count_new() > self._arrived.count_new()


# A traced function outlives the callback that was there for its trace, and serves later ones.
_traced: weakref.WeakKeyDictionary[Any, dict[int, _Timestamps]] = weakref.WeakKeyDictionary()
_running = threading.local()


class IteratorReads:
    """For the TensorFlow backend. `may_relay` is for `fit`, where an iterator serves many steps."""

    def __init__(
        self, model: Any, steps: int, stopwatch: Stopwatch, warnings: Warnings, *, may_relay: bool
    ) -> None:
        self._steps, self._stopwatch, self._warnings = steps, stopwatch, warnings
        self._replicas = strategy_layout(model.distribute_strategy)[1]
        self._needs_timestamps = steps > 1 or private.is_compiled(model)  # else the step's probe has them
        self._by_steps = _traced.setdefault(model, {})
        self._timestamps = self._by_steps.get(steps)
        self._may_relay = may_relay
        self._relay: _Relay | None = None
        self._in_python: list[Read] = []
        self._end = 0.0
        self._may_be_on_gpu = True
        self.forget()
        _watch_iterators()
        graphs = traced_graphs(model.train_function)
        types = {kind for graph in graphs for op in graph.get_operations() for kind in op_types(op)}
        if not types.isdisjoint(BATCH_SOURCES) and "Timestamp" not in types:
            self._start_relay()

    def run(self, function: Callable[..., Any], iterator: Any) -> Any:
        """Calls the train function, and waits for the device."""
        self._in_python.clear()
        _running.reads = self
        try:
            results = function((self._relay and self._relayed(iterator)) or iterator)
        finally:
            _running.reads, self._end = None, time()
        if self._may_be_on_gpu:  # there the call returns at the last kernel's launch
            values = results.values() if type(results) is dict else ()
            on_gpu = [value for value in values if "GPU" in str(getattr(value, "device", ""))]
            self._may_be_on_gpu = bool(on_gpu)
            to_builtin(on_gpu[:1])
            self._end = time()
        return results

    def timing(self, timestamps: Sequence[float], steps: int) -> Timing:
        """Splits the last call."""
        in_graph = self._take()
        timing = self._stopwatch.timing(timestamps, input_time(in_graph or self._in_python, steps, self._end))
        if timing[0] is None:  # it was traced for this kind of batch while no callback was there
            self._start_relay()
        return timing

    def forget(self) -> None:
        """Drops the reads of a call that ran no step."""
        self._take()

    def phase(self) -> str | None:
        return "input" if self._timestamps and self._timestamps.is_waiting() else self._stopwatch.phase()

    def close(self) -> None:
        if self._relay:
            self._relay.release()

    def read(self, method: Callable[[Any], Any], iterator: Any) -> Any:
        if not tf.executing_eagerly():
            batch = method(iterator)
            held = self._trace_timestamps(batch) if self._needs_timestamps and not self._relay else None
            return batch if held is None else held
        asked = time()
        with self._stopwatch.reading():
            batch = method(iterator)
        self._in_python.append((asked, time()))
        return batch

    def _take(self) -> list[Read]:
        return self._timestamps.take() if self._timestamps else []

    @guarded
    def _trace_timestamps(self, batch: Any) -> Any:
        if private.in_xla():
            return None
        if not self._timestamps:
            self._timestamps = self._by_steps[self._steps] = _Timestamps(self._steps, self._replicas)
        ops = tf.compat.v1.get_default_graph().get_operations()
        with our_ops():
            arrived = self._timestamps.trace_around(next(x for x in reversed(ops) if x.type in BATCH_SOURCES))
            return held_until(arrived, batch)

    @guarded
    def _start_relay(self) -> None:
        if self._may_relay:
            self._may_relay, self._timestamps = False, _Timestamps(self._steps, 1)
            self._relay = _Relay(self._timestamps)

    @guarded
    def _relayed(self, iterator: Any) -> Any:
        relay, self._relay = self._relay, None  # a failure is not repeated
        iterator = relay and relay.in_place_of(iterator)
        self._relay = relay
        return iterator


class _Relay:
    def __init__(self, timestamps: _Timestamps) -> None:
        self._timestamps = timestamps
        self._functions: dict[str, dict[str, Any]] = {}
        self.release()

    def release(self) -> None:
        self._given = self._handed = None

    def in_place_of(self, iterator: Any) -> Any:
        if iterator is not self._given:
            self._given = self._handed = iterator
            if isinstance(iterator, tf.data.Iterator):
                self._handed = self._around(iterator)
            elif isinstance(iterator, tf.distribute.DistributedIterator):
                replicas = private.device_iterators(iterator)
                replicas[-1] = self._around(replicas[-1])  # its batch is the last to be made
        return self._handed

    def _around(self, iterator: Any) -> Any:
        handle, spec = tf.nest.flatten(iterator, expand_composites=True)[0], iterator.element_spec
        if "CPU" not in handle.device:  # a GPU's iterator runs its functions there, and a GPU has no clock op
            return iterator
        flat = private.flat_structure(spec)
        if (key := repr(flat)) not in self._functions:
            self._functions[key] = self._trace(flat)
        functions = self._functions[key]
        options = tf.data.Options()  # nothing may read ahead
        options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
        with tf.device(handle.device):
            dataset = tf.raw_ops.GeneratorDataset(
                init_func_other_args=[tf.constant(0)],
                next_func_other_args=[handle, *functions["next_func"].captured_inputs],
                finalize_func_other_args=[],
                **functions,
                **flat,
            )
            relay = iter(tf.data.experimental.from_variant(dataset, spec).with_options(options))
        relay.perfhooks_source = iterator  # its Python generator has to stay alive
        return relay

    def _trace(self, flat: dict[str, Any]) -> dict[str, Any]:
        @our_ops()
        def read(state: Any, handle: Any) -> Any:
            batch = tf.raw_ops.IteratorGetNext(iterator=handle, **flat)
            self._timestamps.trace_around(batch[0].op)
            return batch

        state, handle = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.resource)
        same = tf.function(lambda state: state, autograph=False).get_concrete_function(state)
        reader = tf.function(read, autograph=False).get_concrete_function(state, handle)
        for function in (same, reader):
            function.add_to_graph()
        return {"init_func": same, "next_func": reader, "finalize_func": same}


@cache
def _watch_iterators() -> None:
    """Wraps the class, since a `tf.function` makes an iterator of its own to trace with."""
    for kind in tf.data.Iterator.__subclasses__():
        for name in {"__next__", "get_next", "get_next_as_optional"} & vars(kind).keys():
            wrap(kind, name, _read)


def _read(method: Callable[[Any], Any], iterator: Any) -> Any:
    reads = getattr(_running, "reads", None)
    return method(iterator) if reads is None else reads.read(method, iterator)
