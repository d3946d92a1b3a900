"""The first NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..finding_types import NonFinite
from .evidence import Evidence


def non_finite(evidence: Evidence) -> Iterator[NonFinite]:
    """Of a loss, or of a metric that ends so. Others are NaN now and then, as a ratio over no samples is."""
    found = [
        NonFinite(
            rank=each.first_non_finite_rank if isinstance(each.first_non_finite_rank, int) else None,
            first_step=each.first_non_finite_step,
            name=name,
            count=each.non_finite,
        )
        for name, each in evidence.summary.metrics.items()
        if each.non_finite
        and (
            "loss" in name.lower()
            or (
                not math.isfinite(each.last or 0)
                and each.count - (each.first_non_finite_step or 0) < each.non_finite < each.count
            )
        )
    ]
    yield from sorted(found, key=lambda each: (each.first_step or 0, each.name != "loss"))[:1]
