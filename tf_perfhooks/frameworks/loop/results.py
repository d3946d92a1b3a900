"""Reads what a hand-written step has left behind: its functions' rows, or the tensors of an eager run."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import tensorflow as tf

from ...measure.loop_step import StepCall
from . import losses
from .stack import StepBody, Traced
from .tracing import SEVERAL_LOSSES


def read_rows(call: StepCall, traced: Traced, results: Any) -> None:
    call.no_loss, call.no_communication = traced.no_loss, traced.no_communication
    replicas = defaultdict(list)
    for kind, totals in traced.rows.items():
        runs, row = totals.take()
        if runs and kind.source is None:
            asked, arrived, *_ = kind.layout.read([row]).times
            call.waited = (call.waited or 0.0) + max(arrived - asked, 0.0)
        elif runs:
            replicas[kind.source, kind.layout, runs].append([x / runs for x in row])
    for (source, layout, runs), rows in replicas.items():
        reading = layout.read(rows)
        if source is next(iter(replicas))[0]:  # another function of the same step has the same batch
            call.steps, call.counts = runs, (reading.count, reading.other_count)
        if reading.metrics:
            call.losses.append((source, reading.metrics["loss"]))
    if traced.loss_index is not None and not replicas:
        call.losses.append((None, losses.mean(tf.nest.flatten(results)[traced.loss_index])))


def read_bodies(call: StepCall, bodies: list[StepBody], results: Any) -> None:
    """Bodies are a step's replicas, or the batches that it accumulates."""
    bodies = [body for body in bodies if body.replicas == 1] or bodies  # the one around them has the total
    first, last = zip(*(body.counts for body in bodies))
    if None not in first:
        call.counts = (sum(first), sum(last))
    values = []
    for body in bodies:
        returned, targets = results if body.results is None else body.results, losses.distinct(body.targets)
        if len(targets) == 1:
            values.append(losses.eager_loss(targets[0], returned))
        elif targets and not isinstance(returned, dict):
            call.no_loss = SEVERAL_LOSSES
        elif (loss := losses.returned_loss(returned)) is not None:
            values.append(losses.mean(loss))
    if bodies[0].replicas > 1:
        call.no_loss = "Eagerly, the replicas' losses can't be combined. Log strategy.reduce's result."
    elif len(values) == len(bodies):
        call.losses.append((bodies[0].source, float(np.mean(values))))
