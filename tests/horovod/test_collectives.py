"""Time blocked in any collective is communication, wherever it is in the step and wherever the marks are."""

import os
from pathlib import Path

import pytest

from tests.support import column, horovodrun
from tf_perfhooks import read_log


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collectives")
    variables = {**os.environ, "TF_XLA_FLAGS": "--tf_xla_cpu_global_jit"}
    done = horovodrun(2, Path(__file__).parent / "workers" / "collectives.py", folder, env=variables)
    assert "ProfilerWarning" not in done.stderr
    return folder


@pytest.mark.parametrize(
    "step",
    [
        *("alltoall", "gather_and_scatter", "batch_norm", "nested"),
        *("marks_after_the_loss", "marks_after_the_allreduce", "marks_before_the_allreduce"),
    ],
)
def test_cases_79_and_80_the_rank_that_computes_slowly_is_named(folder, step):
    straggler = read_log(folder / step).summary()["diagnosis"]["straggler"]
    assert (straggler["rank"], straggler["cause"]) == (1, "compute")
    assert straggler["lateness"] == pytest.approx(0.04, rel=0.2)


def test_a_collective_that_nothing_needs_is_not_started(folder):
    assert None not in column(folder / "unused", "communication_time")


def test_case_84_automatic_clusters_and_compression_leave_compute_as_compute(folder):
    shares = read_log(folder / "clustered").summary()["breakdown"]
    assert shares["compute"] > shares["communication"]
