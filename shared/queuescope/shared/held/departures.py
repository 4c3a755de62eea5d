"""Worker processes that no longer answer, and whether they are proven dead.

Silence alone proves nothing. A worker in a warm shutdown leaves the broker and goes on working, and a solo or
green pool stays connected and says nothing for as long as a task keeps it busy.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from pydantic import BaseModel

from queuescope.shared.base.database import Database
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.held.observation import Observation
from queuescope.shared.runs.ingest_status import IngestStatus, read_ingest_status
from queuescope.shared.workers.reports import Worker, WorkerReport

REMEMBERED = timedelta(days=1)
# Celery's heartbeats come every 2 s.
HEARTBEAT_SECONDS = 5
_MOST_PREDECESSORS = 200
# Uptime is rounded, and a reply is stored only once the whole poll is over.
_UPTIME_ERROR = timedelta(seconds=4)
# A worker can still answer one poll just after its goodbye.
_GOODBYE_MARGIN = timedelta(seconds=3)
# Later than this, a broker that expects heartbeats may itself have closed a busy worker's connection.
_PROMPTLY = timedelta(seconds=15)


class Fate(NamedTuple):
    has_died: bool
    # Follows the worker's name in a sentence.
    fact: str


class Departure(BaseModel):
    """A process as it was last known."""

    worker: Worker
    # By our clock: when another process took its name.
    replaced_at: datetime | None = None

    @property
    def key(self) -> str:
        return f"{self.worker.name} {self.worker.replied_at}"

    @property
    def last_sign_at(self) -> datetime:
        return self.worker.last_sign_at

    @property
    def may_be_busy(self) -> bool:
        return self.worker.may_be_busy


class Departures(Snapshot):
    """What the table of workers forgets, or never shows."""

    stored_as = "departures"
    predecessors: list[Departure] = []
    # The keys of those whose connection ended, though the broker had no reason to end it.
    disconnected: set[str] = set()

    @classmethod
    async def read(cls, database: Database) -> Self:
        return await cls.load(database) or cls()

    def names_disconnected(self, workers: Iterable[Worker]) -> frozenset[str]:
        return frozenset(each.name for each in workers if Departure(worker=each).key in self.disconnected)

    def predecessor(self, name: str, at: datetime) -> Departure | None:
        """The replaced process that had the name at a time by its own clock."""
        for each in self.predecessors:
            old, until = each.worker, each.replaced_at
            if old.name == name and until and by_our_clock(old, at) < until and not started_after(old, at):
                return each
        return None


def by_our_clock(worker: Worker, at: datetime) -> datetime:
    return at - timedelta(seconds=worker.clock_offset_seconds)


def started_after(worker: Worker, at: datetime) -> bool:
    """Whether the process that last replied surely began after a time by its own clock."""
    uptime = worker.report.uptime_seconds if worker.report else None
    if uptime is None or worker.replied_at is None:
        return False
    return worker.replied_at - timedelta(seconds=uptime) - _UPTIME_ERROR > by_our_clock(worker, at)


def fate_of(
    departure: Departure,
    *,
    is_disconnected: bool,
    asked_seconds: float | None,
    limit: float,
    ingest: IngestStatus,
) -> Fate:
    """`asked_seconds` is how long it has left polls unanswered, and None while nobody polls."""
    worker, replaced_at = departure.worker, departure.replaced_at
    silent = "has restarted, and its old process is silent" if replaced_at else "is silent"
    if worker.said_goodbye:
        also = " and has restarted. Its old process" if replaced_at else ". It"
        return Fate(
            False, f"said goodbye{also} may still be finishing its tasks, or may have been killed since"
        )
    if departure.may_be_busy and not is_disconnected:
        return Fate(
            False, f"{silent}, but may have a solo or green pool, which is silent whenever it is busy"
        )
    if worker.heard_at is None:
        return Fate(
            False, f"{silent}, but sends no heartbeats, so it would not announce a warm shutdown either"
        )
    if asked_seconds is None:
        return Fate(False, f"{silent}, but the sampler is not polling, so its silence proves nothing")
    if asked_seconds < limit:
        what = "has restarted. Its old process" if replaced_at else "has stopped answering. It"
        return Fate(False, f"{what} counts as dead after {limit:g} s of unanswered polls")
    goodbye_by = (replaced_at or departure.last_sign_at) + timedelta(seconds=min(HEARTBEAT_SECONDS, limit))
    if may_have_missed_events(ingest, worker.replied_at or departure.last_sign_at, goodbye_by):
        return Fate(False, f"{silent}, but events were missed just as it fell silent, perhaps its goodbye")
    if not replaced_at:
        return Fate(True, f"never said goodbye, and has been silent for over {limit:g} s")
    if not is_disconnected:
        return Fate(False, "has restarted, or has a twin of the same name: a connection is unaccounted for")
    return Fate(True, "never said goodbye, and has restarted")


def may_have_missed_events(ingest: IngestStatus, since: datetime, until: datetime) -> bool:
    if ingest.stored_until is None or ingest.stored_until < until:
        return True
    return any(gap.start < until and (gap.end is None or gap.end > since) for gap in ingest.gaps)


async def follow_departures(database: Database, before: Iterable[Worker], seen: Observation) -> Departures:
    """`before` are the workers as they were stored ahead of this poll."""
    last = await Departures.read(database)
    predecessors = [*_still_gone(last, seen), *_replaced(before, seen)][-_MOST_PREDECESSORS:]
    departures = [*predecessors, *(Departure(worker=worker) for worker in seen.silent)]
    disconnected = last.disconnected & {each.key for each in departures}
    unplugged = [each for each in departures if each.key not in disconnected and _is_unplugged(each, seen)]
    if unplugged:
        # A restart of the broker between two polls ends every connection, and shows only as a gap.
        gaps = (await read_ingest_status(database, min(each.last_sign_at for each in unplugged))).gaps
        whole_since = max((gap.end or seen.began_at for gap in gaps), default=None)
        disconnected |= {
            each.key
            for each in unplugged
            if not (each.may_be_busy and whole_since and whole_since > each.last_sign_at)
        }
    latest = Departures(predecessors=predecessors, disconnected=disconnected)
    if (predecessors, disconnected) != (last.predecessors, last.disconnected):
        await latest.save(database)
    return latest


def _is_unplugged(departure: Departure, seen: Observation) -> bool:
    report, poll = departure.worker.report, seen.poll
    if report is None or poll.unasked or departure.worker.said_goodbye:
        return False
    if departure.may_be_busy and seen.polling_since > departure.last_sign_at:
        return False
    if poll.listeners is not None:
        return poll.listeners <= len(poll.reports)
    if departure.may_be_busy and seen.began_at - departure.last_sign_at > _PROMPTLY:
        return False
    return bool(report.queues) and all(seen.unheard_consumers(queue) == 0 for queue in report.queue_names)


def _still_gone(last: Departures, seen: Observation) -> Iterator[Departure]:
    workers = {worker.name: worker for worker in seen.workers}
    for each in last.predecessors:
        old, reply = each.worker, seen.poll.reports.get(each.worker.name)
        if seen.began_at - each.last_sign_at > REMEMBERED:
            continue
        if reply and old.report and reply.pid == old.report.pid and _is_as_old(reply, old, seen):
            continue  # two live workers share the name
        if (latest := workers.get(old.name)) and latest.offline_at and not old.said_goodbye:
            # Its goodbye may have been on its way through ingest. Once it has disconnected, a later one is another's.
            is_its_own = each.key not in last.disconnected or by_our_clock(old, latest.offline_at) <= (
                each.replaced_at or each.last_sign_at
            )
            old = old.model_copy(update={"said_goodbye": is_its_own and _said_goodbye(old, latest)})
        yield each.model_copy(update={"worker": old})


def _replaced(before: Iterable[Worker], seen: Observation) -> Iterator[Departure]:
    for old in before:
        reply, report = seen.poll.reports.get(old.name), old.report
        if not (reply and reply.pid and report and report.pid and old.replied_at):
            continue
        began = _began(reply, seen)
        # In containers every process has the same pid.
        if reply.is_same_process(report) and began < old.replied_at:
            continue
        # Its row already has the heartbeats of the new process.
        kept = {"heard_at": old.heard_at and old.replied_at, "online_at": None, "report": _essence(report)}
        worker = old.model_copy(update=kept | {"said_goodbye": _said_goodbye(old, old)})
        yield Departure(worker=worker, replaced_at=max(began, old.replied_at))


def _began(reply: WorkerReport, seen: Observation) -> datetime:
    """No later than the process really did."""
    return seen.poll.asked_at - timedelta(seconds=(reply.uptime_seconds or 0) + 0.5)


def _is_as_old(reply: WorkerReport, old: Worker, seen: Observation) -> bool:
    return old.replied_at is not None and _began(reply, seen) < old.replied_at - timedelta(seconds=1)


def _said_goodbye(old: Worker, latest: Worker) -> bool:
    if not (latest.offline_at and old.replied_at):
        return False
    return by_our_clock(old, latest.offline_at) >= old.replied_at - _GOODBYE_MARGIN


def _essence(report: WorkerReport) -> WorkerReport:
    return report.model_copy(update={"delayed": None, "transport_options": None, "started_names": []})
