"""The PARAMETER records that structure a log: the start of a run or a segment, a span, and the end."""

# msgspec evaluates these annotations, which on Python 3.9 rules out `X | None`.
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Optional, Union

import msgspec

from . import keys
from .causes import CAUSES, Costs, Features, Trace
from .health import EVENTS, Death, ProcessInfo, Recovery, Stall
from .keys import Data

_Size = Annotated[int, msgspec.Meta(gt=0, le=1 << 20)]


class RunHeader(msgspec.Struct):
    """A run's first record."""

    run_id: str
    rank: int
    world_size: int
    model_name: Optional[str]
    #: The keys of `keys.HARDWARE`.
    hardware: Data
    command: list[str]
    settings: Data
    parameters: Data
    log_version: int = keys.LOG_VERSION

    def to_record(self) -> tuple[str, Data]:
        ours = {
            keys.RUN_INIT: True,
            "log_version": self.log_version,
            "run_id": self.run_id,
            "rank": self.rank,
            "world_size": self.world_size,
            "model_name": self.model_name,
            **self.hardware,
            "command": self.command,
            "profiler": self.settings,
        }
        return keys.PARAMETER, keys.with_user_keys(ours, self.parameters, keys.BOOKKEEPING)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Optional["RunHeader"]:
        """None for other PARAMETER records. A field that is missing or damaged gets a default."""
        if keys.RUN_INIT not in data or "log_version" not in data:
            return None

        def field(key: str, kind: type, default: Any) -> Any:
            return data[key] if isinstance(data.get(key), kind) else default

        return cls(
            str(data.get("run_id")),
            field("rank", int, 0),
            field("world_size", int, 1),
            field("model_name", str, None),
            {key: data[key] for key in keys.HARDWARE if key in data},
            field("command", list, []),
            field("profiler", dict, {}),
            {key: value for key, value in data.items() if key not in keys.HEADER},
            field("log_version", int, keys.LOG_VERSION),
        )


class SegmentInit(msgspec.Struct):
    """Comes before the first step of a training segment, an evaluation or a prediction."""

    run_id: Any = None
    mode: Literal["train", "eval", "predict"] = "train"
    rank: Optional[int] = None
    world_size: _Size = 1
    #: How many rank files the job can have.
    processes: _Size = 1
    unit: str = "images"
    warmup_steps: int = 0
    #: Seconds from the profiler's start to the first step's.
    setup_time: Optional[float] = None
    total_steps: Optional[int] = None
    #: Whether Keras draws a progress bar meanwhile.
    progress_bar: bool = False

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {keys.SEGMENT_INIT: msgspec.structs.asdict(self)}


class Span(msgspec.Struct):
    """A finished evaluation or prediction, with its set-up."""

    kind: str
    seconds: float

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {keys.SPAN: msgspec.structs.asdict(self)}


class Unmeasured(msgspec.Struct):
    """For each key that is null, the reason."""

    reasons: dict[str, str]

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {keys.UNMEASURED: self.reasons}


class RunFinal(msgspec.Struct):
    """Comes before the summary at a clean end."""

    def to_record(self) -> tuple[str, Data]:
        return keys.PARAMETER, {keys.RUN_FINAL: True}


Bookkeeping = Union[
    RunHeader,
    SegmentInit,
    Span,
    Unmeasured,
    RunFinal,
    ProcessInfo,
    Stall,
    Recovery,
    Death,
    Trace,
    Costs,
    Features,
]
_BY_KEY = EVENTS | CAUSES


def read_bookkeeping(data: Mapping[str, Any]) -> Optional[Bookkeeping]:
    """What a PARAMETER record says of the log's structure, or None if it only holds parameters.

    Raises `msgspec.ValidationError` for a damaged record.
    """
    if header := RunHeader.from_data(data):
        return header
    if keys.SEGMENT_INIT in data:
        return msgspec.convert(data[keys.SEGMENT_INIT], SegmentInit)
    if keys.SPAN in data:
        return msgspec.convert(data[keys.SPAN], Span)
    if keys.UNMEASURED in data:
        return msgspec.convert({"reasons": data[keys.UNMEASURED]}, Unmeasured)
    for key in _BY_KEY.keys() & data.keys():
        event: Bookkeeping = msgspec.convert(data[key], _BY_KEY[key])
        return event
    return RunFinal() if keys.RUN_FINAL in data else None
