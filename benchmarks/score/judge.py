"""Scores what `perfhooks summary --json` says of a run. docs/diagnosing.md gives the rules in words."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from tf_perfhooks import read_log

from .cases import PARTS, STEPS, WARMUP, Case, Trouble
from .launch import has_run, rerun_folder
from .truth import Saving, Truth

RIGHT, SILENT, WRONG, FAILED = "right", "silent", "wrong", "failed"
STEP_TOLERANCE, SIZE_TOLERANCE, GAIN_TOLERANCE = 5, 0.25, 0.2
#: The cost of these is the machine's and not a planted delay. One that took less of the run may go unsaid.
NATURAL, SMALL_SHARE = ("short_epochs", "recompiling", "load"), 0.1


class Answer(NamedTuple):
    #: The kinds of finding that name a trouble, and those that are true of it but don't say what it is.
    kinds: tuple[str, ...]
    vague: tuple[str, ...] = ()
    #: The parts that a vague finding may give, where the trouble's site does not tell.
    parts: tuple[str, ...] = ()


_SYMPTOMS = ("stalls", "bottleneck", "slowdown")
ANSWERS = {
    "straggler": Answer(("straggler",), ("slowdown",)),
    "starved": Answer(("bottleneck",)),
    "callback": Answer(("bottleneck",)),
    "slowdown": Answer(("slowdown",)),
    "stalls": Answer(("stalls",), ("straggler",)),
    "checkpoint": Answer(("stalls", "straggler")),
    "leak": Answer(("memory_growth",)),
    "nan": Answer(("non_finite",)),
    "retracing": Answer(("retracing",), _SYMPTOMS, ("compute", "host")),
    "recompiling": Answer(("recompiling",), _SYMPTOMS, ("compute",)),
    "startup": Answer(("startup",)),
    "evaluation": Answer(("evaluation",)),
    "lone_evaluation": Answer(("evaluation",), ("stalls",), ("host",)),
    "sequence": Answer(("turnover",), _SYMPTOMS, ("input", "host")),
    "short_epochs": Answer(("turnover",), _SYMPTOMS, ("input", "host")),
    "load": Answer(("contention",)),
}


class Promise(NamedTuple):
    """A gain as promised and as measured: of the wall time, and of the training throughput."""

    trouble: str
    gains: dict[str, tuple[float, float]]

    @property
    def is_kept(self) -> bool:
        return all(abs(said - real) <= GAIN_TOLERANCE * real for said, real in self.gains.values())


class Score(NamedTuple):
    result: str
    reasons: list[str]
    promises: list[Promise]
    #: The kinds of the findings that are true although not planted, but for a compute bottleneck.
    unplanted: list[str]


def score(folder: Path, summary: dict | None = None, *, is_raw: bool = False) -> Score:
    if not has_run(folder):
        return Score(FAILED, [f"the job failed: see {folder / 'failure.txt'}"], [], [])
    summary, truth = summary or read_log(folder / "logs").summary(), Truth(folder)
    case, findings = truth.case, summary.get("findings") or []
    faults, gaps, promises, unplanted = _faults_of_the_whole(summary, case), [], [], []
    named = [[] for _ in case.troubles]
    for finding in findings:
        errors = {
            index: _errors(finding, trouble, truth)
            for index, trouble in enumerate(case.troubles)
            if _kind(finding) in ANSWERS[trouble.kind].kinds + ANSWERS[trouble.kind].vague
        }
        if fitting := [index for index in errors if not errors[index]]:
            for index in fitting:
                named[index] += [finding] * (_kind(finding) in ANSWERS[case.troubles[index].kind].kinds)
        elif truth.is_true(finding):
            unplanted += [_kind(finding)] * ((finding["kind"], finding["part"]) != ("bottleneck", "compute"))
        else:
            faults.append(
                f"{_describe(finding)}: {', '.join(min(errors.values(), key=len, default=['not planted']))}"
            )
    costs = {}
    for index, (trouble, said) in enumerate(zip(case.troubles, named)):
        if trouble.costs_time:
            saving = truth.saving(trouble, Truth(rerun_folder(folder, index)), is_raw=is_raw)
            costs[index] = saving.seconds / truth.wall
            promises += _promises(said, summary, trouble, saving)
        if said or trouble.kind not in NATURAL or costs[index] >= SMALL_SHARE:
            gaps += [f"{trouble.kind}: {gap}" for gap in _gaps(said, trouble, case, summary)]
    gaps += _gaps_in_order(findings, named, costs, case)
    return Score(WRONG if faults else SILENT if gaps else RIGHT, faults + gaps, promises, unplanted)


def _kind(finding: dict) -> str:
    return finding["activity"] if finding["kind"] == "overhead" else finding["kind"]


def _describe(finding: dict) -> str:
    details = (
        f"{key}={finding[key]}"
        for key in ("rank", "part", "name", "first_step", "last_step")
        if finding.get(key) is not None
    )
    return " ".join([_kind(finding), *details])


def _faults_of_the_whole(summary: dict, case: Case) -> list[str]:
    faults = [f"status {summary['status']}"] * (summary["status"] != "complete" or bool(summary["incident"]))
    if summary["world_size"] != case.ranks:
        faults.append(f"the job has {case.ranks} ranks, not {summary['world_size']}")
    findings, diagnosis = summary.get("findings") or [], summary["diagnosis"]
    if findings and diagnosis and diagnosis["finding"] not in [each["finding"] for each in findings]:
        faults.append("the diagnosis is none of the findings")
    stage, names = (summary.get("pipeline") or {}).get("stage"), case.slow_names("input")
    is_steady = any(each.site == "input" and len(each.steps) == STEPS for each in case.troubles)
    if stage and is_steady and not any(name in stage for name in names):
        faults.append(f"the slow stage is {names[0]}, not {stage}")
    for finding in findings:
        advice = finding.get("advice") or ""
        for is_on, words in (
            (case.xla and finding["kind"] != "recompiling", "XLA|jit_compile"),
            (case.prefetch and case.scenario != "sequence", r"\bprefetch\b"),
        ):
            if is_on and re.search(words, advice, re.IGNORECASE) and "already" not in advice:
                faults.append(f"advises what is on: {advice}")
    return faults


def _true_steps(trouble: Trouble) -> tuple[int, int] | None:
    """The first and the last step that a finding has to give, if any."""
    if trouble.kind in ("straggler", "slowdown", "stalls", "checkpoint"):
        return max(trouble.steps[0], WARMUP + 1), trouble.steps[-1]
    return None


def _true_name(trouble: Trouble, case: Case) -> str | None:
    """A hand-written loop has no callbacks."""
    is_nameless = trouble.kind == "startup" or (trouble.site == "host" and case.style == "tape")
    return None if is_nameless else trouble.name


def _errors(finding: dict, trouble: Trouble, truth: Truth) -> list[str]:
    """What a finding says of a trouble that is false."""
    case, answer, errors = truth.case, ANSWERS[trouble.kind], []
    if case.ranks > 1 and finding["rank"] not in (None, trouble.rank):
        errors.append(f"the rank is {trouble.rank}")
    if set(finding.get("also_late") or ()) - {each.rank for each in case.troubles}:
        errors.append("no other rank is late")
    parts = answer.parts if _kind(finding) in answer.vague else ()
    parts = parts or ((PARTS[trouble.site],) if trouble.site in PARTS else ())
    if parts and finding["part"] not in (None, *parts):
        errors.append(f"the part is {' or '.join(parts)}")
    if (name := _true_name(trouble, case)) and name not in (finding.get("name") or name):
        errors.append(f"the name is {name}")
    if steps := _true_steps(trouble):
        ends = [step for step in (finding["first_step"], finding["last_step"]) if step is not None]
        low = steps[0] - STEP_TOLERANCE if trouble.steps[0] > WARMUP else 0
        outside = [step for step in ends if not low <= step <= steps[1] + STEP_TOLERANCE]
        if finding["kind"] == "stalls":
            outside = [step for step in outside if not truth.unplanned_stalls()[step - 2 : step + 1].any()]
        errors += [f"the steps are {steps[0]} to {steps[1]}"] * bool(outside)
    if trouble.kind == "nan" and finding["first_step"] not in (None, trouble.steps[0]):
        errors.append(f"the step is {trouble.steps[0]}")
    if trouble.kind == "leak" and abs(finding["bytes_per_step"] / trouble.leaked_bytes - 1) > SIZE_TOLERANCE:
        errors.append(f"it is {trouble.leaked_bytes} bytes a step, not {finding['bytes_per_step']:.0f}")
    if trouble.kind in ("sequence", "short_epochs") and "checkpoint" in (finding["advice"] or "").lower():
        errors.append("it is no checkpoint")
    return errors


def _gaps(said: list[dict], trouble: Trouble, case: Case, summary: dict) -> list[str]:
    """What the findings leave unsaid of a trouble."""
    if not said:
        return ["not found"]
    is_steady = len(trouble.steps) == STEPS
    needed = {
        "rank": trouble.rank is not None and case.ranks > 1,
        "part": trouble.site in PARTS and trouble.kind != "startup",
        "first_step": trouble.kind == "nan",
        "seconds_left": trouble.kind == "leak",
        "seconds": trouble.costs_time and trouble.kind != "load",
    }
    gaps = [f"no {key}" for key in needed if needed[key] and all(each.get(key) is None for each in said)]
    if (name := _true_name(trouble, case)) and (is_steady or trouble.kind in ("slowdown", "sequence")):
        names = [each.get("name") for each in said]
        names += [(summary.get("pipeline") or {}).get("stage")] * (trouble.site == "input")
        gaps += [f"{name} is not named"] * (not any(name in each for each in names if each))
    if steps := _true_steps(trouble):
        # Without steps, a finding speaks of the whole run.
        spans = [(each["first_step"] or WARMUP + 1, each["last_step"] or STEPS) for each in said]
        reach = STEP_TOLERANCE
        covers = all(any(a - reach <= n <= b + reach for a, b in spans) for n in trouble.steps if n > WARMUP)
        is_vague = steps[0] > WARMUP + 1 + reach and all(each["first_step"] is None for each in said)
        is_vague |= steps[1] < STEPS - reach and all(each["last_step"] is None for each in said)
        if not covers or (is_vague and trouble.kind != "checkpoint"):
            gaps.append(f"the steps are {steps[0]} to {steps[1]}, not {spans}")
    return gaps


def _gaps_in_order(
    findings: list[dict], named: list[list[dict]], costs: dict[int, float], case: Case
) -> list[str]:
    """What invalidates the run comes first, and a trouble before one that costs under half as much."""
    places = {index: findings.index(said[0]) for index, said in enumerate(named) if said}
    return [
        f"{case.troubles[worse].kind} comes after {case.troubles[lesser].kind}"
        for worse in places
        for lesser in places.keys() & costs.keys()
        if places[worse] > places[lesser] and costs.get(worse, float("inf")) > 2 * costs[lesser]
    ]


def _promises(said: list[dict], summary: dict, trouble: Trouble, saving: Saving) -> list[Promise]:
    """Where several findings share a trouble, their savings add up."""
    gains, rate, wall = {}, summary["throughput"]["value"], summary["wall_time"]["total"]
    if shares := [each["gain"] for each in said if each.get("gain") is not None]:
        gains["wall time"] = (sum(shares), saving.seconds / wall)
    # Start-up and evaluation are outside the training throughput, which then stays as it is.
    bests = [each["best_throughput"] for each in said if (each["best_throughput"] or 0) > 1.01 * rate]
    if share := sum(1 - rate / best for best in bests):
        gains["throughput"] = (share / (1 - share), saving.throughput_gain)
    return [Promise(trouble.kind, gains)] if gains else []
