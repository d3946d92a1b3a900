"""The events of a trace, thread by thread, each with the event that it is inside."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

ITERATOR, DATA_CALL, PROCESS = "Iterator::", "InstantiatedCapturedFunction::", "ExecutorState::Process"
EAGER_OP = "EagerLocalExecute: "
# These are most of a trace, and say nothing here.
_NOISE = ("Threadpool", "ExecutorState::ProcessAsync", "TFE_", "KernelAndDevice")


class Event:
    __slots__ = ("end", "name", "outer", "raw", "start")

    def __init__(self, raw: Any, name: str) -> None:
        self.raw, self.name = raw, name
        #: In seconds since the trace began.
        self.start: float = raw.timestamp_ps * 1e-12
        self.end: float = self.start + raw.duration_ps * 1e-12
        self.outer: Event | None = None

    @property
    def args(self) -> Mapping[str, str]:
        return self.raw.args  # type: ignore[no-any-return]

    @property
    def long_name(self) -> str:
        """An op's is `scope/name:Type`, and an iterator's is its path from the pipeline's end."""
        return self.args.get("long_name") or self.name

    def outers(self) -> Iterator[Event]:
        event = self.outer
        while event:
            yield event
            event = event.outer


class Events(NamedTuple):
    """An event that began before the trace or ended after it is missing, but those inside it are not."""

    #: For each of the host's threads, in the order of their starts.
    threads: list[list[Event]]
    #: For each accelerator, its kernels and copies.
    devices: list[list[Event]]
    #: When each call of a function ended, by its id.
    ends: dict[str | None, float]

    @classmethod
    def of(cls, trace: Any) -> Events:
        hosts = {number for number, device in trace.devices.items() if device.name.startswith("/host:")}
        threads, devices = defaultdict(list), defaultdict(list)
        ends = {}
        for raw in trace.trace_events:
            if raw.device_id not in hosts:
                devices[raw.device_id].append(Event(raw, raw.name))
            elif (name := raw.name) == "ExecutorDoneCallback":
                ends[raw.args.get("id")] = (raw.timestamp_ps + raw.duration_ps) * 1e-12
            elif not name.startswith(_NOISE):
                threads[raw.resource_id].append(Event(raw, name))
        for events in threads.values():
            events.sort(key=lambda event: (event.start, -event.end))
            outer = None
            for event in events:
                while outer and outer.end <= event.start:
                    outer = outer.outer
                event.outer, outer = outer, event
        return cls(list(threads.values()), list(devices.values()), ends)
