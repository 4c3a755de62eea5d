"""Counts, failure rates, runtimes and waits by task name."""

from queuescope.api.features.insights import by_task
from queuescope.api.features.insights.by_task import Insights, InsightsQuery
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/insights", role=Role.VIEWER)
async def read_insights(call: Call, query: InsightsQuery) -> Insights:
    """The busiest task names first."""
    return await by_task.read_insights(call.context, query)
