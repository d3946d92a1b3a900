"""A SessionRunHook in the style of 2019, on a real session and with no `nvidia-smi` to be found."""

import json
import os
import re

import pytest

from tests.support import python

SCRIPT = """
import time
import tensorflow.compat.v1 as tf
import tf_perfhooks.nvlog.logger as dllg
from tf_perfhooks.nvlog import tags
from tf_perfhooks.nvlog.autologging import log_hardware
from tf_perfhooks.nvlog.logger import LOGGER

NAMES, WARMUP, SCOPE = ("loss", "dice_loss", "total_loss"), 2, dllg.Scope.TRAIN_ITER


class Hook(tf.train.SessionRunHook):
    def begin(self):
        self.done, self.speed = 0, dllg.AverageMeter()
        LOGGER.set_model_name("UNet_TF")
        document = dllg.JsonBackend("dlloger_out.json", SCOPE, 1)
        LOGGER.set_backends([document, dllg.StdOutBackend(None, SCOPE, 2)])
        for name in NAMES:
            LOGGER.register_metric(name, meter=dllg.AverageMeter(), metric_scope=SCOPE)
        log_hardware(LOGGER)
        LOGGER.log(tags.RUN_INIT)

    def before_run(self, context):
        LOGGER.iteration_start()
        self.started = time.perf_counter()
        return tf.train.SessionRunArgs(losses)

    def after_run(self, context, values):
        if self.done >= WARMUP:
            LOGGER.log("iteration", self.done)
            for name, value in zip(NAMES, values.results):
                LOGGER.log(name, float(value))
            self.speed.record(8 / (time.perf_counter() - self.started))
            LOGGER.iteration_stop()
        self.done += 1

    def end(self, session):
        LOGGER.log(tags.RUN_FINAL)
        LOGGER.finish()
        LOGGER.log("average_images_per_second", self.speed.get_value())


with tf.Graph().as_default():
    loss = tf.Variable(7.0).assign_sub(1)
    losses = [loss, loss * 0.5, loss * 1.5]
    with tf.train.MonitoredTrainingSession(hooks=[Hook()]) as session:
        for _ in range(6):
            session.run(loss)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvlog")
    stdout = python(SCRIPT, cwd=folder, env={**os.environ, "PATH": str(folder)}).stdout
    return stdout, (folder / "dlloger_out.json").read_text()


def comparable_lines(text):
    text = re.sub(r" \d+\.\d{9} \(\S+:\d+\) ", " TIME SITE ", text)
    text = re.sub(r'(?<=per_second: ")[\d.]+', "RATE", text)
    hardware = r'(?<=_info: )".*'
    return re.sub(hardware, lambda found: " ".join(re.findall(r"'(\w+)':", found[0])), text)


def comparable_document(text):
    document = json.loads(text)
    document["run"].pop("average_images_per_second", None)
    document["run"] = {key: value and list(value) for key, value in document["run"].items()}
    return json.dumps(document)


def test_it_reproduces_the_golden_files(written, shared):
    stdout, document = written
    assert comparable_lines(stdout) == comparable_lines((shared / "golden/nvlog_stdout.txt").read_text())
    assert comparable_document(document) == comparable_document(
        (shared / "golden/nvlog_document.json").read_text()
    )


def test_the_rate_that_it_logs_after_finish_is_in_the_file(written):
    stdout, document = written[0], json.loads(written[1])
    assert stdout.endswith(f'average_images_per_second: "{document["run"]["average_images_per_second"]}"\n')
    assert document["iter"]["loss"] == [["4.0", "3.0", "2.0", "1.0"]]
