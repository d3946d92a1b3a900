"""What the hook or the callback has found out about one step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec

from ..records.keys import Data


class Reading(msgspec.Struct):
    metrics: Data
    weights: dict[str, float] | None = None
    #: The lengths of the batch's first and last tensors, or the result of `samples=`.
    count: float | None = None
    other_count: float | None = None
    #: From before the batch was read, after it, before the collectives, and after them.
    times: Sequence[float] = (math.nan,) * 4
    #: See `records.Step`.
    rounded: dict[str, float] | None = None
