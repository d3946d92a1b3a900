"""Runs the manual's Python, page by page, in a folder that holds a finished run in `out`."""

import os
import re

import pytest

from tests.backends.read_back import wandb_environment
from tests.manual.pages import PAGES, blocks
from tests.support import python
from tf_perfhooks import Profiler

SOURCES = {page.name: source for page in PAGES if (source := "\n".join(blocks(page, "python")))}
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
# Each page gets a process of its own, but TensorFlow is imported only once.
RUN_PAGES = """
import os, runpy, sys
import tensorflow as tf

tf.keras.Model, tf.estimator.Estimator
for folder in sys.argv[1:]:
    os.chdir(folder)
    if not (child := os.fork()):
        os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
        runpy.run_path("page.py", run_name="__main__")
        break
    with open("status", "w") as file:
        file.write(str(os.waitpid(child, 0)[1]))
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    for name, source in SOURCES.items():
        with Profiler(root / name / "out", backends=[]) as profiler:
            for step in range(1, 101):
                with profiler.step(8):
                    profiler.log(loss=1 / step)
        given = GIVEN if re.search(r"\b(estimator|model)[.(]", source) else ""
        (root / name / "page.py").write_text(given + source)
    python(RUN_PAGES, *(root / name for name in SOURCES), env={**os.environ, **wandb_environment(root)})
    return root


@pytest.mark.parametrize("name", SOURCES)
def test_the_pages_python_runs(folders, name):
    stderr = (folders / name / "stderr").read_text()
    assert (folders / name / "status").read_text() == "0", stderr[-6000:]
    assert "ProfilerWarning" not in stderr
