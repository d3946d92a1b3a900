"""Makes the profilers of a program under `perfhooks run`, and tells them from the program's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Callable, TypeVar

from ..core.errors import Warnings
from ..core.terminal import print_to_stderr, printable
from ..frameworks.guard import Unmeasurable
from ..frameworks.versions import UnsupportedVersion

Kind = TypeVar("Kind")


class Profilers:
    def __init__(self, options: dict[str, Any]) -> None:
        self._warnings = Warnings()
        self._options = options
        self._has_announced = self._has_failed = False

    @property
    def has_spoken(self) -> bool:
        """Whether the user has been told of a log, or of why there is none."""
        return self._has_announced or self._has_failed

    def new(self, kind: Callable[..., Kind], **changes: Any) -> Kind:
        return kind(**{**self._options, **changes}, backends=self._backends)

    def are_overruled(self) -> bool:
        """Whether a profiler of the program's own is measuring."""
        from ..measure.engine import busy_engines

        return any(engine.settings.backends != self._backends for engine in busy_engines())

    @contextmanager
    def attaching(self) -> Iterator[None]:
        """A fault in the block costs one warning."""
        try:
            yield
        except Exception as error:
            is_explained = isinstance(error, (UnsupportedVersion, Unmeasurable))
            cause = error if is_explained else f"attaching failed with {error!r}."
            self._has_failed = True
            self._warnings.once("attaching", f"{cause} The program goes on without the profiler there.")

    def _backends(self) -> list[Any]:
        """Rank 0 calls this before a profiler's first step."""
        from ..backends.progress import ProgressBackend

        if not self._has_announced:
            self._has_announced = True
            say(f"logging to {self._options['out_dir']}")
        return [ProgressBackend(self._options.get("log_every"), stderr=True)]


def say(line: str) -> None:
    print_to_stderr(f"perfhooks: {printable(line)}")
