"""What the rule is given for each rank, and what it answers. Times are in seconds."""

from __future__ import annotations

import re

from msgspec import Struct

from ...records import health

RUNNING, HUNG, COMPLETE, FAILED, STOPPED = "running", "hung", "complete", "failed", "stopped"
#: Both a status and a kind of incident.
KILLED = "killed"
HANG, EXCEPTION, SIGNAL, EARLY_EXIT = "hang", "exception", "signal", "early_exit"

#: What `process_state` answers.
ALIVE, SUSPENDED, GONE = "alive", "stopped", "gone"
SENT_SIGNALS = ("SIGTERM", "SIGINT")

#: A network file system may hold a writer's lines back for half a minute.
LONGEST_DELAY = 60.0
#: How many heartbeats a rank may miss before that means anything.
MISSED_BEATS = 3

# What Horovod, Gloo, NCCL and tf.distribute raise in a rank that has lost another. A bare "connection
# reset" is not among them, since a rank's own storage may say that.
_LOST_PEER = re.compile(
    r"Horovod has been shut down|HorovodInternalError|gloo/|gloo::|MPI_\w+ failed"
    r"|ncclRemoteError|NCCL async error|(?:nccl\w+ failed|NCCL): (?:unhandled system error|remote process)"
    r"|[Cc]ollective ops is aborted|Collective has timed out|GRPC error information from remote target"
    r"|[Cc]oordination ?[Ss]ervice|cluster check alive failed|Stalled ranks"
)
_TIMEOUT = re.compile(r"timed out|timeout", re.IGNORECASE)
_CUT_OFF = re.compile(r"Connection (?:reset|closed) by peer|Socket closed")
_IN_COLLECTIVE = re.compile(r"/horovod/.*(?:mpi_ops|functions)\.py|/(?:gen_)?collective_ops\.py")
_MISMATCH = re.compile(r"Collective instance \d+ expected|Shape mismatch in the collective instance")
_AFTER_LOOP = re.compile(
    r", in (?:on_epoch_end|on_train_end|_validate_and_get_metrics_result)$", re.MULTILINE
)


class Memory(Struct):
    """In bytes, at a rank's last heartbeat."""

    limit: int
    free: int
    #: By how much `free` fell since the heartbeat before.
    growth: int = 0

    @property
    def is_short(self) -> bool:
        return self.free <= max(0.05 * self.limit, min(2 * self.growth, 0.5 * self.limit))


class RankState(Struct):
    """All that counts of one rank's log. Each time is the difference of two readings of one clock."""

    rank: int
    hostname: str | None = None
    complete: bool = False
    #: False for a log of an earlier release, whose silence says nothing.
    tells_health: bool = True
    #: Between heartbeats, or None where they are off.
    interval: float | None = None
    #: The last finished training step.
    step: int = 0
    #: The steps taken at the last world size. Unlike `step`, it starts alike on all ranks.
    progress: int = 0
    #: How many steps its last segment was to have, where the framework knew.
    planned: int | None = None
    #: What it was last seen doing since that step.
    activity: str | None = None
    phase: str | None = None
    #: From that step to its last heartbeat or stall. Ranks end a step together, so hosts compare.
    heard_for: float = 0.0
    #: The wait that it is in, or was in at its end.
    stall: health.Stall | None = None
    death: health.Death | None = None
    #: Whether SIGTERM reached it, also where that was after its `death`.
    was_signalled: bool = False
    #: Whether it is known that none of its Python threads could run.
    is_frozen: bool = False
    #: ALIVE, SUSPENDED or GONE, or None on another machine.
    process: str | None = None
    #: Since its file last grew, or None where there is no file.
    silence: float | None = None
    memory: Memory | None = None
    oom_kills: int = 0

    @property
    def is_hung(self) -> bool:
        return bool(self.stall and self.stall.is_hang)

    @property
    def is_gone(self) -> bool:
        if self.process or not self.interval:
            return self.process == GONE
        is_silent = (self.silence or 0.0) > max(LONGEST_DELAY, MISSED_BEATS * self.interval)
        return is_silent and not self.is_frozen

    @property
    def lost_peer(self) -> bool:
        """Whether its exception only follows from what happened to another rank."""
        if not self.died_of(health.EXCEPTION):
            return False
        was_waiting = self.is_hung and self.stall is not None and self.stall.phase == "communication"
        return was_waiting or self.is_out_of_step or bool(_LOST_PEER.search(self._last_words))

    @property
    def timed_out(self) -> bool:
        """Whether it gave up waiting for another rank. A lost heartbeat means that the other is dead."""
        return (
            self.lost_peer and bool(_TIMEOUT.search(self._last_words)) and "heartbeat" not in self._last_words
        )

    @property
    def saw_peer_die(self) -> bool:
        """Whether tf.distribute has told it that another worker no longer answers at all."""
        return self.lost_peer and "heartbeat timeout" in self._last_words

    @property
    def was_cut_off(self) -> bool:
        """Whether the other side closed the connection, which a rank that stands still does not."""
        return bool(_CUT_OFF.search(self._last_words))

    @property
    def is_in_collective(self) -> bool:
        """Whether its stack shows a collective that Python has called, as a callback does for its metrics."""
        return bool(self.stall and _IN_COLLECTIVE.search(self.stall.stack))

    @property
    def is_out_of_step(self) -> bool:
        """Whether its error says that it and another rank had called different collectives."""
        return bool(_MISMATCH.search(self._last_words))

    @property
    def is_after_loop(self) -> bool:
        return self.activity == health.IDLE or bool(self.stall and _AFTER_LOOP.search(self.stall.stack))

    @property
    def runs_python_op(self) -> bool:
        """Whether its stack shows a generator or a `py_function` at work."""
        return bool(self.stall and "/ops/script_ops.py" in self.stall.stack)

    def died_of(self, kind: str) -> bool:
        return self.death is not None and self.death.kind == kind

    @property
    def _last_words(self) -> str:
        return f"{self.death.name}: {self.death.message}" if self.death else ""


class Incident(Struct):
    """docs/incidents.md describes each field."""

    kind: str
    rank: int | None = None
    hostname: str | None = None
    step: int | None = None
    phase: str | None = None
    message: str | None = None
    stack: str | None = None
    activity: str | None = None
    #: How long a hang has lasted.
    seconds: float | None = None
    #: Where `rank` is null, the ranks that it may be. Empty if it is none of those that have a log.
    suspects: list[int] = []
    waiting: list[int] = []
    #: For a hang, whether the whole process stood still.
    frozen: bool = False
    out_of_memory: bool = False
    memory: Memory | None = None

    @property
    def was_sent_signal(self) -> bool:
        """Whether someone stopped the job, and nothing was wrong with it."""
        return self.kind == SIGNAL and (self.message or "SIGTERM").startswith(SENT_SIGNALS)


class Condition(Struct):
    status: str | None
    incident: Incident | None = None
    #: A long wait that is no hang, such as a checkpoint: the rank, its activity, and the seconds so far.
    wait: tuple[int, str, float] | None = None
