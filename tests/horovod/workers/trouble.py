"""A Keras job in which rank 1 dies, or which shrinks elastically: trouble.py FOLDER [HOSTS_FILE]."""

import os
import signal
import sys
from pathlib import Path

import horovod.tensorflow.keras as hvd
import models
import tensorflow as tf

from tf_perfhooks import ProfilerCallback

folder, *hosts = sys.argv[1:]
hvd.init()
model = models.keras_model(forward=0.02)
profiler = ProfilerCallback(folder, warmup_steps=2, backends=[])


def fit(*callbacks, **options):
    model.fit(models.batches(), steps_per_epoch=10, callbacks=[*callbacks, profiler], verbose=0, **options)


def die(batch, logs):
    if hvd.rank() == 1 and batch == 7:
        os.kill(os.getpid(), signal.SIGKILL)


def shrink(epoch, logs):
    if hvd.rank() == 0 and epoch == 1:
        Path(hosts[0]).write_text("localhost:1\n")
    if hvd.size() == 1:
        model.stop_training = True


@hvd.elastic.run
def fit_elastically(state):
    keep = [hvd.elastic.UpdateEpochStateCallback(state), hvd.elastic.CommitStateCallback(state)]
    fit(*keep, tf.keras.callbacks.LambdaCallback(on_epoch_end=shrink), initial_epoch=state.epoch, epochs=200)


if hosts:
    fit_elastically(hvd.elastic.KerasState(model, epoch=0))
else:
    fit(tf.keras.callbacks.LambdaCallback(on_batch_begin=die))
