"""Wall time, the bottleneck and the straggler."""

import numpy as np
import pytest

from tests.analysis.arrays import findings_of
from tests.logs.writing import RankFile, write_job
from tf_perfhooks import read_log

STEPS = 100


def summary_of(folder, ranks=2, communicates=True, transfer=0.005, **delays):
    """A job whose last rank has `delays` in its parts, on top of 2% noise."""
    rng = np.random.default_rng(0)
    parts = {}
    for part, usual in (("input", 0.002), ("compute", 0.05), ("host", 0.001)):
        parts[part] = usual * rng.normal(1, 0.02, (ranks, STEPS))
        parts[part][-1] += delays.get(part, 0)
    return read_log(write_job(folder, **parts, transfer=transfer, communicates=communicates)).summary()


@pytest.mark.parametrize("ranks", [2, 3, 9])
@pytest.mark.parametrize("part", ["input", "compute", "host"])
def test_a_delay_is_laid_on_its_rank_and_part(tmp_path, part, ranks):
    diagnosis = summary_of(tmp_path / "slow", ranks, **{part: 0.04})["diagnosis"]
    straggler = diagnosis["straggler"]
    assert (straggler["rank"], straggler["hostname"]) == (ranks - 1, f"host{ranks - 1}")
    assert diagnosis["bottleneck"] == straggler["cause"] == part
    assert straggler["lateness"] == pytest.approx(0.04, rel=0.02)
    fixed = summary_of(tmp_path / "fixed", ranks)
    assert fixed["diagnosis"]["straggler"] is None
    assert diagnosis["best_throughput"] == pytest.approx(fixed["throughput"]["value"], rel=0.04)


@pytest.mark.parametrize(
    "delay",
    [
        0.002,
        np.arange(STEPS) == 50,
    ],
    ids=["under 5%", "one stall"],
)
def test_a_small_or_unsteady_delay_names_no_rank(tmp_path, delay):
    assert summary_of(tmp_path, host=delay)["diagnosis"]["straggler"] is None


def test_a_delay_every_few_steps_is_steady(tmp_path):
    straggler = summary_of(tmp_path, host=0.1 * (np.arange(STEPS) % 5 == 0))["diagnosis"]["straggler"]
    assert (straggler["cause"], straggler["lateness"]) == ("host", pytest.approx(0.02, rel=0.05))


@pytest.mark.parametrize("delay", [0, 0.02])
def test_gradient_accumulation_hides_no_straggler_and_invents_no_stall(tmp_path, delay):
    summary = summary_of(tmp_path, communicates=np.arange(STEPS) % 4 == 3, transfer=0.1, input=delay)
    straggler = summary["diagnosis"]["straggler"] or {"lateness": 0}
    assert straggler["lateness"] == pytest.approx(delay, rel=0.05)
    assert summary["wall_time"]["stalls"]["count"] == 0


def test_slow_transfer_is_communication_and_nobodys_fault(tmp_path):
    summary = summary_of(tmp_path, transfer=0.159)
    assert (summary["diagnosis"]["bottleneck"], summary["diagnosis"]["straggler"]) == ("communication", None)
    assert summary["breakdown"]["communication"] == pytest.approx(0.75, abs=0.005)
    assert sum(summary["breakdown"].values()) == pytest.approx(1)
    assert summary["diagnosis"]["best_throughput"] is None  # no job can do without communicating


def test_waiting_is_not_blamed_on_the_network_where_a_rank_is_missing(tmp_path):
    summary_of(tmp_path, input=0.2)
    (tmp_path / "dllogger.rank1.json").unlink()
    summary = read_log(tmp_path).summary()
    assert (summary["missing_ranks"], summary["diagnosis"]["straggler"]) == ([1], None)
    assert "may be waiting for a rank" in summary["diagnosis"]["finding"]
    assert summary["diagnosis"]["advice"].startswith("Rule out a slow rank")


def test_a_job_of_one_rank_waits_for_no_other(tmp_path):
    parts = {"input_time": 0.0, "compute_time": 0.25, "communication_time": 0.75, "host_time": 0.0}
    RankFile(tmp_path).train([1.0] * 20, **parts).end()
    diagnosis = read_log(tmp_path).summary()["diagnosis"]
    assert diagnosis["finding"] == "communication, 75% of the step; then compute, 25%."
    assert diagnosis["advice"].startswith("Communicate less")


def test_without_communication_times_a_late_batch_still_shows(tmp_path):
    for rank, wait in enumerate([0.01, 0.06]):
        parts = {
            "input_time": wait,
            "compute_time": 0.09 - wait,
            "communication_time": None,
            "host_time": 0.01,
        }
        RankFile(tmp_path, rank, 2).train([0.1] * 50, **parts)
    summary = read_log(tmp_path).summary()
    assert (summary["diagnosis"]["straggler"]["rank"], summary["diagnosis"]["bottleneck"]) == (1, "input")
    assert summary["breakdown"]["communication"] is None


@pytest.mark.parametrize(
    ("steps", "parts", "reason"),
    [
        (9, {"input_time": 1.0}, "10 measured steps"),
        (50, {}, "no breakdown"),
        (50, {"input_time": None, "compute_time": None, "host_time": 0.1}, "could not be told apart"),
    ],
)
def test_it_abstains_without_evidence(tmp_path, steps, parts, reason):
    RankFile(tmp_path).train([1] * steps, **parts)
    summary = read_log(tmp_path).summary()
    assert summary["diagnosis"] is None
    assert reason in summary["unmeasured"]["diagnosis"]


def test_wall_time_adds_up(tmp_path):
    file = RankFile(tmp_path).segment(setup_time=3.0).steps([7, 2, 2, 1, 1, 1], warmup=3)
    file.segment("eval").steps([1, 1], mode="eval").log("PARAMETER", {"span": {"kind": "eval", "seconds": 5}})
    file.steps([1], paused_time=0.5).segment(setup_time=1.0).steps([1, 9, 1], host_time=[0, 8, 0])
    file.segment("predict").steps([2, 2], mode="predict")
    assert read_log(tmp_path).summary()["wall_time"] == {
        **{"total": 39.5, "startup": 11, "warmup": 4, "training": 15, "eval": 5, "predict": 4, "paused": 0.5},
        "stalls": {
            "count": 1,
            "seconds": 8,
            "cause": "host",
            "steps": [{"step": 9, "seconds": 9, "cause": "host"}],
        },
    }


def simulated(rng, slow_rank=None, ranks=64, steps=200):
    """Work that fills half the step: ranks differ by 2% for good, drift by 3%, jitter by 5% and hiccup."""
    drift = np.repeat(rng.normal(0, 0.03, (ranks, steps // 20)), 20, axis=1)
    work = 0.05 * (1 + rng.normal(0, 0.02, (ranks, 1)) + drift) * rng.lognormal(0, 0.05, (ranks, steps))
    if slow_rank is not None:
        work[slow_rank] *= 1.15
    host = 0.001 + (rng.random((ranks, steps)) < 0.002) * rng.exponential(0.03, (ranks, steps))
    transfer = 0.1 - 0.05 * 1.19  # the wait for the slowest of 64 fills the rest
    return {"input": np.full((ranks, steps), 0.0005), "compute": work, "host": host}, transfer


def stragglers_of(parts, transfer):
    """The rules on arrays, which spares writing 64 files for each trial."""
    findings = findings_of(parts, transfer)
    return [(each.rank, each.part) for each in findings if each.kind == "straggler"]


def test_among_64_ranks_one_that_is_15_percent_slower_is_found():
    rng = np.random.default_rng(1)
    found = [
        stragglers_of(*simulated(rng, trial % 64))[:1] == [(trial % 64, "compute")] for trial in range(100)
    ]
    alarms = [bool(stragglers_of(*simulated(rng))) for _ in range(100)]
    assert np.mean(found) >= 0.95
    assert np.mean(alarms) < 0.02


def test_64_simulated_log_files_give_the_same_answer(tmp_path):
    parts, transfer = simulated(np.random.default_rng(2), slow_rank=37)
    straggler = read_log(write_job(tmp_path, **parts, transfer=transfer)).summary()["diagnosis"]["straggler"]
    assert [(straggler["rank"], straggler["cause"])] == stragglers_of(parts, transfer) == [(37, "compute")]
