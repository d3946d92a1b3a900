"""Checks the profiler's timers, logs and traces against what a workload is known to do."""

from __future__ import annotations

import time
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..analysis.presentation.formatting import duration, size
from ..analysis.run import Run, read_log
from ..measure.host.memory import tensorflow_memory
from ..measure.tools.timers import NamedTimer
from .outcome import Outcome, passed_if
from .workloads import BATCH, DELAY, STYLES, WARMUP_STEPS, Framework, Job, true_losses


@cache
def _profiled(framework: Framework, style: str, slow_part: str, trace: bool | str = True) -> tuple[Any, Run]:
    """The trained weights, and the log."""
    with TemporaryDirectory() as folder:
        options = {"out_dir": folder, "warmup_steps": WARMUP_STEPS, "backends": [], "trace": trace}
        return STYLES[style](Job(framework, slow_part, options)), read_log(folder)


def synced_timer(framework: Framework) -> Outcome:
    """A timer that has waited for the device leaves nothing for the copy of the result to wait for."""
    timer, timings = NamedTimer(sync=True), []
    for _ in range(5):
        timer.start()
        start = time.perf_counter()
        result = framework.launch_kernel()
        launched = time.perf_counter() - start
        timed = timer.stop()
        float(result)
        timings.append((timed, time.perf_counter() - start, launched))
    timed, true, launched = sorted(timings, key=lambda each: each[0] / each[1])[2]
    return passed_if(
        0.8 < timed / true < 1.2,
        f"{duration(timed)} for kernels that took {duration(true)}, and {duration(launched)} to launch",
    )


def same_weights(framework: Framework, style: str) -> Outcome:
    difference = np.abs(_profiled(framework, style, "input")[0] - STYLES[style](Job(framework))).max()
    return passed_if(difference == 0, f"they differ by {difference:g} from those without the profiler")


def losses(framework: Framework, style: str) -> Outcome:
    run, true = _profiled(framework, style, "input")[1], true_losses()
    logged, samples = run.series("loss"), run.series("samples")
    error = np.abs(logged / true - 1).max()
    return passed_if(
        error < 0.01 and list(samples) == [BATCH] * len(true),  # TF32 keeps three digits
        f"{len(logged)} steps of {samples.mean():g} samples, within {error:.0e} of NumPy's losses",
    )


def planted_delay(framework: Framework, style: str, part: str) -> Outcome:
    run = _profiled(framework, style, part)[1]
    planted = DELAY if part == "input" else framework.kernel_seconds()
    found, step = (float(np.median(run.series(f"{key}_time")[WARMUP_STEPS:])) for key in (part, "step"))
    return passed_if(
        found > 0.6 * step and found > 0.25 * planted,  # a compiled step may run the kernels faster
        f"{duration(planted)} planted, and {duration(found)} logged in a step of {duration(step)}",
    )


def allocated_memory(framework: Framework) -> Outcome:
    tf, key, true = framework.module, "tf_gpu0_memory_bytes", 256 << 20
    before = tensorflow_memory()[key]
    with tf.device("GPU:0"):
        tensor = tf.random.uniform([true // 4])
    grown = tensorflow_memory()[key] - before
    del tensor
    # TensorFlow's allocator hands out a whole free block that is up to 128 MiB too large.
    return passed_if(0.95 * true < grown <= 1.5 * true, f"{size(grown)} more for a tensor of {size(true)}")


def device_trace(framework: Framework) -> Outcome:
    summary = _profiled(framework, "profile_step", "compute", "device")[1].summary()
    if not (ops := summary.get("ops")):
        return passed_if(False, summary["unmeasured"].get("ops", "the log has no trace"))
    top, planted = ops[0], framework.kernel_seconds()
    return passed_if(
        "matmul" in top["name"].lower() and top["seconds"] > 0.2 * planted,
        f"{duration(planted)} planted, and the top op is {top['name']}, with {duration(top['seconds'])}",
    )
