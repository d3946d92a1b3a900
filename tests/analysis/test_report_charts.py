"""The report's charts of parts and ranks over the steps."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.logs.writing import RankFile, write_job
from tf_perfhooks.analysis.report import Report

pytest.importorskip("plotly")

PARTS, HEAT = "Parts of a step", "How late each rank was"


def chart(path, title):
    """The one chart whose title starts so, or None."""
    html = Report([path]).html()
    titles = re.findall(r'<h3>([^<]*)</h3><div class="plot">', html)
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', html)[1])
    found = [{**figure, "title": name} for name, figure in zip(titles, figures) if name.startswith(title)]
    assert len(found) <= 1
    return found[0] if found else None


def stacked(path):
    return {trace["name"]: trace["y"] for trace in chart(path, PARTS)["data"]}


def test_a_straggler_that_moves_shows_with_its_own_part(tmp_path):
    input, compute = np.full((2, 40), 0.001), np.full((2, 40), 0.05)
    input[1, :20] += 0.03
    compute[0, 20:] += 0.02
    write_job(tmp_path, input, compute, 0.002)
    assert stacked(tmp_path) == {
        "input": [31] * 20 + [1] * 20,
        "compute": [50] * 20 + [70] * 20,
        "communication": [5] * 40,
        "host": [2] * 40,
    }
    [heat] = chart(tmp_path, HEAT)["data"]
    assert heat["z"] == [[0] * 20 + [20] * 20, [30] * 20 + [0] * 20]
    assert (heat["x"][0], heat["x"][20], heat["x"][-1]) == (0.5, 20.5, 40.5)


def test_one_late_rank_of_512_keeps_its_lateness_and_its_name(tmp_path):
    input = np.full((512, 20), 0.001)
    input[141] += 0.04
    found = chart(write_job(tmp_path, input, 0.05, 0.001), HEAT)
    [heat], axis = found["data"], found["layout"]["yaxis"]
    expected = np.zeros((64, 20))
    expected[17] = 40
    assert heat["z"] == expected.tolist()
    assert heat["customdata"][17] == [141] * 20
    assert axis["ticktext"][axis["tickvals"].index(16)] == "128\N{EN DASH}135"
    assert [(each["text"], each["y"]) for each in found["layout"]["annotations"]] == [("rank 141", 17)]


def test_bins_leave_out_the_warm_up_and_add_up_to_the_step(tmp_path):
    times = [30] * 5 + [0.1] * 1000
    compute = [29] * 5 + [0.09] * 500 + [None] * 500
    RankFile(tmp_path).train(times, warmup=5, compute_time=compute, host_time=0.01).end()
    assert stacked(tmp_path) == {
        "compute": [90] * 100 + [0] * 100,
        "host": [10] * 200,
        "not split": pytest.approx([0] * 100 + [90] * 100, abs=1e-6),
    }
    assert chart(tmp_path, HEAT) is None


def test_a_stall_flattens_neither_chart(tmp_path):
    host = np.full((2, 50), 0.001)
    host[0, 30] = 60
    write_job(tmp_path, 0.001, 0.093, host)
    assert chart(tmp_path, PARTS)["layout"]["yaxis"]["range"] == pytest.approx([0, 200])
    assert chart(tmp_path, HEAT)["data"][0]["zmax"] == pytest.approx(50)


def test_steps_that_a_rank_lacks_are_blank_and_not_on_time(tmp_path):
    for rank, steps in enumerate([20, 10, 20]):
        RankFile(tmp_path, rank, 3).train([0.1] * steps, compute_time=0.09, communication_time=0.01)
    assert chart(tmp_path, HEAT)["data"][0]["z"] == [[0] * 20, [0] * 10 + [None] * 10, [0] * 20]


def test_without_communication_only_input_and_host_tell_who_is_late(tmp_path):
    for rank, input in enumerate([0.0, 0.03]):
        RankFile(tmp_path, rank, 2).train([0.1] * 20, input_time=input, compute_time=0.1 - input, host_time=0)
    found = chart(tmp_path, HEAT)
    assert (found["data"][0]["z"], "input and host" in found["title"]) == ([[0] * 20, [30] * 20], True)


def test_step_times_alone_draw_neither_chart(tmp_path):
    for rank in range(2):
        RankFile(tmp_path, rank, 2).train([0.1 + rank / 100] * 20).end()
    assert (chart(tmp_path, PARTS), chart(tmp_path, HEAT)) == (None, None)


def test_a_log_of_the_first_release_has_both():
    folder = Path(__file__).parents[1] / "logs" / "fixtures" / "log_version_1"
    assert {"input", "compute"} <= set(stacked(folder))
    assert len(chart(folder, HEAT)["data"][0]["z"]) == 2
