"""`perfhooks compare`."""

from __future__ import annotations

import math
from typing import Any

import click

from ..analysis.compare.comparison_types import FAILED, INCONCLUSIVE, SLOWER, THROUGHPUT, Question
from ..analysis.compare.paths import comparison_of
from ..analysis.presentation import comparison_text
from ..logs.table import number
from .output import json_option, print_json
from .tables import show


def _fraction(context: click.Context, option: click.Parameter, text: str) -> float:
    value = number(text.removesuffix("%"))
    if value is None or not 0 <= value < math.inf:
        raise click.BadParameter(f"{text} is not a percentage such as 3%")
    if 0 < value < 1 and not text.endswith("%"):
        raise click.BadParameter(f"{text} could mean {text}% or {100 * value:g}%. Write the one you mean.")
    return value / 100


@click.command()
@click.argument("base")
@click.argument("new")
@click.option(
    "--threshold",
    default="3%",
    callback=_fraction,
    show_default=True,
    help="The smallest change that matters.",
)
@click.option("--metric", default=THROUGHPUT, show_default=True, help="Any numeric key of the logs.")
@click.option(
    "--direction",
    type=click.Choice(["higher", "lower"]),
    help="Which is better. Default: by the metric's name.",
)
@click.option(
    "--warmup",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Leave out each run's first N values too.",
)
@click.option("--base-run", type=int, metavar="N", help="The run in BASE. Default: the latest that trained.")
@click.option(
    "--new-run", type=int, metavar="N", help="The run in NEW. Default: the latest launch of a training."
)
@click.option("--strict", is_flag=True, help="Exit with 1 for inconclusive too.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull-request comment.")
@json_option
def command(base: str, new: str, strict: bool, markdown: bool, as_json: bool, **options: Any) -> int:
    """Faster, slower, same, inconclusive or failed. Exits with 1 for slower and failed.

    Each side is a log, a run's folder, a folder or quoted pattern of repeats, or a sweep's results.
    """
    if markdown and as_json:
        raise click.UsageError("give --markdown or --json, not both")
    runs = options.pop("base_run"), options.pop("new_run")
    comparison = comparison_of(base, new, Question(**options), *runs)
    if as_json:
        print_json(comparison)
    elif markdown:
        click.echo(comparison_text.markdown(comparison))
    else:
        show([comparison_text.lines(comparison)], comparison_text.grids(comparison))
    return int(comparison.verdict in (FAILED, SLOWER) or (strict and comparison.verdict == INCONCLUSIVE))
