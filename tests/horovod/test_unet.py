import os

import numpy as np
import pytest

from tests.backends import read_back
from tests.support import ROOT, column, horovodrun, perfhooks, step_records
from tf_perfhooks import read_log

UNET = ROOT / "examples" / "unet"
SMALL = ("--size", 32, "--filters", 4, "--steps", 60, "--learning-rate", 0.005)


@pytest.mark.parametrize("entry", ["train_estimator.py", "train_keras.py", "train_loop.py"])
def test_two_ranks_learn_and_every_backend_holds_the_same_losses_once(tmp_path, entry):
    backends = ("--backends", "csv", "tensorboard", "wandb")
    offline = {**os.environ, **read_back.wandb_environment(tmp_path)}
    done = horovodrun(2, UNET / entry, "--out", tmp_path, *SMALL, *backends, env=offline)
    assert "ProfilerWarning" not in done.stderr
    losses = np.array(column(tmp_path, "loss"))
    assert losses[-10:].mean() < 0.8 * losses[:5].mean()
    parts = np.add(column(tmp_path, "cross_entropy_loss"), column(tmp_path, "dice_loss"))
    np.testing.assert_allclose(parts, losses, rtol=1e-5)
    assert column(tmp_path / "dllogger.rank1.json", "loss") != list(losses)
    logged = [(record["step"][1], record["data"]["loss"]) for record in step_records(tmp_path)]
    np.testing.assert_allclose(read_back.csv_series(tmp_path, "loss"), logged)
    np.testing.assert_allclose(
        read_back.tensorboard_series(tmp_path / "tensorboard", "loss"), logged, rtol=1e-6
    )
    np.testing.assert_allclose(read_back.wandb_series(tmp_path, "loss"), logged)
    assert np.load(tmp_path / "predictions.npy").shape == (32, 32, 32, 1)
    summary = read_log(tmp_path).summary()
    assert (summary["complete"], summary["world_size"], summary["summary"]["eval_steps"]) == (True, 2, 8)


def test_a_slowed_rank_is_named(tmp_path):
    slow = ("--slow-rank", 1, "--slow-seconds", 0.15, "--mode", "train")
    horovodrun(2, UNET / "train_estimator.py", "--out", tmp_path, *SMALL, *slow)
    straggler = read_log(tmp_path).summary()["diagnosis"]["straggler"]
    assert (straggler["rank"], straggler["cause"]) == (1, "input")
    assert "ank 1" in perfhooks("summary", tmp_path, check=True).stdout
