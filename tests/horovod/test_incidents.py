"""Faults in real jobs under this environment's launcher, planted and scored as on the fault board."""

import importlib
import json

import pytest

from tests.support import ROOT, controller, perfhooks

LAUNCHER = "gloo" if controller() == ["--gloo"] else "mpich"


@pytest.fixture
def board(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("faults")


@pytest.mark.parametrize(
    ("fault", "launcher", "style", "site", "rank", "status", "words"),
    [
        ("generator", LAUNCHER, "keras", "generator", 1, "hung", "in generate"),
        ("exception", LAUNCHER, "estimator", "callback", 1, "failed", "ValueError: corrupt record"),
        ("sigkill", LAUNCHER, "keras", "callback", 1, "killed", "no last word"),
        ("uneven", LAUNCHER, "tape", "data", 0, "failed", "after step 10"),
        *[("op", "multiworker", "keras", "op", 1, "hung", "computation")] * (LAUNCHER == "gloo"),
    ],
)
def test_the_summary_leads_with_the_rank_the_step_and_how(
    board, tmp_path, fault, launcher, style, site, rank, status, words
):
    folder = tmp_path / "job"
    board.launch(board.Case(fault, launcher, style, rank=rank, step=10, site=site), folder)
    summary = json.loads(perfhooks("summary", folder / "logs", "--json").stdout)
    assert board.score(folder) == "right", (summary["incident"], (folder / "output.txt").read_text()[-3000:])
    assert (summary["status"], summary["incident"]["step"], summary["diagnosis"]) == (status, 10, None)
    text = " ".join(perfhooks("summary", folder / "logs").stdout.split())
    assert text.startswith(f"Incident Rank {rank} on ") and words in text.partition(" Run ")[0]
