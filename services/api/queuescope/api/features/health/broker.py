"""The broker's health, now and as recorded."""

from datetime import datetime

from pydantic import BaseModel

from queuescope.api.web.context import Context, Kept
from queuescope.api.web.windows import Window
from queuescope.shared.base.readings import SharedReading
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "history")

broker_health = Kept(lambda context: SharedReading(context.broker.health))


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


async def read_health_history(context: Context, window: Window) -> HealthHistory:
    since, bucket_seconds = window.buckets()
    rows = await context.database.fetch(_queries["broker"], since, bucket_seconds)
    return HealthHistory(bucket_seconds=bucket_seconds, points=[HealthPoint(**row) for row in rows])
