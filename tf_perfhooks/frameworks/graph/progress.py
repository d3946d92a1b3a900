"""Ops that say how far a step has got while it runs, so that a hang can be given to a part."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from ...measure.stopwatch import BLOCKED, ENTERED, LEFT, Progress
from .. import private
from . import clock
from .collectives import exchanges
from .vectors import HOST, SCOPE, shared_with_numpy


@cache
def _shared() -> Any:
    tensor, array = shared_with_numpy(np.float64, len(Progress.values))
    array[:], Progress.values = Progress.values, array
    return tensor


def session_variable(place: int) -> Any:
    """A session can't share memory with NumPy, so it keeps each of `Progress.values` in a variable."""
    with tf.device(HOST):
        return tf.raw_ops.VarHandleOp(dtype=tf.float64, shape=[], shared_name=f"{SCOPE}_progress_{place}")


def note(place: int, now: Any) -> Any:
    """An op that writes a time to its place in `Progress.values`. In a session, something has to fetch it."""
    with tf.device(HOST):
        if not tf.inside_function():
            return tf.raw_ops.AssignVariableOp(resource=session_variable(place), value=now)
        op = tf.raw_ops.InplaceUpdate(x=_shared(), i=[place], v=tf.raw_ops.Pack(values=[now])).op
    private.run_out_of_order(op)
    return op


def time_collectives(ops: Sequence[Any]) -> tuple[Any, Any, Any]:
    """When the collectives would have begun as one stretch, when they ended, and the last `note`."""
    began = ended = None
    notes: list[Any] = []
    for exchange in exchanges(ops):
        ready = clock.timestamp_when_ready(exchange.inputs, notes)
        done = clock.timestamp_when_ready(exchange.outputs, [note(ENTERED, ready)])
        notes = [note(LEFT, done)]
        with tf.device(HOST):
            began, ended = ready if began is None else ready - (ended - began), done
    return began, ended, notes[0]


def add_blocked_time(ops: Sequence[Any]) -> None:
    """Has the function that is being traced add its time in collectives to `Progress.values`."""
    began, ended, _ = time_collectives(ops)
    with tf.device(HOST):
        added = tf.raw_ops.InplaceAdd(x=_shared(), i=[BLOCKED], v=tf.raw_ops.Pack(values=[ended - began]))
    private.run_out_of_order(added.op)
