"""Memory beyond the process's own: its children's, TensorFlow's on the GPUs, and what is left."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, thread_time

from . import cgroups
from .processes import descendants, read_file

#: The share of one core that may go to reading the children's memory, which takes longer the more they have.
_SHARE = 0.01


class MemoryMeter:
    """`root` is the folder that holds `proc` and `sys`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self._earlier_kills = root, cgroups.oom_kills(root)

    def read(self) -> tuple[int | None, int | None, int | None]:
        """The limit that is nearest to being reached, what is left of it, and the kills for memory so far."""
        limits, host = list(cgroups.memory_left(self._root)), read_file(f"{self._root}/proc/meminfo")
        if total := _bytes(host, b"MemTotal"):
            limits.append((_bytes(host, b"MemAvailable"), total))
        free, limit = min(limits, default=(None, None))
        kills = cgroups.oom_kills(self._root)
        return limit, free, None if kills is None else kills - (self._earlier_kills or 0)


class ChildMemory:
    """A page that several processes share, as forked data workers do, is split among them."""

    def __init__(self) -> None:
        self._next = 0.0

    def sample(self) -> dict[str, float]:
        if perf_counter() < self._next:
            return {}
        children, start = descendants("/proc"), thread_time()
        total = sum(_bytes(read_file(f"/proc/{pid}/smaps_rollup"), b"Pss") for pid in children)
        self._next = perf_counter() + (thread_time() - start) / _SHARE
        return {"children_memory_bytes": total} if total else {}


def tensorflow_memory() -> dict[str, float]:
    """What tensors take on each of TensorFlow's GPUs. NVML only sees the pool that they are taken from."""
    sample = {}
    with suppress(KeyError, AttributeError, ValueError):  # not loaded, or no such GPU
        # Asking starts TensorFlow's devices, after which the program could no longer configure them.
        if sys.modules["tensorflow.python.eager.context"].context_safe()._initialized:
            config = sys.modules["tensorflow"].config
            for number in range(len(config.list_logical_devices("GPU"))):
                memory = config.experimental.get_memory_info(f"GPU:{number}")
                sample[f"tf_gpu{number}_memory_bytes"] = memory["current"]
                sample[f"tf_gpu{number}_peak_bytes"] = memory["peak"]
    return sample


def _bytes(text: bytes, name: bytes) -> int:
    found = re.search(rb"^%b: +(\d+) kB" % name, text, re.MULTILINE)
    return int(found[1]) * 1024 if found else 0
