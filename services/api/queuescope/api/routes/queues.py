"""The queue list, a queue's depth history, and its backlog for autoscalers."""

from queuescope.api.features.queues import backlog, history
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.api.web.windows import Window
from queuescope.shared.queues.listing import QueueList

routes = Endpoints()


@routes.get("/api/queues", role=Role.VIEWER)
async def list_queues(call: Call) -> QueueList:
    """Every known queue. Trouble with the broker shows in `broker.error`, and as null depths."""
    return await call.context.queues.read(call.max_age_seconds)


@routes.get("/api/queues/{name}/history", role=Role.VIEWER)
async def read_depth_history(call: Call, name: str, query: Window) -> history.DepthHistory:
    """The highest depth in each bucket. A bucket without a sample is left out."""
    return await history.read_depth_history(call.context, name, query)


@routes.get("/api/queues/{name}/backlog", role=Role.VIEWER)
async def read_backlog(call: Call, name: str) -> backlog.Backlog:
    """The work that a queue's workers still have to do, without the tasks that they hold for an ETA.

    With a part unknown, the answer is a flagged lower bound, or 503 rather than a zero that may be false.
    """
    return await backlog.read_backlog(call.context, name)
