"""Trains under `tf.distribute` with the last worker slow in each place in turn: FOLDER KERAS."""

import contextlib
import importlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from delays import sleep, unprefetched

from tf_perfhooks import Profiler, ProfilerCallback, profile_step

DELAY, STEPS, BATCH = 0.15, 17, 8
OPTIONS = {"warmup_steps": 6, "backends": []}
folder, keras = sys.argv[1], importlib.import_module(sys.argv[2])
tf.config.threading.set_inter_op_parallelism_threads(8)
if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    is_slow = strategy.cluster_resolver.task_id == 1
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, is_slow = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), True


def count_steps(input_delay):
    """Enough to outlast what the slow worker has prefetched while the step was traced."""
    return 2 * STEPS if input_delay is not None and "TF_CONFIG" in os.environ else STEPS


def batches(delay):
    """A strategy prefetches, so the input has to be slower than a whole step on a busy machine."""
    x = np.linspace(0, 1, BATCH * count_steps(delay) * 4, dtype="float32").reshape(-1, 4)
    dataset = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(BATCH)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return unprefetched(dataset.map(lambda x, y: (sleep(x, 3 * (delay or 0)), y))).with_options(options)


def make_model(forward=0.0, backward=0.0):
    @tf.custom_gradient
    def slow(x):
        return sleep(x, forward), lambda gradient: sleep(gradient, backward)

    with strategy.scope():
        layers = [keras.layers.Dense(size, kernel_initializer="ones") for size in (2, 1)]
        middle = keras.layers.Lambda(lambda x: slow(x), output_shape=(2,))
        model = keras.Sequential([keras.Input((4,)), layers[0], middle, layers[1]])
        model.compile(keras.optimizers.SGD(0.01), "mse")
    return model


def with_keras(out, input=None, host=0.0, **delays):
    model = make_model(**delays)
    pause = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: time.sleep(host))
    model.fit(
        batches(input), callbacks=[pause, *([ProfilerCallback(out, **OPTIONS)] if out else [])], verbose=0
    )
    return model


def with_loop(out, input=None, host=0.0, reads_inside=False, **delays):
    model = make_model(**delays)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss((model(x) - y)[:, 0] ** 2, global_batch_size=BATCH)
        weights = model.trainable_weights
        model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    def distributed_step(item):
        return strategy.reduce("sum", strategy.run(step, next(item) if reads_inside else item), None)

    if reads_inside:
        distributed_step = profile_step(distributed_step)
    elif out:
        step = profile_step(step)
    distributed_step = tf.function(distributed_step)
    dataset, losses = strategy.experimental_distribute_dataset(batches(input)), []
    with Profiler(out, **OPTIONS) if out else contextlib.nullcontext() as profiler:
        for item in profiler.steps([iter(dataset)] * count_steps(input)) if reads_inside else dataset:
            time.sleep(host)
            losses.append(float(distributed_step(item)))
    if out and is_slow:
        Path(out, "losses.txt").write_text(json.dumps(losses))
    return model


weights = {}
for train in (with_keras, with_loop):
    style = train.__name__[5:]
    for place in ("input", "forward" if style == "keras" else "backward", "host"):
        watched = train(f"{folder}/{style}-{place}", **{place: DELAY * is_slow})
    weights[style] = [[x.tolist() for x in model.get_weights()] for model in (watched, train(None))]
with_loop(f"{folder}/inside-input", input=DELAY * is_slow, reads_inside=True)
if is_slow:
    Path(folder, "weights.txt").write_text(json.dumps(weights))
