"""The hook in sessions that the user makes."""

import contextlib
import time

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.delays import Work, sleep
from tests.frameworks.sessions import batch, model, run_to_end
from tests.support import Clock, column, python, reasons, records, step_records
from tf_perfhooks import ProfilerHook, ProfilerWarning, read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def hook(tmp_path):
    return lambda **options: ProfilerHook(tmp_path, **{"warmup_steps": 0, "backends": [], **options})


@pytest.mark.parametrize("breakdown", [True, False])
@pytest.mark.parametrize("scale", [None, 128.0])
def test_it_finds_the_loss_the_step_and_the_samples(hook, tmp_path, breakdown, scale):
    train_op, total = model(batch(), scale)
    losses = [loss for _, loss in run_to_end([], [train_op, total])]
    run_to_end([hook(metrics={"penalty": "penalty"}, breakdown=breakdown)], train_op)
    assert column(tmp_path, "loss") == losses
    assert column(tmp_path, "penalty")[0] == pytest.approx(0.4)
    assert column(tmp_path, "samples") == [32, 32, 32, 4]
    assert [record["step"] for record in step_records(tmp_path)] == [[0, 1], [0, 2], [0, 3], [0, 4]]
    assert read_log(tmp_path).summary()["complete"]


def test_without_breakdown_no_op_is_added(hook, graph):
    train_op, _ = model(batch())
    with v1.train.MonitoredTrainingSession(hooks=[hook(breakdown=False)]) as session:
        before = graph.get_operations()
        session.run(train_op)
    assert graph.get_operations() == before
    assert not [op for op in before if "perfhooks" in op.name]


def test_weights_and_the_users_ops_are_the_same_with_and_without(hook, graph):
    train_op, _ = model(batch())
    with tf.control_dependencies([train_op]):
        weights = tf.identity(v1.trainable_variables()[0].read_value())
    without = run_to_end([], weights)
    before = {node.name: node for node in graph.as_graph_def().node}
    np.testing.assert_array_equal(run_to_end([hook()], weights), without)
    after = {node.name: node for node in graph.as_graph_def().node}
    assert all(after[name] == node for name, node in before.items())


def test_a_run_that_does_not_train_is_no_step_and_takes_no_batch(hook, tmp_path):
    train_op, _ = model(batch())
    weights, step = v1.trainable_variables()[0], v1.train.get_global_step()
    reset = weights.assign(np.ones((4, 1), "float32"))
    with v1.train.MonitoredTrainingSession(hooks=[hook()]) as session:
        for expected in range(1, 5):
            session.run({"train": [train_op]})
            assert session.run(step) == expected
            session.run([reset, "penalty:0"])
    assert column(tmp_path, "samples") == [32, 32, 32, 4]


def test_accumulated_batches_are_the_steps(hook, tmp_path):
    weights = v1.get_variable("weights", [4, 1])
    total = tf.Variable(tf.zeros([4, 1]), trainable=False)
    accumulate = total.assign_add(tf.gradients(tf.reduce_mean(batch() @ weights), weights)[0])
    apply = v1.train.GradientDescentOptimizer(0.1).apply_gradients([(total, weights)])
    with v1.train.MonitoredTrainingSession(hooks=[hook()]) as session:
        for op in (accumulate, accumulate, apply) * 2:
            session.run(op)
    assert column(tmp_path, "samples") == [32, 32, 32, 4]


def test_feeds_are_counted(hook, tmp_path):
    x, rate = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.float32, [])
    train_op, _ = model(x * rate)
    with v1.train.MonitoredTrainingSession(hooks=[hook()]) as session:
        for size in (8, 3):
            session.run(train_op, {rate: 1.0, x: np.ones((size, 4))})
    assert (column(tmp_path, "samples"), column(tmp_path, "input_time")) == ([8, 3], [None, None])
    assert "feeds" in reasons(tmp_path)["input_time"]


@pytest.mark.parametrize("samples", ["tokens:0", lambda x: tf.size(x)])
def test_samples_may_be_named_or_computed(hook, tmp_path, samples):
    x = batch()
    tf.identity(tf.size(x), name="tokens")
    run_to_end([hook(unit="tokens", samples=samples, batch_size=32)], model(x)[0])
    assert column(tmp_path, "samples") == [128, 128, 128, 16]


@pytest.mark.parametrize(("batch_size", "samples"), [(None, None), (8, 8)])
def test_two_iterators_need_a_batch_size(hook, tmp_path, batch_size, samples):
    run_to_end([hook(batch_size=batch_size)], model(tf.concat([batch(16, 8), batch(4, 2)], 0))[0])
    assert column(tmp_path, "samples") == [samples] * 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("penalti:0", r"no tensor named 'penalti:0'. Did you mean 'penalty:0'"),
        ("text", "not a tensor of numbers"),
    ],
)
def test_a_wrong_tensor_name_fails_before_the_first_step(hook, tmp_path, name, cause):
    train_op, _ = model(batch())
    tf.constant("words", name="text")
    with pytest.raises(ValueError, match=cause):
        run_to_end([hook(metrics={"x": name})], train_op)
    assert list(tmp_path.iterdir()) == []


def test_a_metric_of_other_data_is_left_out_and_takes_no_batch(hook, tmp_path):
    train_op, _ = model(batch())
    validation = tf.reduce_mean(batch(2, 1))
    with pytest.warns(ProfilerWarning, match="validation is not logged"):
        assert len(run_to_end([hook(metrics={"validation": validation})], train_op)) == 4
    assert column(tmp_path, "validation") == []


def test_a_session_may_evaluate(hook, tmp_path):
    loss = tf.reduce_mean(batch(), name="loss")
    losses = run_to_end([hook(mode="eval")], loss)
    assert (column(tmp_path, "eval_loss", 3), column(tmp_path, "eval_samples", 3)) == (
        losses,
        [32, 32, 32, 4],
    )


def test_sessions_that_are_open_together_take_turns(hook, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_perfhooks.measure.engine.Engine.clock", clock := Clock())
    train_op, _ = model(batch(3200))
    with tf.Graph().as_default():
        loss = tf.reduce_mean(batch(3200), name="loss")
        evaluation = v1.train.MonitoredSession(hooks=[hook(mode="eval"), Work(clock, 5)])
    with v1.train.MonitoredSession(hooks=[hook(), Work(clock, 1)]) as training:
        for _ in range(3):
            training.run(train_op)
            evaluation.run(loss)
            evaluation.run(loss)
        evaluation.close()
    assert (column(tmp_path, "step_time"), column(tmp_path, "eval_step_time", 3)) == ([1] * 3, [5] * 6)
    assert records(tmp_path)[-1]["data"]["eval_steps"] == 6


@pytest.mark.parametrize("threads", [1, 2])
def test_time_in_the_model_is_never_called_input(hook, tmp_path, threads):
    config = v1.ConfigProto(inter_op_parallelism_threads=threads, use_per_session_threads=True)
    run_to_end([hook()], model(sleep(batch(320), 0.05))[0], config=config)
    if threads == 1:
        assert {*column(tmp_path, "input_time"), *column(tmp_path, "compute_time")} == {None}
        assert "one inter-op thread" in reasons(tmp_path)["input_time"]
    else:
        assert (
            np.median(column(tmp_path, "input_time"))
            < 0.02
            < 0.045
            < np.median(column(tmp_path, "compute_time"))
        )
        for step in (record["data"] for record in step_records(tmp_path)):
            parts = [step.get(f"{part}_time", 0) for part in ("input", "compute", "host", "profiler")]
            assert sum(parts) == pytest.approx(step["step_time"], abs=3e-6)


def test_a_stamp_from_before_a_clock_jump_is_null(hook, tmp_path, monkeypatch):
    real = time.time
    monkeypatch.setattr("tf_perfhooks.measure.stopwatch.time", lambda: real() + 3600)
    run_to_end([hook()], model(batch())[0])
    assert column(tmp_path, "input_time") == [None] * 4
    assert all(0 < seconds < 60 for seconds in column(tmp_path, "step_time"))


def test_throughput_with_stalls_agrees_with_a_stopwatch(hook):
    train_op, _ = model(batch(3200))
    profiler = hook(warmup_steps=10)
    with v1.train.MonitoredTrainingSession(hooks=[profiler]) as session:
        for step in range(1, 101):
            time.sleep(0.005 if step % 10 else 0.2)
            session.run(train_op)
            now = time.perf_counter()
            if step == 10:
                start = now
    assert profiler.summary()["average_images_per_second"] == pytest.approx(90 * 32 / (now - start), rel=0.01)


class Preempted(v1.train.SessionRunHook):
    def __init__(self):
        self.runs = 0

    def before_run(self, run_context):
        self.runs += 1
        if self.runs == 4:
            raise tf.errors.AbortedError(None, None, "preempted")


def test_a_recovered_session_is_a_new_segment_of_the_run(hook, tmp_path):
    hooks = [hook(warmup_steps=1), Preempted(), v1.train.StopAtStepHook(last_step=6)]
    run_to_end(hooks, model(batch(3200))[0], checkpoint_dir=str(tmp_path / "model"), save_checkpoint_steps=1)
    steps = [(record["step"][1], "warmup" in record["data"]) for record in step_records(tmp_path)]
    assert steps == [(1, True), (2, False), (3, False), (4, True), (5, False), (6, False)]
    summary = read_log(tmp_path).summary()
    assert (summary["runs"], summary["complete"], summary["measured_steps"]) == (1, True, 4)


def test_an_exception_leaves_an_incomplete_log_and_a_usable_hook(hook, tmp_path):
    train_op, _ = model(batch(3200))
    profiler = hook()
    with contextlib.suppress(KeyError), v1.train.MonitoredTrainingSession(hooks=[profiler]) as session:
        for _ in range(7):
            session.run(train_op)
        raise KeyError
    summary = read_log(tmp_path).summary()
    assert (summary["steps"], summary["complete"]) == (7, False)
    run_to_end([profiler, v1.train.StopAtStepHook(2)], train_op)
    summary = read_log(tmp_path).summary()
    assert (summary["runs"], summary["steps"], summary["complete"]) == (2, 2, True)


def test_histograms_of_the_weights(hook, tmp_path):
    run_to_end([hook(histograms_every=2)], model(batch())[0])
    found = [record["data"] for record in records(tmp_path) if record["step"] == "HISTOGRAM"]
    assert [(data["n"], sum(data["histograms"]["weights"]["counts"])) for data in found] == [(2, 4), (4, 4)]


def test_it_works_with_v2_behaviour_disabled(tmp_path):
    source = """
        import sys
        import numpy as np
        import tensorflow.compat.v1 as tf
        from tf_perfhooks import ProfilerHook
        tf.disable_v2_behavior()
        batches = tf.data.Dataset.from_tensor_slices(np.ones((10, 2), "float32")).batch(4)
        x = batches.make_one_shot_iterator().get_next()
        loss = tf.reduce_mean(x @ tf.get_variable("w", initializer=[[2.0], [1.0]]))
        train_op = tf.train.GradientDescentOptimizer(0.0).minimize(loss, tf.train.get_or_create_global_step())
        with tf.train.MonitoredTrainingSession(hooks=[ProfilerHook(sys.argv[1], warmup_steps=0)]) as session:
            while True:
                session.run(train_op)
    """
    done = python(source, tmp_path)
    assert (column(tmp_path, "samples"), column(tmp_path, "loss")) == ([4, 4, 2], [3, 3, 3])
    assert None not in column(tmp_path, "input_time")
    assert "ProfilerWarning" not in done.stderr
    assert "after it was run by a session" not in done.stderr


@pytest.mark.parametrize("breakdown", [True, False])
@pytest.mark.parametrize("in_branch", [True, False])
def test_each_step_has_the_learning_rate_that_it_used(hook, tmp_path, breakdown, in_branch):
    step, weight = v1.train.get_or_create_global_step(), v1.get_variable("weight", [])
    optimizer = v1.train.MomentumOptimizer(v1.train.piecewise_constant(step, [1], [0.5, 0.25]), 0.9)
    gradients = optimizer.compute_gradients(tf.reduce_mean(batch() * weight))
    train_op = optimizer.apply_gradients(gradients, step)
    if in_branch:
        apply = lambda: optimizer.apply_gradients(gradients, step)  # noqa: E731
        train_op = tf.cond(tf.math.is_finite(gradients[0][0]), apply, tf.no_op)
    run_to_end([hook(breakdown=breakdown)], train_op)
    assert column(tmp_path, "learning_rate") == [0.5, 0.5, 0.25, 0.25]


def test_case_50_a_streaming_metric_is_the_steps_own_or_cumulative(hook, tmp_path):
    x = v1.data.make_one_shot_iterator(
        tf.data.Dataset.from_tensor_slices([10.0, 1, 1, 1]).batch(1)
    ).get_next()
    (mean, update), (_, rmse) = v1.metrics.mean(x), v1.metrics.root_mean_squared_error(x, x * 0)
    run_to_end([profiler := hook(mode="eval", metrics={"mean": mean, "rmse": rmse})], [update, rmse])
    assert column(tmp_path, "eval_mean", 3) == [10, 1, 1, 1]
    assert profiler.summary()["eval_rmse"] == pytest.approx(25.75**0.5)


def test_case_37_a_log_that_turns_unwritable_costs_one_warning(hook, tmp_path):
    train_op, _ = model(batch())
    run_to_end([profiler := hook()], train_op)
    (tmp_path / "dllogger.json").unlink()
    (tmp_path / "dllogger.json").mkdir()
    with pytest.warns(ProfilerWarning, match="can't write") as caught:
        assert [len(run_to_end([profiler], train_op)) for _ in range(2)] == [4, 4]
    assert sum(each.category is ProfilerWarning for each in caught) == 1
    (tmp_path / "dllogger.json").rmdir()


def test_a_checkpoints_graph_has_no_op_of_the_hooks(hook, tmp_path, graph):
    run_to_end([hook()], model(batch())[0], checkpoint_dir=str(tmp_path / "model"))
    assert any("perfhooks" in op.name for op in graph.get_operations())
    assert b"perfhooks" not in (tmp_path / "model" / "model.ckpt-4.meta").read_bytes()


@pytest.mark.parametrize("mode", ["eval", "predict"])
def test_a_loss_that_the_run_does_not_compute_is_not_run(hook, tmp_path, mode):
    logits, average = batch(), v1.get_variable("average", initializer=1.0)
    unlabelled = -tf.ones(tf.shape(logits)[:1], tf.int32)
    with tf.control_dependencies([average.assign(0.0)]):
        tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(unlabelled, logits), name="loss")
    assert [kept for _, kept in run_to_end([hook(mode=mode)], [logits, average])] == [1] * 4
    assert column(tmp_path, f"{mode}_samples", 3) == [32, 32, 32, 4]


def test_case_35_a_graph_with_a_branch(hook, tmp_path):
    """TensorFlow 2.11 keeps a branch's definition in another place than later versions."""
    x = batch()
    run_to_end([hook()], model(tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x))[0])
    assert column(tmp_path, "samples") == [32, 32, 32, 4]
    assert None not in column(tmp_path, "compute_time")
