"""Real processes that hang and die, and what their files say."""

import faulthandler
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from tests.measure.watching import dump, hangs, logged, wait_for, wait_for_age
from tests.support import python, records
from tf_perfhooks import Profiler, read_log

PROGRAM = """
import ctypes, faulthandler, multiprocessing, os, resource, signal, sys, threading, time
from tf_perfhooks import Profiler
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler)
def block_in_c(library=ctypes.CDLL):
    mutex, libc = ctypes.create_string_buffer(64), library(None)
    libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
{before}
profiler = Profiler(sys.argv[1], 4, warmup_steps=0, backends=[], {options})
{constructed}
def fault():
    {fault}
with profiler:
    for step in profiler.steps(range(1, 6)):
        if step == 4:
            fault()
"""


def program(fault, before="", constructed="", options=""):
    return PROGRAM.format(**locals())


@pytest.fixture
def start(tmp_path):
    processes = []

    def started(source):
        processes.append(subprocess.Popen([sys.executable, "-c", source, tmp_path]))
        return processes[-1]

    yield started
    for process in processes:
        process.kill()
        process.wait()


def watched(folder, **options):
    return Profiler(folder, 4, warmup_steps=0, backends=[], system_interval=0.05, hang_after=0.3, **options)


def test_case_86_a_step_that_grows_and_is_killed_leaves_its_samples(tmp_path, start):
    grow = "kept = [(b'x' * (20 << 20), time.sleep(0.2)) for _ in range(5)]; block_in_c()"
    process = start(program(grow, options="system_interval=0.05"))
    wait_for(lambda: (x := logged(tmp_path, "memory_bytes")) and x[-1] - x[0] > 60 << 20)
    process.kill()
    process.wait()
    samples = [each for each in records(tmp_path) if each["step"] == "SYSTEM" and each["data"]["n"] == 3]
    times = [float(each["timestamp"]) for each in samples]
    assert times == sorted(set(times))
    last = samples[-1]["data"]
    assert last["activity"] == "train"
    assert 0 < last["memory_free"] < last["memory_limit"]
    assert last["step_age"] > samples[0]["data"]["step_age"]
    summary = read_log(tmp_path).summary()
    assert (summary["status"], summary["system"]["memory_bytes"]["peak"] > 80 << 20) == ("killed", True)


def test_a_hang_is_reported_once_with_stacks_and_no_values_and_then_recovers(tmp_path, capsys):
    def stuck(value):
        wait_for(lambda: hangs(tmp_path))
        wait_for_age(tmp_path, 1)

    other = threading.Thread(target=(done := threading.Event()).wait, name="loader")
    other.start()
    with watched(tmp_path) as profiler:
        for step in profiler.steps(range(1, 6)):
            if step == 4:
                stuck("hunter2")
    done.set()
    [hang], recovery = hangs(tmp_path), logged(tmp_path, "run_recovery")[-1]
    assert (hang["step"], hang["activity"], recovery["step"]) == (3, "train", 3)
    assert 0.3 <= hang["seconds"] < recovery["seconds"]
    assert "in stuck" in hang["stack"]
    assert [name for name in hang["threads"] if name.startswith("loader")]
    printed = capsys.readouterr().err
    assert (printed.count("seems to hang"), "in stuck" in printed) == (1, True)
    assert "hunter2" not in printed + (tmp_path / "dllogger.json").read_text()
    assert (os.listdir(tmp_path), records(tmp_path)[-1]["step"]) == (["dllogger.json"], [])


def test_a_pause_and_a_checkpoint_are_shown_but_are_no_hang(tmp_path):
    def save_weights():
        assert wait_for_age(tmp_path, 0.8)["activity"] == "checkpoint"

    with watched(tmp_path) as profiler:
        for step in profiler.steps(range(4)):
            if step == 1:
                with profiler.paused():
                    assert wait_for_age(tmp_path, 0.8)["activity"] == "pause"
            elif step == 2:
                save_weights()
    assert {"pause", "checkpoint"} <= {stall["activity"] for stall in logged(tmp_path, "run_stall")}
    assert not hangs(tmp_path)


def test_by_default_work_between_steps_is_no_hang_but_a_wait_there_is(tmp_path, monkeypatch):
    monkeypatch.setattr("tf_perfhooks.measure.health.hangs.LEAST_HANG_AFTER", 1.0)
    monkeypatch.setattr("tf_perfhooks.measure.health.hangs._OWN_SPAN", 0.3)
    with Profiler(tmp_path, 4, warmup_steps=0, backends=[], system_interval=0.05) as profiler:
        list(profiler.steps(range(3)))
        assert wait_for_age(tmp_path, 2)["activity"] == "busy"
        assert read_log(tmp_path).summary()["status"] == "running"
        assert not hangs(tmp_path)
        waiter = threading.Thread(target=wait_for, args=[lambda: hangs(tmp_path)])
        waiter.start()
        waiter.join()
    assert [hang["phase"] for hang in hangs(tmp_path)] == ["host"]


def test_a_rank_waits_for_as_long_as_rank_0_is_seen_to_work(tmp_path, start, monkeypatch):
    chief = start(program("with profiler.paused(): block_in_c()", options="system_interval=0.05"))
    wait_for(lambda: "pause" in logged(tmp_path, "activity"))
    monkeypatch.setenv("HOROVOD_RANK", "1")
    with watched(tmp_path) as profiler:
        for step in profiler.steps(range(2)):
            if step:
                profiler._engine.run.segments[0].phase = lambda: "communication"
                wait_for_age(tmp_path, 1, "dllogger.rank1.json")
                assert not hangs(tmp_path, "dllogger.rank1.json")
                chief.kill()
                [hang] = wait_for(lambda: hangs(tmp_path, "dllogger.rank1.json"))
    assert hang["phase"] == "communication"


def test_a_slow_start_shows_and_becomes_the_run(tmp_path):
    profiler = watched(tmp_path)
    [hang] = wait_for(lambda: hangs(tmp_path), every=1)  # a busy process would be setting up
    assert (hang["step"], hang["activity"], read_log(tmp_path).summary()["status"]) == (0, "setup", "hung")
    with profiler:
        list(profiler.steps(range(3)))
    assert len(set(logged(tmp_path, "run_id"))) == 1
    assert read_log(tmp_path).summary()["status"] == "complete"
    assert os.listdir(tmp_path) == ["dllogger.json"]


def test_an_unused_profiler_leaves_the_last_run_as_it_was(tmp_path):
    waiting = Profiler(tmp_path, system_interval=0.05)
    wait_for(lambda: logged(tmp_path, "SYSTEM"))
    python(program("pass"), tmp_path)
    before = (tmp_path / "dllogger.json").read_text()
    waiting.close()
    Profiler(tmp_path).close()
    assert (tmp_path / "dllogger.json").read_text() == before
    assert records(tmp_path)[-1]["step"] == []
    seen, unused = len(logged(tmp_path, "SYSTEM")), Profiler(tmp_path, system_interval=0.05)
    wait_for(lambda: logged(tmp_path, "SYSTEM")[seen:])
    unused.close()
    assert logged(tmp_path, "run_death")[-1]["kind"] == "unused"
    assert read_log(tmp_path).summary()["status"] == "complete"


@pytest.mark.parametrize(
    ("parts", "status", "death"),
    [
        (["raise OSError('no password=hunter2')"], 1, ("exception", "OSError", "no password=***", 3)),
        (["sys.exit(7)"], 7, ("exit", "SystemExit", "7", 3)),
        (["signal.raise_signal(signal.SIGINT)"], -signal.SIGINT, ("signal", "SIGINT", "", 3)),
        (
            ["pass", "", "def fault(): 1 / 0\nfault()"],
            1,
            ("exception", "ZeroDivisionError", "division by zero", 0),
        ),
        *(
            (["os.kill(os.getpid(), 15); time.sleep(60)", *where], 9, ("signal", "SIGTERM", "9", 3))
            for handler in ["signal.signal(15, lambda *_: sys.exit(9))"]
            for where in ([handler], ["", handler])
        ),
    ],
)
def test_a_death_is_logged_and_the_exit_is_the_same(tmp_path, parts, status, death):
    assert python(program(*parts), tmp_path, check=False).returncode == status
    [found] = logged(tmp_path, "run_death")
    assert (found["kind"], found["name"], found["message"], found["step"]) == death
    assert "in <module>" in found["stack"]
    assert "in fault" in found["stack"]
    assert os.listdir(tmp_path) == ["dllogger.json"]


def test_a_hang_with_the_gil_held_and_the_sigterm_that_ends_it_leave_stacks(tmp_path, start):
    process = start(program("block_in_c(ctypes.PyDLL)", options="hang_after=0.5"))
    wait_for(lambda: (frozen := dump(tmp_path, "frozen")) and frozen.stack.endswith("in block_in_c"))
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    terminated = dump(tmp_path, "terminated")
    assert (terminated.signal, terminated.threads) == ("SIGTERM", {})
    assert terminated.stack.endswith("in block_in_c")


def test_a_hang_with_the_gil_held_is_still_one_when_python_runs_for_a_moment(tmp_path, start):
    handler = "signal.signal(signal.SIGUSR1, lambda *_: None)"
    fault = "ctypes.PyDLL(None).pause(); time.sleep(60)"
    process = start(program(fault, handler, options="hang_after=1"))
    wait_for(lambda: (frozen := dump(tmp_path, "frozen")) and frozen.stack.endswith("in fault"))
    time.sleep(1.5)
    process.send_signal(signal.SIGUSR1)
    stall = wait_for(lambda: logged(tmp_path, "run_stall"))[0]
    assert (stall["is_hang"], stall["step"], stall["stack"].endswith("in fault")) == (True, 3, True)


def test_no_stacks_are_dumped_after_a_suspension_since_that_can_crash_the_process(tmp_path):
    suspend = "os.system(f'kill -STOP {os.getpid()}; sleep 2; kill -CONT {os.getpid()}'); os._exit(0)"
    keep = "import tf_perfhooks.measure.health.dumps as dumps; dumps.Dumps.take = lambda *_: None"
    python(program(f"time.sleep(0.1); {suspend}", keep, options="hang_after=0.5"), tmp_path)
    assert [each.stat().st_size for each in tmp_path.glob("*.frozen.stacks")] == [0]


@pytest.mark.parametrize(("fault", "name"), [("os.abort()", "SIGABRT"), ("ctypes.string_at(0)", "SIGSEGV")])
def test_a_crash_leaves_its_signal(tmp_path, fault, name):
    done = python(program(fault), tmp_path, check=False)
    assert (done.returncode, done.stderr) == (-signal.Signals[name], "")
    crashed = dump(tmp_path, "crashed")
    assert (crashed.signal, "in fault" in crashed.stack) == (name, True)


def test_a_sigterm_that_native_code_handles_is_seen_before_the_kill(tmp_path):
    native = "libc = ctypes.CDLL(None); libc.signal(15, libc.abs)"
    fault = "signal.raise_signal(15); signal.raise_signal(9)"
    assert python(program(fault, native), tmp_path, check=False).returncode == -signal.SIGKILL
    assert "in fault" in dump(tmp_path, "terminated").stack


def test_the_programs_own_handlers_and_its_children_are_left_alone(tmp_path):
    fault = """
        child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[15])
        child.start(), child.join()
        assert child.exitcode == -15
        assert not any(each.stat().st_size for each in os.scandir(sys.argv[1]) if ".stacks" in each.name)
        signal.signal(15, lambda *_: print("handled", flush=True))
        faulthandler.enable()
    """
    fault = textwrap.indent(textwrap.dedent(fault), "    ")
    done = python(f"{program(fault)}signal.raise_signal(15); os.abort()", tmp_path, check=False)
    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "handled\n")
    assert "Fatal Python error: Aborted" in done.stderr
    assert os.listdir(tmp_path) == ["dllogger.json"]


def test_a_run_gives_back_its_threads_and_leaves_faulthandler_as_it_was(tmp_path):
    before = set(threading.enumerate()), faulthandler.is_enabled(), signal.getsignal(signal.SIGTERM)
    with watched(tmp_path) as profiler:
        list(profiler.steps(range(3)))
    wait_for(lambda: set(threading.enumerate()) <= before[0])
    assert (faulthandler.is_enabled(), signal.getsignal(signal.SIGTERM)) == before[1:]
