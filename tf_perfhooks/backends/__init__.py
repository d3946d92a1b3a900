"""Where records go. A backend is one file here, and one line below."""

from .background import Background
from .base import Backend, Verbosity
from .json_stream import JSONStreamBackend
from .stdout import StdOutBackend

__all__ = ["Backend", "Background", "JSONStreamBackend", "StdOutBackend", "Verbosity"]
