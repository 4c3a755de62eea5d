"""Growing and shrinking a worker's pool."""

from queuescope.api.features.workers import pools
from queuescope.api.features.workers.pools import PoolChange, PoolRequest
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.post("/api/workers/{name}/pool/grow", role=Role.OPERATOR)
async def grow_pool(call: Call, name: str, body: PoolRequest) -> PoolChange:
    """Lasts until the worker restarts. It also widens the worker's prefetch window."""
    return await pools.grow_pool(call, name, body)


@routes.post("/api/workers/{name}/pool/shrink", role=Role.OPERATOR)
async def shrink_pool(call: Call, name: str, body: PoolRequest) -> PoolChange:
    """Removes only idle slots, and never the last one."""
    return await pools.shrink_pool(call, name, body)
