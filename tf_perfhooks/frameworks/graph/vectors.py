"""Rows of float64 that a `tf.function` appends to and Python reads. No model or strategy tracks them.

`read` gives the count of rows so far, and then the numbers of the last few.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from .. import private

SCOPE = "perfhooks"
HOST = "/device:CPU:0"
_LARGEST_COPIED = 128  # a function takes a copy of a tensor up to this size, and shares a larger one


@contextmanager
def our_ops() -> Iterator[None]:
    """Names the ops made in the block, and keeps them from debugging tools and from XLA's automatic clusters.

    A cluster more would draw on XLA's random seeds, and a timestamp would wait for a whole cluster.
    """
    outside_clusters = nullcontext() if private.in_xla() else tf.xla.experimental.jit_scope(False)
    skipped_before = private.skip_op_callbacks(True)
    try:
        with tf.name_scope(SCOPE), outside_clusters:
            yield
    finally:
        private.skip_op_callbacks(skipped_before)


def shared_with_numpy(dtype: Any, size: int) -> tuple[Any, Any]:
    """A tensor of zeros for a function to capture, and a writable array of its first `size` elements."""
    with tf.init_scope(), tf.device(HOST):
        tensor = tf.constant(np.zeros(max(size, _LARGEST_COPIED + 1), dtype))
    address = np.asarray(memoryview(tensor)).ctypes.data
    memory = (np.ctypeslib.as_ctypes_type(dtype) * size).from_address(address)
    return tensor, np.ctypeslib.as_array(memory)


class HostVector:
    """Keeps one row, in memory that NumPy shares, so that reading it takes no op. Not for XLA."""

    def __init__(self, width: int) -> None:
        self._places = list(range(1, 1 + width))
        self._tensor, self._array = shared_with_numpy(np.float64, 1 + width)

    def read(self) -> Any:
        return self._array.tolist()

    def append(self, row: Any) -> None:
        with tf.device(HOST):
            written = tf.raw_ops.InplaceUpdate(x=self._tensor, i=self._places, v=row)
            # Counted after the write, so that a step which finds no batch is not counted.
            private.run_out_of_order(tf.raw_ops.InplaceAdd(x=written, i=[0], v=np.ones(1)).op)


class HostTotals:
    """Adds up rows in memory that NumPy shares, for a function that may run many steps in one call."""

    def __init__(self, width: int) -> None:
        self._tensor, self._array = shared_with_numpy(np.float64, 1 + width)

    def take(self) -> tuple[int, list[float]]:
        """The count of rows since the last call, and their sums."""
        count, *sums = self._array.tolist()
        if count:
            self._array.fill(0)
        return int(count), sums

    def add(self, row: Any) -> None:
        with tf.device(HOST):
            counted = tf.concat([np.ones(1), row], 0)
            added = tf.raw_ops.InplaceAdd(x=self._tensor, i=list(range(len(self._array))), v=counted)
        private.run_out_of_order(added.op)


class DeviceVector:
    """Keeps `depth` rows in a variable, which XLA can write, and which a loop's turns write in order."""

    def __init__(self, width: int, depth: int) -> None:
        self._width = width
        with tf.init_scope():
            self._variable = private.untracked_variable(tf.zeros([1 + width * depth], tf.float64), SCOPE)

    def read(self) -> Any:
        return tf.raw_ops.ReadVariableOp(resource=self._variable.handle, dtype=tf.float64).numpy().tolist()

    def append(self, row: Any) -> None:
        old = self._variable.read_value()
        self._variable.assign(tf.concat([old[:1] + 1, old[1 + self._width :], row], 0), read_value=False)
