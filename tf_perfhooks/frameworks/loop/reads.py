"""Times Python's reads of datasets, and tells those of an evaluation from those of training."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Container
from time import perf_counter
from typing import Any, Callable

import tensorflow as tf

from ...measure import loop
from ...measure.loop_step import Waits, outside_waits
from . import private

# Between two batches, an evaluation takes longer than this, and a loop that only collects them takes less.
_LEAST_WORK = 2e-4


class Reads:
    """An evaluation shows as batch after batch with no step between them.

    They come from an iterator that doesn't feed training, or go to a function that doesn't follow each step.
    """

    def __init__(self, is_in_step: Callable[[], bool]) -> None:
        #: The thread that trains. Others may prefetch.
        self.thread = threading.main_thread().ident
        #: The last batch since the last step.
        self.batch: Any = None
        self.strategy: Any = None
        self._is_in_step = is_in_step
        self._training: weakref.WeakSet[Any] = weakref.WeakSet()
        #: For each other iterator, when its first read since the last step began, and `Waits.input` then.
        self._others: weakref.WeakKeyDictionary[Any, tuple[float, float]] = weakref.WeakKeyDictionary()
        #: The functions that got a batch since the last step, with when they began; and those before it.
        self._called: dict[int, float] = {}
        self._called_before: Container[int] | None = None
        self._is_evaluating = False
        self._last_read = 0.0
        private.wrap_reads(self._timed)

    def note_step(self) -> None:
        """The iterators that have been read up to here feed training."""
        self._end_evaluation()
        if self._others:
            self._training.update(self._others)
            self._others.clear()
        active = loop.active()
        self._called_before, self._called = self._called if active and active.has_calls else None, {}

    def note_call(self, function: Any, started: float) -> None:
        """A function that doesn't train has run on a batch, since `started` on the `perf_counter`."""
        if threading.get_ident() != self.thread or (active := loop.active()) is None:
            return
        first = self._called.setdefault(id(function), started)
        is_new = self._called_before is not None and id(function) not in self._called_before
        if first < started and is_new and active.begin_evaluation(first):
            self._is_evaluating = True

    def _timed(self, read: Any, iterator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if Waits.is_reading or threading.get_ident() != self.thread or not tf.executing_eagerly():
            return read(iterator, *arguments, **keywords)
        is_training = iterator in self._training
        if self._is_evaluating and is_training:
            self._end_evaluation()
        if not is_training:
            self._note_other(iterator)
        start, Waits.is_reading = outside_waits(), True
        try:
            self.batch = read(iterator, *arguments, **keywords)
            self.strategy = private.strategy_of(iterator)
            return self.batch
        except (StopIteration, tf.errors.OutOfRangeError):
            self._others.pop(iterator, None)
            self._end_evaluation()
            raise
        finally:
            Waits.is_reading = False
            if not self._is_evaluating:
                Waits.input += outside_waits() - start
            self._last_read = perf_counter()

    def _note_other(self, iterator: Any) -> None:
        now = perf_counter()
        since, waited = self._others.setdefault(iterator, (now, Waits.input))
        has_worked = since < now and now - self._last_read > _LEAST_WORK and not self._is_in_step()
        if has_worked and (active := loop.active()) and active.begin_evaluation(since):
            Waits.input, self._is_evaluating = waited, True

    def _end_evaluation(self) -> None:
        if self._is_evaluating:
            self._is_evaluating = False
            if active := loop.active():
                active.end_evaluation()
