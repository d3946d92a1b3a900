"""`perfhooks scale`."""

from __future__ import annotations

from typing import Any

import click

from ..analysis.presentation.formatting import Grid, percent
from ..bench.scaling import ScalingSweep, scaling_variants
from ..core.errors import InputError
from ..logs.results import Results
from .sweeps import run_sweep, sweep_options
from .tables import show


class _Command(click.Command):
    """Keeps what follows `--` apart from the options for horovodrun that come before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["program"] = args[split + 1 :]
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args[:split]])


def _sizes(text: str) -> list[int]:
    try:
        return [int(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"--np must list whole numbers, as in 1,2,4, not {text}") from None


# With -h as an option, click would take horovodrun's -hostfile for it.
@click.command(
    cls=_Command, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.option("--np", "sizes", metavar="N,N,...", required=True, help="The numbers of ranks.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), help="The seconds that a run may take.")
@click.option(
    "--regexp", metavar="PATTERN", help="Finds one rank's rate in the output, where there is no log."
)
@sweep_options
@click.argument(
    "launcher_arguments", metavar="[HOROVODRUN OPTIONS] -- COMMAND", nargs=-1, type=click.UNPROCESSED
)
def command(
    sizes: str, timeout: float | None, regexp: str | None, launcher_arguments: tuple[str, ...], **options: Any
) -> int:
    """Scaling efficiency of a command under horovodrun.

    In COMMAND, {out} is the run's own folder, for the profiler, and {np} is the number of ranks:

    \b
        perfhooks scale --np 1,2,4 --gloo -- python train.py --out {out}
    """
    program = click.get_current_context().meta["program"]
    if not program:
        raise InputError("put the training command after --, as in: -- python train.py --out {out}")
    variants = scaling_variants(_sizes(sizes), program, launcher_arguments, timeout=timeout, regexp=regexp)
    return run_sweep(ScalingSweep, variants, _show, **options)


def _show(results: Results) -> None:
    if not (sizes := results.scaling):
        return
    unit = sizes[0].unit or "throughput"
    headers = ("ranks", unit, "speed-up", "efficiency", "95% interval", "communication")
    rows = [
        (
            size.np,
            size.throughput,
            size.speedup and f"{size.speedup:.2f}",
            percent(size.efficiency),
            size.efficiency_high and f"{percent(size.efficiency_low)} to {percent(size.efficiency_high)}",
            percent(size.communication_share),
        )
        for size in sizes
    ]
    show([], [Grid("", headers, rows, 0)])
    if results.planned.repeats == 1 and len(sizes) > 1:
        click.echo(
            "With one run a size, an interval leaves out how runs differ. Use --repeats 3 to include that."
        )
