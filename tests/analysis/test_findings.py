"""Each rule on a small written job. A gain is checked against the same job written without the trouble."""

import numpy as np
import pytest

from tests.analysis.arrays import findings_of
from tests.analysis.jobs import STEPS, WORK, N, assert_comes_true, costs, pipeline, span, troubles
from tests.logs.writing import PARTS, RankFile
from tests.support import perfhooks
from tf_perfhooks import read_log
from tf_perfhooks.records.causes import Cost, Costs, Features, Op, Stage, Trace


@pytest.mark.parametrize("noise", [0.02, 0.3])
@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_a_healthy_job_has_no_trouble_though_the_machine_holds_steps_up(job, ranks, noise):
    rng = np.random.default_rng(ranks)
    hiccups = [(rng.random(STEPS) < 0.03) * rng.uniform(0.02, 0.1, STEPS) for _ in range(ranks)]
    summary = job(ranks, noise=noise, compute=hiccups)
    assert troubles(summary) == []
    assert (summary["diagnosis"]["bottleneck"], summary["diagnosis"]["best_throughput"]) == ("compute", None)


def test_a_starved_job_is_nobodys_fault_and_its_stage_is_named(job):
    summary = job(input=[0, 0.039], records=[pipeline(0.064), Features(prefetch=True)])
    assert troubles(summary, "rank", "part", "name") == [("bottleneck", None, "input", "map(decode)")]
    assert_comes_true(summary["findings"][0], summary, job())
    assert summary["pipeline"]["stage"] == "map(decode)"
    assert summary["pipeline"]["stages"][1] == {
        "name": "map(decode)",
        "seconds": 0.064,
        "share": pytest.approx(64 / 65),
    }
    text = " ".join(perfhooks("summary", summary["folder"], check=True).stdout.split())
    assert "slow on every rank" in text and "map(decode) 64 ms 98.5%" in text
    assert "map in parallel" in text and "prefetch" not in text


def test_without_a_trace_the_rank_that_waits_for_input_is_not_blamed(job):
    summary = job(input=[0, 0.039])
    assert troubles(summary, "rank", "part", "waiting_rank") == [("bottleneck", None, "input", 1)]
    assert summary["diagnosis"]["straggler"] is summary["pipeline"] is None and summary["ops"] == []


@pytest.mark.parametrize("other", [0.002, 0.04])
def test_one_slow_pipeline_gains_only_until_the_next_sets_the_pace(job, other):
    summary = job(input=[0, 0.039], records=lambda rank: [pipeline(0.064 if rank else other)])
    assert troubles(summary, "rank", "part", "name") == [("straggler", 1, "input", "map(decode)")]
    assert_comes_true(summary["findings"][0], summary, job(input=[max(other - WORK - 0.001, 0), 0]))


def test_pipelines_that_slow_down_together_are_a_slowdown(job):
    summary = job(input=[0, 0.039 * (N > 75)], records=[pipeline(0.002), pipeline(0.064, 85, "slowdown")])
    assert troubles(summary, "rank", "first_step", "name") == [("slowdown", None, 76, "map(decode)")]


@pytest.mark.parametrize(("ranks", "expected"), [(2, ("slowdown", None)), (8, ("straggler", 0))])
def test_without_a_trace_input_that_turns_slow_is_one_ranks_only_among_many(job, ranks, expected):
    summary = job(ranks, input=[0.039 * (N > 75)] + [0] * (ranks - 1))
    assert troubles(summary, "rank") == [expected] and "rank 0" in summary["diagnosis"]["finding"]


def test_a_buffer_that_the_warm_up_filled_is_no_slowdown(job):
    summary = job(1, input=0.039 * (N > 30), records=[pipeline(0.064)])
    assert troubles(summary, "part") == [("bottleneck", "input")]


def test_a_slow_pipeline_is_its_ranks_once_the_buffer_is_empty(job):
    summary = job(input=[0, 0.039 * (N > 45)], records=lambda rank: [pipeline(0.064 if rank else 0.002)])
    assert troubles(summary, "rank", "first_step", "name") == [("straggler", 1, 46, "map(decode)")]


def test_a_hidden_pipeline_limits_the_gain_of_another_part(job):
    delay = np.full(STEPS, 0.04)
    summary = job(host=delay, records=[pipeline(0.045), costs(("hook", "Saver.after_run", delay))])
    assert troubles(summary, "part", "name") == [("bottleneck", "host", "Saver.after_run")]
    assert_comes_true(summary["findings"][0], summary, job(input=0.045 - WORK - 0.001))


@pytest.mark.parametrize(
    ("seconds", "is_python", "gpus", "part", "words"),
    [
        (WORK, False, None, "input", "its cost shows as compute"),
        (WORK, False, [0], "compute", "would set the pace next"),
        (WORK, True, None, "compute", "would set the pace next"),
        (WORK / 2, False, None, "compute", "takes longest. No rank"),
    ],
)
def test_on_cpus_a_hidden_map_as_slow_as_the_step_is_not_compute(job, seconds, is_python, gpus, part, words):
    trace = pipeline(seconds, is_python=is_python)
    trace.ops = [Op("dense (MatMul)", WORK)]
    summary = job(records=[trace], gpus=gpus)
    (found,) = summary["findings"]
    assert (summary["diagnosis"]["bottleneck"], found["gain"]) == (part, None) and words in found["finding"]
    assert ("map(decode)" in found["advice"]) == (part == "input")


@pytest.mark.parametrize(("wait", "is_promised"), [(0.03, False), (0, True)])
def test_without_a_trace_a_wait_for_a_prefetch_limits_the_gain_of_another_part(job, wait, is_promised):
    (host,) = [
        gain
        for _, part, gain in troubles(
            job(input=wait, host=0.06, records=[Features(prefetch=True)]), "part", "gain"
        )
        if part == "host"
    ]
    assert bool(host) == is_promised


def test_a_slow_callback_tells_of_the_pipeline_that_it_hides(job):
    (found, *_) = job(host=0.06, records=[pipeline(0.08)])["findings"]
    assert (found["part"], found["gain"]) == ("host", None) and "needs 93% of the step" in found["finding"]


def test_a_rank_that_checkpoints_is_its_host_time(job):
    delay = 1.0 * (N % 30 == 0)
    saving = costs(("callback", "Saver.on_batch_end", delay))
    summary = job(host=[delay, 0], records=lambda rank: [saving] * (rank == 0))
    expected = ("stalls", 0, "host", "Saver.on_batch_end", 5, 30)
    assert troubles(summary, "rank", "part", "name", "count", "every") == [expected]
    assert summary["diagnosis"]["bottleneck"] == "host"
    assert_comes_true(summary["findings"][0], summary, job())


def test_frequent_huge_steps_are_stalls_and_not_the_models_work(job):
    delay = 2.0 * (np.random.default_rng(0).random(STEPS) < 0.2)
    assert troubles(job(compute=delay), "rank", "part") == [("stalls", None, "compute")]


def test_a_stall_that_the_others_wait_for_a_step_later_has_its_rank(tmp_path):
    stall, wait = 1.0 * (N % 40 == 20), 1.0 * (N % 40 == 21)
    for rank, parts in enumerate([(0, WORK, wait + 0.001, 0), (0, WORK, 0.001, stall)]):
        RankFile(tmp_path, rank, 2).train(sum(parts).tolist(), **dict(zip(PARTS, parts))).end()
    assert troubles(read_log(tmp_path).summary(), "rank", "part") == [("stalls", 1, "host")]


@pytest.mark.parametrize("rank", [0, 1])
def test_one_rank_validates_while_the_other_waits(tmp_path, rank):
    for each in range(2):
        parts = (0, WORK, 0.001 + 1.0 * (N % 40 == 1) * (N > 1) * (each != rank), 0)
        file = RankFile(tmp_path, each, 2).train(sum(parts).tolist(), **dict(zip(PARTS, parts)))
        for _ in range(3 * (each == rank)):
            file.log(*span(1.0))
    summary = read_log(tmp_path).summary()
    assert troubles(summary, "activity", "rank", "seconds") == [("overhead", "evaluation", rank, 3.0)]


@pytest.mark.parametrize("part", ["input_time", "host_time"])
def test_waiting_for_a_longer_validation_at_an_epochs_start_is_no_time_of_the_ranks_own(tmp_path, part):
    for rank in range(2):
        file = RankFile(tmp_path, rank, 2).segment()
        for n in N.tolist():
            parts = dict(zip(PARTS, (0.0, WORK, 0.001, 0.0)))
            if n % 50 == 1 and n > 1:
                file.log(*span(1.0 if rank else 3.0))
                parts[part] = 2.0 * rank
            file.log([(n - 1) // 50, n], {"samples": 10, "step_time": sum(parts.values()), **parts})
    assert troubles(read_log(tmp_path).summary(), "activity") == [("overhead", "evaluation")]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ([0, N > 100], [(1, 101, 150)]),
        ([0, (N > 40) & (N <= 70)], [(1, 41, 70)]),
        ([N <= 70, N > 70], [(1, 71, 150), (0, 1, 70)]),
    ],
    ids=["comes", "comes and goes", "moves"],
)
def test_each_late_rank_has_its_steps(job, late, expected):
    summary = job(compute=[0.04 * each for each in late])
    assert troubles(summary, "rank", "first_step", "last_step") == [("straggler", *each) for each in expected]
    assert_comes_true(summary["findings"][0], summary, job(compute=[0.04 * late[0], 0]))


def test_the_second_slowest_rank_limits_the_gain(job):
    summary = job(5, compute=[0, 0.04, 0, 0.025, 0])
    assert troubles(summary, "rank", "also_late") == [("straggler", 1, [3]), ("straggler", 3, [1])]
    assert_comes_true(summary["findings"][0], summary, job(5, compute=[0, 0, 0, 0.025, 0]))
    assert summary["findings"][1]["best_throughput"] is None


def test_a_late_ranks_op_is_named(job):
    def trace(rank):
        ops = [Op("a (Conv2D)", WORK), Op("b (MatMul)", 0.02 * rank)]
        return [Trace("start", 1, 4, 0.05, ops=ops, op_time=WORK + 0.02 * rank)]

    summary = job(compute=[0, 0.02], records=trace)
    assert troubles(summary, "rank", "name") == [("straggler", 1, "b (MatMul)")]
    assert summary["ops"][1] == {"name": "b (MatMul)", "seconds": 0.02, "share": pytest.approx(20 / 45)}


@pytest.mark.parametrize("delay", [0.011, 0.06])
@pytest.mark.parametrize("part", ["compute", "host"])
def test_a_slowdown_has_its_step_and_part(job, part, delay):
    summary = job(**{part: delay * (N > 75)})
    assert troubles(summary, "rank", "first_step", "part") == [("slowdown", None, 76, part)]
    assert summary["wall_time"]["stalls"]["count"] == 0
    assert_comes_true(summary["findings"][0], summary, job())


def test_two_parts_that_slow_down_each_have_their_step(job):
    summary = job(compute=0.02 * (N > 40), host=0.04 * (N > 110))
    assert troubles(summary, "part", "first_step") == [("slowdown", "compute", 41), ("slowdown", "host", 111)]
    assert_comes_true(summary["findings"][0], summary, job(host=0.04 * (N > 110)))


def test_steps_that_get_faster_or_do_more_work_are_no_slowdown(job, tmp_path):
    assert troubles(job(compute=0.02 * (N < 50))) == []
    parts = dict(zip(PARTS, (0, WORK * (1 + (N > 75)), 0, 0)))
    RankFile(tmp_path).train(parts["compute_time"].tolist(), samples=10 + 10 * (N > 75), **parts)
    assert troubles(read_log(tmp_path).summary()) == []


def test_what_invalidates_the_run_comes_before_what_costs_time(job):
    loss = np.where([N > 50, N > 49], np.nan, 1.0)
    summary = job(loss=loss, compute=0.02 * (N > 75), host=[2.0 * (N == 30), 0])
    assert troubles(summary, "rank", "first_step") == [
        ("non_finite", 1, 50),
        ("stalls", 0, 30),
        ("slowdown", None, 76),
    ]
    assert summary["diagnosis"]["finding"] == summary["findings"][1]["finding"]


@pytest.mark.parametrize("kind", ["retracing", "recompiling"])
def test_compiling_again_is_named_with_its_cost(job, kind):
    delay = 0.2 * (N % 6 == 0)
    summary = job(compute=delay, records=[costs((kind, "step", delay / 2))])
    assert [each["kind"] for each in summary["findings"]] == [kind]
    assert troubles(summary, "count", "seconds") == [(kind, 25, pytest.approx(5, rel=0.01))]
    assert_comes_true(summary["findings"][0], summary, job())


def test_tracing_at_every_step_leaves_no_plain_step_to_promise(job):
    delay = np.full(STEPS, 0.1)
    summary = job(host=2 * delay, records=[costs(("retracing", "step", delay))])
    assert troubles(summary, "seconds", "best_throughput") == [("retracing", pytest.approx(15), None)]


def test_what_is_on_is_not_advised(job):
    assert "XLA" in job()["diagnosis"]["advice"]
    advice = job(records=[Features(xla=True, mixed_precision=False)])["diagnosis"]["advice"]
    assert "XLA" not in advice and "mixed precision" in advice
    assert "parallel" not in job(input=0.04, records=[pipeline(0.064, parallelism=4)])["diagnosis"]["advice"]


def test_evaluation_comes_first_and_a_gain_is_of_the_whole_run(job):
    summary = job(input=0.08, records=[span(60.0)])
    assert troubles(summary, "part") == [("overhead", None), ("bottleneck", "input")]
    assert summary["findings"][0]["share"] == pytest.approx(0.79, abs=0.01)
    assert summary["diagnosis"]["bottleneck"] == "input"
    assert_comes_true(summary["findings"][1], summary, job(records=[span(60.0)]))


@pytest.mark.parametrize(("seconds", "expected"), [(10, []), (40, [("overhead", "startup")])])
def test_only_a_long_start_up_is_said(tmp_path, seconds, expected):
    RankFile(tmp_path).segment(setup_time=seconds).steps([WORK] * STEPS)
    assert troubles(read_log(tmp_path).summary(), "activity") == expected


@pytest.mark.parametrize(
    ("kind", "name", "epoch", "seconds", "words"),
    [
        ("data", "Batches.on_epoch_end", 30, 0.5, "the data's Batches.on_epoch_end"),
        ("turnover", "Keras", 2, 0.03, "Keras's own"),
        ("callback", "Plots.on_epoch_end", 30, 0.5, "in Plots.on_epoch_end"),
    ],
)
def test_the_turnover_between_epochs_is_laid_on_its_cause(job, kind, name, epoch, seconds, words):
    delay = seconds * (N % epoch == 1) * (N > 1)
    summary = job(
        epoch=epoch, host=delay, records=[costs((kind, name, delay), ("callback", "Quick", delay / 10))]
    )
    assert troubles(summary, "activity", "rank") == [("overhead", "turnover", None)]
    assert words in summary["diagnosis"]["finding"] and "checkpoint" not in summary["diagnosis"]["advice"]
    if kind == "turnover":
        assert summary["diagnosis"]["best_throughput"] is None
    else:
        assert_comes_true(summary["findings"][0], summary, job())


def test_a_callback_that_is_slow_at_every_step_is_no_turnover(job):
    delay = 0.04 + 0.2 * (N % 25 == 1)
    summary = job(epoch=25, host=delay, records=[costs(("callback", "Save.on_batch_end", delay))])
    assert {name for _, name in troubles(summary, "name")} == {"Save.on_batch_end"}
    assert ("overhead",) not in troubles(summary)


@pytest.mark.parametrize(("filled_at", "stage"), [(20, "map(augment)"), (STEPS, "map(decode)")])
def test_the_stages_before_a_cache_count_only_while_it_fills(job, filled_at, stage):
    trace = pipeline(0.06)
    trace.stages += [Stage("cache", 1e-5, 1e-5), Stage("map(augment)", 0.002, 0.002)]
    summary = job(input=0.035 * (filled_at >= N), records=[trace])
    assert summary["pipeline"]["stage"] == stage and "set the pace" not in str(summary["findings"])


def test_one_slow_callback_of_several_is_named_and_only_its_time_is_promised(job):
    slow, quick = np.full(STEPS, 0.03), np.full(STEPS, 0.01)
    summary = job(
        host=slow + quick, records=[costs(("callback", "Slow", slow), ("callback", "Quick", quick))]
    )
    assert troubles(summary, "part", "name") == [("bottleneck", "host", "Slow")]
    assert_comes_true(summary["findings"][0], summary, job(host=quick))


def test_a_callback_that_is_slow_on_each_rank_in_turn_costs_the_wait_for_the_other_too(job):
    turns = [0.06 * (rank == N % 2) for rank in range(2)]
    summary = job(host=turns, records=lambda rank: [costs(("callback", "Log", turns[rank]))])
    assert troubles(summary, "part", "name") == [("bottleneck", "host", "Log")]
    assert_comes_true(summary["findings"][0], summary, job())


def test_batches_that_come_in_bursts_promise_the_whole_wait_whatever_a_short_trace_saw(job):
    summary = job(ranks=1, input=0.1 * (N % 5 < 2), records=[pipeline(0.025)])
    assert troubles(summary, "part", "name") == [("bottleneck", "input", "map(decode)")]
    assert_comes_true(summary["findings"][0], summary, job(ranks=1))


def test_a_wait_beyond_the_pipelines_own_time_is_not_promised(job):
    summary = job(input=0.1, records=[pipeline(0.06)])
    assert summary["findings"][0]["gain"] == pytest.approx(0.06 / summary["step_time"]["mean"], rel=0.11)


@pytest.mark.parametrize(("ranks", "steps"), [(512, 1000), (2, 200_000)])
def test_a_large_job_has_the_same_answers(ranks, steps):
    rng = np.random.default_rng(0)
    parts = {
        part: usual * rng.lognormal(0, 0.05, (ranks, steps))
        for part, usual in (("compute", WORK), ("host", 0.001))
    }
    parts["compute"][-1, steps // 2 :] += WORK
    parts["host"][0, 99::100] += 1
    found = [(each.kind, each.rank, each.first_step) for each in findings_of(parts, 0.001)]
    assert found == [("straggler", ranks - 1, steps // 2 + 1), ("stalls", 0, 100)]


def test_a_checkpoints_stall_does_not_lend_its_name_to_a_steady_delay(job):
    steady, stall = np.full(STEPS, 0.02), 5.0 * (N == 70)
    summary = job(host=steady + stall, records=[costs(("hook", "Saver", stall), ("hook", "Logger", steady))])
    assert troubles(summary, "name") == [("stalls", "Saver"), ("bottleneck", "Logger")]


def test_a_slowdown_that_creeps_in_promises_nothing(job):
    assert troubles(job(compute=WORK * N / STEPS), "part", "best_throughput") == [
        ("slowdown", "compute", None)
    ]


def test_slow_input_that_moves_is_not_limited_by_the_rank_that_recovered(job):
    delays = [0.03 * (N <= 70), 0.04 * (N > 70)]
    summary = job(input=delays, records=lambda rank: [pipeline(0.002 if rank else 0.056)])
    assert troubles(summary, "rank", "first_step") == [("straggler", 1, 71), ("straggler", 0, 1)]
    assert_comes_true(summary["findings"][0], summary, job(input=[delays[0], 0]))


@pytest.mark.filterwarnings("ignore:invalid value")  # from writing them
@pytest.mark.parametrize("seed", range(4))
def test_odd_numbers_in_a_log_break_no_rule(job, seed):
    rng = np.random.default_rng(seed)

    def odd():
        return float(rng.choice([0, -1, 1e-300, 0.05, 3, 1e300, np.nan, np.inf]))

    def step():
        return int(rng.choice([0, -5, 1, 80, 150, 10**30]))

    def records(rank):
        kinds = ["callback", "data", "turnover", "retracing", "recompiling"]
        stages, ops = [Stage("map(a)", odd(), odd(), odd())], [Op("a", odd())]
        named = [Cost(kind, "a", odd(), step(), odd(), step()) for kind in rng.choice(kinds, 2).tolist()]
        return [
            Trace("start", step(), step(), odd(), odd(), stages, ops, odd()),
            Costs(step(), step(), False, named),
        ]

    def beats(rank, n):
        return {
            key: odd() for key in ("memory_bytes", "memory_free", "cpu_percent", "quota_throttled_percent")
        }

    for _ in range(4):
        delays = {
            part: [0.03 * (rng.integers(200) < N) + (rng.integers(200) == N) * odd() for _ in range(2)]
            for part in ("input", "compute", "host")
        }
        summary = job(records=records, beats=beats, epoch=int(rng.integers(1, 99)), **delays)
        assert all(each["finding"] and (each["gain"] or 0) <= 1 for each in summary["findings"])
