"""Operations on queues, with their progress and undo."""

from queuescope.api.features.operations import reports, requests
from queuescope.api.features.operations.models import (
    Operation,
    OperationPage,
    OperationQuery,
    Preview,
    TaskIdPage,
)
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.inputs import PageQuery
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/operations", role=Role.VIEWER)
async def list_operations(call: Call, query: OperationQuery) -> OperationPage:
    """Newest first."""
    return await reports.list_operations(call.context, query)


@routes.get("/api/operations/{operation_id}", role=Role.VIEWER, status=200)
async def read_operation(call: Call, operation_id: str) -> Operation:
    """One operation, with its progress."""
    return await reports.read_operation(call.context, operation_id)


@routes.get("/api/operations/{operation_id}/task-ids", role=Role.VIEWER)
async def list_task_ids(call: Call, operation_id: str, query: PageQuery) -> TaskIdPage:
    """The ids of the messages that the operation affected."""
    return await reports.list_task_ids(call.context, operation_id, query)


@routes.post("/api/operations/{operation_id}/undo", role=Role.ADMIN)
async def undo_operation(call: Call, operation_id: str, body: Preview) -> Operation:
    """Puts the messages of a delete or a purge back, once. The answer is an operation of its own."""
    return await requests.undo(call, operation_id, body)
