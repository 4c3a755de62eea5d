"""Workers, as of the sampler's last poll."""

from queuescope.api.features.workers import listing
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/workers", role=Role.VIEWER)
async def list_workers(call: Call) -> listing.WorkerList:
    """Those seen in the last hour, the online ones first. One that never answered goes when it stops beating."""
    return await listing.list_workers(call.context)
