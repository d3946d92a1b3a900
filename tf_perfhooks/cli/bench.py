"""`perfhooks bench`."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import click

from ..analysis.presentation.formatting import Grid, cell
from ..bench.sweep import Sweep
from ..logs.results import Results, VariantResult, value_of
from .extract import metrics_option, read_spec
from .sweeps import run_sweep, sweep_options
from .tables import show

# The results files have these too. The table keeps to what fits a terminal.
_UNLISTED = ("input_share", "compute_share", "host_share")


@click.command()
@click.argument("spec")
@click.option(
    "--benchmark", "names", metavar="NAME", multiple=True, help="Run only this benchmark or variant."
)
@metrics_option
@sweep_options
def command(spec: str, names: tuple[str, ...], metric_files: tuple[str, ...], **options: Any) -> int:
    """Run a benchmark file.

    Writes results.json, results.csv and results.xml after each run. Exits with 1 if a variant fails.
    """
    return run_sweep(Sweep, read_spec(spec, metric_files).select(names), _show, **options)


def _show(results: Results) -> None:
    """A table for each benchmark, whose variants have the same metrics."""
    grids = []
    for name, group in groupby(results.variants, lambda variant: variant.benchmark):
        members = list(group)
        keys, labels = list(members[0].parameters), [tuple(v.parameters.values()) for v in members]
        if len(set(labels)) < len(labels):  # they differ in a secret
            keys, labels = ["variant"], [(v.name,) for v in members]
        metrics = list(dict.fromkeys(key for v in members for key in v.results if key not in _UNLISTED))
        rows = [(*row, v.status, *(_result(v, key) for key in metrics)) for row, v in zip(labels, members)]
        grids.append(Grid(name, (*keys, "status", *metrics), rows, len(keys) + 1))
    show([], grids)


def _result(variant: VariantResult, metric: str) -> str:
    value, count = value_of(variant.results, metric), variant.dropped().get(metric)
    if value is None or count is None:
        return cell(value)
    skipped = [
        each for repeat in variant.repeats if (each := repeat.counts[metric].worst_skipped) is not None
    ]
    worst = f", worst {cell(max(skipped, key=lambda each: abs(each - value)))}" if skipped else ""
    return f"{cell(value)} ({count} dropped{worst})"
