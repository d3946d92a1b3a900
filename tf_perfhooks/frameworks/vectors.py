"""Float64 vectors that a `tf.function` writes and Python reads. No model or strategy tracks them."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from .stamps import SCOPE, run_out_of_order

_LARGEST_CONSTANT = 128  # a function takes a copy of a tensor up to this size, and shares a larger one


class HostVector:
    """Written in place in memory that NumPy shares, so that reading it takes no op. Not for XLA."""

    def __init__(self, size: int) -> None:
        with tf.init_scope(), tf.device("/device:CPU:0"):
            self._rows = tf.constant(np.zeros((_LARGEST_CONSTANT // size + 1, size)))
        self.read = np.asarray(memoryview(self._rows))[0].tolist

    def traced(self) -> Any:
        with tf.device("/device:CPU:0"):
            return self._rows[0]

    def write(self, vector: Any) -> None:
        with tf.device("/device:CPU:0"):
            run_out_of_order(tf.raw_ops.InplaceUpdate(x=self._rows, i=[0], v=vector[None]).op)


class DeviceVector:
    """A variable, which XLA can write, and which a loop's turns write in order."""

    def __init__(self, size: int) -> None:
        with tf.init_scope():
            self._variable = ResourceVariable(tf.zeros([size], tf.float64), trainable=False, name=SCOPE)

    def read(self) -> Any:
        return tf.raw_ops.ReadVariableOp(resource=self._variable.handle, dtype=tf.float64)._numpy().tolist()

    def traced(self) -> Any:
        return self._variable.read_value()

    def write(self, vector: Any) -> None:
        self._variable.assign(vector, read_value=False)
