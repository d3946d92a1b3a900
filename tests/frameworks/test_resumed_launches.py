"""Goodput of real launches that are killed and resume from their checkpoints."""

import json
import time

import pytest
import tensorflow as tf
from pytest import approx

from tests.support import python
from tf_perfhooks.analysis.goodput import goodput_of
from tf_perfhooks.logs.reading import read_run

# Each launch is a child of a process that has only imported TensorFlow, which spares three imports.
LAUNCHES = """
import json, os, signal, sys, time
import numpy as np, tensorflow as tf
from tf_perfhooks import Profiler, ProfilerCallback, ProfilerHook, profile_step

out, style = sys.argv[1:]
v1, options = tf.compat.v1, {"backends": [], "warmup_steps": 1}

def after_step(step, last):
    time.sleep(0.005)
    if step == last < 150:
        os.kill(os.getpid(), signal.SIGKILL)

def data():
    return tf.data.Dataset.from_tensors((np.ones((4, 2), "f"), np.ones((4, 1), "f"))).repeat()

def estimator(last):
    def model_fn(features, labels, mode):
        loss = tf.reduce_mean((features @ v1.get_variable("w", (2, 1)) - labels) ** 2)
        train_op = v1.train.GradientDescentOptimizer(0.01).minimize(loss, v1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    class Killer(v1.train.SessionRunHook):
        def after_create_session(self, session, coord):
            self.step = session.run(v1.train.get_global_step())

        def after_run(self, context, values):
            self.step += 1
            after_step(self.step, last)

    config = tf.estimator.RunConfig(out + "/saved", save_checkpoints_steps=50)
    hooks = [ProfilerHook(out, **options), Killer()]
    tf.estimator.Estimator(model_fn, config=config).train(data, hooks, max_steps=150)

def keras(last):
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    killer = tf.keras.callbacks.LambdaCallback(
        on_batch_end=lambda batch, logs: after_step(int(model.optimizer.iterations.numpy()), last)
    )
    backup = tf.keras.callbacks.BackupAndRestore(out + "/saved")
    callbacks = [backup, ProfilerCallback(out, **options), killer]
    model.fit(data(), epochs=3, steps_per_epoch=50, verbose=0, callbacks=callbacks)

def loop(last):
    weight, optimizer = tf.Variable(1.0), tf.keras.optimizers.SGD()
    checkpoint = tf.train.Checkpoint(weight=weight, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, out + "/saved", 1)
    checkpoint.restore(manager.latest_checkpoint)

    @tf.function
    @profile_step
    def train_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(x * weight)
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    with Profiler(out, **options):
        for step in range(int(optimizer.iterations.numpy()) + 1, 151):
            train_step(tf.ones(4))
            after_step(step, last)
            if step % 50 == 0:
                manager.save()

tf.keras.Model, style == "estimator" and tf.estimator.Estimator
statuses = []
for last in (70, 95, 118, 150):
    if not (child := os.fork()):
        globals()[style](last)
        os._exit(0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    time.sleep(0.1)
print(json.dumps(statuses))
"""


@pytest.mark.parametrize("style", ["estimator", "keras", "loop"])
def test_four_launches_take_233_steps_to_reach_step_150(tmp_path, style):
    if style == "estimator" and not hasattr(tf, "estimator"):
        pytest.skip("this TensorFlow has no Estimator")
    start = time.time()
    done = python(LAUNCHES, tmp_path, style, timeout=300)
    elapsed = time.time() - start
    assert json.loads(done.stdout.splitlines()[-1]) == [-9, -9, -9, 0], done.stderr[-3000:]

    found = goodput_of(read_run(tmp_path))
    assert (found.launches, found.steps, found.redone_steps) == (4, 150, 83)
    reach = [(each.first_step, each.last_step) for each in found.by_launch]
    assert reach == [(1, 70), (51, 95), (51, 118), (101, 150)]
    seconds = found.seconds
    assert seconds.useful > 140 * 0.005 and seconds.redone > 75 * 0.005
    assert seconds.startup > 0 and seconds.down > 0.2
    parts = seconds.useful + seconds.redone + seconds.startup + seconds.eval + seconds.other + seconds.down
    assert parts == approx(seconds.total) and seconds.total < elapsed
