"""Case 36: without any one private API, training goes on with one warning, step times and throughput."""

import ast
import importlib
import inspect
import warnings

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tests.frameworks import sessions
from tests.frameworks.keras_models import data, dropout_model
from tests.frameworks.stacks import KERAS_2
from tests.support import column, records
from tf_perfhooks import NamedTimer, Profiler, ProfilerCallback, ProfilerHook, ProfilerWarning, mark
from tf_perfhooks.core.errors import Warnings
from tf_perfhooks.frameworks import private
from tf_perfhooks.frameworks.graph import clock
from tf_perfhooks.measure import sync

v1 = tf.compat.v1
OPTIONS = {"warmup_steps": 0, "backends": []}


def session(folder, keras):
    with tf.Graph().as_default():
        x = sessions.batch()
        train_op, _ = sessions.model(tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x))
        sessions.run_to_end([ProfilerHook(folder, **OPTIONS), v1.train.StopAtStepHook(4)], train_op)


def estimator(folder, keras):
    def model_fn(features):
        train_op, loss = sessions.model(features)
        return tf.estimator.EstimatorSpec("train", loss=loss, train_op=train_op)

    made = tf.estimator.Estimator(model_fn, str(folder / "model"))
    made.train(sessions.batch, hooks=[ProfilerHook(folder, **OPTIONS)])


def fit(folder, keras, is_traced=False, **options):
    model = dropout_model(keras)
    model.compile("sgd", "mse", **options)
    if is_traced:
        model.fit(*data(), verbose=0)
    model.fit(*data(), callbacks=[ProfilerCallback(folder, **OPTIONS)], verbose=0)


def second_fit(folder, keras):
    fit(folder, keras, is_traced=True)


def second_fit_under_a_strategy(folder, keras):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        second_fit(folder, keras)


def hidden_fit(folder, keras):
    private.hide_in_error_messages(str(folder))
    fit(folder, keras)


def compiled_fit(folder, keras):
    fit(folder, keras, jit_compile=True)


def eager_fit(folder, keras):
    fit(folder, keras, run_eagerly=True)


def marked_loop(folder, keras):
    step = tf.function(lambda x: mark("compute", x), autograph=False)
    with Profiler(folder, **OPTIONS) as profiler:
        for x in profiler.steps(np.split(data()[0], [32, 64, 96])):
            step(x)


PROGRAMS = {
    "in_xla": [session, fit, marked_loop],
    "hide_in_error_messages": [hidden_fit],
    "flat_structure": [second_fit],
    "device_iterators": [second_fit_under_a_strategy],
    "watch_batches": [],  # test_other_backends.py has it, since it needs JAX
    "is_saving": [marked_loop],
    "run_after": [session, marked_loop],
    "run_out_of_order": [session, fit, marked_loop],
    "hide_from_rewrites": [marked_loop],
    "skip_op_callbacks": [session, fit],
    "function_nodes": [session],
    "function_graph": [],
    "v1_control_flow": [session],
    "watch_determinism": [session, marked_loop],
    "untracked_variable": [compiled_fit],
    "replica_number": [fit],
    "creation_order": [eager_fit],
    "unfinalize": [session],
    "session_config": [session],
    "tap_session": [session],
    "as_tapped": [session],
    "sibling_hooks": [session],
    "replace_hooks": [session],
    "data_of_fit": [fit],
    "steps_to_run": [session],
    "estimator_locals": [estimator],
    "estimator_strategy": [estimator],
    "steps_per_execution": [fit],
    "traced_graphs": [second_fit],
    "learning_rate_and_decay": [fit, second_fit],
}


def nested_step(folder, keras):
    class Nested(keras.Sequential):
        train_step = tf.function(keras.Model.train_step)

    model = Nested([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(*data(), callbacks=[ProfilerCallback(folder, 32, **OPTIONS)], verbose=0)


PROGRAMS["function_graph"].append(nested_step)


@pytest.fixture(autouse=True)
def unwarned(monkeypatch):
    monkeypatch.setattr(private, "_warnings", Warnings())
    monkeypatch.setattr(sync, "_warnings", Warnings())
    yield
    clock.determinism.cache_clear()


def check_it_goes_on(program, folder, keras):
    if program is estimator and not hasattr(tf, "estimator"):
        pytest.skip("this TensorFlow has no Estimator")
    clock.determinism.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program(folder, keras)
    assert [str(each.message) for each in caught if each.category is ProfilerWarning][1:] == []
    assert any(each.category is ProfilerWarning for each in caught)
    assert column(folder, "samples") == [32, 32, 32, 4]
    assert records(folder)[-1]["data"]["average_images_per_second"] > 0


def test_every_fenced_function_has_a_program():
    functions = [
        node for node in ast.parse(inspect.getsource(private)).body if isinstance(node, ast.FunctionDef)
    ]
    assert {function.name for function in functions if function.decorator_list} == set(PROGRAMS)


@pytest.mark.parametrize(
    ("name", "program"), [(name, program) for name, programs in PROGRAMS.items() for program in programs]
)
def test_case_36_each_fenced_function_may_fail(tmp_path, monkeypatch, name, program):
    """TensorFlow needs most of these names itself, so they go missing for the profiler alone."""

    def missing(*arguments):
        raise AttributeError("it has gone")

    monkeypatch.setattr(getattr(private, name).__wrapped__, "__code__", missing.__code__)
    # Only a Keras that reads its batches inside the graph needs these two.
    needs_keras_2 = name in ("flat_structure", "device_iterators")
    check_it_goes_on(program, tmp_path, importlib.import_module(KERAS_2) if needs_keras_2 else tf.keras)


@pytest.mark.parametrize("program", [fit, marked_loop])
def test_case_36_the_xla_context_is_really_gone(tmp_path, monkeypatch, keras, program):
    monkeypatch.setattr(tf.__internal__, "get_enclosing_xla_context", lambda graph: None)
    check_it_goes_on(program, tmp_path, keras)


def test_case_36_a_session_runs_with_another_signature(tmp_path, monkeypatch):
    kind = next(each for each in v1.Session.__mro__ if "_call_tf_sessionrun" in vars(each))
    run = kind._call_tf_sessionrun
    monkeypatch.setattr(
        kind, "_call_tf_sessionrun", lambda self, *arguments, more=None: run(self, *arguments)
    )
    check_it_goes_on(session, tmp_path, None)


@pytest.mark.parametrize("program", [session, fit])
@pytest.mark.parametrize("method", ["frameworks.graph.probe.RowLayout.read", "measure.engine.histogram"])
def test_a_fault_of_the_profilers_own_is_one_warning(tmp_path, monkeypatch, program, method):
    monkeypatch.setattr(f"tf_perfhooks.{method}", None)
    monkeypatch.setitem(OPTIONS, "histograms_every", 1)
    with pytest.warns(ProfilerWarning, match="measuring failed") as caught:
        program(tmp_path, tf.keras)
    assert sum(each.category is ProfilerWarning for each in caught) == 1
    assert len(column(tmp_path, "step_time")) == 4


def test_case_36_a_timer_goes_on_without_the_device_sync(monkeypatch):
    monkeypatch.setattr(sync.sys, "modules", {**sync.sys.modules, context.__name__: tf.math})
    timer = NamedTimer("none", sync=True)
    with pytest.warns(ProfilerWarning, match="can't wait for the device") as caught:
        for _ in range(2):
            with timer:
                pass
    assert (len(caught), len(timer.get())) == (1, 2)
