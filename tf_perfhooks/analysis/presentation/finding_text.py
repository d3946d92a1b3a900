"""A finding in words: what was found, and what to try."""

from __future__ import annotations

from ..summary_types import Bottleneck, Finding, Straggler, Summary
from .formatting import duration, listed

_ADVICE = {
    "input": "Speed up the input pipeline: map in parallel, cache what repeats, and prefetch last.",
    "compute": "Make the model's step cheaper: try mixed precision, XLA or a larger batch.",
    "communication": "Communicate less: try a larger batch, backward_passes_per_step or fp16 compression.",
    "host": "Do less in Python between steps: checkpoint, write summaries and run callbacks less often.",
}
_MISSING_RANK_ADVICE = "Rule out a slow rank first: profile every rank, and read their files from one folder."
_STRAGGLER_ADVICE = {
    "input": "Check rank {rank}'s data: its shard, its storage, and the cores that its input pipeline gets.",
    "compute": "Check rank {rank}'s device: throttling, another process on it, or larger batches.",
    "host": "Look for Python that only rank {rank} runs between steps, such as checkpoints or logging.",
    None: "Check rank {rank}'s machine, data and code for what the other ranks don't have.",
}


def finding_and_advice(finding: Finding, summary: Summary) -> tuple[str, str]:
    return _bottleneck(finding, summary) if isinstance(finding, Bottleneck) else _straggler(finding)  # type: ignore[arg-type]


def _straggler(found: Straggler) -> tuple[str, str]:
    text = f"rank {found.rank}{f' on {found.hostname}' if found.hostname else ''}"
    text = f"{found.part} of {text}" if found.part else text
    text += f", which is late by {duration(found.lateness)} a step ({found.share:.0%} of it)"
    text += " while the others wait."
    if found.also_late:
        text += f" Also late: rank {listed(found.also_late)}."
    return text, _STRAGGLER_ADVICE[found.part].format(rank=found.rank)


def _bottleneck(found: Bottleneck, summary: Summary) -> tuple[str, str]:
    knows_all_ranks = max(found.punctual_ranks, 1) == summary.world_size
    text = f"{found.part}, {found.share:.0%} of the step"
    if found.includes_communication:
        text += ", with communication, which could not be told apart"
    if found.part == "communication" and not knows_all_ranks:
        text += ", which may be waiting for a rank whose steps are unknown"
    if found.runner_up:
        text += "; then {}, {:.0%}".format(*found.runner_up)
    if found.punctual_ranks:
        nobody = "No rank" if knows_all_ranks else f"None of the {found.punctual_ranks} known ranks"
        text += f". {nobody} is steadily late"
    lacks_a_log = summary.missing_ranks or (summary.gaps and not knows_all_ranks)
    may_be_waiting = found.part == "communication" and lacks_a_log
    return f"{text}.", _MISSING_RANK_ADVICE if may_be_waiting else _ADVICE[str(found.part)]
