"""A snapshot in words, for the live view and for plain lines."""

from __future__ import annotations

import math
from datetime import timedelta

import numpy as np

from ...records import health, keys
from ..figures.breakdown import known_parts
from ..incidents.state import SUSPENDED
from ..presentation import finding_text, incident_text
from ..presentation.formatting import Grid, count, duration, figure, ranks_text, size
from ..summary_types import RankFigures
from .follower import LiveRank, Snapshot

#: A rank whose last step is younger than this, and than a few steps, is not behind.
_USUAL_AGE = 3.0
_LATE_SHARE = 0.05


def status(snapshot: Snapshot) -> str:
    return snapshot.condition.status or "unfinished"


def title(snapshot: Snapshot) -> str:
    summary = snapshot.recent.summary
    return ", ".join(filter(None, (summary.model_name, count(summary.world_size or 1, "rank"))))


def progress(snapshot: Snapshot) -> str:
    recent, activity = snapshot.recent, snapshot.ranks[0].state.activity
    text = "no step yet" if recent.step is None else f"step {recent.step:,}"
    if recent.step and recent.last_step:
        text += f" of {recent.last_step:,} ({100 * recent.step // recent.last_step}%)"
    if status(snapshot) not in ("running", "unfinished"):
        return text
    if recent.time_left and recent.time_left < timedelta.max.days:
        text += f", {timedelta(seconds=round(recent.time_left))} left"
    return f"{text}, {incident_text.ACTIVITIES[activity]}" if activity in incident_text.ACTIVITIES else text


def throughput(snapshot: Snapshot) -> str:
    found = snapshot.recent.summary.throughput
    return f"{figure(found.value)} {found.unit}" if found else ""


def loss(snapshot: Snapshot) -> str:
    curve = snapshot.recent.loss
    return figure(float(curve.values[-1])) if curve else ""


def parts(snapshot: Snapshot) -> str:
    summary = snapshot.recent.summary
    if not (summary.step_time and summary.step_time["mean"]):
        return ""
    shares = ", ".join(f"{part} {share:.0%}" for part, share in known_parts(summary.breakdown).items())
    return ": ".join(filter(None, (duration(summary.step_time["mean"]), shares)))


def _number(value: object) -> float | None:
    return value if isinstance(value, (int, float)) and math.isfinite(value) else None


def _gpu_bytes(rank: LiveRank) -> float | None:
    """On its fullest GPU. What TensorFlow uses comes first, since it reserves nearly all of a GPU."""
    used = {key: _number(value) or 0 for key, value in rank.system.items() if key.endswith("_memory_bytes")}
    for prefix in ("tf_gpu", "gpu"):
        if most := max((value for key, value in used.items() if key.startswith(prefix)), default=0):
            return most
    return None


def memory(snapshot: Snapshot) -> str:
    """The most that a rank uses, and the least that is free."""
    found = []
    for label, pick, values in (
        ("{}", max, [_number(rank.system.get("memory_bytes")) for rank in snapshot.ranks]),
        ("{} on a GPU", max, list(map(_gpu_bytes, snapshot.ranks))),
        ("{} free", min, [_number(rank.system.get("memory_free")) for rank in snapshot.ranks]),
    ):
        if known := [
            (value, rank.state.rank) for value, rank in zip(values, snapshot.ranks) if value is not None
        ]:
            value, rank = pick(known)
            found.append(label.format(size(value)) + f" (rank {rank})" * (len(snapshot.ranks) > 1))
    return ", ".join(found)


def incident(snapshot: Snapshot) -> list[tuple[str, str]]:
    return incident_text.lines(snapshot.condition.incident)


def findings(snapshot: Snapshot) -> dict[object, list[tuple[str, str]]]:
    """Each finding's lines, under a key that stays while its figures change. An incident leaves none."""
    found: dict[object, list[tuple[str, str]]] = {}
    if snapshot.condition.incident:
        return found
    if (curve := snapshot.recent.loss) and not np.isfinite(curve.values[-1]):
        found["not finite"] = [("Finding", f"{curve.name} is NaN or infinite.")]
    for finding in snapshot.recent.findings:
        lines = finding_text.lines(finding, snapshot.recent.summary)
        found.setdefault((finding.kind, finding.rank, finding.part), lines)
    return found


def notes(snapshot: Snapshot) -> list[tuple[str, str]]:
    found = incident_text.wait_note(snapshot.condition)
    if missing := snapshot.recent.summary.missing_ranks:
        found.append(f"There is no log of {ranks_text(missing)}.")
    return [("Note", text) for text in found]


def ranks(snapshot: Snapshot, most: int) -> tuple[Grid, str]:
    """At most `most` rows, worst first, and a line on the other ranks. Columns with no value are left out."""
    figures = {row.rank: row for row in snapshot.recent.summary.ranks}
    ordered = sorted(snapshot.ranks, key=lambda rank: _concern(snapshot, rank, figures[rank.state.rank]))
    shown = ordered if len(ordered) <= most else ordered[: max(most - 1, 1)]

    def cells(rank: LiveRank) -> dict[str, object]:
        own, gpu, used = figures[rank.state.rank], _gpu_bytes(rank), _number(rank.system.get("memory_bytes"))
        shares = known_parts(own.breakdown)
        return {
            "rank": own.rank,
            "hostname": own.hostname,
            "state": _state(rank),
            "step": rank.step and f"{rank.step:,}",
            "age": _age(rank.age),
            "late by": None if own.lateness is None else duration(max(own.lateness, 0.0)),
            "memory": used and size(used),
            "GPU memory": gpu and size(gpu),
            **{part: f"{shares[part]:.0%}" if part in shares else None for part in keys.PARTS},
        }

    rows = list(map(cells, shown))
    headers = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    grid = Grid("", headers, [[row[name] for name in headers] for row in rows], headers.index("state") + 1)
    return grid, _others(ordered[len(shown) :])


def _concern(snapshot: Snapshot, rank: LiveRank, figures: RankFigures) -> tuple[float, ...]:
    """Lowest for the worst. Small differences count for nothing, so that the rows keep their places."""
    found, state = snapshot.condition.incident, rank.state
    step_time = (snapshot.recent.summary.step_time or {}).get("mean") or 0.0
    overdue = min(rank.age or 0.0, 1e9) / max(_USUAL_AGE, 3 * step_time)
    return (
        not (found and (state.rank == found.rank or state.rank in found.suspects)),
        -math.ceil(math.log2(overdue)) if overdue > 1 else 0,
        state.progress if overdue > 1 else 0,
        state.phase == "communication" and overdue > 1,
        -(max(figures.lateness or 0.0, 0.0) // (_LATE_SHARE * step_time)) if step_time else 0,
        state.rank,
    )


def _state(rank: LiveRank) -> str:
    state = rank.state
    if state.complete:
        return "finished"
    if state.death:
        return "lost a peer" if state.lost_peer else state.death.name or "exited"
    if state.is_frozen or state.is_gone:
        return "suspended" if state.process == SUSPENDED else "frozen" if state.is_frozen else "gone"
    if state.activity not in (None, keys.TRAIN) or rank.step is None:
        return incident_text.ACTIVITIES.get(state.activity or health.SETUP, str(state.activity))
    return f"in {state.phase or 'a step'}" if (rank.age or 0.0) > _USUAL_AGE else "training"


def _age(seconds: float | None) -> str | None:
    if seconds is None or not math.isfinite(seconds):
        return None
    return f"{seconds:.0f} s" if seconds < 120 else duration(seconds)


def _others(rest: list[LiveRank]) -> str:
    if not rest:
        return ""
    text = f"and {len(rest):,} more"
    if steps := [rank.step for rank in rest if rank.step]:
        text += f", at step {min(steps):,}" + f" to {max(steps):,}" * (max(steps) > min(steps))
    oldest = _age(max((rank.age for rank in rest if rank.age is not None), default=None))
    return f"{text}, age up to {oldest}" if oldest else text


def plain_line(snapshot: Snapshot) -> str:
    """Everything but the incident and the findings."""
    curve, worst = snapshot.recent.loss, ""
    if len(snapshot.ranks) > 1 or snapshot.condition.incident:
        grid, _ = ranks(snapshot, 1)
        row = dict(zip(grid.headers, grid.rows[0]))
        age = next(each.age for each in snapshot.ranks if each.state.rank == row["rank"])
        if age and age > _USUAL_AGE and "age" in row:
            worst = f"rank {row['rank']} {row['state']}, {row['age']} without a step"
    figures = [
        f"{status(snapshot)}, {progress(snapshot)}",
        throughput(snapshot),
        f"{curve.name} {loss(snapshot)}" if curve else "",
        parts(snapshot),
        memory(snapshot) and f"memory {memory(snapshot)}",
        worst,
    ]
    return " | ".join(filter(None, figures))
