"""Small models with a delay that can be planted in any part of the step."""

import time

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
BATCH = 8


def _sleeping(x, seconds):
    def sleep(value):
        time.sleep(seconds)
        return value

    result = tf.numpy_function(sleep, [x], x.dtype)
    result.set_shape(x.shape)
    return result


def delayed(x, forward, backward):
    @tf.custom_gradient
    def identity(value):
        return (
            _sleeping(value, forward) if forward else tf.identity(value),
            lambda gradient: _sleeping(gradient, backward) if backward else gradient,
        )

    return identity(x)


def batches(delay=0.0, batch=BATCH):
    x = np.random.default_rng(hvd.rank()).normal(size=(batch * 4, 16)).astype("float32")
    dataset = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(batch).repeat()
    if delay:
        dataset = dataset.map(lambda features, labels: (_sleeping(features, delay), labels))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def estimator(folder, forward=0.0, backward=0.0, passes=1, unused_allreduce=False):
    def model_fn(features, labels, mode):
        first = v1.get_variable("first", [16, 16], initializer=v1.glorot_uniform_initializer(1))
        second = v1.get_variable("second", [16, 1], initializer=v1.glorot_uniform_initializer(2))
        predictions = delayed(tf.tanh(features @ first), forward, backward) @ second
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, predictions=predictions)
        loss = tf.reduce_mean((predictions - labels) ** 2)
        if mode == tf.estimator.ModeKeys.EVAL:
            return tf.estimator.EstimatorSpec(mode, loss=loss)
        if unused_allreduce:
            hvd.allreduce(predictions)
        optimizer = hvd.DistributedOptimizer(
            v1.train.GradientDescentOptimizer(0.01), backward_passes_per_step=passes
        )
        train_op = optimizer.minimize(loss, v1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    config = tf.estimator.RunConfig(tf_random_seed=1, save_summary_steps=0)
    return tf.estimator.Estimator(model_fn, f"{folder}/model{hvd.rank()}", config)


def keras_model(forward=0.0, backward=0.0, passes=1, **compile_options):
    import horovod.tensorflow.keras as hvd_keras

    tf.keras.utils.set_random_seed(1)
    model = tf.keras.Sequential(
        [
            tf.keras.Input((16,)),
            tf.keras.layers.Dense(16, "tanh"),
            tf.keras.layers.Dropout(0.2),
            tf.keras.layers.Lambda(lambda x: delayed(x, forward, backward)),
            tf.keras.layers.Dense(1),
        ]
    )
    optimizer = hvd_keras.DistributedOptimizer(
        tf.keras.optimizers.legacy.SGD(0.01), backward_passes_per_step=passes
    )
    model.compile(optimizer, "mse", **compile_options)
    return model


class SleepingHook(v1.train.SessionRunHook):
    def __init__(self, seconds):
        self.seconds = seconds

    def after_run(self, run_context, run_values):
        time.sleep(self.seconds)


def sleeping_callback(seconds):
    return tf.keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: time.sleep(seconds))
