"""A summary as labelled lines and tables of text, which the terminal and the report both show."""

from __future__ import annotations

from msgspec.structs import astuple

from ...core.values import flattened
from ...records import keys
from ..figures.breakdown import known_parts
from ..figures.metrics import is_summary_key
from ..figures.wall_time import PROFILER
from ..summary_types import Cost, RankFigures, Summary, Throughput, ValidationValue
from . import finding_text, goodput_text, incident_text
from .formatting import Grid, cell, count, duration, figure, listed, percent, size

_SHOWN_RANKS = 16
_SHOWN_METRICS = 4
_SHOWN_FINDINGS = 5


def throughput(found: Throughput | None) -> str:
    if found is None:
        return "not measured"
    text = f"{figure(found.value)} {found.unit or ''}".rstrip()
    low, high = found.interval
    if low is not None and high is not None:
        text += f" (95% interval {figure(low)} to {figure(high)})"
    origin = "the summary's" if found.source == "summary" else "the harmonic mean of"
    return f"{text}, {origin} {found.metric}" if found.metric else text


def headline(summary: Summary) -> list[tuple[str, str]]:
    run = [str(summary.model_name)] if summary.model_name else []
    if summary.runs > 1:
        run.append(f"run {summary.run} of {summary.runs}")
    if summary.world_size:
        run.append(count(summary.world_size, "rank"))
    run.append(count(summary.steps, "step"))
    if summary.measured_steps != summary.steps:
        run[-1] += f" ({summary.measured_steps:,} measured)"
    run.append(summary.status or "incomplete: a log has no clean end")
    lines = [("Run", ", ".join(run))]
    if summary.steps or summary.throughput:
        lines.append(("Throughput", throughput(summary.throughput)))
    if times := summary.step_time:
        lines.append(("Step time", ", ".join(f"{name} {duration(value)}" for name, value in times.items())))
    lines += goodput_text.headline(summary.goodput)
    for found, label in ((summary.eval, "Evaluation"), (summary.predict, "Prediction")):
        if found:
            steps = f"{count(found.steps, 'step')} ({found.measured_steps:,} measured)"
            lines.append((label, f"{throughput(found.throughput)}, {steps} on {count(found.ranks, 'rank')}"))
    if (flops := summary.flops) and flops["flops_per_second"] is not None:
        used = flops.get("flops_utilization")
        rate = f"{figure(flops['flops_per_second'] / 1e12)} TFLOP/s"
        lines.append(("Arithmetic", rate if used is None else f"{rate}, {percent(used)} of peak"))
    if machine := _machine(summary.hardware):
        whose = f" (rank {summary.ranks[0].rank})" if len(summary.ranks) > 1 else ""
        lines.append(("Hardware", machine + whose))
    return lines


def _machine(hardware: dict[str, object]) -> str:
    flat = flattened(hardware)
    parts = []
    if flat.get("cpu_info.num"):
        parts.append(f"{flat['cpu_info.num']} x {flat.get('cpu_info.name') or 'CPU'}")
    if flat.get("mem_info.ram"):
        parts.append(f"{flat['mem_info.ram']} of memory")
    total, names, usable = (flat.get(f"gpu_info.{key}") for key in ("num", "name", "usable"))
    if total and usable != []:
        names = names if isinstance(names, list) else [names]
        amount = f"the host has {total}"
        if isinstance(usable, list):
            names = [name for index, name in enumerate(names) if index in usable]
            amount = str(total) if len(usable) == total else f"{len(usable)} of {total}"
        parts.append(
            f"{amount} x {' and '.join(dict.fromkeys(str(name or 'GPU') for name in names)) or 'GPU'}"
        )
    return ", ".join(parts)


def findings(summary: Summary) -> list[tuple[str, str]]:
    lines = [
        line for each in summary.findings[:_SHOWN_FINDINGS] for line in finding_text.lines(each, summary)
    ]
    if (rest := len(summary.findings) - _SHOWN_FINDINGS) > 0:
        lines.append(("", f"summary --json has {count(rest, 'smaller finding')} too."))
    return lines


def longest_stall(summary: Summary) -> list[tuple[str, str]]:
    """Of the stalls that have a stack."""
    stalls = [each for each in summary.wall_time.stalls.steps if each.stack] if summary.wall_time else []
    if not (stall := max(stalls, key=lambda each: each.seconds, default=None)):
        return []
    text = f"Step {stall.step:,} took {duration(stall.seconds)}, while rank {stall.rank} was held up"
    text += f" in {stall.cause}." if stall.cause else "."
    return [("Stall", text), *incident_text.stack_lines(stall.stack)]


def grids(summary: Summary) -> list[Grid]:
    makers = (_wall_time, _segments, _metrics, _validation, _rank_metrics, _sections, _system, _results)
    traced = [pipeline_grid(summary), ops_grid(summary)]
    every = [
        _ranks(summary),
        *traced,
        *goodput_text.grids(summary.goodput),
        *(make(summary) for make in makers),
    ]
    return [grid for grid in every if grid.rows]


def pipeline_grid(summary: Summary) -> Grid:
    if not (pipeline := summary.pipeline):
        return _costs("Input pipeline", "stage", [])
    title = "Input pipeline" + f" of rank {pipeline.rank}" * (len(summary.ranks) > 1)
    title += f", {duration(pipeline.seconds)} a batch" if pipeline.seconds else ""
    return _costs(title, "stage", pipeline.stages)


def ops_grid(summary: Summary) -> Grid:
    return _costs("Slowest ops in a step", "op", summary.ops)


def _costs(title: str, label: str, costs: list[Cost]) -> Grid:
    rows = [[each.name, duration(each.seconds), percent(each.share)] for each in costs]
    return Grid(title, [label, "time", "share"], rows)


def _ranks(summary: Summary) -> Grid:
    ranks, title = [row for row in summary.ranks if row.step_time is not None], "Step time by rank"
    if len(ranks) > _SHOWN_RANKS:
        title += f" (the {_SHOWN_RANKS} latest of {len(ranks)}; --json has all)"
        ranks = sorted(ranks, key=lambda row: -(row.lateness or 0))[:_SHOWN_RANKS]
    parts = keys.PARTS if summary.breakdown else ()
    late = any(row.lateness is not None for row in ranks)
    rows = []
    for row in ranks:
        seconds, shares = known_parts(row.seconds), known_parts(row.breakdown)
        cells = [
            f"{duration(seconds[part])} ({shares[part]:.0%})" if part in shares else "-" for part in parts
        ]
        lateness = [duration(row.lateness)] if late else []
        rows.append([row.rank, row.hostname, duration(row.step_time), *cells, *lateness])
    shown = rows if parts or len(rows) > 1 else []
    return Grid(title, ["rank", "host", "step", *parts, *["late by"] * late], shown, 2)


def _wall_time(summary: Summary) -> Grid:
    wall, rows = summary.wall_time, []
    labels = {"startup": "start-up", "warmup": "warm-up", "training": "training", "eval": "evaluation"}
    for key, label in {**labels, "predict": "prediction", "paused": "paused", "total": "total"}.items():
        if wall and wall.total and (seconds := getattr(wall, key)):
            rows.append([label, duration(seconds), percent(seconds / wall.total)])
            if key == "training" and (stalls := wall.stalls).count and stalls.seconds:
                steps = listed([stall.step for stall in stalls.steps], stalls.count, 5)
                label = f"  lost in {count(stalls.count, 'stall')}, at step {steps}"
                label += " (the profiler's own)" * (stalls.cause == PROFILER)
                rows.append([label, duration(stalls.seconds), percent(stalls.seconds / wall.total)])
    whose = f" of rank {wall.rank}" if wall and wall.rank is not None else ""
    return Grid(f"Wall time{whose}", ["", "time", "share"], rows)


def _segments(summary: Summary) -> Grid:
    segments = summary.segments if len(summary.segments) > 1 else []
    rows = [[number, *astuple(segment)] for number, segment in enumerate(segments, 1)]
    title = "Segments" if len(rows) <= _SHOWN_RANKS else f"Segments (the last {_SHOWN_RANKS})"
    return Grid(title, ["segment", "ranks", "first step", "steps", "throughput"], rows[-_SHOWN_RANKS:])


def _metrics(summary: Summary) -> Grid:
    metrics = summary.metrics
    columns = ["count", "mean", "harmonic_mean", "min", "max", "first", "last", "last_epoch"]
    columns = [name for name in columns if any(getattr(each, name) is not None for each in metrics.values())]
    rows = [
        [name + " (cumulative)" * metric.cumulative, *(getattr(metric, column) for column in columns)]
        for name, metric in metrics.items()
    ]
    title = "Metrics over all ranks" if sum(bool(row.metrics) for row in summary.ranks) > 1 else "Metrics"
    return Grid(title, ["metric", *(column.replace("_", " ") for column in columns)], rows)


def _validation(summary: Summary) -> Grid:
    has_epochs = any(each.final.epoch for each in summary.validation.values())

    def cells(found: ValidationValue | None) -> list[float | str | None]:
        if found is None:
            return [None, None]
        return [found.value, f"epoch {found.epoch}, " * has_epochs + f"step {found.step:,}"]

    rows = [[name, *cells(each.final), *cells(each.best)] for name, each in summary.validation.items()]
    return Grid(
        "Validation" + " (epochs count from 0)" * has_epochs, ["metric", "final", "at", "best", "at"], rows
    )


def _rank_metrics(summary: Summary) -> Grid:
    """A row for each rank. Of many ranks, those with the most unusual value of the first metric."""
    ranks = [row for row in summary.ranks if row.metrics or row.system]
    logged = [name for name in summary.metrics if any(name in row.metrics for row in ranks)]
    logged = [name for name in logged if name != keys.LEARNING_RATE]
    names = sorted(logged, key=lambda name: "loss" not in name.lower())[:_SHOWN_METRICS]
    memory = [name for name in summary.system if name.endswith("_bytes")][:1]
    title = "Means by rank" + " (--json has more)" * (len(logged) > len(names) or len(ranks) > _SHOWN_RANKS)

    def mean(row: RankFigures, name: str) -> float | None:
        return row.metrics[name].mean if name in row.metrics else None

    if len(ranks) > _SHOWN_RANKS and names:
        usual = summary.metrics[names[0]].mean or 0.0
        ranks.sort(key=lambda row: -abs((mean(row, names[0]) or usual) - usual))
    rows = [
        [
            row.rank,
            row.steps,
            *(mean(row, name) for name in names),
            *(size(row.system[name].peak if name in row.system else None) for name in memory),
        ]
        for row in ranks[:_SHOWN_RANKS]
    ]
    headers = ["rank", "steps", *names, *(f"peak {name.removesuffix('_bytes')}" for name in memory)]
    return Grid(title, headers, rows if len(rows) > 1 else [])


def _sections(summary: Summary) -> Grid:
    rows = [
        [
            name if each.rank is None else f"{name} (rank {each.rank})",
            *(each.count, duration(each.mean), duration(each.total), percent(each.share)),
        ]
        for name, each in summary.sections.items()
    ]
    slowest = any(each.rank is not None for each in summary.sections.values())
    title = "Sections" + ", each on the rank that spent most in it" * slowest
    return Grid(title, ["section", "steps", "mean", "total", "share of step"], rows)


def _system(summary: Summary) -> Grid:
    ranks = any(each.peak_rank is not None for each in summary.system.values())
    rows = [
        [
            name,
            *map(size if name.endswith("_bytes") else cell, (each.mean, each.peak)),
            *[each.peak_rank] * ranks,
        ]
        for name, each in summary.system.items()
    ]
    return Grid(
        "System" + ", for each process" * ranks, ["metric", "mean", "peak", *["on rank"] * ranks], rows
    )


def _results(summary: Summary) -> Grid:
    """The log's own summary. Of the profiler's, only what no other table has."""
    values = summary.summary
    if summary.wall_time:
        shown = {
            *summary.metrics,
            *(f"{name}_{figure}" for name in summary.system for figure in ("mean", "peak")),
        }
        values = {key: value for key, value in values.items() if not (key in shown or is_summary_key(key))}
    return Grid("Logged summary", ["key", "value"], [list(pair) for pair in flattened(values).items()])
