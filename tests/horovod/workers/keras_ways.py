"""Trains in the ways that hide a Keras step's parts, with rank 1 slow: keras_ways.py FOLDER."""

import sys

import horovod.tensorflow as hvd
import models

from tf_perfhooks import ProfilerCallback

DELAY, STEPS = 0.06, 24
WAYS = {"several": {"steps_per_execution": 2}, "eager": {"run_eagerly": True}, "second": {}}

hvd.init()
delay = DELAY if hvd.rank() == 1 else 0.0
for way, options in WAYS.items():
    for place in ("input", "backward"):
        model = models.keras_model(backward=delay * (place == "backward"), **options)
        batches = models.batches(delay * (place == "input"))
        if way == "second":  # as Horovod's elastic example does, to create the optimizer's variables
            model.fit(batches, steps_per_epoch=1, verbose=0)
        profiler = ProfilerCallback(f"{sys.argv[1]}/{way}-{place}", warmup_steps=4, backends=[])
        model.fit(batches, steps_per_epoch=STEPS, callbacks=[profiler], verbose=0)
