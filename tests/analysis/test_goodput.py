from contextlib import suppress

import msgspec
import pytest
from pytest import approx

from tests.logs.writing import RankFile
from tf_perfhooks import Profiler
from tf_perfhooks.analysis.goodput import goodput_of
from tf_perfhooks.analysis.presentation import goodput_text
from tf_perfhooks.logs.reading import read_run
from tf_perfhooks.records.health import ProcessInfo


class Launches:
    """Launches in one folder. A step takes 1 s, the set-up 2 s, and 10 s pass between launches."""

    def __init__(self, folder):
        self.folder, self.time, self.count = folder, 1000.0, 0

    def add(self, first=1, last=0, *, ends=False, hosts=None, down=10, epochs=None, **header):
        """`hosts` has each rank's host, with how far its clock is ahead."""
        hosts, self.count = hosts or {"a": 0}, self.count + 1
        self.time += down + 2
        for rank, (host, skew) in enumerate(hosts.items()):
            name = f"launch{self.count}"
            self.file = file = RankFile(
                self.folder,
                rank,
                len(hosts),
                time=self.time + skew,
                run_id=name,
                token=name,
                hostname=host,
                **header,
            )
            file.n = 0 if rank else first - 1  # only rank 0 restores
            file.segment(setup_time=2.0)
            for index in range(last - first + 1):
                file.time, file.n = file.time + 1, file.n + 1
                file.log([epochs[index] if epochs else 0, file.n], {"samples": 1, "step_time": 1.0})
            if ends:
                file.end()
        self.time += last - first + 1
        return self

    def goodput(self, run=-1):
        return goodput_of(read_run(self.folder, run))

    def counts(self, run=-1):
        found = self.goodput(run)
        return found and ([each.run for each in found.by_launch], found.steps, found.redone_steps)


@pytest.fixture
def log(tmp_path):
    return Launches(tmp_path)


def test_every_second_of_a_training_is_accounted_for(log):
    log.add(1, 70).add(51, 95).add(51, 118).add(101, 150)
    log.file.segment("eval").steps([1.0] * 4, mode="eval").end()
    found = log.goodput()
    assert (found.launches, found.steps, found.redone_steps) == (4, 150, 83)
    seconds = {"useful": 150, "redone": 83, "startup": 8, "eval": 4, "other": 0, "down": 30, "total": 275}
    assert msgspec.structs.asdict(found.seconds) == approx(seconds)
    assert found.share == approx(150 / 275)
    assert [each.lost_steps for each in found.by_launch] == [20, 45, 18, 0]
    assert log.counts(run=2) == ([1, 2], 95, 20)
    assert goodput_text.headline(found) == [
        ("Goodput", "55% of 4.58 min went into useful steps. 4 launches took 233 steps to advance by 150.")
    ]
    assert goodput_text.grids(found)[0].rows[1] == ["83 steps done again", "83 s", "30.2%"]


@pytest.mark.parametrize(
    ("launches", "expected"),
    [
        pytest.param([(1, 70)], None, id="one launch"),
        pytest.param([(1, 70, True), (1, 70, True)], None, id="a rerun"),
        pytest.param([(1, 70), (1, 150, True)], None, id="a rerun after a crash"),
        pytest.param([(1, 70), (51, 90), (1, 30)], None, id="a rerun after a resumed training"),
        pytest.param([(1, 70), (501, 600)], None, id="a checkpoint from elsewhere"),
        pytest.param([(1, 70, True), (72, 90)], None, id="a step beyond a clean end"),
        pytest.param([(1, 50, True), (51, 90, True), (51, 90)], None, id="a second fine-tuning"),
        pytest.param([(1, 50, True), (51, 90)], ([1, 2], 90, 0), id="a clean end, continued"),
        pytest.param([(1, 49), (51, 90)], ([1, 2], 90, 0), id="killed between saving and logging"),
        pytest.param([(1, 70), (51, 60)], ([1, 2], 60, 20), id="not caught up yet"),
        pytest.param(
            [(1, 0), (1, 70), (1, 0), (51, 90), (1, 0)], ([1, 2, 3, 4, 5], 90, 20), id="no first step"
        ),
        pytest.param([(1, 20), (1, 70), (51, 90)], ([1, 2, 3], 90, 40), id="died before a checkpoint"),
        pytest.param([(1, 70), (1, 30), (51, 90)], ([1, 2, 3], 90, 50), id="found no checkpoint once"),
        pytest.param([(1, 80), (1, 70), (51, 90)], ([2, 3], 90, 20), id="after an abandoned training"),
        pytest.param([(1, 20, True), (1, 70), (51, 90)], ([2, 3], 90, 20), id="after a short trial"),
    ],
)
def test_which_launches_are_one_training(log, launches, expected):
    for first, last, *ends in launches:
        log.add(first, last, ends=bool(ends))
    assert log.counts() == expected


def test_other_work_in_the_folder_is_left_out(log):
    log.add(1, 20).add(1, 70, down=86400).add(1, 60, model_name="other").add(1, 55, rate=0.1).add(51, 90)
    assert log.counts() == ([2, 5], 90, 20)


def test_a_resumed_launch_may_have_other_arguments(log):
    assert log.add(1, 70).add(51, 90, command=["train.py", "--resume"]).counts() == ([1, 2], 90, 20)


def test_a_loop_says_where_it_resumed(tmp_path):
    for first, last in ((0, 70), (50, 95), (50, 118), (100, 150)):
        with suppress(OSError), Profiler(tmp_path, warmup_steps=0, backends=[]) as profiler:
            profiler.continue_from(first)
            list(profiler.steps(range(first, last)))
            if last < 150:
                raise OSError
    found = goodput_of(read_run(tmp_path))
    assert (found.launches, found.steps, found.redone_steps) == (4, 150, 83)


def test_restored_weights_go_on_from_their_epoch(log):
    log.add(1, 25, epochs=[0] * 10 + [1] * 10 + [2] * 5).add(1, 5, epochs=[2] * 5)
    log.add(1, 13, epochs=[2] * 10 + [3] * 3).add(1, 10, epochs=[3] * 10)
    assert log.counts() == ([1, 2, 3, 4], 40, 13)
    assert [each.first_step for each in log.goodput().by_launch] == [1, 21, 21, 31]


@pytest.mark.parametrize(("pid", "startup", "down"), [(2, 14, 4), (1, 8, 10)])
def test_start_up_counts_from_the_start_of_a_new_process(log, pid, startup, down):
    log.add(1, 70).file.log(*ProcessInfo(1, 1006.0, 5.0, None).to_record())
    log.add(51, 90).file.log(*ProcessInfo(pid, 1086.0 if pid == 2 else 1006.0, 5.0, None).to_record())
    seconds = log.goodput().seconds
    assert (seconds.startup, seconds.down, seconds.total) == approx((startup, down, 128))


def test_a_hang_is_time_down(log):
    log.add(1, 70)
    log.file.time += 500
    log.file.log("SYSTEM", {"n": 70, "memory_bytes": 1})
    assert log.add(51, 90, down=600).goodput().seconds.down == approx(600)


def test_another_world_size_on_hosts_whose_clocks_disagree(log):
    found = (
        log.add(1, 70, hosts={"a": 0, "b": -300, "c": 200}).add(51, 90, hosts={"d": 900, "b": -300}).goodput()
    )
    assert [(each.world_size, each.first_step) for each in found.by_launch] == [(3, 1), (2, 51)]
    assert (found.seconds.down, found.seconds.total) == approx((10, 124))


@pytest.mark.parametrize(("hosts", "down"), [({"b": 0}, 10), ({"b": -300}, None), ({"b": 300, "c": 0}, None)])
def test_new_hosts_clocks_are_trusted_unless_they_are_seen_to_be_off(log, hosts, down):
    found = log.add(1, 70).add(51, 90, hosts=hosts).goodput()
    assert (found.seconds.down, found.seconds.redone, found.share is None) == (down, 20, down is None)
    assert ("clocks disagree" in goodput_text.headline(found)[0][1]) == (down is None)
