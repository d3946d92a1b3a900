"""What the commands share for printing. Text from a log stays text."""

from __future__ import annotations

import json
import sys
from typing import Any

import click
from rich.console import Console

from ..analysis.presentation.document import as_document
from ..core.terminal import printable

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)


def print_json(document: Any) -> None:
    """Strict JSON in ASCII: non-finite numbers become null, and no character can act on a terminal."""
    click.echo(json.dumps(as_document(document), indent=2))


def console(stderr: bool = False) -> Console:
    """A console that reads no markup, and cuts no column when it writes to a pipe."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(line: str) -> None:
    click.echo(printable(line), err=True)
