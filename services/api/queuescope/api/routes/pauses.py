"""Pausing and resuming a queue."""

from queuescope.api.features.held import pauses
from queuescope.api.features.held.pauses import PauseResult
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.post("/api/queues/{name}/pause", role=Role.OPERATOR)
async def pause_queue(call: Call, name: str) -> PauseResult:
    """Stops every worker taking from the queue, also those that start later. What they hold still runs."""
    return await pauses.pause_queue(call, name)


@routes.post("/api/queues/{name}/resume", role=Role.OPERATOR)
async def resume_queue(call: Call, name: str) -> PauseResult:
    """Starts exactly the workers that the pause stopped."""
    return await pauses.resume_queue(call, name)
