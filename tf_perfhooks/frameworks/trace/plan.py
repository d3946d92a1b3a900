"""A `tf.data` pipeline as the user wrote it, from its Python objects or from a graph's nodes."""

from __future__ import annotations

import gc
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...measure.samples import closed_over
from ...measure.segment import Subject
from ..graph.ops import body_names
from ..guard import Unmeasurable
from ..names import function_name
from ..private import KERAS_MODULES, function_nodes
from . import private

#: The kinds of stage whose function makes a dataset for each element.
NESTING = ("FlatMap", "Interleave")
# TensorFlow's own functions, which only hand over to a generator or to a reader of files.
_HANDING_OVER = ("flat_map_fn", "read_one_file")
_METHODS = {
    "TensorSlice": "from_tensor_slices",
    "Tensor": "from_tensors",
    "Generator": "from_generator",
    "DirectedInterleave": "sample_from_datasets",
    **{reader: f"{reader}Dataset" for reader in ("TFRecord", "TextLine", "FixedLengthRecord", "Csv")},
}
_MOST_OBJECTS = 300


@dataclass(eq=False)
class Plan:
    """One stage, with those that it reads from."""

    kind: str
    #: Its `name=`, else its function's name.
    name: str = ""
    inputs: list[Plan] = field(default_factory=list)
    #: The pipeline that its function returns.
    inner: Plan | None = None
    has_function: bool = False
    is_parallel: bool = False
    is_python: bool = False
    #: Whether its function does nothing, so that TensorFlow may drop the stage.
    is_identity: bool = False

    @property
    def label(self) -> str:
        """Such as `map(decode)`."""
        if self.inner and self.name in _HANDING_OVER:
            return self.inner.label
        return f"{method_name(self.kind)}({self.name})" if self.name else method_name(self.kind)

    def walk(self) -> Iterator[Plan]:
        yield self
        for each in filter(None, (*self.inputs, self.inner)):
            yield from each.walk()


def kind_of(name: str) -> str:
    """One word for a stage's class, its op and its iterator, in their parallel and other variants."""
    variants = r"^_?(Legacy)?(Parallel|Forever|Finite|Infinite|Empty|Memory|File|Experimental)?"
    return re.sub(variants + r"|Dataset|Impl$|V\d$", "", name)


def method_name(kind: str) -> str:
    return _METHODS.get(kind) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()


def plans_of(subject: Subject) -> Iterator[list[Plan]]:
    """Groups of the pipelines that may feed the steps, the likeliest group first."""
    with suppress(Unmeasurable):
        if subject.session is not None:
            yield from _of_session(subject.session.graph, subject.ops)
        elif datasets := private.datasets_in(subject.data):
            yield [_of_dataset(each) for each in datasets]
        elif subject.model is None or subject.data is not None:
            for group in private.live_datasets():
                yield [_of_dataset(each) for each in group[-20:]]


def _of_dataset(dataset: Any) -> Plan:
    kind, name, functions, inputs = private.dataset_parts(dataset)
    plan = Plan(kind_of(kind), name, [_of_dataset(each) for each in inputs], is_parallel="Parallel" in kind)
    for function, graph in functions:
        nodes = [op.node_def for op in graph.get_operations() if op.type != "Const"]
        is_passed_on = [x.op.inputs[0].name for x in graph.outputs if x.op.inputs] == [
            x.name for x in graph.inputs
        ]
        _add_function(plan, function_name(function), nodes, graph)
        plan.is_identity &= is_passed_on
    return plan


def _of_session(graph: Any, run: Collection[Any]) -> Iterator[list[Plan]]:
    ops = graph.get_operations()
    nodes = {op.name: op.node_def for op in ops if "Dataset" in op.type}
    read = [op.inputs[0].op.name for op in ops if op.type == "MakeIterator" and op.inputs[1].op in run]
    plans = [_of_node(nodes[name], nodes, graph) for name in read if name in nodes]
    for op in run:
        if op.type == "OneShotIterator":
            plans += _ends(function_nodes(graph, op.get_attr("dataset_factory").name), graph)
    yield plans
    yield _ends(nodes.values(), graph)


def _ends(nodes: Iterable[Any], graph: Any) -> list[Plan]:
    """The pipelines among the nodes."""
    datasets = {node.name: node for node in nodes if re.search(r"Dataset(V\d)?$", node.op)}
    read = {name.partition(":")[0] for node in datasets.values() for name in node.input}
    return [_of_node(node, datasets, graph) for name, node in datasets.items() if name not in read]


def _of_node(node: Any, datasets: Mapping[str, Any], graph: Any) -> Plan:
    sources = (datasets.get(name.partition(":")[0]) for name in node.input)
    inputs = [_of_node(source, datasets, graph) for source in sources if source]
    name = private.name_in(node.attr["metadata"].s) if "metadata" in node.attr else ""
    plan = Plan(kind_of(node.op), name, inputs, is_parallel="Parallel" in node.op)
    for function in [node.attr["next_func"].func.name] if plan.kind == "Generator" else body_names(node):
        # Such as `__inference_Dataset_map_decode_12`.
        own = re.sub(rf"^.*?Dataset_{method_name(plan.kind)}_|_\d+$", "", function)
        _add_function(plan, own, list(function_nodes(graph, function)), graph)
    return plan


def _add_function(plan: Plan, name: str, nodes: list[Any], graph: Any) -> None:
    if re.fullmatch(r"\w+Dataset:\d+", plan.name):  # older versions give each stage such a name
        plan.name = ""
    calls = [node for node in nested_nodes(nodes, graph) if "PyFunc" in node.op]
    if plan.kind == "Generator":
        found = (_generator_name(private.python_function(call.attr["token"].s.decode())) for call in calls)
        name = next(filter(None, found), "")
    elif plan.kind in NESTING:
        plan.inner = next(iter(_ends(nodes, graph)[-1:]), None)
    plan.name, plan.has_function = plan.name or name, True
    plan.is_python = plan.is_python or bool(calls)
    plan.is_identity = plan.kind == "Map" and all(node.op in ("Identity", "Placeholder") for node in nodes)


def nested_nodes(nodes: Iterable[Any], graph: Any) -> Iterator[Any]:
    """The nodes, and those in their branches, loops and calls. A dataset's functions are left out."""
    waiting, seen = list(nodes), set[str]()
    while waiting:
        yield (node := waiting.pop())
        if node.op.endswith(("If", "While", "Case", "Call")):
            for name in set(body_names(node)) - seen:
                seen.add(name)
                waiting += function_nodes(graph, name)


def _generator_name(call: Any) -> str:
    """Looks through TensorFlow's and Keras's wrappers for the user's generator or `Sequence`."""
    function = next(filter(None, map(private.generator_of, _held_by(call))), None)
    if not (getattr(function, "__module__", None) or "").startswith(KERAS_MODULES):
        return function_name(function) if function else ""
    for each in _held_by(function):
        if hasattr(type(each), "on_epoch_end") and hasattr(type(each), "__getitem__"):
            return type(each).__name__
        if inspect.isgenerator(each):
            return each.__name__
    return ""


def _held_by(wrapper: Any) -> Iterator[Any]:
    """The nearest objects first."""
    found = [wrapper]
    for each in found:
        yield each
        if len(found) > _MOST_OBJECTS:
            continue
        if inspect.ismethod(each):
            found.append(each.__self__)
        elif inspect.isfunction(each):
            found += closed_over(each)
        elif type(each).__module__ == "itertools":
            found += gc.get_referents(each)
        elif type(each).__name__.endswith("Adapter"):
            found += getattr(each, "__dict__", {}).values()
