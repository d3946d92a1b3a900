"""Several jobs in one launch, each to a folder of its own: job.py FOLDER."""

import json
import sys

import horovod.tensorflow as hvd
import models
import tensorflow as tf

from tf_perfhooks import Profiler, ProfilerCallback, ProfilerHook
from tf_perfhooks.backends import JSONStreamBackend, Verbosity

folder = sys.argv[1]
hvd.init()
chief = hvd.rank() == 0
QUIET = {"warmup_steps": 2, "backends": []}
weights = {}

opened = []
sys.addaudithook(lambda event, details: opened.append(str(details[0])) if event == "open" else None)

hook = ProfilerHook(f"{folder}/everyone", warmup_steps=2)
estimator = models.estimator(f"{folder}/everyone")
estimator.train(models.batches, steps=10, hooks=[hook])
weights["estimator with"] = estimator.get_variable_value("first").tolist()
if chief:
    estimator.evaluate(models.batches, steps=5, hooks=[hook])
    list(estimator.predict(lambda: models.batches().take(5), hooks=[hook]))

estimator = models.estimator(f"{folder}/nobody")
estimator.train(models.batches, steps=10)
weights["estimator without"] = estimator.get_variable_value("first").tolist()

estimator = models.estimator(f"{folder}/chief", unused_allreduce=True)
estimator.train(models.batches, steps=10, hooks=[ProfilerHook(f"{folder}/chief", **QUIET)] * chief)

for name, is_watched in (("keras with", True), ("keras without", False), ("keras chief", chief)):
    model = models.keras_model()
    callbacks = [ProfilerCallback(f"{folder}/{name}", **QUIET)] if is_watched else []
    model.fit(models.batches(), steps_per_epoch=10, callbacks=callbacks, verbose=0)
    weights[name] = model.get_weights()[0].tolist()

copy = JSONStreamBackend(Verbosity.VERBOSE, f"{folder}/copy.json")
now = 0.0
with Profiler(f"{folder}/uneven", warmup_steps=0, backends=[copy], clock=lambda: now) as profiler:
    for step, _ in enumerate(profiler.steps([tf.zeros(4 + hvd.rank())] * (10 + hvd.rank()))):
        if step < 10:  # meeting within steps is what makes the ranks' wall-clock spans overlap
            hvd.allreduce(tf.Variable(1.0))
        now += 0.5
        profiler.log(loss=float(hvd.rank()))

hvd.allreduce(tf.Variable(1.0))
with open(f"{folder}/rank{hvd.rank()}.txt", "w") as report:
    json.dump(
        {"weights": weights, "opened": [path for path in opened if "everyone/dllogger" in path]}, report
    )
