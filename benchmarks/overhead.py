"""What profiling adds to a step, beside its peers: `python benchmarks/overhead.py hook callback ...`.

The variants take turns in short rounds, with default settings and their output sent to the null device.
What one adds is the median, over the rounds, of its wall time a step less that of the bare step.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
REPORT = sys.stdout
#: Settings that each leave out one more piece of the work, to show what it costs.
LESS = {
    "without stdout": {"backends": []},
    "nor the file": {"backends": [], "out_dir": None},
    "nor the breakdown": {"backends": [], "out_dir": None, "breakdown": False},
}


def take_turns(variants, rounds):
    """Each variant runs some steps and returns its seconds a step. The first round warms up."""
    times = {name: [] for name in variants}
    names = list(variants)
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(variants[name]())
    return {name: np.array(seconds[1:]) for name, seconds in times.items()}


def stepping(step, count):
    def run():
        start = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - start) / count

    return run


def report(title, times, target=None):
    bare = times.pop("bare")
    added = {name: median(seconds - bare) for name, seconds in times.items()}
    ours = added.pop("ours")
    print(
        f"{title}: a bare step takes {median(bare) * 1e6:,.0f} us, and ours adds {ours * 1e6:.1f}",
        file=REPORT,
    )
    for name in [name for name in LESS if name in added]:
        print(f"  {name}: {added.pop(name) * 1e6:.1f}", file=REPORT)
    for name, seconds in added.items():
        goal = f" (target: at most {target})" if target else ""
        print(
            f"  {name} adds {seconds * 1e6:,.1f} us: ours is {ours / seconds:.3f} of that{goal}", file=REPORT
        )
    return ours


def at_level(logger, level, variant):
    def run():
        before = logger.handlers, logger.propagate
        logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
        logger.setLevel(level)
        seconds = variant()
        logger.setLevel("ERROR")
        logger.handlers, logger.propagate = before
        return seconds

    return run


def hook(folder):
    import tensorflow as tf

    from tf_perfhooks import ProfilerHook

    v1 = tf.compat.v1

    def ours(losses, **options):
        return [ProfilerHook(**{"out_dir": tempfile.mkdtemp(dir=folder), **options}, metrics=losses)]

    def built_in(losses):
        return [v1.train.LoggingTensorHook(losses, every_n_iter=1), v1.train.StepCounterHook()]

    with ExitStack() as sessions:
        variants = {}
        makers = {"bare": lambda losses: [], "ours": ours, "built in": built_in}
        makers |= {name: partial(ours, **options) for name, options in LESS.items()}
        for name, hooks in makers.items():
            with tf.Graph().as_default():
                batches = (
                    tf.data.Dataset.from_tensor_slices(np.ones((64, 4), "float32")).batch(8).cache().repeat()
                )
                error = v1.data.make_one_shot_iterator(batches).get_next() @ v1.get_variable("w", [4, 1])
                losses = {"square": tf.reduce_mean(error**2), "absolute": tf.reduce_mean(tf.abs(error))}
                losses["loss"] = losses["square"] + losses["absolute"]
                step = v1.train.get_or_create_global_step()
                train_op = v1.train.GradientDescentOptimizer(1e-4).minimize(losses["loss"], step)
                session = v1.train.MonitoredSession(hooks=hooks(losses))
            sessions.callback(session.close)
            variants[name] = stepping(lambda session=session, train_op=train_op: session.run(train_op), 100)
        # The built-in pair shows nothing unless TensorFlow's logger is at INFO, so time it both ways.
        silent = variants.pop("built in")
        variants["LoggingTensorHook with StepCounterHook"] = at_level(tf.get_logger(), "INFO", silent)
        variants["The same pair, printing nothing,"] = at_level(tf.get_logger(), "ERROR", silent)
        report(f"Hook, TensorFlow {tf.__version__}", take_turns(variants, 80), "1/3")


def fitting(keras, model, data, callbacks, steps, skipped):
    """Times a `fit` from the end of its first steps, so that what happens once a fit is left out."""

    class Stopwatch(keras.callbacks.Callback):
        _supports_tf_logs = True

        def on_train_batch_end(self, batch, logs=None):
            self.last = time.perf_counter()
            if batch == skipped - 1:
                self.first = self.last

    def run():
        watch = Stopwatch()
        model.fit(
            data, steps_per_epoch=steps + skipped, callbacks=[*callbacks, watch], shuffle=False, verbose=0
        )
        return (watch.last - watch.first) / steps

    return run


def callback(folder):
    import keras
    import tensorflow as tf

    from tf_perfhooks import ProfilerCallback

    x = np.ones((64, 4), "float32")
    data = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8).cache().repeat()
    callbacks = {
        "bare": [],
        "ours": [ProfilerCallback(folder)],
        "TensorBoard(update_freq=1)": [
            keras.callbacks.TensorBoard(f"{folder}/events", update_freq=1, write_graph=False)
        ],
    }
    for name, options in LESS.items():
        callbacks[name] = [ProfilerCallback(**{"out_dir": tempfile.mkdtemp(dir=folder), **options})]
    variants = {}
    for name, given in callbacks.items():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(1e-4), "mse")
        variants[name] = fitting(keras, model, data, given, 200, 25)
    report(f"Callback, Keras {keras.__version__}", take_turns(variants, 16), "0.1")


def on_and_off(title, folder, build, rounds, target, **options):
    """Two sessions differ by more than the hook costs, so one session runs with it on and off.

    `build` adds a model to the graph, and returns what a step fetches.
    """
    import horovod.tensorflow as hvd
    import tensorflow as tf

    from tf_perfhooks import ProfilerHook

    hvd.init()
    in_python = []

    class Switched(ProfilerHook):
        is_on = True

        def before_run(self, run_context):
            if not self.is_on:
                return None
            start = time.perf_counter()
            arguments = super().before_run(run_context)
            self.before = time.perf_counter() - start
            return arguments

        def after_run(self, run_context, run_values):
            if self.is_on:
                start = time.perf_counter()
                super().after_run(run_context, run_values)
                in_python.append(self.before + time.perf_counter() - start)

    def step(is_on):
        switched.is_on = is_on
        session.run(fetches)

    switched = Switched(folder, **options)
    with tf.Graph().as_default():
        tf.compat.v1.train.get_or_create_global_step()
        fetches = build()
        with tf.compat.v1.train.MonitoredSession(hooks=[switched]) as session:
            variants = {"bare": stepping(lambda: step(False), 1), "ours": stepping(lambda: step(True), 1)}
            times = take_turns(variants, rounds)
    if hvd.rank():
        return
    bare = median(times["bare"])
    shares = 100 * (times["ours"] - times["bare"]) / bare
    resampled = np.median(np.random.default_rng(0).choice(shares, (1000, len(shares))), axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    report(title, times)
    interval, own = f"95% interval {low:.2f} to {high:.2f}", median(in_python)
    print(f"  {median(shares):.2f}% of the step, {interval} (target: under {target})", file=REPORT)
    print(f"  the hook's own methods take {own * 1e6:.0f} us, {100 * own / bare:.3f}%", file=REPORT)


def unet(folder):
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "unet"))
    import tensorflow as tf
    from cells import Cells
    from options import parse
    from train_estimator import model_fn

    def build():
        batch = tf.compat.v1.data.make_one_shot_iterator(Cells(options, 0, 1).training()).get_next()
        spec = model_fn(*batch, tf.estimator.ModeKeys.TRAIN, vars(options))
        return [spec.train_op, spec.loss]

    metrics = {name: f"{name}:0" for name in ("cross_entropy_loss", "dice_loss")}
    for title, arguments, rounds in ("UNet example", [], 300), ("A smaller UNet", ["--size", "32"], 600):
        sys.argv[1:] = arguments
        options = parse("")
        on_and_off(title, folder, build, rounds, 0.5, metrics=metrics)


def resnet(folder):
    """For `horovodrun -np 2`. The hook adds the same ops as on a GPU."""
    import horovod.tensorflow as hvd
    import tensorflow as tf

    v1 = tf.compat.v1

    def build():
        data = tf.data.Dataset.from_tensors((np.ones((2, 32, 32, 3), "float32"), np.zeros(2, "int32")))
        images, labels = v1.data.make_one_shot_iterator(data.repeat()).get_next()
        model = tf.keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)
        loss = v1.losses.sparse_softmax_cross_entropy(labels, model(images, training=True))
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(1e-6))
        return optimizer.minimize(loss, v1.train.get_global_step(), model.trainable_weights)

    on_and_off("ResNet-50", folder, build, 100, 0.2)


def loop(folder):
    from tf_perfhooks import Profiler

    batches = [np.ones((8, 4))] * 2000

    def timed(steps, log):
        start = time.perf_counter()
        for _ in steps(batches):
            log(loss=0.1234567, square=0.7654321, absolute=0.4567891)
        return (time.perf_counter() - start) / len(batches)

    with Profiler(folder) as profiler:
        variants = {"bare": lambda: timed(iter, dict), "ours": lambda: timed(profiler.steps, profiler.log)}
        report("Profiler in a hand-written loop", take_turns(variants, 30))


def importing(folder):
    def running(source):
        command = [sys.executable, "-S", "-c", source]  # a site's hooks may import what we need beforehand
        return stepping(lambda: subprocess.run(command, check=True, cwd=Path(__file__).parents[1]), 1)

    times = take_turns({"bare": running("pass"), "ours": running("import tf_perfhooks")}, 20)
    print(
        f"import tf_perfhooks: {median(times['ours'] - times['bare']) * 1e3:.1f} ms (target: 50)", file=REPORT
    )


CASES = {
    "hook": hook,
    "callback": callback,
    "unet": unet,
    "resnet": resnet,
    "loop": loop,
    "import": importing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as scratch, open(os.devnull, "w") as null, redirect_stdout(null):
            CASES[case](scratch)
