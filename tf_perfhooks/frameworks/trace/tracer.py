"""The `Tracer` that `measure` loads beside TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.masking import mask_text
from ...measure.causes.tracer import Reduced
from ...measure.segment import Segment, Subject
from ...records.causes import Features, Op, Trace
from . import compiling, ops, private
from .events import Events
from .features import features_of
from .iterators import Iterators
from .labels import add_labels
from .plan import plans_of
from .recording import Recording, recorder
from .stages import Pipeline

_MOST_OPS = 10
_ONLY_LAUNCHES = (
    'On a GPU the host only sees when an op is launched. Pass trace="device" to time its kernels.'
)
_NO_KERNELS = "The trace has no kernels of the GPU. TensorFlow needs NVIDIA's CUPTI library to record them."


class TensorFlowTracer:
    def __init__(self) -> None:
        self._with_devices = False

    def watch(self, segment: Segment, will_record: bool) -> None:
        compiling.watch(segment)
        if will_record:
            recorder.open_trace  # noqa: B018 - a profiler server may start before the first trace

    def features(self, subject: Subject) -> Features:
        return features_of(subject) if _device_types(subject) else Features()

    def record(self, subject: Subject, with_devices: bool, time_limit: float) -> Recording | None:
        if not _device_types(subject) or compiling.is_training_elsewhere():
            return None
        self._with_devices = with_devices
        return recorder.start(with_devices, time_limit)

    def reduce(self, recording: Recording, seconds: float, empty: Trace, subject: Subject) -> Reduced:
        trace, steps = empty, empty.last_step - empty.first_step + 1
        events = Events.of(private.parse_trace(recording.data))
        timed = ops.host_ops(events, seconds)
        if _device_types(subject) - {"CPU", "XLA_CPU"}:
            timed = ops.device_ops(events, seconds)
            trace.no_ops = _NO_KERNELS if self._with_devices else _ONLY_LAUNCHES
        if by_layer := ops.by_layer(timed, set(_layer_names(subject.model))):
            costliest = sorted(by_layer.items(), key=lambda item: -item[1])[:_MOST_OPS]
            trace.ops = [Op(mask_text(name), total / steps) for name, total in costliest]
            trace.op_time, trace.no_ops = sum(by_layer.values()) / steps, None

        recording.data = b""
        iterators = Iterators(events)
        if not iterators.top.children:
            return Reduced(trace)
        add_labels(iterators.top, plans_of(subject))
        pipeline = Pipeline(iterators, steps, seconds)
        trace.stages = [] if pipeline.is_too_short else pipeline.stages()
        trace.pipeline_time = pipeline.seconds if trace.stages else None
        return Reduced(trace, pipeline.is_too_short, iterators.reads_ahead())


def _device_types(subject: Subject) -> set[str]:
    """Empty where TensorFlow runs nothing in this process."""
    return private.eager_device_types() if subject.session is None else set(subject.devices)


def _layer_names(layer: Any) -> Iterator[str]:
    """Keras 3 adds a number to a layer's name in the graph, so that `dense` reads as `dense_1`."""
    if hasattr(layer, "stateless_call"):
        yield from (each.name for each in private.all_layers(layer))
