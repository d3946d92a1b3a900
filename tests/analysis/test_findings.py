"""Each rule on a small written job. A gain is checked against the same job written without the trouble."""

import itertools

import numpy as np
import pytest

from tests.analysis.arrays import findings_of
from tests.logs.writing import PARTS, RankFile
from tests.support import perfhooks
from tf_perfhooks import read_log
from tf_perfhooks.records.causes import Cost, Costs, Features, Op, Stage, Trace

STEPS, WORK, MIB = 150, 0.025, 2**20
N = np.arange(1, STEPS + 1)


@pytest.fixture
def job(tmp_path):
    """Writes ranks in lock step. A delay is for all ranks, or a list with one for each."""
    names = itertools.count()

    def write(ranks=2, records=(), beats=None, epoch=STEPS, loss=1.0, noise=0.02, **delays):
        folder, rng, parts = tmp_path / str(next(names)), np.random.default_rng(0), {}
        for part, usual in (("input", 0.0002), ("compute", WORK), ("host", 0.001)):
            delay = delays.get(part, 0)
            delay = [np.broadcast_to(each, STEPS) for each in delay] if isinstance(delay, list) else delay
            parts[part] = usual * rng.lognormal(0, noise, (ranks, STEPS)) + delay
        busy = sum(parts.values())
        times = busy.max(axis=0) + 0.001
        for rank in range(ranks):
            file = RankFile(
                folder, rank, ranks, hostname="a", mem_info={"usable_bytes": 4096 * MIB}
            ).segment()
            own = (parts["input"][rank], parts["compute"][rank], times - busy[rank], parts["host"][rank])
            columns = {
                "step_time": times,
                **dict(zip(PARTS, own)),
                "loss": np.broadcast_to(loss, busy.shape)[rank],
            }
            for index, n in enumerate(N.tolist()):
                file.time += float(times[index])
                data = {key: float(values[index]) for key, values in columns.items()}
                file.log([index // epoch, n], {"samples": 10, **data})
                if beats and n % 10 == 0:
                    file.log("SYSTEM", {"n": n, **beats(rank, n)})
            for record in records(rank) if callable(records) else records:
                file.log(*(record if isinstance(record, tuple) else record.to_record()))
            file.end()
        return {**read_log(folder).summary(), "folder": folder}

    return write


def troubles(summary, *keys):
    found = [
        each for each in summary["findings"] if (each["kind"], each["part"]) != ("bottleneck", "compute")
    ]
    return [tuple(each[key] for key in ("kind", *keys)) for each in found]


def assert_comes_true(finding, summary, fixed):
    rate, wall = summary["throughput"]["value"], summary["wall_time"]["total"]
    assert finding["best_throughput"] - rate == pytest.approx(fixed["throughput"]["value"] - rate, rel=0.1)
    assert finding["gain"] == pytest.approx(1 - fixed["wall_time"]["total"] / wall, rel=0.1)


def pipeline(seconds, first=1, reason="start", **stage):
    stages = [Stage("from_generator(read)", 0.001, 0.001), Stage("map(decode)", seconds, seconds, **stage)]
    return Trace(reason, first, first + 3, max(seconds, WORK), seconds + 0.001, stages)


def costs(*entries):
    """Each is a kind, a name, and the seconds at each step."""
    found = [
        Cost(kind, name, float(each.sum()), int((each > 0).sum()), float(each.max()), int(each.argmax()) + 1)
        for kind, name, each in entries
    ]
    return Costs(1, STEPS, False, found)


def span(seconds):
    return "PARAMETER", {"span": {"kind": "eval", "seconds": seconds}}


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


@pytest.mark.parametrize("heartbeats", [True, False])
def test_a_leak_has_its_rank_rate_and_time_left(job, heartbeats):
    def beats(rank, n):
        free = {"memory_free": (3096 - 4 * n) * MIB} if heartbeats else {}
        return {"memory_bytes": (500 + 4 * n * rank) * MIB, **free}

    summary = job(beats=beats)
    assert troubles(summary, "rank", "bytes_per_step") == [("memory_growth", 1, 4 * MIB)]
    left = (3096 / 4 - STEPS) * summary["step_time"]["mean"]
    assert summary["findings"][0]["seconds_left"] == pytest.approx(left, rel=0.03)


@pytest.mark.parametrize(
    ("size", "options", "is_leak"),
    [
        (lambda n: 4 * min(n, 50), {}, False),
        (lambda n: 4 * min(n, 120), {}, False),
        (lambda n: 400 * (n > 125), {}, False),
        (lambda n: 400 * (1 - 0.97**n), {}, False),
        (lambda n: 8 * (n % 50), {}, False),
        (lambda n: 4 * n, {"records": [Features(cache=True)]}, False),
        (lambda n: 4 * n, {"records": [Features(cache=True)], "epoch": 50}, True),
        (lambda n: 100 * (n // 30), {}, True),
        (lambda n: 4 * max(n - 70, 0), {}, True),
    ],
    ids=[
        "cache",
        "late cache",
        "jump",
        "settles",
        "freed",
        "filling",
        "beside a cache",
        "each epoch",
        "late",
    ],
)
def test_only_memory_that_keeps_growing_is_a_leak(job, size, options, is_leak):
    summary = job(1, beats=lambda rank, n: {"memory_bytes": (500 + size(n)) * MIB}, **options)
    assert troubles(summary) == [("memory_growth",)] * is_leak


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


def test_a_part_that_a_busy_machine_stretches_is_no_bottleneck(job):
    load = {"cpu_percent": 8, "job_cpu_percent": 16, "cpu_wait_percent": 120, "other_cpu_percent": 180}
    assert troubles(job(host=0.007), "part") == [("bottleneck", "host")]
    assert troubles(job(host=0.007, beats=lambda rank, n: load)) == []
    assert troubles(job(host=0.02, beats=lambda rank, n: load), "part") == [("bottleneck", "host")]
    assert troubles(job(input=[0, 0.007], beats=lambda rank, n: load), "waiting_rank") == [("bottleneck", 1)]
    uneven = np.random.default_rng(0).uniform(0.005, 0.05, STEPS) * (N > 75)
    assert troubles(job(compute=uneven)) == [("slowdown",)]
    assert troubles(job(compute=uneven, beats=lambda rank, n: load)) == []


def test_one_slow_callback_of_several_is_named_and_only_its_time_is_promised(job):
    slow, quick = np.full(STEPS, 0.03), np.full(STEPS, 0.01)
    summary = job(
        host=slow + quick, records=[costs(("callback", "Slow", slow), ("callback", "Quick", quick))]
    )
    assert troubles(summary, "part", "name") == [("bottleneck", "host", "Slow")]
    assert_comes_true(summary["findings"][0], summary, job(host=quick))


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({"cpu": 50, "job_cpu": 50, "cpu_wait": 50, "other_cpu": 150}, "processes"),
        ({"cpu": 100, "job_cpu": 100, "quota_throttled": 60}, "quota"),
        ({"cpu": 60, "job_cpu": 60, "steal": 50}, "steal"),
        ({"cpu": 10, "job_cpu": 10, "cpu_wait": 130, "other_cpu": 190}, None),
        ({"cpu": 100, "job_cpu": 100, "cpu_wait": 90, "other_cpu": 300, "gpu": 97}, None),
        ({"cpu": 100, "job_cpu": 200, "cpu_wait": 300, "other_cpu": 2}, None),
    ],
    ids=["others", "quota", "steal", "mostly asleep", "its GPU is busy", "its own threads"],
)
def test_other_load_counts_only_where_the_job_waits_for_it(job, load, expected):
    sample = {"gpu0_utilization" if key == "gpu" else f"{key}_percent": value for key, value in load.items()}
    summary = job(1, beats=lambda rank, n: sample)
    assert troubles(summary, "source") == [("contention", expected)] * bool(expected)


def test_a_job_that_waits_for_cpus_is_not_blamed_for_slowing_down(job):
    load = {"cpu_percent": 40, "job_cpu_percent": 40, "cpu_wait_percent": 90, "other_cpu_percent": 160}
    assert troubles(job(1, compute=WORK * (N > 75), beats=lambda rank, n: load)) == [("contention",)]


@pytest.mark.parametrize(
    ("flags", "reasons"),
    [
        ({"heat_slowdown": 1}, ["heat"]),
        ({"power_limit_watts": 150}, ["power_limit"]),
        ({}, None),
        ({"heat_slowdown": 1, "utilization": 3}, None),
    ],
    ids=["heat", "lowered limit", "at its power cap", "idle"],
)
def test_a_gpu_is_throttled_only_by_a_fault(job, flags, reasons):
    gpu = {"utilization": 99, "clock_mhz": 900, "max_clock_mhz": 1500, "throttled": 1}
    gpu.update(power_limit_watts=300, default_power_limit_watts=300)
    summary = job(
        beats=lambda rank, n: {f"gpu{rank}_{k}": v for k, v in (gpu | (flags if rank else {})).items()}
    )
    assert troubles(summary, "rank", "name", "reasons") == [("throttling", 1, "GPU 1", reasons)] * bool(
        reasons
    )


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
