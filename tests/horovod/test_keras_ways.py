"""Case 83 on two ranks: the late rank is named, and compute never takes in the wait for it."""

from pathlib import Path

import pytest

from tests.support import column, horovodrun, reasons
from tf_perfhooks import read_log


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras_ways")
    done = horovodrun(2, Path(__file__).parent / "workers" / "keras_ways.py", folder, timeout=240)
    assert "ProfilerWarning" not in done.stderr
    return folder


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("several-input", "input"),
        ("eager-input", "input"),
        ("second-input", "input"),
        ("several-backward", "compute"),
        ("eager-backward", "compute"),
    ],
)
def test_case_83_the_late_rank_is_named_with_its_cause(folder, run, cause):
    straggler = read_log(folder / run).summary()["diagnosis"]["straggler"]
    assert (straggler["rank"], straggler["cause"]) == (1, cause)


def test_where_communication_is_unknown_so_is_compute(folder):
    folder = folder / "second-backward"
    assert set(column(folder, "compute_time")) == {None}
    assert "first fit" in reasons(folder)["compute_time"]
    assert read_log(folder).summary()["diagnosis"] is None
