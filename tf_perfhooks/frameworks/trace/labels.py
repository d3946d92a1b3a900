"""Gives a trace's iterators the user's names, though TensorFlow has fused, added and dropped stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .iterators import INNER, Node
from .plan import Plan, method_name

_FUSED = {"MapAndBatch": ("Batch", "Map"), "ShuffleAndRepeat": ("Repeat", "Shuffle")}
# These always have a function, so that one without its counterpart shows a wrong guess.
_WITH_FUNCTION = ("Map", "Filter", "FlatMap", "Interleave")


@dataclass
class _Match:
    """One guess at which of the user's stages each iterator is."""

    drops_identities: bool
    plans: dict[Node, list[Plan]] = field(default_factory=dict)
    score: float = 0.0
    is_sound: bool = True

    def add(self, node: Node, plan: Plan | None) -> None:
        """`plan` is the next stage of the user's that no iterator has been found for."""
        found = None
        for kind in _FUSED.get(node.kind, (node.kind,)):
            if (found := self._next(plan, kind)) is None:
                self.is_sound &= kind not in _WITH_FUNCTION
                continue
            self.score += 1
            self.plans[node], plan = [found], next(iter(found.inputs), None)
        # Two maps or filters in a row may have been fused.
        while found and found.kind in ("Map", "Filter") and (twin := self._next(plan, found.kind, near=True)):
            if not node.children or any(child.kind == found.kind for child in node.children.values()):
                break
            self.score -= 0.5
            self.plans[node].insert(0, twin)
            plan = next(iter(twin.inputs), None)
        for child in node.children.values():
            if found and child.index == INNER:
                self.add(child, found.inner)
            elif found and child.index is not None:
                self.add(
                    child, dict(enumerate(found.inputs[node.kind == "DirectedInterleave" :])).get(child.index)
                )
            elif child.index != INNER:
                self.add(child, plan)

    def _next(self, plan: Plan | None, kind: str, *, near: bool = False) -> Plan | None:
        """Passes over stages without a function, or if `near` only over those that have no iterator."""
        while plan:
            is_dropped = plan.is_identity and self.drops_identities
            if plan.kind == kind and not is_dropped:
                return plan
            is_passed = plan.kind in ("Options", "Restructured") if near else not plan.has_function
            plan = plan.inputs[0] if len(plan.inputs) == 1 and (is_dropped or is_passed) else None
        return None


def add_labels(top: Node, groups: Iterable[list[Plan]]) -> None:
    """Where two pipelines fit equally well, as for training and validation, only common names are given."""
    best: list[_Match] = []
    for plans in groups:
        matches = [(_Match(drops), plan) for plan in plans for drops in (True, False)]
        for match, plan in matches:
            match.add(top, plan)
        sound = [match for match, _ in matches if match.is_sound and match.score > 0]
        if best := [match for match in sound if match.score == max(each.score for each in sound)]:
            break
    for node in reversed(list(top.walk())):
        guesses = [match.plans.get(node, []) for match in best]
        labels = {" + ".join(plan.label for plan in plans) for plans in guesses}
        label = labels.pop() if len(labels) == 1 else ""
        node.is_python = any(plan.is_python for plans in guesses for plan in plans)
        is_named = label and all(plan.name for plan in guesses[0])
        if (maker := _maker_of(node)) and (not is_named or label == maker.label):
            node.counts_as = maker.counts_as or maker
        elif node.parent and node.kind == "Cache":  # it only hands over to a reader or a writer
            node.counts_as = node.parent.children.get((f"{node.name}Impl", node.index))
        node.label = label or method_name(_FUSED.get(node.kind, (node.kind,))[-1])


def _maker_of(node: Node) -> Node | None:
    """The interleave or `flat_map` whose function has made this iterator's dataset."""
    while node.parent and node.index != INNER:
        node = node.parent
    return node.parent
