"""Keeps a slow or hung destination (a disk, a terminal, a user's backend) from holding training up.

A blocked system call can't be abandoned, but a thread can. So a worker thread writes, and the caller waits
for it only while the destination is quick. docs/backends.md gives the rules as a user sees them.
"""

from __future__ import annotations

import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Hashable
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Callable, Generic, Protocol, TypeVar

from .lifecycle import at_exit, watch_forks

Item = TypeVar("Item")

#: How many records may wait before recurring ones are dropped.
CAPACITY = 50_000
#: Seconds without an answer after which `put`, `flush` and `finish_writing` stop waiting.
PUT_PATIENCE, FLUSH_PATIENCE, FINAL_PATIENCE = 0.25, 1.0, 5.0
#: A write within this many seconds of a quick one needs no worker: the disk has only just answered.
BURST = 0.002
#: The share of wall time that may go to waiting for writes, and again to waiting for flushes.
_SHARE = 0.02
#: A destination is slow once its writes have taken this many seconds more than their share.
_SLOW_DEBT = 0.1
#: Seconds that any write may take without adding to that debt.
_QUICK_WRITE = 0.00025
#: Seconds of one write from which a slow destination is worth a warning.
_LONG_WRITE = 0.02
#: Seconds that flushes of a slow destination may take before they are held to their share.
_FLUSH_CREDIT = 0.4


class Sink(Generic[Item]):
    """A destination. Its methods may block or raise, and are called by one thread at a time."""

    #: What a warning calls it.
    name: str
    #: Whether it is a file on this host. A pipe or a file server can block however quick its last write was.
    is_local = False

    def take(self, waiting: deque[Item]) -> int:
        """Removes items from the left, writes them and returns their number. The rest are offered again."""
        raise NotImplementedError

    def flush(self) -> None:
        """Hands on whatever is buffered."""

    def close(self) -> None:
        """Releases what is open. More items may follow."""


class Outbox(Generic[Item]):
    """Brings items to a sink in order, from any thread, signal handler or forked child."""

    #: Whether `put` waits for a quick sink.
    writes_through = True
    #: Seconds without an item after which the worker ends.
    idle_seconds = 1.0

    def __init__(self, sink: Sink[Item], warn_once: Callable[[Hashable, str], None]) -> None:
        self.sink = sink
        self.capacity, self.patience = CAPACITY, FLUSH_PATIENCE
        self._warn_once = warn_once
        self.after_fork()
        self._is_forked = False
        watch_forks(self)
        _outboxes[self] = None

    def after_fork(self) -> None:
        """A forked child starts empty: what was waiting is the parent's to write."""
        self.dropped = self._reported_drops = 0
        self._is_forked, self._is_open, self._is_slow = True, False, False
        self._is_settled = False
        self._waiting: deque[Item] = deque()
        #: The sink's methods to call after the items: "flush" and "close".
        self._wanted: set[str] = set()
        #: Each asks the worker for one delivery, with a lock to release afterwards if someone waits.
        self._requests: SimpleQueue[threading.Lock | None] = SimpleQueue()
        #: Held by whoever is in the sink. Callers never block on it, since a signal handler may find it held.
        self._turn: Any = threading.RLock()
        self._waiters: set[int] = set()
        self._has_worker = threading.Lock()
        self._worker: threading.Thread | None = None
        self._busy_since: float | None = None
        self._given_up_on: float | None = None
        self._direct_until = self._next_flush_wait = float("-inf")
        self._debt, self._last_write = 0.0, monotonic()
        #: Seconds that getting the GIL back has lately taken.
        self._gil_wait = 0.0

    def put(self, item: Item, step: Any = None, data: Any = None) -> None:
        """`step` and `data` are those of the record that the item was made from."""
        now, turn = monotonic(), self._turn
        if now < self._direct_until and self.sink.is_local and not turn._is_owned():
            try:
                if turn.acquire(False):
                    self._direct_until = now + BURST
                    self._waiting.append(item)
                    self.sink.take(self._waiting)
                    return
            except Exception as error:
                self._fail(error)
                return
            finally:
                try:  # noqa: SIM105  `suppress` is slower than the write
                    turn.release()
                except RuntimeError:  # another thread had the turn
                    pass
        if len(self._waiting) >= self.capacity and self.is_recurring(step, data):
            self.dropped += 1
        else:
            self._waiting.append(item)
        if not self._is_open:
            self._open()
        if not self.writes_through:
            self._wake()
            return
        at_exit(_exit)
        if self._is_slow or not self._wait(PUT_PATIENCE):
            self._wake()
            if self._is_stuck(self.patience):
                self._warn_of_hang(self.patience)

    def is_recurring(self, step: Any, data: Any) -> bool:
        """Whether a record may be dropped when `capacity` are waiting."""
        return False

    def flush(self) -> None:
        self._settle("flush")

    def close(self) -> None:
        self._settle("close")

    def finish(self, since: float) -> None:
        """Waits for all that is left, however slow the sink is, but only once for the same hung call."""
        busy_since = self._busy_since
        is_pending = self._waiting or busy_since is not None or self in _failed
        if is_pending and (busy_since is None or busy_since != self._given_up_on):
            self._wanted.add("flush")
            if not self._wait(FINAL_PATIENCE, since, join=True):
                self._given_up_on = self._busy_since
                self._warn_of_hang(FINAL_PATIENCE)
        self._report_drops("in all")

    def _open(self) -> None:
        self._is_open = True
        if not self.writes_through:
            close_at_exit(self)
        if self._is_forked:  # `_exit` is the parent's, and would close what the parent still uses
            self._is_forked = False
            at_exit(partial(finish_writing if self.writes_through else self.flush), last=True)

    def _settle(self, method: str) -> None:
        """Has the items written and the sink flushed or closed, and ends the worker."""
        if not self._is_open:
            return
        self._wanted.add(method)
        start = monotonic()
        if self._is_slow and start < self._next_flush_wait:
            self._wake()
        elif start < self._direct_until and self._is_free_for_caller():
            self._deliver()
        else:
            if not self._wait(self.patience, join=True):
                self._warn_of_hang(self.patience)
            if self._is_slow:
                earliest = start - _FLUSH_CREDIT / _SHARE
                self._next_flush_wait = max(self._next_flush_wait, earliest) + (monotonic() - start) / _SHARE
        if not self._waiting:
            self._report_drops("so far")

    def _is_free_for_caller(self) -> bool:
        return self.sink.is_local and not self._has_worker.locked() and not self._turn._is_owned()

    def _wait(self, patience: float, since: float = float("-inf"), join: bool = False) -> bool:
        """Waits for a delivery. False if one call to the sink has outlasted `patience`."""
        caller = threading.get_ident()
        # A signal handler, or the sink itself, must not wait inside its own thread's write or wait.
        is_nested = self._turn._is_owned() or caller in self._waiters
        if is_nested or self._is_stuck(patience, since):
            self._wake()
            return bool(is_nested)
        done = threading.Lock()
        done.acquire()
        try:
            self._waiters.add(caller)
            self._request(done)
            while not done.acquire(timeout=min(patience, 0.05)):
                if self._is_stuck(patience, since):
                    return False
            if join and (worker := self._worker) and worker.is_alive():
                worker.join(PUT_PATIENCE)
            return True
        finally:
            self._waiters.discard(caller)

    def _is_stuck(self, patience: float, since: float = float("-inf")) -> bool:
        busy_since = self._busy_since
        return busy_since is not None and monotonic() - max(busy_since, since) >= patience

    def _wake(self) -> None:
        if self._requests.empty():
            self._request(None)

    def _request(self, done: threading.Lock | None) -> None:
        self._requests.put(done)
        if not self._has_worker.acquire(False):
            return
        try:
            if sys.is_finalizing():
                raise RuntimeError("a thread that starts now never runs")
            worker = threading.Thread(target=self._work, name=f"tf_perfhooks {self.sink.name}", daemon=True)
            self._worker = worker
            worker.start()
        except RuntimeError:  # no thread is to be had, as at exit on Python 3.12
            self._work(idle_seconds=0)

    def _work(self, idle_seconds: float | None = None) -> None:
        requests, has_worker = self._requests, self._has_worker
        if idle_seconds is None and hasattr(signal, "SIGPIPE"):  # a closed pipe must not kill the program
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        while True:
            done = None
            try:
                done = requests.get(timeout=self.idle_seconds if idle_seconds is None else idle_seconds)
                is_last = self._deliver()
            except Empty:
                is_last = True
            if is_last:
                has_worker.release()
            if done:
                done.release()
            if is_last and (requests.empty() or not has_worker.acquire(False)):
                return

    def _deliver(self) -> bool:
        """Writes what is waiting now. True if the sink has been flushed or closed since its last item."""
        self._busy_since = start = monotonic()
        with self._turn:
            methods = [method for method in ("flush", "close") if method in self._wanted]
            self._wanted.difference_update(methods)
            self._is_settled = bool(methods) or (self._is_settled and not self._waiting)
            had_failed = self in _failed
            _failed.discard(self)
            try:
                left = len(self._waiting)
                if left or had_failed:
                    while (left := left - self.sink.take(self._waiting)) > 0:
                        self._busy_since = monotonic()
                    if self.writes_through:
                        self._note_write(start)
            except BaseException as error:
                self._fail(error)
            for method in methods:
                self._busy_since = monotonic()
                try:
                    getattr(self.sink, method)()
                except BaseException as error:
                    self._fail(error)
            if "close" in methods:
                self._direct_until, self._is_open = float("-inf"), False
                if self._waiting or self in _failed:  # after the line above, so that no `put` slips between
                    self._is_open = True
            self._busy_since = None
        return self._is_settled

    def _note_write(self, start: float) -> None:
        """Tells a slow sink from a quick one. One long write proves nothing: the machine may be busy."""
        end = monotonic()
        excess = end - start - _QUICK_WRITE - _SHARE * (start - self._last_write)
        self._debt = min(max(self._debt + min(excess, 0.4 * _SLOW_DEBT), 0.0), _SLOW_DEBT)
        self._last_write = end
        is_long = end - start > _LONG_WRITE
        if is_long:  # busy Python threads make a write to a healthy disk take as long
            sleep(0)
            self._gil_wait = max(monotonic() - end, 0.8 * self._gil_wait)
        if not self._debt:
            self._is_slow, self._direct_until = False, start + BURST
        elif self._debt == _SLOW_DEBT:
            self._is_slow = True
            if is_long and end - start > 8 * self._gil_wait:
                self._warn_once(
                    "slow",
                    f"a write to {self.sink.name} takes {(end - start) * 1000:,.0f} ms. Training goes on "
                    "without waiting for it, so a kill would lose the last few records.",
                )

    def _fail(self, error: BaseException) -> None:
        self._direct_until = float("-inf")
        _failed.add(self)
        self._warn_once(
            "failure",
            f"can't write {self.sink.name}: {getattr(error, 'strerror', None) or error}. Training goes on, "
            f"and up to {self.capacity:,} records wait in memory until it takes them.",
        )

    def _warn_of_hang(self, seconds: float) -> None:
        self._warn_once(
            "slow",
            f"{self.sink.name} has not answered for {seconds:g} s. The program goes on without waiting "
            f"for it, and up to {self.capacity:,} records wait in memory.",
        )

    def _report_drops(self, when: str) -> None:
        if self.dropped > self._reported_drops:
            self._warn_once(
                when,
                f"{self.sink.name} could not keep up, and {self.dropped:,} step records and samples "
                f"have been lost {when}.",
            )
            if when == "in all" or not self._reported_drops:
                self._reported_drops = self.dropped


class Closable(Protocol):
    def close(self) -> None: ...


_outboxes: weakref.WeakKeyDictionary[Outbox[Any], None] = weakref.WeakKeyDictionary()
#: Those whose last delivery failed. They are kept for another try at exit.
_failed: set[Outbox[Any]] = set()
_to_close: weakref.WeakKeyDictionary[Closable, Closable | None] = weakref.WeakKeyDictionary()


def finish_writing() -> None:
    """Waits for every file and terminal that is behind. Exit does this too."""
    start = monotonic()
    for reference in _outboxes.keyrefs():  # a copy, since another thread may add one
        if (outbox := reference()) and outbox.writes_through:
            outbox.finish(start)


def close_at_exit(closable: Closable, keep: bool = False) -> None:
    """Closes an object at exit if it still exists, which `keep` makes sure of."""
    _to_close[closable] = closable if keep else None
    at_exit(_exit)


def cancel_close_at_exit(closable: Closable) -> None:
    _to_close.pop(closable, None)


def _exit() -> None:
    for reference in reversed(_to_close.keyrefs()):
        if closable := reference():
            cancel_close_at_exit(closable)
            closable.close()
    finish_writing()


at_exit(_exit)  # before any other, so that it runs after those that still have records to write
