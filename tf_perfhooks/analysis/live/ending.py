"""When a run that is being followed is over for good."""

from __future__ import annotations

from ...core.errors import InputError
from ..incidents.state import COMPLETE, RUNNING
from .follower import Snapshot


class Ending:
    """A clean end or an incident counts once nothing can undo it, or once it has lasted.

    A program may train again after a summary, a hung run may recover, and the ranks end one by one.
    """

    def __init__(self, grace: float, wait: float) -> None:
        """A run that had already ended may be an earlier launch's, and counts only after `wait` seconds."""
        self._grace, self._wait = grace, wait
        #: The state that may be the end, and when it was first seen.
        self._since: tuple[object, float] | None = None
        #: What it is waiting for, if the run seems to have ended.
        self.doubt = ""

    def is_clean(
        self, snapshot: Snapshot | None, now: float, has_launcher: bool | None = None
    ) -> bool | None:
        """None until the run is over. `has_launcher` is whether the job's launcher is running, if known."""
        self.doubt = ""
        status = snapshot.condition.status if snapshot else None
        is_clean, has_ended = status == COMPLETE, status not in (RUNNING, None)
        is_earlier = not (snapshot and snapshot.was_seen_alive)
        if not (has_ended or has_launcher is False):
            self._since = None
            return None
        what = snapshot and (snapshot.run_id, is_clean, is_earlier, is_clean and snapshot.last_write)
        if not self._since or self._since[0] != (what, has_launcher):
            self._since = (what, has_launcher), now
        lasted = now - self._since[1]

        if has_launcher is False:
            if (is_earlier or not has_ended) and lasted < self._grace:
                self.doubt = "The launcher has ended. Waiting for its last records."
                return None
            if is_earlier:
                raise InputError("the launcher has ended, and no run of it was logged")
            return is_clean
        assert snapshot
        if is_earlier:
            if has_launcher or lasted < self._wait:
                limit = "" if has_launcher else f" up to {self._wait:g} s (--wait)"
                self.doubt = f"The log's last run had already ended. Waiting{limit} for a new launch."
        elif is_clean and (has_launcher or snapshot.has_process):
            self.doubt = "The program is still running, and may train or evaluate again."
        elif snapshot.has_process is not False and lasted < self._grace:
            self.doubt = f"Waiting {self._grace:g} s (--grace) in case the run goes on."
        return None if self.doubt else is_clean
