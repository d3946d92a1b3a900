"""The callback's numbers are Keras's own, however the model is compiled and whoever else is watching."""

import pickle
import threading

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.keras_models import constant_model, data, dropout_model, steps_per_execution
from tests.frameworks.stacks import VERSION
from tests.support import Clock, column, reasons, records, step_records
from tf_perfhooks import read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
WAYS = ["probed", "traced before", "eager"]


def fit(model, way, callbacks, *arguments, **options):
    model.run_eagerly = way == "eager"
    if way == "traced before":
        model.fit(*arguments, **{**options, "epochs": 1}, verbose=0)
    return model.fit(*arguments, **options, callbacks=callbacks, verbose=0).history


def labelled(labels):
    labels = np.float32(labels)[:, None]
    return labels * 0, labels


def test_case_49_means_are_weighted_by_samples(keras, callback, tmp_path):
    model = constant_model(keras, metrics=[keras.metrics.BinaryAccuracy(name="accuracy")])
    model.evaluate(*labelled([0] * 32 + [1]), batch_size=32, callbacks=[profiler := callback()], verbose=0)
    assert profiler.summary()["eval_accuracy"] == pytest.approx(32 / 33)
    assert read_log(tmp_path).summary()["metrics"]["eval_accuracy"]["mean"] == pytest.approx(32 / 33)


@pytest.mark.parametrize("seed", range(9))
def test_the_summary_agrees_with_the_history(keras, callback, tmp_path, seed):
    rng, metrics = np.random.default_rng(seed), keras.metrics
    count, way = int(rng.integers(20, 70)), WAYS[seed % 3]
    x, y = rng.normal(size=(count, 4)).astype("f"), rng.integers(0, 2, (count, 1)).astype("f")
    weights = rng.choice([0, 0.3, 1, 5], count).astype("f") if rng.random() < 0.8 else None
    kinds = [metrics.BinaryAccuracy, metrics.MeanAbsoluteError, metrics.RootMeanSquaredError, metrics.AUC]
    kinds += [metrics.Precision, metrics.BinaryCrossentropy]
    chosen = [kinds[index](name=f"m{index}") for index in rng.permutation(len(kinds))[:4]]
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid", kernel_regularizer="l2")])
    compiled = {"metrics": chosen[:2], "weighted_metrics": chosen[2:]}
    steps = steps_per_execution(keras, int(rng.choice([1, 1, 3])), 1)
    model.compile("adam", "binary_crossentropy", steps_per_execution=steps, **compiled)
    options = {"batch_size": int(rng.integers(3, 19)), "validation_data": (x[:17], y[:17]), "epochs": 2}
    history = fit(model, way, [callback()], x, y, sample_weight=weights, **options)
    summary = read_log(tmp_path).summary()
    for name in ("loss", *(metric.name for metric in chosen)):
        assert summary["metrics"][name]["last_epoch"] == pytest.approx(history[name][-1], rel=1e-4)
        assert column(tmp_path, name, 1) == pytest.approx(history[name], rel=1e-4)
        assert column(tmp_path, f"eval_{name}", 1) == pytest.approx(history[f"val_{name}"], rel=1e-4)
        assert summary["validation"][f"val_{name}"]["final"]["value"] == pytest.approx(
            history[f"val_{name}"][-1], rel=1e-4
        )
    assert summary["metrics"]["loss"]["mean"] == pytest.approx(np.mean(history["loss"]), rel=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_case_50_a_running_value_is_never_the_steps_own(keras, callback, tmp_path, way):
    class Perplexed(keras.Sequential):
        def train_step(self, batch):
            largest = tf.reduce_max(batch[1])
            logs = super().train_step(batch)
            return {**logs, "perplexity": tf.exp(logs["loss"]), "largest": largest}

    model = Perplexed([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=[keras.metrics.RootMeanSquaredError(name="rmse")])
    fit(
        model,
        way,
        [profiler := callback(batch_size=1)],
        *labelled([10, 1, 1, 1]),
        batch_size=1,
        shuffle=False,
    )
    expected = {"loss": 3.25, "rmse": 25.75**0.5, "perplexity": np.exp(3.25), "largest": 3.25}
    assert {name: profiler.summary()[name] for name in expected} == pytest.approx(expected)
    metrics = read_log(tmp_path).summary()["metrics"]
    assert {name for name in expected if metrics[name].get("cumulative")} == {"rmse", "perplexity"}


@pytest.mark.parametrize("way", WAYS)
def test_case_50_metrics_of_one_output(keras, callback, tmp_path, way):
    x = keras.Input((1,))
    outputs = {name: keras.layers.Activation("linear", name=name)(x) for name in "ab"}
    model = keras.Model(x, {**outputs, "c": keras.layers.Dense(1, name="c")(x)})
    metrics = {"a": [keras.metrics.Precision(name="precision"), "mae"], "b": ["mae"], "c": ["mae"]}
    model.compile("sgd", dict.fromkeys("abc", "mse"), metrics=metrics)
    a, b = np.float32([[1], [0], [0], [0]]), np.float32([[1], [3], [5], [7]])
    fit(
        model, way, [profiler := callback()], a * 0 + 1, {"a": a, "b": b, "c": b}, batch_size=1, shuffle=False
    )
    assert (column(tmp_path, "a_mae"), column(tmp_path, "b_mae")) == ([0, 1, 1, 1], [0, 2, 4, 6])
    assert profiler.summary()["a_precision"] == 0.25


@pytest.mark.parametrize("way", [*WAYS, "no breakdown"])
def test_case_52_a_small_loss_after_large_ones_keeps_its_digits(keras, callback, tmp_path, way):
    def run(*callbacks):
        keras.utils.set_random_seed(1)
        layers = [keras.Input((1,)), keras.layers.Dropout(0.5), keras.layers.Dense(1, use_bias=False)]
        model, seen = keras.Sequential(layers), []
        model.compile(keras.optimizers.SGD(1e-3), "mae", metrics=["mse"])
        watcher = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append(dict(logs)))
        x, y = labelled([1e6] * 10 + [0.01, 0.02])
        history = fit(model, way, [watcher, *callbacks], x + (y > 1), y, batch_size=1, shuffle=False)
        return history, seen, model.get_weights()[0].tolist()

    assert run(callback(breakdown=way != "no breakdown")) == run()
    assert column(tmp_path, "loss")[-2:] == pytest.approx([0.01, 0.02], rel=1e-6)
    assert column(tmp_path, "mse")[-2:] == pytest.approx([1e-4, 4e-4], rel=1e-6)


def test_case_52_a_step_that_acts_on_its_running_mean_is_left_alone(keras, callback, tmp_path):
    class Adaptive(keras.Sequential):
        def train_step(self, batch):
            logs = super().train_step(batch)
            self.layers[0].kernel.assign_add([[logs["loss"]]])
            return logs

    def run(*callbacks):
        model = Adaptive([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.0), "mae")
        fit(model, "traced before", callbacks, *labelled([1e6, 1e6, 0.01, 0.01]), batch_size=1, shuffle=False)
        return model.get_weights()[0].tolist()

    assert run(profiler := callback(batch_size=1)) == run()
    assert column(tmp_path, "loss") == [1e6, 1e6, None, None]
    assert profiler.summary()["loss"] == read_log(tmp_path).summary()["metrics"]["loss"]["mean"] == 5e5


def test_case_53_a_samples_function_gets_the_same_form_in_predict(keras, callback, tmp_path):
    model, (x, y) = dropout_model(keras), data(20)
    profiler = callback(samples=lambda batch: tf.size(batch[0]))
    model.fit(x, y, callbacks=[profiler], verbose=0)
    model.predict(x, callbacks=[profiler], verbose=0)
    assert column(tmp_path, "samples") == column(tmp_path, "predict_samples", 3) == [80]


@pytest.mark.parametrize(("batch_size", "samples"), [(None, [None, None]), (8, [8, 3])])
def test_case_54_time_major_inputs(keras, callback, tmp_path, batch_size, samples):
    batches = tf.data.Dataset.from_tensor_slices((np.zeros((11, 50), "f"), np.zeros((11, 1), "f"))).batch(8)
    to_batch_major = keras.layers.Lambda(lambda x: tf.reshape(tf.transpose(x), [-1, 50]), output_shape=(50,))
    model = keras.Sequential([keras.Input((None,)), to_batch_major, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(
        batches.map(lambda x, y: (tf.transpose(x), y)), callbacks=[callback(batch_size=batch_size)], verbose=0
    )
    assert column(tmp_path, "samples") == samples
    assert batch_size or "50 or 8 samples. Pass batch_size=" in reasons(tmp_path)["samples"]


def test_case_55_steps_go_on_from_a_backup_restored_by_a_later_callback(keras, callback, tmp_path):
    def run(*more):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        callbacks = [callback(), backup, *more]
        dropout_model(keras).fit(*data(), batch_size=10, epochs=3, callbacks=callbacks, verbose=0)

    with pytest.raises(KeyError):
        run(keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == 2 and {}[0]))
    run()
    assert [record["step"][1] for record in step_records(tmp_path)] == list(range(1, 31))


def test_case_56_folds_on_threads_are_separate_whole_runs(keras, callback, tmp_path):
    meeting = threading.Barrier(2, timeout=120)
    meet = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: meeting.wait())

    def fold(model, loss):
        options = {"batch_size": 1, "epochs": 2, "validation_data": labelled([loss]), "verbose": 0}
        model.fit(*labelled([loss] * 5), callbacks=[callback(), meet], **options)

    threads = [threading.Thread(target=fold, args=(constant_model(keras), loss)) for loss in (1, 3)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    summaries = [read_log(tmp_path, run).summary() for run in (1, 2)]
    means = [[each["metrics"][name]["mean"] for name in ("loss", "eval_loss")] for each in summaries]
    assert sorted(means) == [[1, 1], [3, 3]]
    assert [(each["runs"], each["steps"], each["complete"]) for each in summaries] == [(2, 10, True)] * 2


def test_case_65_what_is_warm_needs_no_warm_up(keras, callback, tmp_path):
    model, profiler = dropout_model(keras), callback(warmup_steps=20)
    with pytest.warns(UserWarning, match="none was measured"):
        for _ in range(12):
            model.fit(*data(), batch_size=10, callbacks=[profiler], verbose=0)
    model.evaluate(*data(), batch_size=10, callbacks=[profiler], verbose=0)
    assert (profiler.summary()["measured_steps"], profiler.summary()["eval_measured_steps"]) == (90, 9)
    model.compile("sgd", "mse")
    model.fit(*data(), batch_size=4, callbacks=[profiler], verbose=0)
    assert profiler.summary()["measured_steps"] == 95
    alone = callback(out_dir=tmp_path / "alone", warmup_steps=20)
    model.evaluate(*data(), batch_size=10, callbacks=[alone], verbose=0)
    assert alone.summary()["eval_measured_steps"] == 5


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize("evaluated", ["the model", "the model, watched", "another model"])
def test_case_66_another_callbacks_evaluation_is_no_training(keras, callback, tmp_path, way, evaluated):
    model, profiler, clock = constant_model(keras), callback(), Clock()
    other = constant_model(keras) if evaluated == "another model" else model
    profiler._engine.clock = clock
    slow = keras.callbacks.LambdaCallback()
    slow.on_test_end = lambda logs=None: clock.advance(5)

    def after_step(batch, logs):
        clock.advance(0.5)
        if batch == 1:
            other.evaluate(
                *labelled([100]), callbacks=[slow] + [profiler] * ("watched" in evaluated), verbose=0
            )

    callbacks = [profiler, keras.callbacks.LambdaCallback(on_batch_end=after_step)]
    fit(model, way, callbacks, *labelled([1, 2, 3, 4]), batch_size=1, shuffle=False)
    assert (column(tmp_path, "step_time"), column(tmp_path, "loss")) == ([0, 0.5, 0.5, 0.5], [1, 2, 3, 4])
    assert read_log(tmp_path).summary()["wall_time"]["eval"] == 5


@pytest.mark.parametrize("way", WAYS)
def test_each_step_has_the_learning_rate_that_it_used(keras, callback, tmp_path, way):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)
    makers = [lambda: keras.optimizers.SGD(schedule), lambda: keras.optimizers.SGD(0.5)]
    if keras.__version__.startswith("2"):
        legacy = getattr(keras.optimizers, "legacy", keras.optimizers).SGD
        makers += [lambda: legacy(schedule), lambda: legacy(0.5, decay=1.0)]
    for index, make in enumerate(makers):
        model, biases = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), []
        model.compile(make(), "mae")  # the bias's gradient is -1, so each step moves it by the rate
        note = lambda *_, logs=None, model=model, biases=biases: biases.append(model.get_weights()[1][0])  # noqa: E731
        callbacks = [keras.callbacks.LambdaCallback(on_train_begin=note, on_batch_end=note)]
        if index == 1:
            callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) / 2))
        callbacks.append(callback(out_dir=tmp_path / str(index)))
        fit(model, way, callbacks, *labelled([100] * 2), batch_size=1, epochs=2)
        assert column(tmp_path / str(index), "learning_rate") == pytest.approx(np.diff(biases), rel=1e-4)


def test_an_optimizer_that_the_step_does_not_use_gives_no_learning_rate(keras, callback, tmp_path):
    class Own(keras.Model):
        def train_step(self, x):
            return {"loss": tf.reduce_mean(x)}

        def call(self, x):
            return x

    for way in WAYS:
        (model := Own()).compile("sgd")
        fit(model, way, [callback(batch_size=32)], data()[0])
    assert (len(column(tmp_path, "loss")), column(tmp_path, "learning_rate")) == (12, [])


@pytest.mark.parametrize("order", [1, -1])
def test_what_other_callbacks_add_to_an_epoch_is_logged(keras, callback, tmp_path, order):
    adding = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update(bleu=np.float32(epoch))
    )
    dropout_model(keras).fit(*data(), epochs=2, callbacks=[callback(), adding][::order], verbose=0)
    assert column(tmp_path, "bleu", 1) == [0, 1]


def test_case_39_a_pickled_callback_has_the_settings_and_no_state(keras, callback, tmp_path):
    profiler = callback(batch_size=32, backends=None, model_name="a")
    dropout_model(keras).fit(*data(), callbacks=[profiler], verbose=0)
    copy = pickle.loads(pickle.dumps(profiler))
    assert (copy.summary(), copy.model) == ({}, None)
    dropout_model(keras).fit(*data(64), callbacks=[copy], verbose=0)
    assert (copy.summary()["steps"], profiler.summary()["steps"]) == (2, 4)
    assert [record["data"]["model_name"] for record in records(tmp_path) if "run_init" in record["data"]] == [
        *"aa"
    ]


@pytest.mark.parametrize("way", WAYS)
def test_only_a_schedule_without_effects_is_asked_for_its_rate(keras, callback, tmp_path, way):
    class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
        def __init__(self, then):
            self.then = then

        def __call__(self, step):
            return tf.cond(step < 1, lambda: 0.5, lambda: self.then(step))

    class Counting(keras.optimizers.schedules.LearningRateSchedule):
        def __init__(self):
            self.calls = tf.Variable(0.0)

        def __call__(self, step):
            return 0.01 * self.calls.assign_add(1.0)

    def weights(then, *callbacks):
        model = constant_model(keras)
        model.compile(keras.optimizers.SGD(WarmUp(then)), "mae")
        fit(model, way, callbacks, *labelled([9] * 3), batch_size=1)
        return model.get_weights()[1].tolist()

    assert weights(Counting(), callback()) == weights(Counting())
    assert column(tmp_path, "learning_rate") == []
    weights(keras.optimizers.schedules.ExponentialDecay(0.25, 1, 1.0), callback())
    assert column(tmp_path, "learning_rate")[1:] == [0.25, 0.25]


def test_warm_up_lasts_to_the_end_of_an_execution(keras, callback, tmp_path):
    model = constant_model(keras, steps_per_execution=5)
    model.fit(*labelled([1] * 15), batch_size=1, callbacks=[callback(warmup_steps=7)], verbose=0)
    assert column(tmp_path, "warmup") == [True] * 10


@pytest.mark.skipif(VERSION < (2, 13), reason="needs F1Score")
def test_the_summary_has_the_last_evaluations_results(keras, callback, tmp_path):
    model, profiler = constant_model(keras, metrics=[keras.metrics.F1Score(threshold=0.5)]), callback()
    model.fit(*labelled([1]), epochs=3, validation_data=labelled([0]), callbacks=[profiler], verbose=0)
    model.evaluate(*labelled([1, 1, 0, 1]), batch_size=3, callbacks=[profiler], verbose=0)
    summary = read_log(tmp_path).summary()
    assert (
        records(tmp_path)[-1]["data"]["eval_loss"] == summary["summary"]["eval_loss"] == pytest.approx(0.75)
    )
    assert (summary["metrics"]["f1_score"]["last"], summary["validation"]["val_f1_score"]["count"]) == (0, 3)


def test_setting_up_the_validation_data_is_no_training(keras, callback, tmp_path):
    class Slow(keras.utils.Sequence):
        def __len__(self):
            if started:
                clock.advance(7)
            return 1

        def __getitem__(self, index):
            return labelled([1])

    started, profiler = [], callback()
    profiler._engine.clock = clock = Clock()
    in_epoch_0 = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: epoch or started.append(1), on_epoch_end=lambda *_: started.clear()
    )
    options = {"batch_size": 1, "epochs": 2, "validation_data": Slow(), "verbose": 0}
    constant_model(keras).fit(*labelled([1, 1]), callbacks=[profiler, in_epoch_0], **options)
    assert column(tmp_path, "step_time") == [0] * 4
    assert clock.now >= 7
