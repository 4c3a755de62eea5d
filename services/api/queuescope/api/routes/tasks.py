"""Runs: one for each task id."""

from queuescope.api.features.runs.finding import Run, RunPage, RunQuery, find_runs, find_runs_by_id
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import NotFound
from queuescope.shared.protocol.messages import label

routes = Endpoints()


@routes.get("/api/tasks", role=Role.VIEWER)
async def list_tasks(call: Call, query: RunQuery) -> RunPage:
    """Runs, newest first."""
    return await find_runs(call.context, query)


@routes.get("/api/tasks/{task_id}", role=Role.VIEWER)
async def read_task(call: Call, task_id: str) -> Run:
    """One run."""
    spellings = [label(task_id), label(task_id.strip().lower())]
    runs = await find_runs_by_id(call.context, spellings)
    if not runs:
        raise NotFound(f"No run of the task {label(task_id)!r} is recorded.")
    return runs.get(spellings[0]) or runs[spellings[1]]
