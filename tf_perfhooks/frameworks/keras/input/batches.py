"""Times the input of Keras 3 on JAX and torch, where Python reads the batches and the device runs behind it.

Left alone, Keras reads the next batch while the device works. A callback that wants each step's results makes
it wait for them first. So the next batch is read here, before that wait, and training keeps its pace.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import time
from typing import Any, Callable

from ....core.values import to_builtin
from ....measure.stopwatch import Stopwatch, Timing
from .waits import Read, input_time


class _Batches:
    """An epoch's iterator."""

    def __init__(self, batches: Iterable[Any], owner: BatchReads) -> None:
        self._batches, self._owner = iter(batches), owner
        self._ahead: deque[Any] = deque()
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        asked = time()
        if not self._ahead and (error := self._error):
            self._error = None
            raise error
        batch = self._ahead.popleft() if self._ahead else self._read()
        self._owner.note(self, (asked, time()))
        return batch

    def read_ahead(self, most: int) -> bool:
        """Takes one more batch, unless `most` are waiting. An error is kept for Keras's own read."""
        if self._error or len(self._ahead) >= most:
            return False
        try:
            self._ahead.append(self._read())
        except Exception as error:
            self._error = error
        return True

    def _read(self) -> Any:
        with self._owner.stopwatch.reading():
            return next(self._batches)


class BatchReads:
    """`may_read_ahead` says whether Keras, left alone, would read the next batch during this execution."""

    def __init__(self, stopwatch: Stopwatch, may_read_ahead: Callable[[], bool]) -> None:
        self.stopwatch, self._may_read_ahead = stopwatch, may_read_ahead
        self._watcher = ThreadPoolExecutor(1, "perfhooks")
        self._batches: _Batches | None = None
        self._reads: list[Read] = []
        self._start = self._end = self._overrun = 0.0
        self._is_first = True

    def watch(self, batches: Iterable[Any]) -> Iterator[Any]:
        return _Batches(batches, self)

    def note(self, batches: _Batches, read: Read) -> None:
        self._batches = batches
        self._reads.append(read)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the train function, and waits for the device."""
        self._start, self._overrun = time(), 0.0
        results = function(*arguments)
        logs = results[0] if type(results) is tuple else results  # JAX returns the model's state too
        if not (self._batches and self._may_read_ahead()):
            self._end = _time_when_ready(logs)
            return results
        ready, asked = self._watcher.submit(_time_when_ready, logs), time()
        while not ready.done() and self._batches.read_ahead(len(self._reads)):
            pass
        arrived, self._end = time(), ready.result()
        self._overrun = max(arrived - max(self._end, asked), 0.0)
        return results

    def timing(self, timestamps: Sequence[float], steps: int) -> Timing:
        """Splits the last call, with the reads before it: on torch, Keras reads before it calls."""
        reads, self._reads = self._reads, []
        if not reads:
            return self.stopwatch.timing(timestamps)
        before = sum(arrived - asked for asked, arrived in reads if asked < self._start)
        if self._is_first:  # the first step's time starts after them
            before, self._is_first = 0.0, False
        inside = input_time([read for read in reads if read[0] >= self._start], steps, self._end) or 0.0
        waited, compute, communication, busy = self.stopwatch.timing(timestamps, inside + self._overrun)
        if waited is not None and busy is not None:
            waited, busy = waited + before, busy + before
        return waited, compute, communication, busy

    def forget(self) -> None:
        self._reads.clear()

    def close(self) -> None:
        self._batches = None
        self._watcher.shutdown(wait=False)


def _time_when_ready(logs: Any) -> float:
    to_builtin(next(iter(logs.values()), None) if isinstance(logs, Mapping) else None)
    return time()
