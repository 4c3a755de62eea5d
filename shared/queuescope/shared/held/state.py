"""The rules for a message that a worker has taken from Redis and not acknowledged.

That no worker lists a message proves nothing: rate-limited tasks, a busy solo worker and a worker in a warm
shutdown all hold messages unseen. So a message is orphaned only on proof that its own worker died.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.held.departures import (
    HEARTBEAT_SECONDS,
    Departure,
    Departures,
    Fate,
    fate_of,
    started_after,
)
from queuescope.shared.protocol.events import RECEIVED, STARTED
from queuescope.shared.protocol.messages import LATEST_EPOCH_SECONDS
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.runs.ingest_status import IngestStatus
from queuescope.shared.workers.reports import Worker, WorkerReport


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
    departures: Departures = field(default_factory=Departures)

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

    def is_live(self, worker: Worker) -> bool:
        if worker.name in self.replied:
            return True
        if worker.said_goodbye or worker.heard_at is None:
            return False
        unheard_seconds = (self.polled_at - worker.heard_at).total_seconds()
        return unheard_seconds < min(HEARTBEAT_SECONDS, self.silence_seconds)

    @cached_property
    def departed(self) -> list[Departure]:
        silent = (Departure(worker=worker) for worker in self.workers if not self.is_live(worker))
        return [*self.departures.predecessors, *silent]

    def departure(self, name: str, at: datetime) -> Departure | None:
        """The process that had the name at a time by its own clock, if it is known and has fallen silent."""
        if predecessor := self.departures.predecessor(name, at):
            return predecessor
        worker = self.by_name.get(name)
        if worker is None or self.is_live(worker) or came_back_after(worker, at):
            return None
        return Departure(worker=worker)

    def asked_seconds(self, departure: Departure) -> float | None:
        """How long it has been silent while it was being asked."""
        if self.polling_since is None:
            return None
        return (self.polled_at - max(departure.last_sign_at, self.polling_since)).total_seconds()

    def fate(self, departure: Departure) -> Fate:
        return fate_of(
            departure,
            is_disconnected=departure.key in self.departures.disconnected,
            asked_seconds=self.asked_seconds(departure),
            limit=self.silence_seconds,
            ingest=self.ingest,
        )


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
    name, taken_at = (
        receipt.worker,
        datetime.fromtimestamp(min(max(entry.taken_at, 0), LATEST_EPOCH_SECONDS), UTC),
    )
    worker = evidence.by_name.get(name)
    if departure := evidence.departure(name, taken_at):
        has_died, fact = evidence.fate(departure)
        state = UnackedState.ORPHANED if has_died else UnackedState.UNKNOWN
    elif worker is None:
        state, fact = UnackedState.UNKNOWN, "took it, and has sent neither a heartbeat nor a reply lately"
    elif came_back_after(worker, taken_at):
        state = UnackedState.UNKNOWN
        fact = "has restarted or reconnected since it took it. Its old process may be dead or still finishing"
    elif receipt.started:
        state, fact = UnackedState.RUNNING, "is alive and has started it"
    else:
        state, fact = (
            UnackedState.HELD,
            "is alive and has received it. Workers do not list rate-limited tasks",
        )
    return Verdict(state, f"{name} {fact}.", name)


def came_back_after(worker: Worker, at: datetime) -> bool:
    """Whether it restarted or reconnected after a time by its own clock."""
    return bool(worker.online_at and worker.online_at > at) or started_after(worker, at)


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
