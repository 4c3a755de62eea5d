"""Retrying failed runs."""

from queuescope.api.features.operations import run_retries
from queuescope.api.features.operations.models import Operation
from queuescope.api.features.operations.retry_models import BulkRetry, Retry
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.post("/api/tasks/{task_id}/retry", role=Role.OPERATOR)
async def retry_task(call: Call, task_id: str, body: Retry) -> Operation:
    """Sends a failed, lost or rejected run again, under the same id. For any other run, `count` is 0."""
    return await run_retries.retry_one(call, task_id, body)


@routes.post("/api/tasks/retry-bulk", role=Role.OPERATOR)
async def retry_tasks(call: Call, body: BulkRetry) -> Operation:
    """Sends the chosen failed, lost and rejected runs again, the oldest first and each once."""
    return await run_retries.retry_many(call, body)


@routes.post("/api/operations/{operation_id}/stop", role=Role.OPERATOR)
async def stop_operation(call: Call, operation_id: str) -> Operation:
    """Stops a retry after its current batch. The runs that it has not reached stay as they are."""
    return await run_retries.stop(call, operation_id)
