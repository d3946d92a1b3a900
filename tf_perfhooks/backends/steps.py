"""What a record's `step` says about it, for the profiler's steps and for any that a program makes up."""

from __future__ import annotations

from typing import Any

from ..core import keys


def is_summary_or_parameters(step: Any) -> bool:
    """Whether the record is one of a kind: parameters, an epoch's summary or the run's."""
    if isinstance(step, (tuple, list)):
        return len(step) < 2
    return isinstance(step, str) and step not in (keys.SYSTEM, keys.HISTOGRAM)
