"""The traces that a run takes by itself, on the real profiler."""

import copy
import threading
import time
import warnings

import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks import sessions
from tests.frameworks.delays import sleep
from tests.frameworks.keras_models import data, dropout_model
from tests.support import column, records
from tf_perfhooks import Profiler, ProfilerHook, ProfilerWarning
from tf_perfhooks.frameworks.trace import ops, private, tracer
from tf_perfhooks.frameworks.trace.recording import recorder
from tf_perfhooks.measure.causes import listener
from tf_perfhooks.measure.causes.costs import CostWindows
from tf_perfhooks.records.bookkeeping import read_bookkeeping
from tf_perfhooks.records.causes import Costs, Features, Trace

v1, Dataset = tf.compat.v1, tf.data.Dataset
OPTIONS = {"warmup_steps": 10, "backends": []}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, a trace would be cut short and taken again at other steps."""
    monkeypatch.setattr(listener, "_FIRST_LIMIT", 60.0)
    monkeypatch.setattr(listener, "_MOST_BYTES", 1e12)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ProfilerWarning)
        yield
    assert [str(each.message) for each in caught if each.category is ProfilerWarning] == []


def logged(folder, kind):
    found = (read_bookkeeping(each["data"]) for each in records(folder) if each["step"] == "PARAMETER")
    return [each for each in found if isinstance(each, kind)]


def slowest(trace):
    return max(trace.stages, key=lambda stage: stage.seconds)


def costs(folder):
    totals = {}
    for cost in (cost for window in logged(folder, Costs) for cost in window.costs):
        totals[cost.kind, cost.name] = totals.get((cost.kind, cost.name), 0.0) + cost.seconds
    return totals


def decode(x):
    return sleep(x, 0.01)


def scale(x):
    return x * 2


def pipeline(**options):
    rows = Dataset.from_tensor_slices(data()[0]).shuffle(8).repeat()
    return rows.map(scale).map(lambda x: x).map(decode, **options).batch(4).map(scale)


def loop(folder, batches, step=lambda number: None, steps=14, **options):
    with Profiler(folder, **{**OPTIONS, **options}) as profiler:
        for number, _ in zip(range(1, steps + 1), profiler.steps(batches)):
            step(number)


def test_keras_names_the_slow_function_and_the_layer_during_warm_up(keras, callback, tmp_path):
    layers = [keras.Input((4,)), keras.layers.Dense(512), keras.layers.Dense(512, name="wide")]
    model = keras.Sequential([*layers, keras.layers.Dense(4)], name="net")
    model.compile("sgd", "mse")
    batches = pipeline().map(lambda x: (x, x)).prefetch(2)
    model.fit(batches, steps_per_epoch=14, verbose=0, callbacks=[callback(warmup_steps=10)])
    (trace,) = logged(tmp_path, Trace)
    assert trace.reason == "start" and 2 < trace.first_step < trace.last_step < 10
    assert slowest(trace).name == "map(decode)" and slowest(trace).is_python and slowest(trace).work >= 0.04
    assert any(op.name.startswith("net/wide (") and "MatMul" in op.name for op in trace.ops), trace.ops
    assert not any("PyFunc" in op.name or "Iterator" in op.name for op in trace.ops)
    assert logged(tmp_path, Features) == [Features(False, False, True, False, False, None, False, True)]
    assert [path.name for path in tmp_path.iterdir()] == ["dllogger.json"]


def test_a_pipeline_has_its_own_time_where_prefetching_hides_it(tmp_path):
    loop(tmp_path, pipeline(num_parallel_calls=1, name="jpeg").prefetch(2), lambda _: time.sleep(0.15), 11)
    (trace,) = logged(tmp_path, Trace)
    assert slowest(trace).name == "map(jpeg)" and slowest(trace).parallelism == 1
    assert trace.pipeline_time >= slowest(trace).seconds >= 0.04


@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_trace_during_which_a_full_buffer_feeds_the_steps_has_the_true_pace_or_none(tmp_path, is_relayed):
    is_slow = threading.Event()

    def read(x):
        return tf.numpy_function(lambda x: (time.sleep(0.02 * is_slow.is_set()), x)[1], [x], tf.int64)

    batches = Dataset.range(999).map(read).batch(4 if is_relayed else 16)
    if is_relayed:
        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=14)
        strategy = tf.distribute.MirroredStrategy(["CPU:0"])
        batches = strategy.distribute_datasets_from_function(lambda _, given=batches: given, options)
    batches = iter(batches if is_relayed else batches.prefetch(14))
    next(batches)
    time.sleep(0.3)
    is_slow.set()
    loop(tmp_path, batches, lambda _: time.sleep(0.03), 12)
    paces = [each.pipeline_time for each in logged(tmp_path, Trace) if each.stages or each.pipeline_time]
    assert all(pace >= (0.08 if is_relayed else 0.32) for pace in paces), paces


def test_a_trace_that_a_stage_outlasts_is_taken_longer_though_it_was_the_last_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "_MOST_ATTEMPTS", 1)
    reduce, verdicts = tracer.TensorFlowTracer.reduce, iter([True, False])
    monkeypatch.setattr(
        tracer.TensorFlowTracer, "reduce", lambda *given: reduce(*given)._replace(is_too_short=next(verdicts))
    )
    loop(tmp_path, pipeline(), steps=14)
    (trace,) = logged(tmp_path, Trace)
    assert trace.last_step > 10 and slowest(trace).name == "map(decode)"


def test_a_cache_is_one_stage_after_those_that_fill_it(tmp_path):
    loop(tmp_path, Dataset.from_tensors(tf.ones(4)).repeat(99).map(decode).cache(), steps=11)
    names = [stage.name for stage in logged(tmp_path, Trace)[0].stages]
    assert names[names.index("map(decode)") + 1 :] == ["cache"]


def test_a_strategys_relay_is_no_stage(keras, callback, tmp_path):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = dropout_model(keras)
    batches = pipeline().map(lambda x: (x, x[:, :1]))
    model.fit(batches, steps_per_epoch=11, verbose=0, callbacks=[callback(warmup_steps=10)])
    (trace,) = logged(tmp_path, Trace)
    assert slowest(trace).name == "map(decode)" and slowest(trace).work >= 0.04


def test_a_session_names_a_generator_inside_an_interleave_and_a_slow_hook(tmp_path):
    class Upload(v1.train.SessionRunHook):
        def after_run(self, run_context, run_values):
            time.sleep(0.02)

    def read():
        while True:
            time.sleep(0.02)
            yield np.ones(4, "f")

    def open_file(_):
        return Dataset.from_generator(read, output_signature=tf.TensorSpec([4]))

    with tf.Graph().as_default():
        batches = Dataset.range(2).interleave(open_file, 2).map(scale).batch(2)
        iterator = v1.data.make_initializable_iterator(batches)
        train_op, _ = sessions.model(iterator.get_next())
        hooks = [v1.train.StopAtStepHook(12), ProfilerHook(tmp_path, **OPTIONS), Upload()]
        given = hooks[:]
        with v1.train.MonitoredSession(hooks=hooks) as session:
            session.run_step_fn(lambda step_context: step_context.session.run(iterator.initializer))
            while not session.should_stop():
                session.run(train_op)
    (trace,) = logged(tmp_path, Trace)
    assert slowest(trace).name == "from_generator(read)" and trace.pipeline_time >= 0.04
    assert trace.ops and costs(tmp_path)["hook", "Upload.after_run"] >= 0.2
    assert list(map(type, hooks)) == list(map(type, given))


def test_case_94_names_the_callback_the_data_and_the_turnover(keras, callback, tmp_path):
    class Tiles(keras.utils.Sequence):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            time.sleep(0.02)
            return data(4)

        def on_epoch_end(self):
            time.sleep(0.3)

    class Plot(keras.callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            time.sleep(0.02)
            assert not any(callable(value) for value in vars(copy.copy(self)).values() if value is not model)

    def upload(epoch, logs):  # as when a model is saved, the tracing is the callback's cost
        tf.function(lambda: time.sleep(0.2), autograph=False)()

    model = dropout_model(keras)
    reset = model.reset_metrics
    vars(model)["reset_metrics"] = lambda: (time.sleep(0.1), reset())
    callbacks = [Plot(), callback(warmup_steps=6), keras.callbacks.LambdaCallback(on_epoch_end=upload)]
    model.fit(Tiles(), epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
    found = costs(tmp_path)
    assert found["data", "Tiles.on_epoch_end"] >= 0.6 and found["turnover", "Keras"] >= 0.2
    assert found["callback", "LambdaCallback(upload).on_epoch_end"] >= 0.4
    assert found["callback", "Plot.on_batch_end"] >= 0.2
    assert ("retracing", "<lambda>") not in found
    assert sum(found.values()) <= sum(column(tmp_path, "host_time")) + 0.1  # nothing counts twice
    assert slowest(logged(tmp_path, Trace)[0]).name == "from_generator(Tiles)"


def test_case_92_a_loop_that_traces_or_compiles_again(tmp_path):
    @tf.function
    def forward(x, number):
        time.sleep(0.03)
        return x * number

    loop(tmp_path / "traced", range(99), lambda number: forward(tf.ones(2), number), trace=False)
    (cost, *_), found = logged(tmp_path / "traced", Costs)[-1].costs, costs(tmp_path / "traced")
    assert cost.steps == 4 and found["retracing", "forward"] >= 13 * 0.03

    signature = [tf.TensorSpec([None, 8])]
    compiled = tf.function(lambda x: tf.nn.softmax(x @ tf.transpose(x)), signature, jit_compile=True)
    loop(tmp_path / "xla", range(99), lambda number: compiled(tf.ones([min(number, 5), 8])), trace=False)
    (cost,) = logged(tmp_path / "xla", Costs)[0].costs
    assert (cost.kind, cost.steps) == ("recompiling", 4) and logged(tmp_path / "xla", Features)[0].xla


def test_a_function_that_a_callback_has_traced_again_is_retracing_and_counts_once(keras, callback, tmp_path):
    @tf.function(autograph=False)
    def schedule(number):
        time.sleep(0.05)

    each_step = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: schedule(batch // 2))
    callbacks = [each_step, callback(trace=False)]
    dropout_model(keras).fit(*data(40), batch_size=4, verbose=0, callbacks=callbacks)
    found = costs(tmp_path)
    assert found["retracing", "schedule"] >= 4 * 0.05
    named = sum(seconds for (kind, _), seconds in found.items() if kind == "callback")
    assert named <= sum(column(tmp_path, "host_time")) - 4 * 0.05


def sequences():
    """Steps 2 to 4 have new lengths."""
    lengths = Dataset.range(1, 13).map(lambda number: tf.minimum(number, 4))
    return lengths.map(lambda length: (tf.ones([2, length, 4]), tf.ones([2, 1])))


def test_case_92_keras_compiles_again_for_each_length(keras, callback, tmp_path):
    layers = [keras.Input((None, 4)), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse", jit_compile=True)
    model.fit(sequences(), verbose=0, callbacks=[callback(trace=False)])
    found = [x for window in logged(tmp_path, Costs) for x in window.costs if x.kind.startswith("re")]
    assert sum(cost.steps for cost in found) == 3 and "recompiling" in {cost.kind for cost in found}
    assert logged(tmp_path, Features)[0].xla and "perfhooks/" not in (tmp_path / "dllogger.json").read_text()


def test_a_session_with_auto_clustering_sees_each_new_shape(tmp_path, monkeypatch):
    shapes, add = set(), CostWindows.add

    def add_and_keep(windows, *arguments):
        shapes.update(windows._segment.shapes)
        add(windows, *arguments)

    monkeypatch.setattr(CostWindows, "add", add_and_keep)
    config = v1.ConfigProto(graph_options={"optimizer_options": {"global_jit_level": "ON_1"}})
    with tf.Graph().as_default():
        x, _ = v1.data.make_one_shot_iterator(sequences()).get_next()
        train_op, _ = sessions.model(tf.reduce_mean(x, 1))
        sessions.run_to_end([ProfilerHook(tmp_path, **OPTIONS)], train_op, config=config)
    assert len(shapes) == 4 and logged(tmp_path, Features)[-1].xla


def test_a_slowdown_is_traced_again(tmp_path):
    delay = [0.0]

    def late(x):
        return tf.numpy_function(lambda x: (time.sleep(delay[0]), x)[1], [x], x.dtype)

    def step(number):
        time.sleep(0.02)
        delay[0] = 0.12 * (number > 22)

    loop(tmp_path, Dataset.range(99).map(late, 1), step, 65)
    first, second = logged(tmp_path, Trace)
    assert second.reason == "slowdown" and slowest(second).name == "map(late)"
    assert second.pipeline_time >= 0.12 > first.pipeline_time


@pytest.mark.parametrize(("first", "last"), [(1, 12), (4, 6)], ids=["open when due", "during ours"])
def test_the_users_own_trace_is_whole(tmp_path, first, last):
    def step(number):
        if number == first:
            assert first == 1 or not recorder.latest.is_over
            tf.profiler.experimental.start(str(tmp_path / "own"))
        with tf.profiler.experimental.Trace(f"user step {number};"):
            if number == last:
                tf.profiler.experimental.stop()

    loop(tmp_path, pipeline(), step, 26)
    (own,) = (tmp_path / "own").rglob("*.xplane.pb")
    assert all(f"user step {number};".encode() in own.read_bytes() for number in range(first, last))
    assert slowest(logged(tmp_path, Trace)[0]).name == "map(decode)"


def test_tensorboards_profile_batch_and_the_weights_are_as_without_us(keras, callback, tmp_path):
    pytest.importorskip("tensorboard")
    models = [dropout_model(keras).fit(*data(), batch_size=8, verbose=0).model, dropout_model(keras)]
    board = keras.callbacks.TensorBoard(str(tmp_path / "board"), profile_batch=(5, 7), write_graph=False)
    models[1].fit(*data(), batch_size=8, verbose=0, callbacks=[callback(warmup_steps=10), board])
    assert len(list((tmp_path / "board").rglob("*.xplane.pb"))) == 1
    np.testing.assert_equal(*(model.get_weights() for model in models))


def test_a_sessions_full_trace_ends_ours(tmp_path):
    with tf.Graph().as_default():
        train_op, _ = sessions.model(sessions.batch(size=4))
        with v1.train.MonitoredSession(hooks=[ProfilerHook(tmp_path, **OPTIONS)]) as session:
            for _ in range(3):
                session.run(train_op)
            ours, metadata = recorder.latest, v1.RunMetadata()
            assert not ours.is_over
            session.run(train_op, options=v1.RunOptions(trace_level="FULL_TRACE"), run_metadata=metadata)
            assert ours.is_over and metadata.step_stats.dev_stats
            for _ in range(8):
                session.run(train_op)


@pytest.mark.parametrize("fault", ["start", "damage"])
def test_a_failed_or_damaged_trace_costs_one_warning(tmp_path, monkeypatch, fault):
    parse = private.parse_trace
    if fault == "start":
        monkeypatch.setitem(vars(recorder), "open_trace", lambda _: 1 / 0)
    else:
        monkeypatch.setattr(private, "parse_trace", lambda data: parse(b"\xff" * 12 + data[:-9]))
    with pytest.warns(ProfilerWarning, match="tracing failed") as caught:
        loop(tmp_path, Dataset.range(99), steps=30)
    assert len(caught) == 1 and len(column(tmp_path, "step_time")) == 30
    assert (recorder.latest is None or recorder.latest.is_over) and not logged(tmp_path, Trace)


def test_a_gpus_launches_are_not_passed_off_as_costs(tmp_path, monkeypatch):
    monkeypatch.setattr(private, "eager_device_types", lambda: {"CPU", "GPU"})
    square = tf.function(lambda x: x @ x)
    loop(tmp_path / "host", Dataset.range(99), lambda _: square(tf.eye(64)))
    (trace,) = logged(tmp_path / "host", Trace)
    assert (trace.ops, trace.op_time) == ([], None) and 'trace="device"' in trace.no_ops and trace.stages

    def with_kernel(data, parse=private.parse_trace):
        trace = parse(data)
        trace.devices[1].name = "/device:GPU:0"
        name = "gradient_tape/unet/up3/conv/Conv2D/Conv2DBackpropFilter:Conv2DBackpropFilter"
        trace.trace_events.add(device_id=1, name="wgrad", duration_ps=7 * 10**9, args={"tf_op": name})
        return trace

    monkeypatch.setattr(private, "parse_trace", with_kernel)
    loop(tmp_path / "device", Dataset.range(99), lambda _: square(tf.eye(64)), trace="device")
    (trace,) = logged(tmp_path / "device", Trace)
    assert [op.name for op in trace.ops] == ["unet/up3/conv (Conv2DBackpropFilter)"]
    assert trace.op_time == pytest.approx(0.007 / (trace.last_step - trace.first_step + 1))


@pytest.mark.parametrize("is_starved", [False, True])
def test_without_warm_up_a_trace_makes_the_run_neither_slower_nor_faster(tmp_path, monkeypatch, is_starved):
    reduce = tracer.TensorFlowTracer.reduce
    monkeypatch.setattr(tracer.TensorFlowTracer, "reduce", lambda *given: (time.sleep(1), reduce(*given))[1])
    start, batches = time.perf_counter(), pipeline().prefetch(9) if is_starved else range(99)
    loop(tmp_path, batches, lambda _: is_starved or time.sleep(0.01), warmup_steps=0)
    if is_starved:  # the pipeline has filled its buffer meanwhile
        assert sum(column(tmp_path, "profiler_time")) >= 1
    else:
        assert sum(column(tmp_path, "step_time")) < time.perf_counter() - start - 1


def test_a_long_step_is_cut_short_and_then_traced_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "_FIRST_LIMIT", 0.01)
    loop(tmp_path, pipeline(), lambda _: time.sleep(0.05), 12)
    (trace,) = logged(tmp_path, Trace)
    assert trace.first_step > 3 and trace.last_step < 10 and slowest(trace).name == "map(decode)"
    for timer in (each for each in threading.enumerate() if each.name == "perfhooks-trace"):
        timer.join(10)
        assert not timer.is_alive()


def test_twin_pipelines_get_only_the_names_that_they_share(tmp_path):
    def crop(x):
        return x + 1

    rows = Dataset.range(99).map(lambda x: tf.cast(x, tf.float32))
    training, validation = (iter(rows.map(each).batch(2)) for each in (decode, crop))
    loop(tmp_path, training)
    assert slowest(logged(tmp_path, Trace)[0]).name == "map" and next(validation) is not None


def test_trace_can_be_turned_off_and_takes_no_other_word(tmp_path):
    loop(tmp_path, Dataset.range(99), trace=False)
    assert not logged(tmp_path, Trace)
    with pytest.raises(ValueError, match="trace must be True, False or 'device'"):
        Profiler(tmp_path, trace="gpu")


def test_a_layer_keeps_a_name_that_tensorflow_also_gives_to_a_loops_scope():
    paths = ["while/body/_1/model/body/MatMul", "model/antibody/cond/then/_4/Mul", "model/body/MatMul"]
    timed = ((f"{path}:{path.rpartition('/')[2]}", 1.0) for path in paths)
    assert ops.by_layer(timed, ()) == {"model/body (MatMul)": 2, "model/antibody (Mul)": 1}


def test_a_sequence_with_workers_reads_ahead(keras, callback, tmp_path):
    if not hasattr(keras.utils, "PyDataset"):
        pytest.skip("only Keras 3's sequences have workers of their own")

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return data()

    dropout_model(keras).fit(Batches(workers=2), callbacks=[callback()], verbose=0)
    assert logged(tmp_path, Features)[-1].prefetch
