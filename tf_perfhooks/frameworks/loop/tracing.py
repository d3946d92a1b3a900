"""Adds the graph's probe to a hand-written step at the end of its trace, when all of its ops are known."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import tensorflow as tf

from ...core.errors import Warnings
from ...measure import loop
from .. import private
from ..graph import progress
from ..graph.collectives import computes, executed, is_collective, is_untimed
from ..graph.ops import BATCH_SOURCES, ancestors, op_types, producer
from ..graph.probe import GraphProbe
from ..graph.vectors import HostTotals, our_ops
from ..guard import Unmeasurable, guarded
from . import losses, stack
from .eager import is_horovods
from .private import before_traces_end
from .stack import RowKind, StepBody, Traced

SEVERAL_LOSSES = "The step differentiates several losses. Log them by name with Profiler.log."
_IN_XLA = "XLA can't read the clock inside a step. Leave the collectives outside the compiled function."

bodies: weakref.WeakKeyDictionary[Any, list[StepBody]] = weakref.WeakKeyDictionary()
#: The graphs with a `mark`, whose collectives are timed wherever the mark is.
marked: weakref.WeakSet[Any] = weakref.WeakSet()


@contextmanager
def timing_nested() -> Iterator[None]:
    """Functions and loops that are traced in the block time their own collectives."""
    watch_traces()
    thread = stack.current()
    thread.times_nested += 1
    try:
        yield
    finally:
        thread.times_nested -= 1


class _Tracer:
    def __init__(self) -> None:
        self._warnings = Warnings()
        #: Whether any function may turn out to be a step.
        self.finds_steps = False
        before_traces_end(self._probe)

    @guarded
    def _probe(self, graph: Any) -> None:
        thread, steps = stack.current(), bodies.pop(graph, [])
        steps = [step for step in steps if step.replicas > 1] or steps  # not the function around them
        function, traced = thread.calls[-1] if thread.calls else (None, Traced())
        is_wanted = self.finds_steps or graph in marked or any(each.is_step for _, each in thread.calls)
        is_wanted = is_wanted or bool((active := loop.active()) and active.has_calls)
        if not (thread.times_nested or (is_wanted and not thread.is_in_keras())):
            return
        if thread.is_exporting or private.is_saving():
            return
        if is_horovods(function) or (graph.name.startswith("Dataset_") and not steps):
            return
        results = _results(graph)
        ops = executed(graph.get_operations(), results)
        if private.in_xla():
            _note_compiled(traced, steps, ops, results)
            return
        with our_ops():
            reads = [op for op in ops if op.type in BATCH_SOURCES]
            for step in steps:
                _add_row(traced, step, reads, ops, results)
            if reads and traced.is_step:
                _time_reads(traced, reads)
            # From outside, a branch or a function that only exchanges is timed as one collective.
            is_whole = bool(steps) or not graph.outer_graph.building_function
            if any(map(is_untimed, ops)) and (is_whole or any(computes(op_types(op)) for op in ops)):
                try:
                    progress.add_blocked_time(ops)
                    traced.is_probed = True
                except Unmeasurable as reason:
                    traced.no_communication = str(reason)


watch_traces = cache(_Tracer)


def _results(graph: Any) -> Any:
    """What a function returns, before the copies that wait for all of its effects, which ours are among."""

    def original(x: Any) -> Any:
        return x.op.inputs[0] if isinstance(x, tf.Tensor) and x.op.type == "Identity" else x

    return tf.nest.map_structure(original, graph.structured_outputs)


def _loss(traced: Traced, step: StepBody, results: Any) -> Any:
    results = results if step.results is None else step.results
    targets = losses.distinct(step.targets)
    if len(targets) == 1:
        return losses.graph_loss(targets[0], results)
    if targets and not isinstance(results, dict):
        traced.no_loss = SEVERAL_LOSSES
        return None
    return losses.returned_loss(results)


def _note_compiled(traced: Traced, steps: list[StepBody], ops: list[Any], results: Any) -> None:
    """XLA takes no op of ours, so the loss has to be among the function's results."""
    traced.is_compiled = True
    if any(map(is_collective, ops)):
        traced.no_communication = _IN_XLA
    for step in steps:
        if (loss := _loss(traced, step, results)) is not None:
            flat = enumerate(tf.nest.flatten(results))
            found = (at for at, x in flat if isinstance(x, tf.Tensor) and producer(x) is producer(loss))
            traced.loss_index = next(found, None)
    if steps and traced.loss_index is None and not traced.no_loss:
        traced.no_loss = "Under XLA, only a loss that the compiled function returns can be read."


def _add_row(traced: Traced, step: StepBody, reads: list[Any], ops: list[Any], results: Any) -> None:
    probe, loss = GraphProbe(step.replicas), _loss(traced, step, results)
    if loss is not None and not any(map(is_collective, ancestors([loss]).difference(ops))):
        probe.add_value("loss", loss, is_replicas_own=True)
    batch = [x for x in tf.nest.flatten(step.batch) if isinstance(x, (tf.Tensor, tf.RaggedTensor))]
    if not batch and len(reads) == step.replicas:
        batch = _read_tensors(reads[step.replica])
    elif not batch and loss is not None and loss.graph.name.startswith("Dataset_"):  # a loop's body
        used, captured = ancestors([loss]), set(map(id, loss.graph.internal_captures))
        batch = [x for x in loss.graph.inputs if x.op in used and id(x) not in captured]
    probe.count_batches([batch])
    _append(traced, probe, step.replica, step.source)


def _read_tensors(read: Any) -> list[Any]:
    """Those of a read that may find no batch are not there when it finds none."""
    return [] if read.type == "IteratorGetNextAsOptional" else list(read.outputs)


def _time_reads(traced: Traced, reads: list[Any]) -> None:
    probe, reads = GraphProbe(), [op for op in reads if not ancestors(op.inputs).intersection(reads)]
    users = {user for op in reads for tensor in op.outputs for user in tensor.consumers()}
    probe.time_request(reads)
    arrived = probe.time_arrival(reads)
    for user in users:  # so that the timestamp can't run late
        private.run_after(user, [arrived.op])
    _append(traced, probe, 0, None)


def _append(traced: Traced, probe: GraphProbe, replica: int, source: object) -> None:
    row, kind = probe.row(), RowKind(probe.layout, replica, source)
    if kind not in traced.rows:
        traced.rows[kind] = HostTotals(row.shape[0])
    traced.rows[kind].add(row)
    traced.is_probed = True
