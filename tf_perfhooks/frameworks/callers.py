"""Hooks and callbacks are told little about the call that they serve. The stack has the rest."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType


def callers(*names: str) -> Iterator[FrameType]:
    """The running functions that have one of `names`, innermost first."""
    frame = sys._getframe().f_back
    while frame is not None:
        if frame.f_code.co_name in names:
            yield frame
        frame = frame.f_back
