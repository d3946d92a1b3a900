"""Troubles in one real launch of two ranks. A busy machine may add findings, so each test picks its own."""

from pathlib import Path

import pytest

from tests.support import horovodrun
from tf_perfhooks import read_log


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    horovodrun(2, Path(__file__).parent / "workers" / "findings.py", folder)
    return lambda name, kind: [
        each for each in read_log(folder / name).summary()["findings"] if each["kind"] == kind
    ]


def test_the_same_slow_map_on_every_rank_is_nobodys_fault(findings):
    found = findings("starved", "bottleneck")[0]
    assert (found["rank"], found["part"], found["name"]) == (None, "input", "map(decode)")
    assert "prefetch" not in found["advice"]
    assert "input" not in [each["part"] for each in findings("starved", "straggler")]


def test_a_rank_that_saves_is_named_with_its_callback(findings):
    found = findings("saves", "stalls")[0]
    assert (found["rank"], found["part"], found["name"]) == (0, "host", "Saver.on_train_batch_end")


def test_a_rank_that_validates_alone_is_named(findings):
    assert ("evaluation", 0) in [
        (each["activity"], each["rank"]) for each in findings("validates", "overhead")
    ]


def test_a_function_that_is_traced_again_is_named_with_its_cost(findings):
    (found,) = findings("retraces", "retracing")
    assert (found["rank"], found["count"]) == (None, 7) and found["seconds"] > 0.35


def test_a_straggler_that_moves_is_followed(findings):
    found = {each["rank"]: each for each in findings("moves", "straggler") if each["part"] == "compute"}
    assert (found[0]["last_step"], found[1]["first_step"]) == pytest.approx((32, 33), abs=3)


def test_a_sequences_own_turnover_is_named(findings):
    found = [(each["activity"], each["name"]) for each in findings("sequence", "overhead")]
    assert ("turnover", "Batches.on_epoch_end") in found


def test_a_slowdown_a_leak_and_a_nan_are_told_apart(findings):
    (nan,), (leak,), (slower,) = (
        findings("slower", kind) for kind in ("non_finite", "memory_growth", "slowdown")
    )
    assert (nan["rank"], nan["first_step"]) == (1, 20)
    assert (leak["rank"], leak["bytes_per_step"]) == (1, pytest.approx(4 * 2**20, rel=0.25))
    assert leak["seconds_left"] > 0
    assert (slower["part"], slower["first_step"]) == ("compute", pytest.approx(33, abs=3))
