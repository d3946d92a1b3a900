"""Where one job's step time went: by part over the steps, by rank over the steps, and by rank."""

from __future__ import annotations

import numpy as np

from ...records import keys
from ..figures.breakdown import known_parts
from ..finding_types import Finding, Stalls, Straggler
from ..summary_types import RankFigures
from .bins import StepBins
from .drawing import Chart, Plotly, axes, label, rounded

_UNSPLIT = "not split"
_PART_COLOURS = dict(zip((*keys.PARTS, _UNSPLIT), ("#e69f00", "#0072b2", "#cc79a7", "#009e73", "#b4bac4")))
_LATE_COLOURS = [[0, "#0072b2"], [0.47, "#f3f4f6"], [0.53, "#f3f4f6"], [0.7, "#f2a066"], [1, "#a31500"]]
_MOST_ROWS = 64
_MOST_TICKS = 16
# The heat map's scale ends between these shares of a step: noise stays pale, and a stall hides nothing else.
_SCALE_SHARES = (0.25, 0.5)


def _step_title(bins: StepBins) -> str:
    title = "step" if bins.is_numbered else "steps so far"
    return title + f" (means of {bins.width:,} steps)" * (bins.width > 1)


def parts_over_steps(bins: StepBins) -> Chart | None:
    """The parts are the latest rank's, since the others only show their waiting."""
    latest = bins.latest()
    cells = latest, np.arange(len(latest))
    step = 1000 * bins.step[cells]
    parts = {name: 1000 * values[cells] for name, values in bins.parts.items() if (values[cells] > 0).any()}
    if not parts:
        return None
    if ((rest := step - sum(parts.values())) > step / 100).any():
        parts[_UNSPLIT] = rest.clip(0)
    several = len(bins.ranks) > 1
    data = [
        {
            "type": "bar",
            "name": name,
            "x": rounded((bins.edges[:-1] + bins.edges[1:]) / 2, 12),
            "width": np.diff(bins.edges).tolist(),
            "y": rounded(values, 4),
            "customdata": [bins.ranks[index] for index in latest],
            "hovertemplate": "%{y} ms" + " on rank %{customdata}" * several,
            "marker": {"color": _PART_COLOURS[name], "line": {"width": 0}},
        }
        for name, values in parts.items()
    ]
    usual = np.nanpercentile(step, 90)
    is_cut = np.nanmax(step) > 4 * usual
    layout = axes(_step_title(bins), "ms a step", y={"range": [0, 2 * usual]} if is_cut else {})
    layout.update(barmode="stack", bargap=0, showlegend=True, hovermode="x unified")
    title = "Parts of a step" + ", on the rank that was latest at the time" * several
    return Chart(title + " (stalls are cut off)" * bool(is_cut), data, layout)


def heat_map(bins: StepBins, findings: list[Finding]) -> Chart | None:
    """Of many ranks, a row stands for several neighbours, and shows the latest of them."""
    late = bins.lateness()
    if not np.isfinite(late).any():
        return None
    size = -(-len(bins.ranks) // _MOST_ROWS)
    names, cells, owners = [], [], []
    for start in range(0, len(bins.ranks), size):
        ranks, group = bins.ranks[start : start + size], late[start : start + size]
        latest = np.where(np.isfinite(group), group, -np.inf).argmax(axis=0)
        names.append(f"{ranks[0]}\N{EN DASH}{ranks[-1]}" if len(ranks) > 1 else str(ranks[0]))
        cells.append(rounded(1000 * group[latest, np.arange(len(latest))], 3))
        owners.append([ranks[index] for index in latest])
    shortest, longest = np.nanmedian(bins.step) * np.array(_SCALE_SHARES)
    end = 1000 * float(np.clip(np.nanmax(late), shortest, longest))
    bar = {"orientation": "h", "thickness": 10, "len": 0.4, "x": 0, "xanchor": "left", "y": 1, "ypad": 6}
    trace = {
        "type": "heatmap",
        "x": bins.edges.tolist(),
        "z": cells,
        "customdata": owners,
        "hovertemplate": "rank %{customdata}, near step %{x:,.0f}: %{z:+} ms<extra></extra>",
        "hoverongaps": False,
        "zmin": -end,
        "zmax": end,
        "colorscale": _LATE_COLOURS,
        "colorbar": {**bar, "yanchor": "bottom", "outlinewidth": 0, "ticksuffix": " ms", "tickformat": "+"},
    }
    spacing = -(-len(names) // _MOST_TICKS)
    ticks = list(range(0, len(names), spacing))
    rows = {"tickvals": ticks, "ticktext": [names[row] for row in ticks], "range": [len(names) - 0.5, -0.5]}
    plain = {"showgrid": False, "zeroline": False}
    layout = axes(_step_title(bins), "rank" + "s" * (size > 1), x=plain, y={**rows, **plain})
    layout.update(height=120 + min(30 * len(names), 420), plot_bgcolor="#9aa1ad")
    layout["annotations"] = _rank_labels(bins, findings, size, spacing) if spacing > 1 else []
    title = "How late each rank was" + ", by its input and host time" * (not bins.knows_communication)
    return Chart(title + f" (the latest of each {size})" * (size > 1), [trace], layout)


def _rank_labels(bins: StepBins, findings: list[Finding], size: int, spacing: int) -> list[Plotly]:
    """The axis has no room for every rank, so those at fault are named where their trouble starts."""
    labels: list[Plotly] = []
    for each in findings:
        if isinstance(each, (Straggler, Stalls)) and each.rank is not None and each.rank in bins.ranks:
            row = bins.ranks.index(each.rank) // size
            step = each.first_step if each.first_step and bins.is_numbered else bins.edges[0]
            if all(abs(row - other["y"]) >= spacing for other in labels):
                anchor, shift = ("top", -3) if row < spacing else ("bottom", 3)
                place = {"x": step, "y": row, "xanchor": "left", "yanchor": anchor, "yshift": shift}
                labels.append({"text": f"rank {each.rank}", "showarrow": False, **place})
    return labels


def parts_by_rank(ranks: list[RankFigures]) -> Chart | None:
    if not (ranks := [row for row in ranks if row.seconds]):
        return None
    data: list[Plotly] = [
        {
            "type": "bar",
            "name": part,
            "x": [row.rank for row in ranks],
            "y": rounded(1000 * np.array([getattr(row.seconds, part) for row in ranks], np.float64)),
            "hovertext": [label(row.hostname or "") for row in ranks],
            "marker": {"color": _PART_COLOURS[part], "line": {"width": 0}},
        }
        for part in keys.PARTS
        if any(part in known_parts(row.seconds) for row in ranks)
    ]
    many = len(ranks) > 2 * _MOST_TICKS
    layout = axes("rank", "ms a step", x={"type": "linear" if many else "category"})
    layout.update(barmode="stack", showlegend=True, bargap=0 if many else 0.2)
    return Chart("Breakdown by rank", data, layout, many)
