"""A hand-written step under `profile_step`, on one device."""

import time

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.delays import sleep, unprefetched
from tests.support import column, reasons, step_records
from tf_perfhooks import Profiler, profile_step, read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")

STYLES = {
    "inside": lambda step: tf.function(profile_step(step)),
    "outside": lambda step: profile_step(tf.function(step)),
    "eager": profile_step,
    "nested": lambda step: in_another_function(tf.function(profile_step(step))),
    "xla": lambda step: profile_step(tf.function(step, jit_compile=True)),
}
LOSSES = [1, 2, 3]


def in_another_function(inner):
    return tf.function(lambda x: inner(x))


def batches(delay=0.0, repeats=1):
    dataset = tf.data.Dataset.from_tensor_slices(np.repeat(np.float32(LOSSES), 4)[:-1, None]).batch(4)
    dataset = dataset.repeat(repeats)
    if not delay:
        return dataset

    def generate():
        for x in dataset:
            time.sleep(delay)
            yield x

    return unprefetched(tf.data.Dataset.from_generator(generate, output_signature=dataset.element_spec))


def training(returns=lambda loss: None, scale=1.0, delay=0.0):
    weight = tf.Variable(1.0)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((sleep(x, delay) if delay else x) * weight)
            scaled = loss * scale if scale != 1 else loss
        weight.assign_sub(0 * tape.gradient(scaled, weight))
        return returns(loss)

    return step


def profiler(folder, **options):
    return Profiler(folder, warmup_steps=0, backends=[], **options)


@pytest.mark.parametrize("has_steps", [True, False])
@pytest.mark.parametrize("style", STYLES)
def test_each_call_gives_its_loss_and_its_samples(tmp_path, style, has_steps):
    step = STYLES[style](training(lambda loss: (0.3 * tf.sqrt(loss), loss), scale=128.0))
    with profiler(tmp_path) as measuring:
        returned = [step(x)[1].numpy() for x in (measuring.steps(batches()) if has_steps else batches())]
    assert column(tmp_path, "loss") == returned == LOSSES
    assert column(tmp_path, "samples") == [4, 4, 3]
    assert reasons(tmp_path) == {}


@pytest.mark.parametrize("style", ["inside", "eager"])
def test_the_loss_is_what_is_differentiated_and_not_what_is_returned(tmp_path, style):
    step = STYLES[style](training(lambda loss: tf.sqrt(loss + 1.5)))
    with profiler(tmp_path):
        for x in batches():
            step(x)
    assert column(tmp_path, "loss") == LOSSES


@pytest.mark.parametrize("style", ["inside", "eager", "nested"])
@pytest.mark.parametrize("reader", ["steps", "python", "step"])
def test_delays_go_to_their_parts(tmp_path, style, reader):
    train, dataset = training(lambda loss: loss, delay=0.03), batches(0.16, repeats=2)
    step = STYLES[style]((lambda iterator: train(next(iterator))) if reader == "step" else train)
    with profiler(tmp_path) as measuring:
        items = {"steps": measuring.steps(dataset), "python": dataset, "step": [iter(dataset)] * 6}[reader]
        for item in items:
            time.sleep(0.06)
            step(item)
    found = [np.median(column(tmp_path, f"{part}_time")[1:]) for part in ("input", "compute", "host")]
    assert found == pytest.approx([0.16, 0.03, 0.06], abs=0.025)
    assert column(tmp_path, "samples") == [4, 4, 3] * 2


@pytest.mark.parametrize("style", ["inside", "eager"])
def test_a_scaled_loss_is_logged_unscaled(tmp_path, keras, style):
    weight = tf.Variable(1.0)
    optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.0))
    scale = "scale_loss" if hasattr(optimizer, "scale_loss") else "get_scaled_loss"

    def step(x):
        with tf.GradientTape() as tape:
            scaled = getattr(optimizer, scale)(tf.reduce_mean(x * weight))
        weight.assign_sub(0 * tape.gradient(scaled, weight))

    step = STYLES[style](step)
    with profiler(tmp_path):
        for x in batches():
            step(x)
    assert column(tmp_path, "loss") == LOSSES


def test_autograph_converts_the_step_and_a_method_keeps_its_signature(tmp_path):
    class Trainer:
        weight = tf.Variable(1.0)

        @profile_step
        @tf.function(input_signature=[tf.TensorSpec([None, 1])])
        def step(self, x):
            loss = tf.reduce_mean(x) * self.weight
            if loss > 2:
                loss = -loss
            return loss

    trainer = Trainer()
    with profiler(tmp_path):
        for x in batches():
            trainer.step(x)
    assert column(tmp_path, "loss") == [1, 2, -3]


def test_a_concrete_function_is_measured(tmp_path):
    step = STYLES["inside"](training()).get_concrete_function(tf.TensorSpec([None, 1]))
    with profiler(tmp_path):
        for x in batches():
            step(x)
    assert column(tmp_path, "loss") == LOSSES


@pytest.mark.parametrize("loop", ["range", "dataset"])
def test_a_loop_inside_the_function_counts_all_of_its_steps(tmp_path, loop):
    step = profile_step(training())

    @tf.function
    def over_range(dataset):
        iterator = iter(dataset)
        for _ in tf.range(3):
            step(next(iterator))

    @tf.function
    def over_dataset(dataset):
        for x in dataset:
            step(x)

    with profiler(tmp_path):
        (over_range if loop == "range" else over_dataset)(batches())
    assert (len(step_records(tmp_path)), column(tmp_path, "loss")) == (3, [2])
    assert sum(column(tmp_path, "samples")) == pytest.approx(11)
    assert "loop inside" in reasons(tmp_path)["input_time"]


def test_two_functions_that_train_on_one_batch_are_one_step(tmp_path):
    critic, generator = STYLES["inside"](training()), tf.function(profile_step(lambda x: -tf.reduce_sum(x)))
    with profiler(tmp_path):
        for x in batches():
            critic(x)
            generator(x)
    assert column(tmp_path, "samples") == [4, 4, 3]
    assert "Several functions" in reasons(tmp_path)["loss"]


def test_of_several_losses_none_is_picked(tmp_path):
    first, second = training(), training()
    step = STYLES["inside"](lambda x: (first(x), second(2 * x)))
    with profiler(tmp_path):
        step(tf.ones([4, 1]))
    assert column(tmp_path, "loss") == []
    assert "several losses" in reasons(tmp_path)["loss"]


@pytest.mark.parametrize("source", ["dataset", "arrays"])
def test_an_evaluation_between_epochs_is_left_out(tmp_path, source):
    step, evaluate = STYLES["inside"](training()), tf.function(lambda x: sleep(x, 0.4))
    with profiler(tmp_path):
        for _ in range(2):
            for x in batches():
                step(x)
            for x in batches() if source == "dataset" else np.ones((3, 4, 1), "float32"):
                time.sleep(0.4) if source == "dataset" else evaluate(x)
    assert len(step_records(tmp_path)) == 6
    assert read_log(tmp_path).summary()["wall_time"]["eval"] > 2 * 1.2


def test_collecting_batches_and_acting_before_each_step_are_training(tmp_path):
    step, act = STYLES["inside"](training()), tf.function(lambda x: sleep(x, 0.05))
    with profiler(tmp_path):
        for _ in range(2):
            for x in list(batches(0.2)):
                act(x), act(x), step(x)
    assert min(column(tmp_path, "step_time")[1:]) > 0.1
    assert column(tmp_path, "input_time")[3] > 0.15 > max(column(tmp_path, "input_time")[1:3])


def test_an_update_outside_the_function_is_compute(tmp_path, keras):
    weight = tf.Variable(1.0)
    optimizer = keras.optimizers.SGD(0.0)

    @tf.function
    @profile_step
    def gradient(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(x * weight)
        return tape.gradient(loss, weight)

    def slowly(pair):
        time.sleep(0.1)
        yield pair

    with profiler(tmp_path):
        for x in batches():
            optimizer.apply_gradients(slowly((gradient(x), weight)))
    assert column(tmp_path, "loss") == LOSSES
    assert min(column(tmp_path, "compute_time")[1:]) > 0.1


def test_steps_count_on_from_a_restored_optimizer(tmp_path, keras):
    weight, optimizer = tf.Variable(1.0), keras.optimizers.SGD(0.0)
    optimizer.iterations.assign(40)

    @tf.function
    @profile_step
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(x * weight)
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    with profiler(tmp_path):
        for x in batches():
            step(x)
    assert [record["step"][1] for record in step_records(tmp_path)] == [41, 42, 43]


def test_a_step_that_has_run_can_be_saved_and_compiled_without_our_ops(tmp_path):
    module = tf.Module()
    module.mean = tf.function(profile_step(lambda x: tf.reduce_mean(x)))
    module.outer = in_another_function(module.mean)
    assert module.mean(tf.ones(2)) == module.outer(tf.ones(2)) == 1
    tf.saved_model.save(module, str(tmp_path), module.outer.get_concrete_function(tf.ones(2)))
    assert b"Inplace" not in (tmp_path / "saved_model.pb").read_bytes()
    assert tf.function(lambda x: module.mean(x), jit_compile=True)(tf.ones(2)) == 1


def test_a_step_with_a_signature_can_be_a_saved_models_default(tmp_path):
    module = tf.Module()
    module.mean = tf.function(profile_step(lambda x: tf.reduce_mean(x)), input_signature=[tf.TensorSpec([2])])
    module.mean(tf.ones(2))
    tf.saved_model.save(module, str(tmp_path))
    assert b"Inplace" not in (tmp_path / "saved_model.pb").read_bytes()


def test_a_compiled_step_inside_a_function_that_reads_its_batch(tmp_path):
    compiled, iterator = STYLES["xla"](training(lambda loss: loss)), iter(batches())
    step = tf.function(lambda: compiled(next(iterator)))
    with profiler(tmp_path):
        step(), step(), step()
    assert (column(tmp_path, "loss"), column(tmp_path, "samples")) == (LOSSES, [4, 4, 3])
    assert reasons(tmp_path) == {}


def test_the_end_of_the_data_and_errors_reach_the_program(tmp_path):
    train = training()
    step, iterator = STYLES["inside"](lambda iterator: train(next(iterator))), iter(batches())
    with profiler(tmp_path), pytest.raises(tf.errors.OutOfRangeError):
        while True:
            step(iterator)
    assert column(tmp_path, "loss") == LOSSES


def test_options_are_refused_with_where_they_go():
    with pytest.raises(TypeError, match="options go to Profiler"):
        profile_step("out")
