"""One shared look at what workers hold, from Redis and the sampler's last poll. It asks no worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from queuescope.api.web.context import Context
from queuescope.api.web.readings import shared_reading
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.held.departures import Departures
from queuescope.shared.held.state import Evidence, Verdict, shortest_visibility_timeout
from queuescope.shared.held.verdicts import judge_all
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.queues.snapshots import TakenWork, fresh_seconds
from queuescope.shared.runs.ingest_status import read_ingest_status
from queuescope.shared.workers.reports import load_workers
from queuescope.shared.workers.topology import adopt_topology

_REMEMBERED = timedelta(days=7)


class UnackedMessage(NamedTuple):
    entry: Unacked
    queue: str | None
    verdict: Verdict


@dataclass(frozen=True)
class HeldReading:
    evidence: Evidence
    # Oldest first. Both are None on a broker that does not show them.
    entries: list[Unacked] | None = None
    visibility_timeout_seconds: float | None = None
    routes: Routes = field(default_factory=Routes)

    def queue_of(self, entry: Unacked) -> str | None:
        header = entry.header
        return self.routes.queue_for(header.exchange, header.routing_key) if header else None

    async def judge(self, database: Database, entries: Sequence[Unacked]) -> list[UnackedMessage]:
        """Reads the run of each message that no worker lists, so give it no more than are needed."""
        verdicts = await judge_all(database, entries, self.evidence)
        return [
            UnackedMessage(entry, self.queue_of(entry), verdict)
            for entry, verdict in zip(entries, verdicts, strict=True)
        ]


async def stored_evidence(settings: Settings, database: Database) -> Evidence:
    work = await TakenWork.load(database, fresh_seconds(settings))
    return Evidence(
        workers=await load_workers(database, _REMEMBERED.total_seconds()),
        replied=set(work.workers_replied if work else ()),
        polled_at=work.taken_at if work else now(),
        polling_since=work.polling_since if work else None,
        silence_seconds=settings.worker_silence_seconds,
        ingest=await read_ingest_status(database, now() - _REMEMBERED),
        departures=await Departures.read(database),
    )


async def read_held(context: Context) -> HeldReading:
    settings, database, broker = context.settings, context.database, context.broker
    evidence = await stored_evidence(settings, database)
    if not broker.unacked:
        return HeldReading(evidence)
    routes = (await adopt_topology(database, broker)).routes()
    timeout = shortest_visibility_timeout(
        evidence.reports.values(), broker.unacked.visibility_timeout_seconds
    )
    return HeldReading(evidence, await broker.unacked.read(), timeout, routes)


held_reading = shared_reading(read_held)
