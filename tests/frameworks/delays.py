import time

import tensorflow as tf


def sleep(x, seconds):
    """`x`, after a delay inside the graph."""
    return tf.ensure_shape(tf.numpy_function(lambda x: (time.sleep(seconds), x)[1], [x], x.dtype), x.shape)


def unprefetched(dataset):
    """Without the prefetching that TensorFlow adds by itself, which would hide a part of each wait."""
    options = tf.data.Options()
    if hasattr(options.experimental_optimization, "inject_prefetch"):
        options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


class Work(tf.compat.v1.train.SessionRunHook):
    """Makes each run take `seconds` on a clock that the test moves."""

    def __init__(self, clock, seconds):
        self.clock, self.seconds = clock, seconds

    def before_run(self, run_context):
        self.clock.advance(self.seconds)
