"""Runs the manual's Python, page by page, in a folder that holds a finished run in `out`."""

import os
import re
import shutil

import pytest

from tests.backends.read_back import wandb_environment
from tests.support import ROOT, python
from tf_perfhooks import Profiler

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
GIVEN = """
import numpy as np
import tensorflow as tf

x = np.random.default_rng(0).normal(size=(320, 4)).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8)
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")

def input_fn():
    return tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8).repeat()

def model_fn(features, labels, mode):
    v1 = tf.compat.v1
    loss = tf.reduce_mean((features @ v1.get_variable("w", [4, 1]) - labels) ** 2)
    train_op = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

estimator = tf.estimator.Estimator(model_fn, "checkpoints")
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_python_runs(page, tmp_path):
    with Profiler(tmp_path / "out", backends=[]) as profiler:
        for step in range(1, 101):
            with profiler.step(8):
                profiler.log(loss=1 / step)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    source = "\n".join(BLOCK.findall(page.read_text()))
    given = GIVEN if re.search(r"\b(estimator|model)[.(]", source) else ""
    done = python(given + source, cwd=tmp_path, env={**os.environ, **wandb_environment(tmp_path)})
    assert "ProfilerWarning" not in done.stderr
