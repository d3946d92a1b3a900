"""`perfhooks run`."""

from __future__ import annotations

from typing import Any

import click

from ..autoattach.launch import check_module, check_script, launch

_TRACES = {"host": True, "device": "device", "off": False}


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", metavar="DIR", default="perfhooks_out", show_default=True, help="The log's folder.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option("--batch-size", type=int, help="One rank's batch, where its samples can't be counted.")
@click.option("--warmup-steps", type=int, help="Steps that are left out of the throughput.  [default: 20]")
@click.option("--log-every", type=int, help="Print progress on stderr, every so many steps.")
@click.option("--model-name", help="The model's name in the log.")
@click.option("--unit", help="What a batch's items are called.  [default: images]")
@click.option("--world-size", type=int, help="The workers, where Horovod or the strategy can't tell.")
@click.option("--breakdown/--no-breakdown", default=True, help="Whether to time the parts of a step.")
@click.option("--flops-per-sample", type=float, help="Adds FLOP/s to the summary.")
@click.option("--peak-flops", type=float, help="One worker's peak FLOP/s.")
@click.option("--system-interval", type=float, help="Seconds between system samples, or 0.  [default: 5]")
@click.option("--hang-after", type=float, help="Seconds without a step after which the run counts as hung.")
@click.option(
    "--trace",
    type=click.Choice(list(_TRACES)),
    default="host",
    show_default=True,
    help="The short traces to take. `device` adds the GPU's kernels.",
)
@click.option("--histograms-every", type=int, help="Steps between histograms of the weights.")
@click.option("--dllogger-2019", is_flag=True, help="Have `import dllogger` give the API of 2019.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    script: str, args: tuple[str, ...], out: str, is_module: bool, dllogger_2019: bool, **flags: Any
) -> None:
    """Run a program, unedited, with the profiler attached.

    Options go before SCRIPT. What follows it, the output and the exit status are the program's own.
    """
    (check_module if is_module else check_script)(script)
    options = {name: value for name, value in flags.items() if value is not None}
    options["trace"] = _TRACES[options["trace"]]
    if options.get("system_interval") == 0:
        options["system_interval"] = None
    launch(["-m" if is_module else "--", script, *args], out, options, dllogger_2019=dllogger_2019)
