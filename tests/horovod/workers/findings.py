"""Trains a Keras model once for each trouble: findings.py FOLDER."""

import sys
import time

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf

from tf_perfhooks import Profiler, ProfilerCallback

STEPS, TURN, WORK, DELAY = 60, 32, 0.02, 0.06
X = np.ones((8, 4), "float32")
hvd.init()
rank, kept = hvd.rank(), []


def sleep(x, seconds):
    slept = tf.numpy_function(lambda value: (time.sleep(seconds()), value)[1], [x], x.dtype)
    return tf.ensure_shape(slept, x.shape)


def decode(x, y):
    return sleep(x, lambda: 0.15), y


class Counter(tf.keras.callbacks.Callback):
    step = 1

    def on_train_batch_end(self, batch, logs=None):
        self.step += 1


class Saver(tf.keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(1.0 * (rank == 0 and batch % 20 == 12))


class Leaker(tf.keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        kept.extend([np.ones(2**19)] * rank)


@tf.function
def schedule(step):
    time.sleep(0.1)
    return tf.constant(step)


class Batches(tf.keras.utils.Sequence):
    def __len__(self):
        return STEPS // 4

    def __getitem__(self, index):
        return X, X

    def on_epoch_end(self):
        time.sleep(0.7)


def batches(nan_at=None, steps=STEPS):
    x = np.stack([X * (np.nan if step == nan_at else 1) for step in range(1, steps + 1)])
    return tf.data.Dataset.from_tensor_slices((x, x))


def fit(name, data, *callbacks, is_slow=lambda step: False, **options):
    counter = Counter()
    work = tf.keras.layers.Lambda(lambda x: sleep(x, lambda: WORK + DELAY * is_slow(counter.step)))
    model = tf.keras.Sequential([tf.keras.Input([4]), work, tf.keras.layers.Dense(4)])
    model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(0.001)), "mse")
    profiler = ProfilerCallback(f"{sys.argv[1]}/{name}", warmup_steps=8, backends=[], system_interval=0.25)
    model.fit(data, callbacks=[counter, *callbacks, profiler], verbose=0, **options)


fit("starved", batches(steps=35).map(decode).prefetch(tf.data.AUTOTUNE))
fit("saves", batches(), Saver())
fit("validates", batches(steps=15), epochs=3, validation_data=None if rank else batches(steps=60))
with Profiler(f"{sys.argv[1]}/retraces", warmup_steps=8, backends=[]) as loop:
    for step in loop.steps(range(36)):
        schedule(step // 4)
        time.sleep(WORK)
fit("moves", batches(), is_slow=lambda step: rank == (step > TURN))
fit("sequence", Batches(), epochs=4)
fit("slower", batches(nan_at=20 if rank else None), Leaker(), is_slow=lambda step: step > TURN)
