"""A small seeded part of the scoreboard, in one launch."""

import random
import sys
from pathlib import Path

import pytest

from benchmarks.score.cases import new_case
from benchmarks.score.judge import score
from benchmarks.score.launch import run_all
from tests.support import controller

pytest.importorskip("horovod")
pytestmark = pytest.mark.skipif(controller() != ["--gloo"], reason="the scoreboard launches with Gloo")
STYLES = {"starved": "estimator", "callback+nan": "keras"}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("board"), random.Random(1)
    cases = {folder / name: new_case(rng, name, "horovod", style, ranks=2) for name, style in STYLES.items()}
    for case in cases.values():
        case.work /= 10  # the troubles keep their size, and so stand out on a busy machine too
    run_all(cases, Path(sys.executable), Path(sys.executable), jobs=1)
    return folder


@pytest.mark.parametrize("scenario", STYLES)
def test_the_planted_troubles_are_named_with_a_gain(board, scenario):
    result, reasons, promises, _ = score(board / scenario)
    assert (result, reasons, len(promises)) == ("right", [], 1)
