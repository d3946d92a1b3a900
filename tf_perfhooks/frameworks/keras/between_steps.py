"""Names the time between a `fit`'s steps: each callback's, the data's, and Keras's own between epochs."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ...core.masking import mask_text
from ...measure.segment import Segment
from ...records.causes import CALLBACK, DATA, TURNOVER
from .. import private
from ..timed import all_timed, timed_method, untimed

_EPOCH_METHODS = ("on_epoch_begin", "on_epoch_end")
_METHODS = ("on_train_batch_begin", "on_train_batch_end", *_EPOCH_METHODS)


class BetweenSteps:
    def __init__(self, segment: Segment, callback_list: Any, adapter: Any) -> None:
        """`adapter` is Keras's wrapper of the data, which lasts for this `fit` only."""
        self._segment, self._callback_list = segment, callback_list
        callback_list.callbacks = all_timed(callback_list.callbacks, CALLBACK, _METHODS, segment)
        self._adapter, self._wrapped = adapter, []
        if (sequence := private.sequence_of(adapter)) is not None:
            self._wrapped = [name for name in _EPOCH_METHODS if hasattr(adapter, name)]
            methods = SimpleNamespace(**{name: getattr(adapter, name) for name in self._wrapped})
            for name in self._wrapped:
                key = DATA, mask_text(f"{type(sequence).__name__}.{name}")
                setattr(adapter, name, timed_method(methods, name, key, segment))

    def note_new_epoch(self) -> None:
        """Its first step is starting."""
        segment = self._segment
        if segment.steps and segment.lap_start is not None:
            rest = segment.now() - segment.lap_start - sum(segment.costs.values())
            segment.add_cost((TURNOVER, "Keras"), max(rest, 0.0))

    def close(self) -> None:
        self._callback_list.callbacks = untimed(self._callback_list.callbacks)
        for name in self._wrapped:
            vars(self._adapter).pop(name, None)
