"""Chooses what the hook fetches beside one kind of `session.run`."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf

from ...core.errors import WrongArgument
from ...measure.engine import Engine
from ...measure.samples import leading_dimension
from ...measure.segment import Segment
from ...measure.stopwatch import ARRIVED, ENTERED, LEFT
from ...records import keys
from .. import private
from ..graph import progress
from ..graph.clock import determinism
from ..graph.ops import BATCH_SOURCES, ITERATOR_READS, ancestors, in_order, op_types
from ..graph.probe import GraphProbe
from ..graph.vectors import SCOPE, our_ops
from ..reading import Reading
from ..trace.shapes import add_shape, clusters_by_itself
from .tensors import NOT_IN_GRAPH
from .training_ops import find_learning_rate

_QUEUES = ("Unstage", "Dali")
_BATCHING_QUEUES = ("QueueDequeueMany", "QueueDequeueUpTo")
_EFFECTS = (
    "Assign",
    "Apply",
    "ScatterAdd",
    "ResourceScatter",
    "Random",
    "Normal",
    "PyFunc",
    "Print",
    "Summary",
)
_ARITHMETIC = {
    *("Const", "Identity", "Cast", "ReadVariableOp", "AddV2", "AddN", "Mul", "RealDiv", "DivNoNan"),
    *("Maximum", "Mean", "Sum", "VariableV2", "VarHandleOp"),
}
_OURS = re.compile(rf"{SCOPE}(?:_\d+)?/")
_extending = threading.RLock()


class ProbeConfig(NamedTuple):
    """What the probes of one session share."""

    graph: Any
    #: The tensors that the user has named.
    metrics: Mapping[str, Any]
    samples: Any
    #: The structure of the input function's batches, if it is known.
    element_spec: Any
    replicas: int
    is_distributed: bool
    #: What an Estimator reports by itself.
    estimator_results: Mapping[str, Any]
    has_one_thread: bool = False
    #: Whether the graph may run in another process, where no op can call this one's Python.
    is_remote: bool = False


class RunGraph(NamedTuple):
    """The ops that one kind of `session.run` executes, and the names of the tensors that it feeds."""

    ops: set[Any]
    fed: set[str]

    def extra_ops(self, tensor: Any) -> set[Any]:
        return ancestors([tensor], self.fed) - self.ops


class SessionProbe:
    """Adds ops only beside those that the run executes anyway, so it takes no batch and starts no collective.

    Without `adds_ops` it fetches the graph's own tensors, and there is no breakdown.
    """

    def __init__(
        self,
        run: RunGraph,
        loss: Any,
        config: ProbeConfig,
        engine: Engine,
        segment: Segment,
        *,
        adds_ops: bool,
    ) -> None:
        self._run, self._config, self._engine, self._segment = run, config, engine, segment
        self._ops = in_order(run.ops, config.graph)
        self._sources = [op for op in self._ops if op.type in BATCH_SOURCES]
        self._probe = probe = GraphProbe()
        self._counts_feeds = not self._sources and (config.samples is None or callable(config.samples))
        #: Whether the step waits for a batch inside the graph.
        self.reads_input = False
        self._add_metrics(loss)
        self._add_count(adds_ops)
        self.fetches: Any = probe.tensors()
        if adds_ops:
            with _extended(config.graph):
                if segment.mode == keys.TRAIN:
                    self._add_times()
                    if clusters_by_itself(private.session_config(segment.subject.session)):
                        reads = (op for op in self._sources if op.type in ITERATOR_READS)
                        fed = map(config.graph.get_tensor_by_name, sorted(run.fed))
                        add_shape(probe, [*(x for read in reads for x in read.outputs), *fed])
                self.fetches = probe.row()
        self._layout, self._has_row = probe.layout, adds_ops

    def read(self, results: Any, feeds: Any) -> Reading:
        reading = self._layout.read([results.tolist() if self._has_row else self._probe.row_from(results)])
        if reading.weights:  # an Estimator gives each batch's loss the same weight, whatever its size
            reading.weights.pop("loss", None)
        if self._counts_feeds and feeds and reading.count is None:
            count = self._config.samples
            reading.count = float(count(feeds)) if count else leading_dimension(feeds)
        return reading

    def _can_fetch(self, name: str, tensor: Any) -> bool:
        extra = self._run.extra_ops(tensor)
        if any(op.type in BATCH_SOURCES or op.type == "Placeholder" or "Dequeue" in op.type for op in extra):
            problem = "it needs an input that the step lacks"
        elif any(kind.startswith(("Horovod", "Collective")) for op in extra for kind in op_types(op)):
            problem = "it needs a collective that the step lacks"
        else:
            return True
        self._segment.explain(name, f"{tensor.name} is not fetched: {problem}.")
        self._engine.warnings.once(name, f"{name} is not logged: {problem}.")
        return False

    def _is_harmless(self, loss: Any) -> bool:
        """Whether a loss that the user has not asked for can be fetched without failing or changing anything.

        Training often skips a loss's last few ops, but it takes their gradients, so their inputs are valid.
        """
        kinds = {kind for op in self._run.extra_ops(loss) for kind in op_types(op)}
        if self._segment.mode == keys.TRAIN:
            return not any(word in kind for kind in kinds for word in _EFFECTS)
        return kinds <= _ARITHMETIC

    def _add_metrics(self, loss: Any) -> None:
        probe, mode, named = self._probe, self._segment.mode, self._config.metrics
        if "loss" not in named and loss is None and mode != keys.PREDICT:
            self._segment.explain("loss", 'No loss was found. Name it: metrics={"loss": tensor}.')
        elif "loss" not in named and loss is not None and not self._is_harmless(loss):
            loss = None
            self._segment.explain(
                "loss", 'The step does not compute it. Name it to have it run: metrics={"loss": tensor}.'
            )
        running = {variable.op for variable in self._config.graph.get_collection("metric_variables")}
        for name, tensor in (named if loss is None else {"loss": loss, **named}).items():
            if self._can_fetch(name, tensor) and not probe.add_mean(name, tensor, self._run.ops):
                probe.add_value(name, tensor)
                if tensor is not loss and not running.isdisjoint(ancestors([tensor])):
                    self._engine.mark_cumulative(self._segment, [name])
        for name, tensor in self._config.estimator_results.items():
            if name != "loss" and name not in named and isinstance(tensor, tf.Tensor):
                probe.add_mean(name, tensor, self._run.ops)
        wants_rate = mode == keys.TRAIN and keys.LEARNING_RATE not in named
        if wants_rate and (rate := find_learning_rate(self._ops)) is not None:
            probe.add_value(keys.LEARNING_RATE, rate)

    def _add_count(self, adds_ops: bool) -> None:
        config, engine, samples = self._config, self._engine, self._config.samples
        reads = [op for op in self._sources if op.type in ITERATOR_READS]
        if not self._sources and samples is None:
            reads = [op for op in self._ops if op.type.startswith(_BATCHING_QUEUES)]
        if samples is None:
            # Of several iterators, the first is only a guess, which takes a batch size to confirm it.
            if len(reads) == config.replicas or (reads and engine.settings.batch_size):
                batches = [read.outputs for read in reads[: config.replicas]]
                self._probe.count_batches(batches, smallest_only=not adds_ops)
        elif not callable(samples):
            if samples is not NOT_IN_GRAPH and self._can_fetch(keys.SAMPLES, samples):
                self._probe.count_by([samples])
        elif reads:
            with _extended(config.graph):
                self._probe.count_by([self._call_samples(read) for read in reads[: config.replicas]])

    def _call_samples(self, read: Any) -> Any:
        try:
            batch = _structured(read, self._config.element_spec)
            return tf.reduce_sum(
                tf.cast(self._engine.counter.call_function(batch, self._segment.mode), tf.float64)
            )
        except Exception as error:
            problem = f"samples= failed on the batch's tensors: {error!r}"
            if not (self._engine.run and self._engine.run.steps(keys.TRAIN)):
                raise WrongArgument(ValueError(problem)) from error
            self._engine.warnings.once("samples", f"{problem}. Training goes on.")
            return -1

    def _add_times(self) -> None:
        explain, config = self._segment.explain, self._config
        queues = [op for op in self._ops if "Dequeue" in op.type or op.type in _QUEUES]
        self.reads_input = bool(self._sources or queues)
        if config.is_remote and determinism().is_on:
            for key in keys.PART_KEYS[:3]:
                explain(
                    key, "Under op determinism, a session on a server can't read the clock inside a step."
                )
            return
        if not self.reads_input:
            explain("input_time", "The step reads no iterator. Time spent making feeds is host time.")
        elif config.has_one_thread:
            for key in ("input_time", "compute_time"):
                explain(
                    key, "With one inter-op thread, the batch's arrival can't be timed. Allow two or more."
                )
        else:
            self._probe.time_arrival([*self._sources, *queues])
        self._probe.time_communication(self._ops)
        if config.is_distributed and (reason := self._probe.layout.no_communication):
            explain("communication_time", reason)
            explain("compute_time", "It can't be told from communication.")


def progress_reader(session: Any) -> Callable[[], Sequence[float]]:
    """Reads `Progress.values` of a session from any thread, also while all of its own threads are blocked."""
    with _extended(session.graph):
        handles = [progress.session_variable(place) for place in (ARRIVED, ENTERED, LEFT)]
        zeros = [tf.raw_ops.AssignVariableOp(resource=each, value=np.float64(0)) for each in handles]
        values = [tf.raw_ops.ReadVariableOp(resource=each, dtype=tf.float64) for each in handles]
    on_this_thread = tf.compat.v1.RunOptions(inter_op_thread_pool=-1)
    session.run(zeros)

    def read() -> Sequence[float]:
        with _extending, suppress(RuntimeError, tf.errors.OpError):  # it may have been closed
            return list(session.run(values, options=on_this_thread))
        return [0.0] * len(values)

    return read


@contextmanager
def _extended(graph: Any) -> Iterator[None]:
    """Lets ops be added after `begin`: only a run's fetches tell which ops a step executes."""
    with _extending:  # several threads may run one session
        was_final = graph.finalized
        private.unfinalize(graph)
        graph.as_graph_def = partial(_users_graph_def, graph)
        try:
            with (
                graph.as_default(),
                graph.control_dependencies(None),
                graph.device(None),
                graph.name_scope(""),
                our_ops(),
            ):
                yield
        finally:
            if was_final:
                graph.finalize()


def _users_graph_def(graph: Any, *arguments: Any, **keywords: Any) -> Any:
    """Keeps our ops out of the graph that is saved with each checkpoint. A session does not read it."""
    definition = type(graph).as_graph_def(graph, *arguments, **keywords)
    for index in reversed([index for index, node in enumerate(definition.node) if _OURS.match(node.name)]):
        del definition.node[index]
    return definition


def _structured(read: Any, spec: Any) -> Any:
    """An iterator's outputs as the input function gave them, or else flat."""
    tensors = list(read.outputs)
    if spec is not None and len(tf.nest.flatten(spec)) == len(tensors):
        return tf.nest.pack_sequence_as(spec, tensors)
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
