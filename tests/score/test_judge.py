"""The scoreboard's judge, given answers whose worth is known, on runs with an ideal clock."""

import sys
import time
from collections import Counter

import msgspec
import numpy as np
import psutil
import pytest

from benchmarks.score import judge
from benchmarks.score.cases import PARTS, SCENARIOS, STEPS, Case, Trouble, draw
from benchmarks.score.launch import runs_of
from benchmarks.score.planter import Clock, Planter
from tests.support import ROOT, run

EVERY = list(range(1, STEPS + 1))
LATE = Trouble("straggler", 1, EVERY[50:], 0.05, "forward")
STARVED = Trouble("starved", None, EVERY, 0.15, "input", "decode")
LEAK = Trouble("leak", 1, EVERY, leaked_bytes=2**22)
NAN = Trouble("nan", 1, [50])
HEALTHY = {"kind": "bottleneck", "part": "compute", "seconds": None}
STRAGGLER = {"kind": "straggler", "rank": 1, "part": "compute", "first_step": 51, "last_step": 100}
INPUT = {"kind": "bottleneck", "part": "input", "name": "map(decode)"}
GROWTH = {"kind": "memory_growth", "rank": 1, "bytes_per_step": 2**22, "seconds_left": 60}
NON_FINITE = {"kind": "non_finite", "rank": 1, "first_step": 50}
STALL = {"kind": "stalls", "rank": 0, "part": "host", "first_step": 30, "last_step": 30}


def record(folder, troubles, stall=0.0, other_cores=0.0, rerun_delay=0.0):
    """Two ranks that take just the planned time, but for rank 0's unplanned `stall` in step 30."""
    Case("any", "horovod", "keras", 2, work=0.05, prefetch=STARVED in troubles, troubles=troubles).save(
        folder
    )
    for path, case in runs_of(folder).items():
        if path != folder:
            case.save(path)
        own = np.array([[sum(case.delay(r, n, site) for site in PARTS) for n in EVERY] for r in (0, 1)])
        own -= case.work * bool(case.trouble("starved"))  # hidden by the prefetch
        own[0, 29] += stall
        own += rerun_delay * (path != folder)
        ends = np.cumsum(own.max(axis=0))
        for rank in (0, 1):
            arrivals = dict(zip(EVERY, (ends - own.max(axis=0) + own[rank]).tolist()))
            clock = Clock(0.0, float(ends[-1]), ends.tolist(), arrivals, [2**30] * STEPS)
            clock.host_cpu = other_cores * clock.end
            Clock.path(path, rank).write_bytes(msgspec.json.encode(clock))


def scored(folder, *findings, **more):
    blank = dict.fromkeys(("rank", "part", "name", "first_step", "last_step", "best_throughput", "advice"))
    blank |= {"seconds": 1.0, "lateness": 0.05, "share": 0.3}
    summary = {"status": "complete", "incident": None, "diagnosis": None, "throughput": {"value": 100.0}}
    summary |= {"world_size": 2, "wall_time": {"total": 7.5}, "findings": [blank | each for each in findings]}
    return judge.score(folder, summary | more)


@pytest.mark.parametrize(
    ("troubles", "findings", "result"),
    [
        ([], [], "right"),
        ([], [HEALTHY], "right"),
        ([], [INPUT], "wrong"),
        ([], [STRAGGLER], "wrong"),
        ([], [STALL], "wrong"),
        ([], [GROWTH], "wrong"),
        ([], [{"kind": "contention"}], "wrong"),
        ([LATE], [STRAGGLER, HEALTHY], "right"),
        ([LATE], [STRAGGLER | {"first_step": 55}], "right"),
        ([LATE], [HEALTHY], "silent"),
        ([LATE], [STRAGGLER | {"first_step": 70}], "silent"),
        ([LATE], [STRAGGLER | {"first_step": None}], "silent"),
        ([LATE], [STRAGGLER | {"part": None}], "silent"),
        ([LATE], [STRAGGLER | {"kind": "slowdown", "rank": None}], "silent"),
        ([LATE], [STRAGGLER | {"first_step": 11}], "wrong"),
        ([LATE], [STRAGGLER | {"rank": 0}], "wrong"),
        ([LATE], [STRAGGLER | {"part": "input"}], "wrong"),
        ([LATE], [STRAGGLER, {"kind": "bottleneck", "part": "communication"}], "wrong"),
        ([STARVED], [INPUT], "right"),
        ([STARVED], [INPUT | {"name": None}], "silent"),
        ([STARVED], [INPUT | {"name": "map(augment)"}], "wrong"),
        ([STARVED], [INPUT | {"rank": 1}], "wrong"),
        ([STARVED], [INPUT | {"advice": "Prefetch last."}], "wrong"),
        ([STARVED], [STRAGGLER | {"part": "input"}], "wrong"),
        ([NAN], [NON_FINITE], "right"),
        ([NAN], [NON_FINITE | {"first_step": 51}], "wrong"),
        ([LEAK], [GROWTH | {"seconds_left": None}], "silent"),
        ([LEAK], [GROWTH | {"bytes_per_step": 2**21}], "wrong"),
        ([LATE, LEAK], [GROWTH, STRAGGLER], "right"),
        ([LATE, LEAK], [STRAGGLER, GROWTH], "silent"),
        ([LATE, LEAK], [STRAGGLER], "silent"),
    ],
)
def test_an_answer_is_right_silent_or_wrong(tmp_path, troubles, findings, result):
    record(tmp_path / "run", troubles)
    score = scored(tmp_path / "run", *findings)
    assert (score.result, bool(score.reasons)) == (result, result != "right")


def test_what_was_not_planted_may_be_said_if_the_boards_own_clock_saw_it(tmp_path):
    record(folder := tmp_path / "run", [], stall=1.0, other_cores=1.0)
    assert scored(folder, STALL, {"kind": "contention"}) == ("right", [], [], ["stalls", "contention"])
    for untrue in ({"rank": 1}, {"first_step": 60, "last_step": 60}, {"seconds": 3.0}):
        assert scored(folder, STALL | untrue).result == "wrong"


def test_the_pipelines_slow_stage_has_to_be_the_planted_one(tmp_path):
    record(folder := tmp_path / "run", [STARVED])
    assert scored(folder, INPUT | {"name": None}, pipeline={"stage": "map(decode)"}).result == "right"
    assert scored(folder, INPUT, pipeline={"stage": "batch"}).result == "wrong"


@pytest.mark.parametrize(
    ("gain", "best", "is_kept"),
    [(0.33, 155, True), (0.38, 165, True), (0.41, 155, False), (0.25, 155, False), (0.33, 168, False)],
)
def test_a_promise_is_held_against_the_rerun(tmp_path, gain, best, is_kept):
    record(folder := tmp_path / "run", [LATE])
    (promise,) = scored(folder, STRAGGLER | {"gain": gain, "best_throughput": best}).promises
    assert promise.gains["wall time"] == pytest.approx((gain, 2.5 / 7.5))
    assert promise.gains["throughput"] == pytest.approx((best / 100 - 1, 7 / 4.5 - 1))
    assert promise.is_kept == is_kept


@pytest.mark.parametrize(("slow_steps", "saved"), [(range(60, 90), 2.5), (range(STEPS), 1.5)])
def test_a_burst_of_other_work_is_no_part_of_a_rerun_but_a_lasting_cost_is(tmp_path, slow_steps, saved):
    record(folder := tmp_path / "run", [LATE], rerun_delay=0.02 * np.isin(range(STEPS), slow_steps))
    (promise,) = scored(folder, STRAGGLER | {"gain": 0.33}).promises
    assert promise.gains["wall time"][1] == pytest.approx(saved / 7.5)


def test_a_job_that_did_not_finish_is_not_right(tmp_path):
    record(folder := tmp_path / "run", [LATE])
    Clock.path(folder / "without0", 1).unlink()
    assert scored(folder, STRAGGLER).result == "failed"


def test_a_seed_gives_the_same_jobs_and_every_scenario_in_turn():
    cases = draw(1, 150)
    assert cases == draw(1, 150) != draw(2, 150)
    assert Counter(case.scenario for case in cases) == dict.fromkeys(SCENARIOS, 5)
    assert {trouble.kind for case in cases for trouble in case.troubles} == judge.ANSWERS.keys()


def test_a_folder_without_runs_is_an_error(tmp_path):
    done = run(sys.executable, "-m", "benchmarks.score", tmp_path, check=False, cwd=ROOT)
    assert done.returncode == 1 and "has no runs" in done.stderr


def test_a_planted_leak_is_resident_and_ends_with_its_case(tmp_path):
    Case("leak", "horovod", "keras", 2, troubles=[LEAK]).save(folder := tmp_path / "run")
    planter, process = Planter(folder, 1), psutil.Process()
    before = process.memory_info().rss
    with planter.timing():
        for _ in range(25):
            planter.end_step()
        while process.memory_info().rss - before < 24 * LEAK.leaked_bytes:
            time.sleep(0.01)
    assert process.memory_info().rss - before < 5 * LEAK.leaked_bytes
