"""The probe of a step's graph, for sessions and Keras alike: it packs a step's numbers into one row.

A row holds two lengths of the batch, four timestamps, each mean's total and count, and then the other values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...measure.samples import as_count
from ...measure.stopwatch import ARRIVED
from ...records.keys import Data
from .. import private
from ..guard import Unmeasurable
from ..reading import Reading
from . import clock, progress
from .collectives import executed
from .metrics import combination, mean_increments
from .ops import batched
from .vectors import HOST

_TIMES, _METRICS = slice(2, 6), 6


class RowLayout(NamedTuple):
    means: tuple[str, ...]
    values: tuple[str, ...]
    #: For each value, how the replicas' own combine.
    combinations: tuple[str, ...]
    replicas: int
    #: Why the step's communication is not timed.
    no_communication: str | None

    def read(self, rows: Sequence[list[float]]) -> Reading:
        """Takes a row from each of this process's replicas."""
        row = first = rows[0]
        if len(rows) > 1:
            row = [sum(column) for column in zip(*rows)]
        metrics: Data = {}
        weights = {}
        at = _METRICS
        for name in self.means:
            weights[name] = weight = row[at + 1]
            metrics[name] = row[at] / weight if weight else None
            at += 2
        if self.replicas > 1:
            for name, how, values in zip(self.values, self.combinations, list(zip(*rows))[at:]):
                metrics[name] = self._of_whole_batch(how, values, [each[0] for each in rows])
        elif self.values:
            metrics.update(zip(self.values, row[at:]))
        count = as_count(row[0])
        return Reading(
            metrics, weights, count, count if row[1] == row[0] else as_count(row[1]), first[_TIMES]
        )

    def _of_whole_batch(self, how: str, values: Sequence[float], counts: list[float]) -> float | None:
        if how in ("max", "min"):
            return max(values) if how == "max" else min(values)
        if how == "sum":  # scaled so that the mean over the workers is the job's
            return sum(values) * self.replicas / len(values)
        if min(counts) < 0 or not sum(counts) or len(set(values)) == 1:
            return values[0]
        if how == "unknown":
            return None
        return sum(value * count for value, count in zip(values, counts) if count) / sum(counts)


class _Length(NamedTuple):
    tensor: Any


class GraphProbe:
    """Collects a step's numbers. Each column is a list of terms to add up: numbers, tensors or lengths."""

    def __init__(self, replicas: int = 1) -> None:
        self._replicas = replicas
        self._counts: list[list[Any]] = [[-1], [-1]]
        self._times = [0.0] * 4  # long before any step. NaN would trip a user's checks of the graph
        self._means: dict[str, tuple[list[Any], list[Any]]] = {}
        self._values: dict[str, tf.Tensor | float] = {}
        self._combinations: dict[str, str] = {}
        self._no_communication: str | None = None
        self._notes: list[Any] = []

    @property
    def layout(self) -> RowLayout:
        return RowLayout(
            tuple(self._means),
            tuple(self._values),
            tuple(self._combinations.values()),
            self._replicas,
            self._no_communication,
        )

    def count_by(self, counts: Iterable[Any]) -> None:
        """Takes the results of `samples=`."""
        self._counts[0] = list(counts)

    def count_batches(self, batches: Sequence[Sequence[Any]], *, smallest_only: bool = False) -> None:
        """Takes each replica's tensors. `smallest_only` is for where counting them means fetching them."""
        if not all(found := [batched(tensors) for tensors in batches]):
            return
        if smallest_only:
            found = [[min(tensors, key=_cost_of_fetching)] for tensors in found]
        self._counts[0] = [_length(tensors[0]) for tensors in found]
        if len(found[0]) > 1:
            self._counts[1] = [_length(tensors[-1]) for tensors in found]

    def add_mean(self, name: str, tensor: Any, executed: Any = None) -> bool:
        """If `tensor` is a running mean that the ops `executed` add to, takes the step's own value."""
        increments = mean_increments(tensor)
        if increments and (executed is None or all(x.op in executed for side in increments for x in side)):
            self._means[name] = increments
        return name in self._means

    def add_value(self, name: str, tensor: Any, *, is_replicas_own: bool = False) -> None:
        self._values[name] = tensor
        is_combined = is_replicas_own and self._replicas > 1
        self._combinations[name] = combination(tensor, self._replicas) if is_combined else "mean"

    def time_request(self, reads: Sequence[Any]) -> None:
        """Notes the time before the batch is read. It changes the `reads`, so they must not have run yet."""
        asked = clock.timestamp()
        for read in reads:
            private.run_after(read, [asked.op])
        self._times[0] = asked

    def time_arrival(self, reads: Sequence[Any]) -> Any:
        self._times[1] = clock.timestamp(reads)
        self._notes.append(progress.note(ARRIVED, self._times[1]))
        return self._times[1]

    def time_communication(self, ops: Sequence[Any], results: Any = ()) -> None:
        """Takes the ops that a session runs, or all of a function's with what it returns."""
        try:
            *self._times[2:], note = progress.time_collectives(
                executed(ops, results) if tf.inside_function() else ops
            )
            self._notes.append(note)
        except Unmeasurable as reason:
            self._no_communication = str(reason)

    def row(self, *, on_host: bool = True) -> Any:
        """One float64 vector, which is much cheaper to fetch than its numbers.

        Each is cast by itself, since the mixed-precision rewrite spreads through an op that joins them.
        """
        columns = [[_traced(term) for term in column] for column in self._columns()]
        with tf.device(HOST if on_host else ""):
            scalars = [[_scalar(term) for term in column] for column in columns]
            row = tf.stack([tf.add_n(terms) if len(terms) > 1 else terms[0] for terms in scalars])
        if self._notes and not tf.inside_function():
            private.run_after(row.op, self._notes)
        return row

    def tensors(self) -> list[Any]:
        """What to fetch for `row_from`, which needs no op of ours."""
        terms = (term for column in self._columns() for term in column)
        return [x.tensor if type(x) is _Length else x for x in terms if type(x) is _Length or tf.is_tensor(x)]

    def row_from(self, fetched: Iterable[Any]) -> list[float]:
        arrays = map(np.asarray, fetched)

        def number(term: Any) -> float:
            if type(term) is _Length:
                return (*next(arrays).shape, -1)[0]
            return float(term if isinstance(term, (int, float)) else next(arrays).mean(dtype=np.float64))

        return [sum(map(number, column)) for column in self._columns()]

    def _columns(self) -> list[list[Any]]:
        means = [side for increments in self._means.values() for side in increments]
        return [*self._counts, *([x] for x in self._times), *means, *([x] for x in self._values.values())]


def _cost_of_fetching(tensor: Any) -> float:
    size = tensor.shape[1:].num_elements() if tensor.shape.rank and tensor.dtype != tf.string else None
    return size or math.inf


def _length(tensor: Any) -> Any:
    fixed = tf.compat.dimension_value(tensor.shape[0]) if tensor.shape.rank else None
    return _Length(tensor) if fixed is None else fixed


def _traced(term: Any) -> Any:
    if type(term) is not _Length:
        return term
    with tf.device(None):  # so that it goes where the tensor is, whatever its type
        if isinstance(term.tensor, tf.RaggedTensor):
            return term.tensor.nrows()
        shape = tf.shape(term.tensor)
        if term.tensor.shape.rank is None:
            return tf.concat([shape, [-1]], 0)[0]
        return tf.unstack(shape)[0]  # cheaper than a slice


def _scalar(term: Any) -> Any:
    """An array gives its mean."""
    number = tf.cast(term, tf.float64) if tf.is_tensor(term) else tf.constant(term, tf.float64)
    return number if number.shape.rank == 0 else tf.reduce_mean(number)
