"""Runs: one for each task id."""

from queuescope.api.access.roles import Role
from queuescope.api.context import Call
from queuescope.api.endpoints import Routes
from queuescope.api.runs import Run, RunPage, RunQuery, find_runs, find_runs_by_id
from queuescope.shared.errors import NotFound
from queuescope.shared.messages import label

routes = Routes()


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
