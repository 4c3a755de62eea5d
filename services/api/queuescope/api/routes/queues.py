"""The queue list, a queue's depth history, and its backlog for autoscalers."""

from datetime import datetime

from pydantic import BaseModel

from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.api.web.windows import Window
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.listing import QueueList
from queuescope.shared.workers.topology import adopt_topology

routes = Endpoints()
_queries = load_queries(__file__, "history")


class DepthPoint(BaseModel):
    at: datetime
    depth: int


class DepthHistory(BaseModel):
    bucket_seconds: int
    points: list[DepthPoint]


class Backlog(BaseModel):
    ready: int
    reserved: int
    running: int
    outstanding: int


@routes.get("/api/queues", role=Role.VIEWER)
async def list_queues(call: Call) -> QueueList:
    """Every known queue. Trouble with the broker shows in `broker.error`, and as null depths."""
    return await call.context.queues.read(call.max_age_seconds)


@routes.get("/api/queues/{name}/history", role=Role.VIEWER)
async def read_depth_history(call: Call, name: str, query: Window) -> DepthHistory:
    """The highest depth in each bucket. A bucket without a sample is left out."""
    since, bucket_seconds = query.buckets()
    rows = await call.context.database.fetch(_queries["depths"], since, bucket_seconds, name)
    return DepthHistory(bucket_seconds=bucket_seconds, points=[DepthPoint(**row) for row in rows])


@routes.get("/api/queues/{name}/backlog", role=Role.VIEWER)
async def read_backlog(call: Call, name: str) -> Backlog:
    """The work that a queue's workers still have to do, without the tasks that they hold for an ETA.

    Answers 503 when a part is unknown, so that an autoscaler never reads that as zero.
    """
    context = call.context
    await adopt_topology(context.database, context.broker)
    held = context.queues.held(await context.queues.held_work(), name)
    depth = (await context.broker.depths([name]))[name]
    if depth.ready is None or held.reserved is None or held.running is None:
        reason = depth.reason if depth.ready is None else held.reason
        raise Unavailable(f"The backlog of {name!r} is unknown. {reason}")
    outstanding = depth.ready + held.reserved + held.running
    return Backlog(ready=depth.ready, reserved=held.reserved, running=held.running, outstanding=outstanding)
