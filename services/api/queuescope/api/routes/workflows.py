"""Workflows: chains, groups, chords, and tasks that send tasks."""

from queuescope.api.features.workflows import listing
from queuescope.api.features.workflows.listing import WorkflowQuery
from queuescope.api.features.workflows.models import Workflow, WorkflowList
from queuescope.api.features.workflows.reading import read_settled_workflow
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/workflows", role=Role.VIEWER)
async def list_workflows(call: Call, query: WorkflowQuery) -> WorkflowList:
    """Unfinished and failed workflows: the stuck ones, and then the newest."""
    return await listing.list_workflows(call, query)


@routes.get("/api/workflows/{task_id}", role=Role.VIEWER)
async def read_workflow(call: Call, task_id: str) -> Workflow:
    """One workflow, by the id of any of its runs, or of a group or chord in it."""
    return await read_settled_workflow(call, task_id)
