"""The tasks that arrive on a rhythm."""

from queuescope.api.features.schedules import listing, stating
from queuescope.api.features.schedules.listing import Schedule, ScheduleList, ScheduleQuery
from queuescope.api.features.schedules.stating import Statement
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/schedules", role=Role.VIEWER)
async def list_schedules(call: Call, query: ScheduleQuery) -> ScheduleList:
    """Learned and stated schedules, each with its recent outcomes."""
    return await listing.list_schedules(call.context, query)


@routes.post("/api/schedules/{task_name}", role=Role.OPERATOR)
async def state_schedule(call: Call, task_name: str, body: Statement) -> Schedule:
    """Says when the task should run, in place of what was learned. It changes nothing in beat."""
    return await stating.state_schedule(call, task_name, body)


@routes.delete("/api/schedules/{task_name}", role=Role.OPERATOR)
async def withdraw_statement(call: Call, task_name: str) -> None:
    """Goes back to what was learned, if anything."""
    await stating.withdraw_statement(call, task_name)


@routes.post("/api/schedules/{task_name}/dismiss", role=Role.OPERATOR)
async def dismiss_schedule(call: Call, task_name: str) -> Schedule:
    """It is no longer listed, and never late."""
    return await stating.set_dismissed(call, task_name, dismissed=True)


@routes.post("/api/schedules/{task_name}/watch", role=Role.OPERATOR)
async def watch_schedule(call: Call, task_name: str) -> Schedule:
    """Takes a dismissal back."""
    return await stating.set_dismissed(call, task_name, dismissed=False)
