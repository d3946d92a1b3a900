"""Trains, evaluates and runs the UNet with Keras: under horovodrun, or alone where there is no Horovod."""

import os
from importlib import import_module
from importlib.util import find_spec

from options import parse, profiler_arguments  # isort: split

import numpy as np
import tensorflow as tf
import unet
from cells import Cells

from tf_perfhooks import ProfilerCallback


def start_horovod(module):
    if not find_spec("horovod"):
        return None
    hvd = import_module(module)
    hvd.init()
    tf.config.threading.set_intra_op_parallelism_threads(max((os.cpu_count() or 1) // hvd.local_size(), 1))
    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")
    return hvd


def make_unet(options):
    tf.keras.utils.set_random_seed(0)
    images = tf.keras.Input((options.size, options.size, 1))
    return tf.keras.Model(images, unet.unet(images, options.filters))


def make_model(options, hvd):
    model = make_unet(options)
    if hvd:
        optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.legacy.Adam(options.learning_rate))
    else:
        optimizer = tf.keras.optimizers.Adam(options.learning_rate)
    model.compile(optimizer, unet.total_loss, metrics=[unet.cross_entropy_loss, unet.dice_loss])
    return model


def save_or_load_weights(model, options, rank):
    """Saves what this launch has trained. A launch that has not trained loads an earlier one's weights."""
    path = f"{options.out}/unet.weights.h5"
    if "train" in options.mode:
        if rank == 0:
            model.save_weights(path)
    elif os.path.exists(path):
        model.load_weights(path)
    else:
        raise SystemExit(f"{options.out} has no trained model: run with --mode train first")


def main():
    options = parse(__doc__)
    hvd = start_horovod("horovod.tensorflow.keras")
    rank, ranks = (hvd.rank(), hvd.size()) if hvd else (0, 1)
    cells, model = Cells(options, rank, ranks), make_model(options, hvd)

    profiler = ProfilerCallback(**profiler_arguments(options))

    if "train" in options.mode:
        broadcast = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)] if hvd else []
        model.fit(
            cells.training(), steps_per_epoch=options.steps, callbacks=[*broadcast, profiler], verbose=0
        )
    save_or_load_weights(model, options, rank)
    if "evaluate" in options.mode and rank == 0:
        model.evaluate(cells.held_out(), callbacks=[profiler], verbose=0)
    if "predict" in options.mode and rank == 0:
        logits = model.predict(cells.held_out(), callbacks=[profiler], verbose=0)
        np.save(f"{options.out}/predictions.npy", tf.sigmoid(logits))


if __name__ == "__main__":
    main()
