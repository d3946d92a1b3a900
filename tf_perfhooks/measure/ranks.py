"""Which process of which job this is, found without a collective."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from ..records import keys


class _Launcher(NamedTuple):
    rank: str
    #: Variables that are the same on all ranks of one launch. The first differs between launches.
    launch: tuple[str, ...]


# MASTER_ADDR is left out: the first host is often given "localhost".
_TORCHRUN = _Launcher("RANK", ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))
_TORCH_STYLE = _Launcher("RANK", ("MASTER_PORT",))
_HYDRA = _Launcher("PMI_RANK", ())
_SLURM = _Launcher("SLURM_PROCID", ("SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT"))
# A launcher comes before those that may start it, whose variables its processes inherit.
_LAUNCHERS = (
    _Launcher("HOROVOD_RANK", ("HOROVOD_GLOO_RENDEZVOUS_PORT",)),
    _TORCHRUN,
    _Launcher("PMIX_RANK", ("PMIX_NAMESPACE",)),
    _Launcher("OMPI_COMM_WORLD_RANK", ("OMPI_MCA_ess_base_jobid",)),
    _Launcher("PALS_RANKID", ("PALS_APID",)),
    _HYDRA,
    _Launcher("MV2_COMM_WORLD_RANK", ("MPIRUN_ID",)),
    _TORCH_STYLE,
    _Launcher("FLUX_TASK_RANK", ("FLUX_JOB_ID",)),
    _SLURM,
)
_HOROVOD_MODULES = ("horovod.tensorflow", "horovod.torch")


class RankInfo(NamedTuple):
    rank: int
    #: The size of an initialised Horovod. Launcher variables never set it: they also number unrelated trials.
    size: int | None = None
    #: "evaluator" for the `TF_CONFIG` task of that name, which is no rank of the training job.
    role: str | None = None

    @property
    def is_chief(self) -> bool:
        return self.rank == 0 and self.role is None


def horovod() -> Any:
    """The Horovod module that the user has loaded and initialised, or None."""
    for name in _HOROVOD_MODULES:
        module = sys.modules.get(name)
        if hasattr(module, "is_initialized") and module.is_initialized():  # type: ignore[union-attr]
            return module
    return None


def current_rank() -> RankInfo:
    """Asked anew for each segment, since an elastic resize changes both rank and size."""
    if hvd := horovod():
        with suppress(ValueError):  # another rank's exit may shut Horovod down at any moment
            return RankInfo(hvd.rank(), hvd.size())
    launcher = next(iter(_launchers()), None)
    return _tf_config_rank() or RankInfo(int(os.environ[launcher.rank]) if launcher else 0)


def is_parameter_server() -> bool:
    """Such a `TF_CONFIG` task runs the program up to `train`, but has no steps and no log of its own."""
    with suppress(KeyError, TypeError, ValueError):
        return bool(json.loads(os.environ["TF_CONFIG"])["task"]["type"] == "ps")
    return False


def strategy_layout(strategy: Any = None) -> tuple[int, int]:
    """The processes of a `tf.distribute` strategy, by default the one in scope, and the replicas of each."""
    if strategy is None and hasattr(sys.modules.get("tensorflow"), "distribute"):
        distribute = sys.modules["tensorflow"].distribute
        if not distribute.has_strategy():
            return _cluster_layout()
        strategy = distribute.get_strategy()
    total = getattr(strategy, "num_replicas_in_sync", 1)
    if total == 1:
        return 1, 1
    local = len(strategy.extended.worker_devices)
    return max(total // local, 1), local


def _cluster_layout() -> tuple[int, int]:
    """That of a multi-worker strategy that has joined its cluster. A loop usually runs outside its scope."""
    with suppress(Exception):
        context = sys.modules["tensorflow.python.eager.context"].context_safe()
        jobs = context._collective_ops_server_def.cluster.job
        workers = sum(len(job.tasks) for job in jobs if job.name in ("chief", "worker"))
        return max(workers, 1), max(len(context.list_logical_devices("GPU")), 1)
    return 1, 1


def launch_token() -> str | None:
    """The same on all ranks of this launch, so that a reader can tell its files from another launch's."""
    # Each task of a cluster may have a launcher of its own, such as one `srun` each.
    if not horovod() and (tasks := _tf_config_tasks()):
        return _hashed(tasks, is_address=True)
    launchers = _launchers()
    for launcher in launchers:
        if os.environ[launcher.rank] != os.environ[launchers[0].rank]:
            continue  # it started something else, perhaps once for each host
        values = [os.environ.get(name) for name in launcher.launch]
        if launcher is _HYDRA and (command := _hydra_proxy_command()):
            if "--control-port" in command[:-1]:  # mpiexec's own host and port
                return _hashed(command[command.index("--control-port") + 1])
            return None  # its ranks need not share a step of Slurm's
        if any(values):
            return _hashed(values, is_address=launcher is _TORCH_STYLE or values[0] in (None, "none"))
    return None


def _hashed(value: object, *, is_address: bool = False) -> str:
    digest = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
    return keys.ADDRESS_TOKEN_PREFIX + digest if is_address else digest


def _launchers() -> list[_Launcher]:
    """Those whose variables are set, the innermost first."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    # RANK alone may be anything, such as a LoRA's rank.
    in_world = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
    applies = {
        _TORCHRUN: "TORCHELASTIC_RUN_ID" in os.environ,
        _TORCH_STYLE: in_world or (not size and "LOCAL_RANK" in os.environ),
    }
    return [
        each for each in _LAUNCHERS if os.environ.get(each.rank, "").isdecimal() and applies.get(each, True)
    ]


def _hydra_proxy_command() -> list[str] | None:
    """MPICH's launcher names its job in no variable, but tells the proxy that starts each host's ranks."""
    import psutil

    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if parent.name().startswith("hydra_pmi_proxy"):
                command: list[str] = parent.cmdline()
                return command
    return None


def _tf_config_tasks() -> object:
    """The addresses that every task knows, also an evaluator and a worker of a sparse cluster."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
        return next(filter(None, map(cluster.get, ("chief", "master", "ps", "worker"))), None)
    return None


def _tf_config_rank() -> RankInfo | None:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        kind, index = config["task"]["type"], int(config["task"].get("index", 0))
        cluster = config.get("cluster", {})
        chiefs = len(cluster.get("chief", cluster.get("master", ())))
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    if kind == "evaluator":
        return RankInfo(0, role=kind)
    return RankInfo(index + chiefs if kind == "worker" else index)
