"""Each stage's time for one step's batch, and the pace that the pipeline could keep.

Times are taken for each element and multiplied by the elements in a batch. So it makes no difference whether
the pipeline was filling its buffers during the trace, or waiting for room in them.
"""

from __future__ import annotations

import os
from statistics import fmean

from ...core.masking import mask_text
from ...records.causes import Stage, is_cache
from .iterators import INNER, Iterators, Node

_MOST_STAGES, _LEAST_SHARE = 12, 0.01


class Pipeline:
    def __init__(self, iterators: Iterators, steps: int, step_seconds: float) -> None:
        """The `steps` took the first `step_seconds` of the trace."""
        self._top = iterators.top
        ends = list(iterators.top.children.values())
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        pool = max([end.number("threadpool_size") for end in ends], default=0) or usable
        self._threads = max(pool, iterators.calls.threads)
        self._stages: dict[Node, Stage] = {}
        self._in_pool = self._slowest = 0.0
        #: Whether some stage's calls all outlasted the trace, so that nothing here can be relied on.
        self.is_too_short = any(_was_cut_off(node) for end in ends for node in end.walk())
        for end in ends:
            # A read that crosses an end of the trace is missing, and a step that was cut off has read too.
            starts = iterators.relayed if iterators.relayed and len(ends) == 1 else end.starts
            reads = sum(start < step_seconds for start in starts) / steps
            self._note_pace(self._add(end, round(reads) or reads, 1.0))
        #: Its threads work side by side, so the slowest sets the pace, unless the pool is too small for that.
        self.seconds = max(self._slowest, self._in_pool / self._threads)

    def stages(self) -> list[Stage]:
        """From the source to the end, without those that take next to nothing, but for a cache."""
        stages = [self._stages[node] for node in self._top.walk() if node in self._stages]
        total = sum(stage.seconds for stage in stages)
        costliest = sorted((stage.seconds for stage in stages), reverse=True)[:_MOST_STAGES]
        least = max(min(costliest, default=0.0), total * _LEAST_SHARE)
        seen: list[str] = []
        for stage in stages:
            seen.append(stage.name)
            stage.name += f" #{count}" if (count := seen.count(stage.name)) > 1 else ""
        return [stage for stage in stages if is_cache(stage) or (stage.seconds >= least and stage.seconds)]

    def _add(self, node: Node, elements: float, threads: float) -> float:
        """Returns the seconds that the node's reader spends in it, for the `elements` of one batch.

        `threads` is how many iterators at this place run side by side, as in a parallel interleave.
        """
        if not node.is_in_background:
            share = elements / node.count if node.count else 0.0
            work = max(node.seconds + node.function_seconds, 0.0) * share
            self._in_pool += node.function_seconds * share
            self._note_stage(node, work, min(threads, self._threads) if node.function_seconds else threads)
            inputs = (self._add(x, elements * _ratio(node, x), threads) for x in node.children.values())
            return work / threads + sum(inputs)
        parallelism = node.number("parallelism") or 1.0
        if node.kind == "Interleave":
            parallelism = min(parallelism, node.number("cycle_length") or parallelism)
        reading = inside = calls = 0.0
        for child in node.children.values():
            wanted = elements * _ratio(node, child)
            if child.index == INNER:
                inside += self._add(child, wanted, threads * parallelism)
            else:
                reading, calls = reading + self._add(child, wanted, threads), calls + wanted
        work = calls * fmean(node.calls or [0.0])
        self._in_pool += work
        self._note_stage(node, work, min(threads * parallelism, self._threads))
        # One thread reads the input, and each element keeps its place from that read to its call's end.
        self._note_pace(max(reading, inside + (reading + work / threads) / parallelism))
        return 0.0

    def _note_pace(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)

    def _note_stage(self, node: Node, work: float, parallelism: float) -> None:
        if node.parent is self._top and node.name in ("Root", "Model"):  # TensorFlow's own
            return
        owner = node.counts_as or node
        stage = self._stages.setdefault(owner, Stage(mask_text(owner.label), 0.0, 0.0, parallelism))
        stage.seconds += work / parallelism
        stage.work += work
        stage.parallelism = round(stage.work / stage.seconds, 2) if stage.seconds else parallelism
        stage.is_python |= node.is_python


def _was_cut_off(node: Node) -> bool:
    """A trace has only the calls that began and ended in it, and the quicker ones inside the others."""
    has_no_input = node.is_in_background and not node.children
    return not node.count or has_no_input or (node.has_unfinished_call and not node.calls)


def _ratio(node: Node, child: Node) -> float:
    """How many of the child's elements go into one of the node's."""
    if node.kind.startswith("Shuffle") or not node.count:  # filling a buffer is no part of the pace
        return node.number("batch_size") or 1.0 if node.kind != "Interleave" or child.index == INNER else 0.0
    if not node.is_in_background:
        return child.nested_count / node.count if child.count else float(child.index != INNER)
    peers = sum(x.count for x in node.children.values() if (x.index == INNER) == (child.index == INNER))
    if node.kind == "Interleave" and child.index != INNER:
        return child.count / max(sum(x.count for x in node.children.values() if x.index == INNER), node.count)
    if node.kind == "Filter":
        return max(child.count / node.count, 1.0)
    return (node.number("batch_size") or 1.0) * (child.count / peers if peers else 1.0)
