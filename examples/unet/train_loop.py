"""Trains, evaluates and runs the UNet with a hand-written loop and Horovod's tape, or alone without it."""

from options import parse, profiler_arguments  # isort: split

import numpy as np
import tensorflow as tf
import unet
from cells import Cells
from train_keras import make_unet, save_or_load_weights, start_horovod

from tf_perfhooks import Profiler, profile_step


def losses(labels, logits):
    parts = {"cross_entropy_loss": unet.cross_entropy_loss, "dice_loss": unet.dice_loss}
    return {name: tf.reduce_mean(loss(labels, logits)) for name, loss in parts.items()}


def train(model, batches, options, profiler, hvd):
    optimizer = tf.keras.optimizers.Adam(options.learning_rate)

    @tf.function
    @profile_step
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            parts = losses(labels, model(images, training=True))
            loss = sum(parts.values())
        if hvd:
            tape = hvd.DistributedGradientTape(tape)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
        return parts

    if hvd:
        hvd.broadcast_variables(model.variables, root_rank=0)
    for images, labels in profiler.steps(batches.take(options.steps)):
        profiler.log(**train_step(images, labels))


def main():
    options = parse(__doc__)
    hvd = start_horovod("horovod.tensorflow")
    rank, ranks = (hvd.rank(), hvd.size()) if hvd else (0, 1)
    cells, model = Cells(options, rank, ranks), make_unet(options)

    with Profiler(**profiler_arguments(options)) as profiler:
        if "train" in options.mode:
            train(model, cells.training(), options, profiler, hvd)
        save_or_load_weights(model, options, rank)
        if "evaluate" in options.mode and rank == 0:
            for images, labels in profiler.steps(cells.held_out(), mode="eval"):
                parts = losses(labels, model(images))
                profiler.log(loss=sum(parts.values()), **parts)
        if "predict" in options.mode and rank == 0:
            logits = [model(images) for images, _ in profiler.steps(cells.held_out(), mode="predict")]
            np.save(f"{options.out}/predictions.npy", tf.sigmoid(tf.concat(logits, 0)))


if __name__ == "__main__":
    main()
