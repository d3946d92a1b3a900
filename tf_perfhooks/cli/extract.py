"""`perfhooks extract`."""

from __future__ import annotations

import click

from ..analysis.presentation.formatting import Grid
from ..bench.extraction import Extraction, extract
from ..bench.metrics.custom import load_metrics
from ..bench.spec import Spec, load_spec
from .output import json_option, print_json, say
from .tables import show

metrics_option = click.option(
    "--custom-metrics",
    "metric_files",
    metavar="FILE.py",
    multiple=True,
    help="Run this Python file, which calls register_metric.",
)


def read_spec(path: str, metric_files: tuple[str, ...]) -> Spec:
    for file in metric_files:
        load_metrics(file)
    spec = load_spec(path)
    for warning in spec.warnings:
        say(f"warning: {warning}")
    return spec


@click.command()
@click.argument("spec")
@click.argument("log")
@click.option("--benchmark", metavar="NAME", help="The benchmark or variant that wrote the log.")
@click.option("--stderr", metavar="FILE", help="The run's stderr, where LOG is its stdout alone.")
@click.option(
    "--np", "processes", type=click.IntRange(1), help="The process count, in place of the command's."
)
@metrics_option
@json_option
def command(
    spec: str,
    log: str,
    benchmark: str | None,
    stderr: str | None,
    processes: int | None,
    metric_files: tuple[str, ...],
    as_json: bool,
) -> int:
    """Metrics from any text log, by regular expression.

    SPEC is a benchmark file. LOG may be compressed, or - for stdin. Exits with 1 if a metric has no value.
    """
    found = extract(read_spec(spec, metric_files), log, benchmark, stderr=stderr, processes=processes)
    if as_json:
        print_json({key: getattr(found, key) for key in ("results", "counts", "phases", "problems")})
    else:
        _show(found)
    for problem in found.problems:
        say(problem)
    return int(bool(found.problems))


def _show(found: Extraction) -> None:
    headers = ("metric", "reduction", "value", "matches", "dropped", "worst skipped", "scaled by")
    rows = [
        (name, m.reduction, m.value, m.matches, m.dropped, m.worst_skipped, m.scaled_by)
        for name, m in found.metrics.items()
    ]
    grids = [Grid("", headers, rows, 2)]
    if any(len(instances) > 1 for instances in found.phases.values()):
        times = [(name, *item) for name, instances in found.phases.items() for item in instances.items()]
        grids.append(Grid("", ("phase", "instance", "seconds"), times, 2))
    show([], grids)
