"""One HTML page of plots that opens offline."""

from .page import Report

__all__ = ["Report"]
