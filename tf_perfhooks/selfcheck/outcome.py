"""The result of one check."""

from __future__ import annotations

from typing import NamedTuple


class Outcome(NamedTuple):
    status: str
    #: The figures that were compared, or why none were.
    detail: str


def passed_if(condition: object, detail: str) -> Outcome:
    return Outcome("pass" if condition else "FAIL", detail)


def skipped(why: str) -> Outcome:
    return Outcome("skipped", why)
