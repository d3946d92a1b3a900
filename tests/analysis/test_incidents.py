"""The status and the incident, from logs as ranks on other hosts would leave them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.logs.writing import RankFile
from tests.support import perfhooks
from tf_perfhooks import read_log
from tf_perfhooks.analysis.compare import compare
from tf_perfhooks.analysis.report import Report
from tf_perfhooks.records import health, keys, stacks

GIB = 2**30
SHUT_DOWN = "Graph execution error:\nHorovod has been shut down. This was caused by an exception on one rank."
TIMED_OUT = "[gloo/transport/tcp/unbound_buffer.cc:84] Timed out waiting 30000ms for recv operation"
STACK = 'File "train.py", line 7, in read_shard'
IN_ALLREDUCE = 'File "/lib/site-packages/horovod/tensorflow/mpi_ops.py", line 9, in _allreduce'


class Rank(RankFile):
    """A rank with heartbeats. Each host's clock is four minutes behind the one before."""

    def __init__(self, folder, rank, size, steps, pid=1, identity=None, **options):
        super().__init__(folder, rank, size, time=time.time() - 240 * rank, **{"token": "launch", **options})
        self.event(health.ProcessInfo(pid, None, 5.0, None, identity))
        if steps:
            self.train(
                [0.1] * steps, input_time=0.01, compute_time=0.09, communication_time=0.0, host_time=0.0
            )

    def event(self, event):
        return self.log(*event.to_record())

    def beats(self, seconds, phase, activity="train", **more):
        for age in range(5, seconds + 1, 5):
            self.time += 5
            self.log(
                "SYSTEM", {"n": self.n, **health.Heartbeat(activity, phase, age, 60.0, **more).to_data()}
            )
        return self

    def stalls(self, seconds, phase, activity="train", stack=STACK, is_hang=False):
        self.beats(seconds, phase, activity)
        return self.event(health.Stall(is_hang, self.n, activity, phase, seconds, stack))

    def hangs(self, phase, **options):
        return self.stalls(60, phase, is_hang=True, **options)

    def raises(self, message, name="UnknownError"):
        return self.event(health.Death("exception", self.n, "train", None, name, message, STACK))

    def dumps(self, cause, head=""):
        text = f'{head}Thread 0x1 (most recent call first):\n  File "train.py", line 3 in spin\n'
        stacks.dump_path(self.path, self.run_id, cause).write_text(text)
        return self

    def silent(self, seconds=600):
        for path in self.path.parent.glob(f"{self.path.stem}.{self.run_id}.*"):
            os.utime(path, (time.time() - seconds,) * 2)
        os.utime(self.path, (time.time() - seconds,) * 2)
        return self

    def terminated(self):
        return self.dumps("terminated").silent()


@pytest.fixture
def job(tmp_path):
    def make(*steps, size=None):
        return [Rank(tmp_path, rank, size or len(steps), count) for rank, count in enumerate(steps)]

    return make


def verdict(folder, *keys):
    summary = read_log(folder).summary()
    incident = summary["incident"] or {}
    return (summary["status"], *(incident.get(key) for key in ("kind", "rank", *keys)))


@pytest.mark.parametrize("phase", ["input", "compute", "host"])
def test_a_hang_is_of_the_rank_that_is_not_in_the_collective(job, tmp_path, phase):
    for each in job(49, 49, 49):
        each.hangs(phase if each.rank == 1 else "communication")
    found = verdict(tmp_path, "hostname", "step", "phase", "stack", "waiting")
    assert found == ("hung", "hang", 1, "host1", 50, phase, STACK, [0, 2])


def test_a_hang_stays_the_incident_after_the_job_is_ended(job, tmp_path):
    zero, one = job(49, 49)
    zero.hangs("communication").raises("Deadline exceeded").terminated()
    one.hangs("input").terminated()
    assert verdict(tmp_path) == ("hung", "hang", 1)


def test_a_timeout_of_the_others_shows_a_hang_before_hang_after(job, tmp_path):
    zero, one = job(49, 49)
    zero.stalls(30, "communication").raises(TIMED_OUT)
    one.stalls(30, "input").terminated()
    assert verdict(tmp_path, "phase", "stack") == ("hung", "hang", 1, "input", STACK)


@pytest.mark.parametrize(
    ("message", "kind"),
    [(SHUT_DOWN, "hang"), ("Collective ops is aborted by: Connection reset by peer", "killed")],
)
def test_a_closed_connection_shows_a_kill_however_late_it_is_noticed(job, tmp_path, message, kind):
    zero, one = job(49, 49)
    zero.silent()
    one.stalls(30, "communication").raises(message)
    assert verdict(tmp_path)[1:] == (kind, 0)


def test_workers_with_clocks_apart_are_one_job_before_their_first_step(tmp_path):
    zero, one = (Rank(tmp_path, rank, 2, 0, token=f"{keys.ADDRESS_TOKEN_PREFIX}a") for rank in range(2))
    zero.raises("Collective ops is aborted")
    one.raises("corrupt record")
    assert verdict(tmp_path) == ("failed", "exception", 1)


@pytest.mark.parametrize("phases", [("communication", "communication"), ("input", "input"), (None, None)])
def test_ranks_that_hang_alike_name_nobody(job, tmp_path, phases):
    for each, phase in zip(job(9, 9), phases):
        each.hangs(phase)
    assert verdict(tmp_path) == ("hung", "hang", None)


def test_a_stack_shows_who_waits_in_a_callbacks_collective(job, tmp_path):
    zero, one = job(9, 9)
    zero.hangs("host")
    one.hangs("host", stack=IN_ALLREDUCE)
    assert verdict(tmp_path) == ("hung", "hang", 0)


@pytest.mark.parametrize("activity", ["checkpoint", "eval", "pause", "compile", "idle"])
@pytest.mark.parametrize("phase", ["communication", "input", None])
def test_waiting_for_a_rank_at_work_is_no_hang(job, tmp_path, activity, phase):
    zero, one = job(9, 9)
    zero.stalls(90, "host", activity)
    one.hangs(phase)
    assert verdict(tmp_path) == ("running", None, None)
    assert "Rank 0 had been" in read_log(tmp_path).summary()["notes"][0]


def test_a_rank_whose_heartbeat_stops_while_the_others_wait_is_frozen(job, tmp_path):
    zero, one, two = job(9, 9, 9)
    one.beats(5, "communication").silent()
    zero.hangs("communication"), two.hangs("communication")
    assert verdict(tmp_path, "frozen") == ("hung", "hang", 1, True)


@pytest.mark.parametrize(("heard_for", "kind"), [(0, "hang"), (30, "killed")])
def test_after_a_long_wait_and_an_error_the_heartbeat_tells_frozen_from_killed(
    job, tmp_path, heard_for, kind
):
    zero, one = job(9, 9)
    zero.stalls(30, "communication").raises(SHUT_DOWN)
    one.beats(heard_for, "compute").silent()
    assert verdict(tmp_path)[1:] == (kind, 1)


@pytest.mark.parametrize("is_hang", [False, True])
def test_a_worker_that_the_strategy_gives_up_on_was_killed(job, tmp_path, is_hang):
    zero, one = job(9, 9)
    zero.stalls(100, "communication", is_hang=is_hang)
    zero.raises("Collective ops is aborted by: Task /job:worker/replica:0/task:1 heartbeat timeout.")
    one.silent()
    assert verdict(tmp_path) == ("killed", "killed", 1)


def test_a_held_gil_is_a_hang_only_after_hang_after(job, tmp_path):
    (only,) = job(9)
    only.dumps("frozen").silent(20)
    assert verdict(tmp_path) == ("running", None, None)
    only.silent(100)
    assert verdict(tmp_path, "stack") == ("hung", "hang", 0, 'File "train.py", line 3, in spin')


def test_a_recovered_hang_is_the_cause_of_its_stall(job, tmp_path):
    for each, phase in zip(job(30, 30), ("communication", "input")):
        each.hangs(phase, stack=f"{STACK}{each.rank}")
        each.steps([70.0], **{f"{phase}_time": 69.9}).event(health.Recovery(30, 70.0)).steps([0.1] * 5)
    assert verdict(tmp_path) == ("running", None, None)
    stalls = read_log(tmp_path).summary()["wall_time"]["stalls"]
    assert stalls["steps"] == [
        {"step": 31, "seconds": 70.0, "cause": "input", "rank": 1, "stack": f"{STACK}1"}
    ]
    assert f"{STACK}1" in perfhooks("summary", tmp_path).stdout


def test_an_exception_comes_before_the_errors_and_signals_that_follow(job, tmp_path):
    zero, one, two, _ = job(50, 49, 50, 50)
    zero.raises(SHUT_DOWN), two.terminated()
    one.raises("Connection reset by peer", "ConnectionResetError")
    message = "ConnectionResetError: Connection reset by peer"
    assert verdict(tmp_path, "step", "message") == ("failed", "exception", 1, 50, message)


def test_an_error_on_all_ranks_is_shown_and_names_nobody(job, tmp_path):
    for each in job(5, 5):
        each.raises("NaN loss", "ValueError")
    assert verdict(tmp_path, "message") == ("failed", "exception", None, "ValueError: NaN loss")


def test_a_program_that_goes_on_after_an_exception_is_running(job, tmp_path):
    job(5)[0].raises("oops").train([0.1])
    assert verdict(tmp_path) == ("running", None, None)


def test_a_crash_is_the_ranks_own(job, tmp_path):
    zero, one = job(5, 5)
    zero.silent(), one.dumps("crashed", "Fatal Python error: Segmentation fault\n\n").silent()
    assert verdict(tmp_path, "message") == ("stopped", "signal", 1, "SIGSEGV")


def test_the_rank_without_a_last_word_was_killed(job, tmp_path):
    zero, one, two = job(9, 9, 9)
    zero.raises(SHUT_DOWN), one.silent(), two.terminated()
    assert verdict(tmp_path, "out_of_memory") == ("killed", "killed", 1, False)


@pytest.mark.parametrize(("steps", "rank"), [((50, 49), 1), ((50, 50), None), ((50, 49, 49), None)])
def test_where_all_are_killed_only_a_missing_step_names_one(job, tmp_path, steps, rank):
    for each in job(*steps):
        each.silent()
    assert verdict(tmp_path) == ("killed", "killed", rank)


def test_a_job_that_is_killed_during_a_checkpoint_names_nobody(job, tmp_path):
    zero, one = job(49, 50)
    zero.beats(20, "host", "checkpoint").silent(), one.beats(20, "communication").silent()
    assert verdict(tmp_path) == ("killed", "killed", None)


@pytest.mark.parametrize(
    ("free", "is_likely"), [((0.3, 0.2), True), ((6, 2.5), True), ((2.5, 2.5), False), ((15, 10), False)]
)
def test_a_kill_near_the_memory_limit_is_likely_for_memory(job, tmp_path, free, is_likely):
    zero, one = job(9, 9)
    for each in free:
        zero.beats(5, "communication", memory_limit=16 * GIB, memory_free=12 * GIB)
        one.beats(5, "compute", memory_limit=16 * GIB, memory_free=int(each * GIB))
    zero.raises(SHUT_DOWN), one.silent()
    summary = read_log(tmp_path).summary()
    assert summary["incident"]["rank"] == 1 and summary["system"] == {}
    assert ("likely out-of-memory kill" in summary["incident"]["finding"]) == is_likely


def test_a_signal_to_all_names_nobody_and_keeps_the_diagnosis(job, tmp_path):
    zero, one = job(50, 50)
    zero.terminated(), one.raises(SHUT_DOWN).terminated()
    assert verdict(tmp_path, "message") == ("stopped", "signal", None, "SIGTERM")
    assert read_log(tmp_path).summary()["diagnosis"]["bottleneck"] == "compute"


def test_a_signal_to_one_rank_names_it(job, tmp_path):
    zero, one = job(50, 50)
    zero.raises(SHUT_DOWN), one.terminated()
    assert verdict(tmp_path) == ("stopped", "signal", 1)


@pytest.mark.parametrize("short", [0, 1])
def test_a_rank_that_runs_out_of_data_fails_the_job(job, tmp_path, short):
    ranks = job(60, 60)
    ranks[short].end(steps=60)
    assert verdict(tmp_path) == ("running", None, None)
    ranks[1 - short].hangs("communication")
    assert verdict(tmp_path) == ("hung", "early_exit", short)
    ranks[1 - short].raises(SHUT_DOWN)
    assert verdict(tmp_path, "step") == ("failed", "early_exit", short, 60)


def test_waiting_in_the_next_fit_for_a_rank_between_two_is_no_hang(job, tmp_path):
    zero, one = job(60, 60)
    zero.end(steps=60), one.end(steps=60).segment().hangs("communication", activity="setup")
    assert verdict(tmp_path) == ("running", None, None)
    one.raises(SHUT_DOWN)
    assert verdict(tmp_path) == ("failed", "early_exit", 0)


def test_a_rank_that_ran_short_may_wait_in_the_collective_of_its_epochs_end(job, tmp_path):
    zero, one = job(60, 60)
    zero.hangs("communication")
    one.hangs("host", stack=f'File "callbacks.py", line 1, in on_epoch_end\n{IN_ALLREDUCE}')
    assert verdict(tmp_path, "step") == ("hung", "early_exit", 1, 60)


def test_an_elastic_resize_is_no_failure(job, tmp_path):
    for each in job(9, 9):
        each.raises("", "HostsUpdatedInterrupt")
    assert verdict(tmp_path) == ("running", None, None)


def test_a_rank_is_not_blamed_for_being_the_only_one_with_a_log(job, tmp_path):
    (only,) = job(9, size=4)
    assert verdict(tmp_path) == ("running", None, None)
    only.silent()
    assert verdict(tmp_path) == ("killed", "killed", None)
    only.hangs("communication")
    assert verdict(tmp_path) == ("hung", "hang", None)
    only.raises(SHUT_DOWN).terminated()
    assert verdict(tmp_path)[2] is None


def test_a_log_that_was_cut_is_no_kill(job, tmp_path):
    zero, one = job(50, 20)
    zero.end(steps=50), one.silent()
    assert verdict(tmp_path) == (None, None, None)


def test_a_relaunch_that_hangs_before_its_first_step_is_the_run_to_show(job, tmp_path):
    job(9)[0].end()
    Rank(tmp_path, 0, 1, 0, run_id="b").hangs(None, activity="setup")
    assert verdict(tmp_path, "activity", "step") == ("hung", "hang", 0, "setup", None)


def test_a_profiler_that_was_never_used_is_no_run(job, tmp_path):
    job(9)[0].end()
    Rank(tmp_path, 0, 1, 0, run_id="b").event(health.Death(health.UNUSED, 0, "setup"))
    assert read_log(tmp_path).runs == 1


@pytest.mark.parametrize(("skew", "status"), [(-600, "running"), (600, "running"), (-86400, "killed")])
def test_a_fresh_file_is_running_unless_its_records_are_older_than_any_skew(tmp_path, skew, status):
    only = Rank(tmp_path / "a", 0, 1, 0)
    only.time += skew
    only.train([0.1] * 5)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert verdict(tmp_path / "b")[0] == status


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of other processes")
def test_on_the_writers_machine_its_process_decides(tmp_path):
    source = "from tf_perfhooks.core.process import identity; print(identity(), flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            Rank(tmp_path, 0, 1, 9, child.pid, child.stdout.readline().decode().strip())
            assert verdict(tmp_path) == ("running", None, None)
        finally:
            child.send_signal(signal.SIGKILL)
    assert verdict(tmp_path) == ("killed", "killed", 0)


def test_an_earlier_releases_log_is_complete_or_unknown(tmp_path):
    log = RankFile(tmp_path).train([0.1] * 5)
    assert verdict(tmp_path) == (None, None, None)
    log.end()
    assert verdict(tmp_path) == ("complete", None, None)


def test_every_command_leads_with_the_incident_as_text_and_without_secrets(tmp_path):
    Rank(tmp_path / "base", 0, 1, 50).end()
    zero, one = (Rank(tmp_path / "new", rank, 2, 50) for rank in range(2))
    zero.raises(SHUT_DOWN)
    one.raises("<b>bad\x1b[2J</b> at https://me:hunter2pass@example.com/x", "ValueError")
    text, page = perfhooks("summary", tmp_path / "new").stdout, Report([tmp_path / "new"]).html()
    assert text.startswith("Incident    Rank 1 on host1 raised ValueError at step 51.")
    assert STACK in text and "Rank 0 only waited" in text
    assert page.index("Rank 1 on host1 raised") < page.index("Throughput") and "<b>bad" not in page
    for each in (text, page):
        assert "hunter2pass" not in each and "\x1b[2J" not in each and "mixed precision" not in each
    listed = json.loads(perfhooks("runs", tmp_path, "--json").stdout)["runs"]
    assert sorted(run["status"] for run in listed) == ["complete", "failed"]
    assert "Rank 1 on host1 raised ValueError" in compare(tmp_path / "base", tmp_path / "new")["reason"]
