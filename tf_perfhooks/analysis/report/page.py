"""Puts the headline, the diagnosis, the charts and the tables on one page."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from ...core.errors import import_extra
from ...core.terminal import printable
from ...core.values import flattened, to_strict_json
from ...logs.results import Results, read_results
from ..compare.repeats import find_repeats, variant_repeats
from ..presentation import finding_text, formatting, incident_text, overview
from ..presentation.formatting import Grid
from ..presentation.notes import cautions
from ..summary_types import Cost, Summary
from . import run_charts, sweep_charts
from .drawing import COLOURS, Chart, Plotly, colour
from .run_charts import Subject

_MOST_FINDINGS = 10


class Report:
    """Each path is a log, a run's folder, a folder of repeats, or a sweep's results."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], run: int | None = None) -> None:
        self._plotly = import_extra("plotly.offline", "report")
        self._figures: list[Plotly] = []
        self.sweeps: list[tuple[str, Results]] = []
        self.subjects: list[Subject] = []
        for path in [os.fspath(each) for each in paths]:
            if results := read_results(path):
                self.sweeps.append((path, results))
                for variant in results.variants[: len(COLOURS)]:
                    first = variant_repeats(results, variant, most=1)
                    self.subjects += [Subject(variant.name, each.run) for each in first if each.run]
            else:
                self.subjects += [
                    Subject(each.run.path, each.run) for each in find_repeats(path, run) if each.run
                ]

    def html(self) -> str:
        self._figures = []
        subjects = self.subjects
        sections = [_row(_incident(each)) for each in subjects]
        with np.errstate(all="ignore"):
            for path, results in self.sweeps:
                content = _tables(sweep_charts.grids(results)) + self._charts(sweep_charts.charts(results))
                sections.append(_section(path, content))
            sections += [
                _row("".join(_card(index, each) for index, each in enumerate(subjects))),
                _section("Over the steps", self._charts(run_charts.speed(subjects))),
                _section("Inside a step", "".join(_traced(each, len(subjects) > 1) for each in subjects)),
                _section("Metrics", self._charts(run_charts.metrics(subjects)) + self._left_out()),
                _section("Step time", self._charts(run_charts.step_times(subjects))),
                _section("System", self._charts(run_charts.system(subjects))),
            ]
        for each in subjects:
            shown = [grid for grid, _ in _cost_grids(each.summary)]
            grids = [grid for grid in overview.grids(each.summary) if grid not in shown]
            sections.append(_section(f"Figures of {each.name}", _tables(grids)))
        setup = _tables([self._setup("hardware"), self._setup("parameters")])
        sections.append(_section("Hardware and parameters", setup))
        names = [path for path, _ in self.sweeps] or [each.name for each in subjects]
        page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
            title=_text(formatting.listed(names, most=3)),
            body="\n".join(sections),
            figures=json.dumps(to_strict_json(self._figures), separators=(",", ":")).replace("<", "\\u003c"),
            plotly=self._plotly.get_plotlyjs(),
        )
        return page.encode(errors="backslashreplace").decode()

    def _charts(self, charts: Sequence[Chart]) -> str:
        boxes = []
        for chart in charts:
            legend = len(self.subjects) > 1 and "name" in chart.data[0]
            layout = {"showlegend": legend or len(chart.data) > 1, **chart.layout}
            self._figures.append({"data": chart.data, "layout": layout})
            kind = "box wide" if chart.wide else "box"
            boxes.append(
                f'<figure class="{kind}"><h3>{_text(chart.title)}</h3><div class="plot"></div></figure>'
            )
        return _row("".join(boxes))

    def _left_out(self) -> str:
        names = run_charts.metric_names(self.subjects)[run_charts.MOST_CHARTS :]
        return f"<p>Not drawn: {_text(formatting.listed(names))}.</p>" if names else ""

    def _setup(self, group: str) -> Grid:
        columns = [flattened(getattr(each.summary, group)) for each in self.subjects]
        names = dict.fromkeys(key for column in columns for key, value in column.items() if value is not None)
        rows = [[key, *(str(column[key]) if key in column else None for column in columns)] for key in names]
        several = any(len(each.summary.ranks) > 1 for each in self.subjects)
        title = group.capitalize() + " of the first rank" * several
        return Grid(title, ["", *(each.name for each in self.subjects)], rows, len(columns) + 1)


def _text(text: str) -> str:
    return escape(printable(text))


def _section(title: str, content: str) -> str:
    return f"<section><h2>{_text(title)}</h2>{content}</section>" if content else ""


def _row(boxes: str) -> str:
    return f'<div class="row">{boxes}</div>' if boxes else ""


def _terms(lines: Sequence[tuple[str, str]], kind: str = "") -> str:
    return "".join(
        f'<dt class="{kind}">{_text(label)}</dt><dd class="{kind}">{_text(text)}</dd>'
        for label, text in lines
    )


def _led_terms(lines: Sequence[tuple[str, str]]) -> str:
    return _terms(lines[:1], "finding") + _terms(lines[1:])


def _incident(subject: Subject) -> str:
    if not (incident := subject.summary.incident):
        return ""
    whole = escape(printable("\n\n".join(filter(None, (incident.message, incident.stack))), keep="\n\t"))
    details = f"<details><summary>In full</summary><pre>{whole}</pre></details>" if incident.stack else ""
    return (
        f'<div class="box wide incident"><h3>{_text(subject.name)}: {subject.summary.status}</h3>'
        f"<dl>{_led_terms(incident_text.lines(incident))}</dl>{details}</div>"
    )


def _card(index: int, subject: Subject) -> str:
    summary = subject.summary
    rate = summary.throughput
    big = f"{formatting.figure(rate.value)} {rate.unit or ''}" if rate and rate.value else ""
    notes = [("Note", text) for text in cautions(summary)]
    if (rest := len(summary.findings) - _MOST_FINDINGS) > 0:
        notes.append(("Note", f"summary --json has {formatting.count(rest, 'smaller finding')} too."))
    findings = "".join(
        f'<dl class="found{" invalidates" * each.invalidates}">'
        f"{_led_terms(finding_text.lines(each, summary))}</dl>"
        for each in summary.findings[:_MOST_FINDINGS]
    )
    lines = _terms(overview.headline(summary) + overview.longest_stall(summary) + notes)
    return (
        f'<div class="box card" style="border-top-color: {colour(index)}"><h3>{_text(subject.name)}</h3>'
        f'<p class="big">{_text(big)}</p>{findings}<dl>{lines}</dl></div>'
    )


def _cost_grids(summary: Summary) -> list[tuple[Grid, list[Cost]]]:
    stages = summary.pipeline.stages if summary.pipeline else []
    return [(overview.pipeline_grid(summary), stages), (overview.ops_grid(summary), summary.ops)]


def _traced(subject: Subject, is_named: bool) -> str:
    """Tables with bars, and no charts: a long name wraps there, and can be copied."""
    boxes = [
        _table(
            grid._replace(title=grid.title + f": {subject.name}" * is_named), [each.share for each in costs]
        )
        for grid, costs in _cost_grids(subject.summary)
        if costs
    ]
    if why := subject.summary.unmeasured.get("ops"):
        title = overview.ops_grid(subject.summary).title + f": {subject.name}" * is_named
        boxes.append(f'<div class="box"><h3>{_text(title)}</h3><p>{_text(why)}</p></div>')
    return _row("".join(boxes))


def _tables(grids: Sequence[Grid]) -> str:
    return _row("".join(_table(grid) for grid in grids if grid.rows))


def _table(grid: Grid, shares: Sequence[float] = ()) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        kinds = ["" if index < grid.labels else ' class="number"' for index in range(len(cells))]
        return "".join(
            f"<{tag}{kind}>{_text(formatting.cell(cell))}</{tag}>" for kind, cell in zip(kinds, cells)
        )

    body = [row("td", each) for each in grid.rows]
    for index, share in enumerate(shares):
        body[index] += f'<td class="bar"><div style="width: {share / (max(shares) or 1):.1%}"></div></td>'
    rows = "</tr><tr>".join([row("th", grid.headers) + "<th></th>" * bool(shares), *body])
    kind = "box wide" if len(grid.headers) > 5 else "box"
    return f'<div class="{kind}"><h3>{_text(grid.title)}</h3><table><tr>{rows}</tr></table></div>'
