"""The charts of runs. Each chart overlays the runs that have its numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ...logs.log import EVALUATION
from ...logs.run import RunLog
from ...logs.table import Array
from ...records import keys
from ..figures.job import Job
from ..figures.rates import unit_of, work_of
from ..figures.series import job_series, period_series
from ..summary import summary_of
from . import step_charts
from .bins import StepBins
from .drawing import COLOURS, Chart, Plotly, axes, colour, line

MOST_CHARTS = 24
_PAGE_POINTS = 150_000
_LINE_POINTS = 3000
_MOST_BANDS = 50
_BINS = 60


class Subject:
    """A run under the name that the page gives it."""

    def __init__(self, name: str, run: RunLog) -> None:
        self.name = name
        self.run = run
        self.summary = summary_of(run)

    @cached_property
    def job(self) -> Job | None:
        return Job(self.run) if self.run.lead.profiled else None

    @cached_property
    def bins(self) -> StepBins | None:
        return StepBins(self.job) if self.job and self.job.past_warmup.any() else None

    def throughput(self) -> tuple[Array, Array, str] | None:
        """Every step's rate, warm-up included."""
        if (job := self.job) is None:
            key = self.summary.throughput.metric if self.summary.throughput else None
            if key is None or key not in self.summary.metrics:
                return None
            return self.run.steps(key), self.run.series(key), unit_of(self.run, key) or key
        work, unit = work_of(job.all_samples, job.unit)
        return (job.numbers, work / job.all_times, unit) if len(work) else None

    def metric(self, key: str) -> tuple[Array, Array]:
        """The job's values. An evaluation is one point, its result, at the training step before it."""
        series = job_series(self.job, key) if self.job else None
        if self.job and series and series.source.level == EVALUATION:
            series = period_series(self.job, key)
        if series is None:
            return self.run.steps(key), self.run.series(key)
        exact = series.exact
        return exact.steps, exact.values

    @cached_property
    def warmup_bands(self) -> list[Plotly]:
        if self.job is None:
            return []
        edges = np.flatnonzero(np.diff(~self.job.past_warmup, prepend=False, append=False)).reshape(-1, 2)
        steps = self.job.numbers
        style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
        return [
            {**style, "x0": steps[start] - 0.5, "x1": steps[stop - 1] + 0.5, "fillcolor": "rgba(0,0,0,0.07)"}
            for start, stop in edges[:_MOST_BANDS]
        ]


def metric_names(subjects: Sequence[Subject]) -> list[str]:
    """Losses first, and without a rate that the throughput chart shows."""
    shown = {each.summary.throughput.metric for each in subjects if each.summary.throughput}
    names = dict.fromkeys(key for each in subjects for key in each.summary.metrics if key not in shown)
    return sorted(names, key=lambda key: (key.startswith(("eval_", "predict_")), "loss" not in key.lower()))


def _points(subjects: Sequence[Subject]) -> int:
    lines = sum(
        1 + sum(min(len(group), MOST_CHARTS) for group in (each.summary.metrics, each.summary.system))
        for each in subjects
    )
    return max(min(_LINE_POINTS, _PAGE_POINTS // max(lines, 1)), 20)


def each_run(subjects: Sequence[Subject], draw: Callable[[Subject], Chart | None]) -> list[Chart]:
    """A chart that can't overlay runs is drawn for each of the first few."""
    return [
        chart._replace(title=chart.title + f": {each.name}" * (len(subjects) > 1))
        for each in subjects[: len(COLOURS)]
        if (chart := draw(each))
    ]


def _shading(subjects: Sequence[Subject]) -> Plotly:
    bands = [band for each in subjects for band in each.warmup_bands][:_MOST_BANDS]
    return {"shapes": list({(band["x0"], band["x1"]): band for band in bands}.values())}


def speed(subjects: Sequence[Subject]) -> list[Chart]:
    """The charts stand one above the other, with the same steps in the same place."""
    most, shading, charts = _points(subjects), _shading(subjects), []
    x_title = "step (warm-up is shaded)" if shading["shapes"] else "step"
    rates = [(index, each, found) for index, each in enumerate(subjects) if (found := each.throughput())]
    if rates:
        data = [line(each.name, index, x, y, most) for index, each, (x, y, _) in rates]
        units = " or ".join(dict.fromkeys(unit for _, _, (_, _, unit) in rates))
        charts.append(
            Chart("Throughput", data, {**axes(x_title, units, y={"rangemode": "tozero"}), **shading})
        )
    charts += each_run(subjects, lambda each: step_charts.parts_over_steps(each.bins) if each.bins else None)
    charts += each_run(
        subjects, lambda each: step_charts.heat_map(each.bins, each.summary.findings) if each.bins else None
    )
    steps = np.concatenate([[], *(x[np.isfinite(x)] for _, _, (x, _, _) in rates)])
    for chart in charts:
        chart.layout["margin"] = {"l": 100, "r": 10, "t": 36, "b": 40}
        chart.layout["yaxis"]["title"]["standoff"] = 12
        if len(steps) and all(each.bins.is_numbered for each in subjects if each.bins):
            chart.layout["xaxis"]["range"] = [steps.min() - 0.5, steps.max() + 0.5]
    return [chart._replace(wide=True) for chart in charts]


def metrics(subjects: Sequence[Subject]) -> list[Chart]:
    most, shading, charts = _points(subjects), _shading(subjects), []
    for key in metric_names(subjects)[:MOST_CHARTS]:
        having = [(index, each) for index, each in enumerate(subjects) if key in each.summary.metrics]
        data = [line(each.name, index, *each.metric(key), most) for index, each in having]
        if any(len(trace["x"]) > 1 for trace in data):
            title = key + " (cumulative)" * having[0][1].summary.metrics[key].cumulative
            charts.append(
                Chart(title, data, {**axes("step", unit_of(having[0][1].run, key) or ""), **shading})
            )
    return charts


def step_times(subjects: Sequence[Subject]) -> list[Chart]:
    found = [
        (index, each.name, times * 1000)
        for index, each in enumerate(subjects)
        if each.job and len(times := each.job.times[(each.job.times > 0) & (each.job.times < 1e9)])
    ]
    charts = []
    if found:
        low, high = min(times.min() for *_, times in found), max(times.max() for *_, times in found)
        is_wide = high > 10 * low
        edges = (np.geomspace if is_wide else np.linspace)(low * 0.99, high * 1.01, _BINS + 1)
        data = [
            {
                **line(name, index, edges, np.append(np.histogram(times, edges)[0], 0), _BINS + 1),
                "line": {"color": colour(index), "width": 1.4, "shape": "hv"},
                "fill": "tozeroy",
            }
            for index, name, times in found
        ]
        scale = {"type": "log" if is_wide else "linear"}
        charts.append(Chart("Distribution of step times", data, axes("ms", "measured steps", x=scale)))
    return charts + each_run(subjects, lambda each: step_charts.parts_by_rank(each.summary.ranks))


def system(subjects: Sequence[Subject]) -> list[Chart]:
    """A line for each rank of one small job. Otherwise each job's line is its rank with the highest peak."""
    charts = []
    every_rank = len(subjects) == 1 and len(subjects[0].run.ranks) <= len(COLOURS)
    most = _points(subjects) // (len(subjects[0].run.ranks) if every_rank else 1)
    for key in list(dict.fromkeys(key for each in subjects for key in each.summary.system))[:MOST_CHARTS]:
        data, scale = [], 2**30 if key.endswith("_bytes") else 1
        unit = "GiB" if scale > 1 else "%" if key.endswith("_percent") else ""
        layout = axes("seconds", unit, x={"rangemode": "tozero"}, y={"rangemode": "tozero"})
        for index, each in enumerate(subjects):
            if key not in each.summary.system:
                continue
            peak_rank = each.summary.system[key].peak_rank
            for place, owner in enumerate([each.run.lead] if peak_rank is None else each.run.ranks):
                table = owner.table(keys.SYSTEM)
                rows, values = table.series(key)
                if len(rows) and (every_rank or peak_rank in (None, owner.rank)):
                    name = each.name
                    if peak_rank is not None:
                        name = f"rank {owner.rank}" if every_rank else f"{name}, rank {owner.rank} (highest)"
                        layout["showlegend"] = True
                    seconds = (table.time[rows] - np.fmin(owner.start, table.time[0])).round(2)
                    data.append(line(name, place if every_rank else index, seconds, values / scale, most))
        charts.append(Chart(key.removesuffix("_bytes"), data, layout))
    return charts
