"""From the ranks' states to the job's status and its incident. It reads no file and no clock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

from ...records import health, keys
from . import state
from .state import ALIVE, GONE, LONGEST_DELAY, MISSED_BEATS, SUSPENDED, Condition, Incident, RankState

States = Sequence[RankState]

# Even with gradient accumulation, a rank that is this many steps ahead of another is not waiting for it.
_FAR_AHEAD = 64
# A launcher that kills the other ranks at once does so within this many seconds.
_AT_ONCE = 1.0


def judge(states: States, *, lacks_logs: bool = False) -> Condition:
    """`lacks_logs` says that the job has more ranks than these."""
    job = _Job(states, lacks_logs)
    if not job.unfinished:
        return Condition(state.COMPLETE)
    if not all(each.tells_health for each in job.unfinished):
        return Condition(None)
    # Causes come before what they lead to: errors in the other ranks, and the launcher's signals.
    for rule in (_own_fault, _early_exit, _hang, _kill, _other_death):
        if found := rule(job):
            break
    else:
        found = Condition(state.RUNNING if any(map(_is_running, job.unfinished)) else None)
    busy = [each for each in job.unfinished if each.stall and not each.is_hung and not _waits(each)]
    if found.status != state.HUNG and (longest := max(busy, key=lambda each: each.heard_for, default=None)):
        assert longest.stall
        found.wait = longest.rank, longest.stall.activity, longest.stall.seconds
    return found


class _Job:
    def __init__(self, states: States, lacks_logs: bool) -> None:
        self.states, self.lacks_logs = states, lacks_logs
        self.unfinished = [each for each in states if not each.complete]
        self.lost_peer = [each for each in self.unfinished if each.lost_peer]
        #: The ranks whose end, if they have ended, does not merely follow from another's.
        self.others = [each for each in self.unfinished if not each.lost_peer]

        #: A rank that is between two calls of `fit` has a complete log, and may rightly keep the others
        #: waiting in their first step.
        self.may_go_on = any(each.complete and each.process != GONE for each in states)

    def is_stuck(self, rank: RankState) -> bool:
        return rank.is_hung and not (self.may_go_on and rank.activity == health.SETUP)

    def incident(self, kind: str, suspects: States, *, may_name: bool = True) -> Incident:
        """Of several suspects, it has what they all have in common, and no rank."""
        ranks = {each.rank for each in suspects}
        waiting = [each.rank for each in self.unfinished if each.rank not in ranks]
        found = Incident(kind, waiting=waiting)
        for name, values in zip(
            ("step", "activity", "phase", "message", "stack"),
            zip(*(_details(kind, each) for each in suspects)),
        ):
            setattr(found, name, values[0] if len(set(values)) == 1 else None)
        if len(suspects) == 1 and may_name:
            found.rank, found.hostname = suspects[0].rank, suspects[0].hostname
        else:
            found.suspects = sorted(ranks)
        return found


def _details(kind: str, rank: RankState) -> tuple[int | None, str | None, str | None, str | None, str | None]:
    if rank.complete:
        return rank.step, None, None, None, None
    is_training = rank.activity not in (keys.EVAL, keys.PREDICT, health.IDLE)
    step = rank.step + is_training if rank.step else None
    if (death := rank.death) and kind != state.HANG:
        message = ": ".join(filter(None, (death.name, death.message))) or None
        return step, death.activity, death.phase or rank.phase, message, death.stack or None
    if stall := rank.stall:
        return step, stall.activity, stall.phase, None, stall.stack or None
    return step, rank.activity, rank.phase, None, None


def _narrowed(suspects: States, *tests: Callable[[RankState], bool]) -> States:
    """Applies each test that leaves a suspect."""
    for test in tests:
        suspects = [each for each in suspects if test(each)] or suspects
    return suspects


def _furthest_behind(suspects: States) -> States:
    least = min(each.progress for each in suspects)
    return [each for each in suspects if each.progress == least]


def _waits(rank: RankState) -> bool:
    return rank.phase == "communication" or rank.is_in_collective


def _is_running(rank: RankState) -> bool:
    return not rank.is_gone and bool(rank.process or (rank.interval and rank.silence is not None))


def _own_fault(job: _Job) -> Condition | None:
    """An exception of a rank's own, or else a crash. tf.distribute aborts the workers that are left."""
    named = [each for each in job.others if each.death and each.death.name]
    if raised := [each for each in named if each.died_of(health.EXCEPTION)]:
        return Condition(state.FAILED, job.incident(state.EXCEPTION, _furthest_behind(raised)))
    crashed = [each for each in named if each.died_of(health.SIGNAL) and not _got(each, *state.SENT_SIGNALS)]
    if crashed := [each for each in crashed if not (_got(each, "SIGABRT") and _aborted_in_wait(each, job))]:
        return Condition(state.STOPPED, job.incident(state.SIGNAL, _furthest_behind(crashed)))
    return None


def _got(rank: RankState, *signals: str) -> bool:
    return rank.died_of(health.SIGNAL) and rank.death is not None and rank.death.name in signals


def _aborted_in_wait(rank: RankState, job: _Job) -> bool:
    """Whether it was waiting, or was still there well after another rank had gone."""
    ended = [each for each in job.states if each.complete or (each.is_gone and not each.death)]
    return _waits(rank) or any(rank.heard_for > each.heard_for + 2 * (each.interval or 0) for each in ended)


def _early_exit(job: _Job) -> Condition | None:
    """A rank left training without an error of its own, and the others still needed it."""
    most = max(each.planned or 0 for each in job.states)

    def has_left(rank: RankState) -> bool:
        """It may have got as far as a collective after the loop, such as for an epoch's metrics."""
        if rank.is_in_collective or rank.is_out_of_step:
            return rank.is_after_loop or ((rank.planned or most) < most and rank.phase != "input")
        return rank.complete or rank.died_of(health.EXIT)

    def is_stranded(rank: RankState) -> bool:
        if rank.is_hung and rank.progress == left[0].progress and not rank.runs_python_op:
            # A strategy's workers ask each other for data, so that wait may show as one for input.
            has_more = (rank.planned or 0) > (left[0].planned or most)
            if rank.activity == keys.TRAIN and (rank.phase is None or (rank.phase == "input" and has_more)):
                return True
        return (
            rank.lost_peer
            or (job.is_stuck(rank) and _waits(rank))
            or _got(rank, "SIGABRT")
            or _is_unexplained(rank)
        )

    if not (leavers := [each for each in job.states if has_left(each)]):
        return None
    left = _furthest_behind(leavers)
    stayed = [each for each in job.unfinished if not has_left(each)]
    stranded, rest = ([each for each in stayed if is_stranded(each) == wanted] for wanted in (True, False))
    if not stranded or any(each.is_hung or each.progress < left[0].progress for each in rest):
        return None
    # After Horovod's `join`, the others go on, and may have trouble of their own.
    if rest and min(each.progress for each in stranded) > left[0].progress + 1:
        return None
    # The ranks that wait at an epoch's end for one that has died have not left early.
    if rest and not any(each.complete or each.died_of(health.EXIT) for each in left):
        return None
    has_ended = any(each.died_of(health.EXCEPTION) or _got(each, "SIGABRT") for each in job.unfinished)
    found = job.incident(state.EARLY_EXIT, left)
    found.step = left[0].step
    return Condition(state.FAILED if has_ended else state.HUNG, found)


def _is_unexplained(rank: RankState) -> bool:
    """Whether it left training by an exception that the program caught before the profiler could see it."""
    return rank.died_of(health.EXCEPTION) and rank.death is not None and not rank.death.name


def _hang(job: _Job) -> Condition | None:
    stuck = [each for each in job.unfinished if job.is_stuck(each) or each.timed_out]
    # After Gloo's timeout, Horovod only says that it has been shut down. Then the wait before it tells.
    waited = stuck or [each for each in job.lost_peer if each.stall and not each.was_cut_off]
    if not waited:
        return None
    reference = max(waited, key=lambda each: (each.progress, each.heard_for))
    frozen = [each for each in job.others if _stood_still(each, reference, job)]
    if not stuck and not (
        frozen := [each for each in frozen if each.process == SUSPENDED or not each.is_frozen]
    ):
        return None
    # A rank that is at work, as on a checkpoint, keeps the others waiting without any hang.
    at_work = [each for each in job.others if not (each.is_hung or _waits(each))]
    at_work = [each for each in at_work if each.progress < reference.progress + _FAR_AHEAD]
    if not frozen and at_work and not any(each.timed_out for each in stuck):
        return None
    working = {each.rank for each in at_work}
    suspects: States = frozen or [
        each
        for each in job.others
        if (each.is_hung or each.rank in working)
        and (each.phase != "communication" or each.activity == health.IDLE)
    ]
    if not suspects and not all(each.is_hung or each.death for each in job.unfinished):
        return None  # one of them may yet turn out to be frozen or dead
    if not suspects:
        found = job.incident(state.HANG, job.unfinished, may_name=len(job.states) == 1 and not job.lacks_logs)
        found.waiting, found.suspects = found.suspects, []
    elif frozen and _is_out_of_memory(frozen, job) and not any(_was_not_killed(each) for each in frozen):
        return _killed(frozen, job)
    else:
        suspects = _narrowed(suspects, lambda each: not each.is_in_collective) if not frozen else suspects
        suspects = _narrowed(
            _furthest_behind(suspects),
            lambda each: each.phase == "host" and not each.is_in_collective,
            lambda each: each.phase == "input",
            lambda each: each.runs_python_op,
        )
        # Without all ranks' logs, a rank that can't tell its part may only be waiting.
        may_name = bool(frozen or not job.lacks_logs or (suspects[0].phase and not _waits(suspects[0])))
        # So may one whose peer had failed before there was any hang.
        may_name &= bool(frozen) or all(each.is_hung or each.timed_out for each in job.lost_peer)
        found = job.incident(state.HANG, suspects, may_name=may_name)
        found.frozen = bool(frozen)
    found.seconds = max(each.stall.seconds if each.stall else each.heard_for for each in waited)
    return Condition(state.HUNG, found)


def _was_not_killed(rank: RankState) -> bool:
    return bool(rank.death) or rank.is_hung or rank.process in (ALIVE, SUSPENDED)


def _stood_still(rank: RankState, waiter: RankState, job: _Job) -> bool:
    """Whether its heartbeats stopped, and a rank that waited for it went on beating for long."""
    if rank.is_frozen:
        return rank.activity not in (health.CHECKPOINT, health.COMPILE, health.PAUSE) or waiter.timed_out
    if rank.death or rank.is_hung or rank.process == ALIVE or rank.progress > waiter.progress:
        return False
    if any(each.saw_peer_die for each in job.lost_peer):  # which takes the strategy as long as a short hang
        return False
    if rank.process == GONE and waiter.process == ALIVE and not waiter.timed_out:
        return False
    if not rank.interval:
        return rank.stall is None
    may_be_delayed = not (rank.process or job.lost_peer) and rank.activity not in (None, keys.TRAIN)
    return waiter.heard_for - rank.heard_for > max(
        MISSED_BEATS * rank.interval, LONGEST_DELAY * may_be_delayed
    )


def _kill(job: _Job) -> Condition | None:
    """A rank with no last word, which is gone or which the others have lost."""
    dead = [each for each in job.unfinished if each.death]
    first_death = min((each.heard_for for each in dead), default=float("inf"))

    def is_dead(rank: RankState) -> bool:
        if rank.process or rank.is_gone or not dead:
            return rank.is_gone
        return bool(job.lost_peer) or (rank.silence or 0.0) > MISSED_BEATS * (rank.interval or LONGEST_DELAY)

    def is_cut(rank: RankState) -> bool:
        """The job went on without its log, so that is all that is known to have stopped."""
        return not job.lost_peer and (finished > rank.progress + 1 or furthest > rank.progress + _FAR_AHEAD)

    finished = max((each.progress for each in job.states if each.complete), default=0)
    furthest = max(each.progress for each in job.states)
    killed = [each for each in job.unfinished if not each.death and is_dead(each) and not is_cut(each)]
    # One that was heard well after another's death was not the first to go.
    if killed := [
        each for each in killed if each.heard_for <= first_death + max(2 * (each.interval or 0), _AT_ONCE)
    ] or ([] if dead else killed):
        return _killed(killed, job)
    return None


def _killed(killed: States, job: _Job) -> Condition:
    suspects = _narrowed(killed, lambda each: bool(each.memory and each.memory.is_short))
    # MPI kills the other ranks at once. Then only the step that they finished without it shows the first.
    behind = _furthest_behind(suspects)
    ahead = [each for each in suspects if each.progress > behind[0].progress]
    if all(each.progress == behind[0].progress + 1 and each.heard_for < _AT_ONCE for each in ahead):
        suspects = behind
    is_out_of_memory = _is_out_of_memory(suspects, job)
    found = job.incident(state.KILLED, suspects, may_name=is_out_of_memory or not job.lacks_logs)
    if is_out_of_memory:
        known = [each.memory for each in suspects if each.memory]
        found.out_of_memory, found.memory = True, min(known, key=lambda each: each.free, default=None)
    return Condition(state.KILLED, found)


def _is_out_of_memory(killed: States, job: _Job) -> bool:
    hosts = {each.hostname for each in killed}
    was_seen = any(each.oom_kills and each.hostname in hosts for each in job.states)
    return was_seen or any(each.memory and each.memory.is_short for each in killed)


def _other_death(job: _Job) -> Condition | None:
    """A launcher passes a signal on to every rank, so one is named only if all the others lost it."""
    for suspects, kind in (
        ([each for each in job.others if each.died_of(health.EXIT)], state.EARLY_EXIT),
        ([each for each in job.others if _is_unexplained(each)], state.EXCEPTION),
        ([each for each in job.others if each.died_of(health.SIGNAL)], state.SIGNAL),
    ):
        if suspects:
            is_alone = not job.lacks_logs and (kind != state.SIGNAL or len(job.others) == 1)
            is_alone &= not any(each.was_signalled for each in job.lost_peer) or kind != state.SIGNAL
            found = job.incident(kind, suspects, may_name=is_alone)
            is_clean_exit = found.message in ("SystemExit", "SystemExit: 0")
            return Condition(state.STOPPED if kind == state.SIGNAL or is_clean_exit else state.FAILED, found)
    if not job.lost_peer:
        return None
    found = job.incident(state.EXCEPTION, job.lost_peer[:1], may_name=False)
    found.waiting, found.suspects = [each.rank for each in job.lost_peer], []
    return Condition(state.FAILED, found)
