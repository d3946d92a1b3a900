"""Under each of TensorFlow's settings, the profiler's ops run, and the weights are the same to the bit."""

import contextlib
import os

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks import sessions
from tests.frameworks.delays import sleep
from tests.frameworks.keras_models import data, dropout_model
from tests.frameworks.rewrites import ONEDNN, determinism, setting
from tests.frameworks.stacks import VERSION
from tests.support import column, python
from tf_perfhooks import Profiler, ProfilerHook, mark

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
SETTINGS = [
    *("determinism", "mixed-precision policy", "XLA"),
    *("no soft placement", "no rewrites", "debug stripper", "checked numerics"),
]
X = np.random.default_rng(0).normal(size=(96, 64)).astype("float32")


def residual_model(keras, name):
    """Its input goes into a product and into a sum, of which mixed precision rounds only the first."""
    rate = 0.0 if name == "XLA" else 0.2  # XLA seeds Keras 2's random ops anew in each run
    keras.utils.set_random_seed(1)
    x = keras.Input((64,))
    # With the smaller epsilon the layer isn't fused, which older versions can't do for bfloat16.
    normalise = keras.layers.LayerNormalization(epsilon=1e-3 if VERSION >= (2, 15) else 1e-6)
    hidden = keras.layers.Dropout(rate)(normalise(keras.layers.Dense(32, "relu")(x)))
    return keras.Model(x, keras.layers.Add(dtype="float32")([x, keras.layers.Dense(64)(hidden)]))


def bits(model):
    return [weights.tobytes() for weights in model.get_weights()]


def fit(keras, name, callbacks):
    with setting(name, keras):
        model = residual_model(keras, name)
        model.compile("adam", "mse", metrics=["mae"], jit_compile=name == "XLA")
        history = model.fit(X, X[::-1], shuffle=False, epochs=2, callbacks=callbacks, verbose=0).history
    return bits(model), history


def loop(keras, name, profiler):
    marked = mark if profiler else lambda part, tensors: None
    with setting(name, keras), profiler or contextlib.nullcontext():
        model = residual_model(keras, name)

        @tf.function(jit_compile=name == "XLA")
        def step(x):
            marked("input", x)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x, training=True) - 1) ** 2)
            gradients = tape.gradient(loss, model.trainable_weights)
            marked("compute", gradients)
            gradients = [gradient / 2 for gradient in gradients]
            marked("communication", gradients)
            for weight, gradient in zip(model.trainable_weights, gradients):
                weight.assign_sub(0.1 * gradient)

        for x in (profiler.steps if profiler else iter)(np.split(X, 3)):
            step(x)
    return bits(model)


@pytest.mark.parametrize("name", SETTINGS)
def test_case_31_a_fit_is_the_same(keras, callback, tmp_path, name):
    without = fit(keras, name, [])
    assert "mixed" not in name or without != fit(keras, None, [])
    assert fit(keras, name, [callback()]) == without
    assert column(tmp_path, "samples") == [32] * 6
    assert name == "XLA" or None not in column(tmp_path, "input_time") + column(tmp_path, "compute_time")


@pytest.mark.parametrize("name", SETTINGS)
def test_case_31_a_marked_loop_is_the_same(keras, tmp_path, name):
    assert loop(keras, name, Profiler(tmp_path, warmup_steps=0, backends=[])) == loop(keras, name, None)
    assert name == "XLA" or None not in column(tmp_path, "communication_time")


@pytest.mark.skipif(VERSION < (2, 15), reason="its oneDNN bfloat16 rewrite is missing, or needs AVX-512")
def test_case_32_the_mixed_precision_rewrite_does_not_spread_through_the_probe(keras, tmp_path):
    source = """
        import importlib, sys
        from tests.frameworks.test_settings import fit, loop
        from tf_perfhooks import Profiler, ProfilerCallback
        out, keras, name = sys.argv[1], importlib.import_module(sys.argv[2]), "mixed-precision rewrite"
        callback, profiler = ProfilerCallback(out, warmup_steps=0), Profiler(out, warmup_steps=0)
        assert fit(keras, name, [callback]) == fit(keras, name, []) != fit(keras, None, [])
        assert loop(keras, name, profiler) == loop(keras, name, None) != loop(keras, None, None)
    """
    assert (
        "ProfilerWarning" not in python(source, tmp_path, keras.__name__, env={**os.environ, **ONEDNN}).stderr
    )
    assert None not in column(tmp_path, "input_time") + column(tmp_path, "compute_time")


def test_case_31_determinism_may_be_turned_on_after_tracing(keras, callback, tmp_path):
    model = dropout_model(keras)
    model.fit(*data(), callbacks=[callback()], verbose=0)
    with determinism():
        tf.random.set_seed(1)
        model.fit(*data(), shuffle=False, verbose=0)
        model.fit(*data(), shuffle=False, callbacks=[callback()], verbose=0)
    assert len(column(tmp_path, "loss")) == 8
    assert None not in column(tmp_path, "compute_time")


def test_case_31_determinism_may_be_turned_on_inside_a_marked_step(tmp_path):
    @tf.function
    def step(x):
        mark("communication", sleep(x, 0.02))

    with Profiler(tmp_path, warmup_steps=0, backends=[]) as profiler:
        for number in profiler.steps(range(4)):
            with determinism() if number % 2 else contextlib.nullcontext():
                step(tf.ones(2))
    assert min(column(tmp_path, "communication_time")) >= 0.02


@pytest.mark.parametrize("first_step", [0, 3])
def test_case_31_a_session_is_timed_under_determinism(tmp_path, first_step):
    class Switch(tf.compat.v1.train.SessionRunHook):
        runs = 0

        def after_create_session(self, session, coord):
            self.after_run()

        def after_run(self, *_):
            if self.runs == first_step:
                stack.enter_context(determinism())
            self.runs += 1

    with contextlib.ExitStack() as stack, tf.Graph().as_default():
        train_op, _ = sessions.model(sleep(sessions.batch(192), 0.02))
        sessions.run_to_end([ProfilerHook(tmp_path, warmup_steps=0, backends=[]), Switch()], train_op)
    assert column(tmp_path, "samples") == [32] * 6
    assert np.median(column(tmp_path, "compute_time")) >= 0.015


def test_case_31_determinism_by_variable_logical_devices_and_xla_clusters(keras, tmp_path):
    source = """
        import importlib, sys
        import numpy as np, tensorflow as tf
        from tests.frameworks.keras_models import data
        from tf_perfhooks import ProfilerCallback
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        tf.config.set_soft_device_placement(False)
        keras = importlib.import_module(sys.argv[2])

        def weights(callbacks, jit_compile):
            with tf.device("CPU:1"):
                keras.utils.set_random_seed(1)
                model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
                model.compile("adam", "mse", jit_compile=jit_compile)
                model.fit(*data(), shuffle=False, callbacks=callbacks, verbose=0)
            return [each.tobytes() for each in model.get_weights()]

        for jit_compile in (False, True):
            callback = ProfilerCallback(f"{sys.argv[1]}/{jit_compile}", warmup_steps=0, backends=[])
            assert weights([callback], jit_compile) == weights([], jit_compile)
    """
    flags = {"TF_DETERMINISTIC_OPS": "1", "TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"}
    assert (
        "ProfilerWarning" not in python(source, tmp_path, keras.__name__, env={**os.environ, **flags}).stderr
    )
    assert column(tmp_path / "True", "samples") == column(tmp_path / "False", "samples") == [32, 32, 32, 4]
    assert None not in column(tmp_path / "False", "compute_time")
