"""Checks what the profiler reads from NVML against `nvidia-smi`."""

from __future__ import annotations

import os
import subprocess
from unittest.mock import patch

from ..measure.host.nvml import open_gpus
from .outcome import Outcome, passed_if, skipped

# Each metric's name in `nvidia-smi`, its unit there, and how far it may move between the two readings.
_SAMPLED = {
    "memory_bytes": ("memory.used", 2**20, 128),
    "temperature": ("temperature.gpu", 1, 5),
    "power_limit_watts": ("enforced.power.limit", 1, 1),
    "max_clock_mhz": ("clocks.max.sm", 1, 0),
}


def _nvidia_smi(field: str) -> list[str]:
    """The field of each GPU, in NVML's order."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True, timeout=60).strip().splitlines()


def names_and_memory() -> Outcome:
    with open_gpus() as gpus:
        described = gpus.describe()
    ours = [described["name"], described["mem"]]
    theirs = [_nvidia_smi("name"), [f"{total} MiB" for total in _nvidia_smi("memory.total")]]
    return passed_if(
        ours == theirs, f"{ours}, and nvidia-smi says {'the same' if ours == theirs else theirs}"
    )


def uuids() -> Outcome:
    """Has to run before CUDA starts, since CUDA's own list of GPUs is used from then on."""
    found = []
    for uuid in _nvidia_smi("uuid"):
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=uuid), open_gpus() as gpus:
            found.append(gpus.describe()["usable"])
    return passed_if(
        found == [[number] for number in range(len(found))],
        f"nvidia-smi's UUIDs in CUDA_VISIBLE_DEVICES select, in turn, {found}",
    )


def system_metrics() -> Outcome:
    with open_gpus() as gpus:
        sample, usable = gpus.sample(), gpus.describe()["usable"]
    if not (isinstance(usable, list) and usable):
        return passed_if(False, "the framework has a GPU, but the profiler can't tell which")
    agree, figures = [], []
    for metric, (field, unit, slack) in _SAMPLED.items():
        theirs = _nvidia_smi(field)[usable[0]]
        if not theirs.startswith("["):  # [N/A]
            ours = sample.get(f"gpu{usable[0]}_{metric}", float("nan")) / unit
            agree.append(abs(ours - float(theirs)) <= slack)
            figures.append(f"{field} {ours:.0f} (nvidia-smi {float(theirs):.0f})")
    return passed_if(all(agree), ", ".join(figures)) if agree else skipped("nvidia-smi has no readings")
