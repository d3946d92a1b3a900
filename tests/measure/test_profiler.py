"""The arithmetic of a hand-written loop, on a clock that the test moves."""

import contextlib
import itertools
import json
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Clock, column, records, step_records
from tf_perfhooks import Profiler, ProfilerWarning, read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
RATE = "average_images_per_second"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make(tmp_path, clock):
    def make(**options):
        return Profiler(tmp_path, **{"warmup_steps": 0, "backends": [], "clock": clock, **options})

    return make


def batches(*sizes):
    return [np.zeros((size, 2)) for size in sizes]


def train(profiler, sizes, seconds=1.0, **options):
    for _ in profiler.steps(batches(*sizes), **options):
        profiler._engine.clock.advance(seconds)


def test_throughput_is_total_over_total(make, clock, tmp_path):
    with make(batch_size=100) as profiler:
        for seconds in (1, 3):
            with profiler.step():
                clock.advance(seconds)
    assert profiler.summary()[RATE] == 50
    assert read_log(tmp_path).summary()["throughput"]["value"] == 50
    last = (tmp_path / "dllogger.json").read_text().splitlines()[-1]
    assert json.loads(last[5:])["data"][RATE] == 50


def test_a_run_shorter_than_its_warm_up_has_no_throughput(make, tmp_path):
    with pytest.warns(ProfilerWarning, match="warmup_steps") as caught, make(warmup_steps=200) as profiler:
        train(profiler, [4] * 100)
    assert len(caught) == 1
    assert (profiler.summary()[RATE], profiler.summary()["measured_steps"]) == (None, 0)
    assert read_log(tmp_path).summary()["throughput"] is None
    assert column(tmp_path, "warmup") == [True] * 100
    assert column(tmp_path, "images_per_second") == []


def test_a_training_rate_is_scaled_and_others_are_not(make, tmp_path):
    with make(batch_size=32, world_size=4) as profiler:
        train(profiler, [32] * 3, 0.5)
        train(profiler, [32] * 3, 0.5, mode="eval")
        train(profiler, [32] * 3, 0.25, mode="predict")
    last = records(tmp_path)[-1]["data"]
    assert (last[RATE], last[f"eval_{RATE}"], last[f"predict_{RATE}"]) == (256, 64, 128)
    assert column(tmp_path, "images_per_second") == [256] * 3


def test_launcher_variables_name_the_file_but_do_not_scale(make, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    with make() as profiler:
        train(profiler, [10] * 2)
    assert [path.name for path in tmp_path.iterdir()] == ["dllogger.rank3.json"]
    assert read_log(tmp_path).summary()["throughput"]["value"] == 10


@pytest.mark.parametrize(
    ("task", "name"), [("worker", "dllogger.rank2.json"), ("evaluator", "dllogger.evaluator.json")]
)
def test_tf_config_names_the_file(make, tmp_path, monkeypatch, task, name):
    config = {"cluster": {"chief": ["a"], "worker": ["b", "c"]}, "task": {"type": task, "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    with make() as profiler:
        train(profiler, [1])
    assert [path.name for path in tmp_path.iterdir()] == [name]


def validate_with_steps(profiler):
    train(profiler, [10] * 5, 1.0, mode="eval")


def validate_with_step(profiler):
    for _ in range(5):
        with profiler.step(mode="eval"):
            profiler._engine.clock.advance(1)


def validate_paused(profiler):
    with profiler.paused():
        profiler._engine.clock.advance(5)


def validate_both_ways(profiler):
    with profiler.paused():
        validate_with_steps(profiler)


@pytest.mark.parametrize("inside_step", [False, True])
@pytest.mark.parametrize(
    "validate", [validate_with_steps, validate_with_step, validate_paused, validate_both_ways]
)
def test_validation_is_left_out_of_training(make, clock, tmp_path, validate, inside_step):
    with make(batch_size=10) as profiler:
        for epoch in range(2):
            for index, _ in enumerate(profiler.steps(batches(*[10] * 10), epoch=epoch)):
                clock.advance(0.1)
                if inside_step and index == 4:
                    validate(profiler)
            if not inside_step:
                validate(profiler)
    assert profiler.summary()[RATE] == pytest.approx(100)
    assert read_log(tmp_path).summary()["throughput"]["value"] == pytest.approx(100)
    assert [record["step"] for record in step_records(tmp_path)] == [[n // 10, n + 1] for n in range(20)]
    assert column(tmp_path, RATE, length=1) == pytest.approx([100, 100])
    assert len(step_records(tmp_path, length=0)) == 1


def test_python_between_steps_counts_as_host_time(make, clock, tmp_path):
    with make(batch_size=10) as profiler:
        for _ in range(2):
            clock.advance(3)
            with profiler.step():
                clock.advance(1)
    assert column(tmp_path, "step_time") == [1, 4]
    assert column(tmp_path, "host_time") == [0, 3]


@pytest.mark.parametrize("batch_size", [None, 32])
def test_a_short_last_batch_counts_its_real_samples(make, batch_size):
    with make(batch_size=batch_size) as profiler:
        train(profiler, [32, 32, 32, 4])
    assert profiler.summary()[RATE] == 25


def test_a_count_that_never_equals_batch_size_is_not_trusted(make):
    with pytest.warns(ProfilerWarning, match="batch_size is 8") as caught, make(batch_size=8) as profiler:
        train(profiler, [100] * 3)
    assert (len(caught), profiler.summary()[RATE]) == (1, 8)


def test_without_samples_there_are_steps_per_second_only(make, clock, tmp_path):
    with make() as profiler:
        for _ in profiler.steps(range(3)):
            clock.advance(0.5)
    assert (profiler.summary()[RATE], profiler.summary()["average_steps_per_second"]) == (None, 2)
    assert column(tmp_path, "steps_per_second") == [2] * 3
    assert column(tmp_path, "samples") == [None] * 3


def test_tokens_are_counted_by_the_given_function(make, tmp_path):
    with make(unit="tokens", samples=lambda batch: batch.size, batch_size=5) as profiler:
        train(profiler, [5, 3])
    assert column(tmp_path, "tokens_per_second") == [10, 6]
    assert profiler.summary()["average_tokens_per_second"] == 8


def test_non_finite_losses_are_kept_and_counted(make, clock, tmp_path):
    with make() as profiler:
        for loss in profiler.steps([1.0, math.nan, 3.0]):
            clock.advance(1)
            profiler.log(loss=np.float32(loss))
    np.testing.assert_array_equal(column(tmp_path, "loss"), [1, math.nan, 3])
    summary = profiler.summary()
    assert (summary["loss"], summary["loss_non_finite"], summary["loss_first_non_finite_step"]) == (2, 1, 2)


def test_a_users_key_never_replaces_a_measurement(make, clock, tmp_path):
    with make(parameters={"rank": 16, "warmup_steps": 500}) as profiler:
        for _ in profiler.steps(batches(4, 4)):
            clock.advance(1)
            profiler.log(step_time=99.0, samples="text", warmup=True)
        profiler.log_summary(steps=7)
    assert (column(tmp_path, "step_time"), column(tmp_path, "user_step_time")) == ([1, 1], [99, 99])
    first, last = records(tmp_path)[0]["data"], records(tmp_path)[-1]["data"]
    assert (first["rank"], first["user_rank"], first["warmup_steps"]) == (0, 16, 500)
    assert (last["steps"], last["user_steps"], last[RATE]) == (2, 7, 4)


@pytest.mark.parametrize("wrap", [iter, enumerate, lambda steps: (batch for batch in steps)])
def test_a_step_left_by_break_counts(make, clock, tmp_path, wrap):
    with make() as profiler:
        for _ in wrap(profiler.steps(itertools.repeat(np.zeros(4)))):
            clock.advance(1)
            if clock.now == 3:
                break
        clock.advance(100)
    assert column(tmp_path, "step_time") == [1, 1, 1]


def test_a_step_left_in_an_iterator_that_is_still_held_counts(make, clock, tmp_path):
    with make() as profiler:
        steps = profiler.steps(itertools.repeat(np.zeros(4)))
        for _ in range(3):
            next(steps)
            clock.advance(1)
            profiler.log(loss=1.0)
        clock.advance(100)
    assert column(tmp_path, "step_time") == [1, 1, 1]


def fail():
    raise KeyError


@pytest.mark.parametrize("caught_inside", [False, True])
def test_a_step_left_by_an_exception_does_not_count(make, clock, tmp_path, caught_inside):
    with contextlib.suppress(KeyError), make() as profiler, contextlib.suppress(*[KeyError] * caught_inside):
        for number in profiler.steps(range(1, 20)):
            clock.advance(1)
            profiler.log(loss=fail() if number == 8 else 1.0)
    summary = read_log(tmp_path).summary()
    assert (summary["steps"], summary["complete"], summary["throughput"]["value"]) == (7, caught_inside, 1)


def test_using_a_profiler_again_starts_a_segment_with_its_own_warm_up(make, tmp_path):
    profiler = make(warmup_steps=3)
    for _ in range(2):
        with profiler:
            train(profiler, [1] * 10)
    measured = [record["step"][1] for record in step_records(tmp_path) if "warmup" not in record["data"]]
    assert measured == [*range(4, 11), *range(14, 21)]
    assert (profiler.summary()["measured_steps"], read_log(tmp_path).summary()["runs"]) == (14, 1)


@pytest.mark.parametrize(
    ("names", "runs", "steps"), [("aa", 1, 4), ("ab", 2, 2), ("aba", 2, 4), ((None, None), 2, 2)]
)
def test_profilers_share_a_run_only_under_one_model_name(make, tmp_path, names, runs, steps):
    for name in names:
        with make(model_name=name) as profiler:
            train(profiler, [1, 1])
    summary = read_log(tmp_path).summary()
    assert (summary["runs"], summary["steps"], profiler.summary()["steps"]) == (runs, steps, steps)


def test_a_segment_without_epochs_is_in_epoch_0(make, tmp_path):
    profiler = make()
    for options in ({"epoch": 3}, {}):
        with profiler:
            train(profiler, [1], **options)
    assert [record["step"] for record in step_records(tmp_path)] == [[3, 1], [0, 2]]


def test_rates_of_different_world_sizes_are_not_pooled(make, tmp_path):
    for size in (4, 2):
        with make(model_name="a", world_size=size) as profiler:
            train(profiler, [10, 10])
    assert (profiler.summary()[RATE], read_log(tmp_path).summary()["throughput"]["value"]) == (20, 20)


def test_another_profilers_evaluation_joins_the_run(make, tmp_path):
    with make() as profiler:
        train(profiler, [10, 10])
    with make() as evaluator:
        train(evaluator, [5, 5], mode="eval")
    evaluator.log_summary(accuracy=np.float32(0.5))
    last = records(tmp_path)[-1]["data"]
    assert (last[RATE], last[f"eval_{RATE}"], last["accuracy"]) == (10, 5, 0.5)
    assert [record["step"] for record in step_records(tmp_path, length=3)] == [[0, 2, 1], [0, 2, 2]]
    assert read_log(tmp_path).summary()["complete"]


def test_results_from_a_profiler_without_steps_join_the_run(make, tmp_path):
    with pytest.warns(ProfilerWarning, match="no summary for .'score'."), make() as early:
        early.log_summary(score=0)
    with make() as profiler:
        train(profiler, [10])
    with make() as late:
        late.log_summary(score=1)
    last = records(tmp_path)[-1]["data"]
    assert (last[RATE], last["score"]) == (10, 1)


def test_evaluation_warms_up_once_and_then_for_a_step_a_pass(make, tmp_path):
    with make(warmup_steps=3) as profiler:
        for _ in range(3):
            train(profiler, [1] * 4, mode="eval")
    assert ["warmup" in record["data"] for record in step_records(tmp_path, 3)] == [1, 1, 1, 0] + [
        1,
        0,
        0,
        0,
    ] * 2


def test_parts_add_up_to_the_step(make, clock, tmp_path):
    def slow_batches():
        for _ in range(2):
            clock.advance(1)
            yield np.zeros(4)

    with make(world_size=2) as profiler:
        for _ in profiler.steps(slow_batches()):
            clock.advance(2)
            with profiler.part("communication"):
                clock.advance(4)
            with profiler.paused():
                clock.advance(100)
            profiler.log(loss=1.0)
            clock.advance(8)
    parts = [
        column(tmp_path, f"{part}_time") for part in ("input", "compute", "communication", "host", "step")
    ]
    assert parts == [[1, 1], [2, 2], [4, 4], [8, 8], [15, 15]]
    assert column(tmp_path, "paused_time") == [100, 100]


def test_input_may_be_marked_between_steps(make, clock, tmp_path):
    with make() as profiler:
        for _ in range(2):
            with profiler.part("input"):
                clock.advance(1)
            with profiler.step(4):
                clock.advance(2)
    second = step_records(tmp_path)[1]["data"]
    assert (second["input_time"], second["compute_time"], second["host_time"]) == (1, 2, 0)


def test_compute_is_null_where_it_hides_communication(make, tmp_path):
    with make(world_size=2) as profiler:
        train(profiler, [1])
    assert (column(tmp_path, "compute_time"), column(tmp_path, "communication_time")) == ([None], [None])
    reasons = {key for record in records(tmp_path) for key in record["data"].get("unmeasured", {})}
    assert reasons == {"compute_time", "communication_time"}


def test_without_breakdown_there_are_no_parts(make, tmp_path):
    with make(breakdown=False) as profiler:
        train(profiler, [1])
    assert set(step_records(tmp_path)[0]["data"]) == {"samples", "step_time", "images_per_second"}


def test_sections_reach_the_log_and_the_summary(make, clock, tmp_path):
    with make() as profiler:

        @profiler.section("augment")
        def augment():
            clock.advance(2)

        for _ in profiler.steps(batches(1, 1)):
            augment()
            augment()
        with profiler.section("export"):
            clock.advance(5)
    assert column(tmp_path, "section/augment") == [4, 4]
    assert (profiler.summary()["section/augment"], profiler.summary()["section/export"]) == (8, 5)


def test_a_step_ends_when_the_device_has_finished(make, clock, tmp_path):
    class Pending:
        def numpy(self):
            clock.advance(2)
            return np.float32(0.5)

    with make() as profiler, profiler.step(1):
        profiler.log(loss=Pending())
    with make(sync=lambda: clock.advance(3)) as profiler:
        train(profiler, [1, 1], 0.0)
    assert column(tmp_path, "step_time") == [2, 3, 3]


def test_with_nothing_logged_devices_are_synced_after_warm_up_and_at_the_end(make, clock, monkeypatch):
    queued = []
    monkeypatch.setattr(
        "tf_perfhooks.measure.loop.sync_devices", lambda: (clock.advance(sum(queued)), queued.clear())
    )
    with make(warmup_steps=2) as profiler:
        for _ in profiler.steps(batches(*[10] * 6)):
            queued.append(1.0)
    assert profiler.summary()[RATE] == 10


def test_flops_follow_from_the_throughput(make):
    with make(world_size=2, flops_per_sample=1e9, peak_flops=4e10) as profiler:
        train(profiler, [10])
    assert (profiler.summary()["flops_per_second"], profiler.summary()["flops_utilization"]) == (2e10, 0.25)


def test_system_metrics_are_summed_up_and_the_summary_stays_last(make, tmp_path):
    with make() as profiler:
        train(profiler, [1])
    memory = [record["data"]["memory_bytes"] for record in records(tmp_path) if record["step"] == "SYSTEM"]
    assert records(tmp_path)[-1]["data"]["memory_bytes_peak"] == max(memory) > 1e6


@given(
    st.lists(st.tuples(st.integers(1, 64), st.floats(1e-4, 10)), min_size=1, max_size=600), st.integers(0, 5)
)
def test_the_live_summary_is_what_the_steps_give(steps, warmup):
    clock = Clock()
    steps = [(1, 1.0)] * warmup + steps
    with Profiler(None, warmup_steps=warmup, backends=[], clock=clock, system_interval=None) as profiler:
        for samples, seconds in steps:
            with profiler.step(samples):
                clock.advance(seconds)
    samples, seconds = np.array(steps[warmup:]).T
    assert profiler.summary()[RATE] == pytest.approx(samples.sum() / seconds.sum())
    assert profiler.summary()["step_time_p90"] == pytest.approx(np.percentile(seconds, 90))


def test_memory_stays_flat_and_percentiles_stay_within_one_percent(make, clock):
    times = np.random.default_rng(0).lognormal(-3, 0.7, 30_000)
    with make(system_interval=None) as profiler:
        for index, seconds in enumerate(profiler.steps(times.tolist())):
            clock.advance(seconds)
            profiler.log(loss=seconds)
            if index == 10_240:
                tracemalloc.start()
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 250_000  # a float a step would take twice that
    for percent in (50, 90, 95, 99):
        assert profiler.summary()[f"step_time_p{percent}"] == pytest.approx(
            np.percentile(times, percent), rel=0.01
        )


def test_times_keep_the_digits_that_a_clock_has_and_metrics_keep_all_of_theirs(tmp_path):
    clock = Clock()
    with Profiler(tmp_path, warmup_steps=0, backends=[], clock=clock) as profiler:
        for _ in profiler.steps([np.zeros(2)]):
            with profiler.part("compute"):
                clock.advance(1 / 30)
            profiler.log(loss=1 / 3)
    step = step_records(tmp_path)[0]["data"]
    assert (step["step_time"], step["compute_time"]) == (0.033333333, 0.033333)
    assert (step["images_per_second"], step["loss"]) == (60, 1 / 3)
