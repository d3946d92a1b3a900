"""Input is timed however Keras runs its steps, and training is left as it was."""

import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.keras_models import data, dropout_model
from tests.support import ROOT, column, python, reasons
from tf_perfhooks import read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
DELAY, STEPS = 0.04, 16
WAYS = {
    "xla": {"jit_compile": True},
    "several steps": {"steps_per_execution": 8},
    "several steps with xla": {"jit_compile": True, "steps_per_execution": 8},
    "eager": {"run_eagerly": True},
    "second fit": {},
    "second fit of several steps": {"steps_per_execution": 8},
}


def is_keras_3(keras):
    return hasattr(keras, "ops")


class Delays:
    """Places in a step where `act` is called with the place's name."""

    def __init__(self):
        self.seconds = {}

    def act(self, place):
        time.sleep(self.seconds.get(place, 0))

    def at(self, place, x):
        acted = tf.numpy_function(lambda x: (self.act(place), x)[1], [x], x.dtype)
        return tf.ensure_shape(acted, x.shape)

    def batches(self, steps=STEPS):
        options = tf.data.Options()
        options.autotune.enabled = False  # or it prefetches
        batches = tf.data.Dataset.from_tensor_slices(data(4 * steps)).batch(4)
        return batches.map(lambda x, y: (self.at("input", x), y)).with_options(options)

    def model(self, keras, way):
        @tf.custom_gradient
        def passes(x):
            return self.at("forward", x), lambda gradient: self.at("backward", gradient)

        keras.utils.set_random_seed(1)
        layers = [keras.Input((4,)), keras.layers.Dense(8)]
        if "xla" not in way:  # which can't call Python
            layers.append(keras.layers.Lambda(lambda x: passes(x), output_shape=(8,)))
        if "xla" not in way or is_keras_3(keras):  # there Keras 2 ignores the seed
            layers.append(keras.layers.Dropout(0.5))
        model = keras.Sequential([*layers, keras.layers.Dense(1)])
        model.compile("sgd", "mse", **WAYS[way])
        if "second" in way:
            model.fit(self.batches(), verbose=0)
        return model

    def longer_than_a_step(self, keras, model):
        """Trains for two epochs, and gives a delay that outweighs a step however busy the machine is."""
        ends = []
        timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: ends.append(time.monotonic()))
        model.fit(self.batches(), epochs=2, callbacks=[timer], verbose=0)
        return max(DELAY, 4 * (ends[1] - ends[0]) / STEPS)


def median(folder, part):
    return np.median(column(folder, f"{part}_time")[STEPS // 2 :])


@pytest.mark.parametrize("way", WAYS)
def test_cases_82_and_83_an_input_bound_model_is_diagnosed_and_its_weights_are_kept(
    keras, callback, tmp_path, way
):
    delays = Delays()
    plain = delays.model(keras, way)
    seconds = delays.longer_than_a_step(keras, plain)
    model = delays.model(keras, way)
    delays.seconds = {"input": seconds}
    model.fit(delays.batches(), epochs=2, callbacks=[callback(warmup_steps=8)], verbose=0)
    assert len(column(tmp_path, "input_time")) == 2 * STEPS
    assert None not in column(tmp_path, "input_time") + column(tmp_path, "compute_time")
    assert 0.7 * delays.seconds["input"] < median(tmp_path, "input") < median(tmp_path, "step")
    assert read_log(tmp_path).summary()["diagnosis"]["bottleneck"] == "input"
    assert reasons(tmp_path) == {}
    np.testing.assert_equal(model.get_weights(), plain.get_weights())


@pytest.mark.parametrize("way", ["several steps", "eager", "second fit"])
def test_the_passes_are_compute_and_a_callback_is_host_time(keras, callback, tmp_path, way):
    delays = Delays()
    model = delays.model(keras, way)
    delays.seconds = {"forward": DELAY / 2, "backward": DELAY / 2}
    pause = DELAY * WAYS[way].get("steps_per_execution", 1)
    host = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: time.sleep(pause))
    model.fit(delays.batches(), callbacks=[host, callback()], verbose=0)
    assert min(median(tmp_path, "compute"), median(tmp_path, "host")) > 0.8 * DELAY
    assert median(tmp_path, "input") < 0.4 * DELAY


def test_a_read_that_runs_beside_a_step_is_no_wait(keras, callback, tmp_path):
    delays = Delays()
    model = delays.model(keras, "several steps")
    delays.seconds = {"input": DELAY, "forward": 1.5 * DELAY}
    model.fit(delays.batches(), callbacks=[callback()], verbose=0)
    assert median(tmp_path, "compute") > 0.9 * 1.5 * DELAY


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("way", ["xla", "second fit"])
def test_data_of_unknown_size_ends_as_it_would(keras, callback, tmp_path, way):
    delays = Delays()
    batches = delays.batches(3).filter(lambda x, y: True)
    delays.model(keras, way).fit(batches, epochs=2, callbacks=[callback()], verbose=0)
    assert column(tmp_path, "samples") == [4] * 6
    assert None not in column(tmp_path, "input_time")


@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_the_steps_of_an_execution_in_which_the_data_ends_are_logged(keras, callback, tmp_path):
    delays = Delays()
    model = delays.model(keras, "several steps")
    delays.seconds = {"input": DELAY}
    batches = delays.batches(11).filter(lambda x, y: True)
    model.fit(batches, steps_per_epoch=16, callbacks=[callback()], verbose=0)
    # Early versions of Keras 3 abandon a step that is still running then.
    assert len(column(tmp_path, "loss")) in (10, 11)
    assert None not in column(tmp_path, "input_time")


def test_a_second_fit_reads_any_kind_of_batch_and_none_too_many(keras, callback, tmp_path):
    class Sums(keras.Model):
        def call(self, x):
            return x

        def train_step(self, batch):
            numbers, text, ragged, sparse = batch["x"], batch["text"], batch["ragged"], batch["sparse"]
            parts = [numbers, tf.strings.length(text), ragged.flat_values, sparse.values]
            return {"loss": sum(tf.cast(tf.reduce_sum(part), tf.float32) for part in parts)}

    def batch(number):
        x = tf.fill([1], tf.numpy_function(lambda x: (made.append(x), x)[1], [number], tf.int64))
        ragged, sparse = tf.ragged.constant([[1, 2]]), tf.sparse.from_dense([[0, 4]])
        return {"x": x, "text": tf.constant(["abc"]), "ragged": ragged, "sparse": sparse}

    options = tf.data.Options()
    options.autotune.enabled = False
    batches = tf.data.Dataset.range(100).map(batch).with_options(options)
    (model := Sums()).compile("sgd", jit_compile=False)
    counts = []
    for callbacks in ([], [], [callback(batch_size=1)]):
        made = []
        model.fit(batches, steps_per_epoch=2, epochs=2, callbacks=callbacks, verbose=0)
        counts.append(len(made))
    assert (column(tmp_path, "loss"), counts[2]) == ([10, 11, 12, 13], counts[1])
    assert None not in column(tmp_path, "input_time")


@pytest.mark.parametrize("way", ["xla", "several steps", "eager", "second fit"])
def test_another_thread_can_tell_a_wait_for_input(keras, callback, way):
    delays, profiler, seen = Delays(), callback(), []
    model = delays.model(keras, way)

    def look(place):
        run = profiler._engine.run
        if place == "input" and run and run.segments and run.segments[-1].steps == 8 and not seen:
            time.sleep(0.2)
            watcher = threading.Thread(target=lambda: seen.append(run.segments[-1].phase()))
            watcher.start()
            watcher.join()

    delays.act = look
    model.fit(delays.batches(), callbacks=[profiler], verbose=0)
    assert seen == ["input"]


@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_after_an_exception_a_fit_without_the_callback_is_not_logged(keras, callback, tmp_path):
    model, batches = dropout_model(keras), Delays().batches(3).filter(lambda x, y: True)
    failing = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: batch and {}["missing"])
    with pytest.raises(KeyError):
        model.fit(batches, callbacks=[callback(), failing], verbose=0)
    model.fit(batches.take(1), verbose=0)
    assert len(column(tmp_path, "loss")) == 2


def test_a_schedule_is_examined_once_a_fit(keras, callback, tmp_path, monkeypatch):
    examined = []
    monkeypatch.setattr(
        "tf_perfhooks.frameworks.keras.optimizer.is_safe_to_call", lambda x: not examined.append(x)
    )
    model = dropout_model(keras)
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)), "mse")
    model.fit(*data(), callbacks=[callback(breakdown=False)], verbose=0)
    assert (len(examined), len(column(tmp_path, "learning_rate"))) == (1, 4)


def test_under_a_strategy_input_is_timed_and_compute_takes_no_communication(keras, tmp_path):
    source = """
        import importlib, sys
        import tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        from tests.frameworks.test_keras_input import DELAY, Delays
        from tf_perfhooks import ProfilerCallback
        keras = importlib.import_module(sys.argv[2])
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        seconds = 2 * DELAY
        for way in sys.argv[3:]:
            delays = Delays()
            with strategy.scope():
                model = delays.model(keras, way)
            seconds = max(seconds, delays.longer_than_a_step(keras, model) if "second" in way else 0)
            delays.seconds = {"input": seconds}
            profiler = ProfilerCallback(f"{sys.argv[1]}/{way}", warmup_steps=8)
            model.fit(delays.batches(24), callbacks=[profiler], verbose=0)
    """
    # Keras 3 itself fails with several steps under a strategy.
    ways = ["second fit", *["several steps"] * (not is_keras_3(keras))]
    done = python(source, tmp_path, keras.__name__, *ways, cwd=ROOT, timeout=200)
    assert "ProfilerWarning" not in done.stderr
    for way in ways:
        assert read_log(tmp_path / way).summary()["diagnosis"]["bottleneck"] == "input"
        for part in ("compute", "communication"):
            assert {x is None for x in column(tmp_path / way, f"{part}_time")} == {way == "second fit"}
    assert "first fit" in reasons(tmp_path / "second fit")["compute_time"]
