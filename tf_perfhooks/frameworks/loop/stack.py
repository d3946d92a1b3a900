"""What each thread is in the middle of, and what its traces have shown of each `tf.function`."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from ..graph.probe import RowLayout
from ..graph.vectors import HostTotals
from ..private import KERAS_MODULES, callers
from . import private


@dataclass(frozen=True)
class RowKind:
    layout: RowLayout
    replica: int
    #: The step's own function. None for a row that only times the read of a batch.
    source: object


@dataclass
class Traced:
    """Of one function, with the functions that it calls."""

    is_step: bool = False
    is_compiled: bool = False
    only_applies: bool = False
    #: Whether it has ops of ours, which neither XLA nor a saved model may get; and its copy without them.
    is_probed: bool = False
    plain: Any = None
    #: For a concrete function of that copy, the probed one to run in its place.
    probed: Any = None
    rows: dict[RowKind, HostTotals] = field(default_factory=dict)
    #: Why its collectives can't be timed, why its loss is unknown, and where the loss is among its results.
    no_communication: str | None = None
    no_loss: str | None = None
    loss_index: int | None = None
    optimizer: Any = None

    def include(self, inner: Traced) -> None:
        self.is_step |= inner.is_step
        self.is_probed |= inner.is_probed
        self.rows.update(inner.rows)
        self.no_communication = self.no_communication or inner.no_communication
        self.no_loss = self.no_loss or inner.no_loss
        self.optimizer = self.optimizer or inner.optimizer


@dataclass
class StepBody:
    """One run of a step's Python on one replica, which traces it or computes eagerly."""

    source: object
    replica: int
    replicas: int
    #: What it was called with, if `profile_step` has seen that, and what it returned.
    batch: Any = None
    results: Any = None
    #: What its tapes have differentiated with respect to variables.
    targets: list[Any] = field(default_factory=list)
    is_open: bool = True
    #: Of an eager one: the lengths of its batch's first and last arrays.
    counts: tuple[int | None, int | None] = (None, None)


class Stack:
    def __init__(self) -> None:
        self.thread = threading.get_ident()
        #: The functions that are being called, outermost first.
        self.calls: list[tuple[Any, Traced]] = []
        #: The bodies that have run eagerly since the last step.
        self.bodies: list[StepBody] = []
        self.step: Any = None
        self.times_nested = 0
        self.is_exporting = False
        #: The arguments of the `strategy.run` that is running.
        self.distributed: Any = None

    def is_in_keras(self) -> bool:
        """Whether Keras's own loop is running, which is the callback's business."""
        frames = callers("fit", "evaluate", "predict", thread=self.thread)
        return any(frame.f_globals.get("__name__", "").startswith(KERAS_MODULES) for frame in frames)


class _Threads(threading.local):
    def __init__(self) -> None:
        self.stack = Stack()


_threads = _Threads()
#: Those whose `strategy.run` is running. The replicas' threads take turns on behalf of the last.
in_strategy: list[Stack] = []
functions: weakref.WeakKeyDictionary[Any, Traced] = weakref.WeakKeyDictionary()


def current() -> Stack:
    return in_strategy[-1] if in_strategy and private.is_replica_thread() else _threads.stack
