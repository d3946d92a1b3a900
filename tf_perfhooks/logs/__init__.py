"""Reads a log of any known format, or a folder of rank files, into one `Run`."""

from .reading import read_log
from .run import Run

__all__ = ["Run", "read_log"]
