"""A queue's recorded depths."""

from datetime import datetime

from pydantic import BaseModel

from queuescope.api.web.context import Context
from queuescope.api.web.windows import Window
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "history")


class DepthPoint(BaseModel):
    at: datetime
    depth: int


class DepthHistory(BaseModel):
    bucket_seconds: int
    points: list[DepthPoint]


async def read_depth_history(context: Context, name: str, window: Window) -> DepthHistory:
    since, bucket_seconds = window.buckets()
    rows = await context.database.fetch(_queries["depths"], since, bucket_seconds, name)
    return DepthHistory(bucket_seconds=bucket_seconds, points=[DepthPoint(**row) for row in rows])
