"""Trains the UNet with three common mistakes, which docs/tutorial.md finds. It has no profiler code."""

import argparse
import os
import tempfile
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import tensorflow as tf
import unet
from cells import generate

SIZE, BATCH_SIZE, TRAINING_IMAGES, VALIDATION_IMAGES = 32, 16, 256, 1280
#: Stands in for the time that an object store takes to send one file.
LATENCY = 0.02


def download(image):
    time.sleep(LATENCY)
    return image


def load_image(image, label):
    return tf.ensure_shape(tf.numpy_function(download, [image], image.dtype), image.shape), label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", nargs="*", default=[], choices=("input", "checkpoints", "validation"))
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()

    arrays = [x[..., None].astype("float32") for x in generate(TRAINING_IMAGES + VALIDATION_IMAGES, SIZE)]
    cells = tf.data.Dataset.from_tensor_slices(tuple(arrays))
    validation = cells.skip(TRAINING_IMAGES).batch(BATCH_SIZE)
    training = cells.take(TRAINING_IMAGES).map(load_image)
    if "input" in options.fix:
        training = training.cache()
    training = training.repeat().batch(BATCH_SIZE)

    images = tf.keras.Input((SIZE, SIZE, 1))
    model = tf.keras.Model(images, unet.unet(images, filters=4))
    model.compile("adam", unet.total_loss)
    with tempfile.TemporaryDirectory() as folder:
        save_freq = 100 if "checkpoints" in options.fix else 1
        saver = tf.keras.callbacks.ModelCheckpoint(
            f"{folder}/unet.weights.h5", save_weights_only=True, save_freq=save_freq
        )
        model.fit(
            training,
            epochs=options.epochs,
            steps_per_epoch=32,
            validation_data=validation,
            validation_freq=options.epochs if "validation" in options.fix else 1,
            callbacks=[saver],
            verbose=2,
        )


if __name__ == "__main__":
    main()
