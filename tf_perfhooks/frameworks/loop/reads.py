"""Times Python's reads of datasets, and tells those of an evaluation from those of training."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Callable

import tensorflow as tf

from ...measure import loop
from ...measure.loop_step import Waits, outside_waits
from . import private


class Reads:
    """An iterator that gives batch after batch, with no step between them, is taken to be evaluating."""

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
        self._evaluating: weakref.ref[Any] | None = None
        private.wrap_reads(self._timed)

    def note_step(self) -> None:
        """The iterators that have been read up to here feed training."""
        if self._others:
            self._end_evaluation()
            self._training.update(self._others)
            self._others.clear()

    def _timed(self, read: Any, iterator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if Waits.is_reading or threading.get_ident() != self.thread or not tf.executing_eagerly():
            return read(iterator, *arguments, **keywords)
        is_training = iterator in self._training
        if self._evaluating is not None and self._evaluating() is not iterator:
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
            if self._evaluating is None:
                Waits.input += outside_waits() - start

    def _note_other(self, iterator: Any) -> None:
        if (active := loop.active()) is None:
            self._others[iterator] = (0.0, Waits.input)
        elif iterator not in self._others:
            self._others[iterator] = (active.engine.clock(), Waits.input)
        elif self._evaluating is None and not self._is_in_step() and self._others[iterator][0]:
            since, waited = self._others[iterator]
            if active.begin_evaluation(since):
                Waits.input, self._evaluating = waited, weakref.ref(iterator)

    def _end_evaluation(self) -> None:
        if self._evaluating is not None:
            self._evaluating = None
            if active := loop.active():
                active.end_evaluation()
