"""The callback on each Keras that this TensorFlow has."""

import contextlib
import copy
import functools
import gc
import math
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.delays import sleep
from tests.frameworks.keras_models import constant_model, data, dropout_model, steps_per_execution
from tests.frameworks.stacks import KERAS_2
from tests.support import column, python, records, step_records
from tf_perfhooks import ProfilerWarning, read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
RATE = "average_images_per_second"


@pytest.fixture(params=["probed", "traced before", "no breakdown", "eager", "xla"])
def fit(request, keras, callback):
    """Fits a model whose loss is the mean label, in each of the ways that a step can be read."""

    def fit(labels, batch_size, profiler=None, **compile_options):
        way = {"eager": {"run_eagerly": True}, "xla": {"jit_compile": True}}.get(request.param, {})
        model = constant_model(keras, **way, **compile_options)
        labels = np.float32(labels)[:, None]
        data = tf.data.Dataset.from_tensor_slices((np.zeros_like(labels), labels)).batch(batch_size)
        if request.param == "traced before":
            model.fit(data, verbose=0)
        profiler = callback(breakdown=request.param != "no breakdown", **profiler or {})
        return model.fit(data, callbacks=[profiler], verbose=0)

    fit.is_probed = request.param in ("probed", "xla")
    return fit


def test_each_step_has_its_own_loss_and_real_samples(fit, tmp_path):
    history = fit([4, 4, 2, 2, 0], 2, metrics=["mse"])
    assert (column(tmp_path, "loss"), column(tmp_path, "samples")) == ([4, 2, 0], [2, 2, 1])
    assert column(tmp_path, "mse") == [16, 4, 0]
    assert history.history == {"loss": [pytest.approx(2.4)], "mse": [8]}


def test_a_nan_is_logged_where_it_happens(fit, tmp_path):
    fit([1, math.nan, 3], 1, loss=lambda labels, predictions: labels + 0 * predictions)
    np.testing.assert_equal(column(tmp_path, "loss"), [1, math.nan, 3])


@pytest.mark.parametrize("profiler", [{}, {"batch_size": 4}])
def test_steps_per_execution_gives_every_step(keras, fit, tmp_path, profiler):
    fit(np.repeat(np.arange(25), 4)[:-1], 4, profiler, steps_per_execution=steps_per_execution(keras, 10, 5))
    assert column(tmp_path, "samples") == [4] * 24 + [3]
    assert [record["step"][1] for record in step_records(tmp_path)][-1] - step_records(tmp_path)[0]["step"][
        1
    ] == 24
    assert None not in column(tmp_path, "input_time")
    if fit.is_probed:
        assert column(tmp_path, "loss") == list(range(25))


def test_the_loss_is_still_right_at_step_10_000(keras, callback, tmp_path):
    labels = np.repeat(np.geomspace(30, 0.05, 10_000, dtype="float32"), 4)[:-1, None]
    model = constant_model(keras, steps_per_execution=steps_per_execution(keras, 50, 25))
    model.fit(labels * 0, labels, batch_size=4, shuffle=False, callbacks=[callback()], verbose=0)
    np.testing.assert_allclose(column(tmp_path, "loss"), labels[::4, 0], rtol=1e-6)


@pytest.mark.parametrize("nested", [False, True])
def test_a_custom_step_keeps_its_own_values(keras, callback, tmp_path, nested):
    class Custom(keras.Model):
        def __init__(self):
            super().__init__()
            self.tracker = keras.metrics.Mean(name="tracked")

        def call(self, x):
            return x

        def train_step(self, x):
            self.tracker.update_state(tf.reduce_max(x))
            return {"loss": tf.reduce_mean(x), "peak": self.tracker.result()}

        train_step = tf.function(train_step) if nested else train_step

    model = Custom()
    model.compile("sgd")
    model.fit(
        tf.data.Dataset.from_tensor_slices([3.0, 5, 1, 3, 0]).batch(2), callbacks=[callback()], verbose=0
    )
    assert (column(tmp_path, "loss"), column(tmp_path, "peak")) == ([4, 2, 0], [5, 3, 0])
    assert column(tmp_path, "samples") == [2, 2, 1]


def test_a_metric_that_is_no_mean_is_marked_cumulative(keras, callback, tmp_path):
    model = constant_model(keras, metrics=[keras.metrics.FalseNegatives(name="misses")])
    model.fit(np.zeros((6, 1)), np.ones((6, 1)), batch_size=2, callbacks=[profiler := callback()], verbose=0)
    assert (column(tmp_path, "misses"), profiler.summary()["misses"]) == ([2, 4, 6], 6)
    marked = [line for line in (tmp_path / "dllogger.json").read_text().splitlines() if "cumulative" in line]
    assert len(marked) == 1
    assert '"metric": "misses"' in marked[0]


def test_validation_is_left_out_and_logged_on_its_own(keras, callback, tmp_path, monkeypatch):
    class Work(keras.callbacks.Callback):
        now = 0.0

        def on_train_batch_begin(self, batch, logs=None):
            self.now += 0.1

        def on_test_batch_begin(self, batch, logs=None):
            self.now += 2.5

    work, profiler = Work(), callback()
    profiler._engine.clock = lambda: work.now
    options = {"batch_size": 10, "epochs": 2, "validation_data": data(20), "verbose": 0}
    history = dropout_model(keras).fit(*data(), callbacks=[profiler, work], **options)
    last = records(tmp_path)[-1]["data"]
    assert (last[RATE], last[f"eval_{RATE}"]) == (pytest.approx(100), pytest.approx(4))
    assert [record["step"] for record in step_records(tmp_path, 3)] == [
        [0, 10, 1],
        [0, 10, 2],
        [1, 20, 1],
        [1, 20, 2],
    ]
    assert column(tmp_path, "val_loss", 1) == history.history["val_loss"]
    assert column(tmp_path, "eval_loss", 1) == pytest.approx(history.history["val_loss"])
    assert len(step_records(tmp_path, 0)) == 1


def test_evaluate_and_predict_join_the_run(keras, callback, tmp_path):
    model = dropout_model(keras)
    model.fit(*data(), callbacks=[callback()], verbose=0)
    loss = model.evaluate(*data(64), callbacks=[callback()], verbose=0)[0]
    model.predict(data()[0], callbacks=callback(), verbose=0)
    model.predict(data()[0], callbacks=[callback()], verbose=0)
    last = records(tmp_path)[-1]["data"]
    assert (last["steps"], last["eval_steps"], last["eval_loss"]) == (4, 2, pytest.approx(loss))
    assert column(tmp_path, "predict_samples", 3) == [32, 32, 32, 4] * 2
    assert read_log(tmp_path).summary()["runs"] == 1


@pytest.mark.parametrize("given", [(True, False), (False, True), (True, True)])
def test_weights_and_history_are_those_of_a_run_without_it(keras, callback, given):
    def fit_twice(given):
        model, seen = dropout_model(keras), []
        watcher = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append(dict(logs)))
        options = {"epochs": 2, "validation_split": 0.2, "verbose": 0}
        histories = [
            model.fit(*data(), callbacks=[callback()] * on + [watcher], **options).history for on in given
        ]
        return histories, seen, [weights.tolist() for weights in model.get_weights()], len(model.variables)

    assert fit_twice(given) == fit_twice((False, False))


def test_the_model_saves_during_and_after_a_fit_and_reloads(keras, callback, tmp_path):
    model, x = dropout_model(keras), data()[0]
    attributes = set(vars(model))
    savers = [keras.callbacks.ModelCheckpoint(str(tmp_path / "during.keras"))]
    if keras.__version__.startswith("2"):
        savers.append(keras.callbacks.ModelCheckpoint(str(tmp_path / "saved_model")))
    model.fit(*data(), epochs=2, callbacks=[callback(), *savers], verbose=0)
    model.save(str(tmp_path / "after.keras"))
    getattr(model, "export", model.save)(str(tmp_path / "exported"))
    for path in (*(saver.filepath for saver in savers), str(tmp_path / "after.keras")):
        np.testing.assert_array_equal(keras.models.load_model(path)(x), model(x))
    np.testing.assert_array_equal(copy.deepcopy(model)(x), model(x))
    assert not {"train_step", "test_step", "predict_step"} & (set(vars(model)) - attributes)
    assert None not in column(tmp_path, "host_time")


def test_a_reloaded_model_counts_on(keras, callback, tmp_path):
    model = dropout_model(keras)
    model.fit(*data(), verbose=0)
    model.save(str(tmp_path / "model.keras"))
    keras.models.load_model(str(tmp_path / "model.keras")).fit(*data(), callbacks=[callback()], verbose=0)
    assert [record["step"][1] for record in step_records(tmp_path)] == [5, 6, 7, 8]


def test_a_second_fit_is_a_segment_and_another_model_is_a_run(keras, callback, tmp_path):
    model = dropout_model(keras)
    for _ in range(2):
        model.fit(*data(), callbacks=[callback(warmup_steps=1)], verbose=0)
    assert [record["step"][1] for record in step_records(tmp_path) if "warmup" in record["data"]] == [1, 5]
    assert None not in column(tmp_path, "compute_time")
    dropout_model(keras).fit(*data(64), callbacks=[callback(out_dir=tmp_path / "other")], verbose=0)
    assert [read_log(folder).summary()["steps"] for folder in (tmp_path, tmp_path / "other")] == [8, 2]
    dropout_model(keras).fit(*data(64), callbacks=[callback()], verbose=0)
    assert (read_log(tmp_path).summary()["runs"], read_log(tmp_path).summary()["steps"]) == (2, 2)


def test_after_an_exception_the_log_reads_and_the_callback_works(keras, callback, tmp_path):
    model, profiler = dropout_model(keras), callback()
    failing = keras.callbacks.LambdaCallback(on_batch_begin=lambda batch, logs: batch == 7 and {}["missing"])
    with contextlib.suppress(KeyError):
        model.fit(*data(), batch_size=4, callbacks=[profiler, failing], verbose=0)
    summary = read_log(tmp_path).summary()
    assert (summary["steps"], summary["complete"]) == (7, False)
    model.evaluate(*data(), callbacks=[profiler], verbose=0)
    assert records(tmp_path)[-1]["data"]["eval_steps"] == 4
    model.fit(*data(), batch_size=4, callbacks=[profiler], verbose=0)
    assert records(tmp_path)[-1]["data"]["steps"] == 32


def test_data_of_unknown_size(keras, callback, tmp_path):
    batches = tf.data.Dataset.from_tensor_slices(data()).batch(32).filter(lambda x, y: True)
    dropout_model(keras).fit(batches, epochs=2, callbacks=[callback()], verbose=0)
    assert column(tmp_path, "samples") == [32, 32, 32, 4] * 2


def test_tokens_are_counted_by_a_function_of_the_batch(keras, callback, tmp_path):
    profiler = callback(unit="tokens", samples=lambda batch: tf.size(batch[0]))
    dropout_model(keras).fit(*data(), callbacks=[profiler], verbose=0)
    assert column(tmp_path, "samples") == [128, 128, 128, 16]


def test_a_samples_function_that_fails_does_so_before_the_first_step(keras, callback):
    with pytest.raises(ValueError, match="samples= failed"):
        dropout_model(keras).fit(*data(), callbacks=[callback(samples=lambda batch: batch["ids"])], verbose=0)


@pytest.mark.parametrize("part", ["input", "compute", "host"])
def test_a_delay_falls_in_its_own_part(keras, callback, tmp_path, part):
    delays = {name: 0.05 * (name == part) for name in ("input", "compute", "host")}
    batches = (
        tf.data.Dataset.from_tensor_slices(data()).batch(10).map(lambda x, y: (sleep(x, delays["input"]), y))
    )
    slow = keras.layers.Lambda(lambda x: sleep(x, delays["compute"]), output_shape=(4,))
    model = keras.Sequential([keras.Input((4,)), slow, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    host = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: time.sleep(delays["host"]))
    model.fit(batches, callbacks=[host, callback()], verbose=0)
    medians = {name: np.median(column(tmp_path, f"{name}_time")) for name in delays}
    assert medians == pytest.approx(delays, abs=0.015)
    assert set(column(tmp_path, "communication_time")) == {None}


@pytest.mark.parametrize("call, mode, prefix", [("fit", "train", ""), ("evaluate", "test", "eval_")])
def test_a_wrapper_of_the_models_function_is_kept(keras, callback, tmp_path, call, mode, prefix):
    model, calls = dropout_model(keras), []
    getattr(model, f"make_{mode}_function")()
    function = getattr(model, f"{mode}_function")

    @functools.wraps(function)
    def counting(batches):
        results = function(batches)
        calls.append(mode)
        return results

    setattr(model, f"{mode}_function", counting)
    getattr(model, call)(*data(), callbacks=[callback()], verbose=0)
    assert len(calls) == 4
    assert getattr(model, f"{mode}_function") is counting
    assert column(tmp_path, f"{prefix}samples", 3 if prefix else 2) == [32, 32, 32, 4]


def test_a_step_on_a_gpu_lasts_until_its_results_are_ready(keras, callback, tmp_path, monkeypatch):
    class Launched:
        device = "/job:localhost/replica:0/task:0/device:GPU:0"

        def numpy(self):
            time.sleep(0.05)
            return np.float32(1)

    class OnGpu(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            function = self.model.train_function
            self.model.train_function = lambda batches: {**function(batches), "loss": Launched()}

    dropout_model(keras).fit(*data(), callbacks=[OnGpu(), callback()], verbose=0)
    assert min(column(tmp_path, "compute_time")) >= 0.05


def test_histograms_of_the_weights(keras, callback, tmp_path):
    dropout_model(keras).fit(*data(), callbacks=[callback(histograms_every=3)], verbose=0)
    (found,) = [record["data"] for record in records(tmp_path) if record["step"] == "HISTOGRAM"]
    assert (found["n"], sorted(sum(each["counts"]) for each in found["histograms"].values())) == (
        3,
        [1, 8, 8, 32],
    )


@pytest.mark.parametrize("verbose", ["auto", 2])
def test_beside_keras_progress_there_is_one_short_line_an_epoch(keras, callback, capsys, tmp_path, verbose):
    model, options = dropout_model(keras), {"batch_size": 4, "verbose": verbose}
    options["callbacks"] = [profiler := callback(backends=None, log_every=1)]
    model.fit(*data(), epochs=2, validation_data=data(), **options)
    model.evaluate(*data(), **options)
    model.predict(data()[0], **options)
    lines = (printed := capsys.readouterr().out).split("\n")
    ours = [index for index, line in enumerate(lines) if "DLL " in line]
    assert all(lines[index].startswith("DLL ") for index in ours)
    assert [" ".join(lines[index].split()[4:6]) for index in ours] == [
        "(0,) average_images_per_second",
        "(1,) average_images_per_second",
        "() average_images_per_second",
        "() eval_average_images_per_second",
        "() predict_average_images_per_second",
    ]
    assert max(len(lines[index]) for index in ours) <= 80
    assert ours[-1] == len(lines) - 2  # the bar had ended before it
    assert lines[ours[2] + 1].endswith(f"perfhooks summary {tmp_path}")
    (tmp_path / "stdout.txt").write_text("\n".join(lines[: ours[2] + 2]))
    throughput = read_log(tmp_path / "stdout.txt").summary()["throughput"]["value"]
    assert throughput == pytest.approx(profiler.summary()["average_images_per_second"], abs=0.01)
    assert printed.count("perfhooks summary") == 1


def test_a_wrong_batch_size_is_warned_of_once(keras, callback):
    with pytest.warns(ProfilerWarning, match="batch_size is 64") as caught:
        dropout_model(keras).fit(*data(), epochs=2, callbacks=[callback(batch_size=64)], verbose=0)
    assert sum(warning.category is ProfilerWarning for warning in caught) == 1


def test_keras_2_with_v2_behaviour_disabled(tmp_path):
    source = """
        import importlib, sys
        import numpy as np
        import tensorflow as tf
        from tf_perfhooks import ProfilerCallback
        tf.compat.v1.disable_v2_behavior()
        keras = importlib.import_module(sys.argv[2])
        model = keras.Sequential([keras.layers.Dense(1, input_shape=(1,), kernel_initializer="zeros")])
        model.compile(getattr(keras.optimizers, "legacy", keras.optimizers).SGD(0.0), "mae")
        labels, callbacks = np.float32([[4], [4], [2], [2], [0]]), [ProfilerCallback(sys.argv[1], None, 1, 0)]
        model.fit(labels * 0, labels, batch_size=2, shuffle=False, callbacks=callbacks, verbose=0)
    """
    assert "ProfilerWarning" not in python(source, tmp_path, KERAS_2).stderr
    assert (column(tmp_path, "loss"), column(tmp_path, "samples")) == ([4, 2, 0], [2, 2, 1])


def test_a_profiled_model_can_be_freed(keras, callback):
    model = dropout_model(keras)
    model.fit(*data(), callbacks=[callback()], verbose=0)
    known = weakref.ref(model)
    del model
    keras.backend.clear_session()
    gc.collect()
    assert known() is None


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_callback_may_be_driven_by_hand(keras, callback, tmp_path, is_traced):
    model, x = constant_model(keras), np.zeros((2, 1), "float32")
    if is_traced:
        model.train_on_batch(x, x)
    callbacks = keras.callbacks.CallbackList([callback()], model=model)
    callbacks.on_train_begin()
    for step in range(3):
        callbacks.on_train_batch_begin(step)
        model.reset_metrics()
        callbacks.on_train_batch_end(step, model.train_on_batch(x, x + step, return_dict=True))
    callbacks.on_train_end()
    assert (column(tmp_path, "loss"), column(tmp_path, "samples")) == ([0, 1, 2], [2] * 3)


@pytest.mark.parametrize("keywords", [{}, {"training": False}])
def test_a_test_step_may_call_the_train_step(keras, callback, tmp_path, keywords):
    class Shared(keras.Model):
        def call(self, x):
            return x

        def train_step(self, batch, training=True):
            return {"loss": tf.reduce_mean(batch[1])}

        def test_step(self, batch):
            return self.train_step(batch, **keywords)

    (model := Shared()).compile("sgd")
    x = np.ones((2, 1), "float32")
    model.fit(x, x, epochs=2, validation_data=(x, 3 * x), callbacks=[callback()], verbose=0)
    assert (column(tmp_path, "loss"), column(tmp_path, "eval_loss", 3)) == ([1, 1], [3, 3])
    assert column(tmp_path, "samples") == [2, 2]
