"""Hand-written loops under `perfhooks run`, which finds their steps by itself."""

import textwrap

import pytest

from tests.support import column, perfhooks, step_records
from tf_perfhooks import read_log

START = """
import time
import numpy as np
import tensorflow as tf

model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1, kernel_initializer="zeros")])
optimizer = tf.keras.optimizers.SGD(0.0)
labels = np.repeat(np.float32([1, 2, 3]), 4)[:-1, None]
dataset = tf.data.Dataset.from_tensor_slices((labels, labels)).batch(4)

def gradients(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.abs(model(x) - y))
    return loss, tape.gradient(loss, model.trainable_weights)

def apply(loss, found):
    optimizer.apply_gradients(zip(found, model.trainable_weights))
    return loss

@tf.function
def saliency(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = model(x)
    return tape.gradient(output, x)

def train(step):
    for epoch in range(2):
        for x, y in dataset:
            step(x, y)
        for x, y in dataset:
            saliency(x)
            time.sleep(0.4)
"""
LOOPS = {
    "function": "train(tf.function(lambda x, y: apply(*gradients(x, y))))",
    "eager": "train(lambda x, y: apply(*gradients(x, y)))",
    "applied outside": "compiled = tf.function(gradients)\ntrain(lambda x, y: apply(*compiled(x, y)))",
    "train_on_batch": 'model.compile(optimizer, "mae")\ntrain(model.train_on_batch)',
}


@pytest.mark.parametrize("loop", LOOPS)
def test_each_batch_that_trains_is_a_step_and_evaluation_is_left_out(tmp_path, loop):
    (tmp_path / "train.py").write_text(textwrap.dedent(START) + LOOPS[loop])
    done = perfhooks("run", "--out", tmp_path, "--warmup-steps", 1, tmp_path / "train.py", check=True)
    assert "ProfilerWarning" not in done.stderr
    assert (column(tmp_path, "samples"), len(step_records(tmp_path))) == ([4, 4, 3] * 2, 6)
    assert column(tmp_path, "loss") == [1, 2, 3] * 2
    assert read_log(tmp_path).summary()["wall_time"]["eval"] > 2 * 1.2
