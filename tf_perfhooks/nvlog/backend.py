"""What the four backends of the 2019 API have in common."""

from __future__ import annotations

import os
from typing import Any, Union

from .state import STATE, Scope

LogFile = Union[str, "os.PathLike[str]", None]


class Backend:
    """Ignores everything. `logging_scope` is the finest scope that a subclass writes."""

    def __init__(
        self, log_file: LogFile = None, logging_scope: int = Scope.TRAIN_ITER, iteration_interval: int = 1
    ) -> None:
        if logging_scope not in (Scope.RUN, Scope.EPOCH, Scope.TRAIN_ITER):
            raise ValueError(f"logging_scope must be Scope.RUN, EPOCH or TRAIN_ITER, not {logging_scope!r}")
        if iteration_interval < 1:
            raise ValueError(f"iteration_interval must be 1 or more, not {iteration_interval!r}")
        self.log_file = log_file
        self.logging_scope = logging_scope
        self.iteration_interval = iteration_interval

    def wants_this_iteration(self) -> bool:
        return self.logging_scope == Scope.TRAIN_ITER and not STATE.total_iteration % self.iteration_interval

    def register_metric(self, key: str, metric_scope: int = Scope.EPOCH) -> None:
        """A metric has been registered."""

    def log(self, key: str, value: Any) -> None:
        """A value, or a bare tag, in the current scope."""

    def log_event(self, key: str, value: Any) -> None:
        """A value that is written whatever the scope."""

    def log_iteration_summary(self) -> None:
        """An iteration has stopped."""

    def log_epoch_summary(self) -> None:
        """An epoch has stopped."""

    def timed_block_start(self, name: str) -> None:
        """A timed block has started."""

    def timed_block_stop(self, name: str) -> None:
        """A timed block has stopped, and its time has been logged."""

    def finish(self) -> None:
        """The program has called `finish`. It may still log its results."""
