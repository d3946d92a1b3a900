"""Tells how much of an execution was a wait for input, from the times of its reads."""

from __future__ import annotations

from collections.abc import Sequence

#: The wall-clock times at which a batch was asked for and at which it arrived.
Read = tuple[float, float]


def input_time(reads: Sequence[Read], steps: int, end: float) -> float | None:
    """The seconds that the `steps`, which finished at `end`, stood still for their batches.

    A batch may be read while the step before it runs, which is no wait. But no step starts before its batch
    arrives, so the time from any arrival to the end holds all the steps that are left. The tightest of those
    bounds gives the steps' own time, and the rest is the wait.
    """
    if not reads:
        return None
    blocked, last = 0.0, reads[0][0]
    for asked, arrived in reads:  # those of several replicas overlap
        blocked, last = blocked + max(arrived - max(asked, last), 0.0), max(arrived, last)
    each = max(len(reads) // steps, 1)
    arrivals = [arrived for _, arrived in reads[each - 1 :: each][:steps]]
    own = min((end - at) / (1 - index / len(arrivals)) for index, at in enumerate(arrivals))
    return max(min(blocked, end - reads[0][0] - own), 0.0)
