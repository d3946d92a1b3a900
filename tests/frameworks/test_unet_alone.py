import sys

import numpy as np
import tifffile

from tests.support import ROOT, column, run
from tf_perfhooks import read_log


def unet(out, *options, **keywords):
    script = ROOT / "examples" / "unet" / "train_keras.py"
    return run(sys.executable, script, "--out", out, "--size", 32, "--filters", 4, *options, **keywords)


def test_it_trains_on_tiff_stacks_and_predicts_later(tmp_path):
    labels = np.full((5, 64, 70), 255, "uint8")
    labels[:, ::8] = 0
    for name in ("train-volume.tif", "train-labels.tif"):
        tifffile.imwrite(tmp_path / name, labels, photometric="minisblack")
    unet(tmp_path, "--data-dir", tmp_path, "--mode", "train", "--steps", 150, "--learning-rate", 0.01)
    unet(tmp_path, "--data-dir", tmp_path, "--mode", "predict")
    membrane = np.load(tmp_path / "predictions.npy")[..., 0] > 0.5
    assert (membrane == (labels[0, :32, :32] == 0)).mean() > 0.99
    summary = read_log(tmp_path).summary()
    assert (summary["runs"], summary["steps"]) == (2, 150)


def test_it_learns_from_the_isbi_sample(tmp_path, shared):
    unet(
        tmp_path,
        "--data-dir",
        shared / "isbi2012",
        "--mode",
        "train",
        "--steps",
        100,
        "--learning-rate",
        0.005,
    )
    losses = column(tmp_path, "loss")
    assert np.mean(losses[-20:]) < 0.85 * np.mean(losses[:5])
