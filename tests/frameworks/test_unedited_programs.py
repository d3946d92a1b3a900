"""`perfhooks run` on Keras, Estimators, sessions and loops. One launch serves many cases."""

import importlib.util
import os
from pathlib import Path

import pytest
import tensorflow as tf

from tests.support import ROOT, perfhooks
from tf_perfhooks.logs.reading import read_runs

PROGRAM = Path(__file__).with_name("unedited.py")


def launch(folder, style, *flags):
    words = ("run", "--out", "out", "--warmup-steps", 0, *flags, PROGRAM, style)
    return perfhooks(*words, cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})


def samples(folder):
    """For each run, the samples of each training, evaluation and prediction step."""
    keys = ("samples", "eval_samples", "predict_samples")
    return [[list(run.series(key)) for key in keys if key in run.names()] for run in read_runs(folder)]


@pytest.mark.parametrize("style", ["keras", "tf_keras", "jax"])
def test_keras_is_profiled_once_however_it_is_called(tmp_path, style):
    if style != "keras" and not (hasattr(tf.keras, "ops") and importlib.util.find_spec(style)):
        pytest.skip(f"needs Keras 3 and {style}")
    done = launch(tmp_path, style, "--log-every", 5)
    assert (done.returncode, done.stdout) == (1, "trained\n"), done.stderr
    plain, listed, failing, never_stepped = samples(tmp_path / "out")
    assert plain[:2] == [[4] * 12, [4] * 4 + [8] * 3]
    assert len(read_runs(tmp_path / "out")[0].series("predict_step_time")) == 4
    assert (listed, failing, never_stepped) == ([[8] * 3], [[6] * 4], [])
    assert [len(run.series("step_time")) for run in read_runs(tmp_path / "own")] == [2, 2]
    before, _, traceback = done.stderr.partition("Traceback")
    assert "ProfilerWarning" not in before
    assert before.count("perfhooks: ") == 1
    assert "(1, 10)" in before
    assert "ValueError: the program's own" in traceback
    assert f"tf_perfhooks{os.sep}" not in traceback.replace(str(PROGRAM), "")


def test_sessions_estimators_and_loops_are_profiled(tmp_path):
    done = launch(tmp_path, "sessions")
    assert (done.returncode, done.stdout) == (0, "48.0\n[24.0, 0.0]\n"), done.stderr
    assert "ProfilerWarning" not in done.stderr
    estimator = [[[4] * 8, [4] * 5, [4] * 6]] if hasattr(tf, "estimator") else []
    assert samples(tmp_path / "out") == [[[4] * 3], [[4] * 4], *estimator, [[12] * 2]]
    assert list(read_runs(tmp_path / "out")[-1].series("loss")) == [24, 0]
    assert len(read_runs(tmp_path / "own")[0].series("step_time")) == 1
