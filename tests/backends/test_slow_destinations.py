"""Case 40: a slow or hung disk, or a blocked terminal, costs one warning and not the job's pace."""

import io
import os
import subprocess
import sys
import textwrap
import threading
import time
import warnings

import pytest

from tests.backends.read_back import csv_rows, tensorboard_series
from tests.support import records
from tf_perfhooks import ProfilerWarning
from tf_perfhooks.backends import (
    CSVBackend,
    JSONStreamBackend,
    LoggingBackend,
    StdOutBackend,
    TensorBoardBackend,
    append_file,
)
from tf_perfhooks.backends.stdout import STDOUT
from tf_perfhooks.core import outbox
from tf_perfhooks.core.errors import Warnings
from tf_perfhooks.dllogger import Logger

# How to make each backend in a folder, and how to read its training steps back.
FILES = {
    "json": (
        lambda folder: JSONStreamBackend(1, folder / "log"),
        lambda folder: [record["step"] for record in records(folder / "log") if record["step"] != []],
    ),
    "csv": (CSVBackend, lambda folder: [int(row["step"]) for row in csv_rows(folder / "training.csv")]),
    "tensorboard": (
        TensorBoardBackend,
        lambda folder: [step for step, _ in tensorboard_series(folder, "loss")],
    ),
    "text": (
        lambda folder: LoggingBackend(folder / "log"),
        lambda folder: [int(line.split()[4]) for line in (folder / "log").open() if "()" not in line],
    ),
}
each_file = pytest.mark.parametrize(("make", "read"), FILES.values(), ids=FILES)


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr(outbox, "PUT_PATIENCE", 0.1)
    monkeypatch.setattr(outbox, "FLUSH_PATIENCE", 0.2)


def before_each(monkeypatch, name, fault):
    real = getattr(os, name)
    monkeypatch.setattr(os, name, lambda *arguments, **options: (fault(), real(*arguments, **options))[1])


def train(logger, steps):
    for step in steps:
        time.sleep(2 * outbox.BURST)
        logger.log(step, {"loss": 0.5})


@each_file
def test_a_healthy_disk_has_each_record_when_log_returns(tmp_path, monkeypatch, make, read):
    monkeypatch.setattr(outbox, "PUT_PATIENCE", 60)
    logger = Logger([make(tmp_path)])
    for step in range(5):
        train(logger, [step])
        assert read(tmp_path) == list(range(step + 1))


@each_file
def test_case_40_training_stops_waiting_for_a_slow_disk(tmp_path, monkeypatch, make, read):
    monkeypatch.setattr(outbox, "FLUSH_PATIENCE", 60)
    logger, writes, room = Logger([make(tmp_path)]), [], threading.Event()
    room.set()
    before_each(monkeypatch, "write", lambda: (writes.append(1), time.sleep(0.1), room.wait()))
    with pytest.warns(ProfilerWarning, match=r"a write to .* takes \d+ ms") as warned:
        train(logger, range(8))
        outbox.finish_writing()
        room.clear()
        monkeypatch.setattr(outbox, "PUT_PATIENCE", 1e6)  # one more wait would never end
        train(logger, range(8, 40))
        room.set()
        logger.close()
    assert (len(warned), read(tmp_path)) == (1, list(range(40)))
    assert len(writes) < 15


@each_file
@pytest.mark.parametrize("call", ["open", "write", "fstat", "close"])
def test_case_40_a_disk_that_hangs_gets_everything_once_it_answers(tmp_path, monkeypatch, make, read, call):
    logger, answer = Logger([make(tmp_path)]), threading.Event()
    train(logger, range(2))
    logger.close()
    before_each(monkeypatch, call, answer.wait)
    with pytest.warns(ProfilerWarning, match="has not answered") as warned:
        for evaluation in range(1, 10):
            train(logger, range(2 * evaluation, 2 * evaluation + 2))
            logger.backends[0].close()
        answer.set()
        logger.close()
    assert (len(warned), read(tmp_path)) == (1, list(range(20)))


@each_file
def test_a_file_server_that_hangs_does_not_hold_up_the_quickest_loop(tmp_path, monkeypatch, make, read):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mounts"
    mounts.write_text(f"36 25 {os.major(device)}:{os.minor(device)} / /data rw shared:1 - nfs4 a:/data rw\n")
    monkeypatch.setattr(append_file, "_MOUNTS", mounts)
    monkeypatch.setattr(append_file, "is_on_network", append_file.is_on_network.__wrapped__)
    monkeypatch.setattr(outbox, "BURST", 60)
    logger, answers, writers = Logger([make(tmp_path)]), threading.Event(), set()
    logger.log(0, {"loss": 0.5})
    logger.flush()
    before_each(monkeypatch, "write", lambda: (writers.add(threading.current_thread()), answers.wait(20)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ProfilerWarning)
        for step in range(1, 50):
            logger.log(step, {"loss": 0.5})
    assert threading.current_thread() not in writers
    answers.set()
    outbox.finish_writing()
    assert read(tmp_path) == list(range(50))


def test_case_40_evaluations_stop_waiting_for_a_slow_disk_and_the_end_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "FLUSH_PATIENCE", 60)
    logger = Logger([JSONStreamBackend(1, tmp_path / "log")])
    before_each(monkeypatch, "write", lambda: time.sleep(0.1))
    written = []
    with pytest.warns(ProfilerWarning):
        for step in range(60):
            logger.log(step, {})
            logger.flush()
            written.append(len(records(tmp_path / "log")))
    logger.log((), {})
    logger.close()
    assert sum(count == step + 1 for step, count in enumerate(written)) < 15
    assert [record["step"] for record in records(tmp_path / "log")] == [*range(60), []]


def test_a_disk_that_is_quick_again_is_written_through_again(tmp_path, monkeypatch):
    logger = Logger([JSONStreamBackend(1, tmp_path / "log")])
    with monkeypatch.context() as patch, pytest.warns(ProfilerWarning):
        before_each(patch, "write", lambda: time.sleep(0.1))
        train(logger, range(6))
        logger.close()
    monkeypatch.setattr(outbox, "monotonic", lambda: time.monotonic() + 3600)
    monkeypatch.setattr(outbox, "PUT_PATIENCE", 1e6)
    train(logger, [6])
    outbox.finish_writing()
    train(logger, [7])
    assert len(records(tmp_path / "log")) == 8


def test_case_40_a_replaced_stdout_that_blocks(monkeypatch):
    class Blocking(io.StringIO):
        def write(self, text):
            assert " 5 loss" not in text or resume.wait()
            return super().write(text)

    resume, logger = threading.Event(), Logger([StdOutBackend(1)])
    monkeypatch.setattr(sys, "stdout", out := Blocking())
    monkeypatch.setattr(STDOUT, "_warn_once", Warnings().once)
    monkeypatch.setattr(STDOUT, "patience", 0.2)
    with pytest.warns(ProfilerWarning, match="stdout has not answered") as warned:
        for step in range(500):
            logger.log(step, {"loss": 0.5})
            if step % 100 == 0:
                logger.flush()
        resume.set()
        logger.close()
    assert len(warned) == 1
    assert [int(line.split()[4]) for line in out.getvalue().splitlines()] == list(range(500))


UNREAD = """
import os, sys
from tf_perfhooks import Profiler
from tf_perfhooks.core import outbox

class Tee:
    write, flush = sys.stdout.write, sys.stdout.flush

outbox.FINAL_PATIENCE = float(sys.argv[2])
if sys.argv[3] == "tee":
    sys.stdout = Tee()
with Profiler(sys.argv[1], log_every=1, warmup_steps=0) as profiler:
    for step in profiler.steps(range(1, 1501)):
        profiler.log(loss=float(step))
    assert os.get_blocking(1) and os.get_blocking(2)
    open(sys.argv[1] + "/trained", "w").close()
"""


@pytest.mark.parametrize("form", ["plain", "tee", "with stderr"])
def test_case_40_a_program_ends_although_nobody_reads_its_pipe(tmp_path, form):
    stderr = subprocess.STDOUT if form == "with stderr" else subprocess.PIPE
    command = [sys.executable, "-c", UNREAD, tmp_path, "0.2", form]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as child:
        assert child.wait() == 0
        assert not child.stderr or child.stderr.read().count(b"ProfilerWarning") == 1
    assert records(tmp_path)[-1]["data"]["steps"] == 1500


def test_case_40_a_pipe_that_is_read_late_gets_every_line_in_order(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", UNREAD, tmp_path, "60", ""], stdout=subprocess.PIPE
    ) as child:
        while child.poll() is None and not (tmp_path / "trained").exists():
            time.sleep(0.02)
        _, *steps, summary, _ = child.stdout.read().decode().splitlines()
    assert [line.partition(")")[0].split()[-1] for line in steps] == [str(n) for n in range(1, 1501)]
    assert " - () " in summary


def test_case_40_a_warning_waits_for_a_full_stderr_and_the_program_does_not():
    script = """
        import os, select, sys
        from tf_perfhooks.core.terminal import when_stderr_is_free

        while select.select([], [2], [], 0)[1]:
            os.write(2, b"." * 4096)
        for word in ("first", "second"):
            when_stderr_is_free(lambda word=word: print(word, file=sys.stderr))
        print("going on", flush=True)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], **pipes) as child:
        assert child.stdout.readline() == b"going on\n"
        assert child.stderr.read().endswith(b".first\nsecond\n")
