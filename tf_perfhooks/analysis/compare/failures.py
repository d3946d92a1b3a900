"""Whether a run of the new side crashed, diverged or never trained. Only what the logs prove counts."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from ...logs.run import RunLog
from ..figures.rates import unit_of
from ..incidents.state import RUNNING
from ..presentation import incident_text
from ..presentation.formatting import cell, count, ranks_text
from ..summary_types import Metric, Summary
from .comparison_types import THROUGHPUT

_LOSS = re.compile(
    r"loss(?![ _.-]?scal)|perplexity|cross_?entropy|(?<![a-z])(?:cost|nll|ppl)(?![a-z])", re.IGNORECASE
)
# A loss that ends this many times above its own start, and above all of the base's, has blown up.
_BLOW_UP = 1000


def failures(run: RunLog, new: Summary, base: Sequence[Summary], metric: str) -> Iterator[str]:
    """Each is the rest of a sentence about the run."""
    base_trained = any(each.steps for each in base)
    if run.lead.profiled:
        has_inference = any(each and each.steps for each in (new.eval, new.predict))
        if new.incident:
            what = incident_text.finding_and_advice(new.incident)[0].removesuffix(".")
            yield f"{'did not finish' if new.steps else 'never trained'} ({new.status}). {what}"
        elif new.status == RUNNING:
            yield f"did not finish: it is still running, after {count(new.steps, 'step')}"
        elif not new.steps and (not has_inference or (base_trained and metric == THROUGHPUT)):
            yield "never trained: it has no finished training step"
        elif not new.complete:
            cut = [each.rank for each in new.ranks if not each.complete]
            where = f" on {ranks_text(cut)}" if cut and len(new.ranks) > 1 else ""
            yield f"did not finish{where}: its log has no clean end, after {count(new.steps, 'step')}"
    elif not new.complete:
        # Many writers never log a summary. Its absence proves a crash only where the base has one.
        if not new.steps and base_trained:
            yield "never trained: its log has no step"
        elif (
            "progress" in new.metrics
            and unit_of(run, "progress") == "%"
            and (done := new.metrics["progress"].last or 0) < 100
        ):
            yield f"did not finish: its output ends at {done:g}% of its steps"
        elif base and all(each.complete and each.format == new.format and not each.settings for each in base):
            yield f"did not finish: its log ends after {count(new.steps, 'step')}, without the base's summary"

    losses = [key for key in new.metrics if _LOSS.search(key)] or list(new.metrics)
    for key in dict.fromkeys([*losses, *([metric] if metric in new.metrics else [])]):
        if how := _divergence(
            key, new.metrics[key], [each.metrics[key] for each in base if key in each.metrics]
        ):
            yield f"diverged: {key} {how}"
            return


def _divergence(key: str, new: Metric, base: Sequence[Metric]) -> str | None:
    is_loss, last = bool(_LOSS.search(key)), new.last or 0.0
    if new.non_finite:
        # Some programs skip a bad batch and go on, and a metric such as a precision can be undefined.
        is_usual = any(each.non_finite for each in base)
        stays = not math.isfinite(last)
        if (stays or not is_usual) if is_loss else (stays and not is_usual):
            places = {"at step": new.first_non_finite_step, "on rank": new.first_non_finite_rank}
            return "was NaN or infinite" + "".join(f" {at} {n}" for at, n in places.items() if n is not None)
    elif is_loss and base:
        usual = max(
            abs(value or 0.0) for value in (new.first, *(v for each in base for v in (each.min, each.max)))
        )
        if last > _BLOW_UP * usual > 0:
            return f"rose from {cell(new.first)} to {cell(last)}"
    return None
