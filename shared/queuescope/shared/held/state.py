"""The rules for a message that a worker has taken from Redis and not acknowledged.

That no worker lists a message proves nothing: rate-limited tasks, a busy solo worker and a worker in a warm
shutdown all hold messages unseen. So a message is orphaned only on proof that its own worker died.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.protocol.events import RECEIVED, STARTED
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.runs.ingest_status import IngestStatus
from queuescope.shared.workers.reports import Worker, WorkerReport

# Celery's heartbeats come every 2 s.
_HEARTBEAT_SECONDS = 5
# Uptime is rounded, and a reply is stored only once the whole poll is over.
_UPTIME_ERROR_SECONDS = 4


class UnackedState(StrEnum):
    RUNNING = "running"
    HELD = "held"
    ORPHANED = "orphaned"
    UNKNOWN = "unknown"


class Verdict(NamedTuple):
    state: UnackedState
    reason: str
    worker: str | None = None


class Receipt(NamedTuple):
    """A worker's task-received event for one delivery of a message."""

    worker: str
    started: bool


@dataclass(frozen=True)
class Evidence:
    """What is known of the workers, as of one poll."""

    # Each with its last report, whether or not it answered this poll.
    workers: Sequence[Worker]
    replied: Collection[str]
    polled_at: datetime
    # Since when every poll has reached the broker. None while the sampler is not polling.
    polling_since: datetime | None
    silence_seconds: float
    ingest: IngestStatus

    @cached_property
    def by_name(self) -> dict[str, Worker]:
        return {worker.name: worker for worker in self.workers}

    @cached_property
    def reports(self) -> dict[str, WorkerReport]:
        return {w.name: w.report for w in self.workers if w.report and w.name in self.replied}

    @cached_property
    def listed(self) -> dict[str, Verdict]:
        """By task id, the tasks that workers named in their replies. Running wins over held."""
        parts = (
            ("delayed", UnackedState.HELD, "holds it until its ETA"),
            ("limited", UnackedState.HELD, "holds it under a rate limit"),
            ("reserved", UnackedState.HELD, "has prefetched it"),
            ("running", UnackedState.RUNNING, "is running it"),
        )
        listed: dict[str, Verdict] = {}
        for part, state, does in parts:
            for name, report in self.reports.items():
                verdict = Verdict(state, f"{name} {does}.", name)
                listed |= {task.task_id: verdict for task in getattr(report, part) or ()}
        return listed


def receipt_for(entry: Unacked, steps: Iterable[tuple[float, int, int, str, float]]) -> Receipt | None:
    """Who took this delivery, from its run's steps in order of time.

    The run's own `worker` will not do, since the message may have been delivered again since. A worker stamps
    a message as taken just before it reports it as received, by the same clock.
    """
    receipt = None
    for at, kind, retries, worker, _ in steps:
        if at < entry.taken_at - 0.001:
            continue
        if kind == RECEIVED and entry.header and retries == entry.header.retries:
            receipt = Receipt(worker, started=False)
        elif kind >= STARTED and receipt and worker == receipt.worker:
            receipt = Receipt(worker, started=kind == STARTED)
    return receipt


def judge(entry: Unacked, receipt: Receipt | None, evidence: Evidence) -> Verdict:
    if entry.header is None:
        return Verdict(UnackedState.UNKNOWN, "It is not a Celery task that Queuescope can read.")
    if listed := evidence.listed.get(entry.header.task_id):
        return listed
    if receipt is None:
        return Verdict(
            UnackedState.UNKNOWN,
            "No worker lists it, and no event says which one took it. "
            "Events may be off, or a solo worker may be busy with it.",
        )
    name = receipt.worker
    worker = evidence.by_name.get(name)
    if worker is None:
        state, fact = UnackedState.UNKNOWN, "took it, and has sent neither a heartbeat nor a reply lately"
    elif _started_after(worker, entry.taken_at):
        state = UnackedState.UNKNOWN
        fact = "has restarted or reconnected since it took it. Its old process may be dead or still finishing"
    elif not _is_live(worker, evidence):
        state, fact = _judge_silence(worker, evidence)
    elif receipt.started:
        state, fact = UnackedState.RUNNING, "is alive and has started it"
    else:
        state, fact = (
            UnackedState.HELD,
            "is alive and has received it. Workers do not list rate-limited tasks",
        )
    return Verdict(state, f"{name} {fact}.", name)


def _started_after(worker: Worker, taken_at: float) -> bool:
    if worker.online_at and worker.online_at.timestamp() > taken_at:
        return True
    uptime = worker.report.uptime_seconds if worker.report else None
    if uptime is None or worker.replied_at is None:
        return False
    return worker.replied_at.timestamp() - uptime - _UPTIME_ERROR_SECONDS > taken_at


def _is_live(worker: Worker, evidence: Evidence) -> bool:
    if worker.name in evidence.replied:
        return True
    if worker.said_goodbye or worker.heard_at is None:
        return False
    unheard_seconds = (evidence.polled_at - worker.heard_at).total_seconds()
    return unheard_seconds < min(_HEARTBEAT_SECONDS, evidence.silence_seconds)


def _judge_silence(worker: Worker, evidence: Evidence) -> tuple[UnackedState, str]:
    unknown, limit = UnackedState.UNKNOWN, evidence.silence_seconds
    if worker.said_goodbye:
        return unknown, "said goodbye. It may still be finishing its tasks, or may have been killed since"
    if worker.may_be_solo:
        return unknown, "is silent, but may have a solo pool, which is silent whenever it is busy"
    if worker.heard_at is None:
        return unknown, "is silent, but sends no heartbeats, so it would not announce a warm shutdown either"
    if evidence.polling_since is None:
        return unknown, "is silent, but the sampler is not polling, so its silence proves nothing"
    last_sign = max(worker.heard_at, worker.replied_at or worker.heard_at)
    if (evidence.polled_at - max(last_sign, evidence.polling_since)).total_seconds() < limit:
        return unknown, f"has stopped answering. It counts as dead after {limit:g} s of unanswered polls"
    goodbye_by = last_sign + timedelta(seconds=min(_HEARTBEAT_SECONDS, limit))
    if _may_have_missed_events(evidence.ingest, last_sign, goodbye_by):
        return unknown, "is silent, but events were missed just as it fell silent, perhaps its goodbye"
    return UnackedState.ORPHANED, f"never said goodbye, and has been silent for over {limit:g} s"


def _may_have_missed_events(ingest: IngestStatus, since: datetime, until: datetime) -> bool:
    if ingest.stored_until is None or ingest.stored_until < until:
        return True
    return any(gap.start < until and (gap.end is None or gap.end > since) for gap in ingest.gaps)


def shortest_visibility_timeout(reports: Iterable[WorkerReport], otherwise: float) -> float:
    """Each worker redelivers every worker's messages by its own timeout, so the shortest one rules."""
    default = ADOPTED_OPTIONS["visibility_timeout"]
    options = (report.transport_options for report in reports if report.transport_options is not None)
    return min((float(each.get("visibility_timeout") or default) for each in options), default=otherwise)


def redelivery_at(entry: Unacked, visibility_timeout_seconds: float) -> float:
    """The earliest time at which kombu puts the message back. It does so only while some worker runs."""
    return entry.taken_at + visibility_timeout_seconds


def eta_beyond_visibility_timeout(entry: Unacked, visibility_timeout_seconds: float) -> bool:
    """Then a second copy is delivered while the first still waits for its ETA, and both run."""
    eta = entry.header.eta if entry.header else None
    return eta is not None and eta > redelivery_at(entry, visibility_timeout_seconds)
