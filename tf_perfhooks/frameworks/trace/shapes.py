"""Tells batches apart by their shapes, since XLA compiles a step again for each new one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ...records import keys
from ..graph.probe import GraphProbe

_PRIME, _FACTOR = 1_000_003, 1009  # their product fits an int32, and the result a float32


def clusters_by_itself(session_config: Any = None) -> bool:
    """Whether XLA's auto-clustering is on."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if "auto_jit=" in flags and "auto_jit=0" not in flags:
        return "auto_jit=-1" not in flags
    if session_config is not None:
        return bool(session_config.graph_options.optimizer_options.global_jit_level > 0)
    return bool(tf.config.optimizer.get_jit())


def add_shape(probe: GraphProbe, tensors: Iterable[Any]) -> None:
    """Adds a number for the batch's shape to the step's row, unless the graph has fixed all of it."""
    number: Any = None
    for tensor in tensors:
        if isinstance(tensor, tf.Tensor) and tensor.shape.rank and not tensor.shape.is_fully_defined():
            for size, fixed in zip(tf.unstack(tf.shape(tensor)), tensor.shape.as_list()):
                if fixed is None:
                    number = size if number is None else number % _PRIME * _FACTOR + size
    if number is not None:
        probe.add_value(keys.SHAPE, number % _PRIME)
