import threading

import tensorflow as tf
from tensorflow.python.eager import context

from tests.support import python
from tf_perfhooks.measure.sync import sync_devices


def test_the_runtime_can_still_be_configured_after_a_sync():
    script = """
        import tensorflow as tf
        from tf_perfhooks.measure.sync import sync_devices

        sync_devices()
        tf.config.list_physical_devices()
        sync_devices()
        tf.config.threading.set_intra_op_parallelism_threads(1)  # raises once the runtime has started
        print(tf.config.threading.get_intra_op_parallelism_threads())
    """
    assert python(script).stdout == "1\n"


def test_graphs_and_traces_get_no_op(monkeypatch):
    tf.constant(0)
    monkeypatch.setattr(
        context.context(), "list_logical_devices", lambda kind: context.context()._logical_devices
    )
    sync_devices()  # with the CPU taken for a GPU, this runs the real op
    with tf.Graph().as_default() as graph:
        sync_devices()
    traced = tf.function(lambda: sync_devices()).get_concrete_function()
    assert graph.get_operations() == traced.graph.get_operations() == []


def test_asynchronous_ops_have_finished_after_a_sync():
    gate, finished = threading.Event(), []

    @tf.function(autograph=False)
    def wait():
        tf.numpy_function(lambda: finished.append(gate.wait(30)), [], [])

    with context.execution_mode(context.ASYNC):
        wait()
        assert finished == []
        threading.Timer(0.05, gate.set).start()
        sync_devices()
        assert finished == [True]
