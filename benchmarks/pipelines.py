"""Scores how often a trace names a pipeline's slow function, beside TensorFlow's own bottleneck analysis.

    python benchmarks/pipelines.py --seed 100

Each pipeline has four functions. One, drawn at random, takes 80 ms of a batch's wall time and the others 8 to
32 ms, by sleeping in Python or by multiplying matrices. It needs TensorFlow 2.15, which has that analysis.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.python.profiler.internal import _pywrap_profiler

from tf_perfhooks import Profiler
from tf_perfhooks.backends import Verbosity
from tf_perfhooks.frameworks.trace import tracer
from tf_perfhooks.frameworks.trace.recording import recorder
from tf_perfhooks.records.bookkeeping import read_bookkeeping
from tf_perfhooks.records.causes import Trace

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
BATCH, SLOW = 4, 0.08
FUNCTIONS = ("read", "decode", "augment", "normalize")
MATRIX = tf.ones([128, 128]) / 128


def multiply(x, seconds):
    """Runs many small ops of TensorFlow's own."""
    end, start = tf.timestamp() + seconds, MATRIX + 0 * tf.reduce_sum(x)
    (product,) = tf.while_loop(lambda _: tf.timestamp() < end, lambda m: [m @ MATRIX], [start])
    return x + 0 * product[0, 0]


class Functions:
    """Makes each function take its share of a batch's wall time, given its calls a batch and its threads."""

    def __init__(self, draw):
        self.draw = draw
        self.slow = draw.choice(FUNCTIONS)

    def seconds(self, name, calls, threads):
        return (SLOW if name == self.slow else self.draw.uniform(0.1, 0.4) * SLOW) * threads / calls

    def map(self, name, calls=BATCH, threads=1, result=lambda x: x):
        seconds, sleeps = self.seconds(name, calls, threads), self.draw.random() < 0.6

        def function(x):
            if sleeps:
                waited = tf.numpy_function(lambda x: (time.sleep(seconds), x)[1], [x], x.dtype)
                return result(tf.ensure_shape(waited, x.shape))
            return result(multiply(x, seconds))

        function.__name__ = name
        return function

    def generated(self, threads=1):
        seconds = self.seconds("read", BATCH, threads)

        def read():
            while True:
                time.sleep(seconds)
                yield np.ones(8, "f")

        return lambda *_: Dataset.from_generator(read, output_signature=tf.TensorSpec([8]))


def rows():
    return Dataset.from_tensor_slices(np.ones((64, 8), "f"))


def sequential(f):
    data = rows().repeat().map(f.map("read")).filter(f.map("decode", result=lambda x: x[0] > 0))
    data = data.map(f.map("augment")).batch(BATCH).map(f.map("normalize", 1))
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return data.with_options(options)


def parallel(f):
    data = rows().repeat().map(f.map("read", threads=2), 2).map(f.map("decode", threads=2), 2).shuffle(8)
    return data.map(f.map("augment"), 1).batch(BATCH).map(f.map("normalize", 1, 2), 2).prefetch(AUTOTUNE)


def fused(f):
    data = rows().shuffle(16).repeat().map(f.map("read"), 1).map(lambda x: x).map(f.map("decode"), 1)
    return data.map(f.map("augment", threads=2), 2).batch(BATCH).map(f.map("normalize", 1), 1).prefetch(2)


def interleaved(f):
    threads = f.draw.choice([1, 2])
    read, decode = f.map("read", threads=threads), f.map("decode", threads=threads)
    files = Dataset.range(4).repeat()
    data = files.interleave(lambda _: rows().map(read).map(decode), 2, 1, threads if threads > 1 else None)
    return data.shuffle(8).map(f.map("augment"), 1).batch(BATCH).map(f.map("normalize", 1), 1).prefetch(1)


def generators(f):
    is_nested = f.draw.random() < 0.5
    data = Dataset.range(2).interleave(f.generated(2), 2, 1, 2) if is_nested else f.generated()()
    labels = rows().repeat().map(f.map("decode"), 1)
    data = Dataset.zip((data.map(f.map("augment"), 1), labels)).map(lambda x, y: x + y)
    return data.batch(BATCH).map(f.map("normalize", 1), 1).prefetch(1)


def first_field(message, number):
    """TensorFlow ships no Python class for its analysis."""
    return next((x.data for x in UnknownFieldSet(Empty.FromString(message)) if x.field_number == number), b"")


class Shared:
    """Gives one trace both to the profiler and to TensorFlow's analysis."""

    bottleneck = ""

    def __init__(self, with_devices):
        self.folder, self.session = tempfile.TemporaryDirectory(), _pywrap_profiler.ProfilerSession()
        self.session.start(self.folder.name, {"host_tracer_level": 2, "device_tracer_level": 0})

    def stop(self):
        with self.folder as folder:
            self.session.export_to_tb()
            files = [str(path) for path in Path(folder).rglob("*.xplane.pb")]
            found, _ = _pywrap_profiler.xspace_to_tools_data(files, "tf_data_bottleneck_analysis", {})
            # CombinedTfDataStats.bottleneck_analysis[0].iterator_long_name
            Shared.bottleneck = first_field(first_field(found, 1), 5).decode()
            return _pywrap_profiler.xspace_to_tools_data(files, "trace_viewer", {})[0]


class Traces(list):
    verbosity, inline = Verbosity.VERBOSE, True

    def log(self, timestamp, elapsedtime, step, data):
        if step == "PARAMETER" and isinstance(record := read_bookkeeping(data), Trace):
            self.append(record)


class Iterators(tracer.Iterators):
    """TensorFlow names an iterator and never a function, so its answer gets the profiler's name."""

    def __init__(self, events):
        super().__init__(events)
        Iterators.last = self

    def label(self, path):
        node = self._node(path)
        return (node.counts_as or node).label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    recorder.open_trace, tracer.Iterators = Shared, Iterators
    ours = theirs = 0
    for index in range(arguments.count):
        family = (sequential, parallel, fused, interleaved, generators)[index % 5]
        functions, traces = Functions(random.Random(f"{arguments.seed}/{index}")), Traces()
        step_time = functions.draw.choice([0.0, 0.2])  # the longer step hides a prefetching pipeline
        with Profiler(None, warmup_steps=12, backends=[traces], system_interval=None) as profiler:
            for _ in profiler.steps(family(functions).take(13)):
                time.sleep(step_time)
        named = max(traces[0].stages, key=lambda stage: stage.seconds)
        other = Iterators.last.label(Shared.bottleneck) if Shared.bottleneck else "nothing"
        ours += named.name.endswith(f"({functions.slow})")
        theirs += other.endswith(f"({functions.slow})")
        print(
            f"{family.__name__:12} slow: {functions.slow:10} named: {named.name:21}"
            f"{named.seconds * 1e3:4.0f} ms  TensorFlow: {other:21} "
            f"pipeline {traces[0].pipeline_time * 1e3:4.0f} ms, step {traces[0].step_time * 1e3:4.0f} ms",
            flush=True,
        )
    print(f"Right of {arguments.count}: {ours}. TensorFlow's analysis: {theirs}.")


if __name__ == "__main__":
    main()
