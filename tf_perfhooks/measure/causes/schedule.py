"""Says when a run's next trace is due. It counts executions: calls that run one step, or several."""

from __future__ import annotations

from statistics import median

from ...records.causes import SLOWDOWN, START

_TRACE_SECONDS, _LEAST_LENGTH, _MOST_LENGTH = 0.25, 3, 10
_MOST_SLOWDOWNS = 3
# The run has slowed down when two blocks in a row are this much slower than the first ones.
_SLOWER, _SLOWER_SECONDS = 1.25, 0.002
_BLOCK_LENGTH, _BLOCK_SECONDS, _FIRST_BLOCKS = 10, 0.2, 3


class Schedule:
    def __init__(self) -> None:
        #: Why a trace is wanted, until `note_traced`.
        self.reason: str | None = START
        #: The seconds of a recent execution, or None before there has been one without set-up.
        self.pace: float | None = None
        self._last = 0.0
        self._slowdowns = 0
        self._block: list[float] = []
        self._block_seconds = 0.0
        self._reference: list[float] = []
        self._was_slow = False

    def add(self, seconds: float, *, is_measured: bool) -> None:
        """Takes each execution but a segment's first."""
        self.pace, self._last = min(seconds, self._last or seconds), seconds
        if is_measured and self.reason is None and self._slowdowns < _MOST_SLOWDOWNS:
            self._block.append(seconds)
            self._block_seconds += seconds
            if len(self._block) >= _BLOCK_LENGTH and self._block_seconds >= _BLOCK_SECONDS:
                self._add_block(median(self._block))
                self._block, self._block_seconds = [], 0.0

    def length_due(self, warmup_left: int, time_limit: float) -> int:
        """For how many executions to trace from now on, or 0. `warmup_left` is in executions too.

        The first trace ends just before warm-up does, when buffers have filled and autotuning has begun.
        """
        if self.reason is None:
            return 0
        if self.pace is None:  # only the first execution has run, and a short warm-up has no time to lose
            return warmup_left - 1 if _LEAST_LENGTH <= warmup_left <= 2 * _LEAST_LENGTH else 0
        length = min(max(round(_TRACE_SECONDS / max(self.pace, 1e-6)), _LEAST_LENGTH), _MOST_LENGTH)
        # A trace that reaches its time limit is taken again, with a limit that suits the run.
        spare = 2 if length * self.pace < time_limit else 2 + _LEAST_LENGTH
        if self.reason == START and warmup_left > length + spare:
            return 0
        return min(length, warmup_left - 1) if warmup_left >= _LEAST_LENGTH else length

    def note_traced(self) -> None:
        self.reason = None

    def _add_block(self, seconds: float) -> None:
        usual = median(self._reference or [seconds])
        is_slow = seconds > max(usual * _SLOWER, usual + _SLOWER_SECONDS)
        if is_slow and self._was_slow:
            self.reason, self._reference, is_slow = SLOWDOWN, [seconds], False
            self._slowdowns += 1
        elif not is_slow and len(self._reference) < _FIRST_BLOCKS:
            self._reference.append(seconds)
        self._was_slow = is_slow
