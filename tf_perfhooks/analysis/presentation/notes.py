"""What a reader must know to trust a summary's figures."""

from __future__ import annotations

from ..figures.gaps import CUT, LOST
from ..summary_types import Gap, Summary
from .formatting import count, listed, ranks_text


def notes(summary: Summary) -> list[str]:
    """The JSON document's `notes`."""
    lines = [*summary.notes, *map(_gap, summary.gaps)]
    unfinished = [each.rank for each in summary.ranks if each.complete is False]
    if summary.wall_time and not summary.status and 0 < len(unfinished) < len(summary.ranks):
        lines.append(f"The log of {ranks_text(unfinished)} has no clean end.")
    return lines


def cautions(summary: Summary) -> list[str]:
    """The notes, and in words what the JSON document has keys for."""
    lines = notes(summary)
    if summary.missing_ranks:
        missing, read = ranks_text(summary.missing_ranks), ranks_text([each.rank for each in summary.ranks])
        lines.append(
            f"No log of {missing} was read for this run. The rate is scaled to the world size, and the other "
            f"figures are those of {read}."
        )
    if summary.skipped_lines:
        lines.append(damage(summary.skipped, summary.skipped_lines))
    for name, metric in summary.metrics.items():
        if metric.non_finite and not any(each.invalidates and each.name == name for each in summary.findings):
            rank = "" if metric.first_non_finite_rank is None else f" on rank {metric.first_non_finite_rank}"
            times = count(metric.non_finite, "time")
            lines.append(
                f"{name} was NaN or infinite {times}, first at step {metric.first_non_finite_step}{rank}."
            )
    unmeasured = dict(summary.unmeasured)
    if "throughput" in unmeasured:  # the profiler has said the same of its own key
        unmeasured = {key: reason for key, reason in unmeasured.items() if not key.startswith("average_")}
    return lines + [f"No {key}: {reason}" for key, reason in unmeasured.items()]


def damage(skipped: dict[str, list[int]], total: int) -> str:
    places = [
        f"{name} line {', '.join(map(str, lines[:10]))}{', ...' * (len(lines) > 10)}"
        for name, lines in skipped.items()
    ]
    return f"Skipped {count(total, 'damaged line')}: {listed(places)}"


def _gap(gap: Gap) -> str:
    steps = count(gap.steps, "step")
    if gap.first_step is not None:
        span = f"from step {gap.first_step:,} to {gap.last_step:,}"
        steps += f" ({span if gap.steps > 1 else f'step {gap.first_step:,}'})"
    if gap.kind == LOST:
        return f"The log is missing {steps} that the run took. The figures are those of the other steps."
    if gap.kind == CUT:
        return (
            f"The log of {ranks_text(gap.ranks)} is missing {steps}. For those, the rate counts its usual "
            "share of the samples, and the metrics are the other ranks'."
        )
    return f"The job went on for {steps} after {ranks_text(gap.ranks)} had stopped."
