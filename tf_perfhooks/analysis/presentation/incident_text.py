"""An incident in words: what happened and where, who only waited, and what to do."""

from __future__ import annotations

import re
from itertools import groupby

from ...records import health, keys
from ..incidents.state import EARLY_EXIT, EXCEPTION, HANG, KILLED, SIGNAL, Condition, Incident
from .formatting import duration, ranks_text, shortened, size

_MESSAGE_LINES, _LONGEST_LINE = 8, 400
_LIBRARY = re.compile(r'\s*File "[^"]*(?:-packages|/lib/python3[^/]*)/')
_FILLER = re.compile(r"Traceback|Original stack trace|Node: |\s*\[\[")
_OWN_FRAME = re.compile(r"/tf_perfhooks/(?:core|frameworks|measure)/")
PHASES = {
    "input": "waiting for input",
    "compute": "in the model's computation",
    "communication": "in a collective",
    "host": "in Python between steps",
}
ACTIVITIES = {
    health.SETUP: "setting up",
    health.PAUSE: "paused",
    health.COMPILE: "tracing or compiling",
    health.CHECKPOINT: "in a checkpoint",
    health.IDLE: "outside its training loop",
    health.BUSY: "at work in its own code",
    keys.EVAL: "evaluating",
    keys.PREDICT: "predicting",
}
_HANG_ADVICE = {
    "input": "Check that rank's input pipeline: its storage, and any generator or lock in it.",
    "compute": "Check that rank's device (nvidia-smi, dmesg), and any Python or file op inside the model.",
    "host": "Look at the callback, hook or loop code at the end of the stack.",
}
_ADVICE = {
    HANG: "Look at the end of the stack.",
    EXCEPTION: "Fix this error first. Any other rank's error or signal only follows from it.",
    SIGNAL: "Look for who sent it: a person, or a scheduler at a time limit or a preemption.",
    KILLED: "Look in the scheduler's log and in the host's dmesg for who killed it.",
    EARLY_EXIT: "Make all ranks take the same number of steps: repeat the dataset and set the steps, and "
    "stop early on all ranks together.",
}
_NO_LOG_ADVICE = "The cause is in no rank's log. Check the network and any rank that has no log here."


def finding_and_advice(incident: Incident) -> tuple[str, str]:
    if incident.rank is None and not incident.suspects:
        what = "are stuck in a collective" if incident.kind == HANG else "lost touch with another rank"
        return f"All ranks with a log {what}{_at(incident)}{_for(incident)}.", _NO_LOG_ADVICE
    who = f"Rank {incident.rank}" if incident.rank is not None else ranks_text(incident.suspects).capitalize()
    who += f" on {incident.hostname}" if incident.hostname else ""
    what, advice = _what(incident)
    if incident.rank is None and incident.kind != SIGNAL:
        what += " The logs don't show which rank it began with."
    return f"{who} {what}", advice or _ADVICE[incident.kind]


def _what(incident: Incident) -> tuple[str, str | None]:
    at, name = _at(incident), (incident.message or "").partition(":")[0]
    doing = ", ".join(
        filter(None, (ACTIVITIES.get(incident.activity or ""), PHASES.get(incident.phase or "")))
    )
    where = at + (f", {doing}" if doing else "")
    if incident.kind == HANG and incident.frozen and incident.stack:
        text = f"froze{at}{_for(incident)}: none of its Python threads could run."
        return text, "Look at the end of the stack for a call that holds the GIL."
    if incident.kind == HANG and incident.frozen:
        advice = "See whether its host is up, and its process suspended (T in ps), swapping or gone."
        return f"went silent{at}{_for(incident)}: its heartbeat stopped.", advice
    if incident.kind == HANG:
        return f"hung{where}{_for(incident)}.", _HANG_ADVICE.get(incident.phase or "")
    if incident.kind == EXCEPTION:
        return f"raised {name or 'an exception'}{where}.", None
    if incident.kind == SIGNAL and not incident.was_sent_signal:
        return f"crashed with {name}{where}.", "Look at the end of the stack, and at that rank's stderr."
    if incident.kind == SIGNAL:
        return f"got {name}{at}.", None
    if incident.kind == EARLY_EXIT and incident.waiting:
        at = f" after step {incident.step:,}" if incident.step else ""
        return f"left training{at}, while the others went on.", None
    if incident.kind == EARLY_EXIT:
        return f"exited{where}.", "If that was meant, let training return, so that the log gets its summary."
    if not incident.out_of_memory:
        return f"ended{at} with no last word, as after SIGKILL.", None
    text = f"ended{at} with no last word: a likely out-of-memory kill."
    if memory := incident.memory:
        text += f" At the last heartbeat, {size(memory.free)} of {size(memory.limit)} were free."
    return text, "Use less host memory (shuffle and prefetch buffers, cache(), workers), or ask for more."


def _at(incident: Incident) -> str:
    return "" if incident.step is None else f" at step {incident.step:,}"


def _for(incident: Incident) -> str:
    return f", for {duration(incident.seconds)} when last seen" if incident.seconds else ""


def lines(incident: Incident | None) -> list[tuple[str, str]]:
    """Labelled lines. Those that continue a message or a stack have no label."""
    if incident is None:
        return []
    finding, advice = finding_and_advice(incident)
    found = [("Incident", finding)]
    if incident.message and ":" in incident.message:
        found += _block("Message", _brief_message(incident.message))
    found += stack_lines(incident.stack)
    if incident.waiting and (incident.rank is not None or incident.suspects):
        found.append(
            ("Others", f"{ranks_text(incident.waiting).capitalize()} only waited, or ended as a result.")
        )
    return [*found, ("Try", advice)]


def stack_lines(stack: str | None) -> list[tuple[str, str]]:
    """The user's own frames, and the last of each stretch of libraries' frames."""
    shown = []
    frames = [line.strip() for line in (stack or "").splitlines() if not _OWN_FRAME.search(line)]
    for is_library, (*earlier, last) in groupby(frames, lambda line: bool(_LIBRARY.match(line))):
        shown += [_LIBRARY.sub('... File "', last)] if is_library else [*earlier, last]
    return _block("Stack", shown)


def _brief_message(message: str) -> list[str]:
    """TensorFlow puts indented tracebacks into its messages. Of each, the user's last frame stays."""
    first, *rest = filter(str.strip, message.splitlines())
    kept = []
    for is_indented, (*group,) in groupby(rest, lambda line: line[0].isspace()):
        frames = [line for line in group if line.lstrip().startswith("File ") and not _LIBRARY.match(line)]
        users = [line.strip() for line in frames if not _OWN_FRAME.search(line)]
        kept += group if not is_indented else users[-1:] if "File " in "".join(group) else group
    kept = list(dict.fromkeys(line.strip() for line in kept if not _FILLER.match(line)))
    return [first, *["..."] * (len(kept) > _MESSAGE_LINES), *kept[-_MESSAGE_LINES:]]


def _block(label: str, texts: list[str]) -> list[tuple[str, str]]:
    return [("" if index else label, shortened(text, _LONGEST_LINE)) for index, text in enumerate(texts)]


def wait_note(condition: Condition) -> list[str]:
    if condition.wait is None or condition.wait[2] < 1:  # it has only just been suspended
        return []
    rank, activity, seconds = condition.wait
    doing = ACTIVITIES.get(activity, "in one step")
    return [f"Rank {rank} had been {doing} for {duration(seconds)} when last seen, which counts as no hang."]
