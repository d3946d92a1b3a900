"""The names in a log, as docs/log-format.md describes them."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from typing import Any

#: A DLLogger record's `data`, or other keys and values that are the user's own.
Data = dict[str, Any]

LOG_VERSION = 1
#: Beside `step` and `data`, in each line of the profiler's file: the run that the record belongs to.
RUN_ID = "run_id"

#: Starts a launch token that only names the job's address, and so is the same at the next launch.
ADDRESS_TOKEN_PREFIX = "address-"

# Records whose `step` is a word.
PARAMETER = "PARAMETER"
SYSTEM = "SYSTEM"
HISTOGRAM = "HISTOGRAM"

# The keys of a run's first record that are not the user's parameters.
RUN_INIT = "run_init"
HARDWARE = ("hostname", "cpu_info", "mem_info", "gpu_info", "versions", "git_commit", "environment")
HEADER = (
    RUN_INIT,
    "log_version",
    "run_id",
    "rank",
    "world_size",
    "model_name",
    "command",
    "profiler",
    *HARDWARE,
)

# A PARAMETER record with one of these keys structures the log and holds no parameter.
SEGMENT_INIT = "segment_init"
SPAN = "span"
UNMEASURED = "unmeasured"
RUN_FINAL = "run_final"
PROCESS, STALL, RECOVERY, DEATH = "run_process", "run_stall", "run_recovery", "run_death"
TRACE, COSTS, FEATURES = "run_trace", "run_costs", "run_features"
BOOKKEEPING = (
    *(SEGMENT_INIT, SPAN, UNMEASURED, RUN_FINAL),
    *(PROCESS, STALL, RECOVERY, DEATH),
    *(TRACE, COSTS, FEATURES),
)

TRAIN, EVAL, PREDICT = "train", "eval", "predict"
PREFIXES = {TRAIN: "", EVAL: "eval_", PREDICT: "predict_"}

# The keys of a step record that the profiler measures itself.
SAMPLES = "samples"
STEP_TIME = "step_time"
PAUSED_TIME = "paused_time"
PROFILER_TIME = "profiler_time"
WARMUP = "warmup"
PARTS = ("input", "compute", "communication", "host")
PART_KEYS = tuple(f"{part}_time" for part in PARTS)
MEASUREMENTS = (SAMPLES, STEP_TIME, PAUSED_TIME, PROFILER_TIME, WARMUP, *PART_KEYS)
SECTION_PREFIX = "section/"
WEIGHT_PREFIX = "weight/"
ROUNDED_PREFIX = "rounded/"
LEARNING_RATE = "learning_rate"
#: Among a probe's values, a number for the batch's shape. It is never logged.
SHAPE = "perfhooks/shape"
#: In a SYSTEM or HISTOGRAM record, the last finished training step.
LAST_STEP = "n"

PERCENTILES = (50, 90, 95, 99)


@lru_cache(maxsize=64)
def rate_key(unit: str) -> str:
    return f"{unit}_per_second"


def average_rate_key(unit: str) -> str:
    return f"average_{rate_key(unit)}"


def with_user_keys(ours: Data, users: Data, reserved: Container[str] = ()) -> Data:
    """Both sets of keys. A user's key that would hide or pass for one of ours starts with `user_`."""
    return ours | {
        f"user_{key}" if key in ours or key in reserved else key: item for key, item in users.items()
    }


def log_file_name(rank: int | str, stem: str = "dllogger") -> str:
    """The file of a rank, or of a role such as "evaluator"."""
    if isinstance(rank, str):
        return f"{stem}.{rank}.json"
    return f"{stem}.rank{rank}.json" if rank else f"{stem}.json"
