"""Runs: one for each task id."""

from queuescope.api.features.runs.finding import RunPage, RunQuery, find_runs, read_run
from queuescope.api.features.runs.models import Run
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/tasks", role=Role.VIEWER)
async def list_tasks(call: Call, query: RunQuery) -> RunPage:
    """Runs, newest first."""
    return await find_runs(call.context, query)


@routes.get("/api/tasks/{task_id}", role=Role.VIEWER)
async def read_task(call: Call, task_id: str) -> Run:
    """One run."""
    return await read_run(call.context, task_id)
