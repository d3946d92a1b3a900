"""One rank of a launch: `python -m benchmarks.score.worker FOLDER...` runs each folder's case in turn."""

import ctypes
import gc
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_perfhooks

from .cases import CALLBACKS, EPOCHS, EVAL_STEPS, SEQUENCE, SHORT_EPOCH, STAGES, STEPS, WARMUP, Case
from .planter import Planter

BATCH, WIDTH, BUFFERED_BATCHES, BALLAST = 2, 4, 30, 2**20
#: A batch is filled with its step's number times this, so that each site knows the step that it works on.
SCALE = 1e-3

folders = [Path(each) for each in sys.argv[1:]]
launcher = Case.load(folders[0]).launcher
hvd, rank, strategy = None, 0, tf.distribute.get_strategy()
if launcher == "multiworker":
    rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
elif launcher == "horovod":
    import horovod.tensorflow as hvd
    from horovod.tensorflow.keras import DistributedOptimizer

    hvd.init()
    rank = hvd.rank()


def delayed(tensor, batch, *where):
    """`tensor`, once the site has spent its time on `batch`."""

    def wait(values):
        planter.wait(round(float(values.flat[0]) / SCALE), *where)
        return np.float32(0)

    with tf.control_dependencies([tensor]):
        return tensor + tf.reshape(tf.numpy_function(wait, [batch], tf.float32), [])


def slow_gradient(outputs, batch):
    @tf.custom_gradient
    def identity(values):
        return tf.identity(values), lambda gradient: delayed(gradient, batch, "backward")

    return identity(outputs)


def forward(batch, layer):
    return layer(batch) if case.xla else slow_gradient(layer(delayed(batch, batch, "forward")), batch)


def load_record(number):
    record = tf.fill([1, WIDTH], tf.cast(number // BATCH, tf.float32) * SCALE)
    return delayed(record, record, "input", STAGES[0], 1 / BATCH)


def decode(batch):
    return delayed(batch, batch, "input", STAGES[1])


def augment(batch):
    step = tf.cast(tf.round(batch[0, 0, 0] / SCALE), tf.int32)
    is_nan = tf.constant([planter.is_due("nan", each) for each in range(2 * STEPS)])[step]
    recompiling = case.trouble("recompiling")
    if news := recompiling.steps if recompiling else case.new_lengths:
        batch = tf.tile(batch, [1, 1 + tf.reduce_sum(tf.cast(tf.constant(news) <= step, tf.int32)), 1])
    elif case.xla:
        batch = tf.tile(batch, [1, 16, 1])
    batch = delayed(batch, batch, "input", STAGES[2])
    return batch, batch * tf.where(is_nan, np.nan, 0.5)


def batches(context=None):
    steps = SHORT_EPOCH if case.trouble("short_epochs") else BUFFERED_BATCHES if case.buffer else STEPS + 20
    data = tf.data.Dataset.range(BATCH, BATCH * (steps + 1)).map(load_record).batch(BATCH).map(decode)
    if case.buffer:
        data = data.map(lambda batch: (batch, tf.fill([BALLAST], batch[0, 0, 0])))
        data = data.cache().repeat() if case.buffer == "cache" else data.repeat().shuffle(BUFFERED_BATCHES)
        data = data.map(lambda batch, ballast: batch)
    data = data.map(augment)
    if case.repeats and steps > STEPS:
        data = data.repeat()
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_and_batch_fusion = case.prefetch  # the fused stage reads ahead too
    return (data.prefetch(2) if case.prefetch else data).with_options(options)


def eval_batches(context=None):
    return tf.data.Dataset.from_tensors((tf.zeros([BATCH, 1, WIDTH]),) * 2).repeat(EVAL_STEPS)


def distributed(make):
    if launcher != "multiworker":
        return make()
    options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=int(case.prefetch))
    return strategy.distribute_datasets_from_function(make, options)


def sequence():
    def get(self, index):
        return (np.full((BATCH, 1, WIDTH), (index + 1) * SCALE, "float32"),) * 2

    def on_epoch_end(self):
        planter.wait(planter.next_step, "epoch")

    methods = {"__len__": lambda self: STEPS // EPOCHS, "__getitem__": get, "on_epoch_end": on_epoch_end}
    return type(SEQUENCE, (tf.keras.utils.Sequence,), methods)()


def after_step(name):
    """The time between two steps belongs to the second."""
    planter.wait(planter.next_step, "host", name)


def users_callbacks(base, method, profiler):
    """One class for each name, with the profiler among them."""
    classes = [type(n, (base,), {method: lambda self, *_, n=n, **__: after_step(n)}) for n in CALLBACKS]
    callbacks = [each() for each in classes]
    callbacks.insert(case.position, profiler)
    return callbacks


def new_model():
    class Block(tf.keras.layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(name="kernel", shape=(WIDTH, WIDTH))

        def call(self, batch):
            return forward(batch, lambda values: tf.tanh(values @ self.kernel))

        def compute_output_shape(self, shape):
            return shape

    model = tf.keras.Sequential([tf.keras.Input([None, WIDTH]), Block()])
    optimizers = tf.keras.optimizers if launcher == "current" else tf.keras.optimizers.legacy
    return model, optimizers.SGD(0.01)


def new_schedule():
    """A function that is given a Python number, and is traced anew when that changes."""

    @tf.function(autograph=False)
    def schedule(number):
        planter.wait(planter.next_step, "tracing")
        return tf.constant(0.5) ** number

    return lambda: schedule(planter.count_retraces()) if case.scenario == "retracing" else None


def train_keras(options):
    class Clocked(tf.keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            planter.end_step()
            schedule()

        def on_test_begin(self, logs=None):
            self.evaluation = planter.evaluating()
            self.evaluation.__enter__()

        def on_test_end(self, logs=None):
            self.evaluation.__exit__(None, None, None)

    with strategy.scope():
        model, optimizer = new_model()
        model.compile(DistributedOptimizer(optimizer) if hvd else optimizer, "mse", jit_compile=case.xla)
    schedule, epochs = new_schedule(), EPOCHS if has_epochs() else 1
    data, plan = distributed(batches), {"epochs": epochs, "steps_per_epoch": STEPS // epochs}
    if case.trouble("short_epochs"):
        plan = {"epochs": STEPS // SHORT_EPOCH}
    if case.scenario == "sequence":
        data, plan = sequence(), {"epochs": EPOCHS}
    if planter.evaluates:
        plan.update(validation_data=distributed(eval_batches), validation_steps=EVAL_STEPS)
    with planter.timing():
        profiler = tf_perfhooks.ProfilerCallback(**options)
        callbacks = users_callbacks(tf.keras.callbacks.Callback, "on_train_batch_end", profiler)
        model.fit(data, verbose=0, shuffle=False, callbacks=[Clocked(), *callbacks], **plan)


def train_tape(options):
    with strategy.scope():
        model, optimizer = new_model()

    def loss_of(x, y):
        return tf.reduce_mean((model(x) - y) ** 2)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(x, y)
        weights = model.trainable_weights
        gradients = (hvd.DistributedGradientTape(tape) if hvd else tape).gradient(loss, weights)
        optimizer.apply_gradients(zip(gradients, weights))
        return loss

    def train_step(x, y, number=0):
        if is_step_retraced:
            planter.wait(planter.next_step, "tracing")
        return strategy.run(replica_step, (x, y)) if launcher == "multiworker" else replica_step(x, y)

    # Tracing a step with its allreduce takes much CPU time, so under Horovod a small function is retraced.
    is_step_retraced, schedule = case.scenario == "retracing" and not hvd, new_schedule()
    shapes = [tf.TensorSpec([None, None, WIDTH])] * 2 if case.xla or case.new_lengths else None
    step = tf.function(tf_perfhooks.profile_step(train_step), input_signature=shapes, jit_compile=case.xla)
    evaluate = tf.function(lambda x, y: strategy.run(loss_of, (x, y)))
    data, epochs = iter(distributed(batches)), EPOCHS if has_epochs() else 1
    with planter.timing(), tf_perfhooks.Profiler(**options) as profiler:
        for epoch in range(epochs):
            for batch in profiler.steps((next(data) for _ in range(STEPS // epochs)), epoch=epoch):
                step(*batch, *[planter.count_retraces()] * is_step_retraced)
                planter.end_step()
                after_step(None)
                if hvd:
                    schedule()
            if planter.evaluates:
                with planter.evaluating():
                    for batch in profiler.steps(distributed(eval_batches), mode="eval"):
                        evaluate(*batch)


def train_estimator(options):
    v1 = tf.compat.v1

    def model_fn(features, labels, mode):
        kernel = v1.get_variable("kernel", [WIDTH, WIDTH])
        loss = tf.reduce_mean((forward(features, lambda values: values @ kernel) - labels) ** 2)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.01))
        train_op = optimizer.minimize(loss, v1.train.get_global_step()) if mode == "train" else None
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    class Clocked(v1.train.SessionRunHook):
        def after_run(self, context, values):
            planter.end_step()

    class Evaluating(v1.train.SessionRunHook):
        def begin(self):
            self.evaluation = planter.evaluating()
            self.evaluation.__enter__()

        def end(self, session):
            self.evaluation.__exit__(None, None, None)

    config = tf.estimator.RunConfig(
        save_summary_steps=0,
        log_step_count_steps=None,
        save_checkpoints_secs=None,
        save_checkpoints_steps=STEPS // EPOCHS if planter.evaluates else None,
    )
    with tempfile.TemporaryDirectory() as model_dir, planter.timing():
        estimator = tf.estimator.Estimator(model_fn, model_dir, config)
        profiler = tf_perfhooks.ProfilerHook(**options)
        hooks = [Clocked(), *users_callbacks(v1.train.SessionRunHook, "after_run", profiler)]
        if planter.evaluates:
            evaluation = tf.estimator.EvalSpec(eval_batches, hooks=[Evaluating(), profiler], throttle_secs=0)
            tf.estimator.train_and_evaluate(
                estimator, tf.estimator.TrainSpec(batches, STEPS, hooks), evaluation
            )
        else:
            estimator.train(batches, steps=STEPS, hooks=hooks)


def has_epochs():
    return "evaluation" in case.scenario or case.validates


def start_together(folder):
    """Clears what the case before has left, and waits for the other ranks."""
    gc.collect()
    gc.freeze()  # or each collection would go through all of TensorFlow again
    ctypes.CDLL(None).malloc_trim(0)
    (folder / f"ready{rank}").touch()
    while len(list(folder.glob("ready*"))) < case.ranks:
        time.sleep(0.02)


for folder in folders:
    planter = Planter(folder, rank)
    case = planter.case
    start_together(folder)
    train = {"estimator": train_estimator, "keras": train_keras, "tape": train_tape}[case.style]
    train({"out_dir": folder / "logs", "warmup_steps": WARMUP, "backends": [], "system_interval": 0.4})
