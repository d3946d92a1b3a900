"""`perfhooks check-gpu`."""

from __future__ import annotations

from collections import Counter

import click

from ..core.terminal import printable


@click.command()
@click.option(
    "--framework",
    type=click.Choice(["tensorflow", "jax", "torch"]),
    help="What to train with. JAX and torch need Keras 3.  [default: the first that is installed]",
)
@click.option("--cpu", is_flag=True, help="Run the checks that need no GPU, on the CPU.")
def command(framework: str | None, cpu: bool) -> int:
    """Check the profiler's numbers on this machine's GPU.

    It trains small models with known delays, and prints a line for each check. It exits with 1 if one fails.
    """
    from ..selfcheck import run_checks

    counts: Counter[str] = Counter()
    for name, outcome in run_checks(framework, on_cpu=cpu):
        counts[outcome.status] += 1
        click.echo(printable(f"{outcome.status:<8}{name}: {outcome.detail}"))
    click.echo(f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['skipped']} skipped")
    return int(counts["FAIL"] > 0)
