import tensorflow as tf

from tests.backends.read_back import csv_series, tensorboard_series
from tests.support import column
from tf_perfhooks.backends import CSVBackend, JSONStreamBackend, StdOutBackend, TensorBoardBackend
from tf_perfhooks.dllogger import Logger
from tf_perfhooks.measure.histograms import histogram


def test_case_18_tensors_and_variables_are_logged_as_their_values(tmp_path, capsys):
    stream = JSONStreamBackend(1, tmp_path / "dllogger.json")
    logger = Logger([stream, StdOutBackend(1), CSVBackend(tmp_path), TensorBoardBackend(tmp_path)])
    for step, loss in enumerate([tf.constant(0.5), tf.Variable(0.5), tf.constant(0.5, tf.bfloat16)]):
        logger.log((0, tf.constant(step)), {"loss": loss})
    assert column(tmp_path, "loss") == [0.5] * 3
    assert (
        csv_series(tmp_path, "loss") == tensorboard_series(tmp_path, "loss") == [(0, 0.5), (1, 0.5), (2, 0.5)]
    )
    assert capsys.readouterr().out.count("loss : 0.5 ") == 3


def test_tensorboard_works_from_a_hook_in_a_finalised_graph(tmp_path):
    v1, logger = tf.compat.v1, Logger([TensorBoardBackend(tmp_path)])

    class Hook(v1.train.SessionRunHook):
        def before_run(self, context):
            return v1.train.SessionRunArgs(count)

        def after_run(self, context, values):
            logger.log(values.results, {"loss": values.results / 2})

    with tf.Graph().as_default():
        count = v1.train.create_global_step().assign_add(1)
        with v1.train.MonitoredTrainingSession(hooks=[Hook()]) as session:
            for _ in range(3):
                session.run(count)
    assert tensorboard_series(tmp_path, "loss") == [(1, 0.5), (2, 1), (3, 1.5)]


def test_a_histogram_of_a_bfloat16_variable():
    assert histogram(tf.Variable([1, 2], dtype=tf.bfloat16)) == histogram([1, 2])
