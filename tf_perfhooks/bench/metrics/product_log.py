"""The metrics of a log that the profiler wrote in a repeat's folder. Its rate is the job's already."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

from ...analysis.summary import summary_of
from ...analysis.summary_types import Summary
from ...core.errors import InputError
from ...logs.reading import read_run
from ...logs.results import LoggedThroughput
from ...logs.source import COMPRESSED_SUFFIXES
from ...records import keys
from .scrape import Measurement

_SHARES = {f"{part}_share": part for part in keys.PARTS}
METRICS = ("throughput", "step_time", "loss", *_SHARES)


class ProductLog(NamedTuple):
    #: The folder of the ranks' files.
    folder: Path
    metrics: dict[str, Measurement]
    throughput: LoggedThroughput | None = None
    world_size: int | None = None


def find(folder: Path) -> ProductLog | None:
    """The log in the folder or, failing that, below it. None where there is none, or another program's."""
    names = [keys.log_file_name(0) + suffix for suffix in ("", *COMPRESSED_SUFFIXES)]
    homes = [folder]
    if not any((folder / name).exists() for name in names):
        homes = sorted({path.parent for path in folder.rglob(f"{names[0]}*") if path.name in names})
    if len(homes) > 1:
        listed = ", ".join(str(home.relative_to(folder)) for home in homes[:3])
        return _unusable(homes[0], f"there are {len(homes)} logs ({listed}); write one a run")
    try:
        run = read_run(homes[0]) if homes else None
    except InputError as error:
        return _unusable(homes[0], str(error))
    return _from_summary(homes[0], summary_of(run)) if run and run.lead.profiled else None


def _unusable(folder: Path, problem: str) -> ProductLog:
    return ProductLog(folder, {"throughput": Measurement(None, "mean", problem)})


def _from_summary(folder: Path, summary: Summary) -> ProductLog:
    inference = summary.predict or summary.eval
    rate = inference.throughput if inference and not summary.steps else summary.throughput
    if not rate:
        return _unusable(folder, summary.unmeasured.get("throughput", "the log has no measured step"))
    shares = {name: getattr(summary.breakdown, part, None) for name, part in _SHARES.items()}
    means = {"throughput": rate.value, "step_time": (summary.step_time or {}).get("mean"), **shares}
    metrics = {name: Measurement(value, "mean") for name, value in means.items() if value is not None}
    if (loss := summary.metrics.get("loss")) and loss.last is not None and math.isfinite(loss.last):
        metrics["loss"] = Measurement(loss.last, "final")
    elif loss and loss.non_finite:
        metrics["loss"] = Measurement(None, "final", "the last step's is not finite")
    logged = LoggedThroughput(
        rate.value, rate.unit, *rate.interval, rate.estimate.error, rate.estimate.freedom
    )
    return ProductLog(folder, metrics, logged, summary.world_size)
