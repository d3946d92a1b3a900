"""What is running: the loaded libraries, the script's commit, and the variables that bear on speed."""

from __future__ import annotations

import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from .masking import mask

_LIBRARIES = (
    *("tf_perfhooks", "numpy", "tensorflow", "keras", "tf_keras", "horovod"),
    *("mpi4py", "nvidia.dali", "torch", "jax", "jaxlib"),
)
# Whole names, not prefixes: launchers keep their keys and addresses under the same prefixes.
_VARIABLES = """
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING CUDA_CACHE_DISABLE
    CUDA_DEVICE_MAX_CONNECTIONS CUDA_VERSION NVIDIA_VISIBLE_DEVICES NVIDIA_TF32_OVERRIDE
    NVIDIA_TENSORFLOW_VERSION OMP_NUM_THREADS OMP_PROC_BIND OMP_PLACES MKL_NUM_THREADS OPENBLAS_NUM_THREADS
    KMP_AFFINITY KMP_BLOCKTIME TF_NUM_INTEROP_THREADS TF_NUM_INTRAOP_THREADS TF_ENABLE_ONEDNN_OPTS
    TF_ENABLE_AUTO_MIXED_PRECISION TF_XLA_FLAGS XLA_FLAGS TF_GPU_THREAD_MODE TF_GPU_THREAD_COUNT
    TF_GPU_ALLOCATOR TF_FORCE_GPU_ALLOW_GROWTH TF_CUDNN_USE_AUTOTUNE TF_CUDNN_DETERMINISTIC
    TF_DETERMINISTIC_OPS TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT TF_ENABLE_WINOGRAD_NONFUSED
    TF_USE_LEGACY_KERAS KERAS_BACKEND HOROVOD_FUSION_THRESHOLD HOROVOD_CYCLE_TIME HOROVOD_CACHE_CAPACITY
    HOROVOD_AUTOTUNE HOROVOD_HIERARCHICAL_ALLREDUCE HOROVOD_HIERARCHICAL_ALLGATHER HOROVOD_NUM_NCCL_STREAMS
    HOROVOD_CONTROLLER HOROVOD_CPU_OPERATIONS HOROVOD_TIMELINE HOROVOD_LOCAL_RANK HOROVOD_LOCAL_SIZE
    NCCL_ALGO NCCL_PROTO NCCL_BUFFSIZE NCCL_DEBUG NCCL_IB_DISABLE NCCL_IB_HCA NCCL_NET_GDR_LEVEL
    NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_SHM_DISABLE NCCL_SOCKET_IFNAME NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS
"""
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def versions() -> dict[str, str]:
    """Only of what is loaded: a library that is merely installed has no part in the run."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {
        "python": platform.python_version(),
        **{name: str(version) for name, version in loaded.items() if version},
    }


def environment() -> Any:
    return mask({name: os.environ[name] for name in _VARIABLES.split() if name in os.environ})


def git_commit(start: Path | None = None) -> str | None:
    """Of the checkout around `start` or the script. Git is not started: not every MPI job survives a fork."""
    start = _script_folder() if start is None else start.resolve()
    git = next((folder / ".git" for folder in (start, *start.parents) if (folder / ".git").exists()), None)
    if git is None:
        return None
    if git.is_file():  # a worktree or a submodule
        git = git.parent / _text(git).removeprefix("gitdir: ")
    head = _text(git / "HEAD")
    if head.startswith("ref: "):
        branch, common = head.removeprefix("ref: "), git / _text(git / "commondir")
        head = _text(common / branch) or _packed(common, branch)
    return head if _COMMIT.fullmatch(head) else None


def _script_folder() -> Path:
    """The working folder stands in where the program is a notebook, `-c` or an installed launcher."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script:
        folder = Path(script).resolve().parent
        installed = {"site-packages", "dist-packages"} & set(folder.parts)
        if not installed and folder != Path(sys.executable).parent.resolve():
            return folder
    return Path.cwd()


def _packed(git: Path, branch: str) -> str:
    lines = _text(git / "packed-refs").splitlines()
    return next((line.split()[0] for line in lines if line.endswith(f" {branch}")), "")


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""
