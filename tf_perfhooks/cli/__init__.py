"""The `perfhooks` command. A command is one module here with a `command`, and one word below."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from typing import Any, NoReturn

import click

from .. import __version__
from ..core.errors import InputError
from ..core.masking import mask_text
from ..core.terminal import printable
from .streams import tolerant_streams

COMMANDS = (
    "run",
    "summary",
    "watch",
    "runs",
    "compare",
    "report",
    "export",
    "comm",
    "extract",
    "bench",
    "scale",
    "check-gpu",
)


class _Commands(click.Group):
    """Imports only the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = cmd_name.replace("-", "_")
        return import_module(f".{module}", __name__).command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:  # click would exit with 1, or as if interrupted
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="perfhooks")
@click.pass_context
def perfhooks(context: click.Context) -> None:
    """Read, compare and benchmark training runs."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> NoReturn:
    """Exits with 0 for success, 1 only for a failed gate, benchmark, check or watched run, else 2."""
    with tolerant_streams():
        status = _run()
    sys.exit(status)


def _run() -> int:
    try:
        status = perfhooks.main(prog_name="perfhooks", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except click.Abort:
        return 130
    except click.ClickException as error:
        cause = error.format_message()
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (InputError, ImportError) as error:
        cause = str(error)
    except Exception:
        for line in traceback.format_exc().splitlines():
            _complain(line)
        cause = "this is a bug in tf_perfhooks. Please report it, with the lines above."
    _complain(f"perfhooks: {' '.join(cause.splitlines())}")
    return 2


def _complain(line: str) -> None:
    """An error may quote an argument or a line of a file."""
    click.echo(printable(mask_text(line)), err=True)
