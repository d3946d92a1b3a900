"""What a record's `step` says about it, for the profiler's steps and for any that a program makes up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ..core import keys
from ..core.values import plain

_NUMBERS = (int, float)
STEP_AXIS = "global_step"


class Kind(Enum):
    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "predict"
    EPOCH = "epoch"
    SUMMARY = "summary"
    SYSTEM = "system"
    HISTOGRAM = "histogram"
    PARAMETERS = "parameters"
    BOOKKEEPING = "bookkeeping"
    #: A step that is a word of the program's own, such as "avg".
    LABELLED = "labelled"


#: The records that keep coming for as long as a run lasts.
RECURRING = (Kind.TRAIN, Kind.EVAL, Kind.PREDICT, Kind.SYSTEM, Kind.HISTOGRAM)

_BY_LENGTH = (Kind.SUMMARY, Kind.EPOCH, Kind.TRAIN)
_BY_WORD = {keys.PARAMETER: Kind.PARAMETERS, keys.SYSTEM: Kind.SYSTEM, keys.HISTOGRAM: Kind.HISTOGRAM}


def kind_of(step: Any, data: Mapping[str, Any]) -> Kind:
    if isinstance(step, (tuple, list)):
        if len(step) < len(_BY_LENGTH):
            return _BY_LENGTH[len(step)]
        return Kind.PREDICT if keys.PREFIXES[keys.PREDICT] + keys.STEP_TIME in data else Kind.EVAL
    if isinstance(step, str):
        if step == keys.PARAMETER and len(data) == 1 and next(iter(data)) in keys.BOOKKEEPING:
            return Kind.BOOKKEEPING
        return _BY_WORD.get(step, Kind.LABELLED)
    return Kind.SUMMARY if step is None else Kind.TRAIN


def parts_of(step: Any) -> list[Any]:
    """The step as a list of plain values, also where it is a bare number, a NumPy value or a tensor."""
    return [plain(part) for part in step] if isinstance(step, (tuple, list)) else [plain(step)]


def is_count(part: Any) -> bool:
    return type(part) is int or (type(part) is float and math.isfinite(part))


def scalars(data: Mapping[str, Any]) -> dict[str, float]:
    """The values that can be plotted."""
    return {
        str(key): number
        for key, value in data.items()
        if type(number := value) in _NUMBERS
        or (value is not None and type(number := plain(value)) in _NUMBERS)
    }


class Axes:
    """Gives each record its place on a plot. Kinds never share a curve: an epoch's mean is no step's loss."""

    def __init__(self) -> None:
        self._step = 0
        self._offset = 0
        self._epoch: Any = None
        self._seen: Counter[Kind] = Counter()

    def place(self, kind: Kind, step: Any, data: Mapping[str, Any]) -> tuple[str, int, dict[str, float]]:
        """The name of the record's axis, its position there, and its numbers under their curves' names."""
        numbers = scalars(data)
        if kind is Kind.TRAIN:
            return STEP_AXIS, self._train_step(parts_of(step)), numbers
        axis, position = STEP_AXIS, self._step
        if kind in (Kind.SYSTEM, Kind.HISTOGRAM):
            position = int(numbers.pop("n", position))
        elif kind in (Kind.EVAL, Kind.PREDICT, Kind.EPOCH):
            self._seen[kind] += 1
            axis, position = f"{kind.value}_step", self._seen[kind]
            if kind is Kind.EPOCH:
                axis, position = "epoch", int(epoch) if is_count(epoch := plain(step[0])) else position
        group = step if kind is Kind.LABELLED else kind.value
        return axis, position, {f"{group}/{key}": value for key, value in numbers.items()}

    def _train_step(self, parts: list[Any]) -> int:
        """The profiler's `n`. Where a program counts anew in each epoch, it goes on from the last epoch's."""
        if not is_count(parts[-1]):
            self._step += 1
            return self._step
        count, epoch = int(parts[-1]), parts[0] if len(parts) > 1 and is_count(parts[0]) else None
        if epoch != self._epoch:
            if epoch is None or self._epoch is None or epoch < self._epoch:
                self._offset = 0
            elif count + self._offset <= self._step:
                self._offset = self._step + (count == 0)
            self._epoch = epoch
        self._step = position = count + self._offset  # another thread may move `_step` at once
        return position
