"""Keras 3 on a backend other than TensorFlow, in a process of its own, since the choice is made at import."""

import os
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import pytest

from tests.frameworks.stacks import HAS_ESTIMATOR
from tests.support import column, python, reasons, records
from tf_perfhooks import read_log

SOURCE = """
    import sys
    import keras
    import numpy as np
    from tf_perfhooks import ProfilerCallback
    labels = np.repeat(np.arange(25, dtype="float32"), 4)[:-1, None]
    for steps in (1, 10):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.0), "mae", steps_per_execution=steps)
        profiler = ProfilerCallback(f"{sys.argv[1]}/{steps}", warmup_steps=0, histograms_every=25)
        options = {"batch_size": 4, "callbacks": profiler, "verbose": 0}  # bare, so that Keras would reorder
        data = labels * 0, labels
        model.fit(*data, epochs=2, shuffle=False, validation_data=data, **options)
        model.predict(labels, **options)
"""

if find_spec("jax") and not HAS_ESTIMATOR:

    @pytest.mark.parametrize("backend", list(filter(find_spec, ["jax", "torch"])))
    def test_losses_and_samples_are_right(tmp_path, backend):
        done = python(SOURCE, tmp_path, env={**os.environ, "KERAS_BACKEND": backend})
        assert "ProfilerWarning" not in done.stderr
        assert column(tmp_path / "1", "loss") == column(tmp_path / "1", "eval_loss", 3) == [*range(25)] * 2
        for folder in (tmp_path / "1", tmp_path / "10"):
            assert column(folder, "samples") == ([4] * 24 + [3]) * 2
            assert column(folder, "predict_samples", 3) == [4] * 24 + [3]
            assert None not in column(folder, "input_time") + column(folder, "compute_time")
            assert reasons(folder) == {}
            assert sum(record["step"] == "HISTOGRAM" for record in records(folder)) == 2

    def test_on_jax_input_is_the_time_that_the_device_stood_still(tmp_path):
        source = """
            import sys, time, warnings
            import keras
            import numpy as np
            from tf_perfhooks import ProfilerCallback
            from tf_perfhooks.frameworks import private
            from tf_perfhooks.frameworks.keras.input import batches

            def wait_for_device(logs, wait=batches._time_when_ready):
                time.sleep(device)  # a CPU has no work that runs behind Python and takes no core
                return wait(logs)
            batches._time_when_ready = wait_for_device

            def data(seconds):
                for number in range(1000):
                    time.sleep(seconds)
                    made.append(number)
                    yield np.random.normal(size=(2, 4)), np.ones((2, 1))

            class Looks(keras.callbacks.Callback):
                def on_train_batch_end(self, batch, logs=None):
                    pass

            def fit(name, seconds, callbacks=[]):
                keras.utils.set_random_seed(1)
                layers = [keras.Input((4,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
                model = keras.Sequential(layers)
                model.compile("sgd", "mse")
                made.clear()
                if name:
                    callbacks = [*callbacks, ProfilerCallback(f"{sys.argv[1]}/{name}", warmup_steps=2)]
                model.fit(data(seconds), epochs=2, steps_per_epoch=7, callbacks=callbacks, verbose=0)
                return [weights.tolist() for weights in model.get_weights()], len(made)

            made, device = [], 0.06
            plain = fit(None, 0)
            assert plain == fit("hidden", 0.04) == fit("slow", 0.18) == fit("serial", 0.04, [Looks()])
            code, watch = (lambda *arguments: {}["gone"]).__code__, private.watch_batches.__wrapped__
            code, watch.__code__ = watch.__code__, code
            with warnings.catch_warnings(record=True) as caught:
                assert plain == fit("unseen", 0)
            assert sum("differs" in str(each.message) for each in caught) == 1
            watch.__code__ = code
            keras.distribution.set_distribution(keras.distribution.DataParallel())
            fit("shared", 0)
        """
        flags = {"KERAS_BACKEND": "jax", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
        assert "ProfilerWarning" not in python(source, tmp_path, env={**os.environ, **flags}).stderr

        def median(name, part):
            return np.median(column(tmp_path / name, f"{part}_time"))

        runs_ahead = tuple(map(int, version("keras").split(".")[:2])) >= (3, 6)
        assert median("hidden", "input") < 0.02 if runs_ahead else median("hidden", "input") >= 0.04
        assert median("serial", "input") >= 0.04
        assert min(median(name, "compute") for name in ("hidden", "slow", "serial")) >= 0.06
        assert read_log(tmp_path / "slow").summary()["diagnosis"]["bottleneck"] == "input"
        assert "This version of Keras" in reasons(tmp_path / "unseen")["input_time"]
        assert set(column(tmp_path / "shared", "compute_time")) == {None}
        assert "On JAX and torch" in reasons(tmp_path / "shared")["compute_time"]

    def test_case_52_on_jax_a_loss_that_rounding_has_spoilt_is_null(tmp_path):
        source = """
            import sys
            import keras
            import numpy as np
            from tf_perfhooks import ProfilerCallback
            labels = np.float32([1e6, 2e6, 0.01, 0.02])[:, None]
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
            schedule = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
            model.compile(keras.optimizers.SGD(schedule), "mae")
            profiler = ProfilerCallback(sys.argv[1], warmup_steps=0)
            model.fit(labels * 0, labels, batch_size=1, shuffle=False, callbacks=[profiler], verbose=0)
        """
        assert (
            "ProfilerWarning"
            not in python(source, tmp_path, env={**os.environ, "KERAS_BACKEND": "jax"}).stderr
        )
        assert column(tmp_path, "loss") == [1e6, 2e6, None, None]
        assert column(tmp_path, "learning_rate") == pytest.approx([1, 0.5, 0.25, 0.125])
        assert records(tmp_path)[-1]["data"]["loss"] == 7.5e5
