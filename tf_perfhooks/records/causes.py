"""What a process has found out about where its time goes: traces, named costs, and what is turned on."""

# msgspec evaluates these annotations, which on Python 3.9 rules out `X | None`.
from typing import Any, ClassVar, Optional

import msgspec

from . import keys
from .keys import Data

# Why a trace was taken.
START, SLOWDOWN = "start", "slowdown"

# The kinds of `Cost`.
CALLBACK, HOOK = "callback", "hook"
#: A callback or hook of Horovod's, whose time may be a wait for another rank.
COLLECTIVE = "collective"
#: The data's own work between epochs, such as a `Sequence.on_epoch_end`.
DATA = "data"
#: The rest of the time from one epoch's last step to the next one's first, which is Keras's own.
TURNOVER = "turnover"
RETRACING, RECOMPILING = "retracing", "recompiling"


class _Record(msgspec.Struct):
    key: ClassVar[str]

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {self.key: msgspec.to_builtins(self)}


class Stage(msgspec.Struct):
    """One stage of a `tf.data` pipeline, without the stages that it reads from."""

    #: Such as `map(decode)`.
    name: str
    #: What it takes of the wall clock for one step's batch: `work` over `parallelism`.
    seconds: float
    #: The same, added up over its threads.
    work: float
    #: How many elements it works on at once.
    parallelism: float = 1.0
    #: Whether it runs Python, where more threads only help while the GIL is released.
    is_python: bool = False


def is_cache(stage: Stage) -> bool:
    return stage.name.startswith("cache")


class Op(msgspec.Struct):
    """The ops of one type in one layer."""

    #: Such as `unet/up3/conv (Conv2DBackpropFilter)`.
    name: str
    #: In one step.
    seconds: float


class Trace(_Record):
    """A short trace of the training steps from `first_step` to `last_step`."""

    key: ClassVar[str] = keys.TRACE
    reason: str
    first_step: int
    last_step: int
    #: The mean of those steps.
    step_time: float
    #: The seconds that the pipeline needs for one step's batch when nothing holds it back, whether or not
    #: the step waits for it. None where no `tf.data` pipeline made a batch during the trace.
    pipeline_time: Optional[float] = None
    #: From the source to the end.
    stages: list[Stage] = []
    #: The costliest, slowest first. Waits for input and collectives are not among them.
    ops: list[Op] = []
    #: All ops' seconds in one step, also those not listed. They overlap, so it may exceed `step_time`.
    op_time: Optional[float] = None
    #: Why there are no ops, with the remedy.
    no_ops: Optional[str] = None


class Cost(msgspec.Struct):
    kind: str
    #: Such as `ModelCheckpoint.on_epoch_end`.
    name: str
    seconds: float
    #: How many steps had some of it.
    steps: int
    #: The most that one step had, and that step.
    longest: float
    longest_step: int


class Costs(_Record):
    """Named time inside the training steps from `first_step` to `last_step`. No two records overlap."""

    key: ClassVar[str] = keys.COSTS
    first_step: int
    last_step: int
    #: Whether the steps are warm-up. No record has steps of both kinds.
    is_warmup: bool
    #: Costliest first.
    costs: list[Cost]


class Features(_Record):
    """What is turned on already. None is unknown. A later record replaces an earlier one."""

    key: ClassVar[str] = keys.FEATURES
    xla: Optional[bool] = None
    mixed_precision: Optional[bool] = None
    #: Also where TensorFlow has added it. False only where a trace shows that nothing reads ahead.
    prefetch: Optional[bool] = None
    #: Whether the pipeline has maps, and all of them are parallel.
    parallel_map: Optional[bool] = None
    cache: Optional[bool] = None
    fp16_compression: Optional[bool] = None
    accumulation: Optional[bool] = None
    shuffle: Optional[bool] = None


CAUSES: dict[str, Any] = {kind.key: kind for kind in (Trace, Costs, Features)}
