"""Whether ingest is keeping up, and when events may have been missed."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

# A replica reports every second.
_ALIVE_SECONDS = 10

_queries = load_queries(__file__, "ingest")


class Replica(BaseModel):
    id: str
    role: str
    subscribed: bool
    started_at: datetime
    seen_at: datetime
    events_written: int
    buffered_events: int | None
    lag_seconds: float | None
    error: str | None


class Gap(BaseModel):
    start: datetime
    end: datetime | None = Field(description="Null while it lasts.")
    reason: str


class IngestStatus(BaseModel):
    replicas: list[Replica]
    lag_seconds: float | None
    buffered_events: int | None = Field(description="Not yet stored. On RabbitMQ this counts messages.")
    malformed_events: int
    stored_until: datetime | None = Field(description="Apart from gaps, all events up to then are stored.")
    gaps: list[Gap]


async def read_ingest_status(database: Database, since: datetime | None = None) -> IngestStatus:
    """`since` limits the gaps, newest first, to those that lasted past it."""
    replicas = [
        Replica.model_validate(dict(r)) for r in await database.fetch(_queries["replicas"], _ALIVE_SECONDS)
    ]
    totals = await database.fetchrow(_queries["totals"])
    assert totals
    gaps = [Gap.model_validate(dict(row)) for row in await database.fetch(_queries["gaps"], since)]
    stored_until = totals["stored_until"]
    listening = [replica for replica in replicas if replica.subscribed]
    if stored_until and not listening and now() - stored_until > timedelta(seconds=_ALIVE_SECONDS):
        reason = next((r.error for r in replicas if r.error), "No ingest replica is running.")
        gaps.insert(0, Gap(start=stored_until, end=None, reason=reason))
    return IngestStatus(
        replicas=replicas,
        lag_seconds=max((r.lag_seconds for r in listening if r.lag_seconds is not None), default=None),
        buffered_events=max(
            (r.buffered_events for r in listening if r.buffered_events is not None), default=None
        ),
        malformed_events=totals["malformed_events"],
        stored_until=stored_until,
        gaps=gaps,
    )
