"""Images of cells with their membranes marked: generated ones, or the ISBI 2012 stacks."""

import time
from pathlib import Path

import numpy as np
import tensorflow as tf

GENERATED_IMAGES = 160
CELL_WIDTH = 16


def generate(count, size):
    """Noisy Voronoi cells of uneven shade with dark borders, and dark specks that are not membrane."""
    random = np.random.default_rng(0)
    pixels = np.stack(np.mgrid[:size, :size], -1)[:, :, None]
    images, labels = [], []
    for _ in range(count):
        centres = random.uniform(0, size, (max((size // CELL_WIDTH) ** 2, 3), 2))
        distances = np.linalg.norm(pixels - centres, axis=-1)
        nearest = np.partition(distances, 1, axis=-1)
        membrane = nearest[..., 1] - nearest[..., 0] < 2
        shade = random.uniform(0.5, 0.9, len(centres))[distances.argmin(-1)]
        dark = membrane | (nearest[..., 0] < 2)
        images.append(np.where(dark, 0.3, shade) + random.normal(0, 0.15, (size, size)))
        labels.append(membrane)
    return np.array(images), np.array(labels)


def read_isbi(folder, size):
    """Cuts each slice into tiles. In the labels, 0 is membrane and 255 is cell."""
    import tifffile

    stacks = []
    for name in ("train-volume.tif", "train-labels.tif"):
        if not (path := Path(folder, name)).is_file():
            raise SystemExit(f"--data-dir must hold the ISBI 2012 stacks, but {path} is missing")
        stack = tifffile.imread(path)
        stack = stack.reshape(-1, *stack.shape[-2:])
        rows, columns = stack.shape[1] // size, stack.shape[2] // size
        if not rows or not columns:
            raise SystemExit(f"--size {size} is larger than the slices of {path}")
        tiles = stack[:, : rows * size, : columns * size].reshape(-1, rows, size, columns, size)
        stacks.append(tiles.swapaxes(2, 3).reshape(-1, size, size))
    return stacks[0] / 255, stacks[1] < 128


class Cells:
    """The last fifth of the images is held out for evaluation and prediction."""

    def __init__(self, options, rank, ranks):
        self.options, self.rank, self.ranks = options, rank, ranks
        size = options.size
        images, labels = (
            read_isbi(options.data_dir, size) if options.data_dir else generate(GENERATED_IMAGES, size)
        )
        images = (images - images.mean()) / images.std()
        self.images, self.labels = (x[..., None].astype("float32") for x in (images, labels))
        self.split = len(images) * 4 // 5
        if self.split < ranks:
            raise SystemExit(f"{len(images)} images are too few to share among {ranks} ranks: lower --size")

    def training(self):
        shard = slice(self.rank, self.split, self.ranks)
        dataset = tf.data.Dataset.from_tensor_slices((self.images[shard], self.labels[shard]))
        dataset = (
            dataset.shuffle(self.split, seed=self.rank).repeat().map(_flip).batch(self.options.batch_size)
        )
        if self.rank == self.options.slow_rank:
            dataset = dataset.map(self._read_slowly)
        return dataset.prefetch(1)

    def held_out(self):
        held_out = (self.images[self.split :], self.labels[self.split :])
        return tf.data.Dataset.from_tensor_slices(held_out).batch(self.options.batch_size)

    def _read_slowly(self, images, labels):
        def wait(batch):
            time.sleep(self.options.slow_seconds)
            return batch

        return tf.ensure_shape(tf.numpy_function(wait, [images], images.dtype), images.shape), labels


def _flip(image, label):
    both = tf.image.random_flip_up_down(tf.image.random_flip_left_right(tf.concat([image, label], -1)))
    return both[..., :1], both[..., 1:]
