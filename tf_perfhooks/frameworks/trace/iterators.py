"""The iterators of a trace as a tree, each with the time that it has worked itself.

An iterator's event also covers its wait for those that it reads from, which is not the stage's own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from .calls import Calls
from .events import DATA_CALL, ITERATOR, Event, Events
from .plan import NESTING, kind_of

#: Stands for the index of an iterator over a dataset that its parent's function has made.
INNER = -1
_IN_BACKGROUND = re.compile("Prefetch|MapAndBatch|(Legacy)?Parallel|ParseExample")
_SEVERAL_INPUTS = ("Zip", "Concatenate", "DirectedInterleave")


@dataclass(eq=False)
class Node:
    """All iterators at one place of the pipeline, such as those of an interleave's many files."""

    name: str
    parent: Node | None = None
    #: Which of its parent's inputs it is, or INNER, or None.
    index: int | None = None
    children: dict[tuple[str, int | None], Node] = field(default_factory=dict)
    #: The elements that it has given, and how many of them went to a call that is in the trace too.
    count: int = 0
    nested_count: int = 0
    #: Its own seconds in those calls, without those of its function, which follow.
    seconds: float = 0.0
    function_seconds: float = 0.0
    #: The seconds of each call of its function in the background, and whether one never ended.
    calls: list[float] = field(default_factory=list)
    has_unfinished_call: bool = False
    #: For a pipeline's end, when each element was asked for.
    starts: list[float] = field(default_factory=list)
    #: Its last event.
    event: Event | None = None
    label: str = ""
    #: For a nameless stage inside an interleave, that interleave, and for a cache, its reader or writer.
    counts_as: Node | None = None
    is_python: bool = False

    def __post_init__(self) -> None:
        self.kind = kind_of(self.name)
        #: Whether threads of its own read its input, so that its events are only waits.
        self.is_in_background = bool(_IN_BACKGROUND.match(self.name))

    def number(self, name: str) -> float:
        """One of its settings, such as `parallelism`, or 0."""
        text = self.event.args.get(name, "") if self.event else ""
        return float(text) if text.isdecimal() else 0.0

    def walk(self) -> Iterator[Node]:
        """From the sources to here."""
        for child in sorted(self.children.values(), key=lambda x: (x.index == INNER, x.index or 0)):
            yield from child.walk()
        yield self


class Iterators:
    def __init__(self, events: Events) -> None:
        #: Its children are the ends of the pipelines.
        self.top = Node("")
        self._by_path: dict[str, Node] = {}
        self.calls = Calls(events)
        self._relays = _relays(events)
        #: When a strategy's devices asked for each element. It reads the pipeline's end ahead of them.
        self.relayed: list[float] = []
        for thread in events.threads:
            self._add_thread(thread)

    def reads_ahead(self) -> bool | None:
        """Whether batches are made during the step, as TensorFlow may arrange by itself. None if in part."""
        ends = (last for end in self.top.children.values() for last in end.children.values())
        if any(node.is_in_background for node in ends):
            return True
        return None if self._relays or any(node.is_in_background for node in self.top.walk()) else False

    def _add_thread(self, thread: list[Event]) -> None:
        nodes: dict[Event, Node] = {}
        last = None
        for event in thread:
            if event.name.startswith(ITERATOR):
                if self._relays and event.args.get("id") in self._relays:
                    self.relayed += [event.start] * (event.long_name.count("::") == 1)
                    continue
                node = nodes[event] = self._node(event.long_name)
                node.count, node.event = node.count + 1, event
                if node.parent is self.top:
                    node.starts.append(event.start)
                node.seconds += event.end - event.start
                if outer := next((nodes[each] for each in event.outers() if each in nodes), None):
                    outer.seconds -= event.end - event.start
                    node.nested_count += 1
                else:
                    last = node
            elif event.name.startswith(DATA_CALL):
                if event.outer and event.outer in nodes:
                    nodes[event.outer].seconds -= event.end - event.start
                    nodes[event.outer].function_seconds += self.calls.seconds(event) or 0.0
                elif last and (owner := _caller(last, event)):
                    if (seconds := self.calls.seconds(event)) is None:
                        owner.has_unfinished_call = True
                    else:
                        owner.calls.append(seconds)

    def _node(self, path: str) -> Node:
        """`path` is such as `Iterator::Root::Zip[1]::Map`, where Map is the second input of Zip."""
        if path not in self._by_path:
            node, index = self.top, None
            for part in path.split("::")[1:]:
                name, _, number = part.rstrip("]").partition("[")
                node = node.children.get((name, index)) or node.children.setdefault(
                    (name, index), Node(name, node, index)
                )
                index = None
                if number.isdecimal() and node.kind in (*NESTING, *_SEVERAL_INPUTS):
                    index = INNER if node.kind in NESTING else int(number)
            self._by_path[path] = node
        return self._by_path[path]


def _caller(last: Node, call: Event) -> Node | None:
    """A stage's background thread reads an element from `last`, and then calls the stage's function on it."""
    owner = last.parent
    if call.name.endswith("Async"):
        while owner and not owner.is_in_background:  # the read itself began before the trace
            owner = owner.parent
        return owner
    is_opening = owner and owner.is_in_background and owner.kind == "Interleave" and last.index != INNER
    return owner if is_opening else None


def _relays(events: Events) -> set[str | None]:
    """The ids of iterators that only pass on another pipeline's batches, as a strategy's do to each device.

    They end in a generator, which in a user's pipeline is always inside a `flat_map`.
    """
    iterators = [event for thread in events.threads for event in thread if event.name.startswith(ITERATOR)]
    ends = [x for x in iterators if x.name.endswith("::Generator") and "[" not in x.long_name]
    parents = {x.args.get("id"): x.args.get("parent_id") for x in iterators} if ends else {}
    found: set[str | None] = set()
    for event in ends:
        number = event.args.get("id")
        while number and number not in found:
            found.add(number)
            number = parents.get(number)
    return found
