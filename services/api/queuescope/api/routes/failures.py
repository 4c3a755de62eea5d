"""Failures, grouped by cause."""

from queuescope.api.features.failures import groups
from queuescope.api.features.failures.groups import FailureGroup, FailureQuery, Failures, FailureWindow
from queuescope.api.features.runs.filters import FailureId
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/failures", role=Role.VIEWER)
async def list_failures(call: Call, query: FailureQuery) -> Failures:
    """One group for each cause, by default those that are open, the latest first."""
    return await groups.list_failures(call.context, query)


@routes.get("/api/failures/{failure_id}", role=Role.VIEWER)
async def read_failure(call: Call, failure_id: FailureId, query: FailureWindow) -> FailureGroup:
    """One group. `GET /api/tasks?failure_id=` lists its runs."""
    return await groups.read_failure(call.context, failure_id, query.hours)


@routes.post("/api/failures/{failure_id}/resolve", role=Role.OPERATOR)
async def resolve_failure(call: Call, failure_id: FailureId) -> FailureGroup:
    """Takes the group off the list until it recurs."""
    return await groups.set_resolved(call, failure_id, is_resolved=True)


@routes.post("/api/failures/{failure_id}/reopen", role=Role.OPERATOR)
async def reopen_failure(call: Call, failure_id: FailureId) -> FailureGroup:
    """Puts a resolved group back on the list."""
    return await groups.set_resolved(call, failure_id, is_resolved=False)
