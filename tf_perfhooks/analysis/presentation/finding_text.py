"""A finding in words: what was found, and what to try."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...records import causes
from .. import finding_types as types
from ..summary_types import Summary
from .formatting import count, duration, figure, listed, size

#: For each part: what to do, and the ways to, each with the feature that it turns on.
_REMEDIES = {
    "input": (
        "Speed up {}",
        {"parallel_map": "map in parallel", "cache": "cache what repeats", "prefetch": "prefetch last"},
        "do its work before training, or give it more cores",
    ),
    "compute": (
        "Make {} cheaper",
        {"mixed_precision": "try mixed precision", "xla": "compile with XLA"},
        "use a larger batch",
    ),
    "communication": (
        "Communicate less",
        {"accumulation": "set backward_passes_per_step", "fp16_compression": "use fp16 compression"},
        "use a larger batch",
    ),
    "host": (
        "Do less in {}",
        {},
        "run it less often, or in the background",
    ),
}
_SUBJECTS = {"input": "the input pipeline", "compute": "the model's step", "host": "Python between steps"}
_WAITING = (
    "Only rank {} waits for it, but prefetching can hide the others' wait, and no trace tells whether their "
    "pipelines are faster"
)
_MISSING_RANK_ADVICE = "Rule out a slow rank first: profile every rank, and read their files from one folder."
#: What to check on a rank that is slow in a part.
_CHECKS = {
    "input": "Check {}'s data: its shard, its storage, and the cores that its input pipeline gets.",
    "compute": "Check {}'s device: throttling, another process on it, or larger batches.",
    "communication": "Check the network, and any rank that has no log.",
    "host": "Look for Python that {} runs between steps, such as checkpoints or logging.",
    None: "Check {}'s machine, data and code.",
}
_REASONS = {
    types.HEAT: ("heat", "Check its cooling."),
    types.HARDWARE: ("its hardware's power brake", "Check its power supply."),
    types.POWER_LIMIT: ("a lowered power limit", "Raise the limit with nvidia-smi -pl."),
}


def finding_and_advice(finding: types.Finding, summary: Summary) -> tuple[str, str]:
    return _KINDS[type(finding)][1](finding, summary)


def lines(finding: types.Finding, summary: Summary) -> list[tuple[str, str]]:
    text, advice = finding_and_advice(finding, summary)
    found = [("The rest" if _is_the_rest(finding, summary) else _KINDS[type(finding)][0], text)]
    if (best := finding.best_throughput) and (now := summary.throughput):
        gain = f"{figure(best)} {now.unit} ({best / now.value - 1:+.0%}) once that is fixed"
        found.append(
            ("At best", gain + (f", which saves {finding.gain:.0%} of the run" if finding.gain else ""))
        )
    return [*found, ("Try", advice)]


def _is_the_rest(found: types.Finding, summary: Summary) -> bool:
    """The model's own work comes after the troubles however large it is, since it is no loss."""
    return isinstance(found, types.Bottleneck) and not found.seconds and len(summary.findings) > 1


def _steps(found: types.Finding) -> str:
    if found.first_step == found.last_step:
        return f"at step {found.first_step:,}"
    return f"from step {found.first_step:,} to {found.last_step:,}"


def _place(found: types.Finding) -> str:
    """Such as " in host (Uploader.on_batch_end) on rank 1"."""
    text = f" in {found.part}" * bool(found.part) + f" ({found.name})" * bool(found.name)
    return text + _on_rank(found)


def _on_rank(found: types.Finding) -> str:
    return "" if found.rank is None else f" on rank {found.rank}"


def _check(found: types.Finding) -> str:
    if found.part == "host" and found.name:
        return f"Make {found.name} quicker, run it less often, or move its work to the background."
    return _CHECKS[found.part].format("the job" if found.rank is None else f"rank {found.rank}")


def _bottleneck(found: types.Bottleneck, summary: Summary) -> tuple[str, str]:
    knows_all_ranks = max(found.punctual_ranks, 1) == summary.world_size
    text = f"{found.part}, {found.share:.0%} of the step"
    if found.pipeline_share and found.part == "input":
        text = f"input, which needs {found.pipeline_share:.0%} of the step for a batch"
    if found.includes_communication:
        text += ", with communication, which could not be told apart"
    if found.part == "communication" and not knows_all_ranks:
        text += ", which may be waiting for a rank whose steps are unknown"
    if found.name:
        text += f", where {found.name} takes longest"
    if found.pipeline_share and found.part == "input":
        text += ". It runs beside the step on the same CPUs, so its cost shows as compute"
    elif found.runner_up:
        text += "; then {}, {:.0%}".format(*found.runner_up)
    if found.pipeline_share and found.part != "input":
        text += (
            f". The input pipeline needs {found.pipeline_share:.0%} of the step, and would set the pace next"
        )
    if found.waiting_rank is not None:
        text += f". {_WAITING.format(found.waiting_rank)}"
    elif found.punctual_ranks and found.part == "input" and knows_all_ranks:
        text += ". It is slow on every rank"
    elif found.punctual_ranks and not _is_the_rest(found, summary):
        nobody = "No rank" if knows_all_ranks else f"None of the {found.punctual_ranks} known ranks"
        text += f". {nobody} is steadily late"
    if found.part == "communication" and (summary.missing_ranks or (summary.gaps and not knows_all_ranks)):
        return f"{text}.", _MISSING_RANK_ADVICE
    goal, ways, last = _REMEDIES[str(found.part)]
    subject = found.name if found.name and found.part != "compute" else _SUBJECTS.get(str(found.part))
    untried = [feature for feature in ways if feature not in found.already_on]
    advice = f"{goal.format(subject)}: {', '.join([*(ways[each] for each in untried), last])}."
    return f"{text}.", advice + " The log can't tell what is on already." * bool(
        {*untried} & {*found.may_be_on}
    )


def _straggler(found: types.Straggler, summary: Summary) -> tuple[str, str]:
    text = f"rank {found.rank}{f' on {found.hostname}' if found.hostname else ''}"
    text = f"{found.part} of {text}" if found.part else text
    text += f", which is late by {duration(found.lateness)} a step ({found.share:.0%} of it)"
    text += f" in {found.name}" * bool(found.name)
    is_unbroken = found.steps > 0.9 * ((found.last_step or 0) - (found.first_step or 0))
    text += f" while the others wait,{'' if is_unbroken else ' on and off'} {_steps(found)}."
    if found.also_late:
        text += f" Also late: rank {listed(found.also_late)}."
    return text, _check(found)


def _slowdown(found: types.Slowdown, summary: Summary) -> tuple[str, str]:
    text = (
        f"Steps take {duration(found.step_time)} {_steps(found)}, up from {duration(found.step_time_before)}."
    )
    text += f" The time goes{_place(found).replace(' in ', ' to ', 1)}." * bool(found.part)
    text += f" {_WAITING.format(found.waiting_rank)}." * (found.waiting_rank is not None)
    return text, f"Look for what changed at step {found.first_step:,}. {_check(found)}"


def _stalls(found: types.Stalls, summary: Summary) -> tuple[str, str]:
    text = f"{count(found.count, 'long step')} lost {duration(found.seconds)}{_place(found)}, "
    return text + f"every {found.every} steps " * bool(found.every) + f"{_steps(found)}.", _check(found)


def _overhead(found: types.Overhead, summary: Summary) -> tuple[str, str]:
    cost = f"takes {duration(found.seconds)}, {found.share:.0%} of the run"
    if found.activity == types.STARTUP:
        if found.count > 1:
            return f"Starting to train {found.count:,} times {cost}.", "Train in fewer and longer calls."
        advice = "Look at what the first step waits for, such as a large shuffle buffer or compiling."
        return f"Start-up, with the first step, {cost}.", advice
    if found.activity == types.EVALUATION:
        if found.rank is None:
            return f"Evaluation {cost}.", "Evaluate less often, on fewer samples, or in a job of its own."
        text = f"Evaluation on rank {found.rank} alone {cost}, while the other ranks are idle."
        return text, "Evaluate a shard on each rank, less often, or in a job of its own."
    text = f"The turnover between epochs {cost}, {duration((found.seconds or 0) / found.count)} each time"
    if found.name:
        what = "the data's " * (found.source == causes.DATA)
        return (
            f"{text}, in {what}{found.name}{_on_rank(found)}.",
            f"Make {found.name} quicker, or the epochs longer.",
        )
    if found.part == "input":
        return (
            f"{text}, waiting for the first batch.",
            "Repeat the dataset and set steps_per_epoch, so that it starts once.",
        )
    whose = ", which is Keras's own" * (found.source == causes.TURNOVER)
    return f"{text}{whose}.", "Make the epochs longer: repeat the dataset, and raise steps_per_epoch."


def _retracing(found: types.Retracing, summary: Summary) -> tuple[str, str]:
    text = f"{found.name} was traced again{_on_rank(found)} in {count(found.count, 'step')} {_steps(found)}"
    advice = "Pass it tensors and not Python values, give it an input_signature, and make it only once."
    return f"{text}, which took {duration(found.seconds)}.", advice


def _recompiling(found: types.Recompiling, summary: Summary) -> tuple[str, str]:
    shapes = count(found.count, "new batch shape")
    text = f"XLA compiled the step again{_on_rank(found)} for {shapes} {_steps(found)}"
    advice = "Pad the batches to a few fixed shapes, or set jit_compile=False."
    return f"{text}, which took {duration(found.seconds)}.", advice


def _memory_growth(found: types.MemoryGrowth, summary: Summary) -> tuple[str, str]:
    name = str(found.name)
    what = "GPU memory" if "gpu" in name else "Child processes' memory" if "children" in name else "Memory"
    amount = (
        size(found.bytes_per_step)
        if found.bytes_per_step >= 2**20
        else f"{found.bytes_per_step / 1024:.3g} KiB"
    )
    text = f"{what} grows by {amount} a step{_on_rank(found)}, {_steps(found)}."
    if found.seconds_left is not None:
        text += f" At that rate it runs out in {duration(found.seconds_left)}."
    return text, "Look for what each step keeps, such as tensors or batches in a list, or new ops in a graph."


def _non_finite(found: types.NonFinite, summary: Summary) -> tuple[str, str]:
    text = f"{found.name} was NaN or infinite {count(found.count, 'time')}, first at step {found.first_step}"
    batch = "that step's batch" if found.rank is None else f"rank {found.rank}'s batch of that step"
    return (
        f"{text}{_on_rank(found)}.",
        f"Check {batch}. If it is sound, lower the learning rate or clip the gradients.",
    )


def _contention(found: types.Contention, summary: Summary) -> tuple[str, str]:
    cost = f"{_on_rank(found)} {_steps(found)}, which cost about {duration(found.seconds)}."
    if found.source == types.QUOTA:
        return (
            f"The CPU quota kept stopping the job{cost}",
            "Raise the container's CPU limit, or use fewer threads.",
        )
    who = "Other processes" if found.source == types.PROCESSES else "Other virtual machines"
    return f"{who} took {found.cores:.1f} of the job's CPUs{cost}", "Give the job CPUs of its own."


def _throttling(found: types.Throttling, summary: Summary) -> tuple[str, str]:
    reasons = [_REASONS[each] for each in found.reasons]
    text = f"{found.name}{_on_rank(found)} was held to {found.clock:.0%} of its clock by "
    text += f"{' and '.join(reason for reason, _ in reasons)}, {found.share:.0%} of the time."
    return text, " ".join(advice for _, advice in reasons)


#: Each kind's label, and its words.
_KINDS: dict[type[types.Finding], tuple[str, Callable[[Any, Summary], tuple[str, str]]]] = {
    types.Bottleneck: ("Bottleneck", _bottleneck),
    types.Straggler: ("Bottleneck", _straggler),
    types.Slowdown: ("Slowdown", _slowdown),
    types.Stalls: ("Stalls", _stalls),
    types.Overhead: ("Overhead", _overhead),
    types.Retracing: ("Retracing", _retracing),
    types.Recompiling: ("Compiling", _recompiling),
    types.MemoryGrowth: ("Memory", _memory_growth),
    types.NonFinite: ("Not finite", _non_finite),
    types.Contention: ("Other load", _contention),
    types.Throttling: ("Throttling", _throttling),
}
