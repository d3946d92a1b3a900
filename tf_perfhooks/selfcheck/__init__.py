"""The checks of `perfhooks check-gpu`. Each compares the profiler with a value that is known without it."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, Callable

from ..core.errors import InputError, ProfilerWarning
from ..measure.host.hardware import describe_hardware
from . import driver, training
from .outcome import Outcome, passed_if, skipped
from .workloads import STYLES, Framework

_USE_CPU = "Pass --cpu to run the checks that need none."


def run_checks(name: str | None, *, on_cpu: bool) -> Iterator[tuple[str, Outcome]]:
    """Yields each check's title and outcome. It sets up the framework, so call it before importing one."""
    gpus: Any = describe_hardware()["gpu_info"]
    if not (on_cpu or gpus["num"]):
        raise InputError(f"no NVIDIA GPU was found ({gpus.get('reason', 'the driver has none')}). {_USE_CPU}")
    name = _installed(name)
    no_gpu = "needs a GPU" if on_cpu else None
    no_smi = no_gpu or (None if shutil.which("nvidia-smi") else "needs nvidia-smi")
    no_tensorflow = None if name == "tensorflow" else "needs TensorFlow"
    yield "GPU names and memory", _attempt(no_smi, driver.names_and_memory)
    yield "GPU UUIDs", _attempt(no_smi, driver.uuids)

    framework = _load(name, on_cpu)
    versions = f"{name} {framework.module.__version__}, on the {'CPU' if on_cpu else 'GPU'}"
    yield f"synced timer ({versions})", _attempt(None, training.synced_timer, framework)
    for style in STYLES:
        missing = None if style == "callback" else no_tensorflow
        for part in ("input", "compute"):
            yield f"{style}, slow {part}", _attempt(missing, training.planted_delay, framework, style, part)
        yield f"{style}, losses", _attempt(missing, training.losses, framework, style)
        yield f"{style}, weights", _attempt(missing, training.same_weights, framework, style)
    yield "GPU system metrics", _attempt(no_smi, driver.system_metrics)
    yield "TensorFlow's GPU memory", _attempt(no_gpu or no_tensorflow, training.allocated_memory, framework)
    yield 'trace="device"', _attempt(no_tensorflow, training.device_trace, framework)


def _installed(name: str | None) -> str:
    names = [name] if name else ["tensorflow", "jax", "torch"]
    if found := next(filter(find_spec, names), None):
        return found
    raise InputError(f"the checks train a model, which needs {' or '.join(names)} to be installed")


def _load(name: str, on_cpu: bool) -> Framework:
    os.environ["KERAS_BACKEND"] = name
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if on_cpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu")
    framework = Framework(name)
    if not (on_cpu or framework.has_gpu()):
        raise InputError(f"{name} sees no GPU: check its CUDA libraries and CUDA_VISIBLE_DEVICES. {_USE_CPU}")
    return framework


def _attempt(missing: str | None, check: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """An exception fails the check, and so does a warning of the profiler's."""
    if missing:
        return skipped(missing)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ProfilerWarning)
        try:
            outcome = check(*arguments)
        except Exception as error:
            outcome = passed_if(False, " ".join(f"{type(error).__name__}: {error}".split()))
    ours = [str(each.message) for each in caught if issubclass(each.category, ProfilerWarning)]
    return passed_if(False, f"{outcome.detail}; the profiler warned: {ours[0]}") if ours else outcome
