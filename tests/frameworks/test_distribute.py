"""`tf.distribute`, in processes of their own, since devices are fixed when TensorFlow starts."""

import textwrap
from importlib.metadata import version

import pytest

from tests.frameworks.stacks import HAS_ESTIMATOR, KERAS_2, KERASES, run_workers
from tests.support import column, python, reasons, records
from tf_perfhooks import read_log

START = """
    import importlib, sys
    import numpy as np
    import tensorflow as tf
    from tf_perfhooks import Profiler, ProfilerCallback, ProfilerHook
    out, keras = sys.argv[1], importlib.import_module(sys.argv[2])
    labels = np.repeat(np.float32([4, 2, 1]), 8)[:-2, None]
    dataset = lambda size=8: tf.data.Dataset.from_tensor_slices((labels * 0, labels)).batch(size)
"""
MIRRORED = """
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
"""
FIT = """
    for way in ("probed", "unprobed"):
        with strategy.scope():
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
            model.compile(keras.optimizers.SGD(0.0), "mae")
        profiler = ProfilerCallback(f"{out}/{way}", 8, warmup_steps=0, breakdown=way == "probed")
        model.fit(dataset(), callbacks=[profiler] if watched else [], verbose=0)
"""


@pytest.mark.parametrize("keras", KERASES)
def test_mirrored_keras_and_loops_count_the_global_batch_once(tmp_path, keras):
    loop = """
    with Profiler(f"{out}/loop", 8, warmup_steps=0) as profiler:
        for batch in profiler.steps(strategy.experimental_distribute_dataset(dataset())):
            pass
    """
    assert (
        "ProfilerWarning"
        not in python(START + MIRRORED + "    watched = True" + FIT + loop, tmp_path, keras).stderr
    )
    for way in ("probed", "unprobed", "loop"):
        assert column(tmp_path / way, "samples") == [8, 8, 6]
        assert records(tmp_path / way)[-1]["data"]["world_size"] == 1
    assert column(tmp_path / "probed", "loss") == column(tmp_path / "unprobed", "loss") == [4, 2, 1]
    if keras == "keras" and version("keras").startswith("3.3."):  # it never sums the replicas' gradients
        assert "no collective" in reasons(tmp_path / "probed")["communication_time"]
    else:
        assert None not in column(tmp_path / "probed", "compute_time")


@pytest.mark.parametrize("watched", ["True", "strategy.cluster_resolver.task_id == 0"])
def test_multi_worker_keras_scales_once_and_starts_no_collective(tmp_path, watched):
    source = f"""
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    watched = {watched}
    """
    run_workers("-c", textwrap.dedent(START + source + FIT), tmp_path, KERAS_2)
    for way in ("probed", "unprobed"):
        assert (column(tmp_path / way, "loss"), column(tmp_path / way, "samples")) == ([4, 2, 1], [4, 4, 3])
        summary = read_log(tmp_path / way).summary()
        assert summary["world_size"] == 2
        assert summary["throughput"]["value"] == pytest.approx(22 / sum(column(tmp_path / way, "step_time")))


if HAS_ESTIMATOR:

    def test_a_mirrored_estimator_counts_every_replicas_batch(tmp_path):
        source = """
    def model_fn(features, labels, mode):
        loss = tf.reduce_mean(labels + features * tf.compat.v1.get_variable("w", []))
        step = tf.compat.v1.train.get_global_step()
        train_op = tf.compat.v1.train.GradientDescentOptimizer(0.0).minimize(loss, step)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
    session = tf.compat.v1.ConfigProto(device_count={"CPU": 2}, inter_op_parallelism_threads=8)
    config = tf.estimator.RunConfig(train_distribute=strategy, session_config=session)
    estimator = tf.estimator.Estimator(model_fn, config=config)
    for size in (None, 4):
        hook = ProfilerHook(f"{out}/{size}", size, warmup_steps=0)
        estimator.train(lambda: dataset(4), hooks=[hook])
    """
        assert (
            "ProfilerWarning" not in python(START + MIRRORED + source, tmp_path, "keras", timeout=90).stderr
        )
        for size in ("None", "4"):
            assert (column(tmp_path / size, "samples"), column(tmp_path / size, "loss")) == (
                [8, 8, 6],
                [4, 2, 1],
            )


@pytest.mark.parametrize("keras", KERASES)
def test_case_51_a_replicas_share_becomes_the_whole_batchs_loss(tmp_path, keras):
    source = """
    class Shares(keras.Model):
        def call(self, x):
            return x

        def train_step(self, x):
            return {
                "loss": tf.nn.compute_average_loss(x, global_batch_size=4),
                "by_shape": tf.nn.compute_average_loss(x),
                "by_hand": tf.reduce_sum(x) * (1 / 4),
                "divided": tf.reduce_mean(x) / 2,
                "regularized": tf.nn.compute_average_loss(x) + tf.nn.scale_regularization_loss(0.0),
                "local": tf.reduce_mean(x),
                "largest": tf.reduce_max(x),
                "root": tf.sqrt(tf.reduce_mean(x)),
                "masked": tf.reduce_sum(x) / tf.reduce_sum(tf.cast(x > 0, tf.float32)),
            }

    for is_fixed in (True, False):
        with strategy.scope():
            model = Shares()
            model.compile("sgd")
        batches = tf.data.Dataset.from_tensor_slices([1.0, 1, 9, 9]).batch(4, drop_remainder=is_fixed)
        model.fit(batches, callbacks=[ProfilerCallback(out, warmup_steps=0)], verbose=0)
    with Profiler(f"{out}/loop", warmup_steps=0) as profiler, profiler.step(4):
        profiler.log(loss=strategy.run(lambda: tf.constant(1.0)))
    """
    warnings = python(START + MIRRORED + source, tmp_path, keras).stderr
    for name in ("loss", "by_shape", "by_hand", "divided", "regularized", "local", "masked"):
        assert column(tmp_path, name) == [5, 5], name
    assert (column(tmp_path, "largest"), column(tmp_path, "root")) == ([9, 9], [None, None])
    assert (column(tmp_path / "loop", "loss"), warnings.count("ProfilerWarning")) == ([None], 1)
    assert "strategy.reduce" in reasons(tmp_path / "loop")["loss"]
