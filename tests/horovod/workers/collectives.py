"""Rank 1 computes slowly, in steps with collectives of all kinds: collectives.py FOLDER."""

import sys

import horovod.tensorflow as hvd
import horovod.tensorflow.keras as hvd_keras
import models
import tensorflow as tf

from tf_perfhooks import Profiler, ProfilerCallback, mark, profile_step

DELAY, STEPS = 0.04, 24
OPTIONS = {"warmup_steps": 4, "backends": []}
folder = sys.argv[1]
hvd.init()
delay = DELAY if hvd.rank() == 1 else 0.0
layers = tf.keras.layers


def exchanging(collective):
    return layers.Lambda(lambda x: tf.ensure_shape(collective(x), [None, 16]))


BETWEEN = {
    "alltoall": exchanging(hvd.alltoall),
    "gather_and_scatter": exchanging(lambda x: hvd.reducescatter(hvd.allgather(x))),
    "batch_norm": hvd.SyncBatchNormalization(),
}
for name, layer in BETWEEN.items():
    slow = layers.Lambda(lambda x: models.delayed(x, delay / 2, delay / 2))
    model = tf.keras.Sequential([tf.keras.Input((16,)), layers.Dense(16), slow, layer, layers.Dense(1)])
    model.compile(hvd_keras.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(0.01)), "mse")
    callback = ProfilerCallback(f"{folder}/{name}", **OPTIONS)
    model.fit(models.batches(), steps_per_epoch=STEPS, callbacks=[callback], verbose=0)

for name in ("marks_after_the_loss", "marks_after_the_allreduce", "marks_before_the_allreduce"):
    model = models.keras_model(backward=delay)

    @tf.function
    def train_step(x, y, name=name, model=model):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_weights)
        mark("compute", gradients if name == "marks_after_the_allreduce" else loss)
        mark("communication", loss if name == "marks_before_the_allreduce" else gradients)
        for weight, gradient in zip(model.trainable_weights, gradients):
            weight.assign_sub(0.01 * gradient)
        return loss

    with Profiler(f"{folder}/{name}", **OPTIONS) as profiler:
        for x, y in profiler.steps(models.batches().take(STEPS)):
            profiler.log(loss=train_step(x, y))

model = models.keras_model(backward=delay)


@tf.function
def averaged_gradients(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    return hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_weights)


@tf.function
@profile_step
def outer_step(x, y):
    for weight, gradient in zip(model.trainable_weights, averaged_gradients(x, y)):
        weight.assign_sub(0.01 * gradient)


with Profiler(f"{folder}/nested", **OPTIONS):
    for x, y in models.batches().take(STEPS):
        outer_step(x, y)

# Timing a collective that nothing needs would start it on this rank alone, and hang.
model = models.keras_model(forward=delay)
model.add_loss(lambda: (hvd.allreduce(model.weights[0]), 0.0)[1])
callbacks = [ProfilerCallback(f"{folder}/unused", **OPTIONS)] * (hvd.rank() == 0)
model.fit(models.batches(), steps_per_epoch=8, callbacks=callbacks, verbose=0)

# XLA's automatic clusters may take in both the backward pass and the casts to float16.
tf.config.optimizer.set_jit("autoclustering")
wide = [tf.keras.Input((16,)), *(layers.Dense(128, "relu") for _ in range(4)), layers.Dense(1)]
model = tf.keras.Sequential(wide)
sgd = tf.keras.optimizers.legacy.SGD(0.001)
model.compile(hvd_keras.DistributedOptimizer(sgd, compression=hvd.Compression.fp16), "mse")
callback = ProfilerCallback(f"{folder}/clustered", **OPTIONS)
model.fit(models.batches(batch=32768), steps_per_epoch=16, callbacks=[callback], verbose=0)
