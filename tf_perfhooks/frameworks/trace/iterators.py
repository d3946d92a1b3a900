"""The iterators of a trace as a tree, each with the time that it has worked itself.

An iterator's event covers its wait for those that it reads from, and a function's call covers its wait for a
free thread. Neither is the stage's own.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from .events import DATA_CALL, ITERATOR, PROCESS, Event, Events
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
    #: Its own seconds in those calls, and those of the ops that its function ran for them.
    seconds: float = 0.0
    function_seconds: float = 0.0
    #: The seconds of each call of its function in the background, and the starts of those that never ended.
    calls: list[float] = field(default_factory=list)
    unfinished: list[float] = field(default_factory=list)
    #: For a pipeline's end, when each element was asked for.
    starts: list[float] = field(default_factory=list)
    #: Its last event.
    event: Event | None = None
    label: str = ""
    #: For a nameless stage inside an interleave, that interleave.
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
        self._ops: defaultdict[str | None, list[tuple[float, float]]] = defaultdict(list)
        self._threads_of: defaultdict[str | None, set[int]] = defaultdict(set)
        #: The threads that have run the pipelines' functions.
        self.threads: set[int] = set()
        for number, thread in enumerate(events.threads):
            for event in thread:
                if event.name == PROCESS:
                    self._ops[call := event.args.get("id")].append((event.start, event.end))
                    self._threads_of[call].add(number)
        self._finished = events.finished
        self._relays = _relays(events)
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
                    self._add_call(nodes[event.outer], event)
                elif last and (owner := _caller(last, event)):
                    self._add_background_call(owner, event)

    def _add_call(self, node: Node, event: Event) -> None:
        if (seconds := self._op_seconds(event)) is not None:
            node.seconds -= event.end - event.start
            node.function_seconds += seconds

    def _add_background_call(self, node: Node, event: Event) -> None:
        seconds = self._op_seconds(event)
        if not event.name.endswith("Async"):
            node.calls.append(event.end - event.start if seconds is None else seconds)
        elif event.args.get("id") in self._finished:
            node.calls.append(seconds or 0.0)
        else:
            node.unfinished.append(event.start)

    def _op_seconds(self, call: Event) -> float | None:
        """For how long some op of the call was running."""
        if (spans := self._ops.get(number := call.args.get("id"))) is None:
            return None
        self.threads |= self._threads_of[number]
        seconds = reached = 0.0
        for start, end in sorted(spans):
            seconds, reached = seconds + max(end - max(start, reached), 0.0), max(end, reached)
        return seconds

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
