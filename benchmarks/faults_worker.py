"""One rank of a job on the fault board: faults_worker.py FOLDER, where the folder has the case."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from faults_plant import STEPS, Case, Planter

import tf_perfhooks

BATCH, WIDTH, STEP_SECONDS, EVAL_STEPS = 8, 4, 0.05, 16

folder = Path(sys.argv[1])
case = Case.load(folder)
if case.launcher == "multiworker":
    hvd, rank = None, json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    import horovod.tensorflow as hvd

    hvd.init()
    rank, strategy = hvd.rank(), tf.distribute.get_strategy()
planter = Planter(folder, rank)
options = {"warmup_steps": 2, "backends": []}
if case.hang_after:
    options.update(hang_after=case.hang_after, system_interval=case.hang_after / 8)
out = None if case.fault == "one_profiler" and rank != case.rank else folder / "logs"
# A strategy's workers all take part in a checkpoint or an evaluation. Under Horovod, one does it alone.
takes_part = rank == case.rank or not hvd


def read_file(site, seconds=0.0):
    """An op that reads an empty file, unless the fault is due."""

    def name():
        time.sleep(seconds)
        return planter.file_to_read(site).encode()

    size = tf.strings.length(tf.io.read_file(tf.reshape(tf.numpy_function(name, [], tf.string), [])))
    return tf.cast(size, tf.float32)


def forward(x):
    with tf.control_dependencies([x]):
        return x + read_file("op", STEP_SECONDS)


def batches(context=None):
    def generate():
        for _ in range(planter.steps):
            planter.file_to_read("generator")
            yield np.ones((BATCH, WIDTH), "float32")

    data = tf.data.Dataset.from_generator(generate, output_signature=tf.TensorSpec([BATCH, WIDTH]))
    data = data.map(lambda x: (x + read_file("read"), x))
    return data.repeat() if case.repeats else data


def slow_batches():
    def generate():
        for _ in range(EVAL_STEPS):
            planter.dawdle(1 / EVAL_STEPS)
            yield (np.ones((BATCH, WIDTH), "float32"),) * 2

    return tf.data.Dataset.from_generator(generate, output_signature=(tf.TensorSpec([BATCH, WIDTH]),) * 2)


class SlowState(tf.train.experimental.PythonState):
    def serialize(self):
        if rank == case.rank:
            planter.dawdle()
        return ""

    def deserialize(self, text):
        pass


def after_step(step, checkpoint=None, evaluate=None):
    planter.file_to_read("callback")
    if step == case.step and takes_part:
        if case.fault == "checkpoint" and checkpoint:
            checkpoint()
        if case.fault == "evaluation" and evaluate:
            evaluate()


def save_slowly():
    tf.train.Checkpoint(state=SlowState()).write(str(folder / f"checkpoint{rank}"))


def new_model():
    layers = tf.keras.layers
    return tf.keras.Sequential([tf.keras.Input([WIDTH]), layers.Lambda(forward), layers.Dense(WIDTH)])


def train_keras():
    with strategy.scope():
        model, optimizer = new_model(), tf.keras.optimizers.legacy.SGD(0.01)
        if hvd:
            from horovod.tensorflow.keras import DistributedOptimizer

            optimizer = DistributedOptimizer(optimizer)
        model.compile(optimizer, "mse")
        twin = new_model()  # an evaluation in mid-epoch would reset the model's own metrics
        twin.compile(loss="mse")

    def evaluate():
        data = slow_batches() if hvd else strategy.distribute_datasets_from_function(lambda _: slow_batches())
        twin.evaluate(data, steps=EVAL_STEPS, verbose=0, callbacks=profilers)

    profilers = [tf_perfhooks.ProfilerCallback(out, **options)] if out else []
    planted = tf.keras.callbacks.LambdaCallback(
        on_batch_end=lambda batch, logs: after_step(batch + 1, save_slowly, evaluate)
    )
    data = batches() if hvd else strategy.distribute_datasets_from_function(batches)
    model.fit(data, steps_per_epoch=planter.steps, verbose=0, callbacks=[planted, *profilers])


def train_tape():
    with strategy.scope():
        model, optimizer = new_model(), tf.keras.optimizers.legacy.SGD(0.01)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        gradients = (hvd.DistributedGradientTape(tape) if hvd else tape).gradient(loss, model.weights)
        optimizer.apply_gradients(zip(gradients, model.weights))
        return loss

    def train_step(x, y):
        return replica_step(x, y) if hvd else strategy.run(replica_step, (x, y))

    def evaluate():
        for x, _ in profiler.steps(slow_batches(), mode="eval"):
            model(x)

    step = tf.function(tf_perfhooks.profile_step(train_step) if out else train_step)
    data = iter(batches() if hvd else strategy.distribute_datasets_from_function(batches))
    with tf_perfhooks.Profiler(out, **options) as profiler:
        for number, batch in enumerate(profiler.steps(next(data) for _ in range(planter.steps)), 1):
            step(*batch)
            after_step(number, save_slowly, evaluate)


def train_estimator():
    v1 = tf.compat.v1

    def model_fn(features, labels, mode):
        loss = tf.reduce_mean((forward(features) @ v1.get_variable("weights", [WIDTH, WIDTH]) - labels) ** 2)
        if mode == tf.estimator.ModeKeys.EVAL:
            return tf.estimator.EstimatorSpec(mode, loss=loss)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.01))
        train_op = optimizer.minimize(loss, v1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    class Planted(v1.train.SessionRunHook):
        steps = 0

        def after_run(self, context, values):
            self.steps += 1
            after_step(self.steps)

    class Saving(v1.train.CheckpointSaverListener):
        def after_save(self, session, step):
            if planter.fault == "checkpoint" and case.step <= step < min(2 * case.step, STEPS):
                planter.dawdle()
            if planter.fault == "evaluation" and case.step <= step < min(2 * case.step, STEPS):
                estimator.evaluate(slow_batches, hooks=profilers)

    every = case.step if planter.fault in ("checkpoint", "evaluation") else 10 * STEPS
    config = tf.estimator.RunConfig(save_summary_steps=0, save_checkpoints_steps=every)
    estimator = tf.estimator.Estimator(model_fn, str(folder / f"model{rank}"), config)
    profilers = [tf_perfhooks.ProfilerHook(out, **options)] if out else []
    estimator.train(batches, steps=planter.steps, hooks=[Planted(), *profilers], saving_listeners=[Saving()])


{"estimator": train_estimator, "keras": train_keras, "tape": train_tape}[case.style]()
if planter.fault == "late_end":
    planter.dawdle()
