"""A small model in each training style, into which a delay of a known length can be planted."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Callable

import numpy as np

import tf_perfhooks

STEPS, WARMUP_STEPS, BATCH, WIDTH = 14, 6, 8, 4
DELAY = 0.05
_DATA = np.random.default_rng(0).normal(size=(STEPS, BATCH, WIDTH)).astype("float32")


class Framework:
    """TensorFlow with its Keras, or Keras 3 on JAX or torch."""

    def __init__(self, name: str) -> None:
        self.name, self.module = name, import_module(name)
        self.keras = self.module.keras if name == "tensorflow" else import_module("keras")
        self.ops = self.module if name == "tensorflow" else self.keras.ops
        self._size, self._products = (6144 if self.has_gpu() else 384), 4
        self._products = max(math.ceil(self._products * DELAY / self.kernel_seconds()), 2)

    def has_gpu(self) -> bool:
        if self.name == "tensorflow":
            return bool(self.module.config.list_physical_devices("GPU"))
        return bool(
            self.module.cuda.is_available()
            if self.name == "torch"
            else self.module.default_backend() == "gpu"
        )

    def long_kernel(self, batch: Any) -> Any:
        """Keeps the device busy for about `DELAY`. It depends on the batch, so no compiler can drop it."""
        ops = self.ops
        row = ops.convert_to_tensor(np.arange(self._size, dtype="float32")) * batch[0, 0]
        square = ops.sin(row[:, None] + row[None, :])
        for _ in range(self._products):
            square = ops.tanh(ops.matmul(square, square))
        return square[0, 0]

    def launch_kernel(self) -> Any:
        return self.long_kernel(self.ops.convert_to_tensor(_DATA[0]))

    def kernel_seconds(self) -> float:
        """Timed without the profiler: the copy of a result to the host has to wait for it."""
        timings = []
        for _ in range(3):
            start = time.perf_counter()
            float(self.launch_kernel())
            timings.append(time.perf_counter() - start)
        return min(timings)


@dataclass
class Job:
    framework: Framework
    #: The part of the step that gets the delay: "input", "compute" or None.
    slow_part: str | None = None
    #: The profiler's arguments, or None to train without it.
    options: dict[str, Any] | None = None

    def batches(self) -> Iterator[tuple[Any, Any]]:
        for batch in _DATA:
            time.sleep(DELAY if self.slow_part == "input" else 0)
            yield batch, batch[:, :1]

    def dataset(self) -> Any:
        tf = self.framework.module
        specs = (tf.TensorSpec((BATCH, WIDTH)), tf.TensorSpec((BATCH, 1)))
        return tf.data.Dataset.from_generator(self.batches, output_signature=specs)

    def features(self, batch: Any) -> Any:
        return batch + 1e-6 * self.framework.long_kernel(batch) if self.slow_part == "compute" else batch

    def loss(self, weights: Any, batch: Any, labels: Any) -> Any:
        return self.framework.module.reduce_mean((self.features(batch) @ weights - labels) ** 2)


def _train_keras(job: Job) -> Any:
    keras = job.framework.keras
    layers = [
        keras.layers.Lambda(job.features, output_shape=(WIDTH,)),
        keras.layers.Dense(1, use_bias=False, kernel_initializer="ones"),
    ]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.compile("sgd", "mse")
    callbacks = [tf_perfhooks.ProfilerCallback(**job.options)] if job.options else []
    model.fit(job.batches(), steps_per_epoch=STEPS, shuffle=False, verbose=0, callbacks=callbacks)
    return model.get_weights()[0]


def _train_loop(job: Job) -> Any:
    tf = job.framework.module
    weights = tf.Variable(tf.ones((WIDTH, 1)))

    def step(batch: Any, labels: Any) -> None:
        with tf.GradientTape() as tape:
            loss = job.loss(weights, batch, labels)
        weights.assign_sub(0.01 * tape.gradient(loss, weights))

    train_step = tf.function(tf_perfhooks.profile_step(step) if job.options else step)
    if job.options:
        with tf_perfhooks.Profiler(**job.options) as profiler:
            for batch in profiler.steps(job.dataset()):
                train_step(*batch)
    else:
        for batch in job.dataset():
            train_step(*batch)
    return weights.numpy()


def _train_session(job: Job) -> Any:
    tf = job.framework.module
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        weights = tf.Variable(tf.ones((WIDTH, 1)))
        loss = job.loss(weights, *v1.data.make_one_shot_iterator(job.dataset()).get_next())
        train_op = v1.train.GradientDescentOptimizer(0.01).minimize(loss)
        hooks = [tf_perfhooks.ProfilerHook(**job.options)] if job.options else []
        with v1.train.SingularMonitoredSession(hooks=hooks) as session:
            for _ in range(STEPS):
                session.run(train_op)
            return session.raw_session().run(weights)


#: Each trains the same linear model and returns its weights. All but the first need TensorFlow.
STYLES: dict[str, Callable[[Job], Any]] = {
    "callback": _train_keras,
    "profile_step": _train_loop,
    "hook": _train_session,
}


def true_losses() -> list[float]:
    """Each step's loss, from the same training in NumPy."""
    weights, losses = np.ones((WIDTH, 1)), []
    for batch in _DATA:
        error = batch @ weights - batch[:, :1]
        losses.append(float(np.mean(error**2)))
        weights -= 0.01 * 2 * batch.T @ error / BATCH
    return losses
