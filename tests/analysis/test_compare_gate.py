"""What the gate lets through, what it stops, and what it declines to judge."""

import json
import math

import numpy as np
import pytest
from click import BadParameter
from click.testing import CliRunner

from tests.logs.writing import RankFile, correlated, line, save, write_results
from tf_perfhooks import Profiler
from tf_perfhooks.analysis.compare import compare
from tf_perfhooks.cli.compare import command
from tf_perfhooks.core.errors import InputError

STEPS = [0.1] * 80


@pytest.fixture
def base(tmp_path):
    RankFile(tmp_path / "base", run_id="base").train(STEPS, loss=1.0).end()
    return tmp_path / "base"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def gate(*arguments):
    done = CliRunner().invoke(
        command, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False
    )
    return done.return_value, " ".join(done.output.split())


def test_case_73_a_real_crash_fails_the_gate(base, new):
    with pytest.raises(OverflowError), Profiler(new, batch_size=10, warmup_steps=0, backends=[]) as profiler:
        for step in profiler.steps(range(1, 81)):
            profiler.log(loss=math.exp(1000 if step == 61 else 0))
    status, text = gate(base, new)
    assert status == 1 and "failed: the new run did not finish" in text and "at step 61" in text
    assert gate(base, new, "--markdown")[1].startswith("### Failed: the new run did not finish")


@pytest.mark.parametrize(
    ("steps", "loss", "reason"), [(60, 1.0, "on rank 1"), (80, math.nan, "at step 1 on rank 1")]
)
def test_case_73_one_rank_of_several_is_enough(base, new, steps, loss, reason):
    RankFile(new, 0, 2).train(STEPS, loss=1.0).end()
    other = RankFile(new, 1, 2).train(STEPS[:steps], loss=loss)
    if steps == 80:
        other.end()
    found = compare(base, new)
    assert found["verdict"] == "failed" and reason in found["reason"]


def test_a_profiler_on_one_rank_or_a_base_that_crashed_is_no_failure(base, new):
    RankFile(new, 0, 2).train(STEPS, samples=5).end()
    RankFile(base, run_id="cut", time=2000.0).train(STEPS[:60])
    found = compare(base, new)
    assert found["verdict"] == "same" and "The base side has 1 incomplete run." in found["notes"]


ONCE, FOR_GOOD = [1.0] * 40 + [math.nan] + [1.0] * 39, [1.0] * 40 + [math.inf] * 40


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({"loss": 1.0}, {"loss": ONCE}, "loss was NaN or infinite at step 41"),
        ({"loss": ONCE}, {"loss": FOR_GOOD}, "loss was NaN or infinite at step 41"),
        ({"loss": 1.0}, {"loss": np.logspace(0, 9, 80)}, "loss rose from 1 to"),
        ({"dice": 1.0}, {"dice": FOR_GOOD}, "dice was NaN"),
        ({"loss": ONCE}, {"loss": ONCE}, None),
        ({"loss": 1.0}, {"loss": 1.0, "precision": FOR_GOOD, "loss_scale": FOR_GOOD}, None),
    ],
)
def test_case_73_divergence(tmp_path, before, after, reason):
    for side, columns in (("base", before), ("new", after)):
        RankFile(tmp_path / side).train(STEPS, **columns).end()
    found = compare(tmp_path / "base", tmp_path / "new")
    assert found["verdict"] == ("failed" if reason else "same") and (reason or "") in str(found["reason"])


def test_case_73_a_repeat_that_crashed_is_named(base, new):
    RankFile(new / "0").train(STEPS).end()
    RankFile(new / "1").train(STEPS[:3])
    assert f"{new / '1'} did not finish" in compare(base, new)["reason"]


@pytest.mark.parametrize(
    "variants",
    [{"a": [9, 9], "b": [None, None]}, {"a": [None], "b": [None]}, {"b": [9, None]}, {"a": [9], "c": [None]}],
    ids=["every repeat", "every variant", "one repeat", "a new variant"],
)
def test_case_73_a_sweep_with_a_failed_variant(tmp_path, variants):
    base = write_results(tmp_path / "base", {"a": [9, 9], "b": [9, 9]})
    status, text = gate(base, write_results(tmp_path / "new", variants))
    assert status == 1 and "Verdict failed" in text and "did not exit with 0" in text


def test_case_73_a_sweep_that_was_cut_off(tmp_path):
    base = write_results(tmp_path / "base", {"a": [9], "b": [9]})
    planned = {"variants": ["a", "b"], "repeats": 1}
    found = compare(base, write_results(tmp_path / "new", {"a": [9]}, complete=False, planned=planned))
    assert [each["verdict"] for each in (found, *found["variants"])] == ["failed", "same", "failed"]


@pytest.mark.parametrize(
    ("base_ends", "steps", "verdict"), [(True, 60, "failed"), (False, 60, "same"), (False, 0, "failed")]
)
def test_case_73_another_writers_log_fails_only_on_proof(tmp_path, base_ends, steps, verdict):
    lines = [line("PARAMETER", {"lr": 1}), *(line(n, {"ips": 100}) for n in range(80))]
    base = save(tmp_path / "base.log", "".join(lines) + base_ends * line([], {"ips": 100}))
    found = compare(base, save(tmp_path / "new.log", "".join(lines[: 1 + steps])))
    assert found["verdict"] == verdict and any(f"after {steps} steps" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("today", "verdict"),
    [
        (lambda run: run, "failed"),
        (lambda run: run.segment(), "failed"),
        (lambda run: run.segment().end(), "failed"),
        (lambda run: run.segment("eval").steps(STEPS, mode="eval").end().segment(), "failed"),
        (lambda run: run.segment("eval").steps(STEPS, mode="eval").end(), "same"),
        (lambda run: run.segment("predict"), "same"),
    ],
    ids=["before training", "in step 1", "no data", "after an evaluation", "an evaluation", "a prediction"],
)
def test_case_74_yesterdays_run_does_not_stand_in_for_a_dead_launch(base, new, today, verdict):
    RankFile(new, run_id="yesterday").train(STEPS).end()
    today(RankFile(new, run_id="today", time=90_000.0))
    RankFile(new, run_id="later", time=95_000.0).segment("eval").steps(STEPS, mode="eval").end()
    assert compare(base, new)["verdict"] == verdict
    assert compare(base, new, new_run=1)["verdict"] == "same"


def test_case_74_a_real_launch_that_dies_in_step_1(base, new):
    RankFile(new).train(STEPS).end()
    with pytest.raises(OverflowError), Profiler(new, batch_size=10, backends=[]) as profiler:
        for _ in profiler.steps(range(80)):
            math.exp(1000)
    status, text = gate(base, new)
    assert status == 1 and "never trained" in text


def test_case_74_a_launch_of_which_only_rank_1_wrote(tmp_path, new):
    for folder in (tmp_path / "base", new):
        for rank in (0, 1):
            RankFile(folder, rank, 2, token="yesterday").train(STEPS).end()
    RankFile(new, 1, 2, run_id="b", token="today", time=90_000.0).segment()
    assert compare(tmp_path / "base", new)["verdict"] == "failed"


@pytest.mark.parametrize("steps", [3, 10, 25])
def test_case_75_few_steps_settle_a_large_change(tmp_path, steps):
    rng = np.random.default_rng(steps)
    for name, seconds in (("base", 0.1), ("equal", 0.1), ("slow", 0.3)):
        RankFile(tmp_path / name).train(correlated(rng, steps, seconds)).end()
    assert gate(tmp_path / "base", tmp_path / "slow")[0] == 1
    assert compare(tmp_path / "slow", tmp_path / "base")["verdict"] == "faster"
    assert compare(tmp_path / "base", tmp_path / "equal")["verdict"] in ("same", "inconclusive")


def launch(folder, seconds, cpus=2, rank=0, size=1, **percentages):
    sample = {"cpu": 100, "other_cpu": 1, "steal": 0, "cpu_wait": 0, **percentages}
    run = RankFile(folder, rank, size, run_id=str(folder), cpu_info={"affinity": cpus}).train([seconds] * 80)
    run.log("SYSTEM", {"n": 80, **{f"{key}_percent": value for key, value in sample.items()}}).end()
    return folder


CROWDED = {"cpu": 66, "other_cpu": 133, "cpu_wait": 33}


@pytest.mark.parametrize(
    ("load", "named"),
    [
        (CROWDED, "other processes took 1.3 of its 2 CPUs"),
        ({"other_cpu": 100}, "other processes took 1.0"),
        ({"cpu": 65, "steal": 35}, "steal time"),
        ({"cpu": 65, "quota_throttled": 35}, "quota"),
    ],
)
@pytest.mark.parametrize("metric", ["throughput", "step_time"])
def test_case_76_other_load_is_named_and_never_blamed_on_the_change(tmp_path, load, named, metric):
    quiet, busy = launch(tmp_path / "quiet", 0.1), launch(tmp_path / "busy", 0.15, **load)
    for sides, name in (((quiet, busy), "new"), ((busy, quiet), "base"), ((busy, busy), "base and new")):
        found = compare(*sides, metric=metric)
        if name != "base and new" or "quota" not in named:
            assert found["verdict"] == "inconclusive" and f"disturbed the {name} side" in found["reason"]
            assert any(named in note for note in found["notes"])
    assert compare(quiet, launch(tmp_path / "far", 0.4, **load), metric=metric)["verdict"] == "slower"
    assert compare(busy, launch(tmp_path / "slow", 0.2), metric=metric)["verdict"] == "slower"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({"cpus": 64}, {"cpus": 64, "other_cpu": 300}),
        ({"cpu": 2}, {"cpu": 2, "other_cpu": 190, "cpu_wait": 1}),
        ({"quota_throttled": 50}, {"quota_throttled": 70}),
        ({"cpu": 190, "cpu_wait": 300}, {"cpu": 190, "cpu_wait": 500}),
    ],
    ids=["quiet", "a large host", "no need of CPUs", "the same quota", "the job's own threads"],
)
def test_case_76_load_that_cannot_explain_a_fifth_does_not_hide_it(tmp_path, before, after):
    base, new = launch(tmp_path / "base", 0.1, **before), launch(tmp_path / "new", 0.12, **after)
    assert compare(base, new)["verdict"] == "slower"


def test_case_76_load_beside_one_rank_slows_the_job(tmp_path):
    for rank in (0, 1):
        launch(tmp_path / "base", 0.1, rank=rank, size=2)
        launch(tmp_path / "new", 0.15, rank=rank, size=2, **(CROWDED if rank else {}))
    assert compare(tmp_path / "base", tmp_path / "new")["new"]["load"]["others"] == 1.33


def test_case_76_single_launches_get_an_allowance_and_repeats_need_none(tmp_path):
    for repeat in range(3):
        for side, seconds in (("base", 0.1), ("new", 0.107)):
            launch(tmp_path / side / str(repeat), seconds + repeat / 10_000)
    single = tmp_path / "base/0", tmp_path / "new/0"
    assert "single launches" in compare(*single)["reason"]
    assert (gate(*single)[0], gate(*single, "--strict")[0], gate(single[0], single[0], "--strict")[0]) == (
        0,
        1,
        0,
    )
    assert compare(tmp_path / "base", tmp_path / "new")["verdict"] == "slower"


@pytest.mark.parametrize(
    ("factors", "steps", "verdict"),
    [
        ((1, 1, 3), "201 to 300", "slower"),
        ((1, 50, 1), "101 to 200", "slower"),
        ((30, 1, 1), "101 to 300", "slower"),
        ((1, 1.3, 1.3), "101 to 300", "inconclusive"),
    ],
)
def test_case_77_a_change_of_speed_in_mid_run(base, new, factors, steps, verdict):
    RankFile(new).train(np.repeat(factors, 100) * np.random.default_rng(0).normal(0.1, 0.001, 300)).end()
    found = compare(base, new)
    assert found["verdict"] == verdict and -1 < found["low"] < found["change"] < found["high"] < 0
    assert 100 / max(factors) < found["new"]["low"] < found["new"]["high"] < 100
    assert any("speed changed in mid-run" in note and steps in note for note in found["notes"])


def test_case_77_a_slow_first_epoch_on_both_sides_hides_nothing(tmp_path):
    for side, factor in (("base", 1), ("new", 1.1)):
        RankFile(tmp_path / side).train(np.repeat([0.3, 0.1, 0.1], 50) * factor).end()
    assert compare(tmp_path / "base", tmp_path / "new")["verdict"] == "slower"


@pytest.mark.parametrize("seed", range(10))
def test_case_77_no_bound_is_impossible_and_noise_is_no_change_of_speed(tmp_path, base, new, seed):
    rng = np.random.default_rng(seed)
    for repeat in range(1 + seed % 2):
        RankFile(new / str(repeat)).train(rng.lognormal(rng.normal(), 3, 12)).end()
    found = compare(base, new)
    assert found["low"] > -1 and found["new"]["low"] > 0
    RankFile(tmp_path / "steady").train(correlated(rng, 500)).end()
    assert "mid-run" not in str(compare(base, tmp_path / "steady")["notes"])


def test_case_78_brackets_are_part_of_a_name(tmp_path, base):
    RankFile(tmp_path / "run1/seed0").train(STEPS).end()
    with pytest.raises(InputError, match=r"run\[1\]"):
        compare(base, tmp_path / "run[1]/seed0")
    RankFile(tmp_path / "run[1]/seed0").train([0.2] * 80).end()
    for path in ("run[1]", "run[1]/seed0", "run[1]/seed*", "run[1]/seed?"):
        assert compare(base, tmp_path / path)["change"] == pytest.approx(-0.5)


@pytest.mark.parametrize("options", [[], ["--markdown"], ["--json"]])
def test_case_46_no_secret_of_another_writers_log_is_shown(tmp_path, options):
    for side in ("base", "new"):
        secret = f"hunter2{side}"
        parameters = {
            "environment": {"HF_TOKEN": secret},
            "wandb_api_key": secret,
            "data": f"s3://me:{secret}@{side}",
        }
        steps = "".join(line(n, {"ips": 100}) for n in range(3))
        save(tmp_path / side, line("PARAMETER", parameters) + steps + line([], {"api_key": secret}))
    text = gate(tmp_path / "base", tmp_path / "new", *options)[1]
    assert "hunter2" not in text and "s3" in text


def test_another_metric_is_the_jobs_and_weighted_by_samples(tmp_path):
    for side, loss in (("base", 1.0), ("new", 3.0)):
        for rank, samples in enumerate((100, 10)):
            run = RankFile(tmp_path / side, rank, 2).train(STEPS, samples=samples, loss=loss if rank else 1.0)
            run.segment("eval").steps([1, 1], [32, 1], warmup=1, mode="eval", accuracy=[1.0, 0.0]).end()
    sides = tmp_path / "base", tmp_path / "new"
    assert compare(*sides, metric="loss")["new"]["value"] == pytest.approx(130 / 110)
    assert compare(*sides, metric="eval_accuracy")["new"]["value"] == pytest.approx(32 / 33)


def test_only_slower_and_failed_exit_with_1(base, new):
    RankFile(new).train([0.125] * 50).end()
    status, text = gate(base, new, "--json")
    assert (status, json.loads(text)) == (1, compare(base, new)) and compare(base, new)["verdict"] == "slower"
    assert gate(new, base)[0] == 0 and "+25.0%" in gate(new, base)[1]
    assert gate(base, new, "--threshold", "30", "--markdown")[1].startswith("### Same")
    with pytest.raises(BadParameter, match=r"0\.05% or 5%"):
        gate(base, new, "--threshold", "0.05")


def test_a_sweep_has_a_row_for_each_variant(tmp_path):
    base = write_results(tmp_path / "base", {"small": [100] * 2, "large": [50] * 2})
    status, text = gate(
        base, write_results(tmp_path / "new", {"small": [80] * 2, "large": [None]}), "--markdown"
    )
    assert status == 1 and "| small | slower | 100.0 | 80 | -20.0% (-20.0% to -20.0%) |" in text
    assert "large: 1 of 1 repeat on the new side did not exit with 0." in text


def test_a_repeat_that_left_no_log_fails_the_gate(base, new):
    for seed in (1, 2):
        RankFile(new / f"seed{seed}", run_id=str(seed)).train(STEPS, loss=1.0).end()
    save(new / "plots" / "loss.txt", "1")
    assert gate(base, new)[0] == 0
    save(new / "seed10" / "stderr", "Traceback")
    for side in (new, new / "seed*"):
        assert compare(base, side)["failures"] == [f"the new run in {new / 'seed10'} left no log"]
    assert compare(new, base)["verdict"] == "same"


def test_a_base_that_died_in_its_warm_up_is_passed_over(base, new, tmp_path):
    RankFile(base, run_id="later", time=2000.0).train(STEPS[:5], warmup=5)
    RankFile(new).train([0.2] * 80).end()
    RankFile(tmp_path / "base2").train(STEPS[:5], warmup=5)
    assert [compare(side, new)["verdict"] for side in (base, tmp_path / "base*")] == ["slower"] * 2


def test_the_profilers_captured_output_shows_that_it_stopped_short(base, tmp_path, capsys):
    with pytest.raises(ZeroDivisionError), Profiler(None, 10, warmup_steps=0) as profiler:
        for step in profiler.steps(range(100)):
            profiler.log(loss=abs(1 / (step - 55)))
    found = compare(base, save(tmp_path / "stdout.txt", capsys.readouterr().out))
    assert found["failures"] == ["the new run did not finish: its output ends at 50% of its steps"]
