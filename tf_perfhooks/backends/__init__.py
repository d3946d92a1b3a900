"""Where records go. A backend is one file here, and one line below."""

from .base import Backend, Verbosity
from .json_stream import JSONStreamBackend
from .stdout import StdOutBackend

__all__ = ["Backend", "JSONStreamBackend", "StdOutBackend", "Verbosity"]
