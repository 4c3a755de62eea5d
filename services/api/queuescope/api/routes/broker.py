"""The health of the broker and of ingest."""

from datetime import datetime

from pydantic import BaseModel

from queuescope.api.features.health.broker import broker_health
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.api.web.windows import Window
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.runs.ingest_status import IngestStatus, read_ingest_status

routes = Endpoints()
_queries = load_queries(__file__, "history")


class HealthPoint(BaseModel):
    at: datetime
    reachable: bool
    latency_ms: float | None
    memory_used_bytes: int | None
    memory_limit_bytes: int | None
    clients_connected: int | None


class HealthHistory(BaseModel):
    bucket_seconds: int
    points: list[HealthPoint]


@routes.get("/api/broker/health", role=Role.VIEWER)
async def read_broker_health(call: Call) -> BrokerHealth:
    """Answers 200 also when the broker is unreachable."""
    return await broker_health(call.context).get(call.max_age_seconds)


@routes.get("/api/broker/history", role=Role.VIEWER)
async def read_broker_history(call: Call, query: Window) -> HealthHistory:
    """The worst sample in each bucket."""
    since, bucket_seconds = query.buckets()
    rows = await call.context.database.fetch(_queries["broker"], since, bucket_seconds)
    return HealthHistory(bucket_seconds=bucket_seconds, points=[HealthPoint(**row) for row in rows])


@routes.get("/api/ingest", role=Role.VIEWER)
async def read_ingest(call: Call) -> IngestStatus:
    """The ingest replicas, their lag, and the times when events may have been missed."""
    return await read_ingest_status(call.context.database)
