"""A profiler on several threads, in copies, and in programs that never close it."""

import inspect
import pickle
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.backends.recording import Recording
from tests.support import Clock, column, python, reasons, records
from tf_perfhooks import NamedTimer, Profiler, ProfilerCallback, ProfilerWarning, read_log

pytestmark = pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning")
QUIET = {"warmup_steps": 0, "backends": []}


def test_case_38_overlapping_calls_of_a_section_or_a_timer_add_up(tmp_path):
    clock, meeting = Clock(), threading.Barrier(4, action=lambda: clock.advance(2), timeout=60)
    timer = NamedTimer("sum", clock=clock)
    with (
        Profiler(tmp_path, clock=clock, **QUIET) as profiler,
        profiler.step(1),
        ThreadPoolExecutor(4) as pool,
    ):
        decode = timer("decode")(profiler.section("decode")(lambda _: meeting.wait()))
        list(pool.map(decode, range(4)))
    assert (column(tmp_path, "section/decode"), timer.get("decode")) == ([8], 8)


def test_case_39_a_pickled_profiler_starts_afresh(tmp_path):
    with Profiler(tmp_path, 4, **QUIET) as profiler, profiler.step():
        copy = pickle.loads(pickle.dumps(profiler))
    with copy, copy.step():
        pass
    assert (column(tmp_path, "samples"), read_log(tmp_path).summary()["runs"]) == ([4, 4], 2)


def test_case_40_the_profilers_own_time_is_not_the_users(tmp_path):
    clock = Clock()
    slow = Recording(before_log=lambda step: clock.advance(5))
    slow.inline = True
    with Profiler(tmp_path, warmup_steps=0, backends=[slow], clock=clock) as profiler:
        for _ in profiler.steps([np.zeros(1)] * 3):
            clock.advance(1)
    last = [record["data"] for record in records(tmp_path) if record["step"] == [0, 3]][0]  # noqa: RUF015
    assert [last[f"{part}_time"] for part in ("step", "compute", "profiler", "host")] == [6, 1, 5, 0]


def test_case_42_no_thread_is_left(tmp_path):
    before, own = set(threading.enumerate()), Recording()
    for _ in range(100):
        with Profiler(tmp_path, warmup_steps=0, backends=[own]) as profiler, profiler.step(1):
            pass
    deadline = time.monotonic() + 30
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (set(threading.enumerate()) - before, own.steps.count((0, 1))) == (set(), 100)


def test_a_backend_is_closed_once_at_exit():
    source = """
        from tf_perfhooks import Profiler
        class Own:
            verbosity, log, close = 0, lambda *_: None, lambda _: print("closed")
        def train(backend):
            with Profiler(None, warmup_steps=0, backends=[backend]) as profiler, profiler.step(1):
                pass
        train(Own())
        print("trained")
    """
    assert python(source).stdout == "trained\nclosed\n"


def test_case_46_logged_text_is_masked(tmp_path):
    named = {
        "model_name": "https://me:hunter2@host/a",
        "parameters": namedtuple("Login", "password")("hunter2"),
    }
    with Profiler(tmp_path, **named, **QUIET) as profiler, profiler.step(1):
        profiler.log(**{"loss/postgres://me:hunter2@host": 1.0})
        profiler.log(shard="https://host/a?X-Amz-Signature=hunter2", password="hunter2", token=7)
    assert "hunter2" not in (tmp_path / "dllogger.json").read_text()
    assert column(tmp_path, "token") == [7]


@pytest.mark.parametrize(
    ("batches", "batch_size", "samples"),
    [
        ([(np.zeros((50, 8)), np.zeros(8))], None, [None]),
        ([(np.zeros((50, 8)), np.zeros(8)), (np.zeros((50, 3)), np.zeros(3))], 8, [8, 3]),
        ([[np.zeros((3, 4, 4))] * 16, [np.zeros((3, 4, 4))] * 2], None, [None, None]),
        ([([np.zeros((3, 4, 4))] * size, np.zeros(size)) for size in (16, 2)], 16, [16, 2]),
        ([[np.zeros((6, 9), int)] * 4], None, [6]),
        ([{"ids": np.zeros((6, 9)), "epoch": np.int32(1)}], None, [6]),
    ],
)
def test_case_54_an_ambiguous_batch_is_not_guessed(tmp_path, batches, batch_size, samples):
    with Profiler(tmp_path, batch_size, **QUIET) as profiler:
        list(profiler.steps(batches))
    assert column(tmp_path, "samples") == samples
    assert None not in samples or "Pass batch_size=" in reasons(tmp_path)["samples"]


def test_case_54_an_array_of_one_number_is_that_number(tmp_path):
    with Profiler(tmp_path, **QUIET) as profiler, profiler.step(1):
        profiler.log(loss=np.array([0.5]), by_class=np.array([1, 2]))
    with profiler, profiler.step(1):
        profiler.log(loss=np.array([1.0, 3.0]), huge=10**400)
    assert (column(tmp_path, "loss"), column(tmp_path, "by_class")) == ([0.5, 2], [[1, 2]])
    assert profiler.summary()["huge_non_finite"] == 1


def test_case_56_threads_with_one_model_name_keep_their_runs_apart(tmp_path):
    meeting = threading.Barrier(2, timeout=60)

    def fold(loss):
        with Profiler(tmp_path, model_name="fold", **QUIET) as profiler:
            for mode in ("train", "eval", "train"):
                for _ in profiler.steps(range(3), mode=mode):
                    meeting.wait()
                    profiler.log(loss=loss)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fold, (1.0, 3.0)))
    runs = [read_log(tmp_path, run) for run in (1, 2)]
    losses = sorted([*run.series("loss"), *run.series("eval_loss")] for run in runs)
    assert losses == [[1] * 9, [3] * 9]


@pytest.mark.parametrize(
    ("in_loop", "after", "complete"),
    [
        ("pass", "pass", True),
        ("break", "sys.exit(0)", True),
        ("sys.exit(1)", "pass", False),
        ("{}[0]", "pass", False),
        ("pass", "{}[0]", False),
    ],
)
@pytest.mark.parametrize("start", ["main()", "child = Process(target=main); child.start(); child.join()"])
def test_case_63_a_profiler_that_is_never_closed(tmp_path, in_loop, after, complete, start):
    source = f"""
        import sys
        from multiprocessing import Process
        from tf_perfhooks import Profiler
        def main():
            profiler = Profiler(sys.argv[1], 4, warmup_steps=0)
            for step in profiler.steps(range(5)):
                profiler.log(loss=1.0)
                if step == 3:
                    {in_loop}
            {after}
        {start}
    """
    python(source, tmp_path, check=False)
    assert (read_log(tmp_path).summary()["complete"], records(tmp_path)[-1]["step"] == []) == (complete,) * 2


def test_case_65_short_uses_of_a_profiler_add_up_to_one_warm_up(tmp_path):
    profiler = Profiler(tmp_path, warmup_steps=20, backends=[])
    with pytest.warns(ProfilerWarning, match="none was measured"):
        for _ in range(3):
            with profiler:
                list(profiler.steps(range(10)))
    assert profiler.summary()["measured_steps"] == 9


def test_the_public_surface_is_the_manuals():
    shared = {"summary", "log_summary", "paused", "section", "close"}
    public = {name for name in dir(Profiler(None)) if not name.startswith("_")}
    assert public == shared | {"steps", "step", "log", "part", "continue_from"}
    for kind in (Profiler, ProfilerCallback):
        assert {"backends", "model_name", "system_interval"} <= set(inspect.signature(kind).parameters)


def test_a_closed_stdout_does_not_kill_a_program_that_has_restored_sigpipe():
    source = """
        import os, signal
        from tf_perfhooks import Profiler
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reading, writing = os.pipe()
        os.dup2(writing, 1)
        os.close(reading)
        with Profiler(None, warmup_steps=0) as profiler:
            list(profiler.steps(range(20)))
    """
    assert python(source).stderr.count("ProfilerWarning") == 1


def test_folds_with_one_name_and_other_parameters_are_separate_runs(tmp_path):
    for parameters in ({"fold": 0}, {"fold": 1}, {"fold": 1}, None):
        with Profiler(tmp_path, model_name="a", parameters=parameters, **QUIET) as profiler, profiler.step(1):
            pass
    summaries = [read_log(tmp_path, run).summary() for run in (1, -1)]
    assert [(each["parameters"], each["steps"]) for each in summaries] == [({"fold": 0}, 1), ({"fold": 1}, 3)]


@pytest.mark.parametrize(("code", "is_complete"), [(0, True), (3, False)])
def test_a_clean_exit_after_the_loop_leaves_a_complete_run(tmp_path, code, is_complete):
    with pytest.raises(SystemExit), Profiler(tmp_path, warmup_steps=0, backends=[]) as profiler:
        list(profiler.steps(range(3)))
        raise SystemExit(code)
    assert read_log(tmp_path).summary()["complete"] == is_complete
