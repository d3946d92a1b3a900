"""The findings that come from system samples: memory, other load and throttling."""

import numpy as np
import pytest

from tests.analysis.jobs import MIB, STEPS, WORK, N, troubles
from tf_perfhooks.records.causes import Features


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
        (lambda n: n, {"records": [Features(shuffle=True)]}, False),
        (lambda n: n, {"records": [Features(shuffle=False)]}, True),
        (lambda n: 4 * n, {"records": [Features(shuffle=True)]}, True),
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
        "a shuffle's gaps",
        "no shuffle",
        "beside a shuffle",
        "each epoch",
        "late",
    ],
)
def test_only_memory_that_keeps_growing_is_a_leak(job, size, options, is_leak):
    summary = job(1, beats=lambda rank, n: {"memory_bytes": (500 + size(n)) * MIB}, **options)
    assert troubles(summary) == [("memory_growth",)] * is_leak


def test_a_part_that_a_busy_machine_stretches_is_no_bottleneck(job):
    load = {"cpu_percent": 8, "job_cpu_percent": 16, "cpu_wait_percent": 120, "other_cpu_percent": 180}
    assert troubles(job(host=0.007), "part") == [("bottleneck", "host")]
    assert troubles(job(host=0.007, beats=lambda rank, n: load)) == []
    assert troubles(job(host=0.02, beats=lambda rank, n: load), "part") == [("bottleneck", "host")]
    assert troubles(job(input=[0, 0.007], beats=lambda rank, n: load), "waiting_rank") == [("bottleneck", 1)]
    uneven = np.random.default_rng(0).uniform(0.005, 0.05, STEPS) * (N > 75)
    assert troubles(job(compute=uneven)) == [("slowdown",)]
    assert troubles(job(compute=uneven, beats=lambda rank, n: load)) == []


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({"cpu": 50, "job_cpu": 50, "cpu_wait": 50, "other_cpu": 150}, "processes"),
        ({"cpu": 68, "job_cpu": 68, "cpu_wait": 42, "other_cpu": 92}, "processes"),
        ({"cpu": 100, "job_cpu": 100, "quota_throttled": 60}, "quota"),
        ({"cpu": 60, "job_cpu": 60, "steal": 50}, "steal"),
        ({"cpu": 10, "job_cpu": 10, "cpu_wait": 130, "other_cpu": 190}, None),
        ({"cpu": 100, "job_cpu": 100, "cpu_wait": 90, "other_cpu": 300, "gpu": 97}, None),
        ({"cpu": 100, "job_cpu": 200, "cpu_wait": 300, "other_cpu": 2}, None),
    ],
    ids=[
        "others",
        "one busy thread",
        "quota",
        "steal",
        "mostly asleep",
        "its GPU is busy",
        "its own threads",
    ],
)
def test_other_load_counts_only_where_the_job_waits_for_it(job, load, expected):
    sample = {"gpu0_utilization" if key == "gpu" else f"{key}_percent": value for key, value in load.items()}
    summary = job(1, beats=lambda rank, n: sample)
    assert troubles(summary, "source") == [("contention", expected)] * bool(expected)


@pytest.mark.parametrize(("others", "rank"), [(5, 1), (150, None)])
def test_other_load_is_a_ranks_only_where_the_others_have_none(job, others, rank):
    def beats(each, n):
        load = {"cpu_wait_percent": 60 * each, "other_cpu_percent": 150 if each else others}
        return {"cpu_percent": 40, "job_cpu_percent": 40, **load}

    assert troubles(job(beats=beats), "rank") == [("contention", rank)]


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
