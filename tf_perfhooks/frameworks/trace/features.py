"""What the program has turned on already, so that nobody advises it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ...measure.segment import Subject
from ...records.causes import Features
from ..graph.ops import WITH_BODIES
from ..guard import Unmeasurable
from ..keras.train_function import traced_graphs
from ..private import is_compiled, session_config
from . import private
from .compiling import Seen
from .plan import nested_nodes, plans_of
from .shapes import clusters_by_itself

_HALVES = {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}
_HEAVY = ("MatMul", "BatchMatMul", "Conv", "Einsum", "DepthwiseConv")
_REWRITES = ("auto_mixed_precision", "auto_mixed_precision_mkl", "auto_mixed_precision_onednn_bfloat16")


def features_of(subject: Subject) -> Features:
    model, found = subject.model, Features()
    config = None if subject.session is None else session_config(subject.session)
    try:
        nodes = _nodes(subject)
    except Unmeasurable:
        nodes = []
    compiles = any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes)
    if clusters_by_itself(config) or compiles or (is_compiled(model) if model else Seen.has_called_xla):
        found.xla = True
    elif nodes or subject.session is not None:
        found.xla = False

    heavy = [_is_half(node) for node in nodes if node.op.startswith(_HEAVY)]
    if any(heavy) or _rewrites_precision(config) or _has_half_policy(model):
        found.mixed_precision = True
    elif nodes or model is not None:
        found.mixed_precision = False
    if reduces := [
        _is_half(node) for node in nodes if node.op.startswith("Horovod") and "llreduce" in node.op
    ]:
        found.fp16_compression = any(reduces)

    if model is not None:
        optimizers = model.optimizer, getattr(model.optimizer, "inner_optimizer", None)
        found.accumulation = any(
            private.horovod_accumulates(each) or getattr(each, "gradient_accumulation_steps", None)
            for each in optimizers
        )
    elif any("aggregation_counter" in op.name for op in subject.ops):  # Horovod's variable
        found.accumulation = True

    if stages := [x for plan in next(filter(None, plans_of(subject)), []) for x in plan.walk()]:
        kinds = {stage.kind for stage in stages}
        found.prefetch = "Prefetch" in kinds or subject.has_workers or None  # a trace tells more
        found.cache = "Cache" in kinds
        found.shuffle = any(kind.startswith("Shuffle") for kind in kinds)
        maps = [stage.is_parallel for stage in stages if stage.kind == "Map"]
        found.parallel_map = bool(maps) and all(maps)
    return found


def _nodes(subject: Subject) -> list[Any]:
    """The nodes of the step that tell something."""
    steps: list[tuple[Any, Iterable[Any]]]
    if subject.session is not None:
        steps = [(subject.session.graph, subject.ops)]
    else:
        last = [Seen.graph and Seen.graph()]
        graphs = last if subject.model is None else traced_graphs(subject.model.train_function)
        steps = [(graph, graph.get_operations()) for graph in graphs if graph]
    return [
        node
        for graph, ops in steps
        for node in nested_nodes(
            (op.node_def for op in ops if op.type in WITH_BODIES or op.type.startswith((*_HEAVY, "Horovod"))),
            graph,
        )
    ]


def _is_half(node: Any) -> bool:
    return "T" in node.attr and node.attr["T"].type in _HALVES


def _rewrites_precision(config: Any) -> bool:
    if config is None:
        return any(map(tf.config.optimizer.get_experimental_options().get, _REWRITES))
    options = config.graph_options.rewrite_options
    return any(getattr(options, name, 0) == options.ON for name in _REWRITES)


def _has_half_policy(model: Any) -> bool:
    if model is not None:
        types = [getattr(layer, "compute_dtype", "") for layer in (model, *model.layers)]
    else:
        loaded: Any = (
            getattr(sys.modules.get(name), "mixed_precision", None) for name in ("keras", "tf_keras")
        )
        types = [each.global_policy().compute_dtype for each in loaded if hasattr(each, "global_policy")]
    return any("float16" in str(each) for each in types)
