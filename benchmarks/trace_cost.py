"""What the default trace adds to a ResNet-50 run on small images. Fits with and without it take turns."""

import argparse
import resource
import time

import numpy as np
import tensorflow as tf

from tf_perfhooks import ProfilerCallback
from tf_perfhooks.measure.causes.listener import Causes

WARMUP, STEPS, BATCH = 10, 25, 2
own = {"wall": 0.0, "cpu": 0.0}
run = Causes._run


def timed_run(*arguments, **keywords):
    wall, cpu = time.perf_counter(), time.thread_time()
    result = run(*arguments, **keywords)
    own["wall"] += time.perf_counter() - wall
    own["cpu"] += time.thread_time() - cpu
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=4)
    pairs = parser.parse_args().pairs
    Causes._run = timed_run
    model = tf.keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)
    model.compile(tf.keras.optimizers.SGD(1e-4), "sparse_categorical_crossentropy")
    images = np.random.default_rng(0).random((64, 32, 32, 3), "f"), np.zeros(64, "i")
    data = tf.data.Dataset.from_tensor_slices(images).repeat()
    data = data.map(lambda x, y: (tf.image.random_flip_left_right(x), y)).batch(BATCH).prefetch(2)
    for trace in [
        False,
        *([False, True, True, False] * pairs)[: 2 * pairs],
    ]:  # the first fit builds the graph
        own.update(wall=0.0, cpu=0.0)
        profiler = ProfilerCallback(None, warmup_steps=WARMUP, backends=[], trace=trace)
        ends = []
        note = tf.keras.callbacks.LambdaCallback(
            on_batch_end=lambda _, logs, x=ends: x.append(time.process_time())
        )
        model.fit(data, steps_per_epoch=STEPS, verbose=0, callbacks=[note, profiler])
        step_cpu = (ends[-1] - ends[WARMUP - 1]) / (STEPS - WARMUP)
        print(
            f"trace={trace!s:5} {profiler.summary()['average_images_per_second']:6.2f} images/s, "
            f"{step_cpu:.3f} s of CPU a measured step, tracing and features {own['cpu']:.3f} s "
            f"({own['wall']:.3f} s of wall time), "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
