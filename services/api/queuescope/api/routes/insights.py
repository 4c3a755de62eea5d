"""Figures by task name and over time, comparisons around a moment, and marks."""

from queuescope.api.features.insights import by_task, comparing, marks, series
from queuescope.api.features.insights.by_task import Insights, InsightsQuery
from queuescope.api.features.insights.comparing import CompareQuery, Comparison
from queuescope.api.features.insights.marks import Mark, NewMark
from queuescope.api.features.insights.ranges import Range
from queuescope.api.features.insights.series import Trend, TrendQuery
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role

routes = Endpoints()


class MarkList(Output):
    items: list[Mark]


@routes.get("/api/insights", role=Role.VIEWER)
async def read_insights(call: Call, query: InsightsQuery) -> Insights:
    """The busiest task names first."""
    return await by_task.read_insights(call.context, query)


@routes.get("/api/trends", role=Role.VIEWER)
async def read_trend(call: Call, query: TrendQuery) -> Trend:
    """About 200 points at most, oldest first. Percentiles are within 1%."""
    return await series.read_trend(call.context, query)


@routes.get("/api/trends/compare", role=Role.VIEWER)
async def compare_around_moment(call: Call, query: CompareQuery) -> Comparison:
    """The task names that changed most come first."""
    return await comparing.compare(call.context, query)


@routes.get("/api/marks", role=Role.VIEWER)
async def list_marks(call: Call, query: Range) -> MarkList:
    """The newest 200 in the range."""
    return MarkList(items=await marks.list_marks(call.context.database, *query.moments()))


@routes.post("/api/marks", role=Role.OPERATOR)
async def add_mark(call: Call, body: NewMark) -> Mark:
    """Marks a moment, such as a deploy, on every chart of trends."""
    return await marks.add_mark(call, body)


@routes.delete("/api/marks/{mark_id}", role=Role.OPERATOR)
async def delete_mark(call: Call, mark_id: int) -> Mark:
    """Answers with the mark that it deleted."""
    return await marks.delete_mark(call, mark_id)
