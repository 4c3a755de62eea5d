"""The size of the history."""

from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.shared.runs.size import HistorySize, read_history_size

routes = Endpoints()


@routes.get("/api/storage", role=Role.VIEWER)
async def read_storage(call: Call) -> HistorySize:
    """How much disk the runs take, and where that is heading."""
    return await read_history_size(call.context.settings, call.context.database)
