"""Puts the graph's probe into a Keras step on the TensorFlow backend, by wrapping the step for one call.

A function that was traced before is never traced again, since that would restart its seeded random ops.
It then writes no row, and `RunningMeans` serves instead.
"""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from ...core.errors import WrongArgument
from ...core.values import to_builtin
from ...measure.engine import Engine
from ...measure.samples import leading_dimension
from ...records import keys
from .. import private
from ..graph.ops import BATCH_SOURCES
from ..graph.probe import GraphProbe, RowLayout
from ..graph.vectors import DeviceVector, HostVector, our_ops
from ..guard import guarded
from ..loop.eager import watch_collectives
from ..loop.tracing import timing_nested
from ..reading import Reading
from ..trace.shapes import add_shape, clusters_by_itself
from . import optimizer
from .dependencies import Dependencies, handles
from .exact_means import AroundUpdates
from .means import RunningMeans, all_metrics
from .train_function import is_made_by_keras, traced_graphs

#: Keras's own word for each mode, as in `test_step` and `test_function`.
KERAS_MODES = {keys.TRAIN: "train", keys.EVAL: "test", keys.PREDICT: "predict"}
_as_written = tf.autograph.experimental.do_not_convert


class TracedStep(NamedTuple):
    layout: RowLayout
    #: The `samples=` function that it was traced with.
    counter: object
    cumulative: frozenset[str]
    #: The results that are not in the row, and have to come from Keras's logs.
    left_out: frozenset[str]


class Rows:
    """The last few rows that a graph has written."""

    def __init__(self, width: int, depth: int, *, on_host: bool) -> None:
        self.width, self.depth = width, depth
        self.vector = HostVector(width) if on_host else DeviceVector(width, depth)
        self._seen = 0.0

    def count_new(self) -> int:
        return int(self.vector.read()[0] - self._seen)

    def new(self) -> list[list[float]]:
        vector = self.vector.read()
        new, self._seen = int(vector[0] - self._seen), vector[0]
        if new == 1:
            return [vector[-self.width :]]
        starts = range(len(vector) - new * self.width, len(vector), self.width) if new <= self.depth else ()
        return [vector[start : start + self.width] for start in starts]


@dataclass
class _StepCall:
    """One call of the model's step, which traces it or runs it eagerly."""

    data: Any
    probe: GraphProbe | None = None
    is_timed: bool = False
    updates: AroundUpdates | None = None
    undoing: ExitStack = field(default_factory=ExitStack)


# A traced function outlives the callback that was there for its trace, and serves later ones.
_rows: weakref.WeakKeyDictionary[Any, dict[str, dict[Any, Rows]]] = weakref.WeakKeyDictionary()


class KerasProbe:
    def __init__(
        self, model: Any, mode: str, engine: Engine, means: RunningMeans, *, is_distributed: bool
    ) -> None:
        self._is_distributed = is_distributed
        self._model, self._mode, self._engine, self._means = model, mode, engine, means
        self._warnings, self._settings = engine.warnings, engine.settings
        self._counter = engine.counter.function_id
        self._learning_rate = optimizer.LearningRate(model)
        self._method = f"{KERAS_MODES[mode]}_step"
        self.depth = int(to_builtin(private.steps_per_execution(model)))
        #: What the last rows came from. None for steps that ran eagerly.
        self.traced: TracedStep | None = None
        self._hides_a_function = False
        self._eager: list[Reading] | None = []
        self._rows = _rows.setdefault(model, {}).setdefault(mode, {})
        for rows in self._rows.values():
            rows.new()

    def attach(self) -> None:
        model = self._model
        if stale := getattr(
            vars(model).get(self._method), "perfhooks_probe", None
        ):  # left by a call that raised
            stale.detach()
        self._original, step = vars(model).get(self._method), getattr(model, self._method)

        self._hides_a_function = hasattr(step, "get_concrete_function")

        def probed_step(*arguments: Any, **keywords: Any) -> Any:
            if keywords or len(arguments) != 1:  # the user's own call
                return step(*arguments, **keywords)
            call = _StepCall(arguments[0])
            self._before(call)
            try:
                results = step(call.data)
            finally:
                self._undo(call)
            self._after(call, results)
            return results

        probed_step.perfhooks_probe = self  # type: ignore[attr-defined]
        vars(model)[self._method] = probed_step  # past Keras's tracking of attributes
        if private.binds_its_step_early(model) and self._mode != keys.PREDICT:
            function = getattr(model, f"{KERAS_MODES[self._mode]}_function")
            if is_made_by_keras(function) and not traced_graphs(function):
                getattr(model, f"make_{KERAS_MODES[self._mode]}_function")(force=True)

    def detach(self) -> None:
        self._eager = None
        if getattr(vars(self._model).get(self._method), "perfhooks_probe", None) is self:
            del vars(self._model)[self._method]
            if self._original is not None:
                vars(self._model)[self._method] = self._original

    def new_readings(self) -> list[Reading]:
        """The steps since the last call, over all of this process's replicas."""
        if self._eager:
            readings, self._eager = self._eager, []
            return readings
        replicas: list[list[list[float]]] = []
        for (step, *_), rows in self._rows.items():
            if new := rows.new():
                self.traced = self.traced if replicas else step  # the first replica's is the timed one
                replicas.append(new)
        if replicas and self._hides_a_function:  # a SavedModel has to find it, and the trace is done
            self._hides_a_function = False
            self.detach()
        if not replicas or self.traced is None:
            return []
        readings = list(map(self.traced.layout.read, zip(*replicas)))
        for reading in readings if self.traced.counter != self._counter else ():
            reading.count = reading.other_count = None
        return readings

    @_as_written  # type: ignore[untyped-decorator]
    @guarded
    def _before(self, call: _StepCall) -> None:
        segments = self._engine.run.segments if self._engine.run and self._eager is not None else ()
        if segments and segments[-1].mode != self._mode:  # such as a test step that calls the train step
            return
        if tf.executing_eagerly():
            if self._is_distributed and self._settings.breakdown:
                watch_collectives()
            if self._eager is not None and not tf.distribute.has_strategy():
                call.updates = AroundUpdates(self._model, self._means.exact)
                call.undoing.callback(call.updates.undo)
        elif self._settings.breakdown or self._settings.samples:
            is_compiled, context = private.in_xla(), tf.distribute.get_replica_context()
            call.probe = GraphProbe(context.num_replicas_in_sync)
            can_be_timed = (
                self._mode == keys.TRAIN and not is_compiled and not private.replica_number(context)
            )
            call.is_timed = self._settings.breakdown and can_be_timed
            if call.is_timed and self._is_distributed:
                call.undoing.enter_context(timing_nested())
            if call.is_timed and self.depth == 1:
                with our_ops():
                    call.data = _time_input(call.probe, call.data)

    @_as_written  # type: ignore[untyped-decorator]
    @guarded
    def _undo(self, call: _StepCall) -> None:
        call.undoing.close()

    @_as_written  # type: ignore[untyped-decorator]
    @guarded
    def _after(self, call: _StepCall, results: Any) -> None:
        results = results if self._mode != keys.PREDICT and isinstance(results, dict) else {}
        if call.probe:
            with our_ops():
                self._trace_row(call, call.probe, results)
        elif call.updates and self._eager is not None:
            self._eager.append(self._read_eagerly(call.data, call.updates, results))

    def _read_eagerly(self, data: Any, updates: AroundUpdates, results: Any) -> Reading:
        has_new_metrics = len(list(all_metrics(self._model))) != len(updates.metrics)
        own = [name for name, value in results.items() if not has_new_metrics and updates.is_own(value)]
        reading = self._means.read(results, own)
        if has_new_metrics:  # Keras 2 makes them in the first step, and the next step will tell
            self._means.cumulative.clear()
        if self._settings.samples:
            reading.count = to_builtin(self._count(data))
        else:
            reading.count, reading.other_count = leading_dimension(data), leading_dimension(data, last=True)
        if self._mode == keys.TRAIN and (rate := self._learning_rate.read()) is not None:
            reading.metrics.setdefault(keys.LEARNING_RATE, rate)
        return reading

    def _trace_row(self, call: _StepCall, probe: GraphProbe, results: Any) -> None:
        graph = tf.compat.v1.get_default_graph()
        if call.is_timed:
            probe.time_communication(graph.get_operations(), results)
        scalars = {
            name: value
            for name, value in results.items()
            if getattr(value, "graph", None) is graph
            and value.shape.num_elements() == 1
            and value.dtype != tf.string
        }
        left_out, cumulative = results.keys() - scalars.keys(), set()
        if others := {name: value for name, value in scalars.items() if not probe.add_mean(name, value)}:
            dependencies = Dependencies(graph, self._model)
            for name, value in others.items():
                if dependencies.is_mean(value):  # it is updated inside a function or a branch
                    left_out.add(name)
                    continue
                is_own = dependencies.is_own(value)
                probe.add_value(name, value, is_replicas_own=is_own)
                if not is_own:
                    cumulative.add(name)
        if self._mode == keys.TRAIN and keys.LEARNING_RATE not in results:
            self._trace_learning_rate(probe, graph)
        if self._mode == keys.TRAIN and (private.in_xla() or clusters_by_itself()):
            add_shape(probe, tf.nest.flatten(call.data))
        if self._settings.samples:
            count = self._count(call.data)
            probe.count_by([-1 if count is None else count])
        else:
            probe.count_batches([[x for x in tf.nest.flatten(call.data) if tf.is_tensor(x)]])
        on_host = self.depth == 1 and not private.in_xla()
        row = probe.row(on_host=on_host)
        step = TracedStep(probe.layout, self._counter, frozenset(cumulative), frozenset(left_out))
        key = (step, self.depth, on_host, private.replica_number(tf.distribute.get_replica_context()))
        if key not in self._rows:
            self._rows[key] = Rows(row.shape[0], self.depth, on_host=on_host)
        self._rows[key].vector.append(row)

    @guarded
    def _trace_learning_rate(self, probe: GraphProbe, graph: Any) -> None:
        counter = optimizer.iterations(self._model)
        if counter is None or handles([counter]).isdisjoint(id(outer) for outer, _ in graph.captures):
            return  # the step does not use the model's optimizer

        def last_step() -> Any:
            return tf.maximum(tf.convert_to_tensor(counter) - 1, 0)

        rate = self._learning_rate.of_step(last_step, lambda x: tf.cast(tf.convert_to_tensor(x), tf.float32))
        if rate is not None:
            probe.add_value(keys.LEARNING_RATE, rate)

    def _count(self, data: Any) -> Any:
        try:
            return tf.reduce_sum(tf.cast(self._engine.counter.call_function(data, self._mode), tf.float64))
        except Exception as error:
            run = self._engine.run
            if self._eager is not None and run and not any(map(run.steps, keys.PREFIXES)):
                raise WrongArgument(ValueError(f"samples= failed on the first batch: {error!r}")) from error
            self._warnings.once("samples", f"samples= failed with {error!r}. Training goes on.")
            return None


def _time_input(probe: GraphProbe, data: Any) -> Any:
    graph = tf.compat.v1.get_default_graph()
    reads = [op for op in graph.get_operations() if op.type in BATCH_SOURCES]
    if reads:
        probe.time_request(reads)
    elif graph.outer_graph.building_function and (dense := list(filter(_is_dense, tf.nest.flatten(data)))):
        reads = [tf.identity(dense[0]).op]
    else:  # it is read in Python, where `IteratorReads` times it
        return data
    return held_until(probe.time_arrival(reads), data)


def _is_dense(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype != tf.string


def held_until(arrived: Any, data: Any) -> Any:
    """The batch, held back until its timestamp has been taken, so that the timestamp can't run late."""
    flat = tf.nest.flatten(data)
    dense = [index for index, x in enumerate(flat) if _is_dense(x)]
    if dense:
        with tf.device(flat[dense[0]].device):
            held = tf.raw_ops.IdentityN(input=[flat[index] for index in dense])
        private.hide_from_rewrites(held[0].op)
        private.run_after(held[0].op, [arrived.op])
        for index, tensor in zip(dense, held):
            flat[index] = tensor
    return tf.nest.pack_sequence_as(data, flat)
