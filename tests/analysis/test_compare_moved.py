"""`compare` names the stage or the op that moved, and only where the traces carry it."""

import numpy as np
import pytest
from click.testing import CliRunner

from tests.logs.writing import RankFile, line, write_job
from tf_perfhooks import read_log
from tf_perfhooks.analysis.compare import compare
from tf_perfhooks.cli.compare import command
from tf_perfhooks.records.causes import START, Op, Stage, Trace

STAGES = {"map(decode)": 20, "map(augment)": 30, "batch": 1}
OPS = {f"net/conv{index} (Conv2D)": 24 - 2 * index for index in range(12)}
FIRST, LAST = "net/conv0 (Conv2D)", "net/conv11 (Conv2D)"


def launch(folder, stages=STAGES, ops=OPS, input=None, compute=None, host=1, **metrics):
    """Times are in ms. A part takes as long as its stages or ops, unless it is given."""
    input, compute = (input or sum(stages.values())) / 1000, (compute or sum(ops.values())) / 1000
    file = RankFile(folder).train(
        [input + compute + host / 1000] * 50,
        input_time=input,
        compute_time=compute,
        host_time=host / 1000,
        **metrics,
    )
    trace = Trace(
        START,
        1,
        3,
        input + compute,
        sum(stages.values()) / 1000,
        [Stage(name, ms / 1000, ms / 1000) for name, ms in stages.items()],
        [Op(name, ops[name] / 1000) for name in sorted(ops, key=lambda name: -ops[name])[:10]],
        sum(ops.values()) / 1000,
    )
    file.log(*trace.to_record()).end()
    return folder


def names(base, new, **options):
    found = compare(base, new, **options)
    return [each["name"] for each in found["moved_stages"] + found["moved_ops"]]


@pytest.fixture
def base(tmp_path):
    return launch(tmp_path / "base")


def test_the_stage_that_moved_is_named_though_another_is_slowest(base, tmp_path):
    slow = launch(tmp_path / "slow", {**STAGES, "map(augment)": 90})
    new = launch(tmp_path / "new", {**STAGES, "map(augment)": 90, "map(decode)": 60})
    [stage] = compare(slow, new)["moved_stages"]
    assert stage == pytest.approx({"name": "map(decode)", "base": 0.02, "new": 0.06, "change": 0.04})
    assert compare(new, slow)["moved_stages"][0]["change"] == pytest.approx(-0.04)
    text = " ".join(CliRunner().invoke(command, [str(slow), str(new)]).output.split())
    assert "Stage map(decode), from 20 ms to 60 ms a step" in text


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"stages": {**STAGES, "map(blur)": 40}}, ["map(blur)"]),
        ({"stages": {**STAGES, "map(decode)": 70, "map(augment)": 70}}, ["map(decode)", "map(augment)"]),
        ({"stages": {"map(read)": 20, "map(augment)": 90, "batch": 1}}, ["map(augment)"]),
        ({"stages": {**STAGES, "map(decode)": 200}, "input": 80}, ["map(decode)"]),
        ({"ops": {**OPS, FIRST: 70}}, [FIRST]),
        ({"ops": {**OPS, LAST: 50}}, [LAST]),
        ({"ops": {name: 2 * ms for name, ms in OPS.items()}}, []),
        ({"stages": {name: 2 * ms for name, ms in STAGES.items()}}, []),
        ({"compute": 200}, []),
        ({"ops": {**OPS, FIRST: 70}, "compute": 156}, []),
        ({"ops": {**OPS, FIRST: 300}, "compute": 180}, []),
        ({"ops": {**OPS, FIRST: 70}, "compute": 156, "input": 100}, []),
        ({"stages": {}, "input": 100}, []),
        ({"ops": {**OPS, FIRST: 70}, "host": 5}, []),
        ({"ops": {**OPS, FIRST: 70}, "host": 2}, [FIRST]),
    ],
    ids=[
        "a new stage",
        "two stages",
        "one stage renamed and another slower",
        "partly hidden by prefetching",
        "an op",
        "an op that was too cheap to be listed",
        "all ops alike",
        "all stages alike",
        "the trace missed it",
        "only the trace is slower",
        "a hiccup in the trace",
        "another part moved",
        "no pipeline on one side",
        "Python slowed too",
        "Python slowed by next to nothing",
    ],
)
def test_what_is_named(base, tmp_path, change, expected):
    assert names(base, launch(tmp_path / "new", **change)) == expected


def test_layers_that_were_only_numbered_anew_are_not_blamed(tmp_path):
    base = launch(tmp_path / "base", ops={"conv2d": 5, "conv2d_1": 80, "dense": 10})
    new = launch(tmp_path / "new", ops={"conv2d": 5, "conv2d_1": 30, "conv2d_2": 80, "dense": 10})
    assert (compare(base, new)["moved"], names(base, new)) == ("compute", [])


def test_a_starved_job_moved_in_input_though_most_ranks_only_wait(tmp_path):
    write_job(tmp_path / "base", 0.001, np.full((4, 50), 0.05), 0.001)
    write_job(tmp_path / "new", np.array([[0.001]] * 3 + [[0.04]]), np.full((4, 50), 0.05), 0.001)
    for file in (tmp_path / "new").iterdir():
        trace = Trace(START, 1, 3, 0.096, 0.096, [Stage("map(decode)", 0.096, 0.096)])
        file.write_text(file.read_text().replace("\n", "\n" + line(*trace.to_record()), 1))
    assert read_log(tmp_path / "new").summary()["diagnosis"]["straggler"] is None
    assert compare(tmp_path / "base", tmp_path / "new")["moved"] == "input"


def test_a_worse_loss_has_no_stage(tmp_path):
    base, new = launch(tmp_path / "a", loss=1.0), launch(tmp_path / "b", {**STAGES, "batch": 50}, loss=2.0)
    assert (names(base, new), names(base, new, metric="loss")) == (["batch"], [])


def test_one_repeats_hiccup_does_not_change_the_name(base, tmp_path):
    for repeat, decode in enumerate([20, 200, 20]):
        launch(tmp_path / "new" / str(repeat), {**STAGES, "map(decode)": decode, "batch": 50}, input=100)
    assert names(base, tmp_path / "new") == ["batch"]


def test_noisy_traces_name_the_planted_op_and_no_other(tmp_path):
    rng, found = np.random.default_rng(0), []

    def noisy(folder, ops):
        traced = {name: ms * rng.lognormal(0, 0.2) for name, ms in ops.items()}
        return launch(tmp_path / folder, ops=traced, compute=sum(ops.values()))

    for pair, name in enumerate([*OPS] * 3):
        base, new = noisy(f"base{pair}", OPS), noisy(f"new{pair}", {**OPS, name: OPS[name] + 50})
        named = names(base, new)
        assert named in ([name], [])
        found += named
        assert names(base, noisy(f"all{pair}", {name: 1.3 * ms for name, ms in OPS.items()})) == []
    assert len(found) >= 33
