"""The large parts of the step that all ranks have, once every other trouble is taken out."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..figures.parts import COMMUNICATION, COMPUTE, HOST, INPUT, Part
from ..finding_types import Bottleneck, Recompiling, Retracing, Straggler
from .causes import culprit
from .evidence import Evidence

_LARGE_SHARE, _SURE_SHARE = 0.15, 0.3
_HIDDEN_SHARE = 0.75
_TRACE_ERROR = 1.1
#: Any framework's step has this much input and Python, which only counts where it is the largest part.
_USUAL_SECONDS = 0.005


def bottleneck(evidence: Evidence) -> Iterator[Bottleneck]:
    steps = evidence.steps
    if not evidence.has_steps or not (total := float(steps.times.sum())) > 0:
        return
    seconds = {part: float(steps.saved_without(values).sum()) for part, values in steps.own.items()}
    # The last rank to arrive waits for no other.
    seconds[steps.meeting] = seconds.get(steps.meeting, 0) + float(steps.waits.min(axis=0).sum())
    ordered = sorted(seconds, key=lambda part: -seconds[part])
    large = [part for part in ordered if part and seconds[part] >= _LARGE_SHARE * total]
    is_late = any(isinstance(each, Straggler) for each in evidence.found)
    is_explained = is_late or any(isinstance(each, (Retracing, Recompiling)) for each in evidence.found)
    for part in large:
        is_largest = part == ordered[0] and not is_explained
        is_loss = part in (INPUT, HOST) and seconds[part] >= _USUAL_SECONDS * len(steps)
        # A busy machine stretches the framework's own input and Python several times over.
        is_sure = seconds[part] >= _SURE_SHARE * total or not evidence.waits_for_cpus(seconds[part] / total)
        if not is_largest and not (is_loss and (is_sure or (part == INPUT and _is_starved(evidence)))):
            continue
        span, others = evidence.span(), [each for each in large if each != part]
        found = Bottleneck(
            first_step=span.first,
            last_step=span.last,
            # Compute is the work itself, so it is no loss.
            seconds=None if part == COMPUTE else seconds[part],
            part=part,
            share=seconds[part] / total,
            runner_up=(others[0], seconds[others[0]] / total) if others and is_largest else None,
            includes_communication=part == steps.meeting == COMPUTE,
            punctual_ranks=len(steps.ranks) if len(steps.ranks) > 1 and not is_late else 0,
            already_on=evidence.causes.features(True),
            may_be_on=evidence.causes.features(None),
        )
        if steps.communicates.any() and not steps.communicates.all():
            found.already_on.append("accumulation")
        if part != INPUT:
            pace = min(evidence.pipeline_times(span).values(), default=0.0) * len(steps) / total
            found.pipeline_share = min(pace, 1.0) if pace >= _HIDDEN_SHARE else None
        if part == COMPUTE and INPUT not in large:
            yield _beside_the_pipeline(evidence, found, seconds)
        elif part in steps.own:
            yield _named(evidence, found, seconds[part])
        elif part in (COMPUTE, COMMUNICATION):
            yield found


def _beside_the_pipeline(evidence: Evidence, found: Bottleneck, seconds: dict[Part, float]) -> Bottleneck:
    """On CPUs, a pipeline's ops hold up the step's own, so the step seems to compute where it would wait."""
    span, step_time = evidence.span(), float(evidence.steps.times.mean())
    if found.pipeline_share:
        paces = evidence.pipeline_times(span)
        rank = min(paces, key=paces.__getitem__)
        trace, header = evidence.causes.trace(rank, span), evidence.job.ranks[rank].run_header
        gpus = header.hardware.get("gpu_info") if header else None
        if trace and trace.ops and trace.stages and isinstance(gpus, dict) and not gpus.get("usable"):
            stage = max(trace.stages, key=lambda each: each.seconds)
            if stage.name.startswith("map(") and not stage.is_python:  # others may only wait for storage
                found.runner_up, found.includes_communication = (COMPUTE, found.share), False
                found.part, found.name, found.seconds = INPUT, stage.name, seconds.get(INPUT)
                found.share = (found.seconds or 0.0) / step_time / len(evidence.steps)
                return found
    return _named(evidence, found, seconds[COMPUTE]) if COMPUTE in evidence.steps.own else found


def _is_starved(evidence: Evidence) -> bool:
    """Whether a pipeline needs most of a step for a batch, or one rank waits far longer than the others."""
    pace = max(evidence.pipeline_times(evidence.span()).values(), default=0)
    return bool(pace >= evidence.steps.times.mean() / 2 or evidence.waiting_rank() is not None)


def _named(evidence: Evidence, found: Bottleneck, seconds: float) -> Bottleneck:
    """Adds what to fix, and the gain of fixing that."""
    steps, span = evidence.steps, evidence.span()
    means = steps.own[found.part].mean(axis=1)
    rank, each_step = steps.ranks[int(means.argmax())], seconds / len(steps)
    names = evidence.causes.by_name(rank, found.part, span)
    found.name = culprit(names, {}, each_step / 2)
    # Much of a small part with no name is the framework's own.
    can_promise = found.name or found.share >= _SURE_SHARE
    if found.part == HOST and can_promise:
        if found.name:
            # Where the ranks are slow at different steps, each also waits for the other's turn.
            named, other = names[found.name], max(float(means.max()) - names[found.name], 0.0)
            seconds = min(seconds, max(named, each_step - other) * len(steps))
        evidence.promise(found, seconds)
    if found.part != INPUT:
        return found
    found.waiting_rank, paces = evidence.waiting_rank(), evidence.pipeline_times(span)
    if found.name and (pace := paces.get(rank)) and (trace := evidence.causes.trace(rank, span)):
        # The other stages remain, one after the other or side by side.
        rest = max(
            [pace - names[found.name], *(value for name, value in names.items() if name != found.name)]
        )
        # A trace is short, and may be a little off. A wait far beyond the pipeline's time is not its doing.
        # But batches that come in bursts, as from several workers, can take far longer than a trace has seen.
        is_in_bursts = np.median(steps.own[INPUT].max(axis=0)) < each_step / 2
        wait = each_step if is_in_bursts else min(each_step, _TRACE_ERROR * pace)
        seconds = min(seconds, (1 - rest / pace) * max(pace, wait) * len(steps))
        stage = next(each for each in trace.stages if each.name == found.name)
        is_serial_map = stage.name.startswith("map(") and stage.parallelism <= 1 and not stage.is_python
        found.already_on = [name for name in found.already_on if name != "parallel_map"]
        found.already_on += [] if is_serial_map else ["parallel_map"]
    return evidence.promise(found, seconds) if can_promise else found
