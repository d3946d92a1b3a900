"""What a process says of itself when TensorFlow blocks or fails."""

import signal

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.keras_models import constant_model
from tests.measure.watching import dump, hangs, logged, wait_for, wait_for_age
from tests.support import python
from tf_perfhooks import ProfilerHook, read_log
from tf_perfhooks.measure.host.memory import tensorflow_memory

BATCH = np.ones((2, 1), "float32")


def batches(in_fourth):
    def generate():
        for number in range(1, 7):
            if number == 4:
                in_fourth()
            yield BATCH, BATCH

    spec = tf.TensorSpec((2, 1))
    return tf.data.Dataset.from_generator(generate, output_signature=(spec, spec))


def test_a_hang_in_a_generator_has_its_stack_and_slow_tracing_is_none(tmp_path, keras, callback):
    @tf.autograph.experimental.do_not_convert
    def loss(labels, outputs):
        if not tf.executing_eagerly() and "compile" not in logged(tmp_path, "activity"):
            wait_for_age(tmp_path, 2)
        return tf.abs(labels - outputs)

    def stuck():
        wait_for(lambda: hangs(tmp_path))

    model = constant_model(keras, loss)
    model.fit(batches(stuck), callbacks=[callback(hang_after=1, system_interval=0.2)], verbose=0)
    [hang] = hangs(tmp_path)
    assert (hang["step"], "in stuck" in hang["stack"]) == (3, True)
    assert "compile" in logged(tmp_path, "activity")
    assert read_log(tmp_path).summary()["status"] == "complete"


def test_a_program_that_lives_on_after_a_failed_fit_has_failed_and_does_not_hang(tmp_path, keras, callback):
    model, profiler = constant_model(keras), callback(hang_after=1, system_interval=0.2)
    with pytest.raises(tf.errors.OpError):
        model.fit(batches(lambda: 1 / 0), callbacks=[profiler], verbose=0)
    wait_for(lambda: not list(tmp_path.glob("*.stacks")))
    [death] = logged(tmp_path, "run_death")
    assert (death["kind"], death["step"], hangs(tmp_path)) == ("exception", 3, [])
    assert read_log(tmp_path).summary()["status"] == "failed"
    model.fit(batches(lambda: None), callbacks=[profiler], verbose=0)
    assert read_log(tmp_path).summary()["status"] == "complete"


def test_a_sessions_exception_is_logged_with_its_cause_and_no_source(tmp_path):
    def fail(word):
        raise OSError("the disk is gone")

    v1 = tf.compat.v1
    with tf.Graph().as_default():
        x, _ = v1.data.make_one_shot_iterator(batches(lambda: fail("hunter2"))).get_next()
        train = v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(x * v1.get_variable("w", ())))
        hook = ProfilerHook(tmp_path, warmup_steps=0, backends=[])
        with pytest.raises(tf.errors.OpError), v1.train.MonitoredSession(hooks=[hook]) as session:
            while True:
                session.run(train)
    [death] = logged(tmp_path, "run_death")
    assert (death["name"], death["step"]) == ("UnknownError", 3)
    assert "the disk is gone" in death["message"]
    assert "hunter2" not in str(death)


def test_sigterm_ends_a_process_that_is_blocked_in_an_op_and_samples_start_no_device(tmp_path):
    source = """
        import os, sys, threading
        import tensorflow as tf
        from tests.measure.watching import hangs, logged, wait_for
        from pathlib import Path
        from tf_perfhooks import Profiler

        folder = Path(sys.argv[1])
        profiler = Profiler(folder, 1, warmup_steps=0, system_interval=0.2, hang_after=1)
        tf.config.list_physical_devices()
        wait_for(lambda: logged(folder, "SYSTEM")[1:])
        tf.config.threading.set_inter_op_parallelism_threads(3)  # refused once the devices have started
        queue = tf.queue.FIFOQueue(2, tf.int32)
        queue.enqueue(1)
        threading.Thread(target=lambda: wait_for(lambda: hangs(folder)) and os.kill(os.getpid(), 15)).start()
        for _ in profiler.steps(range(2)):
            queue.dequeue()
    """
    assert python(source, tmp_path, check=False, timeout=200).returncode == -signal.SIGTERM
    assert "in dequeue" in dump(tmp_path, "terminated").stack


def test_tensorflows_own_gpu_memory(monkeypatch):
    tf.constant(0)
    assert tensorflow_memory() == {} or tf.config.list_physical_devices("GPU")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind] * 2)
    monkeypatch.setattr(
        tf.config.experimental,
        "get_memory_info",
        lambda name: dict.fromkeys(("current", "peak"), int(name[-1]) + 5),
    )
    expected = {f"tf_gpu{n}_{kind}_bytes": n + 5 for n in (0, 1) for kind in ("memory", "peak")}
    assert tensorflow_memory() == expected
