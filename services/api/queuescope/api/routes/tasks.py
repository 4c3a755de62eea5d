"""Runs: one for each task id."""

from contextlib import aclosing

from aiohttp import web

from queuescope.api.features.runs.exporting import export_runs
from queuescope.api.features.runs.finding import RunPage, RunQuery, find_runs, read_run
from queuescope.api.features.runs.models import Run
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import QueuescopeError

routes = Endpoints()

# It makes Excel read the file as UTF-8.
_BYTE_ORDER_MARK = "\ufeff"


@routes.get("/api/tasks", role=Role.VIEWER)
async def list_tasks(call: Call, query: RunQuery) -> RunPage:
    """Runs, newest first."""
    return await find_runs(call.context, query)


@routes.get("/api/tasks.csv", role=Role.VIEWER)
async def export_tasks(call: Call, request: web.Request, query: RunQuery) -> web.StreamResponse:
    """Every run that matches, as CSV. `limit`, `offset` and `cursor` do not apply."""
    response = web.StreamResponse(headers={"Content-Disposition": 'attachment; filename="tasks.csv"'})
    response.content_type, response.charset = "text/csv", "utf-8"
    async with aclosing(export_runs(call.context, query)) as pieces:
        first = await anext(pieces)
        try:
            await response.prepare(request)
            await response.write((_BYTE_ORDER_MARK + first).encode())
            async for piece in pieces:
                await response.write(piece.encode())
                if not request.transport:
                    break
        except (QueuescopeError, ConnectionError):
            # The status is sent, so only a broken download can show that the file is not whole.
            if request.transport:
                request.transport.abort()
    return response


@routes.get("/api/tasks/{task_id}", role=Role.VIEWER)
async def read_task(call: Call, task_id: str) -> Run:
    """One run."""
    return await read_run(call.context, task_id)
