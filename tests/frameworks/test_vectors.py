import contextlib

import pytest
import tensorflow as tf

from tf_perfhooks.frameworks.graph.vectors import DeviceVector, HostVector


@pytest.mark.parametrize("width", [1, 300])
@pytest.mark.parametrize("make", [HostVector, lambda width: DeviceVector(width, 1)], ids=["host", "device"])
def test_a_step_that_finds_no_batch_is_not_counted(make, width):
    vector, batches = make(width), iter(tf.data.Dataset.range(5, 7))
    step = tf.function(
        lambda: vector.append(tf.fill([width], tf.cast(next(batches), tf.float64))), autograph=False
    )
    for _ in range(6):
        with contextlib.suppress(tf.errors.OutOfRangeError):
            step()
    assert vector.read() == [2] + [6] * width
