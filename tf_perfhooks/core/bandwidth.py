"""The names of collectives, and their bandwidths as nccl-tests defines them."""

from __future__ import annotations

from functools import lru_cache

# The two stages of a job, and the keys of a CommLogger's records that hold their times.
INIT, TRAIN = "init", "train"
INIT_TIME, ITERATION_TIME = "init_time", "iteration_time"
#: The key that tells a CommLogger's first record from a profiler's.
COMM_INIT = "comm_init"

# How many times each rank's link carries the (n - 1) / n of the buffer that is not the rank's own.
_PASSES = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1}


@lru_cache(maxsize=256)
def collective_kind(name: str) -> str:
    """One spelling for `all_reduce`, `AllReduce` and `ALLREDUCE`. A name of another kind is kept."""
    squeezed = name.lower().replace("_", "").replace("-", "")
    return squeezed if squeezed in _PASSES or squeezed == "broadcast" else name


def algorithm_bandwidth(size: float | None, seconds: float | None) -> float | None:
    """In GB/s of 10^9 bytes. `size` is the whole buffer's bytes."""
    return size / seconds / 1e9 if size is not None and seconds else None


def bus_bandwidth(kind: str, group_size: int | None, algorithm: float | None) -> float | None:
    """The speed of the links, which can be compared across kinds and group sizes, and with the hardware's."""
    passes = _PASSES.get(kind)
    if algorithm is None or passes is None:
        return algorithm
    return algorithm * passes * (group_size - 1) / group_size if group_size else None
