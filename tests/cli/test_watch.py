"""`perfhooks watch`, on logs that the test writes between refreshes, by a clock that it moves."""

import io
import os
import pty
import select
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from tests.logs.writing import NO_PREFETCH, PARTS, NamedFile, RankFile
from tf_perfhooks.analysis.live import curves, follower, text
from tf_perfhooks.analysis.live.ending import Ending
from tf_perfhooks.analysis.live.follower import Follower
from tf_perfhooks.analysis.live.recent import Curve
from tf_perfhooks.cli.watch.lines import PlainLines
from tf_perfhooks.cli.watch.screen import Screen
from tf_perfhooks.core.errors import InputError
from tf_perfhooks.core.process import identity
from tf_perfhooks.records.health import Death, Heartbeat, ProcessInfo, Recovery, Stall

GRACE, WAIT = 30, 120
STACK = "".join(f'  File "train.py", line {number}, in f{number}\n' for number in range(40))


class Launch:
    """Ranks on other hosts, whose clocks are `skew` apart. A step takes 0.1 s."""

    def __init__(self, folder, ranks=2, name="a", *, skew=0, only=None, process=(1, None), **header):
        self.files = []
        for rank in only or range(ranks):
            start = time.time() + skew * (rank - 0.5)
            file = NamedFile(folder, rank, ranks, time=start, run_id=f"{name}{rank}", token=name, **header)
            self.files.append(file.log(*ProcessInfo(process[0], None, 5.0, None, process[1]).to_record()))

    def train(self, steps=50, total=None, **options):
        for file in self.files:
            file.log(*NO_PREFETCH.to_record()).segment(total_steps=total)
        return self.steps(steps, **options)

    def steps(self, steps, late=None, **metrics):
        for file in self.files:
            parts = (0.05, 0.04, 0.01, 0.0) if file.rank == late else (0.0, 0.04, 0.06, 0.0)
            parts = (0.01, 0.08, 0.01, 0.0) if late is None else parts
            file.steps([0.1] * steps, **(metrics or {"loss": 0.5}), **dict(zip(PARTS, parts)))
        return self

    def beat(self, age=0.0, stuck=None, seconds=0.0):
        for file in self.files:
            file.time += seconds
            beat = Heartbeat("train", "input" if file.rank == stuck else "communication", age, 60.0)
            file.log("SYSTEM", {"n": file.n, "memory_bytes": (file.rank + 1) << 30, **beat.to_data()})
        return self

    def hang(self, rank):
        for file in self.beat(61.0, rank, seconds=61).files:
            phase = "input" if file.rank == rank else "communication"
            file.log(*Stall(True, file.n, "train", phase, 61.0, STACK).to_record())
        return self

    def die(self, rank, name="ValueError", message="corrupt record"):
        file = self.files[rank]
        file.log(*Death("exception", file.n, "train", None, name, message, STACK).to_record())
        return self

    def end(self):
        for file in self.files:
            file.end(steps=file.n)
        return self


class Watcher:
    def __init__(self, path):
        self.follower, self.ending, self.now = Follower(str(path)), Ending(GRACE, WAIT), 0.0
        self.screens = {}

    def look(self, after=1.0):
        self.now += after
        self.snapshot = self.follower.refresh(self.now)
        return self.snapshot

    def is_clean(self, after=1.0, has_launcher=None):
        return self.ending.is_clean(self.look(after), self.now, has_launcher)

    def frame(self, width=80, height=24, encoding="utf-8"):
        file = io.TextIOWrapper(io.BytesIO(), encoding)
        out = Console(file=file, width=width, height=height, markup=False)
        screen = self.screens.setdefault((width, height, encoding), Screen(out, "out"))
        with out.capture() as captured:
            out.print(screen.frame(self.look(), ""))
        lines = captured.get().splitlines()
        assert len(lines) <= height and max(map(cell_len, lines)) <= width
        return "\n".join(" ".join(line.split()) for line in lines)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def watcher(out):
    """It has been watching since before the folder was there."""
    found = Watcher(out)
    assert found.look() is None and found.follower.lack.endswith("is not there yet.")
    return found


@pytest.mark.parametrize("width", [80, 160])
def test_the_screen_has_the_jobs_recent_figures(out, watcher, width):
    launch = Launch(out, model_name="unet")
    assert "no step yet" in watcher.frame(width)
    launch.train(3000, total=4000, late=1).steps(400).beat()
    frame = watcher.frame(width)
    for expected in (
        "running unet, 2 ranks",
        "step 3,400 of 4,000 (85%), 0:01:00 left",
        "Throughput 200.0 images/s",
        "Loss 0.5",
        "100 ms: input 10%, compute 80%, communication 10%",
        "Memory 2.00 GiB (rank 1)",
        "Bottleneck compute, 80%",
        "1 host1 training 3,400 0 s",
    ):
        assert expected in frame
    launch.steps(400, late=1)
    frame = watcher.frame(width)
    assert "input of rank 1 on host1" in frame and "Earlier until step 3,400: compute" in frame
    assert frame.index("1 host1") < frame.index("0 host0")


def test_a_finding_from_the_heartbeats_shows(out, watcher):
    launch = Launch(out).train()
    for turn in range(10):
        for file in launch.steps(30).files:
            file.log("SYSTEM", {"n": file.n, "memory_bytes": (10 + turn * file.rank) << 27})
        watcher.look()
    [leak] = [each for each in watcher.snapshot.recent.findings if each.kind == "memory_growth"]
    assert (leak.rank, leak.bytes_per_step) == (1, pytest.approx((1 << 27) / 30))
    assert text.findings(watcher.snapshot)["memory_growth", 1, None][0][1][:20] in watcher.frame()


def test_a_large_jobs_findings_follow_within_seconds(out, watcher):
    launch = Launch(out, 200).train(12)
    assert [each.kind for each in watcher.look().recent.findings] == ["bottleneck"]
    launch.steps(70, late=7)
    assert watcher.look().recent.step == 82
    assert watcher.look().recent.findings[0].rank == 7


def test_a_large_jobs_findings_follow_although_each_refresh_brings_heartbeats(out, watcher):
    launch = Launch(out, 200).train(12)
    watcher.look()
    for _ in range(4):
        launch.steps(20, late=7)
        for file in launch.files:
            file.log("SYSTEM", {"n": file.n})
        recent = watcher.look(after=2).recent
    assert recent.findings[0].rank == 7 and len(recent.loss.values) > 12


def test_gpu_memory_is_what_tensorflow_uses_where_that_is_known(out, watcher):
    files = Launch(out).train().files
    files[0].log("SYSTEM", {"n": 50, "gpu0_memory_bytes": 80 << 30, "tf_gpu0_memory_bytes": 9 << 30})
    files[1].log("SYSTEM", {"n": 50, "gpu1_memory_bytes": 2 << 30})
    assert "Memory 9.00 GiB on a GPU (rank 0)" in watcher.frame()


def test_progress_goes_on_from_a_restored_step_that_only_rank_0_knows(out, watcher):
    launch = Launch(out)
    launch.files[0].n = 600
    launch.train(100, total=400)
    frame = watcher.frame()
    assert "step 700 of 1,000 (70%), 0:00:30 left" in frame and "1 host1 training 700" in frame


def test_a_curve_falls_and_marks_what_is_not_finite(out, watcher):
    Launch(out, 1).train(4, loss=[3.0, 2.0, 1.0, float("nan")])
    frame = watcher.frame()
    assert "Loss nan █▁ !\n1 to 3 ██▁!" in frame and "loss is NaN or infinite" in frame
    assert watcher.frame(encoding="ascii").isascii()


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_of_many_ranks_the_one_at_fault_comes_first(out, watcher, size):
    Launch(out, 70).train(12).hang(41)
    frame = watcher.frame(*size)
    assert "Rank 41 on host41 hung at step 13, waiting for input" in frame and "in f39" in frame
    rows = frame[frame.index("rank hostname") :].splitlines()[1:]
    assert rows[0].startswith("41 host41 in input 12 61 s") and rows[1].startswith("0 host0 in communication")
    assert rows[-1] == f"and {71 - len(rows)} more, at step 12, age up to 61 s"
    assert "Bottleneck" not in frame


@pytest.mark.parametrize("skew", [0, 600, -100_000])
def test_ages_need_no_shared_clock(out, watcher, skew):
    launch = Launch(out, 1, skew=skew).train()
    watcher.look()
    assert [rank.age for rank in watcher.look(after=7).ranks] == [7]
    launch.beat(10.0, seconds=10)
    watcher.look(after=3)
    assert [rank.age for rank in watcher.look(after=2).ranks] == pytest.approx([12])
    assert text.status(watcher.snapshot) == "running"
    assert text.status(watcher.look(after=100)) == "killed"


def test_the_culprit_is_right_although_ranks_keep_different_segments(out, watcher):
    launch = Launch(out).train(500).train(5)
    launch.files[0].train([0.1])
    launch.die(0, "UnknownError", "its own trouble").die(1)
    assert watcher.look().condition.incident.rank == 1


def test_a_users_text_stays_text(out, watcher, capsys):
    nasty = "[red]\x1b[2J:smile:"
    launch = Launch(out, 1, model_name=nasty).train(**{f"[b]\x1b{'x' * 200}": 1.0})
    frames = watcher.frame(160)
    launch.die(0, "Error", f"{nasty} password=hunter2hunter2")
    frames += watcher.frame(160, 60)
    PlainLines().show(watcher.snapshot, "", 0.0)
    for shown in (frames, capsys.readouterr().out):
        assert shown.count(r"[red]\x1b[2J:smile:") >= 2 and r"[b]\x1b" in shown
        assert "\x1b" not in shown and "hunter2" not in shown


def test_half_lines_truncation_and_deletion(out, watcher):
    (file,) = Launch(out, 1).train(20).files
    whole = file.steps([0.1]).path.read_bytes()
    file.path.write_bytes(whole[:-30])
    assert watcher.look().recent.step == 20
    file.path.write_bytes(whole[:-10])
    assert watcher.look().recent.step == 20
    file.path.write_bytes(b"")
    watcher.look()
    file.steps([0.1] * 3)
    assert watcher.look().recent.step == 24
    file.path.unlink()
    assert watcher.look() is None
    Launch(out, 1, "b").train(3)
    assert (watcher.look().run_id, watcher.snapshot.recent.step) == ("b0", 3)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("ending", [Launch.end, lambda launch: launch.hang(3), lambda launch: launch.die(2)])
def test_yesterdays_larger_job_gives_way_to_a_launch_whose_ranks_come_one_by_one(out, ending, first):
    ending(Launch(out, 4, "old", skew=0).train())
    watcher = Watcher(out)
    assert watcher.is_clean() is None and watcher.is_clean(WAIT - 1) is None
    launch = Launch(out, 2, "new", only=[first])
    assert watcher.is_clean(5) is None and watcher.snapshot.run_id == f"new{first}"
    launch.files += Launch(out, 2, "new", only=[1 - first]).files
    for file in launch.files:
        file.time += 200
    launch.train(5)
    assert watcher.is_clean(GRACE + 1) is None
    assert [rank.step for rank in watcher.snapshot.ranks] == [5, 5]
    launch.end()
    assert (watcher.is_clean(), watcher.is_clean(GRACE)) == (None, True)


def test_a_summary_is_no_end_while_ranks_still_finish_or_the_program_goes_on(out, watcher):
    launch = Launch(out).train()
    launch.files[0].end()
    assert (watcher.is_clean(), watcher.is_clean(GRACE + 1)) == (None, None)
    launch.files[1].end()
    assert (watcher.is_clean(), watcher.is_clean(GRACE - 1)) == (None, None)
    launch.files[0].segment("eval").steps([0.1], mode="eval").end()
    assert (watcher.is_clean(), watcher.is_clean(GRACE - 1)) == (None, None)
    launch.train().die(1)
    assert (watcher.is_clean(), watcher.is_clean(GRACE)) == (None, False)


def test_a_summary_is_no_end_while_its_process_is_seen_to_live(out):
    if not identity():
        pytest.skip("only Linux tells")
    Launch(out, 1, process=(os.getpid(), identity())).train().end()
    watcher = Watcher(out)
    assert (watcher.is_clean(), watcher.is_clean(10 * WAIT)) == (None, None)


def test_a_hang_ends_the_watch_although_heartbeats_go_on_unless_it_recovers(out, watcher):
    launch = Launch(out).train().hang(1)
    assert watcher.is_clean() is None
    for file in launch.files:
        file.log(*Recovery(file.n, 70.0).to_record())
    assert watcher.is_clean(GRACE) is None
    launch.steps(1).hang(1)
    assert watcher.is_clean() is None
    launch.beat(91.0, 1, seconds=GRACE)
    assert watcher.is_clean(GRACE) is False


def test_the_launcher_says_when_the_job_is_over(out):
    Launch(out, name="old").train().end()
    watcher = Watcher(out)
    assert (watcher.is_clean(1, True), watcher.is_clean(10 * WAIT, True)) == (None, None)
    assert watcher.is_clean(1, False) is None
    with pytest.raises(InputError, match="no run of it was logged"):
        watcher.is_clean(GRACE, False)
    launch = Launch(out, name="new").train()
    assert (watcher.is_clean(1, False), watcher.is_clean(GRACE, False)) == (None, False)
    launch.end()
    assert (watcher.is_clean(1, True), watcher.is_clean(10 * GRACE, True)) == (None, None)
    assert watcher.is_clean(1, False) is True


def test_plain_lines_say_each_thing_once(out, watcher, capsys):
    lines, launch = PlainLines(), Launch(out).train(late=1)
    for second in range(15):
        if second == 12:
            launch.hang(1)
        elif second < 12:
            launch.steps(1, late=1)
        lines.show(watcher.look(), "", watcher.now)
    said = [line[9:] for line in capsys.readouterr().out.splitlines() if line[9] != " "]
    starts = [
        "Run:",
        "running,",
        "Bottleneck:",
        "At",
        "Try:",
        "running,",
        "hung,",
        "Incident:",
        "Stack:",
        "Others:",
        "Try:",
    ]
    assert [line.split()[0] for line in said] == starts
    assert said[1].startswith("running, step 51 | 200.0 images/s | loss 0.5 | 100 ms: input 25%")
    assert said[6].endswith("| rank 1 in input, 61 s without a step")


def test_the_command_judges_a_log_as_it_is(out, command):
    launch = Launch(out).train().end()
    assert command("watch", out, "--until-end", "--wait", 0).status == 0
    launch.train().die(1)
    done = command("watch", out, "--until-end", "--wait", 0)
    assert done.status == 1 and "Rank 1 on host1 raised ValueError" in done.out


def test_a_launcher_that_logs_no_run_is_an_error_whatever_the_folder_holds(out, command):
    Launch(out).train().die(1)
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(0.2)"]) as launcher:
        done = command("watch", out, "--pid", launcher.pid, "--grace", 0, "--interval", 0.05)
    assert done.status == 2 and "no run of it was logged" in done.err and "ValueError" not in done.out


def test_bad_input_is_an_error(out, command):
    RankFile(out, log_version=99)
    for arguments, message in (
        ([out], "Upgrade"),
        (["-"], "stdin"),
        ([out, "--grace", "-1"], "--grace"),
        ([out, "--interval", "nan"], "--interval"),
    ):
        done = command("watch", *arguments)
        assert done.status == 2 and message in done.err


def watch(out, *options, **streams):
    words = [sys.executable, "-m", "tf_perfhooks", "watch", out, "--interval", "0.05", *options]
    return subprocess.Popen(words, stderr=subprocess.PIPE, env={**os.environ, "TERM": "xterm"}, **streams)


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--until-end"], 141)])
def test_a_closed_pipe_ends_it_while_it_has_nothing_to_say(out, options, status):
    with watch(out, *options, stdout=subprocess.PIPE) as process:
        assert b"is not there yet" in process.stdout.readline()
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (status, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_terminal_back(out, number):
    Launch(out).train()
    ours, theirs = pty.openpty()
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with watch(out, stdout=theirs, preexec_fn=interruptible) as process:
        shown = b""
        while b"Throughput" not in shown:
            assert select.select([ours], [], [], 60)[0]
            shown += os.read(ours, 1 << 16)
        process.send_signal(number)
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            shown += os.read(ours, 1 << 16) if select.select([ours], [], [], 0.1)[0] else b""
        assert (process.returncode, process.stderr.read().strip()) == (128 + number, b"")
    os.close(ours), os.close(theirs)
    left = shown.partition(b"\x1b[?1049l")[2]
    assert b"Throughput" in left and b"\x1b[?25h" in shown


@pytest.mark.parametrize(("last_line", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", 1)])
def test_it_follows_a_real_program_to_its_end(out, last_line, status):
    program = f"""
import os, sys, time
from tf_perfhooks import Profiler
for last in (False, True):
    with Profiler(sys.argv[1], backends=[], warmup_steps=1) as profiler:
        for step in profiler.steps(range(5)):
            if last and step == 3:
                {last_line}
    time.sleep(0 if last else 0.5)
"""
    with watch(out, "--until-end", "--grace", "0", stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        subprocess.run([sys.executable, "-c", program, out], timeout=60)
        said = process.communicate(timeout=60)[0].decode()
    assert process.returncode == status
    assert ("killed, step 3 of 5" if status else "complete, step 5 of 5") in said


def test_a_curves_range_is_that_of_its_steps_and_not_of_its_columns():
    values = np.array([1.0, 9.0, 2.0, 0.5, np.nan, 3.0])
    drawing = curves.drawn(Curve("loss", values, np.ones(6)), width=3, height=1)
    assert (drawing.low, drawing.high, drawing.rows[0][-1]) == (0.5, 9.0, "!")


def test_a_large_job_gets_a_new_loss_and_new_parts_within_its_period(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_RANKS_A_SECOND", 1)
    files = [NamedFile(tmp_path, rank, 3, token="t").segment() for rank in range(3)]
    watcher, seen = Follower(str(tmp_path)), []
    for second in range(8):
        for file in files:
            file.steps([0.1] * 10, loss=float(second))
        recent = watcher.refresh(second).recent
        seen.append((recent.step, recent.loss.values[-1], recent.summary.ranks[0].steps))
    assert seen == [(10 * n + 10, loss, n // 3 * 30 + 10) for n, loss in enumerate([0, 1, 1, 1, 4, 4, 4, 7])]
