"""Cancelling runs."""

from queuescope.api.features.operations import run_cancels
from queuescope.api.features.operations.cancel_models import BulkCancel, Cancel, Cancelled
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.post("/api/tasks/{task_id}/cancel", role=Role.OPERATOR)
async def cancel_task(call: Call, task_id: str, body: Cancel) -> Cancelled:
    """Cancels one run. A finished one counts as `skipped_finished`."""
    return await run_cancels.cancel_one(call, task_id, body)


@routes.post("/api/tasks/cancel-bulk", role=Role.OPERATOR)
async def cancel_tasks(call: Call, body: BulkCancel) -> Cancelled:
    """Cancels runs, in one operation for each of their queues. More than `limit` are refused."""
    return await run_cancels.cancel_many(call, body)
