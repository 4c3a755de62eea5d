"""What workers hold: unacknowledged messages, restoring them, and tasks that wait for an ETA."""

from queuescope.api.features.held import delayed, unacked
from queuescope.api.features.held.delayed import DelayedPage
from queuescope.api.features.held.restore import Restoration, RestoreRequest, restore_messages
from queuescope.api.features.held.unacked import HeldQuery, UnackedPage, UnackedQuery
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/queues/unacked", role=Role.VIEWER)
async def list_unacked(call: Call, query: UnackedQuery) -> UnackedPage:
    """Messages that workers took from Redis and have not acknowledged, oldest first."""
    return await unacked.list_unacked(call, query)


@routes.post("/api/queues/unacked/restore", role=Role.OPERATOR)
async def restore_unacked(call: Call, body: RestoreRequest) -> Restoration:
    """Asks the workers again, then puts each message at the front of its queue. A task may run twice."""
    return await restore_messages(call, body)


@routes.get("/api/delayed", role=Role.VIEWER)
async def list_delayed(call: Call, query: HeldQuery) -> DelayedPage:
    """Tasks that workers hold for an ETA, soonest first."""
    return await delayed.list_delayed(call, query)
