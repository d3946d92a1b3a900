"""Trains once for each place that rank 1 can be slow in: delays.py INTERFACE FOLDER."""

import contextlib
import json
import sys
import time
from pathlib import Path

import horovod.tensorflow as hvd
import models
import tensorflow as tf

from tf_perfhooks import Profiler, ProfilerCallback, ProfilerHook, mark, profile_step

DELAY, STEPS = 0.04, 44
OPTIONS = {"warmup_steps": 4, "backends": []}


def with_estimator(out, watched=True, input=0.0, host=0.0, **options):
    hooks = [models.SleepingHook(host), *[ProfilerHook(out, **OPTIONS)] * watched]
    estimator = models.estimator(out, **options).train(
        lambda: models.batches(input), steps=STEPS, hooks=hooks
    )
    return estimator.get_variable_value("first")


def with_keras(out, watched=True, input=0.0, host=0.0, **options):
    callbacks = [models.sleeping_callback(host), *[ProfilerCallback(out, **OPTIONS)] * watched]
    model = models.keras_model(**options)
    model.fit(models.batches(input), steps_per_epoch=STEPS, callbacks=callbacks, verbose=0)
    return model.get_weights()[0]


def with_loop(out, watched=True, input=0.0, host=0.0, passes=1, **options):
    model = models.keras_model(**options)
    marked = mark if watched else lambda part, tensors: None

    @tf.function
    def train_step(x, y, communicates):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        gradients = tape.gradient(loss, model.trainable_weights)
        marked("compute", gradients)
        if communicates:
            gradients = [hvd.allreduce(gradient) for gradient in gradients]
        marked("communication", gradients)
        for weight, gradient in zip(model.trainable_weights, gradients):
            weight.assign_sub(0.01 * gradient)
        return loss

    batches = models.batches(input).take(STEPS)
    with Profiler(out, **OPTIONS) if watched else contextlib.nullcontext() as profiler:
        for step, (x, y) in enumerate(profiler.steps(batches) if watched else batches, 1):
            loss = train_step(x, y, step % passes == 0)
            if watched:
                profiler.log(loss=loss)
            time.sleep(host)
    return model.get_weights()[0]


def with_tape(out, watched=True, input=0.0, host=0.0, passes=1, **options):
    model = models.keras_model(**options)

    def train_step(x, y, communicates):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        tape = hvd.DistributedGradientTape(tape) if communicates else tape
        for weight, gradient in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights)):
            weight.assign_sub(0.01 * gradient)

    train_step = train_step if interface.endswith("_eager") else tf.function(train_step)
    train_step = profile_step(train_step) if watched else train_step
    with Profiler(out, **OPTIONS) if watched else contextlib.nullcontext():
        for step, (x, y) in enumerate(models.batches(input).take(STEPS), 1):
            time.sleep(host)
            train_step(x, y, step % passes == 0)
    return model.get_weights()[0]


interface, folder = sys.argv[1:]
if interface.endswith("_v1"):
    tf.compat.v1.disable_v2_behavior()
hvd.init()
train = globals()[f"with_{interface.split('_')[0]}"]
delay = DELAY if hvd.rank() == 1 else 0.0
for place in ("input", "forward", "backward", "host"):
    train(f"{folder}/{place}", **{place: delay})
train(f"{folder}/none", forward=DELAY)
train(f"{folder}/accumulation", passes=4, forward=delay)
weights = [train(f"{folder}/watched-{watched}", watched).tolist() for watched in (True, False)]
if hvd.rank() == 0:
    Path(folder, "weights.txt").write_text(json.dumps(weights))
